//! The pasts of stacks, and the means to run `explain` on them.

use serde_json::Value;
use testbed::aws::history::History;
use testbed::{Aws, Ran};

pub const GROUP: [&str; 3] = ["Nodes", "AWS::AutoScaling::AutoScalingGroup", "prod-nodes"];
const UNSATISFIED: &str = "Unable to satisfy 100% MinSuccessfulInstancesPercent requirement";
/// The console of a node on which release 0.1.0 sent FAILURE.
pub const CONSOLE: &str = include_str!("../../cases/0.1.0/console.log");
pub const REASON: &str = "file:ready: does not exist";

pub fn explain(aws: &Aws, flags: &str) -> Ran {
    let ran = aws.agent().run(&format!("explain --stack prod {flags}"));
    let is_read = |action: &str| action.starts_with("Describe") || action == "GetConsoleOutput";
    assert!(
        aws.state().calls.iter().all(|call| is_read(&call.action)),
        "explain did more than read"
    );
    ran
}

pub fn report(aws: &Aws, code: i32) -> Value {
    explain(aws, "--format json").exits(code).report()
}

pub fn after(story: impl FnOnce(&mut History)) -> Aws {
    let aws = Aws::start();
    story(&mut aws.state().history);
    aws
}

pub fn signal(history: &mut History, stack: &str, status: &str, id: &str) {
    let reason = format!("Received {status} signal with UniqueId {id}");
    history.event(stack, GROUP, "UPDATE_IN_PROGRESS", &reason);
}

pub fn launch(history: &mut History, id: &str) {
    history.activity(
        "prod-nodes",
        &format!("Launching a new EC2 instance: {id}"),
        "",
    );
}

/// An update of `stack` in which `roll` happens, and then the group fails with `reason`.
pub fn failed_update(
    history: &mut History,
    stack: &str,
    reason: &str,
    roll: impl FnOnce(&mut History),
) {
    history
        .stack(stack, "UPDATE_IN_PROGRESS", "User Initiated")
        .event(
            stack,
            GROUP,
            "UPDATE_IN_PROGRESS",
            "Rolling update initiated.",
        );
    roll(history);
    history
        .event(
            stack,
            GROUP,
            "UPDATE_FAILED",
            &format!("Received {reason}. {UNSATISFIED}"),
        )
        .event(
            stack,
            ["Alarm", "AWS::CloudWatch::Alarm", "a"],
            "UPDATE_FAILED",
            "Resource update cancelled",
        )
        .stack(
            stack,
            "UPDATE_ROLLBACK_IN_PROGRESS",
            "The following resource(s) failed to update: [Alarm, Nodes].",
        );
    launch(history, "i-rollback");
    signal(history, stack, "SUCCESS", "i-rollback");
    history
        .event(stack, GROUP, "UPDATE_COMPLETE", "")
        .stack(stack, "UPDATE_ROLLBACK_COMPLETE", "");
}

pub fn rejected(history: &mut History, stack: &str, id: &str) {
    failed_update(history, stack, "1 FAILURE signal(s) out of 1", |history| {
        signal(history, stack, "FAILURE", id)
    });
}

pub fn timed_out(history: &mut History, roll: impl FnOnce(&mut History)) {
    failed_update(history, "prod", "0 SUCCESS signal(s) out of 1", |history| {
        roll(history);
        history.event(
            "prod",
            GROUP,
            "UPDATE_IN_PROGRESS",
            "Failed to receive 1 resource signal(s) for the current batch.",
        );
    });
}

/// A stack that `i-bad` has rolled back, and whose console EC2 still has.
pub fn rejected_with(console: impl Into<Vec<u8>>) -> Aws {
    after(|history| {
        rejected(history, "prod", "i-bad");
        history.consoles.insert("i-bad".into(), console.into());
    })
}

/// The cause that is found for an instance that sent nothing, and has this console.
pub fn cause_of_silence(console: &str) -> Value {
    let aws = after(|history| {
        timed_out(history, |history| launch(history, "i-mute"));
        history.consoles.insert("i-mute".into(), console.into());
    });
    report(&aws, 0)["failures"][0]["instances"][0]["cause"].clone()
}

/// The lines of `text` as the journal writes a program's output to the console.
pub fn on_console(program: &str, text: &str) -> String {
    text.lines()
        .map(|line| format!("[   21.504113] {program}[812]: {line}\r\n"))
        .collect()
}
