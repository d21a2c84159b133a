//! Whether this instance's own member may be replaced, added, promoted or called ready.

use super::join::{disk, peer, spec};
use super::*;
use crate::rules::join::*;
use crate::rules::own_member::*;
use crate::view::{DiskState, GroupStatus, InstanceStatus};

#[test]
fn data_that_names_this_instance_needs_no_record() {
    let owned_by = |owner| DiskState {
        has_data: true,
        owner,
        ..DiskState::default()
    };
    let refusal = |disk| check_data_owner(&spec(), "m1", &disk, false).err();
    assert_eq!(refusal(owned_by(Some(member(1)))), None);
    assert_finds(
        &refusal(owned_by(Some(member(2)))).unwrap(),
        State::Broken,
        "data of member m2",
    );
    assert_finds(
        &refusal(owned_by(None)).unwrap(),
        State::Broken,
        "/state/join.json is missing",
    );
}

#[test]
fn a_member_that_has_run_is_replaced_only_after_a_minute_without_its_data() {
    let may_replace =
        |member, waited| check_data_is_lost(&spec(), &member, seconds(waited)).is_ok();
    assert!(
        !may_replace(member(1), 59)
            && may_replace(member(1), 60)
            && may_replace(Member::default(), 0)
    );
}

#[test]
fn a_member_that_could_not_start_is_not_added() {
    let refusal = |release: &str, peer_port| {
        let status = StatusResponse {
            version: "3.5.16".into(),
            ..StatusResponse::default()
        };
        let mut seen = Poll::of(3)
            .closed(1)
            .closed(2)
            .answer(3, |answer| answer.status = Some(Ok(status)))
            .group();
        seen.local.release = Some(release.into());
        seen.local.peer_port = peer_port;
        check_can_start(&spec(), &peer(1), &seen).err()
    };
    let closed = Some(PortState::Refused);
    assert_eq!(
        [
            refusal("3.5.0", closed),
            refusal("3.6.1", closed),
            refusal("unknown", closed)
        ],
        [None, None, None]
    );
    assert_finds(
        &refusal("3.4.23", closed).unwrap(),
        State::Pending,
        "has etcd 3.4.23",
    );
    assert_finds(
        &refusal("3.5.0", None).unwrap(),
        State::Pending,
        "does not resolve",
    );
}

#[test]
fn a_learner_is_promoted_only_while_it_answers_and_its_peers_reach_it() {
    let refusal = |poll: Poll, change: fn(&mut GroupStatus)| {
        let mut seen = poll.group();
        seen.local.peer_port = Some(PortState::Open);
        change(&mut seen);
        let cluster = running_cluster(&seen.view).unwrap();
        check_may_promote(&spec(), &peer(1), &seen, &cluster.statuses[0])
            .err()
            .map(|finding| [vec![finding.reason], finding.details].concat().join("\n"))
    };
    let learner = || Poll::of(3).learner(1);
    assert_eq!(refusal(learner(), |_| {}), None);
    assert!(refusal(learner(), |seen| seen.local.is_stale = true).is_some());
    let logged = refusal(learner().closed(1), |seen| {
        seen.local.journal.push("x509".into())
    });
    assert!(logged.unwrap().ends_with("x509\njournal: x509"));
    assert!(
        refusal(learner(), |seen| seen.local.peer_port =
            Some(PortState::Refused))
        .unwrap()
        .contains("http://h1:2380")
    );
    assert!(
        refusal(learner(), |seen| seen.view.links.missing_heartbeats =
            [2].into())
        .unwrap()
        .contains("http://h1:2380")
    );
}

#[test]
fn after_a_restart_join_says_what_the_peers_know() {
    let after = |poll: Poll, damaged_file: Option<&str>, may_wait| {
        let disk = DiskState {
            damaged_file: damaged_file.map(Into::into),
            ..disk("m1", true)
        };
        after_restart(&spec(), &poll.group(), &disk, may_wait)
    };
    let (down, all_down) = (
        || Poll::of(3).closed(1),
        || Poll::of(3).closed(1).closed(2).closed(3),
    );
    assert_finds(&after(Poll::of(3), None, true), State::Ready, "has joined");
    assert_finds(
        &after(all_down(), None, true),
        State::Ready,
        "no quorum of its peers",
    );
    assert_finds(
        &after(down(), None, false),
        State::Ready,
        "does not serve yet",
    );
    let waiting = after(down(), None, true);
    assert!(waiting.state == State::Pending && waiting.details[0].starts_with("if etcd's log"));
    let removed = after(
        down().members(|members| members.retain(|member| member.id != 1)),
        None,
        false,
    );
    assert_finds(&removed, State::Broken, "has been removed");
    assert!(removed.details[0].starts_with("the other members hold the data"));
    let of_former_member = DiskState {
        member_id: Some(9),
        ..disk("m1", true)
    };
    assert_finds(
        &after_restart(&spec(), &down().group(), &of_former_member, false),
        State::Broken,
        "has been removed",
    );
    // Without a quorum elsewhere, this may be the only copy.
    let damaged = after(all_down(), Some("/data/db"), false);
    assert!(damaged.state == State::Broken && damaged.details.is_empty());
}

#[test]
fn only_the_alarm_of_a_member_that_is_gone_is_to_be_disarmed_at_once() {
    let next = |member_id, instance| {
        let poll = Poll::of(3).closed(2);
        let spec = poll.assessment().spec.clone();
        let mut seen = poll.group();
        seen.instances.insert(2, instance);
        let alarm = Alarm {
            member_id,
            kind: Alarm::NOSPACE + 1,
        };
        alarm_finding(
            &spec,
            &seen,
            &running_cluster(&seen.view).unwrap(),
            &[alarm],
        )
        .unwrap()
        .next
    };
    assert!(next(2, InstanceStatus::Terminated)[0].ends_with("alarm disarm"));
    assert!(next(9, InstanceStatus::NeverSeen)[0].ends_with("alarm disarm"));
    assert!(
        next(2, InstanceStatus::NeverSeen).is_empty()
            && next(0, InstanceStatus::Terminated).is_empty()
    );
}

#[test]
fn a_member_whose_peer_port_is_open_is_not_down() {
    let mut seen = Poll::of(3).closed(1).group();
    assert!(is_own_member_down(&seen, &member(1)) && !is_own_member_down(&seen, &member(2)));
    seen.local.peer_port = Some(PortState::Open);
    assert!(!is_own_member_down(&seen, &member(1)));
}

#[test]
fn a_learner_counts_as_back_only_while_it_answers() {
    assert!(Poll::of(3).learner(1).assessment().is_running_learner());
    assert!(
        !Poll::of(3).assessment().is_running_learner()
            && !Poll::of(3)
                .learner(1)
                .silent(1)
                .assessment()
                .is_running_learner()
    );
}

#[test]
fn only_a_no_that_an_election_may_have_caused_is_asked_again() {
    let met = |poll: Poll| poll.assessment().met_election();
    assert!(
        met(Poll::of(3).failing(1, EtcdError::LeaderChanged)) && met(Poll::of(3).leaderless(1))
    );
    assert!(met(Poll::of(3).size(5).list(2, |list| list.term += 1)));
    assert!(!met(Poll::of(3).size(5).list(2, |list| list.term = 0)));
    assert!(
        !met(Poll::of(3).size(5)) && !met(Poll::of(3).silent(1)) && !met(Poll::of(3).leaderless(2))
    );
}

#[test]
fn a_member_that_does_not_answer_is_explained_by_its_peers() {
    let reason = |poll: Poll, id| {
        poll.silent(1)
            .listing(&[1, 2])
            .with(|poll| poll.view.former_id = Some(id))
            .at(Level::Member)
            .reason
    };
    assert!(reason(Poll::of(3), 1).ends_with("still list it"));
    assert!(!reason(Poll::of(3).leaderless(2).leaderless(3), 1).contains("peers"));
    assert!(
        reason(
            Poll::of(3).members(|members| members.retain(|member| member.id != 1)),
            1
        )
        .contains("has been removed")
    );
}

#[test]
fn force_new_cluster_closes_the_gate_and_is_a_warning_elsewhere() {
    let poll = Poll::of(3).with(|poll| poll.view.forces_new_cluster = Some("its unit".into()));
    assert!(
        poll.finds(Level::MayStop, State::Pending, "force-new-cluster")
            .warnings
            .is_empty()
    );
    assert!(poll.finds(Level::Member, State::Ready, "").warnings[0].contains("force-new-cluster"));
}

#[test]
fn a_learner_without_a_leader_may_be_a_voter_by_now() {
    let answer = |leader| {
        let status = StatusResponse {
            leader,
            ..StatusResponse::default()
        };
        let poll = Poll::of(3)
            .learner(1)
            .silent(2)
            .silent(3)
            .answer(1, |answer| answer.status = Some(Ok(status)));
        crate::rules::quorum::answer(&poll.spec, poll.view, None)
    };
    assert!(matches!(
        answer(2),
        base::QuorumAnswer::Cluster { needed: None }
    ));
    assert!(matches!(answer(0), base::QuorumAnswer::CannotTell(_)));
}
