//! Guesses at what a broken line was meant to say.

use base::text::{nearest, truncate};

use super::settings::{Settings, TableId};
use super::table::Table;

/// What to add to the TOML parser's message, from the line that it stopped at.
pub fn for_syntax_error(line: &str) -> &'static str {
    let start = line.trim_start();
    let is_invisible =
        |c: char| !c.is_ascii() && (c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}'));
    if line.contains(char::REPLACEMENT_CHARACTER) {
        "; the line is not UTF-8, so save the file as UTF-8"
    } else if line.contains(['“', '”', '‘', '’', '„']) {
        "; the line has typographic quotes, where TOML needs \""
    } else if line.contains(is_invisible) {
        "; the line has a no-break or invisible space"
    } else if start.starts_with([';', '/']) {
        "; a comment starts with #"
    } else if start.starts_with("```") {
        "; remove this Markdown fence"
    } else if !line.contains('=') && (line.contains(':') || start.starts_with("- ")) {
        "; the file is TOML: key = \"value\""
    } else {
        ""
    }
}

fn keys_in_files(table: &dyn Table) -> Vec<&'static str> {
    let keys = table.raw_fields().into_iter().map(|raw| raw.key());
    keys.filter(|key| key.in_files)
        .map(|key| key.name)
        .collect()
}

/// The message for a key that `table` does not have. `blank` is `Settings::blank()`.
pub fn for_unknown_key(blank: &Settings, table: &str, name: &str) -> String {
    let mut known = Vec::new();
    let mut homes = Vec::new();
    for (id, _, other) in blank.tables() {
        if other.name() == table {
            known.extend(keys_in_files(other));
            continue;
        }
        // At the top of the file, the key may be a misspelt table.
        if table.is_empty() {
            known.push(other.name());
        }
        if keys_in_files(other).contains(&name) {
            homes.push((id, other.name()));
        }
    }
    let plain = name.replace('_', "-");
    let shares_ending =
        |key: &&str| plain.ends_with(&format!("-{key}")) || key.ends_with(&format!("-{plain}"));
    let similar = nearest(&plain, known.iter().copied())
        .or_else(|| known.iter().copied().find(shares_ending));
    let is_in_run = |(_, home): &(TableId, &str)| *home == blank.commands.run.header().name;
    let hint = match (homes.first(), similar) {
        _ if name == "password" => {
            "a password comes from `password-file` or ETCDCTL_PASSWORD".into()
        }
        (Some((_, "")), _) => "it belongs at the top of the file, above every [table]".into(),
        (Some((TableId::Single(_), home)), _) => format!("it belongs in [{home}]"),
        _ if homes.iter().any(is_in_run) => "it belongs in [run], [check] or [gate]".into(),
        (_, Some(key)) => format!("did you mean `{key}`?"),
        _ => format!("the keys here are {}", known.join(", ")),
    };
    format!("unknown key `{}`; {hint}", truncate(name, 80))
}

/// Whether a word that stands where a key or a table's name would is about a signal's target.
///
/// It errs towards yes. A wrong yes keeps back a FAILURE, and the stack times out. A wrong no
/// sends that FAILURE to a stack that the file does not name.
pub fn looks_like_target(word: &str) -> bool {
    const STEMS: [&str; 7] = [
        "signal",
        "stack",
        "resource",
        "handle",
        "heat",
        "hook",
        "lifecycle",
    ];
    let word = word.to_ascii_lowercase();
    let mut parts = word.split(['-', '_']);
    STEMS.iter().any(|stem| word.contains(stem)) || parts.any(|part| nearest(part, STEMS).is_some())
}
