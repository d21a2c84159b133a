//! The files in `units/`.

use testbed::{Aws, Image, Pki, Reply, Server, eventually};

use super::{DAEMON, FAILS};

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn they_verify_and_the_agents_exposure_is_at_most_4() {
    let image = Image::new();
    let boot = image.boot();
    boot.shell(
        "systemd-analyze verify --man=no --recursive-errors=no /usr/lib/systemd/system/cfn-ready*",
    );
    let report = boot.shell("systemd-analyze security --threshold=40 cfn-ready.service");
    println!("{}", report.lines().last().unwrap());
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn what_passes_by_hand_passes_inside_the_sandbox() {
    let (aws, pki, image) = (Aws::start(), Pki::new(), Image::new());
    let server = Server::start_at(
        "127.0.0.1:0",
        pki.server_for_clients_with_certificates(),
        |_| Reply::text(200, ""),
    );
    let (cert, key) = pki.issue("client");
    let config = format!(
        "[file.tmp]\npath = '/tmp/done'\n[file.home]\npath = '/root/done'\n[file.device]\npath = '/dev/full'\n\
         [command.writes]\nrun = 'echo x >/tmp/x && echo x >/root/x && test $HOME = /root && echo x >/var/tmp/x && head -c1 /dev/zero'\n\
         [command.looks]\nrun = 'systemctl is-active app && journalctl --quiet --boot --no-pager --output=json --lines 30 --unit=app | grep MESSAGE && grep -q sleep /proc/*/comm'\n\
         [command.as-user]\nrun = 'setpriv --reuid 65534 --regid 65534 --clear-groups id -u | grep 65534'\n\
         [http.keys]\nurl = '{}'\ncacert = '/etc/etcd/ca'\ncert = '/etc/etcd/cert'\nkey = '/etc/etcd/key'\n\
         [run]\nstable-for = 0\ntimeout = 20",
        server.url()
    );
    image.with_agent(&aws, &config).enabled("app", DAEMON);
    [("ca", pki.ca()), ("cert", cert), ("key", key)]
        .into_iter()
        .for_each(|(name, path)| {
            _ = image.file(&format!("/etc/etcd/{name}"), std::fs::read(path).unwrap())
        });
    let boot = image.boot();
    // The keys belong to etcd's own user, and to nobody else.
    boot.shell(
        "chown -R 65534 /etc/etcd; chmod -R go= /etc/etcd; touch /tmp/done /root/done; HOME=/root cfn-ready check",
    );
    assert_eq!(boot.agent_exit(), 0, "{}", boot.console());
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn the_boot_check_decides_whether_the_boot_is_complete() {
    for (lines, is_complete) in [
        ("[Service] | Type=oneshot | ExecStart=/bin/true", true),
        (FAILS, false),
    ] {
        let image = Image::new();
        image
            .unit("boot-complete.target", "")
            .enabled("app", lines)
            .file(
                "/etc/cfn-ready/config.toml",
                "units = ['app']\n[check]\nfail-after = 0",
            );
        let started = image.boot().try_shell(
            "systemctl enable cfn-ready-boot-check && systemctl start boot-complete.target",
        );
        assert_eq!(started.code == 0, is_complete, "{started}");
    }
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn the_boot_check_and_the_agent_do_not_wait_for_each_other() {
    for (checks, app, effect) in [
        ("system = true", DAEMON, "stack SUCCESS"),
        ("units = ['multi-user.target']", DAEMON, "stack SUCCESS"),
        ("system = true", FAILS, "stack FAILURE"),
    ] {
        let (aws, image) = (Aws::start(), Image::new());
        image.with_agent(
            &aws,
            &format!("{checks}\n[check]\nfail-after = 0\n[run]\nfail-after = 0"),
        );
        image.enabled("app", app).enable("cfn-ready-boot-check");
        image.power_on().agent_exit();
        assert_eq!(aws.effects(), [effect], "{checks}");
    }
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn the_timer_writes_the_prometheus_file_and_a_sick_node_does_not_fail_it() {
    let image = Image::new();
    image
        .enabled("app", FAILS)
        .enable("cfn-ready-metrics.timer");
    image.file(
        "/etc/systemd/system/cfn-ready-metrics.timer.d/soon.conf",
        "[Timer]\nOnActiveSec=1\nAccuracySec=1ms",
    );
    let boot = image.boot();
    eventually("the file", || {
        image
            .files
            .read("var/lib/prometheus/node-exporter/cfn-ready.prom")
            .contains("check=\"system\",state=\"broken\"} 1")
    });
    boot.wait_for("cfn-ready-metrics", "inactive");
    boot.shell("setpriv --reuid 65534 cat /var/lib/prometheus/node-exporter/cfn-ready.prom; systemctl reset-failed app; systemctl start cfn-ready-metrics");
    assert!(
        matches!(&image.files.contents("var/lib/prometheus/node-exporter")[..], [only] if only.contains("cfn_ready_ready 1"))
    );
}

/// The privileged steps of `runuser`, `nginx -t` and `ss -p`. The last two programs are not in this root.
const PRIVILEGED_COMMANDS: &str = r#"
[command.runuser]
run = 'runuser -u nobody -- true'
[command.binds-a-low-port]
run = '(systemd-socket-activate -l 127.0.0.1:$((100 + $$ % 900)) true 2>&1 &) | grep -m1 "Listening on"'
[command.gives-a-folder-away]
run = 'folder=$(mktemp -d) && chown nobody $folder && chmod 755 $folder'
[command.sees-another-users-sockets]
run = 'readlink /proc/$(systemctl show --value -p MainPID app)/fd/1 | grep socket'
"#;

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn commands_that_need_roots_privileges_pass_under_each_shipped_unit() {
    let (aws, image) = (Aws::start(), Image::new());
    image
        .with_agent(
            &aws,
            &format!("{PRIVILEGED_COMMANDS}[run]\nstable-for = 0\ntimeout = 20"),
        )
        .enabled("app", &format!("{DAEMON} | User=nobody"))
        .file(
            "/etc/pam.d/runuser",
            "auth sufficient pam_rootok.so\nsession required pam_limits.so\n",
        )
        .file("/etc/security/limits.conf", "nobody soft nofile 512\n");
    let boot = image.boot();
    boot.agent().run("check").exits(0);
    assert_eq!(boot.agent_exit(), 0, "{}", boot.console());
    boot.shell("systemctl start cfn-ready-metrics");
    let metrics = image
        .files
        .read("var/lib/prometheus/node-exporter/cfn-ready.prom");
    assert!(metrics.contains("\ncfn_ready_ready 1"), "{metrics}");
    boot.shell("systemctl start --no-block cfn-ready-boot-check");
    boot.wait_for("cfn-ready-boot-check", "exited");
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn the_agent_has_its_own_oom_score_and_its_commands_have_the_default() {
    let (aws, image) = (Aws::start(), Image::new());
    // A container may not lower a score, so the inheritance is tested with a raised one.
    image
        .with_agent(&aws, "[command.scores]\nrun = 'cat /proc/$PPID/oom_score_adj /proc/self/oom_score_adj >/share/scores'\n[run]\nstable-for = 0")
        .file("/etc/systemd/system/cfn-ready.service.d/oom.conf", "[Service]\nOOMScoreAdjust=500");
    let boot = image.boot();
    assert_eq!(boot.agent_exit(), 0);
    assert_eq!(image.files.read("share/scores"), "500\n0\n");
    boot.shell("rm -r /etc/systemd/system/cfn-ready.service.d; systemctl daemon-reload");
    for unit in ["cfn-ready", "cfn-ready-boot-check"] {
        assert_eq!(boot.property(unit, "OOMScoreAdjust"), "-900");
        assert_eq!(boot.property(unit, "OOMPolicy"), "continue");
    }
}
