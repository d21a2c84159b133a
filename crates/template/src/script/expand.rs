//! Expands a command's words with the values that one path has.

use brush_parser::arithmetic;
use brush_parser::ast::{ArithmeticExpr, ArithmeticTarget, BinaryOperator, UnaryOperator};

use super::convert::OUTPUT;
use super::interpreter::{Context, FIRST_STATUS, Interpreter};
use super::parse::MAX_SCRIPT;
use super::state::State;
use super::syntax::{Node, Piece, Simple};
use crate::boot::Step;
use crate::text::{Source, Text};

/// How the names start of the variables that the shell or cloud-init sets.
const ALWAYS_SET: [&str; 12] = [
    "BASH",
    "FUNCNAME",
    "HOME",
    "HOSTNAME",
    "INSTANCE_ID",
    "LINENO",
    "PATH",
    "PIPESTATUS",
    "PWD",
    "RANDOM",
    "SECONDS",
    "USER",
];

/// A simple command after its expansions.
#[derive(Default)]
pub struct Expanded {
    pub line: usize,
    pub assignments: Vec<(String, Text)>,
    pub words: Vec<Text>,
    pub input: Option<Text>,
    pub output: Option<(Text, bool)>,
    /// Whether it is given an exit status that comes from a variable or from `$?`.
    pub has_variable_status: bool,
}

/// The values of one command's expansions.
struct Values<'a> {
    line: usize,
    state: &'a mut State,
    /// What each `$(...)` has printed, and its last command.
    outputs: Vec<(Text, Option<Step>)>,
    /// What `$?` holds. As in bash, a `$(...)` earlier in the command changes it.
    status: (u8, Option<Step>),
    is_in_loop: bool,
    uses_parameter: bool,
    bytes: usize,
}

impl Interpreter<'_> {
    pub(super) fn expand_command(
        &mut self,
        command: &Simple,
        state: &mut State,
        context: Context,
    ) -> Expanded {
        self.expand_with(command, state, None, context)
    }

    /// `last_output` is what the command's last `$(...)` has printed, if the caller has run that.
    pub(super) fn expand_with(
        &mut self,
        command: &Simple,
        state: &mut State,
        last_output: Option<Text>,
        context: Context,
    ) -> Expanded {
        let count = (command.substitutions.len()).saturating_sub(last_output.iter().len());
        let mut outputs: Vec<_> = (command.substitutions.iter().take(count))
            .map(|node| self.substitute_once(node, state, context))
            .collect();
        outputs.extend(last_output.map(|output| (output, None)));
        let mut values = Values::new(command.line, state, outputs, context);
        let mut expanded = Expanded {
            line: command.line,
            ..Expanded::default()
        };
        for word in &command.words {
            values.uses_parameter = false;
            let fields = values.fields(word);
            let takes_status = |word: &Text| {
                let flag = word
                    .as_str()
                    .trim_end_matches(|c: char| c == '=' || c.is_ascii_digit());
                ["-e", "--exit-code", "exit", "return"].contains(&flag)
            };
            let mut near = expanded.words.last().into_iter().chain(&fields);
            expanded.has_variable_status |= values.uses_parameter && near.any(takes_status);
            expanded.words.extend(fields);
        }
        for (name, word) in &command.assignments {
            let value = values.text(word);
            if command.words.is_empty() {
                values.state.assign(name, value, false);
            } else {
                expanded.assignments.push((name.clone(), value));
            }
        }
        expanded.input = command.input.as_ref().map(|word| values.text(word));
        expanded.output =
            (command.output.as_ref()).map(|(file, appends)| (values.text(file), *appends));
        let bytes = values.bytes;
        self.spend(bytes / 64);
        expanded
    }

    /// Runs `$(...)`. Returns each path with what it has printed.
    pub(super) fn substitute(
        &mut self,
        node: &Node,
        mut state: State,
        context: Context,
    ) -> Vec<(State, Text)> {
        let (output, errexit) = (state.output.replace(Text::default()), state.shell.errexit);
        state.shell.errexit = false;
        let finish = |mut state: State| {
            let mut printed =
                std::mem::replace(&mut state.output, output.clone()).unwrap_or_default();
            printed.trim_line_breaks();
            state.shell.errexit = errexit;
            (state, printed)
        };
        let states = self.subshell(node, state, context);
        states.into_iter().map(finish).collect()
    }

    /// Runs a `$(...)` whose status nothing tests, without forking the path.
    fn substitute_once(
        &mut self,
        node: &Node,
        state: &mut State,
        context: Context,
    ) -> (Text, Option<Step>) {
        let context = Context {
            never_fails: true,
            ..context
        };
        let mut paths = self.substitute(node, state.clone(), context).into_iter();
        let unknown = Text::unknown(1, Source::other(OUTPUT));
        let Some((first, printed)) = paths.next() else {
            return (unknown, None);
        };
        let is_certain = paths.all(|(_, other)| other == printed);
        (state.signals, state.files) = (first.signals, first.files);
        (if is_certain { printed } else { unknown }, first.notes.last)
    }

    /// Whether a pattern of `case` matches, if that is known.
    pub(super) fn matches(
        &mut self,
        text: &Text,
        pattern: &[Piece],
        state: &mut State,
    ) -> Option<bool> {
        let pattern = Values::new(1, state, Vec::new(), Context::default()).text(pattern);
        self.spend_on(&pattern);
        self.spend_on(text);
        matches_pattern(text, &pattern)
    }
}

/// Whether a shell pattern matches, if that is known.
pub fn matches_pattern(text: &Text, pattern: &Text) -> Option<bool> {
    let pattern = pattern.known().ok()?;
    if pattern == "*" {
        return Some(true);
    }
    // The matcher backtracks for each `*`.
    let (text, stars) = (text.known().ok()?, pattern.matches('*').count());
    if stars > 2 || (stars > 0 && text.len() > 256) || pattern.contains('(') {
        return None;
    }
    Some(glob::Pattern::new(pattern).ok()?.matches(text))
}

impl<'a> Values<'a> {
    fn new(
        line: usize,
        state: &'a mut State,
        outputs: Vec<(Text, Option<Step>)>,
        context: Context,
    ) -> Self {
        Values {
            line,
            status: (state.status, state.notes.last.clone()),
            state,
            outputs,
            is_in_loop: context.is_in_loop,
            uses_parameter: false,
            bytes: 0,
        }
    }

    fn unknown(&self, description: &str) -> Text {
        Text::unknown(self.line, Source::other(description))
    }

    /// A word where the shell does not split it.
    fn text(&mut self, word: &[Piece]) -> Text {
        let mut text = Text::default();
        for piece in word {
            text.push(&self.piece(piece));
        }
        text
    }

    /// The arguments that a word becomes.
    fn fields(&mut self, word: &[Piece]) -> Vec<Text> {
        if let [Piece::Quoted(inner)] = word
            && matches!(inner.as_slice(), [Piece::Parameter(name)] if name == "@")
        {
            let arguments = self.state.shell.arguments.iter();
            self.bytes += arguments.map(Text::size).sum::<usize>();
            self.uses_parameter = true;
            if self.bytes <= 16 * MAX_SCRIPT {
                return self.state.shell.arguments.to_vec();
            }
        }
        let (mut fields, mut current) = (Vec::new(), None::<Text>);
        for piece in word {
            let value = self.piece(piece);
            if matches!(piece, Piece::Literal(_) | Piece::Quoted(_)) {
                current.get_or_insert_default().push(&value);
                continue;
            }
            for (index, part) in value.split(|byte| b" \t\n".contains(&byte)).enumerate() {
                if index > 0 {
                    fields.extend(current.take());
                }
                if !part.as_str().is_empty() {
                    self.bytes += part.size();
                    current.get_or_insert_default().push(&part);
                }
            }
        }
        fields.extend(current);
        fields
    }

    fn piece(&mut self, piece: &Piece) -> Text {
        if self.bytes > 16 * MAX_SCRIPT {
            return self.unknown("a value that is too long");
        }
        let text = match piece {
            Piece::Literal(text) => text.clone(),
            Piece::Quoted(word) => return self.text(word),
            Piece::Parameter(name) => self.parameter(name).unwrap_or_else(|| {
                let is_variable = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
                if name.parse::<u32>().is_ok_and(|number| number > 0) {
                    Text::default()
                } else if is_variable
                    && !name.contains('[')
                    && !ALWAYS_SET.iter().any(|start| name.starts_with(start))
                {
                    Text::unknown(self.line, Source::Variable(name.as_str().into()))
                } else {
                    self.unknown("a variable that the shell sets")
                }
            }),
            Piece::Default(name, default) => match self.parameter(name) {
                Some(value) if !value.as_str().is_empty() => value,
                _ => self.text(default),
            },
            Piece::Substitution(index) => match self.outputs.get(*index) {
                Some((output, last)) => {
                    self.status = (0, last.clone());
                    output.clone()
                }
                None => self.unknown(OUTPUT),
            },
            Piece::Arithmetic(word) => {
                let sum = self.text(word);
                match (calculate(&sum, self.state), sum.known()) {
                    // One pass stands for all of a loop's, so a counter has no one value.
                    (Some(number), _) if !self.is_in_loop => {
                        Text::at(self.line, &number.to_string())
                    }
                    (_, Err(source)) => Text::unknown(self.line, source),
                    _ => self.unknown("shell arithmetic"),
                }
            }
        };
        self.bytes += text.size();
        text
    }

    fn parameter(&mut self, name: &str) -> Option<Text> {
        self.uses_parameter = true;
        let arguments = &self.state.shell.arguments;
        let name = if name == "PIPESTATUS" {
            FIRST_STATUS
        } else {
            name
        };
        match (name, self.state.variable(name), name.parse::<usize>()) {
            (_, Some(variable), _) => Some(variable.value.clone()),
            ("?" | FIRST_STATUS, ..) => {
                self.state.notes.status_read.clone_from(&self.status.1);
                Some(Text::at(self.line, &self.status.0.to_string()))
            }
            ("#", ..) => Some(Text::at(self.line, &arguments.len().to_string())),
            ("@" | "*", ..) => Some(Text::join(arguments, " ")),
            (.., Ok(number)) => arguments.get(number.checked_sub(1)?).cloned(),
            _ => None,
        }
    }
}

/// The value of shell arithmetic, if it is known and assigns nothing.
pub fn calculate(sum: &Text, state: &State) -> Option<i64> {
    let sum = sum.known().ok()?;
    // The parser backtracks at each of these.
    if sum.len() > 100 || sum.matches(['(', '[', '?', '=']).count() > 4 {
        return None;
    }
    value_of(&arithmetic::parse(sum).ok()?, state)
}

fn value_of(expression: &ArithmeticExpr, state: &State) -> Option<i64> {
    match expression {
        ArithmeticExpr::Literal(number) => Some(*number),
        ArithmeticExpr::Reference(ArithmeticTarget::Variable(name)) => state
            .variable(name)?
            .value
            .known()
            .ok()?
            .trim()
            .parse()
            .ok(),
        ArithmeticExpr::UnaryOp(UnaryOperator::LogicalNot, inner) => {
            Some((value_of(inner, state)? == 0).into())
        }
        ArithmeticExpr::BinaryOp(operator, left, right) => {
            let (left, right) = (value_of(left, state)?, value_of(right, state)?);
            match operator {
                BinaryOperator::Add => left.checked_add(right),
                BinaryOperator::Subtract => left.checked_sub(right),
                BinaryOperator::Multiply => left.checked_mul(right),
                BinaryOperator::Divide => left.checked_div(right),
                BinaryOperator::BitwiseOr => Some(left | right),
                BinaryOperator::Equals => Some((left == right).into()),
                BinaryOperator::NotEquals => Some((left != right).into()),
                BinaryOperator::LessThan => Some((left < right).into()),
                BinaryOperator::GreaterThan => Some((left > right).into()),
                BinaryOperator::LogicalOr => Some((left != 0 || right != 0).into()),
                _ => None,
            }
        }
        _ => None,
    }
}
