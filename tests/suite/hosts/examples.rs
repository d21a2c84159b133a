//! The shipped examples, executed by cloud-init. Faults come from the image, so the user data stays as it is.

use testbed::debian::{Debian, Example, Package, Release};

on_both_releases!(
    the_ubuntu_example_signals_once,
    the_workers_example_signals_once,
    the_instance_refresh_example_completes_its_hook_once,
    the_ubuntu_example_fails_with_each_stage,
    the_workers_example_fails_with_each_stage,
    the_instance_refresh_example_abandons_with_each_stage,
    the_ubuntu_example_signals_after_a_reboot,
    the_workers_example_signals_after_a_reboot,
    the_instance_refresh_example_continues_after_a_reboot,
);

const IMAGE_CONFIG: &str = "/etc/cloud/cloud.cfg.d/50-image.cfg";

fn the_ubuntu_example_signals_once(release: Release) {
    boots_twice(release, Example::Ubuntu, "SignalResource", "stack SUCCESS");
}

fn the_workers_example_signals_once(release: Release) {
    boots_twice(release, Example::Workers, "SignalResource", "stack SUCCESS");
}

fn the_instance_refresh_example_completes_its_hook_once(release: Release) {
    boots_twice(
        release,
        Example::InstanceRefresh,
        "CompleteLifecycleAction",
        "hook CONTINUE",
    );
}

/// The first boot installs everything and calls `action` once. The second is healthy too, and changes nothing.
fn boots_twice(release: Release, example: Example, action: &str, effect: &str) {
    let (aws, package) = (example.aws(), Package::serve());
    let host = Debian::new(release, &aws);
    host.user_data(&example.user_data(&aws, &package));
    for is_first in [true, false] {
        let boot = host.boot();
        assert_eq!(boot.agent_exit(), 0);
        assert_eq!(aws.effects(), [effect]);
        if is_first || action == "SignalResource" {
            assert_eq!(aws.calls(action).len(), 1);
        } else {
            // Hooks keep no record, so a later boot asks again, and hears that the hook is over.
            assert!(boot.journal("cfn-ready").contains("is not waiting"));
        }
        assert_eq!(boot.shell("systemctl --failed --no-legend"), "");
        boot.shell("curl -fsS http://127.0.0.1/ | grep nginx");
        boot.shut_down();
    }
    assert_eq!(package.server.requests().len(), 1);
}

fn the_ubuntu_example_fails_with_each_stage(release: Release) {
    fails_with_each_stage(release, Example::Ubuntu, "stack FAILURE");
}

fn the_workers_example_fails_with_each_stage(release: Release) {
    fails_with_each_stage(release, Example::Workers, "stack FAILURE");
}

fn the_instance_refresh_example_abandons_with_each_stage(release: Release) {
    fails_with_each_stage(release, Example::InstanceRefresh, "hook ABANDON");
}

fn the_ubuntu_example_signals_after_a_reboot(release: Release) {
    reboots_first(release, Example::Ubuntu, "stack SUCCESS");
}

fn the_workers_example_signals_after_a_reboot(release: Release) {
    reboots_first(release, Example::Workers, "stack SUCCESS");
}

fn the_instance_refresh_example_continues_after_a_reboot(release: Release) {
    reboots_first(release, Example::InstanceRefresh, "hook CONTINUE");
}

fn fails_with_each_stage(release: Release, example: Example, effect: &str) {
    for (stage, path, fault, words) in [
        (
            "init",
            IMAGE_CONFIG,
            "bootcmd: ['echo no disk; false']",
            "output: no disk",
        ),
        (
            "modules-config",
            IMAGE_CONFIG,
            "timezone: Nowhere/Land",
            "Nowhere/Land",
        ),
        ("modules-final", "/etc/apt/sources.list", "", "output: E: "),
    ] {
        let (aws, package) = (example.aws(), Package::serve());
        let host = Debian::new(release, &aws);
        host.user_data(&example.user_data(&aws, &package))
            .file(path, fault)
            // The examples pause for 10 s between their attempts to install.
            .link("/usr/local/bin/sleep", "/bin/true");
        let boot = host.power_on();
        assert_eq!(boot.agent_exit(), 1);
        assert_eq!(aws.effects(), [effect]);
        let report = boot.journal("cfn-ready");
        assert!(
            report.contains(&format!("its stage {stage} failed")) && report.contains(words),
            "{report}"
        );
    }
}

fn reboots_first(release: Release, example: Example, effect: &str) {
    let (aws, package) = (example.aws(), Package::serve());
    let host = Debian::new(release, &aws);
    host.user_data(&example.user_data(&aws, &package))
        .file(IMAGE_CONFIG, "power_state: {mode: reboot}")
        // With no window, only the shutdown itself can keep the first boot from signalling.
        .file(
            "/etc/cfn-ready/config.d/quick.toml",
            "[run]\nstable-for = 0",
        );
    host.power_on().wait_until_down();
    assert!(aws.effects().is_empty());
    assert_eq!(host.power_on().agent_exit(), 0);
    assert_eq!(aws.effects(), [effect]);
}
