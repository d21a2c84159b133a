//! User data that calls the binary itself: `run`, and the `cfn-signal` lines that the CDK writes.

use testbed::Aws;
use testbed::debian::{Debian, Release};

on_both_releases!(
    run_does_not_wait_for_the_script_that_calls_it,
    the_cdks_exit_trap_waits_for_the_checks,
    the_cdks_cfn_init_subshell_sends_the_checks_failure,
);

const LINK: &str = "/opt/aws/bin/cfn-signal";

fn run_does_not_wait_for_the_script_that_calls_it(release: Release) {
    let aws = Aws::start();
    let host = Debian::new(release, &aws);
    host.with_package()
        .link(LINK, "/usr/bin/cfn-ready")
        .file(
            "/etc/cfn-ready/config.toml",
            "units = ['cloud-final']\n[run]\nstable-for = 0\n[signal]\ndry-run = true",
        )
        .user_data(&format!(
            "#!/bin/sh
            try() {{ name=$1; shift; cfn-ready run \"$@\" >/var/tmp/$name 2>&1; echo \"exit $?\" >>/var/tmp/$name; }}
            try system --config /dev/null --system --stable-for 0 --dry-run
            try unit
            try check --config /dev/null --cloud-init --dry-run
            try code --exit-code 0 --unit cron --unit cloud-init.target
            try command -- echo installed
            systemctl start cfn-ready.service
            python3 {LINK} -e 0 --stack prod --resource Nodes
            exit 0\n"
        ));
    let boot = host.boot();
    for (name, words, code) in [
        ("system", "SUCCESS", 0),
        ("unit", "waits for cfn-ready", 1),
        ("check", "--exit-code $?", 1),
        ("code", "script's own result", 0),
        ("command", "installed", 0),
    ] {
        let said = host.read(&format!("/var/tmp/{name}"));
        let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(
            said.contains(words) && said.ends_with(&format!("exit {code}")),
            "{name}: {said}"
        );
    }
    assert!(boot.journal("cfn-ready").contains("waits for cfn-ready"));
    assert!(
        host.read("/var/log/cloud-init-output.log")
            .contains("SyntaxError")
    );
    boot.agent().json("doctor").exits(1).says("drop `python3`");
}

/// Boots with the line that the migration page adds, before the CDK's own lines.
fn boot_with_cdk(release: Release, aws: &Aws, checks: &str, lines: &str) -> String {
    let host = Debian::new(release, aws);
    let config = format!("cloud-init = true\n{checks}\n[run]\nstable-for = 0\nfail-after = 0");
    // It stands in for AWS's cfn-init, and writes a file and starts a service as that would.
    let cfn_init = format!(
        "#!/bin/sh\nmkdir /etc/cfn-ready\necho \"{config}\" >/etc/cfn-ready/config.toml\n\
         systemd-run --unit app sh -c 'sleep 2; touch /run/up; sleep 1d'\n"
    );
    host.with_package()
        .link(LINK, "/usr/bin/cfn-ready")
        .file_with_mode("/opt/aws/bin/cfn-init", cfn_init, 0o755)
        .user_data(&format!("#!/bin/bash\nexport CFN_READY_WAIT=1\n{lines}"));
    host.boot().shell("cat /var/log/cloud-init-output.log")
}

/// As `addSignalOnExitCommand` writes it.
fn the_cdks_exit_trap_waits_for_the_checks(release: Release) {
    let aws = Aws::start();
    let output = boot_with_cdk(
        release,
        &aws,
        "units = ['app', 'cloud-final']\n[file.up]\npath = '/run/up'",
        "function exitTrap(){
exitCode=$?
/opt/aws/bin/cfn-signal --stack prod --resource Nodes --region eu-west-1 -e $exitCode || echo 'Failed to send Cloudformation Signal'
}
trap exitTrap EXIT
/opt/aws/bin/cfn-init
",
    );
    assert_eq!(aws.effects(), ["stack SUCCESS"], "{output}");
    assert!(output.contains("file:up is ready"), "{output}");
    assert!(!output.contains("Failed to send"), "{output}");
}

/// As `CloudFormationInit` writes it.
fn the_cdks_cfn_init_subshell_sends_the_checks_failure(release: Release) {
    let aws = Aws::start();
    let output = boot_with_cdk(
        release,
        &aws,
        "units = ['app', 'nginx']",
        "# fingerprint: 0123456789abcdef
(
  set +e
  /opt/aws/bin/cfn-init -v --region eu-west-1 --stack prod --resource Nodes -c default
  /opt/aws/bin/cfn-signal -e $? --region eu-west-1 --stack prod --resource Nodes
  cat /var/log/cfn-init.log >&2
)
",
    );
    assert_eq!(aws.effects(), ["stack FAILURE"], "{output}");
    assert!(output.contains("unit:nginx.service"), "{output}");
    assert!(output.contains("and status FAILURE"), "{output}");
}
