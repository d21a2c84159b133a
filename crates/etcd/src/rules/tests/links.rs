//! Links between followers that drop packets in silence.

use super::*;
use crate::rules::links::*;

#[test]
fn a_count_of_heartbeats_tells_a_missing_peer_wherever_the_window_begins() {
    for millis in (3500..=7000).step_by(100) {
        let over = Duration::from_millis(millis);
        let each = millis * 3 / 5000;
        assert!(!misses_a_peer(4 * (each + 1), 2, over), "{millis}");
        assert!(
            misses_a_peer(2 * each, 2, over) && misses_a_peer(0, 2, over),
            "{millis}"
        );
    }
    for peers in 2..=4 {
        let misses = |received| misses_a_peer(received, peers, heartbeat_window(peers as usize));
        assert!(
            misses(2 * (peers - 1) * (peers + 1)) && !misses(2 * peers * peers - 1),
            "{peers}"
        );
    }
    assert_eq!(
        [1, 2, 4, 9].map(|peers| heartbeat_window(peers).as_secs()),
        [3, 3, 6, 6]
    );
    assert!(misses_a_peer(10, 2, seconds(7)) && !misses_a_peer(11, 2, seconds(7)));
    assert!(misses_a_peer(46, 6, seconds(7)) && !misses_a_peer(47, 6, seconds(7)));
    assert!(misses_a_peer(8, 2, Duration::from_millis(4900)));
}

#[test]
fn a_follower_that_misses_heartbeats_makes_the_leader_needed() {
    let missing = |voters, ids: &[u64]| {
        Poll::of(voters).with(|poll| poll.view.links.missing_heartbeats.extend(ids))
    };
    let leader = Poll::of(3).cluster().leader.unwrap();
    let followers: Vec<_> = (1..=5).filter(|id| *id != leader).collect();
    for ids in [&followers[..1], &followers[..2]] {
        missing(3, ids).about(&format!("m{leader}")).finds(
            Level::MayStop,
            State::Pending,
            "cannot reach each other",
        );
    }
    // Each of the two may be cut from the third follower, in one direction.
    missing(4, &followers[..2]).finds(Level::MayStop, State::Pending, "could elect no leader");
    assert_eq!(missing(5, &followers[..2]).cluster().broken_links.len(), 1);
    assert_eq!(missing(5, &followers[..1]).cluster().broken_links.len(), 3);
    assert!(missing(3, &[leader]).cluster().broken_links.is_empty());
}

#[test]
fn heartbeats_are_counted_only_where_nothing_else_tests_the_link() {
    let leader = Poll::of(3).cluster().leader.unwrap();
    let follower = leader % 3 + 1;
    let is_untested = |poll: Poll, level, this, host| {
        rests_on_untested_link(level, &poll.about(&format!("m{this}")).cluster(), host)
    };
    assert!(is_untested(
        Poll::of(3),
        Level::MayStop,
        leader,
        Some(leader)
    ));
    assert!(!is_untested(Poll::of(3), Level::MayStop, follower, None));
    assert!(
        is_untested(Poll::of(3), Level::Spare, follower, None)
            && is_untested(Poll::of(3), Level::All, leader, Some(leader))
    );
    assert!(!is_untested(
        Poll::of(3),
        Level::Spare,
        follower,
        Some(follower)
    ));
    assert!(!is_untested(Poll::of(3), Level::Member, leader, None));
    assert!(!is_untested(
        Poll::of(3).dead(follower),
        Level::Spare,
        leader,
        None
    ));
}

#[test]
fn a_member_whose_own_peer_port_is_closed_is_no_spare() {
    let poll = Poll::of(3).with(|poll| {
        poll.view.links.host = Some(1);
        poll.view.links.peer_ports.insert(1, PortState::Refused);
    });
    poll.finds(Level::Spare, State::Pending, "cannot reach each other");
    assert_eq!(poll.cluster().broken_links.len(), 2);
}
