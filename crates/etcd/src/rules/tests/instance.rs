use aws::auto_scaling::GroupInstance;
use aws::{AwsError, Ec2Instance};

use super::*;
use crate::rules::instance::*;
use crate::view::InstanceStatus::{Exists, Terminated, Unknown, Unlisted, Unmatched};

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
fn an_instance_is_gone_only_if_it_is_terminated_or_long_unlisted() {
    let is_gone = |status, unlisted_for| is_gone(&status, seconds(unlisted_for), seconds(15));
    assert!(is_gone(Terminated, 0) && is_gone(Unlisted, 16));
    assert!(!is_gone(Unlisted, 15) && !is_gone(Unlisted, 0));
    assert!(
        !is_gone(Exists(String::new()), 99)
            && !is_gone(Unmatched, 99)
            && !is_gone(Unknown(String::new()), 99)
    );
}

#[test]
fn an_error_of_ec2_says_nothing_of_the_holder() {
    assert_eq!(of_holder("i-1", Ok(Some(true))), Terminated);
    assert_eq!(of_holder("i-1", Ok(Some(false))), Exists("i-1".into()));
    assert_eq!(of_holder("i-1", Ok(None)), Unlisted);
    assert_eq!(
        of_holder("i-1", Err(throttled())),
        Unknown("throttled".into())
    );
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
fn a_members_instance_is_terminated_only_if_ec2_says_so_of_its_id() {
    let status = |name, states: &[&str], in_group: &str| {
        let instance = |state| -> Ec2Instance {
            serde_json::from_value(
                serde_json::json!({ "instanceId": "i-1", "instanceState": { "name": state } }),
            )
            .unwrap()
        };
        of_member(
            &named(name, true, ""),
            Ok(states.iter().map(instance).collect()),
            &[in_group.into()],
        )
    };
    assert_eq!(status("i-1", &["terminated"], "i-1"), Terminated);
    assert_eq!(status("i-1", &["stopped"], "i-2"), Exists("i-1".into()));
    assert_eq!(status("i-1", &[], "i-1"), Exists("i-1".into()));
    assert_eq!(status("i-1", &[], "i-2"), Unlisted);
    assert_eq!(status("", &["terminated"], "i-2"), Unlisted);
    assert_eq!(
        status("", &["terminated", "running"], "i-2"),
        Exists("i-1".into())
    );
    assert_eq!(
        of_member(&member(1), Err(throttled()), &[]),
        Unknown("throttled".into())
    );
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
