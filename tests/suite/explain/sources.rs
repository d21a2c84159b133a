//! The calls that it makes, and what it says when one fails.

use serde_json::{Value, json};
use testbed::aws::{Fault, error_xml};
use testbed::{Agent, Aws};

use super::histories::{
    CONSOLE, REASON, after, explain, failed_update, launch, rejected_with, signal, timed_out,
};
use crate::emulators::hold_against_botocore;

#[test]
#[ignore = "needs botocore: run `make test`"]
fn its_calls_and_the_mocks_replies_fit_botocores_models() {
    let aws = after(|history| {
        timed_out(history, |history| {
            (0..6).for_each(|_| launch(history, "i-mute"));
            history.activity(
                "prod-nodes",
                "Launching a new EC2 instance.",
                "No capacity.",
            );
        });
        history
            .consoles
            .insert("i-mute".into(), "Nothing of note.".into());
        history
            .tags
            .insert("i-mute".into(), ("why".into(), REASON.into()));
    });
    explain(&aws, "").exits(0).says(REASON);
    let calls = aws.state().calls.clone();
    let replies = aws.state().history.replies.clone();
    let actions: std::collections::BTreeSet<_> = calls.iter().map(|call| &call.action).collect();
    assert_eq!(actions.len(), 4);
    let calls: Value = calls
        .iter()
        .zip(&replies)
        .map(|(call, [service, ..])| json!([service, call.parameters]))
        .collect();
    hold_against_botocore(json!({"calls": calls, "replies": replies}));
}

#[test]
fn each_source_that_is_denied_or_has_expired_is_named_with_its_action() {
    let aws = after(|history| {
        timed_out(history, |history| {
            signal(history, "prod", "FAILURE", "i-a");
            signal(history, "prod", "FAILURE", "i-b");
        })
    });
    explain(&aws, "")
        .exits(3)
        .says("ec2:GetConsoleOutput: i-a has expired")
        .says("ec2:DescribeTags: i-b has no tags")
        .says("autoscaling:DescribeScalingActivities: prod-nodes shows no launch");
    aws.state().calls.clear();
    aws.state().denied = vec![
        "GetConsoleOutput",
        "DescribeTags",
        "DescribeScalingActivities",
    ];
    explain(&aws, "")
        .exits(3)
        .says("i-b sent FAILURE; no reason was found")
        .says("ec2:GetConsoleOutput: denied")
        .says("ec2:DescribeTags: denied")
        .says("autoscaling:DescribeScalingActivities: denied");
    assert_eq!(aws.calls("GetConsoleOutput").len(), 1);
    aws.state().denied = vec!["DescribeStackEvents"];
    explain(&aws, "")
        .exits(3)
        .says("cloudformation:DescribeStackEvents: denied");
}

#[test]
fn a_wrong_name_or_a_missing_region_is_named() {
    explain(&Aws::start(), "")
        .exits(3)
        .says("does not exist")
        .says("by its ARN");
    Agent::new()
        .run("explain --stack prod")
        .exits(2)
        .says("--region");
    Agent::new().run("explain").exits(2).says("<STACK>");
}

#[test]
fn it_rides_out_throttling() {
    let aws = rejected_with(CONSOLE);
    aws.first(
        "DescribeStackEvents",
        [Fault::Instead(error_xml(
            400,
            "Throttling",
            "Rate exceeded",
        ))],
    );
    explain(&aws, "").exits(0).says(REASON);
}

#[test]
fn its_calls_are_bounded() {
    let endless = after(|history| {
        failed_update(history, "prod", "nothing", |history| {
            (0..200).for_each(|n| signal(history, "prod", "SUCCESS", &format!("i-{n}")))
        })
    });
    explain(&endless, "").exits(3).says("do not reach back");
    assert_eq!(endless.calls("DescribeStackEvents").len(), 20);

    let fleet = after(|history| {
        timed_out(history, |history| {
            (0..30).for_each(|n| launch(history, &format!("i-{n}")))
        })
    });
    explain(&fleet, "").exits(3).says("and 20 more instances");
    assert_eq!(fleet.calls("GetConsoleOutput").len(), 10);

    let wide = after(|history| {
        history.stack("prod", "CREATE_IN_PROGRESS", "User Initiated");
        for n in 0..60 {
            let (name, id) = (format!("Server{n}"), format!("i-{n}"));
            history.event(
                "prod",
                [&name, "AWS::EC2::Instance", &id],
                "CREATE_FAILED",
                &format!("Received FAILURE signal with UniqueId {id}"),
            );
        }
    });
    explain(&wide, "").exits(3).says("stops after 100 reads");
    assert_eq!(wide.state().calls.len(), 100);
}
