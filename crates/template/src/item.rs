//! A template's values after their functions are computed.

use crate::text::{Source, Text, Unknown};

#[derive(Clone, Debug)]
pub struct Item {
    /// The line of its key, or of the value itself in a list.
    pub line: usize,
    pub shape: Shape,
}

#[derive(Clone, Debug)]
pub enum Shape {
    /// Also any value that is not known, whatever its real shape.
    Text(Text),
    List(Vec<Item>),
    Map(Vec<(String, Item)>),
}

impl Item {
    pub fn text_at(line: usize, text: &str) -> Item {
        Item {
            line,
            shape: Shape::Text(Text::at(line, text)),
        }
    }

    pub fn unknown(line: usize, source: Source) -> Item {
        Item {
            line,
            shape: Shape::Text(Text::unknown(line, source)),
        }
    }

    /// The value of a key. Every key of an unknown value is that unknown value, so that nothing
    /// inside it is taken for absent.
    pub fn get(&self, key: &str) -> Option<&Item> {
        if self.known().is_err() {
            return Some(self);
        }
        self.entries()
            .iter()
            .rfind(|(name, _)| name == key)
            .map(|(_, item)| item)
    }

    /// The value at a path of keys, such as `Properties/MinSize`.
    pub fn at(&self, path: &str) -> Option<&Item> {
        path.split('/').try_fold(self, Item::get)
    }

    pub fn text(&self) -> Option<&Text> {
        match &self.shape {
            Shape::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The text as a report shows it. A list or a mapping has none.
    pub fn as_str(&self) -> &str {
        self.text().map_or("", Text::as_str)
    }

    /// The text, unless a part of it is unknown.
    pub fn known(&self) -> Result<&str, Unknown> {
        let text = self.text().map_or(Ok(""), Text::known);
        text.map(str::trim).map_err(|source| source.at(self.line))
    }

    /// The name that the whole value refers to, as the result of a `Ref` does.
    pub fn reference(&self) -> Option<&str> {
        self.text()?.reference()
    }

    /// Whether both are the same text, or the same reference.
    pub fn is_same_as(&self, other: &Item) -> bool {
        let is_named = |item: &Item| {
            let mut sources = item.text().into_iter().flat_map(Text::unknowns);
            sources.all(|source| matches!(source, Source::Reference(_)))
        };
        self.as_str() == other.as_str() && is_named(self) && is_named(other)
    }

    /// A whole number. Text that is none counts as unknown.
    pub fn number(&self) -> Result<usize, Unknown> {
        let unknown = |_| Source::other("a value that is no whole number").at(self.line);
        self.known()?.parse().map_err(unknown)
    }

    pub fn is_true(&self) -> Result<bool, Unknown> {
        let text = self.known()?;
        Ok(["true", "yes", "on"]
            .iter()
            .any(|word| text.eq_ignore_ascii_case(word)))
    }

    pub fn items(&self) -> &[Item] {
        match &self.shape {
            Shape::List(items) => items,
            _ => &[],
        }
    }

    pub fn entries(&self) -> &[(String, Item)] {
        match &self.shape {
            Shape::Map(entries) => entries,
            _ => &[],
        }
    }

    /// Calls `visit` for each unknown value inside it.
    pub fn for_each_unknown(&self, visit: &mut dyn FnMut(&Source)) {
        self.text()
            .into_iter()
            .flat_map(Text::unknowns)
            .for_each(&mut *visit);
        let values = self.entries().iter().map(|(_, value)| value);
        for item in self.items().iter().chain(values) {
            item.for_each_unknown(visit);
        }
    }
}

pub fn is_on(switch: Option<&Item>) -> Result<bool, Unknown> {
    switch.map_or(Ok(false), Item::is_true)
}
