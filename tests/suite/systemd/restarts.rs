//! Restarts that happened before the agent started.

use testbed::{Image, eventually};

use super::{DAEMON, check};

/// Crashes once for each time that `/share/crash` appears.
const CRASHES_ON_DEMAND: &str = "[Service] | Restart=always | ExecStart=/bin/sh -c 'until rm /share/crash 2>/dev/null; do sleep .1; done; exit 1'";

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_crash_loop_that_began_before_the_agent_passes_no_short_window() {
    let image = Image::new();
    image.enabled(
        "app",
        "StartLimitIntervalSec=0 | [Service] | ExecStart=/bin/sh -c 'sleep 4; exit 1' | Restart=always",
    );
    let boot = image.boot();
    eventually("a restart", || boot.property("app", "NRestarts") != "0");
    // This user cannot learn from the journal how long the last run was.
    boot.shell("chmod -R o-rx /var/log/journal");
    let checks = [
        "--unit app",
        "--unit 'ap*'",
        "--unit multi-user.target",
        "--system",
    ];
    let waits = checks.map(|check| {
        [boot.agent(), boot.agent_as_nobody()]
            .map(|agent| agent.spawn(&format!("check {check} --stable-for 2 --timeout 4")))
    });
    for wait in waits.into_iter().flatten() {
        wait.wait().exits(1);
    }
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_unit_that_crashed_once_before_the_agent_is_ready_after_twice_that_run() {
    let image = Image::new();
    image
        .unit("app", CRASHES_ON_DEMAND)
        .enabled("other", DAEMON);
    let boot = image.boot();
    boot.shell("systemctl start app; journalctl --sync; sleep 1; touch /share/crash");
    eventually("a restart", || boot.property("app", "NRestarts") == "1");
    boot.wait_for("app", "running");
    // The longest window, 2 minutes, would outlast this test's patience.
    check(&boot, "--unit app --system --stable-for 1")
        .exits(0)
        .says("after 1 restart");
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_shutdown_is_seen_although_the_bus_is_frozen() {
    let image = Image::new();
    image.enabled("lingers", &format!("{DAEMON} | ExecStop=/bin/sleep 1d"));
    let boot = image.boot();
    boot.shell("systemctl kill --signal STOP dbus; systemctl start --no-block shutdown.target");
    boot.agent()
        .run("check --unit lingers --timeout 15m")
        .exits(3)
        .says("shutting down");
}
