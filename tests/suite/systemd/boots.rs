//! Whole boots with the shipped unit.

use testbed::{Aws, Image, eventually, pause};

use super::{CRASH_LOOP, DAEMON, FAILS, SLOW, STUMBLES};

fn node(aws: &Aws, top: &str, run: &str) -> Image {
    let image = Image::new();
    image.with_agent(aws, &format!("{top}\n[run]\nstable-for = 1\n{run}"));
    image
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_boot_sends_exactly_one_success_and_a_reboot_none() {
    let aws = Aws::start();
    let image = node(&aws, "units = ['app']\nsystem = true", "");
    image.enabled("app", DAEMON);
    for words in [
        "SUCCESS accepted by stack:prod/Nodes",
        "SUCCESS was already sent",
    ] {
        let boot = image.power_on();
        assert_eq!(boot.agent_exit(), 0);
        eventually("the verdict on the console", || {
            boot.console().contains(words)
        });
        assert!(
            boot.property("cfn-ready", "StatusText")
                .starts_with("ready; SUCCESS")
        );
    }
    assert_eq!(
        (aws.effects(), aws.calls("SignalResource").len()),
        (vec!["stack SUCCESS".into()], 1)
    );
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_service_that_fails_once_and_recovers_is_a_success() {
    let aws = Aws::start();
    let image = node(&aws, "units = ['app']", "fail-after = 0");
    image.enabled("app", STUMBLES);
    assert_eq!(image.power_on().agent_exit(), 0);
    assert_eq!(aws.effects(), ["stack SUCCESS"]);
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_service_that_never_recovers_is_one_failure_with_its_reason_on_the_console() {
    for (lines, run, words) in [
        (FAILS, "fail-after = 1", "journal: disk is full"),
        (CRASH_LOOP, "timeout = 6", "restart"),
    ] {
        let aws = Aws::start();
        let image = Image::new();
        image
            .with_agent(&aws, &format!("units = ['app']\n[run]\n{run}"))
            .enabled("app", lines);
        let boot = image.power_on();
        assert_eq!(
            (boot.agent_exit(), aws.effects()),
            (1, vec!["stack FAILURE".into()])
        );
        eventually("the reason on the console", || {
            boot.console().contains("FAILURE accepted") && boot.console().contains(words)
        });
    }
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_unit_after_multi_user_is_no_deadlock_and_the_status_is_live() {
    let aws = Aws::start();
    let image = node(&aws, "units = ['late']", "");
    image.enabled("late", &format!("After=multi-user.target | {SLOW}"));
    let boot = image.boot();
    eventually("the status", || {
        boot.property("cfn-ready", "StatusText")
            .contains("unit:late.service: activating")
    });
    boot.shell("touch /share/go");
    assert_eq!(
        (boot.agent_exit(), aws.effects()),
        (0, vec!["stack SUCCESS".into()])
    );
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_missing_unit_is_no_early_failure_while_user_data_may_still_install_it() {
    let aws = Aws::start();
    let image = node(&aws, "units = ['app']", "fail-after = 0");
    image.enabled("cloud-final", SLOW);
    let boot = image.boot();
    eventually("the finding", || {
        boot.journal("cfn-ready").contains("not found")
    });
    pause(2.0);
    boot.shell("systemd-run --unit app sleep 1d; touch /share/go");
    assert_eq!(
        (boot.agent_exit(), aws.effects()),
        (0, vec!["stack SUCCESS".into()])
    );
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn nothing_is_sent_when_the_system_stops_during_the_wait() {
    let aws = Aws::start();
    let image = node(&aws, "units = ['app']", "");
    image.enabled("app", SLOW);
    let boot = image.boot();
    eventually("the wait", || {
        boot.journal("cfn-ready").contains("is pending")
    });
    boot.shell("systemctl start --no-block shutdown.target");
    assert_eq!(boot.agent_exit(), 3);
    assert!(
        aws.calls("SignalResource").is_empty()
            && image.files.contents("var/lib/cfn-ready").is_empty()
    );
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn nothing_is_sent_once_a_shutdown_has_begun_although_every_check_is_ready() {
    let (aws, image) = (Aws::start(), Image::new());
    image
        .enabled("app", &format!("DefaultDependencies=no | {DAEMON}"))
        .enabled("lingers", &format!("{DAEMON} | ExecStop=/bin/sleep 1d"));
    let boot = image.boot();
    boot.shell("systemctl start --no-block shutdown.target");
    boot.agent()
        .envs(aws.variables())
        .json("run --unit app --stable-for 0")
        .exits(3)
        .says("shutting down")
        .signals(&[]);
    assert!(aws.calls("SignalResource").is_empty());
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_bus_that_comes_up_late_is_waited_for() {
    let aws = Aws::start();
    let image = node(&aws, "units = ['app']", "fail-after = 0");
    image.enabled("app", DAEMON).enabled("slow", SLOW).file(
        "/etc/systemd/system/dbus.socket.d/late.conf",
        "[Unit]\nAfter=slow.service",
    );
    let boot = image.power_on();
    eventually("the finding", || {
        boot.console().contains("cannot reach systemd")
    });
    boot.shell("touch /share/go");
    assert_eq!(
        (boot.agent_exit(), aws.effects()),
        (0, vec!["stack SUCCESS".into()])
    );
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn user_data_that_is_running_or_has_failed_is_a_warning_unless_it_is_checked() {
    for (lines, state, words) in [
        (SLOW, "activating", "user data is still running"),
        (FAILS, "failed", "user data has failed"),
    ] {
        let (aws, image) = (Aws::start(), Image::new());
        image.enabled("cloud-final", lines);
        let boot = image.boot();
        boot.wait_for("cloud-final", state);
        let agent = boot.agent().envs(aws.variables());
        agent
            .run("run --dry-run --exit-code 0")
            .exits(0)
            .says(words);
        agent
            .run("run --dry-run --unit cloud-final --timeout 0")
            .exits(1)
            .never_says(words);
    }
}
