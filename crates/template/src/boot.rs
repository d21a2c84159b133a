//! What an instance runs and writes when it boots, as far as the template shows.

use std::collections::BTreeMap;

use crate::item::Unknown;
use crate::shell::{self, Command, assignment};
use crate::text::{Text, hides_signal, looks_like_signal, mark, names_sender, unknown_in};
use crate::words::Variables;

/// How deep scripts may hold scripts, as in `sh -c` or a trap.
const MAX_DEPTH: usize = 4;
/// EC2 takes 16 KiB of user data. cfn-init's metadata may add more.
pub const MAX_TEXT: usize = 128 * 1024;
/// Pipes and `tee` multiply a script's text.
const MAX_COPIED: usize = 16 * MAX_TEXT;
const HIDDEN_SIGNAL: &str = "a command that may run a signal in its turn";
/// Programs that run the rest of their command line.
const WRAPPERS: [&str; 11] = [
    "sudo",
    "runuser",
    "command",
    "env",
    "exec",
    "nohup",
    "setsid",
    "timeout",
    "nice",
    "retry",
    "systemd-run",
];
/// The options of those programs that take the next word as their value.
const OPTIONS_WITH_VALUE: [&str; 5] = ["-u", "--user", "-g", "--group", "--unit"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UserDataProblem {
    NotEncoded,
    NoShebang,
    BlankBeforeShebang,
    OpenHereDocument,
}

impl UserDataProblem {
    /// What is wrong, and the fix.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            UserDataProblem::NotEncoded => (
                "the user data is not in base64, which EC2 requires",
                "put it in Fn::Base64",
            ),
            UserDataProblem::NoShebang => (
                "the user data does not start with #!, so cloud-init does not run it",
                "make #!/bin/bash its first line",
            ),
            UserDataProblem::BlankBeforeShebang => (
                "a blank line or a space comes before #!, so cloud-init cannot run the script",
                "make #! its first two characters",
            ),
            UserDataProblem::OpenHereDocument => (
                "this here-document never ends, so the rest of the script is not run",
                "remove the blanks around its closing word",
            ),
        }
    }
}

#[derive(Default)]
pub struct Boot {
    /// Without assignments and wrappers such as `sudo`.
    pub commands: Vec<Command>,
    /// By path.
    pub files: BTreeMap<String, Text>,
    /// The units that it enables or starts, without `.service`, each with its line.
    pub units: BTreeMap<String, usize>,
    /// Where it sets `CFN_READY_WAIT`.
    pub wait_variable: Option<usize>,
    /// A part that may signal and cannot be read.
    pub unread: Option<Unknown>,
    /// Mistakes that keep a signal from being run at all, each with its line.
    pub problems: Vec<(usize, UserDataProblem)>,
    /// Files whose content is not what was written to them, each with the line that changes it.
    pub edited: Vec<(String, usize)>,
    variables: Variables,
    bytes_read: usize,
    bytes_copied: usize,
}

/// The last part of a program's path.
pub fn program_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl Boot {
    /// Whether it installs or configures cfn-ready, or names it in any other command.
    pub fn mentions_cfn_ready(&self) -> bool {
        let words = self.commands.iter().flat_map(|command| &command.words);
        words
            .chain(self.files.keys())
            .chain(self.units.keys())
            .any(|text| text.contains("cfn-ready"))
    }

    /// Whether it runs a program that signals, or starts cfn-ready's unit.
    pub fn starts_sender(&self) -> bool {
        let sends = |command: &Command| {
            command
                .words
                .first()
                .is_some_and(|program| names_sender(program_name(program)))
                || command.words.iter().any(|word| word == "signal-resource")
        };
        self.units.contains_key("cfn-ready") || self.commands.iter().any(sends)
    }

    /// Whether any script gives this shell variable a value.
    pub fn sets(&self, variable: &str) -> bool {
        self.variables.contains_key(variable)
    }

    /// Counts a copy of `text`, and says whether it is within the limit.
    fn may_copy(&mut self, text: &Text) -> bool {
        self.bytes_copied += text.as_str().len();
        if self.bytes_copied > MAX_COPIED {
            self.cannot_read(text.line(0), "scripts that write too much text");
        }
        self.bytes_copied <= MAX_COPIED
    }

    pub fn cannot_read(&mut self, line: usize, name: &str) {
        self.unread.get_or_insert(Unknown {
            line,
            name: name.into(),
        });
    }

    /// A script or a unit is taken to be run if it is written.
    pub fn read_written_programs(&mut self) {
        for (path, content) in self.files.clone() {
            if content.as_str().starts_with("#!") {
                self.read_script(&content, 1);
            } else if path.contains("/systemd/") {
                let unit = Text::with_lines(&unit_as_script(content.as_str()), |index| {
                    content.line(index)
                });
                let known = self.commands.len();
                self.read_script(&unit, 1);
                // What the agent's own unit runs takes the place of the shipped command line.
                if path.contains("/cfn-ready.service") && self.commands.len() > known {
                    self.units.remove("cfn-ready");
                }
            }
        }
    }

    pub fn read_script(&mut self, script: &Text, depth: usize) {
        self.bytes_read += script.as_str().len();
        if self.bytes_read > MAX_TEXT || depth > MAX_DEPTH {
            return self.cannot_read(
                script.line(0),
                "scripts that are too long, or nest too deep",
            );
        }
        let first = script.as_str().lines().next().unwrap_or_default();
        let may_signal = names_sender(script.as_str());
        if first.starts_with("#!") && !first.contains("sh") && unknown_in(first).is_none() {
            if may_signal {
                self.cannot_read(script.line(0), "a script that is not for a shell");
            }
            return;
        }
        let (commands, unclosed) = shell::commands(script, &mut self.variables);
        if let (Some(line), true) = (unclosed, may_signal) {
            self.cannot_read(
                line,
                "a script with a quote, bracket or here-document that is never closed",
            );
        }
        let mut piped = None;
        for mut command in commands {
            if command.is_piped && command.input.is_none() {
                command.input = piped.filter(|text| self.may_copy(text));
            }
            let holds_sender = |body: &Text| names_sender(body.as_str());
            if command.misses_delimiter && command.input.as_ref().is_some_and(holds_sender) {
                self.problems
                    .push((command.line, UserDataProblem::OpenHereDocument));
            }
            piped = self.add(command, depth);
        }
    }

    /// Takes note of what a command does. Returns its output, if that is known.
    pub fn add(&mut self, mut command: Command, depth: usize) -> Option<Text> {
        let sets_wait =
            |word: &String| matches!(assignment(word), Some(("CFN_READY_WAIT", "1" | "true")));
        if command.words.iter().any(sets_wait) {
            self.wait_variable.get_or_insert(command.line);
        }
        if command.words.iter().any(|word| hides_signal(word)) {
            self.cannot_read(command.line, HIDDEN_SIGNAL);
        }
        command.words.drain(..prefix_length(&command.words));
        let (program, arguments) = command.words.split_first()?;
        let mut operands = arguments.iter().filter(|word| !word.starts_with('-'));
        let script = |text: &String| Text::at(command.line, text);
        let mut output = None;
        match program_name(program) {
            "cat" if operands.any(|file| file != "-") => {}
            "cat" | "tee" => output = command.input.clone(),
            "echo" | "printf" => {
                output = Some(Text::at(command.line, &printed(program, arguments)))
            }
            "trap" => self.read_script(&operands.next().map(script).unwrap_or_default(), depth + 1),
            "sh" | "bash" => {
                let has_script = arguments
                    .iter()
                    .any(|word| word.starts_with('-') && word.ends_with('c'));
                let inner = if has_script {
                    operands.next().map(script)
                } else {
                    command.input.clone()
                };
                self.read_script(&inner.unwrap_or_default(), depth + 1);
            }
            "systemctl"
                if operands.next().is_some_and(|verb| {
                    ["enable", "start", "restart"].contains(&verb.as_str())
                }) =>
            {
                operands
                    .by_ref()
                    .for_each(|unit| self.start(unit, command.line));
            }
            "cfn-signal" | "cfn-ready" | "aws" | "logger" => {}
            // `signals` reports an interpreter before cfn-signal.
            name if name.starts_with("python")
                && arguments
                    .first()
                    .is_some_and(|script| program_name(script) == "cfn-signal") => {}
            name => {
                let may_be_sender = unknown_in(name).is_some()
                    && arguments.iter().any(|word| word.starts_with("--resource"));
                if may_be_sender || looks_like_signal(&command.words.join(" ")) {
                    self.cannot_read(command.line, HIDDEN_SIGNAL);
                }
            }
        }
        let mut files: Vec<_> = command
            .output
            .iter()
            .map(|(path, appends)| (path, *appends))
            .collect();
        if program_name(program) == "tee" {
            let appends = arguments
                .iter()
                .any(|word| word.starts_with("-a") || word == "--append");
            files.extend(operands.map(|path| (path, appends)));
        }
        let unknown = Text::at(command.line, &mark("shell:"));
        let content = output.as_ref().unwrap_or(&unknown);
        for (path, appends) in files {
            if self.may_copy(content) {
                self.write(path, content, appends);
            }
        }
        self.commands.push(command);
        output
    }

    pub fn write(&mut self, path: &str, content: &Text, appends: bool) {
        // The image may have this file, and then what is appended means nothing by itself.
        if appends && path.ends_with("/config.toml") && !self.files.contains_key(path) {
            self.edited.push((path.into(), content.line(0)));
        }
        let file = self.files.entry(path.into()).or_default();
        if !appends {
            *file = Text::default();
        }
        file.push(content);
    }

    pub fn start(&mut self, unit: &str, line: usize) {
        self.units
            .entry(unit.trim_end_matches(".service").into())
            .or_insert(line);
    }
}

/// How many words come before the program: assignments, and wrappers with their options.
fn prefix_length<'a>(words: &'a [String]) -> usize {
    let mut previous = "";
    let is_prefix = |&word: &&'a String| {
        match std::mem::replace(&mut previous, word) {
            // `command -v` runs nothing.
            "command" if word.starts_with('-') => false,
            option if OPTIONS_WITH_VALUE.contains(&option) => true,
            _ => {
                assignment(word).is_some()
                    || WRAPPERS.contains(&program_name(word))
                    || word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
            }
        }
    };
    words.iter().take_while(is_prefix).count()
}

/// What `echo` or `printf` prints. A format with arguments is not worked out.
fn printed(program: &str, arguments: &[String]) -> String {
    let with_breaks = |text: &str| text.replace("\\n", "\n");
    match (program_name(program), arguments) {
        ("echo", [flag, words @ ..]) if flag == "-e" => with_breaks(&words.join(" ")) + "\n",
        ("echo", [flag, words @ ..]) if flag == "-n" => words.join(" "),
        ("echo", words) => words.join(" ") + "\n",
        (_, [format]) => with_breaks(format),
        (_, [format, lines @ ..]) if format == "%s\\n" => lines.join("\n") + "\n",
        _ => mark("shell:") + "\n",
    }
}

/// A unit file's `Exec` lines as commands, and its other lines blank.
fn unit_as_script(unit: &str) -> String {
    let (mut script, mut is_continued) = (String::new(), false);
    for line in unit.lines() {
        let command = match line.trim_start().split_once('=') {
            _ if is_continued => line,
            Some((key, command)) if key.starts_with("Exec") => {
                command.trim_start_matches(['-', '+', '!', ':', '@'])
            }
            Some(("Environment", assignments)) => assignments,
            _ => "",
        };
        is_continued = command.ends_with('\\');
        script.extend([command, "\n"]);
    }
    script
}
