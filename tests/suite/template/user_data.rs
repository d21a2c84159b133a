//! The signals and the configuration that user data holds.

use serde_json::{Value, json};

use super::samples::{CDK, ETCD, Findings, SIGNAL, booting, changed, node, offline, on_instance};

#[test]
fn a_cfn_signal_line_that_cannot_work_is_a_fault() {
    let changes = [
        (
            "--resource WebASG4F3C2D10",
            "--resource WebASG",
            "signals WebASG, which the template does not have",
        ),
        (
            "--resource WebASG4F3C2D10",
            "--resource WebLaunchConfig5E1A0B77",
            "which waits for no signal",
        ),
        ("--region ", "--id ", "has no --region"),
        ("--stack Web ", "", "has --resource, but no --stack"),
        (
            "--stack Web",
            "-s Web",
            "does not parse: option -s: invalid choice",
        ),
        (
            "--stack Web",
            "--stak Web",
            "does not parse: no such option: --stak",
        ),
    ];
    for (from, to, words) in changes {
        offline(changed(CDK, &[(from, to)]), "")
            .exits(1)
            .grades("fault", words)
            .grades("fault", "stack:12: ");
    }
    offline(
        changed(CDK, &[("--region ", "--reason ")]),
        "--parameter AWS::Region=us-east-1",
    )
    .exits(0);
}

#[test]
fn it_finds_a_signal_however_it_is_written() {
    let scripts = [
        format!("/opt/aws/bin/{SIGNAL} \\\n  Node -e $? >>/var/log/signal 2>&1 # It's done."),
        format!("R=Node\nif ./setup; then sudo -E {SIGNAL} \"$R\"; else {SIGNAL} $R -e 1; fi"),
        format!("trap '{SIGNAL} Node -e $?' EXIT"),
        format!("(\n  set +e\n  cfn-init -v\n  {SIGNAL} Node --exit-code=$?\n)"),
        format!(
            "cat <<'EOF' | tee /opt/done.sh\n#!/bin/sh\n{SIGNAL} Node\nEOF\ncd /opt; ./done.sh"
        ),
        format!(
            "cat >/etc/systemd/system/done.service <<EOF\n[Service]\nExecStart=-/usr/bin/{SIGNAL} Node\nEOF\nsystemctl start done"
        ),
        format!("#cloud-config\nruncmd:\n  - [sh, -c, '{SIGNAL} Node']"),
        format!(
            "Content-Type: multipart/mixed; boundary=\"B\"\n\n--B\nContent-Type: text/cloud-config\n\n#cloud-config\nruncmd:\n  - {SIGNAL} Node\n--B--"
        ),
        "cfn-ready run --unit nginx --stack ${AWS::StackName} --resource Node --exit-code $?"
            .into(),
    ];
    for script in scripts {
        booting(&script)
            .exits(0)
            .grades("ok", "reaches Node")
            .says("0 warnings");
        booting(&script.replace("Node", "Nodes"))
            .exits(1)
            .grades("fault", "signals Nodes");
    }
    let aws = "aws --region a cloudformation signal-resource --stack-name ${AWS::StackName} --unique-id $(ec2-metadata -i) --status SUCCESS --logical-resource-id";
    booting(&format!("{aws} Node"))
        .exits(0)
        .grades("warning", "no role of Node allows");
    booting(&format!("{aws} Nodes"))
        .exits(1)
        .grades("fault", "signals Nodes");
    let mut template = node(&format!(
        "cfn-init -s ${{AWS::StackName}} -r Node --region ${{AWS::Region}} || {SIGNAL} Node -e 1"
    ));
    template["Resources"]["Node"]["Metadata"] = json!({"AWS::CloudFormation::Init": {"config": {"commands": {"done": {"command": {"Fn::Sub": format!("{SIGNAL} Node")}}}}}});
    offline(template.to_string(), "")
        .exits(0)
        .grades("ok", "reaches Node");
}

#[test]
fn a_mention_is_no_signal_and_silence_is_a_warning() {
    let script = format!(
        "# {SIGNAL} Node\necho 'now cfn-signal runs'\nln -s /usr/bin/cfn-signal /opt/aws/bin/cfn-signal\ncommand -v cfn-signal"
    );
    booting(&script)
        .exits(0)
        .grades("warning", "nothing visible sends it one");
}

#[test]
fn a_signal_that_cannot_be_read_is_not_checked() {
    booting(&format!("{SIGNAL} $(cat /etc/resource)"))
        .exits(3)
        .says("a command's output");
    booting("${Script}")
        .exits(3)
        .grades("not checked", "because it depends on Script");
    let mut bystander = node("${Script}");
    bystander["Resources"]["Node"]["CreationPolicy"] = Value::Null;
    offline(bystander.to_string(), "")
        .exits(0)
        .says("no resource waits");
    booting(&"true\n".repeat(30_000))
        .exits(3)
        .says("more text than EC2 takes");
    booting("systemctl start cfn-ready")
        .exits(3)
        .says("give the image's files with --config");
}

#[test]
fn a_wait_condition_is_reached_through_its_handle() {
    let mut template = node("cfn-ready run --unit nginx --wait-handle '${Handle}'");
    let resources = &mut template["Resources"];
    resources["Node"]["CreationPolicy"] = Value::Null;
    resources["Handle"] = json!({"Type": "AWS::CloudFormation::WaitConditionHandle"});
    resources["Wait"] = json!({"Type": "AWS::CloudFormation::WaitCondition", "Properties": {"Handle": {"Ref": "Handle"}, "Timeout": "600"}});
    offline(template.to_string(), "")
        .exits(1)
        .grades("ok", "reaches Wait")
        .grades("fault", "Timeout of Wait is 600, which does not outlast")
        .says("raise it to 1200");
}

#[test]
fn a_second_signaller_is_named() {
    let trap = format!(
        "function exitTrap(){{ exitCode=$?; /opt/aws/bin/{SIGNAL} Nodes -e $exitCode || echo no; }}; trap exitTrap EXIT"
    );
    let both = changed(ETCD, &[("echo done", &trap)]);
    for ran in [offline(&both, ""), on_instance(&both, "")] {
        ran.exits(1)
            .grades("fault", "33: Nodes has a second signaller");
    }
    let unit = "systemctl enable --now --no-block cfn-ready.service";
    offline(changed(&both, &[(unit, "")]), "")
        .exits(0)
        .grades("warning", "if the image enables it");
    let waits = "export CFN_READY_WAIT=1; ln -sf /usr/bin/cfn-ready /opt/aws/bin/cfn-signal";
    let waiting = changed(&both, &[(unit, waits)]);
    for ran in [offline(&waiting, ""), on_instance(&waiting, "")] {
        ran.says("0 faults").never_says("second signaller");
    }
    let fallback = format!("./install || {{ {SIGNAL} Nodes -e $?; exit 1; }}");
    offline(changed(ETCD, &[("echo done", &fallback)]), "")
        .exits(0)
        .never_says("second signaller");
}

#[test]
fn python_cannot_run_the_link_to_cfn_ready() {
    let line = format!("python3 /usr/local/bin/{SIGNAL} Node");
    booting(&line).exits(0).grades("ok", "reaches Node");
    booting(&format!(
        "ln -s /usr/bin/cfn-ready /usr/local/bin/cfn-signal\n{line}"
    ))
    .exits(1)
    .grades("fault", "python3 cannot run")
    .says("drop `python3`");
}

#[test]
fn a_configuration_that_does_not_load_is_a_fault_at_its_line() {
    offline(changed(ETCD, &[("endpoints", "endponts")]), "")
        .exits(1)
        .grades("fault", "stack:24: ")
        .says("did you mean `endpoints`");
    // In quotes, the shell leaves the arithmetic as it is.
    offline(changed(ETCD, &[("<<EOT", "<<'EOT'")]), "")
        .exits(1)
        .grades("fault", "stack:27: ")
        .says("is not a duration");
    offline(changed(ETCD, &[("\"Nodes\"", "\"Launch\"")]), "")
        .exits(1)
        .says("name the resource Nodes");
    let cloud_config = "#cloud-config\nwrite_files:\n  - path: /etc/cfn-ready/config.d/a.toml\n    content: |\n      unit = 'a'\n";
    booting(cloud_config).exits(1).grades("fault", "a.toml:1");
    booting("cfn-ready run --unti nginx")
        .exits(1)
        .grades("fault", "does not parse");
}

#[test]
fn it_reads_the_ignition_example() {
    let ignition = include_str!("../../../packaging/flatcar/node.ign").replace("${", "${!");
    let mut template = node(&ignition);
    template["Resources"]["Node"]["Properties"]["MetadataOptions"] =
        json!({"InstanceMetadataTags": "enabled"});
    offline(template.to_string(), "")
        .says("0 faults")
        .grades("ok", "reaches Node");
}

#[test]
fn a_script_that_cloud_init_does_not_run_is_a_fault() {
    let template = node(&format!("{SIGNAL} Node")).to_string();
    for first in ["", "# Sets the node up.\\n#!/bin/bash\\n"] {
        offline(changed(&template, &[("#!/bin/bash\\n", first)]), "")
            .exits(1)
            .grades("fault", "does not start with #!");
    }
    offline(changed(&template, &[("#!/bin/bash", "${Preamble}")]), "")
        .never_says("does not start with #!");
}

#[test]
fn a_pseudo_parameter_outside_a_substitution_is_a_fault() {
    for script in [
        format!("{SIGNAL} Node"),
        "cfn-ready run --unit a --stack '${AWS::StackName}' --resource Node".into(),
    ] {
        booting(&script.replace("${", "${!"))
            .exits(1)
            .grades("fault", "without its value");
    }
    offline(changed(ETCD, &[("!Sub |", "|")]), "")
        .exits(1)
        .grades("fault", "stack:29: ${AWS::...}");
    booting("cfn-signal --stack ${AWS::Region} --region ${AWS::StackName} --resource Node")
        .exits(1)
        .grades("fault", "given as the region");
}

#[test]
fn user_data_that_is_not_in_base64_is_a_fault() {
    let plain = changed(ETCD, &[("Fn::Base64: !Sub |", "Fn::Sub: |")]);
    for ran in [offline(&plain, ""), on_instance(&plain, "")] {
        ran.exits(1)
            .grades("fault", "19: the user data is not in base64")
            .never_says("reaches Node");
    }
    let script = "#!/bin/sh\ncfn-signal --stack a --region b --resource Node";
    let encoded = json!({"Fn::Base64": script});
    for user_data in [
        json!(aws_smithy_types::base64::encode(script)),
        json!({"Fn::Select": [0, [encoded]]}),
        json!({"Fn::Sub": ["${Data}", {"Data": encoded}]}),
    ] {
        let mut template = node("");
        template["Resources"]["Node"]["Properties"]["UserData"] = user_data;
        offline(template.to_string(), "--stack a")
            .exits(0)
            .grades("ok", "reaches Node");
    }
}

#[test]
fn blanks_may_come_before_cloud_config_but_not_before_a_script() {
    let script = node(&format!("{SIGNAL} Node")).to_string();
    let archive = format!(
        "Content-Type: multipart/mixed; boundary=B\n\n--B\nContent-Type: text/x-shellscript\n\n#!/bin/sh\n{SIGNAL} Node\n--B--"
    );
    for template in [script, node(&archive).to_string()] {
        for start in ["\\n#!", " #!"] {
            offline(changed(&template, &[("#!", start)]), "")
                .exits(1)
                .grades("fault", "comes before #!");
        }
    }
    let config = node(&format!("#cloud-config\nruncmd: ['{SIGNAL} Node']")).to_string();
    offline(changed(&config, &[("#cloud", "\\n\\n#cloud")]), "")
        .exits(0)
        .grades("ok", "reaches Node");
}

#[test]
fn a_file_that_a_command_changes_is_not_judged_as_first_written() {
    const PATH: &str = "/etc/cfn-ready/config.toml";
    let unfinished = changed(ETCD, &[("size = 3", "size = SIZE")]);
    for edit in [
        format!("sed -i s/SIZE/3/ {PATH}"),
        "sudo perl -pi -e s/SIZE/3/ /etc/cfn-ready/*.toml".into(),
        "cd /etc/cfn-ready && sed -i s/SIZE/3/ config.toml".into(),
        format!("aws s3 cp s3://ours/config {PATH}"),
    ] {
        offline(changed(&unfinished, &[("echo done", &edit)]), "")
            .exits(3)
            .grades(
                "not checked",
                "stack:33: a value in /etc/cfn-ready/config.toml",
            )
            .grades("not checked", "whether Nodes runs etcd")
            .never_says("outlasts");
    }
    for (edit, code) in [
        (format!("cat /tmp/more >>{PATH}"), 3),
        (
            "cd /etc/cfn-ready; echo 'dry-run = true' >>config.toml".into(),
            1,
        ),
        ("curl -o /etc/cfn-ready/config.d/more.toml $URL".into(), 3),
        (format!("echo 'dry-run = true' | tee --append {PATH}"), 1),
        (format!("echo '# The end.' | tee --append {PATH}"), 0),
        (
            format!("chmod 600 {PATH}; sed -i s/a/b/ /etc/containerd/config.toml"),
            0,
        ),
    ] {
        offline(changed(ETCD, &[("echo done", &edit)]), "").exits(code);
    }
    booting(&format!(
        "echo 'size = 3' >>{PATH}\nsystemctl start cfn-ready"
    ))
    .exits(3);
    booting(&format!(
        "cat >/opt/done <<EOF\n#!/bin/sh\n{SIGNAL} NAME\nEOF\nsed -i s/NAME/Node/ /opt/done"
    ))
    .exits(3)
    .says("a command that changes /opt/done");
}
