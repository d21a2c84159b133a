//! A template as it is written, in JSON or in YAML.

use host::yaml::{self, Entry, MAX_BYTES, Node, Value, YamlError};

use crate::json;

/// The tree of a template, with short tags such as `!Ref` spelt out as mappings.
pub struct Document {
    root: Node,
}

impl Document {
    /// As for CloudFormation, a text that starts with a brace is JSON.
    pub fn parse(text: &str) -> Result<Document, YamlError> {
        let start = text.trim_start();
        let parsed = if start.starts_with("//") {
            return Err(starts_with("a // comment"));
        } else if start.starts_with("```") {
            return Err(starts_with("a Markdown fence"));
        } else if !start.starts_with('{') {
            yaml::parse_single(text)
        } else if text.len() > MAX_BYTES {
            return Err(YamlError::TooLarge);
        } else {
            json::parse(text)
        };
        let mut root = parsed.map_err(|error| with_hint(error, text))?;
        spell_out_tags(&mut root);
        if root
            .get("Resources")
            .is_none_or(|resources| resources.entries().is_empty())
        {
            let cause = "it has no Resources, so it is no CloudFormation template".into();
            return Err(YamlError::Syntax {
                line: root.line,
                cause,
            });
        }
        Ok(Document { root })
    }

    /// A top-level section, such as `Parameters`.
    pub fn section(&self, name: &str) -> Option<&Node> {
        self.root.get(name)
    }

    pub fn entries(&self, section: &str) -> &[Entry] {
        self.section(section).map_or(&[], Node::entries)
    }

    /// Other formats have a section `Resources` too, such as CodeDeploy's, which is a list.
    pub fn has_aws_resource(&self) -> bool {
        let is_resource = |entry: &Entry| {
            let kind = entry.value.get("Type").and_then(Node::text);
            kind.is_some_and(|kind| kind.contains("::")) || entry.key.starts_with("Fn::")
        };
        self.entries("Resources").iter().any(is_resource)
    }

    pub fn parameter_names(&self) -> impl Iterator<Item = &str> {
        self.entries("Parameters")
            .iter()
            .map(|entry| entry.key.as_str())
    }
}

fn starts_with(what: &str) -> YamlError {
    let cause = format!("it starts with {what}, which neither JSON nor YAML has");
    YamlError::Syntax { line: 1, cause }
}

/// A copy from a web page can bring no-break spaces, which no editor shows. The parser stumbles on
/// that line or on the next.
fn with_hint(error: YamlError, text: &str) -> YamlError {
    let YamlError::Syntax { line, cause } = &error else {
        return error;
    };
    let mut near = text.lines().zip(1..).skip(line.saturating_sub(2)).take(2);
    match near.find(|(text, _)| text.contains('\u{a0}')) {
        Some((_, line)) => YamlError::Syntax {
            line,
            cause: format!(
                "{cause}; this line has a no-break space (U+00A0), where a plain one may belong"
            ),
        },
        None => error,
    }
}

fn spell_out_tags(node: &mut Node) {
    match &mut node.value {
        Value::List(items) => items.iter_mut().for_each(spell_out_tags),
        Value::Map(entries) => entries
            .iter_mut()
            .for_each(|entry| spell_out_tags(&mut entry.value)),
        _ => {}
    }
    let Some(tag) = node.tag.take() else { return };
    let key = match tag.as_str() {
        "Ref" | "Condition" => tag,
        _ => format!("Fn::{tag}"),
    };
    let line = node.line;
    let value = Node {
        line,
        tag: None,
        value: std::mem::replace(&mut node.value, Value::Null),
    };
    node.value = Value::Map(vec![Entry { key, line, value }]);
}
