//! Configuration files, flags and their errors.

use testbed::{Agent, Aws, Ran, Scratch};

const CLEAN: &str = include_str!("../cases/config.toml");

fn load(content: impl AsRef<[u8]>, flags: &str) -> Ran {
    let files = Scratch::new();
    Agent::new().run(&format!(
        "config --config {} {flags}",
        files.write("c.toml", content)
    ))
}

fn values(content: impl AsRef<[u8]>) -> Vec<String> {
    let settings = load(content, "--format json").exits(0).report()["settings"]
        .as_array()
        .unwrap()
        .clone();
    let mut values: Vec<_> = settings
        .iter()
        .map(|setting| format!("{}={}", setting["key"], setting["value"]))
        .collect();
    values.sort();
    values
}

#[test]
fn a_file_as_people_save_it_gives_the_clean_files_result() {
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let indented: String = CLEAN
        .lines()
        .map(|line| format!("      {line}  \n"))
        .collect();
    let texts = [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        indented,
        CLEAN.replace("= 3", "= \"3\""),
        CLEAN.trim().into(),
    ];
    for variant in texts.into_iter().map(String::into_bytes).chain([utf16]) {
        assert_eq!(values(variant), values(CLEAN));
    }
}

#[test]
fn a_duration_may_be_a_bare_number_or_cloudformations() {
    let files = Scratch::new();
    for timeout in ["1", "\"PT1S\"", "'1s'", "1.0"] {
        let config = files.write(
            "c.toml",
            format!("[file.never]\npath = '/nonexistent'\n[check]\ntimeout = {timeout}"),
        );
        let elapsed = Agent::new()
            .json(&format!("check --config {config}"))
            .exits(1)
            .report()["elapsed_ms"]
            .as_u64();
        assert!(elapsed >= Some(1000));
    }
}

#[test]
fn an_error_names_the_file_the_line_and_the_cause() {
    let cases = [
        (
            "[etcd]\n\n\nendpont = ['http://a:1']",
            "c.toml:4: unknown key `endpont`; did you mean `endpoints`?",
        ),
        ("[run]\nstable_for = 1", "did you mean `stable-for`?"),
        (
            "[singal]\nstack = 'a'",
            "c.toml:1: unknown key `singal`; did you mean `signal`?",
        ),
        (
            "[run]\nunits = ['a']",
            "c.toml:2: unknown key `units`; it belongs at the top",
        ),
        ("timeout = 5", "it belongs in [run]"),
        (
            "[run]\ntimeout = 'soon'",
            "c.toml:2: `timeout`: `soon` is not a duration",
        ),
        ("[run]\ntimeout = 12m", "c.toml:2: "),
        ("units = [\u{201c}a\u{201d}]", "typographic quotes"),
        ("```toml\nunits = ['a']\n```", "Markdown fence"),
        ("units:\n  - a", "the file is TOML"),
        ("units = ['a']\nunits = ['b']", "c.toml:2: duplicate key"),
        ("units = ['a, b']", "give each unit by itself"),
        ("units = [['a']]", "cannot be this array"),
        ("[http]\nurl = 'http://a'", "needs a name: [http.NAME]"),
        ("[[http]]\nurl = 'http://a'", "[http.NAME]"),
        ("[http.api]", "c.toml:1: this http check has no `url`"),
        ("[etcd]\nsize = 3", "c.toml:2: no etcd is checked"),
        ("[etcd]\nendpoints = []", "is empty"),
        ("[etcd]\npassword = 'hunter2'", "password-file"),
        ("[signal]\nstack = '${AWS::StackName}'", "left unfilled"),
        ("[signal]\nregion = 'eu-west-1a'", "its region is eu-west-1"),
        ("units = ['a']\nadvisory = ['b']", "no check is called `b`"),
    ];
    for (content, words) in cases {
        load(content, "").exits(2).says(words).never_says("hunter2");
    }
}

#[test]
fn a_file_past_the_limits_is_refused() {
    load("# filler\n".repeat(200_000), "")
        .exits(2)
        .says("larger than the limit of 1024 KiB");
    load(format!("units = {}", "[".repeat(200_000)), "")
        .exits(2)
        .says("c.toml:1");
    load(format!("{} = 1", "a.".repeat(200_000) + "a"), "")
        .exits(2)
        .says("c.toml:1");
    load(b"units = ['\xff']", "")
        .exits(2)
        .says("c.toml:1: the line is not UTF-8");
    Agent::new()
        .run("config --config /dev/zero")
        .exits(2)
        .says("larger than the limit");
}

#[test]
fn later_sources_override_values_and_add_to_checks() {
    let files = Scratch::new();
    files.write(
        "d/10.toml",
        "units = ['a']\n[etcd]\nendpoints = ['http://a:1', 'http://b:1']\n[run]\ntimeout = 1\nstable-for = 2",
    );
    files.write(
        "d/20.toml",
        "units = ['b']\n[etcd]\nendpoints = ['http://c:1']\ncacert = 'ca.crt'\n[run]\ntimeout = 3",
    );
    files.write("d/30.conf", "units = ['stray']");
    let ran = Agent::new()
        .env("ETCDCTL_CACERT", "/low")
        .env("ETCDCTL_CERT", "/cert")
        .run(&format!(
            "config --config {} --unit c --stable-for 4",
            files.path("d")
        ));
    let listing = ran
        .exits(0)
        .says("30.conf is ignored")
        .never_says("http://a:1")
        .never_says("/low")
        .stdout
        .replace(&files.path(""), "");
    let lines: Vec<_> = listing
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect();
    let expected = [
        "\"a\", # d/10.toml:1",
        "\"b\", # d/20.toml:1",
        "\"c\", # --unit",
        "\"http://c:1\", # d/20.toml:3",
        "cacert = \"d/ca.crt\" # d/20.toml:4",
        "cert = \"/cert\" # $ETCDCTL_CERT",
        "timeout = \"3\" # d/20.toml:6",
        "stable-for = \"4\" # --stable-for",
        "fail-after = \"2m\" # default",
    ];
    expected.iter().for_each(|line| {
        assert!(
            lines.contains(&line.to_string()),
            "no `{line}` in\n{listing}"
        )
    });
}

#[test]
fn the_listing_is_itself_a_configuration() {
    assert_eq!(values(load(CLEAN, "").exits(0).stdout), values(CLEAN));
}

#[test]
fn a_bad_flag_is_exit_2_and_sends_nothing() {
    let aws = Aws::start();
    let cases = [
        ("--unit ''", "--unit: the value is empty"),
        ("--unit getty@", "is a template"),
        ("--tcp 80", "HOST:PORT"),
        ("--http localhost/health", "must start with http://"),
        ("--http-insecure --file /", "it applies to --http"),
        ("--exit-code x", "not an exit code"),
        ("--file / --etcd-size 3", "no etcd is checked"),
        (
            "--etcd http://a:1 --etcd-user root:hunter2",
            "ETCDCTL_PASSWORD",
        ),
        ("--etcd http://root:hunter2@a:1", "no user or password"),
        (
            "--etcd http://a:1 --etcd-require most",
            "one of quorum, member, spare, all",
        ),
        ("--file / --timeout -5", "not a duration"),
        ("--file / --stack ''", "the value is empty"),
        ("--file / --config /nonexistent.toml", "does not exist"),
        ("--file / --fiel /", "--file"),
        ("", "no check is configured"),
        (
            "--file / --advisory '*'",
            "no check is configured that decides",
        ),
    ];
    for (flags, words) in cases {
        aws.run(flags).exits(2).says(words).never_says("hunter2");
    }
    assert!(aws.state().calls.is_empty());
}

/// Runs with a file that does not load, and returns the stacks that were sent a signal.
fn stacks_signalled(content: &str, flags: &str) -> Vec<String> {
    let aws = Aws::start();
    let config = aws.disk.write("c.toml", content);
    aws.run(&format!("--config {config} --file / {flags}"))
        .exits(2)
        .says("c.toml");
    let calls = aws.calls("SignalResource");
    let mut stacks: Vec<_> = calls
        .iter()
        .map(|call| call.parameters["StackName"].clone())
        .collect();
    stacks.dedup();
    stacks
}

#[test]
fn a_file_that_does_not_load_is_a_failure_for_the_known_target() {
    let signal = "[signal]\nstack = 'other'\nresource = 'Group'";
    for broken in [
        "unit = ['docker']",
        "units = ['docker'",
        "[run\ntimeout = 1",
    ] {
        assert_eq!(
            stacks_signalled(&format!("{broken}\n{signal}"), ""),
            ["other"]
        );
    }
}

#[test]
fn a_broken_file_that_names_no_target_is_a_failure_for_the_stack_in_the_tags() {
    for content in [
        "unit = ['docker']",
        "units = ['docker'\n[signal]\nauth = 'auto'",
    ] {
        let aws = Aws::start();
        aws.run(&format!("--config {}", aws.disk.write("c.toml", content)))
            .exits(2)
            .signals(&["FAILURE accepted"]);
        assert_eq!(aws.effects(), ["stack FAILURE"]);
    }
}

#[test]
fn a_target_that_cannot_be_rescued_leaves_only_what_flags_name_completely() {
    for content in [
        "[signal]\nstak = 'other'",
        "[signal]\nstack = 'other",
        "[signal\nstack = 'other'",
        "[singal]\nstack = 'other'",
        "[run]\nstack = 'other'",
        "wait_handle = 'https://127.0.0.1:1/'",
        "signal:\n  stack: other",
        "\0",
    ] {
        assert_eq!(stacks_signalled(content, ""), [""; 0], "{content}");
        assert_eq!(stacks_signalled(content, "--stack a"), [""; 0], "{content}");
        assert_eq!(
            stacks_signalled(content, "--stack a --resource Group"),
            ["a"]
        );
    }
}

#[test]
fn a_dry_run_survives_an_unclosed_bracket_above_it() {
    for content in [
        "units = ['a'\n[signal]\ndry-run = true",
        "[signal]\nwait-handles = ['a'\ndry-run = true",
    ] {
        assert_eq!(
            stacks_signalled(content, "--stack a --resource Group"),
            [""; 0]
        );
    }
}

#[test]
fn the_etcd_table_survives_an_unclosed_bracket_above_it() {
    let aws = Aws::start();
    let content = "units = ['a'\n[etcd]\nendpoints = ['http://127.0.0.1:1']\n[run]\ntimeout = 0";
    let ran = aws.run(&format!("--config {}", aws.disk.write("c.toml", content)));
    assert_eq!(ran.exits(2).check("etcd")["advisory"], true);
}

#[test]
fn long_lists_cost_their_sum_and_not_their_product() {
    let list =
        |item: &dyn Fn(usize) -> String, count| (0..count).map(item).collect::<Vec<_>>().join(",");
    let units = list(&|n| format!("'u{n}'"), 4999);
    let content = format!(
        "units = [{units}]\nadvisory = [{units}]\nignore-units = [{}]\n\
         [http.a]\nurl = 'http://127.0.0.1:1'\nstatus = [{}]",
        list(&|n| format!("'i{n}'"), 5000),
        list(&|_| "200".into(), 50_000),
    );
    let files = Scratch::new();
    // The limits are far above what a sum costs, and below what a product does.
    Agent::new()
        .behind(["prlimit", "--data=500000000", "--cpu=20"])
        .json(&format!(
            "check --config {}",
            files.write("c.toml", content)
        ))
        .exits(1)
        .finds("http:a", "pending", "");
}

#[test]
fn long_names_that_differ_only_at_their_end_stay_apart() {
    let (files, long) = (Scratch::new(), "x".repeat(120));
    let content = format!("[file.{long}a]\npath = '/nonexistent'\n[file.{long}b]\npath = '/'");
    Agent::new()
        .json(&format!(
            "check --config {}",
            files.write("c.toml", content)
        ))
        .exits(1)
        .finds(&format!("file:{long}a"), "pending", "does not exist");
    let commands = format!("--command ': {long}; true' --command ': {long}; false'");
    Agent::new()
        .json(&format!(
            "check --config /dev/null {commands} --advisory ': {long}; false'"
        ))
        .exits(0);
}

#[test]
fn the_longest_duration_is_accepted_as_its_limit_is_written() {
    load("[run]\ntimeout = '8d'", "")
        .exits(2)
        .says("the limit of 7d");
    load("[run]\ntimeout = '7d'", "").exits(0);
}

#[test]
fn bytes_that_are_not_utf_8_do_no_harm_in_a_comment() {
    assert_eq!(
        values([CLEAN.as_bytes(), b"# caf\xe9\n"].concat()),
        values(CLEAN)
    );
}

#[test]
fn a_heat_style_is_cfn_or_native_and_needs_a_handle() {
    let heat = "[signal]\nheat-url = 'http://127.0.0.1:1/heat'";
    load(heat, "--heat-style native")
        .exits(0)
        .says("heat-style = \"native\"");
    load(heat, "--heat-style swift")
        .exits(2)
        .says("one of cfn, native");
    load("", "--heat-style cfn")
        .exits(2)
        .says("needs --heat-url");
}

#[test]
fn a_broken_file_that_asks_for_a_dry_run_sends_nothing() {
    let aws = Aws::start();
    let config = aws
        .disk
        .write("c.toml", "units = [docker]\n[signal]\ndry-run = true");
    aws.run(&format!("--config {config}"))
        .exits(2)
        .signals(&["FAILURE dry-run"]);
    assert!(aws.effects().is_empty());
}

#[test]
fn a_check_that_is_added_during_the_wait_counts() {
    let aws = Aws::start();
    let config = aws.disk.write("c.toml", "[file.first]\npath = 'first'\n");
    let mut run = aws.spawn(&format!("--config {config}"));
    run.wait_for_log("file:first is pending");
    aws.disk.write(
        "c.toml",
        "[file.first]\npath = 'first'\n[file.second]\npath = 'second'\n",
    );
    aws.disk.write("first", "");
    run.wait_for_log("file:second is pending");
    assert!(aws.effects().is_empty());
    aws.disk.write("second", "");
    run.wait().exits(0).signals(&["SUCCESS accepted"]);
}

#[test]
fn a_configuration_from_a_pipe_is_read_once() {
    let aws = Aws::start();
    let script = "printf '[file.root]\\npath = \"/\"' | \"$0\" \"$@\" --config /dev/stdin";
    let piped = aws
        .agent()
        .through(["sh", "-c", script, testbed::binary().to_str().unwrap()]);
    piped
        .run(&aws.run_line(""))
        .exits(0)
        .signals(&["SUCCESS accepted"]);
}

#[test]
fn a_file_that_is_repaired_before_its_failure_arrives_is_obeyed() {
    let aws = Aws::start();
    aws.always("SignalResource", [testbed::Reply::text(503, "")]);
    let mut run = aws.spawn(&format!(
        "--config {}",
        aws.disk.write("c.toml", "[file.root]\npa")
    ));
    run.wait_for_log("trying again");
    aws.disk.write("c.toml", "[file.root]\npath = '/'");
    run.wait_for_log("starting over");
    aws.first("SignalResource", []);
    run.wait().exits(0);
    assert_eq!(aws.effects(), ["stack SUCCESS"]);
}

#[test]
fn a_file_that_breaks_after_a_success_still_finds_its_record() {
    let aws = Aws::start();
    let good = "[signal]\nstate-dir = 'state'\nid = 'fixed'";
    let line = format!(
        "run --exit-code 0 --format json --config {}",
        aws.disk.write("c.toml", good)
    );
    aws.agent().run(&line).exits(0);
    aws.disk.write("c.toml", format!("unit = ['typo']\n{good}"));
    aws.agent()
        .run(&line)
        .exits(2)
        .signals(&["SUCCESS already-sent"]);
}

#[test]
fn a_directory_that_is_laid_out_as_etc_is_read_whole() {
    let files = Scratch::new();
    files.write("top/config.toml", "[file.main]\npath = '/'");
    files.write("top/config.d/a.toml", "[file.extra]\npath = '/nonexistent'");
    files.write("top/environment", "A=b");
    let ran = Agent::new()
        .json(&format!("check --config {}", files.path("top")))
        .exits(1)
        .never_says("is ignored");
    ran.finds("file:main", "ready", "exists")
        .finds("file:extra", "pending", "does not exist");
}
