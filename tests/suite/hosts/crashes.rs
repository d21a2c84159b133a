//! A real boot in which the agent is killed at each stage of its wait.

use testbed::aws::Fault;
use testbed::debian::{Debian, Release};
use testbed::{Aws, Reply, eventually};

on_both_releases!(the_signal_arrives_although_the_agent_is_killed_at_each_stage);

fn the_signal_arrives_although_the_agent_is_killed_at_each_stage(release: Release) {
    let aws = Aws::start();
    let stall = || Reply::Stall(String::new());
    aws.first("GetTemplate", [Fault::Instead(stall())]);
    aws.first(
        "SignalResource",
        [Fault::Instead(stall()), Fault::After(stall())],
    );
    let host = Debian::new(release, &aws);
    host.with_agent("cloud-init = true\n[file.ready]\npath = '/run/ready'\n[run]\nstable-for = 4")
        .user_data("#!/bin/sh\nuntil [ -e /run/go ]; do sleep 0.2; done\ntouch /run/ready\n");
    let boot = host.power_on();
    let kill_when = |stage: &str, has_come: &dyn Fn() -> bool| {
        eventually(stage, has_come);
        boot.kill_agent("KILL");
    };
    let signals = || aws.calls("SignalResource");
    kill_when("it reads the template", &|| {
        !aws.calls("GetTemplate").is_empty()
    });
    kill_when("it waits for user data", &|| {
        let console = boot.console();
        console.contains("the deadline is") && console.contains("modules-final is running")
    });
    boot.shell("touch /run/go");
    kill_when("the window runs", &|| {
        boot.console().contains("it must stay so")
    });
    kill_when("the request is under way", &|| signals().len() == 1);
    kill_when("the reply is under way", &|| signals().len() == 2);

    assert_eq!(boot.agent_exit(), 0, "{}", boot.console());
    assert_eq!(aws.effects(), ["stack SUCCESS"]);
    assert_eq!(boot.property("cfn-ready", "NRestarts"), "5");
    let signal = &signals()[2];
    let client = signal.request.header("x-amz-user-agent").unwrap();
    assert!(
        signal.auth.starts_with("sigv4") && client.contains("api/cloudformation"),
        "{signal:?}"
    );
}
