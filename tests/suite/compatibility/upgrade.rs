//! A running group of real 0.2.0 agents, built from that release's commit, is replaced by today's.

use std::time::Duration;

use testbed::Scratch;
use testbed::scaling::{Client, Ending, LaunchTemplate, Stack, StoreSetup, Tooling};

#[test]
#[ignore = "needs root, etcd and a build of 0.2.0: run `make test-all`"]
fn a_rolling_update_from_0_2_0_and_its_way_back_lose_no_write() {
    let old = LaunchTemplate {
        old_binary: Some(std::env::var("CFN_READY_OLD_BIN").unwrap().into()),
        ..LaunchTemplate::new(Tooling::CfnReady, 3)
    };
    let (files, mut stack) = (Scratch::new(), Stack::new(old.clone()));
    assert_eq!(stack.create(), Ending::Complete, "{}", stack.group.logs());
    let version = stack.group.instances[0].spawn("--version").wait();
    assert_eq!(version.stdout.trim(), "cfn-ready 0.2.0");

    let client = Client::start(&stack.group);
    let new = LaunchTemplate::as_shipped(3, StoreSetup::at(files.path("store")));
    for template in [new, old] {
        let ending = stack.roll(template, 1, |_| {});
        assert_eq!(ending, Ending::Complete, "{}", stack.group.logs());
        assert!(
            stack.settle(Duration::from_secs(120)),
            "{}",
            stack.group.logs()
        );
    }
    assert_eq!(stack.group.active(), [6, 7, 8]);
    assert_eq!(stack.group.stops_that_took_quorum, 0);
    let writes = client.finish(&stack.group);
    println!("{} writes were acknowledged", writes.acknowledged);
    assert!(writes.acknowledged > 100 && writes.ends_writable);
    assert_eq!((writes.lost, writes.clusters), (0, 1));
}
