//! What is known of programs by their names: which can fail, which signal, and which run others.

use crate::text::Text;

/// Their status says nothing of the set-up, since they succeed whatever went before.
const ALWAYS_SUCCEED: [&str; 22] = [
    "an assignment",
    ":",
    "date",
    "declare",
    "echo",
    "exec",
    "export",
    "hostname",
    "local",
    "logger",
    "printf",
    "pwd",
    "readonly",
    "set",
    "shopt",
    "sleep",
    "sync",
    "tee",
    "trap",
    "true",
    "umask",
    "unset",
];
/// They work on local files or text, and are taken to succeed unless their status is tested.
pub(super) const MINOR: [&str; 35] = [
    "alias", "awk", "basename", "cat", "cd", "chgrp", "chmod", "chown", "cp", "cut", "df",
    "dirname", "env", "expr", "find", "head", "install", "jq", "ln", "ls", "mkdir", "mktemp", "mv",
    "popd", "pushd", "rm", "sed", "seq", "sort", "tail", "touch", "tr", "ulimit", "uname", "wc",
];
/// Their status is an answer, and either one may come when all goes well.
pub(super) const QUESTIONS: [&str; 17] = [
    "blkid",
    "cmp",
    "diff",
    "egrep",
    "fgrep",
    "findmnt",
    "getent",
    "grep",
    "hash",
    "id",
    "mountpoint",
    "needs-restarting",
    "pgrep",
    "pidof",
    "selinuxenabled",
    "type",
    "which",
];
/// They run the rest of their command line.
const WRAPPERS: [&str; 14] = [
    "builtin",
    "command",
    "env",
    "flock",
    "nice",
    "nohup",
    "retry",
    "runuser",
    "setsid",
    "stdbuf",
    "sudo",
    "systemd-run",
    "time",
    "timeout",
];
/// The options of those programs that take the next word as their value.
const OPTIONS_WITH_VALUE: [&str; 5] = ["-u", "--user", "-g", "--group", "--unit"];
/// They run code that is kept outside the template.
pub(super) const RUN_OTHER_CODE: [&str; 9] = [
    "ansible", "chef-", "docker", "make", "node", "puppet", "python", "ruby", "salt-",
];

/// The last part of a program's path.
pub fn program_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether `text` names a program that can signal.
pub fn names_signal_program(text: &str) -> bool {
    let names = ["cfn-signal", "cfn-ready", "signal-resource"];
    names.iter().any(|name| text.contains(name))
}

/// Whether `text` holds a whole command line that signals, and not just a program's name.
pub fn holds_signal(text: &str) -> bool {
    let lines = [
        "cfn-ready run",
        "cfn-ready enable",
        "cfn-ready signal",
        "signal-resource ",
    ];
    lines.iter().any(|line| text.contains(line))
        || (text.split("cfn-signal").skip(1)).any(|rest| {
            rest.trim_start_matches([' ', '\\', '\n'])
                .starts_with(['-', '$', '"', '\''])
                && rest.starts_with([' ', '\\'])
        })
}

/// Whether a command sends a signal, or starts cfn-ready to send one.
pub fn is_signal(words: &[Text]) -> bool {
    let (words, _) = without_wrappers(words);
    let word = |index: usize| words.get(index).map_or("", Text::as_str);
    match program_name(word(0)) {
        _ if words
            .iter()
            .any(|it| ["--help", "-h"].contains(&it.as_str())) =>
        {
            false
        }
        "cfn-signal" => true,
        "cfn-ready" => ["run", "enable", "signal", "signal-resource"].contains(&word(1)),
        "aws" => words.iter().any(|word| word.as_str() == "signal-resource"),
        name => name.starts_with("python") && program_name(word(1)) == "cfn-signal",
    }
}

pub fn always_succeeds(program: &str) -> bool {
    ALWAYS_SUCCEED.contains(&program)
}

pub fn is_minor(program: &str) -> bool {
    MINOR.contains(&program)
}

/// The command that wrappers such as `sudo` run, and the variables that they set for it.
pub(super) fn without_wrappers(mut words: &[Text]) -> (&[Text], Vec<(String, Text)>) {
    let mut assignments = Vec::new();
    while let [wrapper, rest @ ..] = words
        && WRAPPERS.contains(&program_name(wrapper.as_str()))
        && !rest.iter().take(4).any(|it| {
            ["-v", "-V", "-c"].contains(&it.as_str())
                && rest
                    .first()
                    .is_some_and(|first| first == it || wrapper.as_str() == "runuser")
        })
    {
        let (mut previous, mut has_lock_file) = ("", !wrapper.as_str().ends_with("flock"));
        let is_own = |word: &&'_ Text| {
            let (text, was_option) = (word.as_str(), OPTIONS_WITH_VALUE.contains(&previous));
            previous = OPTIONS_WITH_VALUE
                .into_iter()
                .find(|it| *it == text)
                .unwrap_or("");
            if was_option || text.starts_with(|c: char| c == '-' || c.is_ascii_digit()) {
                return true;
            }
            let assignment = word.split_once("=");
            let is_assignment = assignment.is_some();
            assignments.extend(assignment.map(|(name, value)| (name.as_str().into(), value)));
            is_assignment || !std::mem::replace(&mut has_lock_file, true)
        };
        match rest.split_at(rest.iter().take_while(is_own).count()) {
            (_, []) => break,
            (_, command) => words = command,
        }
    }
    (words, assignments)
}

/// The one among these wrappers that, with these options, starts a command without waiting for it.
pub(super) fn detaching_wrapper(wrappers: &[Text]) -> Option<&'static str> {
    let has =
        |names: &[&str]| (wrappers.iter()).any(|word| names.contains(&program_name(word.as_str())));
    let is_oneshot = wrappers
        .iter()
        .any(|word| word.as_str().ends_with("oneshot"));
    let waits = has(&["--wait", "-w", "--scope", "--pipe", "-P", "--pty", "-t"])
        || (is_oneshot && !has(&["--no-block"]));
    let detaches = has(&["systemd-run"]) || (has(&["setsid"]) && has(&["-f", "--fork"]));
    (detaches && !waits).then_some(if has(&["setsid"]) {
        "setsid"
    } else {
        "systemd-run"
    })
}
