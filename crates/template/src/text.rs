//! Text that a template computes. It remembers the template's line for each of its own, and holds
//! a mark wherever a value is not known.

/// An unknown value's name stands between these, which are for private use in Unicode.
const OPEN: char = '\u{e000}';
const CLOSE: char = '\u{e001}';
/// Ends the name of a mark that stands for text which may send a signal.
const HIDES_SIGNAL: char = '\u{e002}';

/// Stands for the value of `name`. A shell reads it as part of one word.
pub fn mark(name: &str) -> String {
    let is_plain = |c: &char| c.is_ascii_alphanumeric() || ":._-".contains(*c);
    format!(
        "{OPEN}{}{CLOSE}",
        name.chars().filter(is_plain).take(128).collect::<String>()
    )
}

/// A mark for text that may send a signal.
pub fn mark_hiding_signal(name: &str) -> String {
    mark(name).replace(CLOSE, &format!("{HIDES_SIGNAL}{CLOSE}"))
}

/// Whether `text` names a program that can signal.
pub fn names_sender(text: &str) -> bool {
    ["cfn-signal", "cfn-ready", "signal-resource"]
        .iter()
        .any(|name| text.contains(name))
}

/// Whether `text` looks like a whole command line that signals, and not just a program's name.
pub fn looks_like_signal(text: &str) -> bool {
    let has_any = |parts: &[&str]| parts.iter().any(|part| text.contains(part));
    has_any(&["cfn-ready run", "cfn-ready signal", "signal-resource "])
        || text.split_once("cfn-signal ").is_some_and(|(_, rest)| {
            ["--resource", "--stack", "handle.invalid", "X-Amz-"]
                .iter()
                .any(|part| rest.contains(part))
        })
}

pub fn hides_signal(text: &str) -> bool {
    text.contains(HIDES_SIGNAL)
}

/// The name of the first unknown value in `text`.
pub fn unknown_in(text: &str) -> Option<&str> {
    unknowns_in(text).next()
}

/// The names of all unknown values in `text`.
pub fn unknowns_in(text: &str) -> impl Iterator<Item = &str> {
    text.split(OPEN)
        .skip(1)
        .filter_map(|rest| rest.split([CLOSE, HIDES_SIGNAL]).next())
}

/// The name of the unknown value that is the whole of `text`, as the result of a `Ref` is.
pub fn reference(text: &str) -> Option<&str> {
    text.strip_prefix(OPEN)?
        .strip_suffix(CLOSE)
        .filter(|name| !name.contains(CLOSE))
}

/// Writes each mark as `${name}`, for a report.
pub fn readable(text: &str) -> String {
    fill(text, |name| Some(format!("${{{name}}}"))).replace(HIDES_SIGNAL, "")
}

/// Replaces each mark for whose name `value` has one.
pub fn fill(text: &str, value: impl Fn(&str) -> Option<String>) -> String {
    let mut parts = text.split(OPEN);
    let mut filled = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        match part
            .split_once(CLOSE)
            .and_then(|(name, rest)| Some(value(name)? + rest))
        {
            Some(known) => filled += &known,
            None => filled.extend([OPEN].into_iter().chain(part.chars())),
        }
    }
    filled
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Text {
    text: String,
    /// For each line of `text`, the line of the template on which it starts.
    lines: Vec<usize>,
    /// Whether it has gone through `Fn::Base64`. It is kept as it was before.
    pub is_encoded: bool,
}

impl Text {
    /// Text that stands on one line of the template.
    pub fn at(line: usize, text: &str) -> Text {
        Text::with_lines(text, |_| line)
    }

    /// `line_of` gives the template's line for each line of `text`, counted from 0.
    pub fn with_lines(text: &str, line_of: impl Fn(usize) -> usize) -> Text {
        Text {
            text: text.into(),
            lines: (0..text.split('\n').count()).map(line_of).collect(),
            is_encoded: false,
        }
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The template's line for the line with this index.
    pub fn line(&self, index: usize) -> usize {
        self.lines
            .get(index)
            .or(self.lines.last())
            .copied()
            .unwrap_or(1)
    }

    /// Each line with its line break, and with the template's line.
    pub fn lines(&self) -> impl Iterator<Item = (&str, usize)> {
        self.text
            .split_inclusive('\n')
            .zip(self.lines.iter().copied())
    }

    pub fn push(&mut self, other: &Text) {
        if other.text.is_empty() {
            return;
        }
        self.is_encoded = other.is_encoded && (self.is_encoded || self.text.is_empty());
        let starts_line = self.text.is_empty() || self.text.ends_with('\n');
        if starts_line {
            self.lines.pop();
        }
        self.lines
            .extend(other.lines.iter().skip(usize::from(!starts_line)));
        self.text += &other.text;
    }
}
