//! The four formats, and that outside text stays text in each.

use serde_json::json;
use testbed::{Agent, Ran, Reply, Running, Scratch, Server, binary, tool};

const FORGERY: &str = "\nready    forged \x1b[2J\r\"} 1|x=1 \\ \u{202e}\u{85}\u{2028}end";

fn check(flags: &str) -> Ran {
    Agent::new().run(&format!("check --config /dev/null {flags}"))
}

/// A report in which a name, a server and a command all try to forge a line.
fn hostile(format: &str) -> Ran {
    let (server, files) = (Server::start(|_| Reply::text(500, FORGERY)), Scratch::new());
    let flags = [
        ("--file", format!("/x{FORGERY}")),
        ("--http", server.url()),
        (
            "--command",
            format!("cat {}; false", files.write("out", FORGERY)),
        ),
        ("--format", format.into()),
        ("--config", "/dev/null".into()),
    ];
    let flags = flags
        .into_iter()
        .flat_map(|(flag, value)| [flag.into(), value]);
    Running::start(
        Agent::new().command(
            &["check".into(), "-v".into()]
                .into_iter()
                .chain(flags)
                .collect::<Vec<_>>(),
        ),
    )
    .wait()
}

/// What the binary writes to a terminal 80 columns wide.
fn on_terminal(agent: Agent, flags: &str) -> String {
    let line = format!(
        "stty cols 80; {} check --config /dev/null {flags}",
        binary().display()
    );
    Running::start(
        agent
            .through(["script", "-qc"])
            .command(&[line, "/dev/null".into()]),
    )
    .wait()
    .stdout
}

#[test]
fn no_format_lets_outside_text_forge_a_line() {
    for (format, lines) in [("text", 5), ("json", 1), ("nagios", 4)] {
        let ran = hostile(format);
        assert_eq!(ran.stdout.lines().count(), lines, "{ran}");
        assert_eq!(ran.stderr.lines().count(), 3, "{ran}");
        assert!(
            ["\x1b", "\r", "\u{202e}", "\u{85}", "\u{2028}"]
                .iter()
                .all(|raw| !ran.has(raw)),
            "{ran}"
        );
    }
    assert_eq!(hostile("nagios").stdout.matches('|').count(), 1);
    hostile("json").finds(&format!("file:/x{FORGERY}"), "pending", "");
}

#[test]
#[ignore = "needs promtool: run `make test`"]
fn the_prometheus_format_passes_promtool() {
    let (files, metrics) = (
        Scratch::new(),
        hostile("prometheus")
            .exits(1)
            .says("\ncfn_ready_ready 0\n")
            .never_says("answered 500\"")
            .stdout,
    );
    let script = format!(
        "{} check metrics <{}",
        tool("promtool/usr/bin/promtool").display(),
        files.write("m.prom", metrics)
    );
    Running::start(Agent::launched_by(["sh", "-c"]).command(&[script]))
        .wait()
        .exits(0);
}

#[test]
fn the_json_report_has_the_promised_fields() {
    let report = check("--file / --format json").exits(0).report();
    assert_eq!(
        (&report["schema"], &report["verdict"], &report["signals"]),
        (&json!(1), &json!("ready"), &json!([]))
    );
    assert!(report["elapsed_ms"].is_u64());
    let check = &report["checks"][0];
    assert_eq!(
        json!([
            check["name"],
            check["state"],
            check["reason"],
            check["warnings"]
        ]),
        json!(["file:/", "ready", "exists", []])
    );
}

#[test]
fn text_is_aligned_worst_first_and_plain_in_a_pipe() {
    let expected = "not ready: 1 broken, 1 pending, 1 ready\n\n\
                    broken   exit-code   the script exited 1\n\
                    pending  file:/nope  does not exist\n\
                    ready    file:/      exists\n";
    assert_eq!(
        check("--file / --file /nope --exit-code 1").exits(1).stdout,
        expected
    );
}

#[test]
fn a_terminal_gets_colour_wrapping_and_a_live_view() {
    let flags = "--command 'seq -s \" \" 70; false' --timeout 2";
    let coloured = on_terminal(Agent::new(), flags);
    assert!(
        coloured.contains("\x1b[31mnot ready")
            && coloured.contains("waiting for 1 of 1 check: 1s of 2s"),
        "{coloured}"
    );
    let plain = on_terminal(Agent::new().env("NO_COLOR", "1"), flags);
    let report = plain.rsplit("\x1b[J").next().unwrap();
    assert!(
        !plain.contains("\x1b[3")
            && report.lines().count() > 4
            && report.lines().all(|line| line.len() <= 80),
        "{plain}"
    );
}

#[test]
fn nagios_gets_its_own_exit_codes() {
    let cases = [
        ("--file /", 0, "OK - "),
        ("--file /nope", 2, "CRITICAL - file:/nope"),
        ("--unit a", 3, "UNKNOWN - "),
    ];
    let usage = [
        ("--bogus", 3, "UNKNOWN - "),
        ("--etcd-size 3", 3, "UNKNOWN - "),
    ];
    for (flags, code, start) in cases.into_iter().chain(usage) {
        assert!(
            check(&format!("{flags} --format nagios"))
                .exits(code)
                .stdout
                .starts_with(start),
            "{flags}"
        );
    }
}

#[test]
fn an_output_file_is_replaced_whole_even_when_the_configuration_breaks() {
    let files = Scratch::new();
    let flags = format!(
        "--file / --format prometheus --output {}",
        files.write("out/m.prom", "old")
    );
    let before = std::fs::File::open(files.path("out/m.prom")).unwrap();
    assert!(check(&flags).exits(0).stdout.is_empty());
    assert_eq!(
        std::io::read_to_string(before).unwrap(),
        "old",
        "the file was rewritten in place"
    );
    assert!(matches!(&files.contents("out")[..], [only] if only.contains("cfn_ready_ready 1")));
    check(&format!(
        "{flags} --config {}",
        files.write("bad.toml", "?")
    ))
    .exits(2);
    assert!(files.read("out/m.prom").contains("cfn_ready_ready 0"));
    check("--file / --output /nonexistent/m.prom")
        .exits(2)
        .says("cannot write /nonexistent/m.prom");
}

#[test]
fn a_full_or_closed_stdout_leaves_the_verdict_alone() {
    for redirect in [">/dev/full", ">&- 2>&-"] {
        let script = format!(
            "{} check --config /dev/null --file /nope {redirect}",
            binary().display()
        );
        Running::start(Agent::launched_by(["sh", "-c"]).command(&[script]))
            .wait()
            .exits(1);
    }
}

#[test]
fn an_advisory_check_that_does_not_hold_is_in_the_headline() {
    let check = |format| {
        Agent::new().run(&format!(
            "check --config /dev/null --file /nope --advisory '*' --format {format}"
        ))
    };
    check("text")
        .exits(0)
        .says("ready: 1 pending")
        .says("but these advisory checks do not hold: ");
    check("nagios")
        .exits(1)
        .says("WARNING - file:/nope: does not exist");
}

#[test]
fn reasons_line_up_after_names_with_wide_characters() {
    let expected = "not ready: 2 pending\n\n\
                    pending  file:/日本語  does not exist\n\
                    pending  file:/abcdef  does not exist\n";
    assert_eq!(check("--file /日本語 --file /abcdef").stdout, expected);
}

#[test]
fn wide_characters_wrap_within_the_terminal() {
    let flags = "--command 'for i in $(seq 30); do printf \"\\346\\227\\245\\346\\234\\254 \"; done; false'";
    let output = on_terminal(Agent::new().env("NO_COLOR", "1"), flags);
    let report = output.rsplit("\x1b[J").next().unwrap();
    let columns = |line: &str| {
        line.chars()
            .map(|c| if c.is_ascii() { 1 } else { 2 })
            .sum::<usize>()
    };
    assert_eq!(report.matches("日本").count(), 30, "{report}");
    assert!(report.lines().all(|line| columns(line) <= 80), "{report}");
}

#[test]
fn a_log_directive_affects_only_its_own_target_and_never_shows_a_library() {
    let server = Server::start(|_| Reply::text(200, ""));
    for (directives, is_logged) in [
        ("hyper=off", true),
        ("hyper=loud,,h2=error", true),
        ("trace", true),
        ("hyper=trace,hyper_util=trace,reqwest=trace", true),
        ("off,cfn_ready=info", true),
        ("off", false),
        ("error,hyper=trace", false),
        ("cfn-ready=off", false),
    ] {
        let ran = Agent::new()
            .env("RUST_LOG", directives)
            .run(&format!(
                "check -v --config /dev/null --http {}",
                server.url()
            ))
            .exits(0);
        let is_ours = |line: &str| line.starts_with("info: http:");
        assert_eq!(!ran.stderr.is_empty(), is_logged, "{directives}: {ran}");
        assert!(ran.stderr.lines().all(is_ours), "{directives}: {ran}");
    }
}

#[test]
fn long_commands_keep_short_metric_labels_that_differ() {
    let start = format!("true {}", "x".repeat(70));
    let checks = format!("--command '{start} first' --command '{start} second'");
    let label = format!(
        "cfn_ready_check_ready{{check=\"command:true {}...",
        "x".repeat(52)
    );
    Agent::new()
        .run(&format!(
            "check --config /dev/null --format prometheus {checks}"
        ))
        .says(&format!("{label}\"}} 1"))
        .says(&format!("{label} #2\"}} 1"))
        .never_says("x second");
}

#[test]
fn names_that_differ_only_before_escaping_get_two_series() {
    let ran = check("--format prometheus --file '/a\tb' --file '/a\\tb' --file '/a\\tb #2'");
    let series = ran
        .stdout
        .lines()
        .filter(|line| line.starts_with("cfn_ready_check_ready"));
    assert_eq!(
        series.collect::<std::collections::BTreeSet<_>>().len(),
        3,
        "{ran}"
    );
}
