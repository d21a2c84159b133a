//! The 32 states of a unit, of which `systemctl is-active` gets 9 right.

use testbed::{Image, eventually};

use super::{CRASH_LOOP, DAEMON, FAILS, FINISHES, SLOW, STUMBLES, check};

/// Boots `units` (a name that starts with `+` is enabled), runs `then`, and waits until `until` succeeds.
/// `--unit {flags}` must then give that state, with those words in its reason.
fn judge(units: &[(&str, &str)], then: &str, until: &str, flags: &str, state: &str, words: &str) {
    let image = Image::new();
    for (name, lines) in units {
        match name.strip_prefix('+') {
            Some(name) => image.enabled(name, lines),
            None => image.unit(name, lines),
        };
    }
    let boot = image.boot();
    boot.shell(then);
    eventually(until, || {
        boot.try_shell(&format!(
            "is() {{ systemctl show $1 | grep -qx $2; }}; {until}"
        ))
        .code
            == 0
    });
    let ran = check(&boot, &format!("--unit {flags}")).exits(i32::from(state != "ready"));
    let name = ran.report()["checks"][0]["name"]
        .as_str()
        .unwrap()
        .to_owned();
    ran.finds(&name, state, words);
}

macro_rules! states {
    ($($name:ident: $units:expr, $then:expr, $until:expr, $flags:expr => $state:expr, $words:expr;)*) => {$(
        #[test]
        #[ignore = "needs root and systemd: run `make test`"]
        fn $name() {
            judge(&$units, $then, $until, $flags, $state, $words);
        }
    )*};
}

const NEEDS_B: &str = "Requires=b.service | After=b.service | [Service] | ExecStart=/bin/sleep 1d";

states! {
    s01_a_crash_loop_is_pending_while_it_is_up:
        [("+a", CRASH_LOOP)], ":", "is a SubState=running && ! is a NRestarts=0", "a" => "pending", "restart";
    s02_a_glob_is_broken_if_one_match_failed:
        [("+web-1", DAEMON), ("+web-2", FAILS)], ":", ":", "web-*" => "broken", "web-2.service: failed";
    s03_two_names_are_not_ready_if_one_failed:
        [("+a", FAILS), ("+b", DAEMON)], ":", ":", "a --unit b" => "broken", "failed";
    s04_a_target_is_broken_if_a_member_failed:
        [("+t.target", "Wants=a.service"), ("a", FAILS)], ":", "is t.target ActiveState=active", "t.target" => "broken", "a.service: failed";
    s05_a_timer_is_broken_if_its_service_fails:
        [("+a.timer", "[Timer] | OnActiveSec=10ms | AccuracySec=1ms"), ("a", FAILS)], ":", "is a ActiveState=failed", "a.timer" => "broken", "a.service: failed";
    s06_an_enabled_oneshot_that_finished_is_ready:
        [("+a", FINISHES)], ":", ":", "a --stable-for 1h" => "ready", "finished";
    s07_a_oneshot_that_systemd_has_forgotten_is_ready_by_the_journal:
        [("a", FINISHES)], "systemctl start a; journalctl --sync", ":", "a" => "ready", "finished";
    s08_an_idle_socket_activated_service_is_ready:
        [("+a.socket", "[Socket] | ListenStream=/run/a.sock"), ("a", DAEMON)], ":", ":", "a" => "ready", "a.socket is listening";
    s09_a_unit_that_a_condition_skipped_is_broken:
        [("+a", "ConditionPathExists=/nope | [Service] | ExecStart=/bin/sleep 1d")], ":", ":", "a" => "broken", "ConditionPathExists=/nope";
    s10_a_misspelt_name_is_broken_with_the_nearest:
        [("+docker", DAEMON)], ":", ":", "dokcer" => "broken", "not found; did you mean docker.service?";
    s11_a_masked_unit_is_broken:
        [], "systemctl mask a", ":", "a" => "broken", "masked";
    s12_a_bad_unit_file_is_broken:
        [("+a", "[Service] | Type=simple")], ":", ":", "a" => "broken", "does not load";
    s14_a_glob_without_a_match_is_broken:
        [], ":", ":", "nothing-*" => "broken", "matches no loaded unit";
    s15_a_unit_that_was_never_enabled_is_broken:
        [("a", "[Service] | ExecStart=/bin/sleep 1d | [Install] | WantedBy=multi-user.target")], ":", ":", "a" => "broken", "it is disabled";
    s16_a_failed_oneshot_is_broken:
        [("+a", FAILS)], ":", ":", "a" => "broken", "exit status 3";
    s17_a_unit_at_its_start_limit_is_broken:
        [("+a", "[Service] | ExecStart=/bin/false | Restart=always")], ":", "is a SubState=failed", "a" => "broken", "after 5 restarts";
    s18_a_failed_assertion_is_broken:
        [("+a", "AssertPathExists=/nope | [Service] | ExecStart=/bin/sleep 1d")], ":", ":", "a" => "broken", "AssertPathExists=/nope";
    s19_a_failed_dependency_is_named:
        [("+a", NEEDS_B), ("b", FAILS)], ":", ":", "a" => "broken", "requires b.service, which failed";
    s20_a_dependency_that_failed_once_leaves_the_unit_broken:
        [("+a", NEEDS_B), ("b", STUMBLES)], ":", "is b SubState=running", "a" => "broken", "b.service, which failed once";
    s21_the_winner_of_a_conflict_is_named:
        [("+etcd", DAEMON), ("etcd2", "Conflicts=etcd.service | After=etcd.service | [Service] | ExecStart=/bin/sleep 1d")],
        "systemctl start etcd2", ":", "etcd" => "broken", "conflicts with etcd2.service";
    s22_a_unit_that_was_dropped_from_a_cycle_is_broken:
        [("+cycle-a", "After=cycle-b.service | [Service] | ExecStart=/bin/sleep 1d"), ("+cycle-b", "After=cycle-a.service | [Service] | ExecStart=/bin/sleep 1d")],
        ":", ":", "cycle-*" => "broken", "ordering cycle";
    s23_a_failed_mount_is_broken:
        [("data.mount", "[Mount] | What=none | Where=/data | Type=nofs")], "! systemctl start data.mount", ":", "/data" => "broken", "failed";
    s24_an_alias_is_ready:
        [("+a", DAEMON)], "ln -s a.service /etc/systemd/system/b.service; systemctl daemon-reload", ":", "b.service" => "ready", "running";
    s25_a_name_without_a_suffix_is_a_service:
        [("+a", DAEMON)], ":", ":", "a" => "ready", "running";
    s26_an_escaped_instance_is_itself:
        [("tpl@", DAEMON)], r"systemctl start 'tpl@a\x2db'", ":", r"'tpl@a\x2db'" => "ready", "running";
    s27_a_queued_job_is_pending:
        [("a", NEEDS_B), ("b", SLOW)], "systemctl start --no-block a", ":", "a" => "pending", "queued behind b.service";
    s28_a_slow_notify_service_is_pending:
        [("a", "[Service] | Type=notify | ExecStart=/bin/sleep 1d")], "systemctl start --no-block a", "is a SubState=start", "a" => "pending", "activating";
    s29_a_unit_between_restarts_is_pending:
        [("+a", "[Service] | ExecStart=/bin/false | Restart=always | RestartSec=1h")], ":", "is a SubState=auto-restart", "a" => "pending", "exit status 1";
    s30_a_reloading_unit_is_ready:
        [("+a", "[Service] | ExecStart=/bin/sleep 1d | ExecReload=/bin/sleep 1d")], "systemctl reload --no-block a", "is a SubState=reload", "a" => "ready", "reloading";
    s31_a_oneshot_that_remains_is_ready:
        [("+a", "[Service] | Type=oneshot | RemainAfterExit=yes | ExecStart=/bin/true")], ":", ":", "a" => "ready", "finished";
    s32_a_mount_is_ready:
        [("data.mount", "[Mount] | What=none | Where=/data | Type=tmpfs")], "systemctl start data.mount", ":", "data.mount" => "ready", "mounted";

    a_oneshot_that_is_running_is_pending:
        [("+a", SLOW)], ":", "is a SubState=start", "a" => "pending", "activating";
    a_oneshot_that_never_ran_is_not_ready:
        [("a", FINISHES)], "journalctl --sync", ":", "a" => "broken", "never started";
    a_daemon_that_exited_cleanly_is_not_ready_by_having_finished:
        [("+a", "[Service] | ExecStart=/bin/true")], ":", "is a SubState=dead", "a" => "broken", "stopped";
    a_dependency_is_followed_to_the_root:
        [("+a", NEEDS_B), ("b", "Requires=c.service | After=c.service | [Service] | ExecStart=/bin/sleep 1d"), ("c", FAILS)],
        ":", ":", "a" => "broken", "requires b.service, which requires c.service, which failed";
    an_instance_with_a_dash_is_another_unit:
        [("tpl@", DAEMON)], r"systemctl start 'tpl@a\x2db'", ":", "tpl@a-b" => "broken", "never started";
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn s13_a_template_without_an_instance_is_a_usage_error() {
    let image = Image::new();
    image.unit("tpl@", DAEMON);
    check(&image.boot(), "--unit tpl@.service")
        .exits(2)
        .says("name an instance");
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_failed_oneshot_is_not_made_ready_by_reset_failed() {
    let image = Image::new();
    let cases = [
        ("ExecStart=false", "broken"),
        ("ExecStart=true | ExecStartPost=false", "broken"),
        ("ExecStart=false | ExecStart=-true", "broken"),
        ("ExecStart=-false", "ready"),
        ("ExecStart=-false | ExecStart=true", "ready"),
        ("ExecStart=false | SuccessExitStatus=1", "ready"),
    ];
    for (number, (lines, _)) in cases.iter().enumerate() {
        image.enabled(
            &format!("setup{number}"),
            &format!("[Service] | Type=oneshot | {lines}"),
        );
    }
    let boot = image.boot();
    boot.shell("systemctl reset-failed");
    for (number, (lines, state)) in cases.into_iter().enumerate() {
        let ran = check(&boot, &format!("--unit setup{number}"));
        assert_eq!(
            ran.check(&format!("unit:setup{number}.service"))["state"],
            state,
            "{lines}: {ran}"
        );
    }
    boot.shell("systemctl daemon-reload");
    check(&boot, "--unit setup0").finds("unit:setup0.service", "broken", "its last start failed");
    check(&boot, "--unit setup3 --unit setup4 --unit setup5").exits(0);
}
