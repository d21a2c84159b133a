//! A simple command: its redirections, a function's call, and the commands of the shell itself.

use std::rc::Rc;

use super::convert::OUTPUT;
use super::expand::{Expanded, calculate, matches_pattern};
use super::interpreter::{Context, FIRST_STATUS, Interpreter};
use super::programs::{always_succeeds, holds_signal, program_name};
use super::state::{Jump, Shell, State};
use super::syntax::{Node, Simple};
use crate::boot::Step;
use crate::text::{Source, Text};

/// What a program has in its environment, beside the exported variables.
pub type Assignments = [(String, Text)];

impl Interpreter<'_> {
    pub(super) fn simple(
        &mut self,
        command: &Simple,
        state: State,
        context: Context,
    ) -> Vec<State> {
        self.order += 1;
        // The status of `NAME=$(...)` is that of the command in it.
        let deciding = command
            .substitutions
            .last()
            .filter(|_| command.words.is_empty());
        if let Some(node) = deciding {
            let mut states = Vec::new();
            for (mut state, printed) in self.substitute(node, state, context) {
                self.expand_with(command, &mut state, Some(printed), context);
                states.push(state);
            }
            return states;
        }
        let (mut state, start) = (state, self.order);
        let signals = state.signals.len();
        let expanded = self.expand_command(command, &mut state, context);
        // Elsewhere the status of `$(...)` is lost. That matters only for cfn-init.
        let lost = (self.last_init.clone())
            .filter(|(order, _)| *order > start && state.signals.len() == signals);
        let mut states = Vec::new();
        if let Some((_, step)) = lost.filter(|_| state.failure.is_none() && !context.never_fails) {
            let mut failed = state.clone();
            failed.notes.last = Some(step);
            self.count_as_failure(&mut failed, context.untested());
            states = self.run_expanded(&expanded, failed, context);
        }
        states.splice(..0, self.run_expanded(&expanded, state, context));
        states
    }

    fn run_expanded(
        &mut self,
        expanded: &Expanded,
        mut state: State,
        context: Context,
    ) -> Vec<State> {
        if state.variable(FIRST_STATUS).is_some() {
            Rc::make_mut(&mut state.shell.variables).remove(FIRST_STATUS);
        }
        let mut states = self.redirect(expanded, state, |this, state| {
            let function =
                (expanded.words.first()).and_then(|name| this.functions.get(name.as_str()));
            match function.cloned() {
                Some(body) => this.call_function(&body, expanded, state, context),
                None => this.command(&expanded.words, expanded, state, context),
            }
        });
        // `echo` into a file fails if an earlier step has not made the directory.
        let file = expanded
            .output
            .as_ref()
            .map(|(file, _)| file)
            .filter(|it| it.as_str().starts_with('/') && !it.as_str().starts_with("/dev/"));
        for last in states
            .iter_mut()
            .filter_map(|state| state.notes.last.as_mut())
        {
            if file.is_some() && always_succeeds(&last.program) && last.line == expanded.line {
                *last = Step::new(last.line, "a write to a file");
            }
        }
        states
    }

    /// Does `work` with the command's input and output.
    pub(super) fn redirect(
        &mut self,
        command: &Expanded,
        mut state: State,
        work: impl FnOnce(&mut Self, State) -> Vec<State>,
    ) -> Vec<State> {
        let input = state.input.clone();
        if let Some(text) = &command.input {
            state.input = Some(Rc::new(text.clone()));
        }
        let output = (command.output.as_ref()).map(|_| state.output.replace(Text::default()));
        let mut states = work(self, state);
        for state in &mut states {
            state.input.clone_from(&input);
            if let (Some((file, appends)), Some(outer)) = (&command.output, &output) {
                let printed = std::mem::replace(&mut state.output, outer.clone());
                self.write(state, file, &printed.unwrap_or_default(), *appends);
            }
            if let Some(output) = &state.output {
                self.spend_on(output);
            }
        }
        states
    }

    fn call_function(
        &mut self,
        body: &Node,
        command: &Expanded,
        mut state: State,
        context: Context,
    ) -> Vec<State> {
        let caller = state.shell.clone();
        state.shell.arguments = Rc::new(command.words.iter().skip(1).cloned().collect());
        let hidden_trap = state.shell.error_trap.take_if(|_| !caller.errtrace);
        for (name, value) in &command.assignments {
            state.assign(name, value.clone(), true);
        }
        let mut states = self.run(body, vec![state], context);
        for state in &mut states {
            state.jump.take_if(|jump| *jump == Jump::Return);
            state.shell.arguments = caller.arguments.clone();
            if state.shell.error_trap.is_none() {
                state.shell.error_trap.clone_from(&hidden_trap);
            }
        }
        states
    }

    /// Runs `words`, which are those of `command`, or what a wrapper such as `sudo` leaves of them.
    pub(super) fn command(
        &mut self,
        words: &[Text],
        command: &Expanded,
        mut state: State,
        context: Context,
    ) -> Vec<State> {
        let line = command.line;
        let Some((name, arguments)) = words.split_first() else {
            state.notes.last = Some(Step::new(line, "an assignment"));
            return vec![state.with_status(0)];
        };
        let name = program_name(name.as_str());
        let number = |default| match arguments.first().map(Text::known) {
            None => Some(default),
            Some(text) => text.ok()?.parse::<i64>().ok().map(|number| number as u8),
        };
        // `exit $?` and `return` pass on the status of the command before them.
        let passes_status = ["exit", "return"].contains(&name)
            && (arguments.is_empty() || command.has_variable_status);
        if !passes_status && !["eval", "source", "."].contains(&name) {
            state.notes.last = Some(Step::new(line, name));
        }
        let unknown = |description| Text::unknown(line, Source::other(description));
        match name {
            "exit" | "return" => {
                let status = number(state.status);
                if name == "return" {
                    state.jump = Some(Jump::Return);
                } else {
                    (state.jump, state.notes.end) = (Some(Jump::Exit), Some(Step::new(line, name)));
                }
                let mut states = match status {
                    Some(status) => vec![state.with_status(status)],
                    None => fork(state, None, line),
                };
                for state in states
                    .iter_mut()
                    .filter(|it| it.status != 0 && name == "exit")
                {
                    self.count_as_failure(state, context.untested());
                }
                return states;
            }
            "break" => state.jump = Some(Jump::Break(number(1).unwrap_or(1))),
            "continue" => state.jump = Some(Jump::Continue(number(1).unwrap_or(1))),
            "false" => return vec![state.with_status(1)],
            "test" | "[" => {
                let closing = usize::from(name == "[" && !arguments.is_empty());
                let (operands, _) = arguments.split_at(arguments.len() - closing);
                return fork(state, test(operands), line);
            }
            "let" => {
                let sum = Text::join(arguments, ",");
                let plain = ["==", "!=", "<=", ">="]
                    .iter()
                    .fold(sum.as_str().to_owned(), |plain, operator| {
                        plain.replace(operator, " ")
                    });
                if !["=", "++", "--"]
                    .iter()
                    .any(|operator| plain.contains(operator))
                {
                    let result = calculate(&sum, &state).map(|number| number != 0);
                    return fork(state, result, line);
                }
                let mut names = plain.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
                if let Some(name) = names.find(|name| !name.is_empty()) {
                    state.assign(name, unknown("shell arithmetic"), false);
                }
                if context.is_tested {
                    return fork(state, None, line);
                }
            }
            "set" => state.shell.set_options(arguments),
            "shift" => {
                let rest = state
                    .shell
                    .arguments
                    .iter()
                    .skip(number(1).unwrap_or(1).into());
                state.shell.arguments = Rc::new(rest.cloned().collect());
                self.spend(state.shell.arguments.len());
            }
            "trap" => {
                // Its signal is noted, in case another trap takes its place.
                if let Some(action) = arguments.first().filter(|it| holds_signal(it.as_str())) {
                    self.run_text(action, Vec::new(), context);
                }
                state.shell.set_trap(arguments);
            }
            "export" | "declare" | "typeset" | "local" | "readonly" => {
                let exports = name == "export" || arguments.iter().any(|it| it.as_str() == "-x");
                for argument in arguments.iter().filter(|it| !it.as_str().starts_with('-')) {
                    let (name, value) = argument.split_once("=").unwrap_or_else(|| {
                        let old = state.variable(argument.as_str());
                        (
                            argument.clone(),
                            old.map(|old| old.value.clone()).unwrap_or_default(),
                        )
                    });
                    self.spend_on(&value);
                    state.assign(name.as_str(), value, exports);
                }
            }
            "unset" => {
                for argument in arguments {
                    state.assign(argument.as_str(), Text::default(), false);
                }
            }
            "read" | "mapfile" | "readarray" | "getopts" => {
                for argument in arguments {
                    state.assign(argument.as_str(), unknown(OUTPUT), false);
                }
                if context.is_tested {
                    return fork(state, None, line);
                }
            }
            "eval" => return self.run_text(&Text::join(arguments, " "), vec![state], context),
            "source" | "." => return self.source(arguments, line, state, context),
            "exec" if !arguments.is_empty() => {
                state.shell.exit_trap = None;
                let mut states = self.command(arguments, command, state, context);
                for state in &mut states {
                    state.jump.get_or_insert(Jump::Exit);
                    state.notes.end = Some(Step::new(line, name));
                }
                return states;
            }
            _ => return self.program(words, command, state, context),
        }
        vec![state.with_status(0)]
    }

    fn source(
        &mut self,
        arguments: &[Text],
        line: usize,
        mut state: State,
        context: Context,
    ) -> Vec<State> {
        let path = arguments.first().map_or("", Text::as_str);
        let Some(script) = self.read(&state, path) else {
            self.boot.note_unseen(line, path);
            self.boot.shares_shell = true;
            state.notes.last = Some(Step::new(line, "source"));
            return vec![state.with_status(0)];
        };
        let mut states = self.run_text(&script, vec![state], context);
        for state in &mut states {
            state.jump.take_if(|jump| *jump == Jump::Return);
        }
        states
    }
}

/// Goes on with the result of a test, or with both if it is not known.
pub fn fork(mut state: State, result: Option<bool>, line: usize) -> Vec<State> {
    if let Some(holds) = result {
        return vec![state.with_status(u8::from(!holds))];
    }
    state.notes.branch = Some(line);
    vec![state.clone().with_status(0), state.with_status(1)]
}

/// The result of `test`, if it is known.
fn test(operands: &[Text]) -> Option<bool> {
    let is_empty = |text: &Text| {
        let has_text = !text.without_unknowns().is_empty();
        (has_text || text.known().is_ok()).then_some(!has_text)
    };
    let number = |text: &Text| text.known().ok()?.trim().parse::<i64>().ok();
    match operands {
        [] => Some(false),
        [only] => is_empty(only).map(|is_empty| !is_empty),
        [not, rest @ ..] if not.as_str() == "!" && rest.len() <= 3 => {
            test(rest).map(|holds| !holds)
        }
        [operator, text] => match operator.as_str() {
            "-z" => is_empty(text),
            "-n" => is_empty(text).map(|is_empty| !is_empty),
            _ => None,
        },
        [left, operator, right] => match operator.as_str() {
            "=" | "==" => matches_pattern(left, right),
            "!=" => matches_pattern(left, right).map(|matches| !matches),
            "-eq" => Some(number(left)? == number(right)?),
            "-ne" => Some(number(left)? != number(right)?),
            "-gt" => Some(number(left)? > number(right)?),
            "-ge" => Some(number(left)? >= number(right)?),
            "-lt" => Some(number(left)? < number(right)?),
            "-le" => Some(number(left)? <= number(right)?),
            _ => None,
        },
        _ => {
            let at = |word| operands.iter().position(|it| it.as_str() == word);
            let (index, deciding) = at("-o")
                .map(|it| (it, true))
                .or(at("-a").map(|it| (it, false)))?;
            let (left, right) = operands.split_at(index);
            let results = [left, right.get(1..)?]
                .map(|part| test(part.get(..part.len().min(12))?).filter(|_| part.len() <= 12));
            if results.contains(&Some(deciding)) {
                return Some(deciding);
            }
            results.iter().all(Option::is_some).then_some(!deciding)
        }
    }
}

impl Shell {
    /// Takes the words of `set`, or of a line that starts a shell.
    pub fn set_options(&mut self, words: &[Text]) {
        let mut words = words
            .iter()
            .map(Text::as_str)
            .take_while(|word| *word != "--");
        while let Some(word) = words.next() {
            let Some(letters) = word
                .strip_prefix(['-', '+'])
                .filter(|it| !it.starts_with('-'))
            else {
                continue;
            };
            for letter in letters.chars() {
                let option = match (letter, if letter == 'o' { words.next() } else { None }) {
                    ('e', _) | (_, Some("errexit")) => &mut self.errexit,
                    ('E', _) | (_, Some("errtrace")) => &mut self.errtrace,
                    ('a', _) | (_, Some("allexport")) => &mut self.allexport,
                    (_, Some("pipefail")) => &mut self.pipefail,
                    _ => continue,
                };
                *option = word.starts_with('-');
            }
        }
    }

    fn set_trap(&mut self, arguments: &[Text]) {
        let start = usize::from(arguments.first().is_some_and(|it| it.as_str() == "--"));
        let (action, conditions) = match arguments.get(start..) {
            Some([action, rest @ ..]) if !rest.is_empty() => {
                let is_set = !["-", ""].contains(&action.as_str());
                (is_set.then(|| Rc::new(action.clone())), rest)
            }
            other => (None, other.unwrap_or_default()),
        };
        for condition in conditions {
            match condition.as_str().to_ascii_uppercase().as_str() {
                "ERR" => self.error_trap.clone_from(&action),
                "EXIT" | "0" => self.exit_trap.clone_from(&action),
                _ => {}
            }
        }
    }
}
