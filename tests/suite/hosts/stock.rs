//! A healthy stock Debian raises no false alarm.

use testbed::Aws;
use testbed::debian::{Debian, Release};

on_both_releases!(
    a_healthy_boot_is_ready,
    commands_that_pass_by_hand_pass_under_the_shipped_unit,
);

fn a_healthy_boot_is_ready(release: Release) {
    let aws = Aws::start();
    let host = Debian::new(release, &aws);
    host.with_agent("system = true\ncloud-init = true\n[run]\nstable-for = 0")
        .file(
            "/etc/systemd/system/apt-daily.service.d/slow.conf",
            "[Service]\nExecStartPre=\nExecStart=\nExecStart=/bin/sleep 1d\n",
        );
    let boot = host.boot();
    assert_eq!(boot.agent_exit(), 0, "{}", boot.console());
    boot.agent().run("check --config /dev/null").exits(0);
    let globs = "--unit '*.mount' --unit '*.socket' --unit 'systemd-*' --unit 'cloud-*'";
    boot.agent().run(&format!("check {globs}")).exits(0);
    boot.shell("runuser -u nobody -- cfn-ready check");
    boot.agent().run("doctor").exits(0);
    boot.agent().run(&format!("doctor {globs}")).exits(0);

    boot.shell(
        r"mkdir /run/systemd/system/apt-daily.timer.d
          printf '[Timer]\nOnActiveSec=10ms\nAccuracySec=1ms\nRandomizedDelaySec=0\n' >/run/systemd/system/apt-daily.timer.d/now.conf
          systemctl daemon-reload; systemctl restart apt-daily.timer",
    );
    boot.wait_for("apt-daily", "activating");
    boot.agent().run("check --config /dev/null").exits(0);
}

fn commands_that_pass_by_hand_pass_under_the_shipped_unit(release: Release) {
    let aws = Aws::start();
    let host = Debian::new(release, &aws);
    host.with_agent(
        "units = ['cloud-final', 'nginx']\n\
         [command.runuser]\nrun = 'runuser -u www-data -- true'\n\
         [command.su]\nrun = 'su -s /bin/sh -c true www-data'\n\
         [command.syntax]\nrun = 'nginx -t'\n\
         [command.listens]\nrun = 'ss -ltnp | grep nginx'\n\
         [run]\nstable-for = 0",
    )
    .user_data("#cloud-config\npackages: [nginx]\n");
    let boot = host.boot();
    assert_eq!(boot.agent_exit(), 0, "{}", boot.console());
    assert_eq!(aws.effects(), ["stack SUCCESS"]);
    // Only now, since cloud-init's process outlives its target for a moment.
    boot.agent().run("check").exits(0);
}
