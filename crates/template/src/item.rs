//! A template's values after their functions are computed.

use crate::text::{Text, mark, unknown_in};

#[derive(Clone, Debug)]
pub struct Item {
    /// The line of its key, or of the value itself in a list.
    pub line: usize,
    pub shape: Shape,
}

#[derive(Clone, Debug)]
pub enum Shape {
    /// Also any value that is not known, whatever its real shape: that is a text with a mark.
    Text(Text),
    List(Vec<Item>),
    Map(Vec<(String, Item)>),
}

/// Why a value cannot be judged.
#[derive(Clone, Debug)]
pub struct Unknown {
    pub line: usize,
    /// The parameter, resource or function that it depends on.
    pub name: String,
}

impl Item {
    pub fn text_at(line: usize, text: &str) -> Item {
        Item {
            line,
            shape: Shape::Text(Text::at(line, text)),
        }
    }

    pub fn unknown(line: usize, name: &str) -> Item {
        Item::text_at(line, &mark(name))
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

    /// The text with its marks. A list or a mapping has none.
    pub fn as_str(&self) -> &str {
        self.text().map_or("", Text::as_str)
    }

    /// The text, unless a part of it is unknown.
    pub fn known(&self) -> Result<&str, Unknown> {
        match unknown_in(self.as_str()) {
            Some(name) => Err(Unknown {
                line: self.line,
                name: name.into(),
            }),
            None => Ok(self.as_str().trim()),
        }
    }

    /// A whole number. Text that is none counts as unknown.
    pub fn number(&self) -> Result<usize, Unknown> {
        let unknown = |_| Unknown {
            line: self.line,
            name: "a value that is no whole number".into(),
        };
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

    /// Whether any text inside it passes `test`.
    pub fn any_text(&self, test: &dyn Fn(&str) -> bool) -> bool {
        let values = self.entries().iter().map(|(_, value)| value);
        test(self.as_str())
            || self
                .items()
                .iter()
                .chain(values)
                .any(|item| item.any_text(test))
    }
}

pub fn is_on(switch: Option<&Item>) -> Result<bool, Unknown> {
    switch.map_or(Ok(false), Item::is_true)
}
