//! The values in a signal's command line that are not known before it runs.

use template::item::Unknown;
use template::resources::THIS_REGION;
use template::text::{fill, unknown_in, unknowns_in};

use super::agent::PLACEHOLDER;

/// How the names start of the variables that the shell sets by itself.
const SET_BY_SHELL: [&str; 6] = [
    "BASH",
    "FUNCNAME",
    "HOSTNAME",
    "LINENO",
    "PIPESTATUS",
    "SECONDS",
];

/// Replaces unknown values with ones that parse. The second result is the first that matters to
/// what is judged here: an exit code, a reason or an id does not.
pub fn with_placeholders(words: &[String], line: usize) -> (Vec<String>, Option<Unknown>) {
    let (mut parsable, mut doubt, mut previous) = (Vec::new(), None, "");
    // What follows `--` is the command that `run` wraps.
    let mut is_wrapped = false;
    for word in words {
        let own_flag = word
            .split(['=', '\u{e000}'])
            .next()
            .filter(|flag| flag.starts_with('-'));
        let harmless = match own_flag.unwrap_or(previous) {
            _ if is_wrapped => Some(PLACEHOLDER),
            "-e" | "--exit-code" => Some("0"),
            "-s" | "--success" => Some("true"),
            "--status" => Some("SUCCESS"),
            "--region" => Some(THIS_REGION),
            "-r" | "--reason" | "-d" | "--data" | "-i" | "--id" | "--unique-id" | "--stack"
            | "--stack-name" | "--role" | "--url" | "--http-proxy" | "--https-proxy"
            | "--access-key" | "--secret-key" | "-f" | "--credential-file" => Some(PLACEHOLDER),
            _ => None,
        };
        if let (Some(name), None) = (unknown_in(word), harmless) {
            doubt.get_or_insert(Unknown {
                line,
                name: name.into(),
            });
        }
        parsable.push(fill(word, |_| Some(harmless.unwrap_or(PLACEHOLDER).into())));
        is_wrapped |= word == "--";
        previous = word;
    }
    (parsable, doubt)
}

/// The first variable in the words that has no value as far as can be seen. `is_set` gets the
/// name of each mark, which for a shell variable starts with `shell:`.
pub fn unset_variable(words: &[String], is_set: impl Fn(&str) -> bool) -> Option<&str> {
    let own = words.iter().take_while(|word| *word != "--");
    own.flat_map(|word| unknowns_in(word)).find_map(|mark| {
        let name = mark.trim_start_matches("shell:");
        // This leaves out `$?`, `$1` and `${NAME:-default}`.
        let is_variable = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && !SET_BY_SHELL.iter().any(|start| name.starts_with(start));
        (is_variable && !is_set(mark)).then_some(name)
    })
}
