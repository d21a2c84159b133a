//! The cloud-init check, against the ways in which real cloud-init fails.

use testbed::debian::{Debian, Release};
use testbed::{Aws, eventually};

use crate::explain::histories::cause_of_silence;

on_both_releases!(
    an_error_in_an_early_stage_fails_the_unit_recipe,
    the_report_quotes_a_failed_script_and_the_handle_gets_only_the_error,
    a_killed_cloud_init_fails_at_once,
    user_data_that_cloud_init_ignores_is_a_failure,
    an_ignored_part_fails_only_if_it_is_text,
    a_warm_pool_waits_for_user_data_that_is_not_checked,
    a_failure_on_the_way_into_a_warm_pool_is_abandon,
);

const CONFIG: &str = "cloud-init = true\n[run]\nstable-for = 0\n";
const UNIT_RECIPE: &str = "units = ['cloud-final']\n[run]\nstable-for = 0\n";
const HOOK: &str = "[signal]\nlifecycle-hook = 'launch'\n";
const WAIT_FOR_TEST: &str = "#!/bin/sh\nuntil [ -e /run/go ]; do sleep 0.2; done\n";

fn an_error_in_an_early_stage_fails_the_unit_recipe(release: Release) {
    let aws = Aws::start();
    let host = Debian::new(release, &aws);
    host.with_agent(UNIT_RECIPE).user_data(
        "#cloud-config\nwrite_files:\n- {path: /etc/app.conf, content: x, owner: 'nobody-here:root'}\n\
         runcmd: ['cfn-ready run --dry-run --exit-code 0 >/var/tmp/handed-over || true']\n",
    );
    let boot = host.boot();
    assert_eq!(boot.agent_exit(), 1);
    assert_eq!(aws.effects(), ["stack FAILURE"]);
    assert!(host.read("/var/tmp/handed-over").contains("FAILURE"));
    boot.agent()
        .json("check")
        .finds("unit:cloud-final.service", "ready", "finished")
        .finds("cloud-init", "broken", "nobody-here");
    boot.agent()
        .run("check --advisory cloud-final --file /")
        .exits(0);
}

fn the_report_quotes_a_failed_script_and_the_handle_gets_only_the_error(release: Release) {
    let aws = Aws::start();
    let host = Debian::new(release, &aws);
    let handle = aws.handle_url();
    host.with_agent(&format!("{CONFIG}[signal]\nwait-handles = ['{handle}']"))
        .user_data("#!/bin/sh\necho 'Unable to find a match: ngnix' >&2\nexit 1\n");
    let boot = host.power_on();
    assert_eq!(boot.agent_exit(), 1);
    let report = boot.journal("cfn-ready");
    assert!(
        report.contains("output: Unable to find a match: ngnix") && !report.contains("WARNING"),
        "{report}"
    );
    let body = &aws.calls("Handle")[0].request.body;
    assert!(
        body.contains("FAILURE") && body.contains("Runparts") && !body.contains("ngnix"),
        "{body}"
    );

    // `explain` finds the error in the same console, as it would be on a host without the agent.
    eventually("cloud-init's last warning is on the console", || {
        boot.console().contains("Running module scripts")
    });
    let console = boot.console();
    let lines = console.split_inclusive('\n');
    let cause = cause_of_silence(
        &lines
            .filter(|line| !line.contains("cfn-ready["))
            .collect::<String>(),
    );
    let reason = cause["reason"].as_str().unwrap();
    assert!(
        reason.starts_with("Failed to run module scripts")
            && cause["details"].to_string().contains("ngnix"),
        "{cause}"
    );
}

/// What a host whose image runs the unit sends for this user data, and its report.
fn boot_with(release: Release, user_data: &str) -> (Vec<String>, String) {
    let aws = Aws::start();
    let host = Debian::new(release, &aws);
    let boot = host.with_agent(CONFIG).user_data(user_data).power_on();
    boot.agent_exit();
    (aws.effects(), boot.journal("cfn-ready"))
}

fn user_data_that_cloud_init_ignores_is_a_failure(release: Release) {
    // `#!/bin/sh` and `true`, in base64.
    let (effects, report) = boot_with(release, "IyEvYmluL3NoCnRydWUK\n");
    assert_eq!(effects, ["stack FAILURE"]);
    assert!(
        report.contains("base64 only once") && !report.contains("IyEv"),
        "{report}"
    );
}

fn an_ignored_part_fails_only_if_it_is_text(release: Release) {
    for (kind, effect, words) in [
        ("text/x-shelscript", "stack FAILURE", "ignored a text part"),
        (
            "application/node.eks.aws",
            "stack SUCCESS",
            "degraded: Unhandled unknown content-type",
        ),
    ] {
        let (effects, report) = boot_with(
            release,
            &format!(
                "MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary=B\n\n\
                 --B\nContent-Type: {kind}\n\nkind: NodeConfig\n--B--\n"
            ),
        );
        assert_eq!(effects, [effect], "{report}");
        assert!(report.contains(words), "{report}");
    }
}

fn a_killed_cloud_init_fails_at_once(release: Release) {
    let aws = Aws::start();
    let host = Debian::new(release, &aws);
    host.with_agent(UNIT_RECIPE)
        .user_data("#!/bin/sh\necho last words\nkill -KILL $PPID\n");
    let boot = host.power_on();
    assert_eq!(boot.agent_exit(), 1);
    assert_eq!(aws.effects(), ["stack FAILURE"]);
    let report = boot.journal("cfn-ready");
    assert!(
        report.contains("left no result") && report.contains("output: last words"),
        "{report}"
    );
}

#[test]
#[ignore = "needs root and a Debian root: run `make test`"]
fn stage_units_that_exit_0_without_their_daemon_are_not_ready() {
    let aws = Aws::start();
    let host = Debian::new(Release::Trixie, &aws);
    let first = host.boot();
    first.shell("systemctl disable cloud-init-main.service");
    first.cut_power();
    host.with_agent(&format!("{UNIT_RECIPE}fail-after = '1s'"));
    let boot = host.boot();
    assert_eq!(boot.agent_exit(), 1);
    assert_eq!(aws.effects(), ["stack FAILURE"]);
    boot.agent().json("check").finds(
        "cloud-init",
        "broken",
        "cloud-init-main.service never started",
    );
}

#[test]
#[ignore = "needs root and a Debian root: run `make test`"]
fn a_host_with_cloud_init_disabled_is_told_so() {
    let aws = Aws::start();
    let host = Debian::new(Release::Bookworm, &aws);
    host.with_agent(CONFIG)
        .file("/etc/cloud/cloud-init.disabled", "");
    let boot = host.power_on();
    assert_eq!(boot.agent_exit(), 1);
    assert_eq!(aws.effects(), ["stack FAILURE"]);
    for command in ["check", "doctor"] {
        let ran = boot.agent().json(command);
        ran.exits(1)
            .says("disabled by /etc/cloud/cloud-init.disabled");
    }
}

#[test]
#[ignore = "needs root and a Debian root: run `make test`"]
fn a_unit_that_holds_up_the_last_stage_is_named_and_does_not_wait_for_it_in_a_warm_pool() {
    let aws = Aws::start();
    aws.state().lifecycle_state = Some("Warmed:Stopped".into());
    let host = Debian::new(Release::Trixie, &aws);
    host.with_package()
        .file(
            "/etc/systemd/system/own.service",
            "[Service]\nType=oneshot\n\
             ExecStart=-/usr/bin/cfn-ready run --cloud-init --dry-run\n\
             ExecStart=/usr/bin/cfn-ready run --file / --lifecycle-hook launch",
        )
        .link(
            "/etc/systemd/system/multi-user.target.wants/own.service",
            "../own.service",
        );
    let boot = host.power_on();
    eventually("the hook is answered", || !aws.effects().is_empty());
    assert_eq!(aws.effects(), ["hook CONTINUE"]);
    assert!(boot.journal("own").contains("is ordered after own.service"));
}

/// Lets the script end once the agent has seen it running. Returns what the agent then sends.
fn enter_pool(release: Release, config: &str, last_line: &str) -> Vec<String> {
    let aws = Aws::start();
    aws.state().lifecycle_state = Some("Warmed:Stopped".into());
    let host = Debian::new(release, &aws);
    host.with_agent(&format!("{config}{HOOK}"))
        .user_data(&format!("{WAIT_FOR_TEST}{last_line}\n"));
    let boot = host.power_on();
    eventually("the agent waits for the script", || {
        let console = boot.console();
        console.contains("into a warm pool") && console.contains("modules-final is running")
    });
    assert!(aws.effects().is_empty());
    boot.shell("touch /run/go");
    eventually("the hook is answered", || !aws.effects().is_empty());
    aws.effects()
}

fn a_warm_pool_waits_for_user_data_that_is_not_checked(release: Release) {
    let effects = enter_pool(release, "units = ['nginx']\n", "exit 1");
    assert_eq!(effects, ["hook CONTINUE"]);
}

fn a_failure_on_the_way_into_a_warm_pool_is_abandon(release: Release) {
    assert_eq!(enter_pool(release, CONFIG, "exit 1"), ["hook ABANDON"]);
}
