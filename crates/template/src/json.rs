//! Reads JSON into the tree that YAML is read into, with lines and within the same depth.

use std::cell::Cell;
use std::{fmt, io};

use host::yaml::{Entry, MAX_DEPTH, Node, Value, YamlError};
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

pub fn parse(text: &str) -> Result<Node, YamlError> {
    let (line, is_too_deep) = (Cell::new(1), Cell::new(false));
    let counter = LineCounter {
        rest: text.as_bytes(),
        line: &line,
        is_after_line_break: false,
    };
    let mut json = serde_json::Deserializer::from_reader(counter);
    let root = NodeReader {
        line: &line,
        depth: 0,
        is_too_deep: &is_too_deep,
    }
    .deserialize(&mut json);
    root.and_then(|root| json.end().map(|()| root))
        .map_err(|error| {
            let (line, message) = (error.line(), error.to_string());
            if is_too_deep.get() {
                return YamlError::TooDeep { line };
            }
            let cause = message.split(" at line ").next().unwrap_or_default();
            YamlError::Syntax {
                line,
                cause: format!("it is not valid JSON: {cause}"),
            }
        })
}

/// Hands out one byte at a time, so that `line` is always that of the last byte read.
struct LineCounter<'a> {
    rest: &'a [u8],
    line: &'a Cell<usize>,
    is_after_line_break: bool,
}

impl io::Read for LineCounter<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (Some((byte, rest)), Some(slot)) = (self.rest.split_first(), buffer.first_mut()) else {
            return Ok(0);
        };
        self.line
            .set(self.line.get() + usize::from(self.is_after_line_break));
        (*slot, self.rest, self.is_after_line_break) = (*byte, rest, *byte == b'\n');
        Ok(1)
    }
}

#[derive(Clone, Copy)]
struct NodeReader<'a> {
    line: &'a Cell<usize>,
    depth: usize,
    is_too_deep: &'a Cell<bool>,
}

impl NodeReader<'_> {
    fn node(self, value: Value) -> Node {
        Node {
            line: self.line.get(),
            tag: None,
            value,
        }
    }

    fn scalar<E>(self, value: impl ToString) -> Result<Node, E> {
        Ok(self.node(Value::Text(value.to_string())))
    }

    fn deeper<E: Error>(self) -> Result<Self, E> {
        if self.depth >= MAX_DEPTH {
            self.is_too_deep.set(true);
            return Err(E::custom("too deep"));
        }
        Ok(NodeReader {
            depth: self.depth + 1,
            ..self
        })
    }
}

impl<'de> DeserializeSeed<'de> for NodeReader<'_> {
    type Value = Node;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for NodeReader<'_> {
    type Value = Node;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Node, E> {
        Ok(self.node(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Node, E> {
        self.scalar(value)
    }

    fn visit_i64<E>(self, value: i64) -> Result<Node, E> {
        self.scalar(value)
    }

    fn visit_u64<E>(self, value: u64) -> Result<Node, E> {
        self.scalar(value)
    }

    fn visit_f64<E>(self, value: f64) -> Result<Node, E> {
        self.scalar(value)
    }

    fn visit_str<E>(self, value: &str) -> Result<Node, E> {
        self.scalar(value)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        let (line, inner, mut items) = (self.line.get(), self.deeper()?, Vec::new());
        while let Some(item) = list.next_element_seed(inner)? {
            items.push(item);
        }
        Ok(Node {
            line,
            ..self.node(Value::List(items))
        })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let (line, inner, mut entries) = (self.line.get(), self.deeper()?, Vec::new());
        while let Some(key) = map.next_key()? {
            let line = self.line.get();
            entries.push(Entry {
                key,
                line,
                value: map.next_value_seed(inner)?,
            });
        }
        Ok(Node {
            line,
            ..self.node(Value::Map(entries))
        })
    }
}
