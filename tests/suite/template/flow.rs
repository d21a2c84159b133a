//! Whether a script's signal is sent when all goes well, and whether it says FAILURE when a step fails.

use serde_json::{Value, json};

use super::samples::{Findings, SIGNAL, booting, node, offline};

const INIT: &str = "cfn-init --stack ${AWS::StackName} --region ${AWS::Region} --resource Node";

/// `INIT` and `SIGNAL` in the script stand for the whole command lines.
fn with_metadata(script: &str, metadata: Value) -> testbed::Ran {
    let script = script
        .replace("INIT", INIT)
        .replace("SIGNAL", &format!("{SIGNAL} Node"));
    let mut template = node(&script);
    template["Resources"]["Node"]["Metadata"] = json!({"AWS::CloudFormation::Init": metadata});
    offline(template.to_string(), "")
}

fn running(script: &str) -> testbed::Ran {
    with_metadata(script, json!({"config": {}}))
}

#[test]
fn each_usual_way_of_passing_on_a_failure_is_ok() {
    for script in [
        "yum update -y\nINIT\nSIGNAL -e $?",
        "set -e\ntrap 'SIGNAL -e $?' EXIT\nINIT\necho done",
        "set -e\ntrap 'SIGNAL -e 1' ERR\nINIT\nSIGNAL -e 0",
        "set -e\nyum install -y aws-cfn-bootstrap\nINIT || code=$?\nSIGNAL -e ${!code:-0}",
        "fail() { SIGNAL -e 1 -r \"$1\"; exit 1; }\nINIT || fail cfn-init\nSIGNAL -e 0",
        "INIT\ncode=$?\necho done\nSIGNAL -e $code",
        "if INIT; then SIGNAL; else SIGNAL --success false; fi",
        "set -o pipefail\nINIT | tee /var/log/a\nSIGNAL -e $?",
        "INIT 2>&1 | logger\nSIGNAL -e ${!PIPESTATUS[0]}",
        "retry() { for n in 1 2 3; do \"$@\" && return; sleep 5; done; return 1; }\nretry INIT\nSIGNAL -e $?",
        "n=0\nuntil INIT; do n=$((n + 1)); [ $n -lt 5 ] || { SIGNAL -e 1; exit; }; done\nSIGNAL",
        "(\nset +e\nINIT\nSIGNAL -e $?\ncat /var/log/cfn-init.log >&2\n)",
        "cat >/opt/setup <<'E'\n#!/bin/sh -e\nINIT\necho done\nE\n/opt/setup\nSIGNAL -e $?",
        "INIT\nSIGNAL -e $?\nreboot",
        "INIT &\nwait $!\nSIGNAL -e $?",
        "systemd-run --wait INIT\nSIGNAL -e $?",
        "Content-Type: multipart/mixed; boundary=B\n\n--B\nContent-Type: text/cloud-config\n\nruncmd:\n- INIT\n- SIGNAL -e $?\n--B--",
    ] {
        running(script)
            .exits(0)
            .grades("ok", "says FAILURE if cfn-init")
            .says("0 warnings");
    }
}

#[test]
fn a_failure_that_ends_the_script_in_silence_is_a_warning_and_no_ok() {
    for (script, words) in [
        (
            "set -e\nINIT\nSIGNAL -e $?",
            "if cfn-init fails, -e ends the script",
        ),
        (
            "INIT || exit 1\nSIGNAL -e $?",
            "if cfn-init fails, exit at line",
        ),
        ("INIT && SIGNAL -e $?", "the script skips the signal"),
        (
            "set -e\ntrap 'SIGNAL -e 1' ERR\nmain() { INIT; echo done; }\nmain\nSIGNAL",
            "-e ends",
        ),
        (
            "set -e\naws s3 cp s3://a/b /b\ntrap 'SIGNAL -e $?' EXIT\nINIT",
            "this aws fails",
        ),
        (
            "[ -f /etc/a ] || exit 1\nINIT\nSIGNAL -e $?",
            "this exit ends the script",
        ),
    ] {
        let ran = running(script).exits(0).grades("warning", words);
        ran.says("[failure-not-sent]").never_says("reaches");
    }
}

#[test]
fn success_after_a_failure_is_a_fault_where_the_status_cannot_be_the_one_that_is_meant() {
    for (script, grade, words) in [
        (
            "INIT | tee /var/log/a\nSIGNAL -e $?",
            "fault",
            "the status of tee",
        ),
        (
            "INIT\nsleep 30\ncode=$?\nSIGNAL -e $code",
            "fault",
            "the status of sleep",
        ),
        (
            "dnf install -y a\necho done\nSIGNAL -e $?",
            "fault",
            "if dnf at line",
        ),
        (
            "trap 'echo bye; SIGNAL -e $?' EXIT\nINIT",
            "fault",
            "the status of echo",
        ),
        (
            "INIT\ncfn-hup\nSIGNAL -e $?",
            "warning",
            "the status of cfn-hup",
        ),
        (
            "INIT\necho hi >/var/www/a\nSIGNAL -e $?",
            "warning",
            "a write to a file",
        ),
        (
            "INIT\nSIGNAL --id $(ec2-metadata -i) -e $?",
            "warning",
            "the status of ec2-metadata",
        ),
        (
            "export OUT=$(INIT)\nSIGNAL -e $?",
            "fault",
            "the status of export",
        ),
        (
            "INIT &\nwait\nSIGNAL -e $?",
            "warning",
            "the status of wait",
        ),
        (
            "systemd-run INIT\nSIGNAL -e $?",
            "warning",
            "the status of systemd-run",
        ),
        (
            "setsid -f INIT\nSIGNAL -e $?",
            "warning",
            "the status of setsid",
        ),
        (
            "for i in 1 2; do INIT && break; sleep 5; done\nSIGNAL -e $?",
            "warning",
            "the status of sleep",
        ),
        (
            "./setup\npip install aws-cfn-bootstrap\nSIGNAL -e $?",
            "warning",
            "if setup at line",
        ),
        ("INIT || true\nSIGNAL", "warning", "all the same"),
        ("dnf install -y a\nSIGNAL -e 0", "warning", "all the same"),
        (
            "dnf install -y a\nSIGNAL -e $?\nINIT",
            "warning",
            "before cfn-init",
        ),
    ] {
        running(script).grades(grade, words).never_says("reaches");
    }
}

#[test]
fn a_signal_that_no_path_gets_to_is_a_fault() {
    for (script, words) in [
        ("INIT\nreboot\nSIGNAL -e $?", "takes the host down first"),
        (
            "INIT\nsudo shutdown -r now\nSIGNAL -e $?",
            "takes the host down first",
        ),
        (
            "trap 'SIGNAL -e $?' EXIT\ntrap 'rm /a' EXIT\nINIT",
            "a trap that is replaced",
        ),
        ("cloud-init status --wait\nSIGNAL", "never ends"),
        (
            "exec /opt/app\nSIGNAL",
            "exec at line 1 ends the script first",
        ),
        (
            "set -e\nfalse\nSIGNAL",
            "false at line 1 ends the script first",
        ),
        (
            "if [ a = b ]; then SIGNAL; fi",
            "a branch that is not taken",
        ),
    ] {
        running(script).exits(1).grades("fault", words);
    }
}

#[test]
fn what_hides_the_answer_is_named() {
    for (script, words) in [
        (
            "if [ -f /etc/a ]; then SIGNAL; fi",
            "depends on the test at line",
        ),
        ("rpm -q nginx || SIGNAL", "only if rpm at line 1 fails"),
        (
            "INIT\nSIGNAL -e $(cat /run/code)",
            "SUCCESS or FAILURE depends on a command's output",
        ),
        (
            "curl -s https://example.com/setup | bash",
            "a script from a pipe",
        ),
        ("/opt/setup.sh", "from /opt/setup.sh, whose code"),
        (". /opt/lib\ndone_() { SIGNAL; }", "from /opt/lib"),
        (
            "cat >/etc/rc.local <<E\nSIGNAL\nE",
            "nothing is seen to run that",
        ),
        (
            "echo '@reboot root SIGNAL' >/etc/cron.d/a\n[ -f /a ] && reboot\nSIGNAL",
            "the next boot",
        ),
        ("docker run tools SIGNAL", "docker, which is given a signal"),
        (
            "echo '@reboot SIGNAL' | crontab -\nreboot",
            "from the crontab",
        ),
        (
            "$TOOL --resource Node",
            "whose name is in the shell variable TOOL",
        ),
        (
            "while true; do sleep 1; done\nSIGNAL",
            "a loop whose end cannot be told",
        ),
    ] {
        running(script)
            .exits(3)
            .grades("not checked", words)
            .never_says("reaches");
    }
    running("[ -f /run/reboot-required ] && reboot\nSIGNAL")
        .grades("warning", "can take the host down");
}

#[test]
fn cfn_init_must_find_its_resource_and_its_config_sets() {
    let sets = |sets: Value| json!({"configSets": sets, "app": {}});
    let script = "INIT -c all\nSIGNAL -e $?";
    with_metadata(
        script,
        sets(json!({"all": [{"ConfigSet": "a"}], "a": "app"})),
    )
    .says("0 faults, 0 warnings");
    for (script, metadata, words) in [
        (
            script,
            sets(json!({"all": ["app"], "unused": ["ap"]})),
            "lists the config ap",
        ),
        (
            script,
            sets(json!({"all": [{"ConfigSet": "all"}]})),
            "includes itself",
        ),
        (script, json!({"config": {}}), "no config set all"),
        (
            "INIT\nSIGNAL -e $?",
            sets(json!({"all": ["app"]})),
            "no config set default",
        ),
        (
            "INIT -r Nod\nSIGNAL -e $?",
            json!({"config": {}}),
            "reads the resource Nod",
        ),
        (
            "INIT\nSIGNAL -e $?",
            Value::Null,
            "has no AWS::CloudFormation::Init",
        ),
    ] {
        with_metadata(script, metadata)
            .exits(1)
            .grades("fault", words)
            .never_says("reaches");
    }
}

#[test]
fn only_the_configs_that_cfn_init_is_given_are_carried_out() {
    let command = json!({"command": {"Fn::Sub": format!("{SIGNAL} Node")}});
    let metadata = json!({"configSets": {"a": ["app"], "b": ["end"]}, "app": {}, "end": {"commands": {"signal": command}}});
    with_metadata("INIT -c a,b || SIGNAL -e 1", metadata.clone()).grades("ok", "reaches Node");
    with_metadata("INIT -c a", metadata).grades("warning", "nothing visible sends");
}

#[test]
fn curl_signals_a_handle() {
    let put =
        |status| format!("curl -X PUT --data-binary '{{\"Status\": \"{status}\"}}' '${{Handle}}'");
    let mut template = node(&format!(
        "if ./setup; then {}; else {}; fi",
        put("SUCCESS"),
        put("FAILURE")
    ));
    let resources = &mut template["Resources"];
    resources["Node"]["CreationPolicy"].take();
    resources["Handle"] = json!({"Type": "AWS::CloudFormation::WaitConditionHandle"});
    resources["Wait"] = json!({"Type": "AWS::CloudFormation::WaitCondition", "Properties": {"Handle": {"Ref": "Handle"}, "Timeout": 600}});
    offline(template.to_string(), "")
        .exits(0)
        .grades("ok", "reaches Wait, and says FAILURE if setup");
}

#[test]
fn user_data_that_depends_on_an_open_condition_is_judged_for_both_values() {
    let mut template = node("");
    template["Conditions"] = json!({"East": {"Fn::Equals": [{"Ref": "AWS::Region"}, "us-east-1"]}});
    let parts = json!(["#!/bin/sh\n", {"Fn::If": ["East", "exit 0\n", ""]}, {"Fn::Sub": format!("{SIGNAL} Node")}]);
    template["Resources"]["Node"]["Properties"]["UserData"] =
        json!({"Fn::Base64": {"Fn::Join": ["", parts]}});
    let with = |flags| offline(template.to_string(), flags);
    with("")
        .exits(3)
        .grades("not checked", "where East is true")
        .says("give --region")
        .never_says("reaches");
    with("--region us-east-1").exits(1);
    with("--region eu-west-1")
        .exits(0)
        .grades("ok", "reaches Node");
}

#[test]
fn the_set_up_of_cfn_ready_must_come_in_an_order_that_works() {
    const INSTALL: &str = "rpm -U https://example.com/cfn-ready.rpm";
    const CONFIGURE: &str = "cat >/etc/cfn-ready/config.toml <<E\ncloud-init = true\n[signal]\nstack = '${AWS::StackName}'\nresource = 'Node'\nE";
    const START: &str = "systemctl start --no-block cfn-ready";
    const RUN: &str = "cfn-ready run --unit nginx --stack ${AWS::StackName} --resource Node";
    const LINK: &str = "ln -sf /usr/bin/cfn-ready /usr/bin/cfn-signal";
    let signal = format!("{SIGNAL} Node -e $?");
    for lines in [
        [INSTALL, CONFIGURE, START, "dnf install -y nginx"],
        [INSTALL, CONFIGURE, "systemctl enable cfn-ready", "reboot"],
        [INSTALL, "systemctl start nginx", RUN, ""],
        [
            INSTALL,
            CONFIGURE,
            LINK,
            &format!("CFN_READY_WAIT=1 {signal}"),
        ],
    ] {
        booting(&lines.join("\n"))
            .exits(0)
            .grades("ok", "reaches Node")
            .says("0 warnings");
    }
    for (lines, grade, words) in [
        (
            [CONFIGURE, START, INSTALL, ""],
            "fault",
            "not installed until",
        ),
        (
            [INSTALL, START, CONFIGURE, ""],
            "fault",
            "before its configuration",
        ),
        (
            [INSTALL, CONFIGURE, "systemctl enable cfn-ready", ""],
            "fault",
            "not started",
        ),
        (
            [INSTALL, CONFIGURE, "systemctl start cfn-ready", ""],
            "fault",
            "the end of the user data",
        ),
        (
            [INSTALL, RUN, "systemctl start nginx", ""],
            "fault",
            "nginx, which is not started",
        ),
        (
            [INSTALL, LINK, "CFN_READY_WAIT=1", &signal],
            "fault",
            "not exported",
        ),
        (
            ["set -e", INSTALL, "dnf install -y nginx", RUN],
            "warning",
            "this dnf fails",
        ),
    ] {
        booting(&lines.join("\n"))
            .grades(grade, words)
            .never_says("reaches");
    }
}

#[test]
fn a_script_that_decides_by_a_test_of_its_own_is_not_blamed() {
    for script in [
        "for i in 1 2 3; do INIT && break; [ $i -eq 3 ] && { SIGNAL -e 1; exit; }; done\nSIGNAL",
        "n=0\nuntil [ $n -ge 3 ]; do INIT && break; n=$((n + 1)); done\n[ $n -lt 3 ]\nSIGNAL -e $?",
        "INIT && touch /tmp/ok\nif [ -f /tmp/ok ]; then SIGNAL; else SIGNAL -e 1; fi",
        "dnf install -y a\nuntil curl -f localhost; do sleep 5; done\nSIGNAL -e $?",
    ] {
        running(script)
            .exits(0)
            .grades("ok", "reaches Node")
            .says("0 warnings")
            .never_says("if cfn-init");
    }
}

#[test]
fn a_first_line_with_two_options_does_not_start() {
    for (first, code) in [
        ("/bin/bash -e -x", 1),
        ("/usr/bin/env bash -x", 1),
        (" /bin/bash -ex ", 0),
        ("/usr/bin/env -S bash -x", 0),
    ] {
        let template = node(&format!("{SIGNAL} Node")).to_string();
        offline(template.replace("/bin/bash", first), "").exits(code);
    }
}

#[test]
fn an_optional_config_set_may_fail() {
    let lines =
        format!("#!/bin/bash -e\ntrap '{SIGNAL} Node -e $?' EXIT\n{INIT}\n{INIT} || echo optional");
    let template = format!(
        "Resources:\n  Node:\n    Type: AWS::EC2::Instance\n    CreationPolicy: {{ResourceSignal: {{}}}}\n    \
         Metadata: {{'AWS::CloudFormation::Init': {{config: {{}}}}}}\n    Properties:\n      UserData:\n        \
         Fn::Base64: !Sub |\n          {}",
        lines.replace('\n', "\n          ")
    );
    offline(template, "").exits(0).says("0 warnings");
}
