//! The examples in `--help`. They are only parsed, since most would wait for a stack or a cluster.

use std::ffi::OsString;

use testbed::Agent;

fn help_of(command: &str) -> String {
    Agent::new()
        .run(&format!("{command} --help"))
        .exits(0)
        .stdout
}

/// The lines from a heading to the next empty line.
fn section<'a>(help: &'a str, heading: &str) -> impl Iterator<Item = &'a str> {
    let from_heading = help.lines().skip_while(move |line| *line != heading);
    from_heading.skip(1).take_while(|line| !line.is_empty())
}

/// The words of each command line under "Examples:".
fn examples_in(help: &str) -> Vec<Vec<String>> {
    section(&help.replace("\\\n", ""), "Examples:")
        .map(|line| shlex::split(line).unwrap())
        .filter(|words| !words.is_empty())
        .collect()
}

#[track_caller]
fn assert_parses(example: &[String]) {
    assert_eq!(example[0], "cfn-ready");
    let arguments: Vec<OsString> = example.iter().map(OsString::from).collect();
    assert_eq!(cfn_ready::cli::parse(&arguments).err(), None, "{example:?}");
}

#[test]
fn every_commands_help_has_an_example_whose_arguments_parse() {
    let overview = help_of("");
    let commands: Vec<&str> = section(&overview, "Commands:")
        .filter_map(|line| line.split_whitespace().next())
        .filter(|command| *command != "help")
        .collect();
    assert!(commands.contains(&"run") && commands.contains(&"signal-resource"));
    for command in commands {
        let examples = examples_in(&help_of(command));
        assert!(!examples.is_empty(), "{command} has no example");
        for example in examples {
            assert_eq!(example[1], command);
            assert_parses(&example);
        }
    }
}

#[test]
fn the_programs_own_help_has_examples_whose_arguments_parse() {
    let examples = examples_in(&help_of(""));
    assert!(!examples.is_empty());
    examples.iter().for_each(|example| assert_parses(example));
}
