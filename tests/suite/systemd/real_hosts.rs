//! What a real host has and a tidy example lacks: idle units, timers, odd names and large numbers.

use testbed::{Boot, Image, Ran};

use super::{DAEMON, FAILS, FINISHES, SLOW, check};

/// Counts the calls of `journalctl` that one check makes.
fn journal_queries(boot: &Boot, flags: &str) -> (usize, Ran) {
    boot.shell(
        r#"journalctl --sync; mkdir -p /counted; : >/share/queries
           printf '#!/bin/sh\necho query >>/share/queries\nexec /usr/bin/journalctl "$@"\n' >/counted/journalctl
           chmod +x /counted/journalctl"#,
    );
    let agent = boot.agent().env("PATH", "/counted:/usr/bin:/usr/sbin");
    let ran = agent.json(&format!("check {flags}"));
    (boot.shell("cat /share/queries").lines().count(), ran)
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_glob_skips_units_that_nothing_has_asked_to_start() {
    let image = Image::new();
    let mentions = "Before=web-disabled.service web-missing.service rescue.target | Wants=web-masked.service tmp.mount";
    image
        .enabled("web-1", &format!("{mentions} | {DAEMON}"))
        .unit("web-disabled", DAEMON)
        .unit("rescue.target", "Wants=web-rescue.service")
        .unit(
            "web-rescue",
            &format!("After=cfn-ready.service | {FINISHES}"),
        )
        .enabled("web-nightly.timer", "[Timer] | OnActiveSec=1d")
        .unit("web-nightly", FINISHES)
        .link("/etc/systemd/system/web-masked.service", "/dev/null");
    let boot = image.boot();
    check(&boot, "--unit 'web-*'")
        .exits(0)
        .says("2 units ready");
    check(&boot, "--unit '*.mount'").exits(0);
    check(&boot, "--unit 'web-dis*'")
        .exits(1)
        .says("that anything has asked to start");
    check(&boot, "--unit web-disabled").exits(1);
    boot.agent()
        .json("doctor --unit 'web-*' --unit '*.mount'")
        .finds("units", "ready", "found");
    boot.agent()
        .json("doctor --unit 'web-dis*'")
        .finds("units", "broken", "asked to start");
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_glob_still_counts_every_unit_that_was_asked_to_start() {
    let image = Image::new();
    image
        .enabled("db", FAILS)
        .enabled("app.target", "Requires=a-2.service")
        .unit(
            "a-2",
            &format!("Requires=db.service | After=db.service | {DAEMON}"),
        )
        .enabled("b-2", "[Service] | ExecStart=/bin/true")
        .enabled(
            "other",
            &format!("Wants=c-2.service | After=d-2.service | {DAEMON}"),
        )
        .unit("d-2", DAEMON);
    for healthy in ["a-1", "b-1", "c-1", "d-1"] {
        image.enabled(healthy, DAEMON);
    }
    let boot = image.boot();
    boot.shell("systemctl start d-2; systemctl stop d-2");
    boot.wait_for("b-2", "dead");
    check(&boot, "--unit 'a-*' --unit 'b-*' --unit 'c-*' --unit 'd-*'")
        .finds("unit:a-*", "broken", "requires db.service")
        .finds("unit:b-*", "broken", "b-2.service: stopped")
        .finds("unit:c-*", "broken", "c-2.service: not found")
        .finds("unit:d-*", "broken", "d-2.service: stopped");
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_timers_job_is_not_part_of_the_boot() {
    let image = Image::new();
    for timer in ["apt-daily.timer", "apt-upgrade.timer"] {
        image.unit(timer, "[Timer] | OnActiveSec=10ms | AccuracySec=1ms");
    }
    image
        .unit("apt-daily", &format!("Wants=helper.service | {SLOW}"))
        .unit(
            "apt-upgrade",
            &format!("After=apt-daily.service | {FINISHES}"),
        )
        .unit("helper", SLOW)
        .unit("setup", SLOW);
    let boot = image.boot();
    boot.shell("systemctl start apt-daily.timer");
    boot.wait_for("apt-daily", "activating");
    boot.shell("systemctl start apt-upgrade.timer");
    boot.wait_for("apt-upgrade.timer", "running");
    assert_eq!(boot.shell("systemctl list-jobs --no-legend | wc -l"), "3");
    check(&boot, "").exits(0);
    boot.shell("systemctl start --no-block setup");
    check(&boot, "")
        .exits(1)
        .finds("system", "pending", "1 job left");
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn five_hundred_oneshots_that_never_started_share_one_journal_query() {
    let image = Image::new();
    image.unit("job@", FINISHES);
    let boot = image.boot();
    boot.shell("systemctl start job@0");
    let flags: String = (0..=500).map(|n| format!(" --unit job@{n}")).collect();
    let (queries, ran) = journal_queries(&boot, &flags);
    ran.finds("unit:job@0.service", "ready", "finished").finds(
        "unit:job@500.service",
        "broken",
        "never started",
    );
    // On a slow machine the first units are polled again before the last have been, with a fresh query.
    assert!((1..=5).contains(&queries), "{queries} queries");
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_oneshot_is_found_behind_more_starts_than_one_query_returns() {
    let image = Image::new();
    image.unit("job@", FINISHES);
    // As on a host that has been up for months, the newest entries are all another unit's.
    image.file(
        "/busy/journalctl",
        r#"#!/bin/sh
case "$*" in *UNIT=*) exec /usr/bin/journalctl "$@" ;; esac
yes "$(/usr/bin/journalctl "$@" UNIT=job@often.service | tail -n1)" | head -n 4000
"#,
    );
    let boot = image.boot();
    boot.shell("chmod +x /busy/journalctl; systemctl start job@early job@often; journalctl --sync");
    boot.agent()
        .env("PATH", "/busy:/usr/bin:/usr/sbin")
        .json("check --unit job@early --unit job@never")
        .finds("unit:job@early.service", "ready", "finished")
        .finds("unit:job@never.service", "broken", "never started");
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn more_units_than_the_limit_is_an_error_that_names_the_limit() {
    let image = Image::new();
    let wants: String = (0..20_001)
        .map(|n| format!("Wants=u{n}.service | "))
        .collect();
    image.enabled("many.target", &format!("DefaultDependencies=no | {wants}"));
    check(&image.boot(), "--unit many.target")
        .exits(3)
        .finds(
            "unit:many.target",
            "unknown",
            "more than 20000 units, the limit",
        )
        .never_says("cannot reach");
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn every_suggested_command_runs_as_printed_for_a_name_that_starts_with_a_dash() {
    let image = Image::new();
    image
        .unit("-x", DAEMON)
        .unit(
            r"-a\x2db",
            &format!("{DAEMON} | [Install] | WantedBy=multi-user.target"),
        )
        .enabled("-failed", FAILS)
        .enabled("-skipped", &format!("ConditionPathExists=/nope | {DAEMON}"))
        .unit("-bad", "[Service] | Type=simple")
        .link("/etc/systemd/system/-masked.service", "/dev/null");
    let boot = image.boot();
    boot.shell("journalctl --sync");
    for (unit, output) in [
        ("-x", ""),
        (r"-a\x2db", "Created symlink"),
        ("-failed", "disk is full"),
        ("-skipped", "ConditionPathExists"),
        ("-bad", "has no ExecStart="),
        ("-masked", "Removed"),
    ] {
        let ran = check(&boot, &format!("'--unit={unit}'")).exits(1);
        let command = ran.report()["checks"][0]["next"][0].clone();
        let followed = boot.try_shell(command.as_str().unwrap()).says(output);
        assert_eq!(followed.code, i32::from(unit == "-bad"), "{followed}");
    }
    check(&boot, r"--unit=-x '--unit=-a\x2db'").exits(0);
}

/// A host on which that many units have failed, each with its own last words.
fn with_failures(number: usize) -> Image {
    let image = Image::new();
    for n in 0..number {
        let lines = FAILS.replace("disk is full", &format!("disk {n} is full; sleep .5"));
        image.enabled(&format!("f{n:02}"), &lines);
    }
    image
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn each_failed_unit_of_the_system_has_a_row_its_evidence_and_a_next_step() {
    let image = with_failures(4);
    let boot = image.boot();
    boot.shell("journalctl --sync");
    let text = boot.agent().run("check --system").exits(1).stdout;
    let system = check(&boot, "--system").check("system");
    for n in 0..4 {
        let reason = "failed with result exit-code (exit status 3)";
        let (evidence, next) = (
            format!("journal: disk {n} is full"),
            format!("journalctl -b -u f0{n}.service"),
        );
        let indent = " ".repeat(22);
        let row =
            format!("broken   f0{n}.service: {reason}\n{indent}{evidence}\n{indent}next: {next}\n");
        assert!(text.contains(&row), "{text}");
        assert_eq!(
            system["units"][n],
            serde_json::json!({"name": format!("f0{n}.service"), "state": "broken", "reason": reason, "details": [evidence], "next": [next]})
        );
        assert_eq!(system["next"][n], next);
    }
    // The fields of 0.1.0 hold what they held.
    assert_eq!(system["details"][0], "journal: disk 0 is full");
    assert!(
        system["details"][1]
            .as_str()
            .unwrap()
            .starts_with("f01.service: failed")
    );
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn only_ten_failed_units_get_a_row_and_a_journal_query() {
    let image = with_failures(13);
    let boot = image.boot();
    let (queries, ran) = journal_queries(&boot, "--system --unit 'f*'");
    let system = ran.check("system");
    assert_eq!(
        (system["units"].as_array().unwrap().len(), queries),
        (10, 10)
    );
    assert_eq!(system["units_omitted"], 3);
    boot.agent().run("check").says("and 3 more units");
}
