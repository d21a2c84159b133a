//! `join --reset`.

use super::join::{assert_unlocked, created, join};
use super::recover::{data_entries, value};

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn since_3_4_a_member_starts_over_only_while_the_others_can_do_without_it() {
    let mut group = created(3);
    group.ctl(0, "put greeting hello");
    group.instances[1].stop_etcd();
    group.ctl(0, "put elected again");
    join(&mut group, 0, "--reset --timeout 3")
        .exits(1)
        .says("may not be removed");
    group.instances[2].stop_etcd();
    group.run_until("quorum is lost", |group| group.voters_seen_by(0).is_none());
    join(&mut group, 0, "--reset --timeout 2")
        .exits(1)
        .says("may be its last copy");
    assert_eq!(data_entries(&group, 0), ["member"]);

    group.instances[2]
        .aws
        .disk
        .write("data/member/snap/db", [1; 8192]);
    group.instances[1].starts_etcd = true;
    group.instances[2].starts_etcd = true;
    group.run_until("quorum is back", |group| group.voters_seen_by(0).is_some());
    join(&mut group, 2, "")
        .exits(1)
        .says("cfn-ready join --reset");
    join(&mut group, 2, "--reset --dry-run").says("would stop etcd and move its data aside");
    assert_eq!(data_entries(&group, 2), ["member"]);
    // The first is broken, and the second serves.
    for number in [2, 0] {
        join(&mut group, number, "--reset").exits(0);
        assert_eq!(data_entries(&group, number).len(), 2);
        assert_eq!(value(&mut group, number, "greeting"), "hello");
    }
    assert_eq!(group.voters_seen_by(0), Some(vec![0, 1, 2]));
    assert_unlocked(&mut group, 0);
}
