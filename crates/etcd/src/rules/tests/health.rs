use super::*;
use crate::rules::health::{FaultKind, MemberFault, reference_list};
use crate::rules::links::Reachability;
use crate::view::PeerLinks;
use crate::view::PortState::{Open, Refused, Silent};

/// Asserts the fault of `m2`.
#[track_caller]
fn has_fault(poll: Poll, kind: FaultKind, text: &str) {
    let cluster = poll.cluster();
    let status = cluster
        .statuses
        .iter()
        .find(|status| status.member.id == 2)
        .unwrap();
    let fault = status.fault.as_ref().unwrap();
    assert!(fault.kind == kind && fault.text.contains(text), "{fault:?}");
    assert!(!status.is_healthy() && status.has(kind));
}

fn commit(poll: Poll, commit: Result<Duration, EtcdError>) -> Poll {
    poll.answer(2, |answer| {
        answer.commit = Some(commit.map(|took| Commit {
            took,
            alarms: Vec::new(),
        }))
    })
}

#[test]
fn a_member_is_healthy_only_if_it_serves_as_itself_and_agrees_with_the_others() {
    use FaultKind::*;
    let poll = || Poll::of(3);
    assert_eq!(poll().cluster().healthy(), 3);
    has_fault(poll().silent(2), Silent, "does not answer (refused)");
    has_fault(
        poll().failing(2, denied()),
        Denied,
        "could not be asked: etcd denies access",
    );
    has_fault(poll().leaderless(2), Other, "has no leader");
    has_fault(
        poll().answer(2, |a| a.list = Err(EtcdError::TooManyUrls)),
        Other,
        "client URLs",
    );
    has_fault(
        poll().list(2, |list| list.cluster = 0xd),
        Other,
        "answers for d, not c",
    );
    has_fault(
        poll().list(2, |list| list.member = 3),
        Other,
        "member 3 answers",
    );
    has_fault(
        poll().list(2, |list| list.members[2].is_learner = true),
        Other,
        "disagrees",
    );
    has_fault(
        poll().list(2, |list| list.term = 1),
        Other,
        "is in term 1, not 3",
    );
    has_fault(
        poll().alarm(2, Alarm::CORRUPT),
        Corrupt,
        "has raised the CORRUPT alarm",
    );
    has_fault(
        poll().diverged(2),
        Diverged,
        "revision 4 after another member has served 9",
    );
    has_fault(
        commit(poll(), Ok(seconds(2))),
        Other,
        "has a slow commit: it took 2s",
    );
    has_fault(
        commit(poll(), Err(unreachable())),
        Other,
        "has a slow commit: refused",
    );
    has_fault(commit(poll(), Err(denied())), Denied, "could not be asked");
    has_fault(poll().unanswered(2), Other, "has not answered yet");
    has_fault(
        poll().entry(2, |m| m.client_urls.clear()),
        Other,
        "advertises no HTTP client URL",
    );
}

#[test]
fn an_unknown_term_a_commit_at_the_limit_nospace_and_the_alarm_of_another_are_no_faults() {
    let poll = || Poll::of(3);
    assert_eq!(poll().list(2, |list| list.term = 0).cluster().healthy(), 3);
    assert_eq!(commit(poll(), Ok(seconds(1))).cluster().healthy(), 3);
    assert_eq!(poll().alarm(2, Alarm::NOSPACE).cluster().healthy(), 3);
    assert_eq!(poll().alarm(2, Alarm::CORRUPT).cluster().healthy(), 2);
}

#[test]
fn a_long_silence_is_given_with_its_length() {
    let text = |error, length| MemberFault::of(&error, seconds(length)).text;
    assert_eq!(text(unreachable(), 4), "does not answer (refused)");
    assert_eq!(text(unreachable(), 5), "has not answered for 5s (refused)");
    assert_eq!(text(EtcdError::NoLeader, 5), "has no leader");
}

#[test]
fn the_network_explains_a_silent_member() {
    use FaultKind::*;
    let poll = || Poll::of(3);
    let links =
        |poll: Poll, change: fn(&mut PeerLinks)| poll.with(|poll| change(&mut poll.view.links));
    has_fault(poll().dead(2), Dead, "is down: it does not answer");
    has_fault(
        poll().blocked(2),
        ClientPortBlocked,
        "but its peer port is open",
    );
    has_fault(
        poll().cut(&[]).silent(2),
        ClientPortBlocked,
        "m1 (1) still reports a connection",
    );
    has_fault(
        poll().cut(&[[2, 3]]).silent(2),
        Other,
        "m1 (1) still reports a connection",
    );
    has_fault(poll().cut(&[[1, 2]]).silent(2), Dead, "is down or cut off");
    has_fault(
        links(poll().silent(2), |l| _ = l.client_ports.insert(2, Open)),
        Silent,
        "does not answer",
    );
    has_fault(
        poll().never_started(2),
        Dead,
        "was added and has never started",
    );
    has_fault(
        poll().never_started(2).blocked(2),
        Other,
        "was added and is starting",
    );
    // Only a silent member needs explaining.
    has_fault(poll().cut(&[[1, 2]]).leaderless(2), Other, "has no leader");
}

#[test]
fn a_member_counts_by_the_best_of_its_urls() {
    let poll = |answer: EndpointAnswer| {
        let poll = Poll::of(3).entry(2, |m| m.client_urls.insert(0, url(9)));
        poll.with(|poll| drop(poll.view.answers.insert(url(9), answer)))
    };
    assert_eq!(
        poll(EndpointAnswer::failed(unreachable()))
            .cluster()
            .healthy(),
        3
    );
    has_fault(
        poll(EndpointAnswer::failed(unreachable())).leaderless(2),
        FaultKind::Other,
        "no leader",
    );
}

#[test]
fn a_member_is_down_only_if_it_was_asked_and_serves_no_read() {
    let is_down = |poll: Poll| {
        poll.health()
            .iter()
            .find(|member| member.id == 2)
            .unwrap()
            .is_down
    };
    let poll = || Poll::of(3);
    assert!(
        is_down(poll().silent(2))
            && is_down(poll().leaderless(2))
            && is_down(poll().never_started(2))
    );
    for poll in [
        poll(),
        poll().blocked(2),
        poll().failing(2, denied()),
        poll().unanswered(2),
        poll().diverged(2),
    ] {
        assert!(!is_down(poll));
    }
}

#[test]
fn a_member_serves_if_it_reads_as_itself_even_with_a_fault() {
    let poll = Poll::of(5)
        .diverged(2)
        .leaderless(3)
        .list(4, |list| list.member = 1)
        .silent(5);
    let cluster = poll.cluster();
    assert_eq!(cluster.serving_ids(), [1, 2]);
    assert_eq!(cluster.statuses[1].serving_address(), Some(&*url(2)));
}

#[test]
fn this_member_is_the_one_named_or_behind_the_local_endpoint_or_on_this_host() {
    let this = |poll: Poll| poll.cluster().this.map(|member| member.id);
    let silent = || Poll::of(3).listing(&[1, 2]).silent(1);
    assert_eq!(this(Poll::of(3)), Some(1));
    assert_eq!(this(Poll::of(3).about("m3")), Some(3));
    assert_eq!(
        this(Poll::of(3).with(|poll| poll.view.proxied = true)),
        None
    );
    assert_eq!(this(silent()), Some(1));
    assert_eq!(
        this(silent().with(|poll| poll.view.members_here = vec![1, 2])),
        None
    );
}

#[test]
fn the_reference_is_a_listed_endpoint_with_quorum_and_the_most_voters() {
    let reference = |poll: Poll| reference_list(&poll.view).map(|list| list.member);
    let poll = || Poll::of(3).listing(&[1, 2]);
    assert_eq!(reference(poll()), Some(1));
    assert_eq!(reference(poll().leaderless(1)), Some(2));
    assert_eq!(
        reference(poll().list(1, |list| list.members.truncate(1))),
        Some(2)
    );
    assert_eq!(reference(poll().list(1, |list| list.member = 0)), Some(2));
    assert_eq!(
        reference(Poll::of(3).list(3, |list| list.members.push(member(4)))),
        Some(1)
    );
    assert_eq!(reference(Poll::of(3).silent(1)), None);
    assert_eq!(
        reference(
            Poll::of(3)
                .silent(1)
                .with(|p| _ = p.view.former_peers.insert(url(3)))
        ),
        Some(3)
    );
    // Without quorum, a peer of the same cluster that has it takes over.
    let alone = || Poll::of(3).leaderless(1).leaderless(3);
    assert_eq!(reference(alone()), Some(2));
    assert_eq!(
        reference(alone().list(2, |list| list.cluster = 0xd)),
        Some(1)
    );
}

#[test]
fn only_a_read_in_the_same_cluster_proves_quorum_and_names_the_leader() {
    let poll = Poll::of(3)
        .leaderless(1)
        .leaderless(3)
        .list(2, |list| list.cluster = 0xd);
    assert!(!poll.cluster().has_quorum && poll.cluster().leader.is_none());
    let poll = Poll::of(3).answer(1, |a| a.status = Some(Ok(StatusResponse::default())));
    assert!(poll.cluster().has_quorum && poll.cluster().leader == Some(1));
}

#[test]
fn the_count_of_voters_that_may_fail_allows_for_broken_links() {
    let may_fail = |poll: Poll| poll.cluster().may_fail();
    assert_eq!(may_fail(Poll::of(5)), Some(2));
    assert_eq!(may_fail(Poll::of(5).learner(5).silent(4)), Some(0));
    assert_eq!(may_fail(Poll::of(5).cut(&[[2, 3]])), Some(1));
    assert_eq!(may_fail(Poll::of(3).cut(&[[2, 3]])), Some(0));
    assert_eq!(may_fail(Poll::of(3).silent(2).silent(3)), Some(0));
    assert_eq!(
        may_fail(Poll::of(3).leaderless(1).silent(2).silent(3)),
        None
    );
}

#[test]
fn a_single_point_of_failure_is_the_only_voter_that_reaches_a_quorum() {
    let voter = |poll: Poll| {
        poll.cluster()
            .single_point_of_failure()
            .map(|member| member.id)
    };
    assert_eq!(voter(Poll::of(3).cut(&[[1, 3]])), Some(2));
    assert_eq!(voter(Poll::of(3)), None);
    assert_eq!(voter(Poll::of(4).cut(&[[1, 3]])), None);
    assert_eq!(voter(Poll::of(5).cut(&[[1, 3]]).silent(4).silent(5)), None);
    assert_eq!(Poll::of(4).cluster().healthy_pairs().len(), 6);
}

#[test]
fn quorum_needs_a_voter_without_which_the_others_could_elect_no_leader() {
    let needed = |poll: Poll| poll.cluster().why_needed();
    assert_eq!(needed(Poll::of(3)), None);
    assert_eq!(needed(Poll::of(1)), None);
    assert_eq!(
        needed(Poll::of(4).listing(&[2]).learner(1).silent(3).silent(4)),
        None
    );
    assert!(needed(Poll::of(2)).is_some());
    assert_eq!(
        needed(Poll::of(3).silent(3)).unwrap(),
        "etcd needs this member for quorum (2 of 3 voters healthy, quorum 2); m3 (3) does not answer (refused)"
    );
    assert!(
        needed(Poll::of(3).cut(&[[2, 3]]))
            .unwrap()
            .ends_with("; m2 (2) and m3 (3) cannot reach each other")
    );
}

#[test]
fn the_table_has_a_row_for_each_member_with_the_unnamed_last() {
    let poll = Poll::of(4).never_started(2).answer(4, |answer| {
        answer.status = Poll::of(4).view.answers[&url(3)].status.clone();
    });
    let rows = poll.cluster().rows();
    let row = |row: &base::MemberRow| {
        format!(
            "{} {} {:?} {:?} {:?} {}",
            row.id, row.this_member, row.is_leader, row.db_bytes, row.commit, row.state
        )
    };
    assert_eq!(
        rows.iter().map(row).collect::<Vec<_>>(),
        [
            "1 true Some(true) Some(100) Some(5ms) healthy",
            "3 false Some(false) Some(100) Some(5ms) healthy",
            "4 false Some(false) None Some(5ms) healthy",
            "2 false Some(false) None None was added and has never started",
        ]
    );
}

/// What members say that they are connected to, and the peer ports that this host has tried.
fn links(
    connected: &[(u64, &[u64])],
    host: Option<u64>,
    peer_ports: &[(u64, PortState)],
) -> PeerLinks {
    PeerLinks {
        connected: connected
            .iter()
            .map(|(id, peers)| (*id, peers.iter().copied().collect()))
            .collect(),
        peer_ports: peer_ports.iter().copied().collect(),
        host,
        ..PeerLinks::default()
    }
}

#[test]
fn a_link_is_broken_by_the_majority_of_the_sources_or_by_dropped_packets() {
    let state = |links: PeerLinks| {
        assert_eq!(links.is_broken(1, 2), links.is_broken(2, 1));
        (links.is_in_doubt(1, 2), links.is_broken(1, 2))
    };
    let both: &[(u64, &[u64])] = &[(1, &[2]), (2, &[1])];
    let one: &[(u64, &[u64])] = &[(1, &[2]), (2, &[])];
    assert_eq!(state(links(&[], None, &[])), (false, false));
    assert_eq!(state(links(both, Some(1), &[(2, Open)])), (false, false));
    assert_eq!(state(links(one, None, &[])), (true, false));
    assert_eq!(state(links(one, Some(1), &[(2, Refused)])), (true, true));
    assert_eq!(state(links(both, Some(1), &[(2, Refused)])), (true, false));
    assert_eq!(state(links(both, Some(1), &[(2, Silent)])), (true, true));
    // Our own connections speak only for the member on this host.
    assert_eq!(state(links(both, Some(3), &[(2, Silent)])), (false, false));
}

#[test]
fn a_member_is_down_only_by_the_word_of_its_host_or_of_the_cluster() {
    use Reachability::*;
    // Of member 3, where 1 leads and quorum is 2.
    let reach =
        |connected: &[(u64, &[u64])], host, peer: Option<PortState>, client: Option<PortState>| {
            let mut links = links(connected, host, &[]);
            links.peer_ports.extend(peer.map(|port| (3, port)));
            links.client_ports.extend(client.map(|port| (3, port)));
            links.reachability(3, Some(1), 2)
        };
    let running = |reporter, is_connected| Running {
        reporter,
        is_connected,
    };
    let refused = Some(Refused);
    assert_eq!(reach(&[], None, Some(Open), Some(Open)), Hung);
    assert_eq!(
        reach(&[(3, &[])], Some(1), Some(Open), refused),
        running(None, true)
    );
    assert_eq!(
        reach(&[(1, &[])], None, Some(Open), refused),
        running(None, false)
    );
    assert_eq!(
        reach(&[(2, &[3])], None, None, None),
        running(Some(2), true)
    );
    assert_eq!(
        reach(&[(2, &[3])], Some(1), None, None),
        running(Some(2), false)
    );
    assert_eq!(
        reach(&[(1, &[]), (2, &[3])], None, None, None),
        DownOrCutOff
    );
    assert_eq!(
        reach(&[(2, &[]), (4, &[])], None, refused, None),
        DownOrCutOff
    );
    assert_eq!(reach(&[(2, &[])], None, refused, refused), Unclear);
    assert_eq!(reach(&[(1, &[])], None, refused, refused), Down);
    assert_eq!(reach(&[], Some(1), refused, refused), Down);
    assert_eq!(reach(&[], Some(1), Some(Silent), refused), Unclear);
}
