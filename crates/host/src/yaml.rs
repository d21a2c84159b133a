//! Reads YAML into a tree whose nodes know their lines, within limits on size and nesting.
//!
//! Scalars stay text: whether `007` is a number is for the reader of that key to say.

use std::collections::HashMap;

use yaml_rust2::parser::{Event, Parser, Tag};
use yaml_rust2::scanner::TScalarStyle;

/// The largest document in bytes. CloudFormation's own limit for a template is 1 MB.
pub const MAX_BYTES: usize = 1024 * 1024;
/// How deep lists and mappings may nest.
pub const MAX_DEPTH: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// Where the value starts, counted from 1. For a block of text, that is its first line.
    pub line: usize,
    /// A local tag without its `!`, such as `Ref`.
    pub tag: Option<String>,
    pub value: Value,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    /// Nothing, `~` or `null`, without quotes.
    Null,
    Text(String),
    /// Text written with `|`, each of whose lines is a line of the file.
    Block(String),
    List(Vec<Node>),
    Map(Vec<Entry>),
}

/// One key of a mapping.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub key: String,
    /// The line of the key.
    pub line: usize,
    pub value: Node,
}

impl Node {
    /// The entry of a mapping. Of a repeated key, the last one counts.
    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.entries().iter().rfind(|entry| entry.key == key)
    }

    /// The value of a mapping's key.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.entry(key).map(|entry| &entry.value)
    }

    /// The text of a scalar that is not null.
    pub fn text(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) | Value::Block(text) => Some(text),
            _ => None,
        }
    }

    /// The items of a list. Any other node has none.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            _ => &[],
        }
    }

    /// The entries of a mapping. Any other node has none.
    pub fn entries(&self) -> &[Entry] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    fn children(&self) -> impl Iterator<Item = &Node> {
        let values = self.entries().iter().map(|entry| &entry.value);
        self.items().iter().chain(values)
    }

    /// About the bytes that a copy takes.
    fn size(&self) -> usize {
        let keys: usize = self.entries().iter().map(|entry| entry.key.len()).sum();
        let children: usize = self.children().map(Node::size).sum();
        size_of::<Node>() + self.text().map_or(0, str::len) + keys + children
    }

    fn depth(&self) -> usize {
        let below = self.children().map(|child| child.depth() + 1);
        below.max().unwrap_or(0)
    }
}

/// Why a text cannot be read. It never quotes the text, which may hold secrets.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{}", self.line().map(|line| format!("line {line}: ")).unwrap_or_default(), self.cause())]
pub enum YamlError {
    Empty,
    TooLarge,
    TooDeep {
        line: usize,
    },
    /// Aliases would multiply the document.
    TooManyCopies {
        line: usize,
    },
    Syntax {
        line: usize,
        cause: String,
    },
}

impl YamlError {
    /// The line at fault, if the error has one.
    pub fn line(&self) -> Option<usize> {
        match self {
            YamlError::Empty | YamlError::TooLarge => None,
            YamlError::TooDeep { line }
            | YamlError::TooManyCopies { line }
            | YamlError::Syntax { line, .. } => Some(*line),
        }
    }

    /// The message without its line, for a caller that writes `FILE:LINE`.
    pub fn cause(&self) -> String {
        match self {
            YamlError::Empty => "it is empty".into(),
            YamlError::TooLarge => {
                format!("it is larger than the limit of {} KiB", MAX_BYTES / 1024)
            }
            YamlError::TooDeep { .. } => format!("it nests deeper than {MAX_DEPTH} levels"),
            YamlError::TooManyCopies { .. } => "its aliases copy too much of it".into(),
            YamlError::Syntax { cause, .. } => cause.clone(),
        }
    }
}

/// Reads the first document of `text`. Aliases and merge keys (`<<`) are spelt out.
pub fn parse(text: &str) -> Result<Node, YamlError> {
    Reader::new(text)?.node(0)?.ok_or(YamlError::Empty)
}

/// Like `parse`, but a second document is an error unless it is empty.
pub fn parse_single(text: &str) -> Result<Node, YamlError> {
    let mut reader = Reader::new(text)?;
    let root = reader.node(0)?.ok_or(YamlError::Empty)?;
    loop {
        let _document_end = reader.event()?;
        match reader.node(0)? {
            None => return Ok(root),
            Some(next) if next.value == Value::Null => {}
            Some(next) => return Err(syntax(next.line, "a second YAML document starts here")),
        }
    }
}

struct Reader<'a> {
    parser: Parser<std::str::Chars<'a>>,
    anchors: HashMap<usize, Node>,
    /// The bytes that anchors and aliases have copied so far.
    copied: usize,
}

impl<'a> Reader<'a> {
    fn new(text: &'a str) -> Result<Self, YamlError> {
        if text.len() > MAX_BYTES {
            return Err(YamlError::TooLarge);
        }
        Ok(Reader {
            parser: Parser::new_from_str(text),
            anchors: HashMap::new(),
            copied: 0,
        })
    }

    /// The next node, or `None` at the end of the list, mapping or stream that is open.
    fn node(&mut self, depth: usize) -> Result<Option<Node>, YamlError> {
        let (event, line) = self.event()?;
        let (value, anchor, tag) = match event {
            Event::SequenceStart(..) | Event::MappingStart(..) if depth >= MAX_DEPTH => {
                return Err(YamlError::TooDeep { line });
            }
            Event::SequenceStart(anchor, tag) => (self.list(depth + 1)?, anchor, tag),
            Event::MappingStart(anchor, tag) => (self.mapping(depth + 1)?, anchor, tag),
            Event::Scalar(text, style, anchor, tag) => (scalar(text, style), anchor, tag),
            Event::Alias(anchor) => return self.alias(anchor, line, depth).map(Some),
            _ => return Ok(None),
        };
        let tag = tag.and_then(|Tag { handle, suffix }| (handle == "!").then_some(suffix));
        let node = Node { line, tag, value };
        if anchor != 0 {
            self.count_copy(&node, line)?;
            self.anchors.insert(anchor, node.clone());
        }
        Ok(Some(node))
    }

    fn event(&mut self) -> Result<(Event, usize), YamlError> {
        loop {
            match self.parser.next_token() {
                Ok((Event::StreamStart | Event::DocumentStart, _)) => {}
                Ok((event, marker)) => return Ok((event, marker.line())),
                // The scanner reads ahead through brackets, and meets its own limit before ours.
                Err(error) if error.info() == "recursion limit exceeded" => {
                    let line = error.marker().line();
                    return Err(YamlError::TooDeep { line });
                }
                Err(error) => return Err(syntax(error.marker().line(), error.info())),
            }
        }
    }

    fn list(&mut self, depth: usize) -> Result<Value, YamlError> {
        let items = std::iter::from_fn(|| self.node(depth).transpose());
        items.collect::<Result<_, _>>().map(Value::List)
    }

    fn mapping(&mut self, depth: usize) -> Result<Value, YamlError> {
        let (mut merged, mut entries) = (Vec::new(), Vec::new());
        while let Some(key) = self.node(depth)? {
            let line = key.line;
            let value = self.node(depth)?;
            let value = value.ok_or_else(|| syntax(line, "a key has no value"))?;
            match key.text() {
                Some("<<") => {
                    let sources = value.items().iter().rev().chain([&value]);
                    merged.extend(sources.flat_map(Node::entries).cloned());
                }
                Some(key) => entries.push(Entry {
                    key: key.to_owned(),
                    line,
                    value,
                }),
                None => {}
            }
        }
        merged.extend(entries);
        Ok(Value::Map(merged))
    }

    fn alias(&mut self, anchor: usize, line: usize, depth: usize) -> Result<Node, YamlError> {
        let node = self.anchors.get(&anchor).cloned();
        let node = node.ok_or_else(|| syntax(line, "an alias stands inside its own anchor"))?;
        if depth + node.depth() > MAX_DEPTH {
            return Err(YamlError::TooDeep { line });
        }
        self.count_copy(&node, line)?;
        Ok(node)
    }

    fn count_copy(&mut self, node: &Node, line: usize) -> Result<(), YamlError> {
        self.copied += node.size();
        if self.copied > 8 * MAX_BYTES {
            return Err(YamlError::TooManyCopies { line });
        }
        Ok(())
    }
}

fn syntax(line: usize, cause: &str) -> YamlError {
    let cause = cause.to_owned();
    YamlError::Syntax { line, cause }
}

fn scalar(text: String, style: TScalarStyle) -> Value {
    match (style, text.as_str()) {
        (TScalarStyle::Plain, "" | "~" | "null" | "Null" | "NULL") => Value::Null,
        (TScalarStyle::Literal, _) => Value::Block(text),
        _ => Value::Text(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_know_their_lines_and_tags() {
        let root = parse("# A comment.\na: !Ref b\nc: |\n  d\n  e\nf:\n").unwrap();
        let (a, c) = (root.get("a").unwrap(), root.get("c").unwrap());
        assert_eq!((a.line, a.tag.as_deref()), (2, Some("Ref")));
        assert_eq!((c.line, c.text()), (4, Some("d\ne\n")));
        assert_eq!(root.get("f").unwrap().value, Value::Null);
    }

    #[test]
    fn aliases_and_merge_keys_are_spelt_out() {
        let root = parse("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}").unwrap();
        let text = |key| root.get("b")?.get(key)?.text();
        assert_eq!((text("x"), text("y")), (Some("1"), Some("3")));
    }

    #[test]
    fn what_is_past_a_limit_is_refused() {
        for depth in [MAX_DEPTH + 1, 100_000] {
            let text = "[".repeat(depth) + &"]".repeat(depth);
            assert_eq!(parse(&text), Err(YamlError::TooDeep { line: 1 }));
        }
        assert_eq!(parse(&"#".repeat(MAX_BYTES + 1)), Err(YamlError::TooLarge));
        assert_eq!(parse("# Nothing.\n"), Err(YamlError::Empty));
        let levels = (1..40).map(|n| format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
        let text = format!("a0: &a0 x\n{}", levels.collect::<String>());
        assert!(matches!(parse(&text), Err(YamlError::TooManyCopies { .. })));
    }
}
