//! Makes a command line that the real parsers can read, from words that are not all known.

use template::resources::{Resources, THIS_REGION};
use template::text::{Source, Text};

use super::agent::PLACEHOLDER;

#[derive(Default)]
pub struct ParsableLine {
    pub words: Vec<String>,
    /// The first unknown value that bears on where the signal goes, or on whether it parses.
    pub doubt: Option<Source>,
    /// The first that bears on whether it says SUCCESS.
    pub unknown_status: Option<Source>,
    /// The first name that is used as a variable or a parameter, and that nothing visible sets.
    pub unset: Option<String>,
    /// The first unknown value of all.
    pub first_unknown: Option<Source>,
}

/// `is_parameter` says whether the template has a parameter of that name.
pub fn parsable(
    words: &[Text],
    resources: &Resources,
    is_parameter: impl Fn(&str) -> bool,
) -> ParsableLine {
    let (mut line, mut previous) = (ParsableLine::default(), "");
    // What follows `--` is the command that `run` wraps.
    let mut is_wrapped = false;
    for (index, word) in words.iter().enumerate() {
        let own_flag = word
            .as_str()
            .split(['=', '$'])
            .next()
            .filter(|flag| flag.starts_with('-'));
        let flag = own_flag.unwrap_or(previous);
        let is_remark =
            is_wrapped || index == 0 || ["-r", "--reason", "-d", "--data"].contains(&flag);
        let status = match flag {
            "-e" | "--exit-code" => Some("0"),
            "-s" | "--success" => Some("true"),
            "--status" => Some("SUCCESS"),
            _ => None,
        };
        let harmless = match flag {
            _ if is_remark => Some(PLACEHOLDER),
            "--region" => Some(THIS_REGION),
            "-i" | "--id" | "--unique-id" | "--stack" | "--stack-name" | "--role" | "--url"
            | "--http-proxy" | "--https-proxy" | "--access-key" | "--secret-key" | "-f"
            | "--credential-file" | "--store" | "--unit" | "--http" | "--tcp" | "--file"
            | "--command" => Some(PLACEHOLDER),
            _ => status,
        };
        let filled = word.fill(|source| {
            if let Some(stand_in) = resources.stand_in(source) {
                return stand_in;
            }
            line.first_unknown.get_or_insert_with(|| source.clone());
            let unset = match source {
                Source::Variable(name) => Some(name),
                Source::Reference(name) => {
                    let resource = name
                        .split('.')
                        .next()
                        .and_then(|name| resources.named(name));
                    (!is_parameter(name) && resource.is_none()).then_some(name)
                }
                _ => None,
            };
            if line.unset.is_none() && !is_remark {
                line.unset = unset.map(ToString::to_string);
            }
            if harmless.is_none() {
                line.doubt.get_or_insert_with(|| source.clone());
            } else if status.is_some() && !is_remark {
                line.unknown_status.get_or_insert_with(|| source.clone());
            }
            harmless.unwrap_or(PLACEHOLDER).into()
        });
        // A region may be put together from parts.
        let is_region = flag == "--region" && filled.contains(THIS_REGION) && own_flag.is_none();
        line.words.push(if is_region {
            THIS_REGION.into()
        } else {
            filled
        });
        is_wrapped |= word.as_str() == "--";
        previous = word.as_str();
    }
    line
}

/// The value of a flag in a command line.
pub fn flag_value(words: &[Text], name: &str) -> Option<Text> {
    let mut from_flag = words.iter().skip_while(|word| word.as_str() != name);
    from_flag.nth(1).cloned().or_else(|| {
        let mut pairs = words.iter().filter_map(|word| word.split_once("="));
        pairs
            .find(|(flag, _)| flag.as_str() == name)
            .map(|(_, value)| value)
    })
}
