//! Text that a template computes. It knows the template's line for each of its own lines, and which
//! of its parts are not known before the deploy.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// Where a value that is not known comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// A parameter, a pseudo parameter, a resource, or `Resource.Attribute`.
    Reference(Arc<str>),
    /// An `Fn::If` on the condition with this name, and what that condition depends on.
    Condition(Arc<str>, Arc<Source>),
    /// What stands between `{{resolve:` and `}}`.
    DynamicReference(Arc<str>),
    /// A shell variable that nothing visible sets.
    Variable(Arc<str>),
    /// Anything else, in words for a report.
    Other(Arc<str>),
}

impl Source {
    pub fn reference(name: &str) -> Source {
        Source::Reference(shortened(name))
    }

    pub fn other(description: &str) -> Source {
        Source::Other(shortened(description))
    }

    /// The parameter or resource that would have to be known.
    pub fn name(&self) -> Option<&str> {
        match self {
            Source::Reference(name) => Some(name),
            Source::Condition(_, cause) => cause.name(),
            _ => None,
        }
    }

    pub fn at(self, line: usize) -> Unknown {
        Unknown { line, source: self }
    }
}

/// A logical id has at most 255 characters.
fn shortened(name: &str) -> Arc<str> {
    name.chars().take(300).collect::<String>().into()
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Source::Reference(words) | Source::Other(words) => f.write_str(words),
            Source::Condition(_, cause) => cause.fmt(f),
            Source::DynamicReference(_) => f.write_str("a dynamic reference"),
            Source::Variable(name) => write!(f, "the shell variable {name}"),
        }
    }
}

/// Why a value cannot be judged.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Unknown {
    pub line: usize,
    pub source: Source,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Text {
    /// An unknown part reads `${Name}` here, as a report shows it. Only `unknowns` says which it is.
    text: String,
    unknowns: Vec<(Range<usize>, Source)>,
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
            ..Text::default()
        }
    }

    /// Text that is unknown as a whole. It reads as one word, so no split at a separator cuts it.
    pub fn unknown(line: usize, source: Source) -> Text {
        let is_plain = |c: &char| c.is_ascii_alphanumeric() || ":._-".contains(*c);
        let name: String = match &source {
            Source::Reference(name) | Source::Variable(name) => {
                name.chars().filter(is_plain).collect()
            }
            _ => "...".into(),
        };
        let mut text = Text::at(line, &format!("${{{name}}}"));
        text.unknowns.push((0..text.text.len(), source));
        text
    }

    pub fn join(parts: &[Text], separator: &str) -> Text {
        let mut joined = Text::default();
        for (index, part) in parts.iter().enumerate() {
            if index > 0 {
                joined.push(&Text::at(part.line(0), separator));
            }
            joined.push(part);
        }
        joined
    }

    /// The text as a report shows it.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The text, unless a part of it is unknown.
    pub fn known(&self) -> Result<&str, Source> {
        self.unknowns().next().cloned().map_or(Ok(&self.text), Err)
    }

    pub fn unknowns(&self) -> impl Iterator<Item = &Source> {
        self.unknowns.iter().map(|(_, source)| source)
    }

    /// The source of the unknown part that the text starts with.
    pub fn leading_unknown(&self) -> Option<&Source> {
        let (range, source) = self.unknowns.first()?;
        (range.start == 0).then_some(source)
    }

    /// The source of a text that is unknown as a whole.
    pub fn sole_unknown(&self) -> Option<&Source> {
        let (range, source) = self.unknowns.first()?;
        (range.len() == self.text.len()).then_some(source)
    }

    /// The name that the whole text refers to, as the result of a `Ref` does.
    pub fn reference(&self) -> Option<&str> {
        match self.sole_unknown()? {
            Source::Reference(name) => Some(name),
            _ => None,
        }
    }

    /// The text with `value` in place of each unknown part.
    pub fn fill(&self, mut value: impl FnMut(&Source) -> String) -> String {
        let (mut filled, mut end) = (String::new(), 0);
        for (range, source) in &self.unknowns {
            filled += self.text.get(end..range.start).unwrap_or_default();
            filled += &value(source);
            end = range.end;
        }
        filled + self.text.get(end..).unwrap_or_default()
    }

    /// The known parts alone.
    pub fn without_unknowns(&self) -> String {
        self.fill(|_| String::new())
    }

    /// The template's line for the line with this index.
    pub fn line(&self, index: usize) -> usize {
        let line = self.lines.get(index).or(self.lines.last());
        line.copied().unwrap_or(1)
    }

    /// Each line with its line break.
    pub fn lines(&self) -> impl Iterator<Item = Text> {
        let mut start = 0;
        let lines = self.text.split_inclusive('\n').enumerate();
        lines.map(move |(index, line)| {
            start += line.len();
            self.part(start - line.len()..start, self.line(index))
        })
    }

    /// The parts between separators, all on the text's first line.
    pub fn split(&self, is_separator: impl Fn(u8) -> bool) -> impl Iterator<Item = Text> {
        let mut start = 0;
        let parts = self.text.as_bytes().split(move |byte| is_separator(*byte));
        parts.map(move |part| {
            start += part.len() + 1;
            self.slice(start - part.len() - 1..start - 1)
        })
    }

    /// What comes before the first `separator`, and what follows it.
    pub fn split_once(&self, separator: &str) -> Option<(Text, Text)> {
        let start = self.text.find(separator)?;
        let rest = start + separator.len()..self.text.len();
        Some((self.slice(0..start), self.slice(rest)))
    }

    /// A range of the bytes of `as_str`, on the text's first line.
    pub fn slice(&self, range: Range<usize>) -> Text {
        self.part(range, self.line(0))
    }

    fn part(&self, range: Range<usize>, line: usize) -> Text {
        let Some(text) = self.text.get(range.clone()) else {
            return Text::default();
        };
        let first = (self.unknowns).partition_point(|(own, _)| own.end <= range.start);
        let inside = (self.unknowns.iter().skip(first))
            .take_while(|(own, _)| own.start < range.end)
            .map(|(own, source)| {
                let start = own.start.saturating_sub(range.start);
                (start..own.end.min(range.end) - range.start, source.clone())
            });
        Text {
            unknowns: inside.collect(),
            ..Text::at(line, text)
        }
    }

    /// Removes line breaks from the end, as a command substitution does.
    pub fn trim_line_breaks(&mut self) {
        while self.text.ends_with('\n') {
            self.text.pop();
            self.lines.pop();
        }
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
        let offset = self.text.len();
        let moved = (other.unknowns.iter())
            .map(|(range, source)| (range.start + offset..range.end + offset, source.clone()));
        self.unknowns.extend(moved);
        self.text += &other.text;
    }

    /// About the bytes that a copy takes.
    pub fn size(&self) -> usize {
        size_of::<Text>()
            + self.text.len()
            + size_of_val(self.lines.as_slice())
            + size_of_val(self.unknowns.as_slice())
    }
}
