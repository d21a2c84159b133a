use aws::AwsError;
use aws::auto_scaling::GroupInstance;
use aws::history::{Activity, Timestamp};

use super::*;
use crate::client::lock::StaleReason;
use crate::rules::instance::*;
use crate::view::InstanceStatus::{Exists, NeverSeen, Terminated, Unknown, Unlisted, Unmatched};

fn named(name: &str, is_learner: bool, peer_url: &str) -> Member {
    Member {
        name: name.into(),
        is_learner,
        peer_urls: vec![peer_url.into()],
        ..Member::default()
    }
}

fn throttled() -> AwsError {
    AwsError::NotYet("throttled".into())
}

#[test]
fn an_instance_is_gone_only_if_it_is_terminated_or_was_here_and_has_long_been_unlisted() {
    let unlisted = |known_for| Unlisted {
        known_for: seconds(known_for),
    };
    assert!(is_gone(&Terminated) && is_gone(&unlisted(301)));
    for status in [
        unlisted(300),
        NeverSeen,
        Exists(String::new()),
        Unmatched,
        Unknown(String::new()),
    ] {
        assert!(!is_gone(&status), "{status:?}");
    }
}

#[test]
fn the_groups_activities_show_that_an_unlisted_instance_was_here() {
    let status = |status, description: &str, code: &str| {
        let activity = Activity {
            description: description.into(),
            status_code: code.into(),
            start_time: Timestamp::from_secs(100),
            status_message: None,
        };
        with_activities(status, "i-1", &[activity], 500)
    };
    let (launch, end) = (
        "Launching a new EC2 instance: i-1",
        "Terminating EC2 instance: i-1",
    );
    let unlisted = Unlisted {
        known_for: seconds(400),
    };
    assert_eq!(status(NeverSeen, launch, "Successful"), unlisted);
    assert_eq!(status(NeverSeen, end, "InProgress"), unlisted);
    assert_eq!(status(NeverSeen, end, "Successful"), Terminated);
    assert_eq!(
        status(NeverSeen, "Terminating EC2 instance: i-2", "Successful"),
        NeverSeen
    );
    assert_eq!(
        status(Unknown(String::new()), end, "Successful"),
        Terminated
    );
    assert_eq!(
        status(Unknown(String::new()), launch, "Successful"),
        Unknown(String::new())
    );
    assert_eq!(
        status(Exists(String::new()), end, "Successful"),
        Exists(String::new())
    );
}

#[test]
fn a_learner_that_never_started_is_gone_with_the_holder_that_added_it() {
    let lock = |stale| HeldLock {
        stale,
        ..held(2, |record| record.holder.peer_url = Some("url".into()))
    };
    let gone = lock(Some(StaleReason::InstanceGone));
    assert!(was_added_by_gone_holder(&named("", true, "url"), &gone));
    assert!(!was_added_by_gone_holder(
        &named("", true, "url"),
        &lock(None)
    ));
    for member in [
        named("", true, "other"),
        named("m", true, "url"),
        named("", false, "url"),
    ] {
        assert!(!was_added_by_gone_holder(&member, &gone));
    }
}

#[test]
fn a_member_is_matched_by_its_instance_id_and_only_an_unnamed_learner_by_its_address() {
    let filter = |name, is_learner, url| {
        ec2_filter(&named(name, is_learner, url)).map(|(name, value)| format!("{name}={value}"))
    };
    let address = "http://10.0.0.1:2380";
    assert_eq!(
        filter("i-0123abcd", false, address).unwrap(),
        "instance-id=i-0123abcd"
    );
    for name in ["i-0123abc", "i-am-a-name", "etcd-1"] {
        assert_eq!(filter(name, true, address), None);
    }
    assert_eq!(filter("", false, address), None);
    assert_eq!(
        filter("", true, address).unwrap(),
        "network-interface.addresses.private-ip-address=10.0.0.1"
    );
    assert_eq!(
        filter("", true, "http://[fd00::1]:2380").unwrap(),
        "network-interface.ipv6-addresses.ipv6-address=fd00::1"
    );
    assert_eq!(
        filter("", true, "http://a.ec2.internal:2380").unwrap(),
        "private-dns-name=a.ec2.internal"
    );
    assert!(filter("", true, "http://a.eu-west-1.compute.internal:2380").is_some());
    assert_eq!(filter("", true, "http://a.example.com:2380"), None);
}

#[test]
fn an_instance_is_terminated_only_if_ec2_says_so() {
    let status = |states: &[&str]| {
        let instance =
            |state| serde_json::json!({ "instanceId": "i-1", "instanceState": { "name": state } });
        by_ec2(Ok(serde_json::from_value(
            states.iter().map(instance).collect(),
        )
        .unwrap()))
    };
    assert_eq!(status(&["terminated"]), Terminated);
    assert_eq!(status(&["stopped"]), Exists("i-1".into()));
    assert_eq!(status(&[]), NeverSeen);
    assert_eq!(status(&["terminated", "running"]), Exists("i-1".into()));
    assert_eq!(by_ec2(Err(throttled())), Unknown("throttled".into()));
}

#[test]
fn an_instance_is_retained_only_if_auto_scaling_says_so() {
    let state = |state: &str| {
        let instance = GroupInstance {
            lifecycle_state: state.into(),
            ..GroupInstance::default()
        };
        (
            is_retained(Some(&instance)),
            may_become_retained(Some(&instance)),
        )
    };
    assert_eq!(state("Terminating:Retained"), (true, false));
    assert_eq!(state("Warmed:Pending:Retained"), (true, false));
    assert_eq!(state("Terminating:Wait"), (false, true));
    assert_eq!(state("Terminating:Proceed"), (false, false));
    assert_eq!(state("Warmed:Stopped"), (false, false));
    assert!(!is_retained(None) && !may_become_retained(None));
}
