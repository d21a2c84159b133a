//! Takes a text through a parser that knows only strings, and puts its unknown parts back afterwards.

use std::hash::{DefaultHasher, Hash, Hasher};

use crate::text::{Source, Text};

pub struct Placeholders {
    /// For the parser. Shell and YAML both read a placeholder as a part of an ordinary word.
    pub plain: String,
    original: Text,
    sources: Vec<Source>,
    /// It holds the text's hash, so the text itself does not hold it.
    prefix: String,
}

impl Placeholders {
    pub fn new(text: &Text) -> Placeholders {
        let mut hasher = DefaultHasher::new();
        text.hash(&mut hasher);
        let (prefix, mut sources) = (format!("^{:x}_", hasher.finish()), Vec::new());
        let plain = text.fill(|source| {
            sources.push(source.clone());
            format!("{prefix}{}^", sources.len() - 1)
        });
        Placeholders {
            plain,
            original: text.clone(),
            sources,
            prefix,
        }
    }

    /// The template's line for a line of `plain`, counted from 1.
    pub fn line(&self, number: usize) -> usize {
        self.original.line(number.saturating_sub(1))
    }

    /// A piece of the parser's output. `number_of` gives the line of `plain` for each of its lines.
    pub fn restore(&self, piece: &str, number_of: impl Fn(usize) -> usize) -> Text {
        let mut restored = Text::default();
        for (index, text) in piece.split_inclusive('\n').enumerate() {
            let (line, mut parts) = (self.line(number_of(index)), text.split(&self.prefix));
            restored.push(&Text::at(line, parts.next().unwrap_or_default()));
            for part in parts {
                let (number, rest) = part.split_once('^').unwrap_or(("", part));
                let source = number
                    .parse()
                    .ok()
                    .and_then(|at: usize| self.sources.get(at));
                if let Some(source) = source {
                    restored.push(&Text::unknown(line, source.clone()));
                }
                restored.push(&Text::at(line, rest));
            }
        }
        restored
    }
}
