//! `run` while the system stops, or while its bus does not answer.

use testbed::{Aws, Image};

use super::DAEMON;

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn nothing_is_sent_during_a_shutdown_with_no_unit_check_or_with_no_bus() {
    let (aws, image) = (Aws::start(), Image::new());
    image.enabled("lingers", &format!("{DAEMON} | ExecStop=/bin/sleep 1d"));
    let boot = image.boot();
    let sends_nothing = || {
        for checks in ["--file /", "--file /no/such/file", "--exit-code 1"] {
            (boot.agent().envs(aws.variables()))
                .json(&format!("run {checks} --stable-for 0 --timeout 0"))
                .exits(3)
                .says("shutting down")
                .signals(&[]);
        }
    };
    boot.shell("systemctl start --no-block shutdown.target");
    sends_nothing();
    boot.shell("systemctl stop dbus.socket dbus.service");
    sends_nothing();
    assert!(aws.effects().is_empty());
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_frozen_bus_is_a_failure_by_the_deadline() {
    let (aws, image) = (Aws::start(), Image::new());
    image.enabled("app", DAEMON);
    let boot = image.boot();
    boot.shell("systemctl kill --signal STOP dbus");
    (boot.agent().envs(aws.variables()))
        .json("run --unit app --stable-for 0 --timeout 2")
        .signals(&["FAILURE accepted"]);
}
