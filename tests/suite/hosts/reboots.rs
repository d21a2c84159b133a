//! Hosts that go down before they have signalled.

use testbed::debian::{Debian, Release};
use testbed::{Aws, eventually};

on_both_releases!(
    a_reboot_and_a_power_cut_during_the_wait_leave_one_signal,
    a_failure_just_before_a_reboot_is_remembered,
    a_script_that_ends_with_reboot_gives_success_in_the_next_boot,
    a_delayed_reboot_holds_success,
);

const CONFIG: &str = "cloud-init = true\n[run]\nstable-for = 0";

fn a_reboot_and_a_power_cut_during_the_wait_leave_one_signal(release: Release) {
    let aws = Aws::start();
    let host = Debian::new(release, &aws);
    host.with_agent(
        "[command.ready]\nrun = 'cat /proc/sys/kernel/random/boot_id >/var/tmp/seen; test -e /srv/ready'\n\
         [run]\nstable-for = 0",
    )
    .user_data("#cloud-config\npower_state: {mode: reboot}\n");
    host.power_on().wait_until_down();

    let second = host.boot();
    let second_id = second.boot_id();
    eventually(
        "a look from inside the unit's sandbox sees this boot",
        || host.read("/var/tmp/seen").trim() == second_id,
    );
    second.cut_power();
    assert!(aws.effects().is_empty());

    let third = host.file("/srv/ready", "").boot();
    assert_ne!(third.boot_id(), second_id);
    assert_eq!(third.agent_exit(), 0);
    assert_eq!(aws.effects(), ["stack SUCCESS"]);
    assert!(third.journal("cfn-ready").contains("SUCCESS"));
    assert!(third.console().contains("SUCCESS"));
}

/// The agent is frozen until the shutdown stops it, so only its last poll can see the failure.
fn a_failure_just_before_a_reboot_is_remembered(release: Release) {
    let aws = Aws::start();
    let host = Debian::new(release, &aws);
    host.with_agent(CONFIG).user_data(
        "#cloud-config
power_state: {mode: reboot}
runcmd:
- until journalctl -q -u cfn-ready | grep -q 'is pending'; do sleep 0.2; done
- systemctl kill --signal STOP cfn-ready
- exit 1
",
    );
    host.power_on().wait_until_down();
    assert!(aws.effects().is_empty());

    let boot = host.boot();
    assert_eq!(boot.agent_exit(), 1);
    assert_eq!(aws.effects(), ["stack FAILURE"]);
    assert!(boot.journal("cfn-ready").contains("in an earlier boot"));
}

fn a_script_that_ends_with_reboot_gives_success_in_the_next_boot(release: Release) {
    let aws = Aws::start();
    let host = Debian::new(release, &aws);
    host.with_agent(CONFIG).user_data("#!/bin/sh\nreboot\n");
    host.power_on().wait_until_down();
    assert!(aws.effects().is_empty());
    assert_eq!(host.power_on().agent_exit(), 0, "{}", host.console());
    assert_eq!(aws.effects(), ["stack SUCCESS"]);
}

fn a_delayed_reboot_holds_success(release: Release) {
    let aws = Aws::start();
    let host = Debian::new(release, &aws);
    host.with_agent(CONFIG)
        .user_data("#cloud-config\npower_state: {mode: reboot, delay: 5}\n");
    let boot = host.power_on();
    eventually("the agent sees the schedule", || {
        boot.console().contains("SUCCESS is left to the next boot")
    });
    boot.shut_down();
    assert!(aws.effects().is_empty());
    assert_eq!(host.power_on().agent_exit(), 0);
    assert_eq!(aws.effects(), ["stack SUCCESS"]);
}
