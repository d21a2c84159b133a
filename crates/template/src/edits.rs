//! Files that a boot changes in a way that is not followed, as with `sed -i`. Their content is unknown.
//!
//! The order of the commands is not taken into account, since a boot's parts do not run in the
//! order in which they are read.

use crate::boot::{Boot, program_name};
use crate::shell::Command;
use crate::text::{Text, mark, names_sender};

/// Programs that leave the content of a file which they are given as it is. `Boot` follows `tee`.
const HARMLESS: [&str; 14] = [
    "cat",
    "tee",
    "echo",
    "printf",
    "chmod",
    "chown",
    "chgrp",
    "touch",
    "test",
    "[",
    "[[",
    "ls",
    "grep",
    "cfn-ready",
];
/// Each command is held against each file.
const MAX_FILES: usize = 100;

impl Boot {
    /// Forgets the content of each configuration file, and each script that signals, which a
    /// command may change.
    pub fn forget_edited_files(&mut self) {
        let is_config = |path: &str| path.starts_with('/') && path.ends_with(".toml");
        // A file that the boot does not write may be in the image, or be downloaded.
        let named = self.commands.iter().flat_map(|command| &command.words);
        let mut paths: Vec<_> = named
            .filter(|word| is_config(word) && word.contains("cfn-ready"))
            .collect();
        let written = self.files.iter();
        paths.extend(
            written
                .filter(|(path, text)| is_config(path) || names_sender(text.as_str()))
                .map(|(path, _)| path),
        );
        if paths.len() > MAX_FILES {
            return self.cannot_read(
                self.commands.first().map_or(1, |first| first.line),
                "too many files",
            );
        }
        for path in paths {
            let editor = self.commands.iter().find(|command| may_edit(command, path));
            self.edited
                .extend(editor.map(|command| (path.clone(), command.line)));
        }
        for (path, line) in std::mem::take(&mut self.edited) {
            let old = self.files.insert(
                path.clone(),
                Text::at(line, &mark("a-command-that-changes-it")),
            );
            if !is_config(&path)
                && old
                    .is_some_and(|old| old.as_str().starts_with("#!") || path.contains("/systemd/"))
            {
                self.cannot_read(line, &format!("a command that changes {path}"));
            }
        }
    }
}

fn may_edit(command: &Command, path: &str) -> bool {
    let Some((program, arguments)) = command.words.split_first() else {
        return false;
    };
    // After `cd`, a file goes by the end of its path.
    let is_relative_name = |word: &String| {
        path.strip_suffix(word.trim_start_matches("./"))
            .is_some_and(|directory| directory.ends_with('/') && !word.is_empty())
    };
    let is_name = |word: &String| {
        word == path
            || is_relative_name(word)
            || word.split_once('*').is_some_and(|(start, end)| {
                start.starts_with('/') && path.starts_with(start) && path.ends_with(end)
            })
    };
    let is_editor = match program_name(program) {
        "sed" | "perl" => true,
        "tee" if arguments.iter().any(is_relative_name) => true,
        other => path.ends_with(".toml") && !HARMLESS.contains(&other),
    };
    (is_editor && arguments.iter().any(is_name))
        || command
            .output
            .as_ref()
            .is_some_and(|(file, _)| is_relative_name(file))
}
