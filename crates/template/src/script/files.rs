//! The files that a boot writes, as far as they can bear on a signal: scripts, units and
//! cfn-ready's configuration.

use std::rc::Rc;

use super::convert::OUTPUT;
use super::interpreter::Interpreter;
use super::programs::{holds_signal, names_signal_program, program_name};
use super::state::State;
use crate::text::{Source, Text};

/// Programs that leave the content of a file which they are given as it is.
const READ_ONLY: [&str; 10] = [
    "cfn-ready",
    "chgrp",
    "chmod",
    "chown",
    "grep",
    "ls",
    "mkdir",
    "restorecon",
    "stat",
    "touch",
];
/// Each command is held against each file.
const MAX_FILES: usize = 100;

fn is_config(path: &str) -> bool {
    path.ends_with(".toml") && path.contains("cfn-ready")
}

/// Whether `word` can name the file. After `cd`, a file goes by the end of its path.
fn names(word: &str, path: &str) -> bool {
    let ends_with = |path: &str, end: &str| {
        let directory = path.strip_suffix(end.trim_start_matches("./"));
        !end.is_empty() && !end.starts_with('/') && directory.is_some_and(|it| it.ends_with('/'))
    };
    word == path
        || ends_with(path, word)
        || ends_with(word, path)
        || word.trim_start_matches("./") == path
        || word.split_once('*').is_some_and(|(start, end)| {
            start.starts_with('/') && path.starts_with(start) && path.ends_with(end)
        })
}

impl Interpreter<'_> {
    pub(crate) fn read(&mut self, state: &State, path: &str) -> Option<Rc<Text>> {
        self.spend(state.files.len() / 8);
        let by_name = || state.files.iter().find(|(known, _)| names(path, known));
        (state.files.get(path).or_else(|| Some(by_name()?.1))).cloned()
    }

    /// The script that runs as this command. A bare name is looked up in the usual directories.
    pub(super) fn read_program(&mut self, state: &State, path: &str) -> Option<Rc<Text>> {
        let script = if path.contains('/') {
            self.read(state, path)?
        } else {
            self.read(state, &format!("bin/{path}"))?
        };
        let is_config = path.ends_with(".toml");
        (script.sole_unknown().is_none() && !is_config).then_some(script)
    }

    pub(crate) fn write(&mut self, state: &mut State, path: &Text, content: &Text, appends: bool) {
        let (name, line) = (path.as_str().trim_start_matches("./"), content.line(0));
        if name.is_empty() || name.starts_with("/dev/") || !self.spend_on(content) {
            return;
        }
        self.boot.mentions_cfn_ready |= name.contains("cfn-ready");
        let has_handle = content.unknowns().any(|it| self.resources.is_handle(it));
        if (has_handle || holds_signal(content.as_str())) && !name.contains("log") {
            (self.boot.files_with_signal)
                .entry(name.into())
                .or_insert(line);
        }
        let known = (state.files.keys())
            .find(|known| names(name, known))
            .cloned();
        let matters = known.is_some()
            || has_handle
            || name.ends_with(".toml")
            || name.contains("/systemd/")
            || content.as_str().starts_with("#!")
            || ["CFN_READY", "cfn-init", "Status"]
                .iter()
                .any(|it| content.as_str().contains(it))
            || names_signal_program(content.as_str());
        if !matters {
            return;
        }
        if state.files.len() >= MAX_FILES {
            return self
                .boot
                .cannot_read(line, "a script that writes too many files");
        }
        let name = known.unwrap_or_else(|| name.into());
        let mut whole = match state.files.get(&name) {
            Some(old) if appends => Text::clone(old),
            // The image may have this file.
            None if appends && name.ends_with("/config.toml") => {
                Text::unknown(line, Source::other("the image's copy of the file"))
            }
            _ => Text::default(),
        };
        // Lines that are appended to an unknown configuration may land in any of its tables.
        if whole.sole_unknown().is_none() || !is_config(&name) {
            whole.push(content);
        }
        self.spend_on(&whole);
        Rc::make_mut(&mut state.files).insert(name, Rc::new(whole));
    }

    /// What a program prints, and what it does to the files that it is given.
    pub(super) fn change_files(
        &mut self,
        name: &str,
        arguments: &[Text],
        line: usize,
        state: &mut State,
    ) {
        let has = |start: &str| arguments.iter().any(|it| it.as_str().starts_with(start));
        let operands: Vec<_> = (arguments.iter())
            .filter(|word| !word.as_str().starts_with('-'))
            .collect();
        let unknown = Text::unknown(line, Source::other(OUTPUT));
        match (name, operands.as_slice()) {
            ("echo" | "printf", _) => {
                state.print(&printed(name, arguments, line).unwrap_or(unknown))
            }
            ("cat", []) | ("tee", _) => {
                let input = state.input.take().map_or(unknown, Rc::unwrap_or_clone);
                state.print(&input);
                for file in operands {
                    self.write(state, file, &input, has("-a") || has("--append"));
                }
            }
            ("cat", _) => {
                for file in operands {
                    let content = self.read(state, file.as_str());
                    if self.spend_on(content.as_deref().unwrap_or(&unknown)) {
                        state.print(content.as_deref().unwrap_or(&unknown));
                    }
                }
            }
            ("ln" | "cp" | "install" | "mv", [.., from, to])
                if program_name(from.as_str()) == "cfn-ready" =>
            {
                if program_name(to.as_str()) == "cfn-signal"
                    && !self.boot.links.iter().any(|it| it == to.as_str())
                {
                    self.boot.links.push(to.as_str().into());
                }
            }
            (
                "which" | "type" | "command" | "sh" | "bash" | "su" | "runuser" | "sleep" | "true"
                | ":",
                _,
            ) => {}
            _ => {
                if !READ_ONLY.contains(&name) || name == "grep" || name == "ls" || name == "stat" {
                    state.print(&unknown);
                }
                if !READ_ONLY.contains(&name) {
                    self.forget(name, arguments, line, state);
                }
            }
        }
    }

    /// Makes the content of each file unknown that the command may change.
    fn forget(&mut self, name: &str, arguments: &[Text], line: usize, state: &mut State) {
        if !self.spend(arguments.len() * state.files.len() / 8) {
            return;
        }
        let is_editor = ["sed", "perl"].contains(&name);
        let is_named = |path: &&String| arguments.iter().any(|word| names(word.as_str(), path));
        let written = state
            .files
            .keys()
            .filter(|path| is_editor || is_config(path));
        // A file that the boot does not write may be in the image, or be downloaded.
        let others = arguments
            .iter()
            .map(Text::as_str)
            .filter(|word| is_config(word) && word.starts_with('/') && !word.contains('*'));
        let paths: Vec<_> = (written.filter(is_named).cloned())
            .chain(others.map(String::from))
            .collect();
        for path in paths {
            let is_signal = state
                .files
                .get(&path)
                .is_some_and(|old| holds_signal(old.as_str()));
            if is_signal {
                self.boot
                    .cannot_read(line, &format!("a command that changes {path}"));
            }
            let content = Text::unknown(line, Source::other("a command that changes it"));
            self.write(state, &Text::at(line, &path), &content, false);
        }
    }
}

/// What `echo` or `printf` prints. Most formats with arguments are not worked out.
fn printed(program: &str, arguments: &[Text], line: usize) -> Option<Text> {
    let with_breaks = |text: Text| {
        let (mut parts, mut start) = (Vec::new(), 0);
        for part in text.as_str().split("\\n") {
            parts.push(text.slice(start..start + part.len()));
            start += part.len() + 2;
        }
        Text::join(&parts, "\n")
    };
    let (mut text, ends_line) = match (program, arguments.split_first()) {
        ("echo", Some((flag, words))) if flag.as_str() == "-e" => {
            (with_breaks(Text::join(words, " ")), true)
        }
        ("echo", Some((flag, words))) if flag.as_str() == "-n" => (Text::join(words, " "), false),
        ("echo", _) => (Text::join(arguments, " "), true),
        (_, Some((format, []))) => (with_breaks(format.clone()), false),
        (_, Some((format, lines))) if format.as_str() == "%s\\n" => (Text::join(lines, "\n"), true),
        _ => return None,
    };
    if ends_line {
        text.push(&Text::at(line, "\n"));
    }
    Some(text)
}
