//! Members that run, and cannot be reached: by this host, or by each other.

use testbed::{Agent, Cluster, EtcdSetup};

use super::{check, gate, next_commands, paste, settles};

const SPARE: &str = "--etcd-require spare";

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn behind_a_firewall_healthy_peers_are_out_of_reach_and_not_to_be_removed() {
    let cluster = Cluster::start(3);
    let from_m0 = ["ip saddr 10.9.0.1 tcp dport 2379"];
    cluster.block(2, &from_m0);
    check(&cluster, SPARE)
        .says("cannot reach the client URL of m2")
        .exits(3)
        .says("cannot be reached from here")
        .never_says("member remove");

    cluster.block(1, &from_m0);
    let member = settles(&cluster, "")
        .says("cannot reach the client URL of m1")
        .finds(
            "etcd",
            "ready",
            "the cluster has quorum, with 1 of 3 voters confirmed",
        )
        .never_says("member remove")
        .never_says("is down");
    assert_eq!(member.check("etcd")["may_fail"], 0);
    let text = || {
        Agent::new().run(&format!(
            "gate --config /dev/null --etcd {}",
            cluster.local()
        ))
    };
    text()
        .says("open the client port")
        .exits(3)
        .never_says("too few voters are healthy")
        .never_says("member remove");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_host_that_has_vanished_is_down_by_the_word_of_its_peers() {
    let mut cluster = Cluster::start(3);
    cluster.kill(2);
    cluster.block(2, &["meta l4proto tcp"]);
    let ran = check(&cluster, SPARE)
        .says("member remove")
        .exits(1)
        .says("is down or cut off from its peers");
    let commands = next_commands(&ran);
    // etcd refuses a change of membership in a peer's first seconds.
    assert!(commands[0].contains(&cluster.id(0, 2)), "{ran}");
    paste(
        &cluster,
        &[format!("until {}\ndo sleep 0.3; done", commands[0])],
    );
    settles(&cluster, "--etcd-require all --etcd-size 2");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_member_that_is_cut_off_itself_advises_no_removal() {
    let cluster = Cluster::start(3);
    cluster.block(0, &["ip saddr { 10.9.0.2, 10.9.0.3 }"]);
    check(&cluster, SPARE)
        .says("has no leader")
        .exits(1)
        .never_says("is down")
        .never_says("member remove");
}

/// Cuts the peer traffic between the followers, and returns the leader and them.
fn cut_between_followers(cluster: &Cluster) -> (usize, [usize; 2]) {
    settles(cluster, "--etcd-require all");
    let leader = cluster.leader();
    let followers @ [one, other] = [(leader + 1) % 3, (leader + 2) % 3];
    for (here, there) in [(one, other), (other, one)] {
        let from = format!("ip saddr {}", cluster.members[there].host.address);
        cluster.block(
            here,
            &[
                &format!("{from} tcp dport 2380"),
                &format!("{from} tcp sport 2380"),
            ],
        );
    }
    (leader, followers)
}

/// An election would need the very link that is cut, so a busy machine must not start one.
const PATIENT: &str = "--election-timeout 3000";

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn on_3_4_the_leader_of_followers_that_cannot_reach_each_other_may_not_go() {
    let setup = EtcdSetup {
        release: Some("3.4"),
        flags: PATIENT,
        pki: None,
    };
    let cluster = Cluster::start_with(3, setup);
    let (leader, [follower, _]) = cut_between_followers(&cluster);
    cluster.members[leader].host.move_in();
    gate(&cluster, "")
        .says("could elect no leader")
        .exits(1)
        .finds("etcd", "pending", "cannot reach each other");
    for level in [SPARE, "--etcd-require all"] {
        let ran = check(&cluster, level)
            .says(&format!("would lose quorum without m{leader}"))
            .exits(1)
            .never_says("3 of 3");
        assert_eq!(ran.check("etcd")["may_fail"], 0);
    }
    cluster.members[follower].host.move_in();
    settles(&cluster, "").says("cannot reach each other");
    gate(&cluster, "--timeout 30").exits(0);
    (0..3)
        .filter(|member| *member != leader)
        .for_each(|member| cluster.heal(member));
    settles(&cluster, SPARE);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn a_follower_sees_the_gap_by_its_own_connections() {
    let setup = EtcdSetup {
        flags: PATIENT,
        ..EtcdSetup::default()
    };
    let cluster = Cluster::start_with(3, setup);
    let (_, [follower, _]) = cut_between_followers(&cluster);
    cluster.members[follower].host.move_in();
    check(&cluster, SPARE)
        .says("cannot reach each other")
        .exits(1);
}
