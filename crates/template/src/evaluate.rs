//! Computes a template's functions from its parameters, conditions and mappings.
//!
//! What only a deploy can know, such as a resource's id, stays unknown. It is never guessed.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use host::yaml::{Entry, MAX_BYTES, Node, Value};

use crate::document::Document;
use crate::item::{Item, Shape};
use crate::text::{Source, Text};

/// How much memory the values may take in all, since `Fn::Sub` and `Fn::Join` can multiply text.
pub const BUDGET: usize = 64 * MAX_BYTES;
/// How deep values may nest, counting those that conditions and mappings lead to.
const MAX_DEPTH: usize = 160;
const TOO_DEEP: &str = "a definition that is circular or too deep";

/// The values of a template's parameters.
#[derive(Clone, Default)]
pub struct Parameters {
    /// Pseudo parameters such as `AWS::Region` may be among them.
    pub values: HashMap<String, String>,
    /// False for a deployed stack, whose values need not be the defaults.
    pub use_defaults: bool,
    /// Those whose default does not apply, since an update keeps their value in the deployed stack.
    pub kept: HashSet<String>,
    /// Whether `NoEcho` parameters count as unknown, as they are on an instance.
    pub hides_no_echo: bool,
    /// Values for conditions that the parameters do not settle.
    pub assumed: HashMap<String, bool>,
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

/// A value, or the unknown one that it depends on.
type Known<T> = Result<T, Source>;

pub struct Evaluator<'a> {
    parameters: &'a Parameters,
    declarations: HashMap<&'a str, &'a Node>,
    conditions: HashMap<&'a str, &'a Node>,
    /// By the mapping's name and both keys.
    mappings: HashMap<[&'a str; 3], &'a Node>,
    /// `None` while the condition is being evaluated.
    results: HashMap<String, Option<Known<bool>>>,
    /// A condition that depends on itself.
    pub circular: Option<String>,
    depth: usize,
    /// About the bytes that the values so far take.
    pub spent: usize,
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
        let mut mappings = HashMap::new();
        for map in document.entries("Mappings") {
            for row in map.value.entries() {
                // Each entry hashes all three keys.
                let is_short = |entry: &Entry| entry.key.len() <= 255;
                let values = row
                    .value
                    .entries()
                    .iter()
                    .filter(|_| is_short(map) && is_short(row));
                mappings
                    .extend(values.map(|it| ([map, row, it].map(|it| it.key.as_str()), &it.value)));
            }
        }
        Evaluator {
            parameters,
            declarations: index("Parameters"),
            conditions: index("Conditions"),
            mappings,
            results: HashMap::new(),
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
        self.spent += 16 * node.entries().len();
        if self.depth > MAX_DEPTH || self.is_over_budget() {
            return Some(Item::unknown(node.line, Source::other(TOO_DEEP)));
        }
        self.depth += 1;
        let item = match function(node) {
            Some((name, argument)) => self.call(name, argument),
            None => self.literal(node),
        };
        self.depth -= 1;
        self.spent += item
            .as_ref()
            .and_then(Item::text)
            .map_or(size_of::<Item>(), Text::size);
        item
    }

    fn literal(&mut self, node: &Node) -> Option<Item> {
        let line = node.line;
        let shape = match &node.value {
            Value::Null => return None,
            Value::Text(_) | Value::Block(_) => {
                Shape::Text(with_dynamic_references(as_written(node)))
            }
            Value::List(items) => {
                Shape::List(items.iter().filter_map(|item| self.item(item)).collect())
            }
            Value::Map(_) if node.get("Fn::Transform").is_some() => {
                return Some(Item::unknown(line, Source::other("Fn::Transform")));
            }
            Value::Map(entries) => {
                let evaluate = |entry: &Entry| {
                    self.spent += entry.key.len();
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
            ("Fn::GetAtt", [resource, attribute]) => Err(Source::reference(&format!(
                "{:.255}.{:.255}",
                resource.text().unwrap_or_default(),
                attribute.text().unwrap_or_default()
            ))),
            ("Fn::GetAtt", _) => Err(Source::reference(argument.text().unwrap_or(name))),
            _ => Err(Source::other(name)),
        };
        Some(result.unwrap_or_else(|unknown| Item::unknown(line, unknown)))
    }

    fn known(&mut self, node: &Node) -> Known<String> {
        let item = self.item(node);
        let text = item.as_ref().and_then(Item::text);
        text.map_or(Ok(""), Text::known).map(String::from)
    }

    fn list(&mut self, node: &Node) -> Known<Vec<Item>> {
        match self.item(node).map(|item| item.shape) {
            Some(Shape::List(items)) => Ok(items),
            Some(Shape::Text(text)) => text
                .known()
                .and(Err(Source::other("a value that is no list"))),
            _ => Err(Source::other("a value that is no list")),
        }
    }

    fn reference(&mut self, name: &str, line: usize) -> Item {
        let declaration = self.declarations.get(name).copied();
        self.spent += declaration.map_or(0, |it| 16 * it.entries().len());
        let field = |key| declaration?.get(key)?.text();
        let kind = field("Type").unwrap_or_default();
        // The default of such a parameter is a name in Systems Manager, and not the value.
        let is_indirect = kind.starts_with("AWS::SSM::Parameter::Value");
        let is_hidden = self.parameters.hides_no_echo
            && field("NoEcho").is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let default =
            if self.parameters.use_defaults && !is_indirect && !self.parameters.kept.contains(name)
            {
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
            return Item::unknown(line, Source::reference(name));
        };
        self.spent += value.len() + kind.len();
        if !kind.contains("List") || value.contains(RESOLVE) {
            return text_item(line, Text::at(line, value));
        }
        self.items_of(value.split(',').map(str::trim), line)
    }

    fn items_of<'t>(&mut self, texts: impl Iterator<Item = &'t str>, line: usize) -> Item {
        let within_budget = |text| {
            self.spent += 2 * size_of::<Item>();
            (!self.is_over_budget()).then(|| Item::text_at(line, text))
        };
        let items = texts.map_while(within_budget).collect();
        Item {
            line,
            shape: Shape::List(items),
        }
    }

    fn choose(&mut self, condition: &Node, yes: &Node, no: &Node) -> Option<Item> {
        let name = condition.text().unwrap_or_default();
        match self.condition(name) {
            Ok(holds) => self.item(if holds { yes } else { no }),
            Err(cause) => {
                // One word or another does not change what a script does.
                let is_word = |item: Option<Item>| {
                    let text = item.as_ref().and_then(Item::text);
                    text.is_some_and(|text| {
                        let has_structure = text.as_str().contains(char::is_whitespace)
                            || text.as_str().contains("cfn-");
                        !has_structure
                            && !text.as_str().is_empty()
                            && !text
                                .unknowns()
                                .any(|it| matches!(it, Source::Condition(..)))
                    })
                };
                if is_word(self.item(yes)) && is_word(self.item(no)) {
                    return Some(Item::unknown(condition.line, cause));
                }
                let source = Source::Condition(name.into(), Arc::new(cause));
                Some(Item::unknown(condition.line, source))
            }
        }
    }

    /// The value of the condition with this name.
    pub fn condition(&mut self, name: &str) -> Known<bool> {
        self.spent += name.len();
        match self.results.get(name) {
            Some(Some(result)) => return result.clone(),
            Some(None) => {
                self.circular = Some(name.into());
                return Err(Source::other(name));
            }
            None => self.results.insert(name.into(), None),
        };
        let definition = self.conditions.get(name).copied();
        let result = definition.map_or_else(|| Err(Source::other(name)), |node| self.holds(node));
        let result =
            result.or_else(|cause| self.parameters.assumed.get(name).copied().ok_or(cause));
        self.results.insert(name.into(), Some(result.clone()));
        result
    }

    fn holds(&mut self, node: &Node) -> Known<bool> {
        if self.depth > MAX_DEPTH {
            return Err(Source::other(TOO_DEEP));
        }
        self.depth += 1;
        let call = function(node).map(|(name, argument)| (name, argument.items()));
        let result = match (call, node.get("Condition").and_then(Node::text)) {
            (_, Some(name)) => self.condition(name),
            (Some(("Fn::Equals", [left, right])), _) => self
                .known(left)
                .and_then(|left| Ok(are_equal(&left, &self.known(right)?))),
            (Some(("Fn::Not", [inner])), _) => self.holds(inner).map(|holds| !holds),
            (Some(("Fn::And", parts)), _) => self.decided_by(false, parts),
            (Some(("Fn::Or", parts)), _) => self.decided_by(true, parts),
            _ => self
                .known(node)
                .map(|text| text.eq_ignore_ascii_case("true")),
        };
        self.depth -= 1;
        result
    }

    /// One part with the `deciding` value settles the whole, even if others are unknown.
    fn decided_by(&mut self, deciding: bool, parts: &[Node]) -> Known<bool> {
        let mut whole = Ok(!deciding);
        for part in parts {
            match self.holds(part) {
                Ok(value) if value != deciding => {}
                _ if whole == Ok(deciding) => {}
                other => whole = other,
            }
        }
        whole
    }

    fn substitute(&mut self, pattern: &Node, variables: &[Entry]) -> Known<Item> {
        let evaluate = |entry: &Entry| Some((entry.key.clone(), self.item(&entry.value)?));
        let variables: HashMap<_, _> = variables.iter().filter_map(evaluate).collect();
        let pattern_text = as_written(pattern);
        self.spent += pattern_text.size();
        if pattern.text().is_none() {
            return Err(Source::other("Fn::Sub"));
        }
        let mut result = Text::default();
        for text in pattern_text.lines() {
            let (line, mut parts) = (text.line(0), text.as_str().split("${"));
            result.push(&Text::at(line, parts.next().unwrap_or_default()));
            for part in parts {
                let Some((name, rest)) = part.split_once('}').filter(|_| !part.starts_with('!'))
                else {
                    let literal = format!("${{{}", part.strip_prefix('!').unwrap_or(part));
                    result.push(&Text::at(line, &literal));
                    continue;
                };
                match variables.get(name.trim()) {
                    Some(value) => self.append(&mut result, value)?,
                    None => {
                        let value = self.reference(name.trim(), line);
                        self.append(&mut result, &value)?;
                    }
                }
                result.push(&Text::at(line, rest));
            }
        }
        Ok(text_item(pattern.line, result))
    }

    fn join(&mut self, separator: &Node, list: &Node) -> Known<Item> {
        let (separator, mut result) = (self.known(separator)?, Text::default());
        for (index, item) in self.list(list)?.iter().enumerate() {
            if index > 0 {
                self.append(&mut result, &Item::text_at(item.line, &separator))?;
            }
            self.append(&mut result, item)?;
        }
        Ok(text_item(list.line, result))
    }

    fn append(&mut self, result: &mut Text, item: &Item) -> Known<()> {
        self.spent += item.text().map_or(0, Text::size);
        match item.text() {
            Some(text) if !self.is_over_budget() => result.push(text),
            _ => return Err(Source::other("a value that is no text")),
        }
        Ok(())
    }

    fn split(&mut self, separator: &Node, text: &Node) -> Known<Item> {
        let (separator, whole) = (self.known(separator)?, self.known(text)?);
        Ok(self.items_of(whole.split(&separator), text.line))
    }

    fn select(&mut self, index: &Node, list: &Node) -> Known<Item> {
        let (index, items) = (self.known(index)?.parse().ok(), self.list(list)?);
        let item = index.and_then(|index: usize| items.into_iter().nth(index));
        item.ok_or_else(|| Source::other("Fn::Select"))
    }

    fn find_in_map(
        &mut self,
        [map, first, second]: [&Node; 3],
        options: Option<&Node>,
    ) -> Known<Option<Item>> {
        let (map, first, second) = (self.known(map)?, self.known(first)?, self.known(second)?);
        let found = (self.mappings.get(&[map.as_str(), &first, &second]).copied())
            .or_else(|| options?.get("DefaultValue"));
        let missing = || Source::other(&format!("{map}.{first}.{second}"));
        Ok(self.item(found.ok_or_else(missing)?))
    }

    /// Adds each parameter without a value that `node` depends on, through any branch of a condition.
    pub fn add_missing_parameters(&mut self, node: &'a Node, missing: &mut BTreeSet<String>) {
        let (mut pending, mut seen) = (vec![node], HashSet::new());
        while let Some(node) = pending.pop().filter(|_| !self.is_over_budget()) {
            self.spent += 16;
            pending.extend(
                node.items()
                    .iter()
                    .chain(node.entries().iter().map(|it| &it.value)),
            );
            let Some(text) = node.text() else { continue };
            let in_substitution = text
                .split("${")
                .skip(1)
                .filter_map(|it| it.split('}').next());
            for name in in_substitution.chain([text]) {
                if self.declarations.contains_key(name)
                    && self.reference(name, 1).reference().is_some()
                {
                    missing.insert(name.into());
                }
            }
            if seen.insert(text)
                && self.conditions.contains_key(text)
                && self.condition(text).is_err()
            {
                pending.extend(self.conditions.get(text));
            }
        }
    }
}

/// YAML's `True` and `true` are the same value, but our reader keeps both as text.
fn are_equal(left: &str, right: &str) -> bool {
    let is_boolean = ["true", "false"]
        .iter()
        .any(|word| left.eq_ignore_ascii_case(word));
    left == right || (is_boolean && left.eq_ignore_ascii_case(right))
}

/// A scalar with its lines.
fn as_written(node: &Node) -> Text {
    let step = usize::from(matches!(node.value, Value::Block(_)));
    Text::with_lines(node.text().unwrap_or_default(), |index| {
        node.line + index * step
    })
}

fn text_item(line: usize, text: Text) -> Item {
    Item {
        line,
        shape: Shape::Text(with_dynamic_references(text)),
    }
}

const RESOLVE: &str = "{{resolve:";

/// `{{resolve:...}}` is looked up during the deploy.
fn with_dynamic_references(text: Text) -> Text {
    if !text.as_str().contains(RESOLVE) {
        return text;
    }
    let mut result = Text::default();
    for line in text.lines() {
        let (mut start, mut copied) = (0, 0);
        for (index, part) in line.as_str().split(RESOLVE).enumerate() {
            if let Some((name, rest)) = part.split_once("}}").filter(|_| index > 0) {
                result.push(&line.slice(copied..start - RESOLVE.len()));
                result.push(&Text::unknown(
                    line.line(0),
                    Source::DynamicReference(name.into()),
                ));
                copied = start + part.len() - rest.trim_start_matches('}').len();
            }
            start += part.len() + RESOLVE.len();
        }
        result.push(&line.slice(copied..line.as_str().len()));
    }
    result
}
