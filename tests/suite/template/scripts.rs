//! How much of the shell is followed, and what is said of the rest.

use super::samples::{Findings, SIGNAL, booting};

#[test]
fn a_here_document_ends_only_where_the_shell_ends_it() {
    let script =
        |start: &str, end: &str| format!("cat >/etc/motd {start}\nHello\n{end}\n{SIGNAL} Node");
    for (start, end) in [("<<EOF", "  EOF"), ("<<EOF", "EOF "), ("<<-EOF", "  EOF")] {
        booting(&script(start, end))
            .exits(1)
            .grades("fault", "never ends");
    }
    for (start, end) in [
        ("<<-EOF", "\tEOF"),
        ("<<EOF", "  EOF\nEOF"),
        ("<<EOF\r", "EOF\r"),
    ] {
        booting(&script(start, end))
            .exits(0)
            .grades("ok", "reaches Node");
    }
}

#[test]
fn the_items_of_an_array_are_no_command() {
    booting(&format!(
        "PACKAGES=(cfn-ready jq)\nTOOLS+=(\n  cfn-signal\n)\n{SIGNAL} Node"
    ))
    .exits(0)
    .grades("ok", "reaches Node");
}

#[test]
fn a_signal_is_found_behind_a_wrapper_a_lookup_or_arithmetic() {
    let flags = SIGNAL.trim_start_matches("cfn-signal");
    for script in [
        format!("sudo -u root {SIGNAL} Node"),
        format!("runuser --user root -- {SIGNAL} Node"),
        format!("$(which cfn-signal){flags} Node"),
        format!("S=`command -v cfn-signal`\n\"$S\"{flags} Node"),
        format!("(( x = 1 << 2 ))\n{SIGNAL} Node"),
        format!("for ((;;)); do\n{SIGNAL} Node && break\ndone"),
        format!("case b in\n  (a|b) {SIGNAL} Node ;;\nesac"),
        format!("su -c '{SIGNAL} Node'"),
        format!("flock /run/a timeout 5 {SIGNAL} Node"),
        format!("OUT=$({SIGNAL} Node)"),
        format!("eval '{SIGNAL} Node' &"),
    ] {
        booting(&script).exits(0).grades("ok", "reaches Node");
        booting(&script.replace("Node", "Nodes"))
            .exits(1)
            .grades("fault", "signals Nodes");
    }
}

#[test]
fn a_signal_that_is_out_of_sight_is_not_checked() {
    for (script, words) in [
        (format!("echo it's done\n{SIGNAL} Nodes"), "does not parse"),
        (format!("{SIGNAL} \"Node"), "does not parse"),
        (format!("A=$(date\n{SIGNAL} Nodes"), "does not parse"),
        (
            format!("xargs {SIGNAL} Nodes"),
            "xargs, which is given a signal",
        ),
        (
            "$(find /opt -name 'cfn-s*') --resource Nodes".into(),
            "a program whose name is in",
        ),
        (
            "cat >/a.py <<EOF\n#!/usr/bin/python3\ncfn-signal is next\nEOF\n/a.py".into(),
            "not for a shell",
        ),
    ] {
        booting(&script).exits(3).grades("not checked", words);
    }
}

#[test]
fn a_function_or_a_label_with_the_name_is_no_signal() {
    for script in [
        format!("cfn-signal() {{ /opt/aws/bin/{SIGNAL} Node -e $1; }}\ncfn-signal 0"),
        format!("function cfn-signal {{\n command {SIGNAL} Node\n}}\ntrap 'cfn-signal 1' EXIT"),
        format!(
            "case $1 in\n cfn-signal) ;;\n # Ours.\n a | cfn-ready) echo;;\nesac\n{SIGNAL} Node"
        ),
    ] {
        booting(&script).exits(0).grades("ok", "reaches Node");
    }
}

#[test]
fn a_variable_that_nothing_sets_is_not_checked() {
    let line = "cfn-signal --resource Node --stack $STACK --region $REGION -e $CODE";
    let all = "STACK=$(cat /a)\nread -r REGION </b\nCODE=$?\n";
    for name in ["STACK", "REGION", "CODE"] {
        booting(&(all.replace(name, "OTHER") + line))
            .exits(3)
            .grades(
                "not checked",
                &format!("the variable {name}, and nothing visible sets it"),
            )
            .never_says("reaches");
    }
    // Fn::Sub takes this one for a parameter.
    booting(&format!("{all}{}", line.replace("$STACK", "${STACK}")))
        .exits(3)
        .says("the variable STACK");
    booting(&line.replace("Node", "Nodes"))
        .exits(1)
        .grades("fault", "signals Nodes");
    for script in [
        format!("finish() {{ {line}; }}\n{all}finish"),
        format!("{SIGNAL} Node -e ${{!CODE:-0}} --reason \"line $LINENO of $0\""),
    ] {
        booting(&script).exits(0).grades("ok", "reaches Node");
    }
}

#[test]
fn a_script_that_writes_too_many_configuration_files_is_refused() {
    let writes = (0..101).map(|number| format!("echo >/etc/{number}.toml\n"));
    booting(&writes.collect::<String>())
        .exits(3)
        .says("too many files");
}

#[test]
fn enable_is_judged_by_its_flags_and_a_signal_beside_it_is_a_fault() {
    let enable = "cfn-ready enable --unit nginx --timeout 1m --stack ${AWS::StackName} --resource";
    booting(&format!("{enable} Node"))
        .exits(0)
        .grades("ok", "cfn-ready enable reaches Node");
    booting(&format!("{enable} Typo")).exits(1);
    booting(&format!("{enable} Node --timeout 24h")).exits(1);
    booting(&format!("{enable} Node --dry-run"))
        .exits(1)
        .grades("fault", "dry-run");
    booting(&format!("{enable} Node --exit-code 0"))
        .exits(1)
        .grades("fault", "cannot be saved");
    booting(&format!("{enable} Node\n{SIGNAL} Node")).exits(1);
}
