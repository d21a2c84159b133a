//! Which operation, resources and instances the events lead to.

use serde_json::json;
use testbed::aws::Fault;
use testbed::aws::history::{History, STACK_TYPE, stack_arn};
use testbed::{Aws, Reply};

use super::histories::{
    CONSOLE, GROUP, REASON, after, explain, launch, on_console, rejected, rejected_with, report,
    signal, timed_out,
};

#[test]
fn a_timeout_leads_through_the_scaling_activities_to_the_silent_instances() {
    let aws = after(|history| {
        launch(history, "i-old");
        timed_out(history, |history| {
            launch(history, "i-good");
            signal(history, "prod", "SUCCESS", "i-good");
            launch(history, "i-mute");
            for _ in 0..6 {
                history.activity("prod-nodes", "Terminating EC2 instance: i-old", "");
            }
        });
        let output = "E: Unable to locate package ngnix\n\
            2026-01-01 00:00:09,120 - cc_scripts_user.py[WARNING]: Failed to run module scripts_user\n\
            Cloud-init v. 24.1 finished";
        history
            .consoles
            .insert("i-mute".into(), on_console("cloud-init", output).into());
        history.is_xen = true;
    });
    let cause = json!({"source": "cloud-init", "reason": "Failed to run module scripts_user", "details": ["E: Unable to locate package ngnix"]});
    assert_eq!(
        report(&aws, 0)["failures"][0]["instances"],
        json!([{"id": "i-mute", "sent_failure": false, "launch_error": null, "cause": cause}])
    );
}

#[test]
fn a_launch_that_failed_is_the_cause_of_a_timeout() {
    let error = "We currently do not have sufficient t3.small capacity.";
    let aws = after(|history| {
        timed_out(history, |history| {
            for _ in 0..2 {
                history.activity(
                    "prod-nodes",
                    "Launching a new EC2 instance.  Status Reason: none left",
                    error,
                );
            }
        })
    });
    assert_eq!(
        report(&aws, 0)["failures"][0]["launch_errors"],
        json!([error])
    );
}

#[test]
fn a_single_instance_that_timed_out_needs_no_group() {
    let aws = after(|history| {
        let [unborn, born] = ["", "i-one"].map(|id| ["Server", "AWS::EC2::Instance", id]);
        history
            .stack("prod", "CREATE_IN_PROGRESS", "User Initiated")
            .event("prod", unborn, "CREATE_IN_PROGRESS", "")
            .event(
                "prod",
                born,
                "CREATE_IN_PROGRESS",
                "Resource creation Initiated",
            )
            .event(
                "prod",
                born,
                "CREATE_FAILED",
                "Failed to receive 1 resource signal(s) within the specified duration",
            );
        let error = "ValidationError: Stack with id prod does not exist";
        history
            .consoles
            .insert("i-one".into(), on_console("cloud-init", error).into());
    });
    explain(&aws, "")
        .exits(0)
        .says("i-one sent nothing")
        .says("Stack with id prod does not exist");
    assert!(aws.calls("DescribeScalingActivities").is_empty());
}

#[test]
fn it_descends_into_the_operation_of_a_nested_stack_that_failed_the_parent() {
    let arn = stack_arn("child");
    let aws = after(|history| {
        rejected(history, "child", "i-earlier");
        history.stack("prod", "UPDATE_IN_PROGRESS", "User Initiated");
        rejected(history, "child", "i-bad");
        history
            .event(
                "prod",
                ["Child", STACK_TYPE, &arn],
                "UPDATE_FAILED",
                &format!("Embedded stack {arn} was not successfully updated."),
            )
            .stack(
                "prod",
                "UPDATE_ROLLBACK_IN_PROGRESS",
                "The following resource(s) failed to update: [Child].",
            );
        rejected(history, "child", "i-later");
        history.consoles.insert("i-bad".into(), CONSOLE.into());
    });
    explain(&aws, "")
        .exits(0)
        .says("child/Nodes")
        .says(REASON)
        .never_says("Embedded")
        .never_says("i-earlier")
        .never_says("i-later");
}

#[test]
fn a_failure_that_is_not_about_signals_is_its_own_cause() {
    let aws = after(|history| {
        let bucket = ["Logs", "AWS::S3::Bucket", ""];
        history
            .stack("prod", "CREATE_IN_PROGRESS", "User Initiated")
            .event("prod", bucket, "CREATE_FAILED", "logs already exists")
            .event(
                "prod",
                GROUP,
                "CREATE_FAILED",
                "Resource creation cancelled",
            )
            .stack(
                "prod",
                "ROLLBACK_IN_PROGRESS",
                "The following resource(s) failed to create: [Logs, Nodes].",
            )
            .event("prod", GROUP, "DELETE_FAILED", "Access denied")
            .stack(
                "prod",
                "ROLLBACK_FAILED",
                "The following resource(s) failed to delete: [Nodes].",
            );
    });
    explain(&aws, "")
        .exits(0)
        .says("logs already exists")
        .says("during the rollback")
        .says("Access denied")
        .never_says("cancelled");
    let cancelled = after(|history| {
        history
            .stack("prod", "UPDATE_IN_PROGRESS", "User Initiated")
            .stack(
                "prod",
                "UPDATE_ROLLBACK_IN_PROGRESS",
                "Alarm Errors is in ALARM state",
            );
    });
    explain(&cancelled, "").exits(0).says("Alarm Errors");
}

#[test]
fn it_tells_a_stack_that_never_failed_from_one_that_has_recovered() {
    let succeed = |history: &mut History| {
        history
            .stack("prod", "UPDATE_IN_PROGRESS", "User Initiated")
            .stack("prod", "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS", "")
            .event("prod", GROUP, "DELETE_FAILED", "It is in use")
            .event("prod", GROUP, "DELETE_COMPLETE", "")
            .stack("prod", "UPDATE_COMPLETE", "");
    };
    assert_eq!(report(&after(succeed), 0)["conclusion"], "nothing-failed");
    let aws = rejected_with(CONSOLE);
    succeed(&mut aws.state().history);
    explain(&aws, "")
        .exits(0)
        .says("prod is UPDATE_COMPLETE: an earlier update")
        .says(REASON);
}

#[test]
fn a_nested_stacks_failure_in_an_earlier_deploy_is_not_the_cause() {
    let arn = stack_arn("child");
    let aws = after(|history| {
        rejected(history, "child", "i-earlier");
        history.consoles.insert("i-earlier".into(), CONSOLE.into());
        history
            .stack("prod", "UPDATE_IN_PROGRESS", "User Initiated")
            .event(
                "prod",
                ["Child", STACK_TYPE, &arn],
                "UPDATE_FAILED",
                &format!("Embedded stack {arn} was not successfully updated."),
            );
    });
    explain(&aws, "")
        .exits(3)
        .says("prod/Child")
        .never_says("i-earlier");
}

#[test]
fn a_stack_without_events_is_not_said_to_be_sound() {
    let aws = Aws::start();
    let empty = "<DescribeStackEventsResponse><DescribeStackEventsResult><StackEvents/></DescribeStackEventsResult></DescribeStackEventsResponse>";
    aws.first(
        "DescribeStackEvents",
        [Fault::Instead(Reply::new(200, "text/xml", empty))],
    );
    explain(&aws, "")
        .exits(3)
        .says("prod shows no events")
        .never_says("nothing failed");
}

#[test]
fn an_update_that_still_runs_is_explained_from_its_first_bad_signal_on() {
    let aws = after(|history| {
        history.stack("prod", "UPDATE_IN_PROGRESS", "User Initiated");
        signal(history, "prod", "SUCCESS", "i-good");
        history.consoles.insert("i-bad".into(), CONSOLE.into());
    });
    explain(&aws, "").exits(0).says("no failure so far");
    signal(&mut aws.state().history, "prod", "FAILURE", "i-bad");
    explain(&aws, "")
        .exits(0)
        .says("still runs, and has had a failure")
        .says("i-bad sent FAILURE")
        .says(REASON);
    // MinSuccessfulInstancesPercent lets the group complete all the same.
    aws.state()
        .history
        .event("prod", GROUP, "UPDATE_COMPLETE", "");
    assert_eq!(report(&aws, 0)["conclusion"], "nothing-failed");
}

#[test]
fn a_cancelled_update_names_what_it_was_waiting_for() {
    let aws = after(|history| {
        history
            .stack("prod", "UPDATE_IN_PROGRESS", "User Initiated")
            .event(
                "prod",
                ["Done", "AWS::EC2::Instance", "i-done"],
                "UPDATE_COMPLETE",
                "",
            )
            .event(
                "prod",
                GROUP,
                "UPDATE_IN_PROGRESS",
                "Rolling update initiated.",
            );
        launch(history, "i-mute");
        history
            .stack("prod", "UPDATE_ROLLBACK_IN_PROGRESS", "User Initiated")
            .event("prod", GROUP, "UPDATE_FAILED", "Resource update cancelled");
        launch(history, "i-rollback");
        let console = on_console("cfn-ready", "etcd is pending: no leader");
        history.consoles.insert("i-mute".into(), console.into());
    });
    explain(&aws, "")
        .exits(0)
        .says("someone cancelled the update while it was working on Nodes")
        .says("i-mute sent nothing")
        .says("no leader")
        .never_says("i-done")
        .never_says("i-rollback");
}

#[test]
fn a_delete_that_an_export_blocks_is_a_failure() {
    const REFUSAL: &str = "Export prod-vpc cannot be deleted as it is in use by web";
    for shows_start in [true, false] {
        let aws = after(|history| {
            history
                .stack("prod", "CREATE_IN_PROGRESS", "User Initiated")
                .stack("prod", "CREATE_COMPLETE", "");
            if shows_start {
                history.stack("prod", "DELETE_IN_PROGRESS", "User Initiated");
            }
            history.stack("prod", "CREATE_COMPLETE", REFUSAL);
        });
        explain(&aws, "").exits(0).says("its delete").says(REFUSAL);
    }
}

#[test]
fn a_resource_that_a_good_update_leaves_behind_is_named_once() {
    let aws = after(|history| {
        history
            .stack("prod", "UPDATE_IN_PROGRESS", "User Initiated")
            .stack("prod", "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS", "");
        for _ in 0..3 {
            let old = ["Access", "AWS::EC2::SecurityGroup", "sg-old"];
            history.event("prod", old, "DELETE_IN_PROGRESS", "").event(
                "prod",
                old,
                "DELETE_FAILED",
                "has a dependent object",
            );
        }
        history.stack("prod", "UPDATE_COMPLETE", "");
    });
    explain(&aws, "")
        .exits(0)
        .says("succeeded, but could not delete")
        .says("sg-old")
        .says("has a dependent object");
    assert_eq!(report(&aws, 0)["failures"].as_array().unwrap().len(), 1);
}

#[test]
fn the_failed_launches_of_any_failed_group_are_followed() {
    let failing = |reason: &str, has_failed_launch: bool| {
        after(|history| {
            history
                .stack("prod", "UPDATE_IN_PROGRESS", "User Initiated")
                .event("prod", GROUP, "UPDATE_IN_PROGRESS", "");
            launch(history, "i-good");
            if has_failed_launch {
                history.activity(
                    "prod-nodes",
                    "Launching a new EC2 instance: i-bad",
                    "Lifecycle Action Completed with ABANDON Result",
                );
            }
            history.consoles.insert("i-bad".into(), CONSOLE.into());
            history.event("prod", GROUP, "UPDATE_FAILED", reason).stack(
                "prod",
                "UPDATE_ROLLBACK_COMPLETE",
                "",
            );
        })
    };
    for reason in ["Group did not stabilize.", "Instance refresh failed."] {
        explain(&failing(reason, true), "")
            .exits(0)
            .says("i-bad failed to launch")
            .says(REASON)
            .never_says("i-good");
        explain(&failing(reason, false), "")
            .exits(3)
            .says("could not tell");
    }
    explain(&failing("Other words.", true), "")
        .exits(0)
        .says(REASON);
    explain(&failing("The subnet does not exist.", false), "")
        .exits(0)
        .never_says("missing");
}

#[test]
fn a_running_deploy_shows_what_each_awaited_instance_waits_for_even_in_a_nested_stack() {
    let arn = stack_arn("child");
    let aws = after(|history| {
        rejected(history, "prod", "i-earlier");
        history
            .stack("prod", "UPDATE_IN_PROGRESS", "User Initiated")
            .event(
                "prod",
                ["Child", STACK_TYPE, &arn],
                "UPDATE_IN_PROGRESS",
                "",
            )
            .stack("child", "UPDATE_IN_PROGRESS", "User Initiated")
            .event("child", GROUP, "UPDATE_IN_PROGRESS", "");
        for id in ["i-good", "i-slow", "i-new"] {
            launch(history, id);
        }
        signal(history, "child", "SUCCESS", "i-good");
        let console = on_console("cfn-ready", "2m of 15m: tcp:db:5432: connection refused");
        history.consoles.extend([
            ("i-slow".into(), console.into()),
            ("i-new".into(), Vec::new()),
        ]);
    });
    let ran = aws
        .agent()
        .run("explain prod")
        .exits(0)
        .says("no failure so far")
        .says("child/Nodes");
    ran.says("i-slow has not signalled yet")
        .says("connection refused")
        .says("i-new has not")
        .never_says("i-good has")
        .never_says("i-earlier");
    signal(&mut aws.state().history, "child", "FAILURE", "i-slow");
    let report = report(&aws, 3);
    assert_eq!(report["failures"][0]["instances"][0]["id"], "i-slow");
    assert_eq!(report["waiting"][0]["instances"][0]["id"], "i-new");
    aws.agent().run("explain prod --stack other").exits(2);
}

/// An update of `prod` that has reached its nested stack, in which `child` happens.
fn nested_update(history: &mut History, child: impl FnOnce(&mut History)) {
    let arn = stack_arn("child");
    history
        .stack("prod", "UPDATE_IN_PROGRESS", "User Initiated")
        .event(
            "prod",
            ["Child", STACK_TYPE, &arn],
            "UPDATE_IN_PROGRESS",
            "",
        );
    child(history);
}

const BUCKET: [&str; 3] = ["Logs", "AWS::S3::Bucket", "logs"];

#[test]
fn what_a_nested_stack_or_a_rollback_could_not_delete_is_named() {
    let arn = stack_arn("child");
    let aws = after(|history| {
        rejected(history, "prod", "i-earlier");
        nested_update(history, |history| {
            history
                .stack("child", "UPDATE_IN_PROGRESS", "User Initiated")
                .stack("child", "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS", "")
                .stack("prod", "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS", "")
                .event("child", BUCKET, "DELETE_FAILED", "not empty")
                .stack("child", "UPDATE_COMPLETE", "")
                .event("prod", ["Child", STACK_TYPE, &arn], "UPDATE_COMPLETE", "")
                .stack("prod", "UPDATE_COMPLETE", "");
        });
    });
    explain(&aws, "")
        .exits(0)
        .says("could not delete")
        .says("child/Logs")
        .never_says("i-earlier");

    let aws = after(|history| {
        history
            .stack("prod", "UPDATE_IN_PROGRESS", "User Initiated")
            .event("prod", GROUP, "UPDATE_FAILED", "no such subnet")
            .stack("prod", "UPDATE_ROLLBACK_IN_PROGRESS", "")
            .stack("prod", "UPDATE_ROLLBACK_COMPLETE_CLEANUP_IN_PROGRESS", "")
            .event("prod", BUCKET, "DELETE_FAILED", "not empty")
            .stack("prod", "UPDATE_ROLLBACK_COMPLETE", "");
    });
    explain(&aws, "")
        .exits(0)
        .says("no such subnet")
        .says("not empty");
}

#[test]
fn a_running_deploy_whose_nested_stack_cannot_be_read_is_not_called_sound() {
    let aws = after(|history| nested_update(history, |_| {}));
    explain(&aws, "").exits(3).never_says("no failure");
}

#[test]
fn a_nested_stack_that_cannot_undo_its_good_update_gives_its_own_reason() {
    let arn = stack_arn("child");
    let aws = after(|history| {
        nested_update(history, |history| {
            history
                .stack("child", "UPDATE_IN_PROGRESS", "User Initiated")
                .stack("child", "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS", "")
                .event("prod", GROUP, "UPDATE_FAILED", "no such subnet")
                .stack("prod", "UPDATE_ROLLBACK_IN_PROGRESS", "")
                .stack(
                    "child",
                    "UPDATE_ROLLBACK_IN_PROGRESS",
                    "Initiated by parent stack",
                )
                .event("child", BUCKET, "UPDATE_FAILED", "the bucket is gone")
                .stack("child", "UPDATE_ROLLBACK_FAILED", "")
                .event(
                    "prod",
                    ["Child", STACK_TYPE, &arn],
                    "UPDATE_FAILED",
                    "Embedded stack failed",
                )
                .stack("prod", "UPDATE_ROLLBACK_FAILED", "");
        })
    });
    explain(&aws, "").exits(0).says("the bucket is gone");
}

#[test]
fn an_interrupted_operation_shows_the_instances_that_it_waited_for() {
    let waits = |history: &mut History| {
        launch(history, "i-slow");
        let console = on_console(
            "cfn-ready",
            "ready after 3s\n2m of 15m: tcp:db:5432: refused",
        );
        history.consoles.insert("i-slow".into(), console.into());
    };
    let cancelled = after(|history| {
        nested_update(history, |history| {
            history
                .stack("child", "UPDATE_IN_PROGRESS", "User Initiated")
                .event("child", GROUP, "UPDATE_IN_PROGRESS", "");
            waits(history);
            history
                .stack("prod", "UPDATE_ROLLBACK_IN_PROGRESS", "User Initiated")
                .event("child", GROUP, "UPDATE_FAILED", "Resource update cancelled")
                .stack(
                    "child",
                    "UPDATE_ROLLBACK_IN_PROGRESS",
                    "Initiated by parent stack",
                )
                .stack("child", "UPDATE_ROLLBACK_COMPLETE", "")
                .stack("prod", "UPDATE_ROLLBACK_COMPLETE", "");
        })
    });
    let timed_out = after(|history| {
        history
            .stack("prod", "CREATE_IN_PROGRESS", "User Initiated")
            .event("prod", GROUP, "CREATE_IN_PROGRESS", "");
        waits(history);
        let reason = "Stack creation time exceeded the specified timeout.";
        history.stack("prod", "ROLLBACK_IN_PROGRESS", reason).stack(
            "prod",
            "ROLLBACK_COMPLETE",
            "",
        );
    });
    for aws in [cancelled, timed_out] {
        explain(&aws, "")
            .exits(0)
            .says("i-slow sent nothing")
            .says("no verdict yet: 2m of 15m");
    }
}

#[test]
fn a_running_rollback_shows_a_failure_signal_and_a_launch_that_fails_after_its_success() {
    let aws = after(|history| {
        history
            .stack("prod", "UPDATE_IN_PROGRESS", "User Initiated")
            .event("prod", GROUP, "UPDATE_IN_PROGRESS", "")
            .activity(
                "prod-nodes",
                "Launching a new EC2 instance: i-late",
                "Heartbeat Timeout",
            );
        signal(history, "prod", "SUCCESS", "i-late");
    });
    explain(&aws, "")
        .exits(0)
        .says("but a launch has failed")
        .says("Heartbeat Timeout");
    {
        let history = &mut aws.state().history;
        history
            .event("prod", BUCKET, "UPDATE_FAILED", "the bucket is gone")
            .stack("prod", "UPDATE_ROLLBACK_IN_PROGRESS", "");
        signal(history, "prod", "FAILURE", "i-bad");
        history.consoles.insert("i-bad".into(), CONSOLE.into());
    }
    explain(&aws, "")
        .exits(0)
        .says("i-bad sent FAILURE")
        .says(REASON);
}
