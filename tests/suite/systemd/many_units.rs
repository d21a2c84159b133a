//! The first poll of many units reads less of each. No verdict may differ for that.

use testbed::{Boot, Image, eventually};

use super::{DAEMON, FAILS, FINISHES, SLOW, STUMBLES, check};

const REMAINS: &str = "[Service] | Type=oneshot | RemainAfterExit=yes | ExecStart=/bin/true";

/// Sixty words that start with `prefix`, which is enough to count as many.
fn many(prefix: &str) -> String {
    (0..60).map(|number| format!(" {prefix}{number}")).collect()
}

/// Boots the image with sixty running instances of `web@`.
fn boot_with_many(image: &Image) -> Boot<'_> {
    let boot = image.unit("web@", DAEMON).boot();
    boot.shell(&format!("systemctl start {}", many("web@")));
    boot
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_unit_among_many_gets_the_verdict_that_it_gets_alone() {
    let image = Image::new();
    image
        .enabled("running", DAEMON)
        .link("/etc/systemd/system/alias.service", "running.service")
        .enabled("remains", REMAINS)
        .enabled("finished", FINISHES)
        .enabled("failed", FAILS)
        .enabled("reset", FAILS)
        .enabled("exited", "[Service] | RemainAfterExit=yes | ExecStart=/bin/true")
        .enabled("stopped", REMAINS)
        .enabled("starting", SLOW)
        .enabled("leaving", DAEMON)
        .enabled("slow-to-stop", "After=leaving.service | [Service] | ExecStart=/bin/sleep 1d | ExecStop=/bin/sleep 1d | TimeoutStopSec=1d")
        .enabled("group.target", "Wants=failed.service")
        .unit("never", FINISHES);
    let boot = boot_with_many(&image);
    boot.wait_for("exited", "exited");
    boot.shell("systemctl reset-failed reset; systemctl stop stopped; systemctl stop --no-block slow-to-stop leaving; journalctl --sync");
    let cases = [
        ("running.service", "ready", "active (running)"),
        ("alias.service", "ready", "active (running)"),
        ("remains.service", "ready", "finished"),
        ("finished.service", "ready", "finished"),
        ("failed.service", "broken", "exit status 3"),
        ("reset.service", "broken", "was reset"),
        ("exited.service", "broken", "its process has exited"),
        ("stopped.service", "broken", "stopped"),
        ("starting.service", "pending", "activating"),
        ("leaving.service", "pending", "a stop job is queued"),
        ("group.target", "broken", "failed.service"),
        ("never.service", "broken", "never started"),
        ("missing.service", "broken", "not found"),
    ];
    let flags = cases.map(|(name, ..)| format!("--unit {name} ")).concat();
    for others in [String::new(), many("--unit web@")] {
        let mut ran = check(&boot, &format!("{flags} {others}")).exits(1);
        for (name, state, words) in cases {
            ran = ran.finds(&format!("unit:{name}"), state, words);
        }
    }
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_restart_among_many_is_seen_by_name_and_by_glob() {
    let image = Image::new();
    let boot = boot_with_many(image.unit("web@odd", STUMBLES));
    let by_name = format!("--unit web@odd {}", many("--unit web@"));
    for (flags, name) in [
        (by_name.as_str(), "unit:web@odd.service"),
        ("--unit 'web@*'", "unit:web@*"),
    ] {
        // A restart counts for 10 s, so each attempt has a new one.
        eventually("a look soon after a restart", || {
            boot.shell("systemctl stop web@odd; systemctl reset-failed; rm -f /run/tried; systemctl start --no-block web@odd");
            boot.wait_for("web@odd", "running");
            let found = check(&boot, flags).check(name);
            found["state"] == "pending" && found["reason"].as_str().unwrap().contains("restart")
        });
    }
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_glob_of_many_is_ready_only_if_each_match_is() {
    let image = Image::new();
    image.enabled("web@done", REMAINS).unit(
        "web@exited",
        "[Service] | RemainAfterExit=yes | ExecStart=/bin/true",
    );
    let boot = boot_with_many(&image);
    check(&boot, "--unit 'web@*'")
        .exits(0)
        .says("61 units ready");
    boot.shell("systemctl start web@exited");
    boot.wait_for("web@exited", "exited");
    check(&boot, "--unit 'web@*'")
        .exits(1)
        .says("web@exited.service: its process has exited");
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn many_young_units_must_pass_their_window() {
    let image = Image::new();
    let boot = boot_with_many(&image);
    for flags in [many("--unit web@"), "--unit 'web@*'".into()] {
        let mut waiting = boot
            .agent()
            .spawn(&format!("check --timeout 1h --stable-for 1h {flags}"));
        // On a machine that is up for long, a unit without an age would pass at once.
        waiting.wait_for_log("it must stay so for 59m");
        assert!(!waiting.has_ended());
    }
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_single_poll_at_many_running_services_does_not_read_their_ages() {
    let image = Image::new();
    let boot = boot_with_many(&image);
    let reason =
        |flags: &str| check(&boot, flags).exits(0).check("unit:web@7.service")["reason"].clone();
    assert_eq!(reason(&many("--unit web@")), "active (running)");
    assert!(reason("--unit web@7").as_str().unwrap().contains(" for "));
}
