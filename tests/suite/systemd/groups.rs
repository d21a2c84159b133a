//! Globs, targets and `--system`, and waits on a manager that changes under them.

use testbed::{Image, eventually};

use super::{CRASH_LOOP, DAEMON, FAILS, FINISHES, SLOW, check};

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_skipped_unit_is_ignored_in_a_glob_a_target_and_the_system() {
    let image = Image::new();
    image
        .enabled("web-1", DAEMON)
        .enabled("web-2", &format!("ConditionPathExists=/nope | {DAEMON}"));
    check(
        &image.boot(),
        "--unit 'web-*' --unit multi-user.target --system",
    )
    .exits(0);
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn the_system_is_not_ready_until_each_kind_of_fault_is_ignored() {
    let image = Image::new();
    image
        .enabled("failed", FAILS)
        .enabled(
            "looping",
            "[Service] | ExecStart=/bin/false | Restart=always | RestartSec=1h",
        )
        .enabled("slow", SLOW);
    image.enabled(
        "stranded",
        &format!("Requires=failed.service | After=failed.service | {DAEMON}"),
    );
    let boot = image.boot();
    boot.wait_for("looping", "auto-restart");
    let mut ignored = String::new();
    for (unit, state) in [
        ("failed", "broken"),
        ("stranded", "broken"),
        ("looping", "pending"),
        ("slow", "pending"),
    ] {
        let ran = check(
            &boot,
            &format!("--system --unit multi-user.target {ignored}"),
        );
        ran.exits(1)
            .finds("system", state, unit)
            .finds("unit:multi-user.target", state, unit);
        ignored += &format!(" --ignore-unit {unit}");
    }
    check(&boot, &ignored)
        .exits(0)
        .finds("system", "ready", "no unit has failed");
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_crash_loop_passes_no_window_as_a_unit_in_a_target_or_in_the_system() {
    let image = Image::new();
    image.enabled("a", CRASH_LOOP);
    let boot = image.boot();
    eventually("a restart", || boot.property("a", "NRestarts") != "0");
    let checks = ["--unit a", "--unit multi-user.target", "--system"];
    let waits = checks.map(|check| {
        ["0", "3"].map(|window| {
            boot.agent()
                .spawn(&format!("check {check} --timeout 8 --stable-for {window}"))
        })
    });
    waits
        .into_iter()
        .flatten()
        .for_each(|wait| drop(wait.wait().exits(1).says("restart")));
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_units_window_counts_from_systemds_own_timestamp() {
    let image = Image::new();
    image.enabled("a", DAEMON);
    let boot = image.boot();
    let ran = check(&boot, "--unit a --stable-for 5").exits(0);
    assert!(ran.report()["elapsed_ms"].as_u64() > Some(0), "{ran}");
    let again = boot
        .agent()
        .run("check -v --unit a --stable-for 5 --format json")
        .exits(0);
    assert!(
        again.report()["elapsed_ms"].as_u64() < Some(5000),
        "{again}"
    );
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn after_a_restart_the_window_is_twice_the_life_that_ended() {
    let image = Image::new();
    image
        .unit(
            "a",
            "[Service] | ExecStart=/bin/sh -c 'sleep 4; exit 1' | Restart=always",
        )
        .enabled("b", SLOW);
    let boot = image.boot();
    boot.shell("systemctl start a");
    let mut wait = boot
        .agent()
        .spawn("check --unit a --unit b --stable-for 1 --timeout 14");
    wait.wait_for_log("after 1 restart");
    boot.shell("touch /share/go");
    wait.wait().exits(1);
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_wait_rides_out_a_reload_a_reexec_and_a_restart_of_the_bus() {
    let image = Image::new();
    image.enabled("a", SLOW).enabled("b", DAEMON);
    let boot = image.boot();
    let mut wait = boot
        .agent()
        .spawn("check --unit a --unit b --system --timeout 60");
    wait.wait_for_log("a.service is pending");
    boot.shell(
        "systemctl daemon-reload; systemctl daemon-reexec; sleep 1; systemctl restart dbus; sleep 1; touch /share/go",
    );
    wait.wait().exits(0).never_says("is broken");
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_oneshot_that_nothing_refers_to_is_seen_to_finish_by_root_and_by_an_ordinary_user() {
    let image = Image::new();
    image.unit("a", &SLOW.replace("RemainAfterExit=yes | ", ""));
    let boot = image.boot();
    for agent in [boot.agent(), boot.agent_as_nobody()] {
        boot.shell("rm -f /share/go; systemctl start --no-block a");
        let mut wait = agent.spawn("check --unit a --timeout 60");
        wait.wait_for_log("activating");
        boot.shell("touch /share/go");
        wait.wait().exits(0).says("finished");
    }
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn an_ordinary_user_gets_the_same_verdicts_and_root_the_journal_too() {
    let image = Image::new();
    image
        .enabled("a", FAILS)
        .enabled("b", DAEMON)
        .unit("c", FINISHES);
    let boot = image.boot();
    boot.shell("systemctl start c; journalctl --sync; chmod -R o-rx /var/log/journal");
    let ran = boot
        .agent_as_nobody()
        .json("check --unit a --unit b --unit c --system")
        .exits(1);
    ran.finds("unit:a.service", "broken", "exit status 3")
        .finds("unit:b.service", "ready", "")
        .finds("unit:c.service", "unknown", "forgets")
        .finds("system", "broken", "a.service");
    boot.agent()
        .run("check --unit a")
        .says("journal: disk is full")
        .says("journalctl -b -u a.service");
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_units_own_words_cannot_forge_a_line() {
    let image = Image::new();
    image.file(
        "/forge",
        "printf 'x\\033[2J\\rready    forged\\n'; systemd-notify \"--status=$(printf 'y\\033[2J')\"; sleep 1d",
    );
    image.unit(
        "a",
        "[Service] | Type=notify | NotifyAccess=all | ExecStart=/bin/sh /forge",
    );
    let boot = image.boot();
    boot.shell("systemctl start --no-block a");
    eventually("its words", || {
        boot.agent().run("check --unit a").has("forged")
    });
    boot.agent()
        .run("check --unit a")
        .exits(1)
        .never_says("\x1b")
        .never_says("\r")
        .never_says("\nready");
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn drop_ins_follow_systemds_rules() {
    let image = Image::new();
    let files = [
        ("/usr/lib/cfn-ready/config.toml", "units = ['hidden-main']"),
        ("/etc/cfn-ready/config.toml", "units = ['main']"),
        (
            "/etc/cfn-ready/config.d/10.toml",
            "units = ['first']\n[run]\ntimeout = 1",
        ),
        ("/usr/lib/cfn-ready/config.d/20.toml", "units = ['hidden']"),
        ("/run/cfn-ready/config.d/20.toml", "units = ['second']"),
        (
            "/usr/lib/cfn-ready/config.d/30.toml",
            "units = ['third']\n[run]\ntimeout = 3",
        ),
        ("/usr/lib/cfn-ready/config.d/40.toml", "units = ['masked']"),
    ];
    files
        .into_iter()
        .for_each(|(path, content)| _ = image.file(path, content));
    image.link("/etc/cfn-ready/config.d/40.toml", "/dev/null");
    let settings = image.boot().agent().json("config").exits(0).report()["settings"].clone();
    let of = |key: &str| {
        settings
            .as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["key"] == key)
            .map(|entry| entry["value"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(of("units"), ["main", "first", "second", "third"]);
    assert_eq!(of("run.timeout"), ["3"]);
}
