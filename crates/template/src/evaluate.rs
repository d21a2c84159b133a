//! Computes a template's functions from its parameters, conditions and mappings.
//!
//! What only a deploy can know, such as a resource's id, becomes a mark. It is never guessed.

use std::collections::HashMap;

use host::yaml::{Entry, MAX_BYTES, Node, Value};

use crate::document::Document;
use crate::item::{Item, Shape};
use crate::text::{Text, mark, mark_hiding_signal, names_sender, unknown_in};

/// How many bytes the functions may make in all, since `Fn::Sub` and `Fn::Join` can multiply text.
pub const BUDGET: usize = 16 * MAX_BYTES;
/// How deep values may nest, counting those that conditions and mappings lead to.
const MAX_DEPTH: usize = 160;

/// The values of a template's parameters.
#[derive(Clone, Default)]
pub struct Parameters {
    /// Pseudo parameters such as `AWS::Region` may be among them.
    pub values: HashMap<String, String>,
    /// False for a deployed stack, whose values need not be the defaults.
    pub use_defaults: bool,
    /// Whether `NoEcho` parameters count as unknown, as they are on an instance.
    pub hides_no_echo: bool,
}

impl Parameters {
    /// Those of a deployed stack in this region.
    pub fn of_stack(values: Vec<(String, String)>, region: Option<&str>) -> Parameters {
        let region = region.map(|region| ("AWS::Region".into(), region.into()));
        Parameters {
            values: values.into_iter().chain(region).collect(),
            ..Parameters::default()
        }
    }
}

/// A condition's value, or the name of the unknown value that it depends on.
type Truth = Result<bool, String>;

pub struct Evaluator<'a> {
    parameters: &'a Parameters,
    declarations: HashMap<&'a str, &'a Node>,
    conditions: HashMap<&'a str, &'a Node>,
    mappings: HashMap<&'a str, &'a Node>,
    /// `None` while the condition is being evaluated.
    truths: HashMap<String, Option<Truth>>,
    /// A condition that depends on itself.
    pub circular: Option<String>,
    depth: usize,
    spent: usize,
}

/// The name and the argument of the function that a node calls.
fn function(node: &Node) -> Option<(&str, &Node)> {
    match node.entries() {
        [Entry { key, value, .. }] if key == "Ref" || key.starts_with("Fn::") => Some((key, value)),
        _ => None,
    }
}

impl<'a> Evaluator<'a> {
    pub fn new(document: &'a Document, parameters: &'a Parameters) -> Self {
        let index = |section| {
            document
                .entries(section)
                .iter()
                .map(|entry| (entry.key.as_str(), &entry.value))
                .collect()
        };
        Evaluator {
            parameters,
            declarations: index("Parameters"),
            conditions: index("Conditions"),
            mappings: index("Mappings"),
            truths: HashMap::new(),
            circular: None,
            depth: 0,
            spent: 0,
        }
    }

    /// Whether the results are cut short, and so are of no use.
    pub fn is_over_budget(&self) -> bool {
        self.spent > BUDGET
    }

    /// `None` for `AWS::NoValue` and for null.
    pub fn item(&mut self, node: &Node) -> Option<Item> {
        if self.depth > MAX_DEPTH || self.is_over_budget() {
            return Some(Item::unknown(
                node.line,
                "a-definition-that-is-circular-or-too-deep",
            ));
        }
        self.depth += 1;
        let item = match function(node) {
            Some((name, argument)) => self.call(name, argument),
            None => self.literal(node),
        };
        self.depth -= 1;
        self.spent += 16 + item.as_ref().map_or(0, |item| item.as_str().len());
        item
    }

    fn literal(&mut self, node: &Node) -> Option<Item> {
        let line = node.line;
        let shape = match &node.value {
            Value::Null => return None,
            Value::Text(text) => Shape::Text(Text::at(line, &mark_dynamic_references(text))),
            Value::Block(text) => {
                Shape::Text(Text::with_lines(&mark_dynamic_references(text), |index| {
                    line + index
                }))
            }
            Value::List(items) => {
                Shape::List(items.iter().filter_map(|item| self.item(item)).collect())
            }
            Value::Map(_) if node.get("Fn::Transform").is_some() => {
                return Some(Item::unknown(line, "Fn::Transform"));
            }
            Value::Map(entries) => {
                let evaluate = |entry: &Entry| {
                    Some((
                        entry.key.clone(),
                        Item {
                            line: entry.line,
                            ..self.item(&entry.value)?
                        },
                    ))
                };
                Shape::Map(entries.iter().filter_map(evaluate).collect())
            }
        };
        Some(Item { line, shape })
    }

    fn call(&mut self, name: &str, argument: &Node) -> Option<Item> {
        let line = argument.line;
        let result = match (name, argument.items()) {
            ("Ref", _) if argument.text() == Some("AWS::NoValue") => return None,
            ("Ref", _) => self.known(argument).map(|name| self.reference(&name, line)),
            ("Fn::If", [condition, yes, no]) => return self.choose(condition, yes, no),
            // What is encoded is what the instance runs.
            ("Fn::Base64", _) => {
                let mut item = self.item(argument)?;
                if let Shape::Text(text) = &mut item.shape {
                    text.is_encoded = true;
                }
                Ok(item)
            }
            ("Fn::Sub", []) => self.substitute(argument, &[]),
            ("Fn::Sub", [pattern, variables]) => self.substitute(pattern, variables.entries()),
            ("Fn::Join", [separator, list]) => self.join(separator, list),
            ("Fn::Split", [separator, text]) => self.split(separator, text),
            ("Fn::Select", [index, list]) => self.select(index, list),
            ("Fn::Length", _) => self
                .list(argument)
                .map(|items| Item::text_at(line, &items.len().to_string())),
            ("Fn::FindInMap", [map, first, second, options @ ..]) => {
                match self.find_in_map([map, first, second], options.first()) {
                    Ok(found) => return found,
                    Err(unknown) => Err(unknown),
                }
            }
            ("Fn::GetAtt", [resource, attribute]) => Err(format!(
                "{}.{}",
                resource.text().unwrap_or_default(),
                attribute.text().unwrap_or_default()
            )),
            ("Fn::GetAtt", _) => Err(argument.text().unwrap_or(name).into()),
            _ => Err(name.into()),
        };
        Some(result.unwrap_or_else(|unknown| Item::unknown(line, &unknown)))
    }

    /// A node's text, or the name of the unknown value in it.
    fn known(&mut self, node: &Node) -> Result<String, String> {
        let item = self.item(node);
        let text = item.as_ref().map_or("", Item::as_str);
        unknown_in(text).map_or_else(|| Ok(text.into()), |name| Err(name.into()))
    }

    fn list(&mut self, node: &Node) -> Result<Vec<Item>, String> {
        match self.item(node).map(|item| item.shape) {
            Some(Shape::List(items)) => Ok(items),
            Some(Shape::Text(text)) => Err(unknown_in(text.as_str()).unwrap_or("a-list").into()),
            _ => Err("a-list".into()),
        }
    }

    fn reference(&mut self, name: &str, line: usize) -> Item {
        let field = |key| self.declarations.get(name)?.get(key)?.text();
        let kind = field("Type").unwrap_or_default();
        // The default of such a parameter is a name in Systems Manager, and not the value.
        let is_indirect = kind.starts_with("AWS::SSM::Parameter::Value");
        let is_hidden = self.parameters.hides_no_echo
            && field("NoEcho").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let default = if self.parameters.use_defaults && !is_indirect {
            field("Default")
        } else {
            None
        };
        let Some(value) = self
            .parameters
            .values
            .get(name)
            .map(String::as_str)
            .or(default)
            .filter(|_| !is_hidden)
        else {
            return Item::unknown(line, name);
        };
        self.spent += value.len();
        let value = mark_dynamic_references(value);
        if !kind.contains("List") {
            return Item::text_at(line, &value);
        }
        self.items_of(value.split(',').map(str::trim), line)
    }

    fn items_of<'t>(&mut self, texts: impl Iterator<Item = &'t str>, line: usize) -> Item {
        let items: Vec<_> = texts.map(|text| Item::text_at(line, text)).collect();
        self.spent += items.len() * size_of::<Item>();
        Item {
            line,
            shape: Shape::List(items),
        }
    }

    fn choose(&mut self, condition: &Node, yes: &Node, no: &Node) -> Option<Item> {
        let unknown = match self.condition(condition.text().unwrap_or_default()) {
            Ok(holds) => return self.item(if holds { yes } else { no }),
            Err(unknown) => unknown,
        };
        let mut branches = [yes, no].into_iter().filter_map(|branch| self.item(branch));
        let hides_signal = branches.any(|branch| {
            branch.any_text(&|text| names_sender(text) || crate::text::hides_signal(text))
        });
        let text = if hides_signal {
            mark_hiding_signal(&unknown)
        } else {
            mark(&unknown)
        };
        Some(Item::text_at(condition.line, &text))
    }

    /// The value of the condition with this name.
    pub fn condition(&mut self, name: &str) -> Truth {
        match self.truths.get(name) {
            Some(Some(truth)) => return truth.clone(),
            Some(None) => {
                self.circular = Some(name.into());
                return Err(name.into());
            }
            None => self.truths.insert(name.into(), None),
        };
        let definition = self.conditions.get(name).copied();
        let truth = definition.map_or_else(|| Err(name.into()), |node| self.truth(node));
        self.truths.insert(name.into(), Some(truth.clone()));
        truth
    }

    fn truth(&mut self, node: &Node) -> Truth {
        if self.depth > MAX_DEPTH {
            return Err("a-definition-that-is-circular-or-too-deep".into());
        }
        self.depth += 1;
        let call = function(node).map(|(name, argument)| (name, argument.items()));
        let truth = match (call, node.get("Condition").and_then(Node::text)) {
            (_, Some(name)) => self.condition(name),
            (Some(("Fn::Equals", [left, right])), _) => self
                .known(left)
                .and_then(|left| Ok(are_equal(&left, &self.known(right)?))),
            (Some(("Fn::Not", [inner])), _) => self.truth(inner).map(|holds| !holds),
            (Some(("Fn::And", parts)), _) => self.decided_by(false, parts),
            (Some(("Fn::Or", parts)), _) => self.decided_by(true, parts),
            _ => self
                .known(node)
                .map(|text| text.eq_ignore_ascii_case("true")),
        };
        self.depth -= 1;
        truth
    }

    /// One part with the `deciding` value settles the whole, even if others are unknown.
    fn decided_by(&mut self, deciding: bool, parts: &[Node]) -> Truth {
        let mut whole = Ok(!deciding);
        for part in parts {
            match self.truth(part) {
                Ok(value) if value != deciding => {}
                _ if whole == Ok(deciding) => {}
                other => whole = other,
            }
        }
        whole
    }

    fn substitute(&mut self, pattern: &Node, variables: &[Entry]) -> Result<Item, String> {
        let evaluate = |entry: &Entry| Some((entry.key.clone(), self.item(&entry.value)?));
        let variables: HashMap<_, _> = variables.iter().filter_map(evaluate).collect();
        let source = self
            .item(pattern)
            .and_then(|item| item.text().cloned())
            .ok_or("Fn::Sub")?;
        let mut result = Text::default();
        for (text, line) in source.lines() {
            let mut parts = text.split("${");
            result.push(&Text::at(line, parts.next().unwrap_or_default()));
            for part in parts {
                let (name, rest) = match part.split_once('}') {
                    Some((name, rest)) if !name.starts_with('!') => (name.trim(), rest),
                    _ => {
                        result.push(&Text::at(
                            line,
                            &format!("${{{}", part.strip_prefix('!').unwrap_or(part)),
                        ));
                        continue;
                    }
                };
                let value = variables
                    .get(name)
                    .cloned()
                    .unwrap_or_else(|| self.reference(name, line));
                self.append(&mut result, &value)?;
                result.push(&Text::at(line, rest));
            }
        }
        Ok(Item {
            line: pattern.line,
            shape: Shape::Text(result),
        })
    }

    fn join(&mut self, separator: &Node, list: &Node) -> Result<Item, String> {
        let (separator, mut result) = (self.known(separator)?, Text::default());
        for (index, item) in self.list(list)?.iter().enumerate() {
            if index > 0 {
                self.append(&mut result, &Item::text_at(item.line, &separator))?;
            }
            self.append(&mut result, item)?;
        }
        Ok(Item {
            line: list.line,
            shape: Shape::Text(result),
        })
    }

    fn append(&mut self, result: &mut Text, item: &Item) -> Result<(), String> {
        self.spent += item.as_str().len();
        match item.text() {
            Some(text) if !self.is_over_budget() => result.push(text),
            _ => return Err("a-text".into()),
        }
        Ok(())
    }

    fn split(&mut self, separator: &Node, text: &Node) -> Result<Item, String> {
        let (separator, whole) = (self.known(separator)?, self.known(text)?);
        Ok(self.items_of(whole.split(&separator), text.line))
    }

    fn select(&mut self, index: &Node, list: &Node) -> Result<Item, String> {
        let index: usize = self.known(index)?.parse().map_err(|_| "Fn::Select")?;
        Ok(self
            .list(list)?
            .into_iter()
            .nth(index)
            .ok_or("Fn::Select")?)
    }

    fn find_in_map(
        &mut self,
        [map, first, second]: [&Node; 3],
        options: Option<&Node>,
    ) -> Result<Option<Item>, String> {
        let (map, first, second) = (self.known(map)?, self.known(first)?, self.known(second)?);
        let found = self
            .mappings
            .get(map.as_str())
            .copied()
            .and_then(|map| map.get(&first)?.get(&second));
        let found = found.or_else(|| options?.get("DefaultValue"));
        Ok(self.item(found.ok_or_else(|| format!("{map}.{first}.{second}"))?))
    }
}

/// YAML's `True` and `true` are the same value, but our reader keeps both as text.
fn are_equal(left: &str, right: &str) -> bool {
    let is_boolean = ["true", "false"]
        .iter()
        .any(|word| left.eq_ignore_ascii_case(word));
    left == right || (is_boolean && left.eq_ignore_ascii_case(right))
}

/// `{{resolve:...}}` is looked up during the deploy.
fn mark_dynamic_references(text: &str) -> String {
    let mut parts = text.split("{{resolve:");
    let mut marked = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        marked += &mark("a-dynamic-reference");
        marked += part.split_once("}}").map_or(part, |(_, rest)| rest);
    }
    marked
}
