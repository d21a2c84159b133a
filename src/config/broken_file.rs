//! What still counts of a file that does not load.
//!
//! Such a file makes `run` send FAILURE, so only what keeps that FAILURE from doing harm is kept:
//! `[etcd]`, which may withhold it, `[signal]`, which says where it may go, and `[run]`. Where the
//! file may name a target that cannot be read for certain, the targets are marked as in doubt.

use std::path::Path;
use std::sync::Arc;

use super::file::{self, Parsed};
use super::hints::looks_like_target;
use super::settings::Settings;
use super::table::Table;

/// How many lines of a table with a syntax error are tried one by one.
const MAX_SINGLE_LINES: usize = 200;

/// A file that could not be read may say anything.
pub fn of_unreadable_file() -> Settings {
    Settings {
        targets_in_doubt: true,
        ..Settings::default()
    }
}

/// The settings to keep of a text that was parsed with errors.
pub fn of_broken_text(path: &Arc<Path>, text: &str, parsed: Parsed) -> Settings {
    let mut kept = Settings {
        etcd: parsed.settings.etcd,
        signal: parsed.settings.signal,
        targets_in_doubt: parsed.has_error_in_target,
        ..Settings::default()
    };
    kept.commands.run = parsed.settings.commands.run;
    // A dry run stays one, whatever table the mistake has put its line in.
    let dry_runs = text
        .lines()
        .enumerate()
        .filter(|(_, line)| line.trim_start().starts_with("dry-run"));
    for (lines_before, line) in dry_runs.take(MAX_SINGLE_LINES) {
        let single = file::parse(path, &format!("[signal]\n{line}"), lines_before);
        replace_values(&mut kept.signal, &single.settings.signal);
    }
    if !parsed.has_syntax_error {
        return kept;
    }
    // An unclosed bracket or quote swallows the tables after it, so each is parsed by itself.
    let lines = lines_by_table(text);
    reparse(path, &lines, &mut kept, |settings| &mut settings.etcd);
    reparse(path, &lines, &mut kept, |settings| {
        &mut settings.commands.run
    });
    let signal_is_clean = reparse(path, &lines, &mut kept, |settings| &mut settings.signal);
    let signal = kept.signal.header().name;
    let names_terminate_hook =
        |line: &Line<'_>| line.table == "leave" && line.text.trim().starts_with("lifecycle-hook");
    let is_stray_target = |line: &Line<'_>| {
        line.table != signal && !names_terminate_hook(line) && mentions_target(line.text)
    };
    kept.targets_in_doubt = !signal_is_clean || lines.iter().any(is_stray_target);
    kept
}

struct Line<'a> {
    /// What the last header says between its brackets; all of that header if it is malformed.
    table: &'a str,
    text: &'a str,
}

fn lines_by_table(text: &str) -> Vec<Line<'_>> {
    let mut table = "";
    let mut lines = Vec::new();
    for text in text.lines() {
        let code = text.split('#').next().unwrap_or_default().trim();
        if let Some(rest) = code.strip_prefix('[') {
            let name = rest.strip_suffix(']').unwrap_or(code);
            table = name.trim().trim_matches(['"', '\'']);
        }
        lines.push(Line { table, text });
    }
    lines
}

/// Parses the lines of one table without the rest of the file, and puts the result into `kept`.
/// Returns whether they are free of errors.
fn reparse(
    path: &Arc<Path>,
    lines: &[Line<'_>],
    kept: &mut Settings,
    pick: fn(&mut Settings) -> &mut dyn Table,
) -> bool {
    let table = pick(kept);
    let name = table.name();
    // The other lines are left empty, so that line numbers stay as they are.
    let mut own_text = String::new();
    for line in lines {
        own_text.push_str(if line.table == name { line.text } else { "" });
        own_text.push('\n');
    }
    let mut own = file::parse(path, &own_text, 1);
    replace_values(table, pick(&mut own.settings));
    if own.has_syntax_error {
        let own_lines = lines.iter().enumerate().filter(|(_, l)| l.table == name);
        for (lines_before, line) in own_lines.take(MAX_SINGLE_LINES) {
            let mut single = file::parse(path, &format!("[{name}]\n{}", line.text), lines_before);
            if single.errors.is_empty() {
                replace_values(table, pick(&mut single.settings));
            }
        }
    }
    own.errors.is_empty()
}

/// Replaces the values of each key that `better` has.
fn replace_values(table: &mut dyn Table, better: &dyn Table) {
    for (raw, better) in table.raw_fields_mut().into_iter().zip(better.raw_fields()) {
        if !better.entries.is_empty() {
            raw.entries.clone_from(&better.entries);
        }
    }
}

/// Whether a line that may be in any syntax has a target's word where a key would be: at its
/// start, or before `=` or `:`.
fn mentions_target(line: &str) -> bool {
    let line = line.trim();
    if line.starts_with('#') {
        return false;
    }
    let is_separator = |c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c);
    let is_list_item = line.starts_with(['"', '\'']);
    let first_word = line.split(is_separator).find(|word| !word.is_empty());
    if !is_list_item && first_word.is_some_and(looks_like_target) {
        return true;
    }
    let mut before_signs = line.rsplit(['=', ':']).skip(1);
    before_signs.any(|text| {
        let last_word = text.rsplit(is_separator).find(|word| !word.is_empty());
        last_word.is_some_and(looks_like_target)
    })
}
