//! Follows a script's control flow along all its paths at once.
//!
//! A path forks at each test whose result is not known, and at each step that may fail. A step that
//! has failed fails again when it is retried, so one pass through a loop stands for all its passes.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use super::convert::ScriptError;
use super::parse::{self, MAX_SCRIPT};
use super::state::{Jump, Shell, State, merge};
use super::syntax::{Node, Script, Simple, Word};
use super::{Budget, programs};
use crate::boot::{Boot, Failure, Step, UserDataProblem};
use crate::resources::Resources;
use crate::text::{Source, Text};

/// How deep commands may nest, counting functions and the scripts that scripts run.
const MAX_DEPTH: usize = 100;
const MAX_PATHS: usize = 100;
/// Paths are copied and compared with all their variables.
const MAX_VARIABLES: usize = 300;

/// Where a command stands.
#[derive(Clone, Copy, Default)]
pub struct Context {
    /// Its status is tested, as after `if` or before `||`, so errexit and the ERR trap pass it by.
    pub is_tested: bool,
    /// Its steps are taken to succeed, since the caller's own failure stands for theirs.
    pub never_fails: bool,
    pub is_in_background: bool,
    pub is_in_loop: bool,
    pub is_in_trap: bool,
}

impl Context {
    pub(super) fn untested(self) -> Context {
        Context {
            is_tested: false,
            ..self
        }
    }

    fn tested(self) -> Context {
        Context {
            is_tested: true,
            ..self
        }
    }
}

pub struct Interpreter<'a> {
    pub boot: Boot,
    pub resources: &'a Resources,
    /// Those of the script that is running, on any path.
    pub(super) functions: HashMap<String, Arc<Node>>,
    /// Counts the commands as they are followed, to tell which came first.
    pub(crate) order: usize,
    /// The last call of cfn-init, with its order.
    pub(crate) last_init: Option<(usize, Step)>,
    budget: &'a mut Budget,
    parsed: HashMap<Text, Option<Rc<Script>>>,
    depth: usize,
}

impl<'a> Interpreter<'a> {
    pub fn new(resources: &'a Resources, budget: &'a mut Budget) -> Self {
        Interpreter {
            boot: Boot::default(),
            resources,
            functions: HashMap::new(),
            order: 0,
            last_init: None,
            budget,
            parsed: HashMap::new(),
            depth: 0,
        }
    }

    /// Counts work, in commands followed. False once the template has used up its budget.
    pub fn spend(&mut self, work: usize) -> bool {
        self.budget.spend(work)
    }

    /// Counts a copy of `text`.
    pub fn spend_on(&mut self, text: &Text) -> bool {
        self.spend(text.size() / 64)
    }

    /// Runs a script file, which its first line says how to run. Only its status comes back.
    pub fn run_file(&mut self, script: &Text, state: State, context: Context) -> Vec<State> {
        let first = script.lines().next().unwrap_or_default();
        let words: Vec<_> = first.split(|byte| byte.is_ascii_whitespace()).collect();
        let is_shebang = first.as_str().starts_with("#!");
        if is_shebang && !first.as_str().contains("sh") && first.known().is_ok() {
            if programs::names_signal_program(script.as_str()) {
                (self.boot).cannot_read(script.line(0), "a script that is not for a shell");
            }
            return vec![state.with_status(0)];
        }
        // The kernel passes all that follows the interpreter's path as one word.
        let mut arguments = first
            .as_str()
            .trim_start_matches("#!")
            .split_whitespace()
            .skip(1);
        if is_shebang
            && arguments.next().is_some_and(|it| !it.starts_with("-S"))
            && arguments.next().is_some()
            && first.known().is_ok()
        {
            (self.boot.problems).push((first.line(0), UserDataProblem::WordsInShebang));
        }
        let options = if is_shebang { words.as_slice() } else { &[] };
        self.run_shell(script, options, state, context)
    }

    /// Runs a new shell with these options. It gets the state's arguments and exported variables.
    pub fn run_shell(
        &mut self,
        script: &Text,
        options: &[Text],
        mut state: State,
        context: Context,
    ) -> Vec<State> {
        let (parent, functions) = (state.shell.clone(), std::mem::take(&mut self.functions));
        let mut variables = (*parent.variables).clone();
        self.spend(variables.len());
        variables.retain(|_, variable| variable.is_exported);
        state.shell = Shell {
            variables: Rc::new(variables),
            arguments: parent.arguments.clone(),
            ..Shell::default()
        };
        state.shell.set_options(options);
        let context = Context {
            is_tested: false,
            is_in_trap: false,
            ..context
        };
        let states = self.run_text(script, vec![state.with_status(0)], context);
        let states = self.leave_shell(states, &parent, context);
        self.functions = functions;
        states
    }

    /// Runs commands in the present shell, as `eval` and a trap do.
    pub fn run_text(&mut self, text: &Text, states: Vec<State>, context: Context) -> Vec<State> {
        self.spend_on(text);
        if !self.parsed.contains_key(text) {
            let script = self.parse(text).map(Rc::new);
            self.parsed.insert(text.clone(), script);
        }
        match self.parsed.get(text).cloned().flatten() {
            Some(script) => self.run(&script.body, states, context),
            None => states,
        }
    }

    fn parse(&mut self, text: &Text) -> Option<Script> {
        if !self.spend(20 + text.as_str().len() / 8) {
            return None;
        }
        let (line, cause) = match parse::parse(text) {
            Ok(script) => {
                self.boot.written.extend(script.signals.iter().cloned());
                return Some(script);
            }
            Err(ScriptError::OpenHereDocument(line)) => {
                (self.boot.problems).push((line, UserDataProblem::OpenHereDocument));
                return None;
            }
            Err(ScriptError::Syntax(line)) => (line, "a script that does not parse here".into()),
            Err(ScriptError::Panic) => (text.line(0), "a script that does not parse".into()),
            Err(error) => {
                if matches!(error, ScriptError::TooSlow) {
                    self.budget.use_up();
                }
                let kib = MAX_SCRIPT / 1024;
                let cause = format!("a script that is over {kib} KiB long, or nests too deep");
                (text.line(0), cause)
            }
        };
        self.boot.cannot_read(line, &cause);
        None
    }

    /// Runs `node` on each path that has not jumped.
    pub(super) fn run(&mut self, node: &Node, states: Vec<State>, context: Context) -> Vec<State> {
        let count = states.len();
        let (active, mut states): (Vec<_>, Vec<_>) =
            states.into_iter().partition(|state| state.jump.is_none());
        if active.is_empty() {
            return states;
        }
        let has_too_many = |state: &State| state.shell.variables.len() > MAX_VARIABLES;
        if self.depth >= MAX_DEPTH || count > MAX_PATHS || active.iter().any(has_too_many) {
            let line = active.iter().find_map(|state| state.notes.last.as_ref());
            let cause = "a script that has too many paths or variables, or calls itself";
            (self.boot).cannot_read(line.map_or(1, |step| step.line), cause);
            return Vec::new();
        }
        if !self.spend(count) {
            return Vec::new();
        }
        self.depth += 1;
        states.extend(self.follow(node, active, context));
        self.depth -= 1;
        if states.len() <= count && !matches!(node, Node::Simple(_)) {
            return states;
        }
        self.merge(states, context)
    }

    pub fn merge(&mut self, states: Vec<State>, context: Context) -> Vec<State> {
        let values = |state: &State| state.shell.variables.len() + state.files.len();
        let work = states.iter().map(values).sum::<usize>() / 16 + states.len().pow(2) / 64;
        if !self.spend(work) {
            return Vec::new();
        }
        merge(states, context.is_in_loop)
    }

    fn follow(&mut self, node: &Node, states: Vec<State>, context: Context) -> Vec<State> {
        match node {
            Node::List(nodes) if nodes.is_empty() => with_status(states, 0),
            Node::List(nodes) => {
                (nodes.iter()).fold(states, |states, node| self.run(node, states, context))
            }
            Node::AndOr(first, later) => self.and_or(first, later, states, context),
            Node::Not(inner) => {
                let mut states = self.run(inner, states, context.tested());
                for state in states.iter_mut().filter(|state| state.jump.is_none()) {
                    state.status = u8::from(state.status == 0);
                }
                states
            }
            Node::If(branches) => self.choose(branches, states, context),
            Node::While { condition, body } => self.repeat(condition, body, states, context),
            Node::Function(name, body) => {
                self.functions.insert(name.clone(), body.clone());
                with_status(states, 0)
            }
            _ => {
                let each = |state| self.follow_one(node, state, context);
                states.into_iter().flat_map(each).collect()
            }
        }
    }

    /// The commands that depend on a path's own values.
    fn follow_one(&mut self, node: &Node, mut state: State, context: Context) -> Vec<State> {
        let states = match node {
            Node::Simple(command) => self.simple(command, state, context),
            Node::Subshell(inner) => self.subshell(inner, state, context),
            Node::Pipeline(commands) => self.pipeline(commands, state, context),
            Node::Background(inner) => {
                let context = Context {
                    is_in_background: true,
                    ..context
                };
                return with_status(self.subshell(inner, state, context), 0);
            }
            Node::Redirected(inner, command) => {
                let expanded = self.expand_command(command, &mut state, context);
                return self.redirect(&expanded, state, |this, state| {
                    this.run(inner, vec![state], context)
                });
            }
            Node::For {
                variable,
                values,
                body,
            } => {
                let words = self.expand_command(values, &mut state, context).words;
                let value = match words.as_slice() {
                    [only] if !only.as_str().contains(['*', '{']) => only.clone(),
                    _ => Text::unknown(values.line, Source::other("the variable of a loop")),
                };
                state.assign(variable, value, false);
                let (mut left, again) = self.pass(body, vec![state], context);
                left.extend(again);
                return left;
            }
            Node::Case { value, items } => return self.case(value, items, state, context),
            _ => return vec![state],
        };
        let each = |state| self.check_status(state, context);
        states.into_iter().flat_map(each).collect()
    }

    /// What the ERR trap and errexit do after a command.
    fn check_status(&mut self, mut state: State, context: Context) -> Vec<State> {
        let trap = (state.shell.error_trap.clone()).filter(|_| !context.is_in_trap);
        let is_noticed = trap.is_some() || state.shell.errexit;
        if state.status == 0 || state.jump.is_some() || context.is_tested || !is_noticed {
            return vec![state];
        }
        self.count_as_failure(&mut state, context);
        let failed = state.notes.last.clone();
        let mut states = match trap {
            Some(trap) => self.run_trap(&trap, state, context),
            None => vec![state],
        };
        for state in &mut states {
            if state.jump.is_none() && state.shell.errexit {
                state.jump = Some(Jump::Exit);
                state.notes.end.clone_from(&failed);
            }
        }
        states
    }

    /// Makes the last command the path's failed step, unless it has one.
    pub(super) fn count_as_failure(&self, state: &mut State, context: Context) {
        if let (None, Some(step)) = (&state.failure, &state.notes.last) {
            state.failure = Some(Failure {
                step: step.clone(),
                order: self.order,
                signals_before: state.signals.len(),
                is_tested: context.is_tested,
                is_in_background: context.is_in_background,
            });
        }
    }

    /// A trap leaves `$?` as it was, unless it exits.
    fn run_trap(&mut self, trap: &Text, state: State, context: Context) -> Vec<State> {
        let (status, last) = (state.status, state.notes.last.clone());
        let context = Context {
            is_tested: false,
            is_in_trap: true,
            never_fails: true,
            ..context
        };
        let mut states = self.run_text(trap, vec![state], context);
        for state in states.iter_mut().filter(|state| state.jump.is_none()) {
            state.status = status;
            state.notes.last.clone_from(&last);
        }
        states
    }

    /// Runs the EXIT trap of a shell that ends, and goes on in its parent.
    fn leave_shell(&mut self, states: Vec<State>, parent: &Shell, context: Context) -> Vec<State> {
        let mut ended = Vec::new();
        for mut state in states {
            state.jump = state.jump.filter(|jump| *jump == Jump::Halt);
            match state.shell.exit_trap.take() {
                Some(trap) if state.jump.is_none() => {
                    ended.extend(self.run_trap(&trap, state, context));
                }
                _ => ended.push(state),
            }
        }
        for state in &mut ended {
            state.jump = state.jump.filter(|jump| *jump == Jump::Halt);
            state.shell = parent.clone();
        }
        self.merge(ended, context)
    }

    pub(super) fn subshell(
        &mut self,
        node: &Node,
        mut state: State,
        context: Context,
    ) -> Vec<State> {
        let parent = state.shell.clone();
        state.shell.exit_trap = None;
        state.shell.error_trap.take_if(|_| !parent.errtrace);
        let states = self.run(node, vec![state], context);
        self.leave_shell(states, &parent, context)
    }

    fn and_or(
        &mut self,
        first: &Node,
        later: &[(bool, Node)],
        states: Vec<State>,
        context: Context,
    ) -> Vec<State> {
        let mut states = self.run(first, states, context.tested());
        for (index, (is_and, node)) in later.iter().enumerate() {
            let is_last = index + 1 == later.len();
            let (running, skipping) = split_by_status(states, *is_and);
            states = self.run(
                node,
                running,
                if is_last { context } else { context.tested() },
            );
            states.extend(skipping);
            states = self.merge(states, context);
        }
        states
    }

    fn choose(
        &mut self,
        branches: &[(Node, Node)],
        mut states: Vec<State>,
        context: Context,
    ) -> Vec<State> {
        let mut done = Vec::new();
        for (condition, body) in branches {
            // `$?` in an `else` is that of the condition before it.
            if matches!(condition, Node::List(nodes) if nodes.is_empty()) {
                done.extend(self.run(body, std::mem::take(&mut states), context));
                break;
            }
            let (chosen, others) =
                split_by_status(self.run(condition, states, context.tested()), true);
            done.extend(self.run(body, chosen, context));
            states = others;
        }
        done.extend(with_status(states, 0));
        done
    }

    fn case(
        &mut self,
        value: &Simple,
        items: &[(Vec<Word>, Node)],
        mut state: State,
        context: Context,
    ) -> Vec<State> {
        let words = self.expand_command(value, &mut state, context).words;
        let (text, mut done) = (Text::join(&words, " "), Vec::new());
        for (patterns, body) in items {
            let matches: Vec<_> = (patterns.iter())
                .map(|pattern| self.matches(&text, pattern, &mut state))
                .collect();
            let is_certain = matches.contains(&Some(true));
            if !is_certain && matches.contains(&None) {
                state.notes.branch = Some(value.line);
            }
            if is_certain || matches.contains(&None) {
                done.extend(self.run(body, vec![state.clone()], context));
                done = self.merge(done, context);
            }
            if is_certain {
                return done;
            }
        }
        done.push(state.with_status(0));
        done
    }

    /// The condition, the body, and the condition again. A path that would then go on is still waiting
    /// for something, and has no result.
    fn repeat(
        &mut self,
        condition: &Node,
        body: &Node,
        states: Vec<State>,
        context: Context,
    ) -> Vec<State> {
        let tested = Context {
            is_in_loop: true,
            ..context.tested()
        };
        let (entering, done) = split_by_status(self.run(condition, states, tested), true);
        let (left, again) = self.pass(body, entering, context);
        let (mut waiting, ending) = split_by_status(self.run(condition, again, tested), true);
        let mut done = with_status(done.into_iter().chain(ending).collect(), 0);
        done.extend(left);
        self.boot.waits_for_step |= waiting.iter().any(|state| state.failure.is_some());
        if !done.iter().any(|state| state.failure.is_none()) {
            waiting.retain(|state| state.failure.is_none());
            let line = waiting.iter().find_map(|state| state.notes.last.as_ref());
            if let Some(step) = line {
                (self.boot).cannot_read(step.line, "a loop whose end cannot be told");
            }
        }
        done
    }

    /// One pass through a loop's body. Returns the paths that leave the loop, and those that go round again.
    fn pass(
        &mut self,
        body: &Node,
        states: Vec<State>,
        context: Context,
    ) -> (Vec<State>, Vec<State>) {
        let context = Context {
            is_in_loop: true,
            ..context
        };
        let (mut left, mut again) = (Vec::new(), Vec::new());
        for mut state in self.run(body, states, context) {
            let goes_round = matches!(state.jump, None | Some(Jump::Continue(..=1)));
            state.jump = match state.jump {
                Some(Jump::Break(..=1) | Jump::Continue(..=1)) => None,
                Some(Jump::Break(loops)) => Some(Jump::Break(loops - 1)),
                Some(Jump::Continue(loops)) => Some(Jump::Continue(loops - 1)),
                other => other,
            };
            (if goes_round { &mut again } else { &mut left }).push(state);
        }
        (left, again)
    }

    fn pipeline(&mut self, commands: &[Node], state: State, context: Context) -> Vec<State> {
        let (input, output) = (state.input.clone(), state.output.clone());
        // Each path, with the status of each command so far and the step that it comes from.
        let mut paths = vec![(state.clone(), Vec::<(u8, Option<Step>)>::new())];
        for (index, command) in commands.iter().enumerate() {
            let mut next = Vec::new();
            for (mut path, statuses) in paths {
                if index > 0 {
                    path.input = path.output.take().map(Rc::new);
                }
                let is_last = index + 1 == commands.len();
                path.output = if is_last {
                    output.clone()
                } else {
                    Some(Text::default())
                };
                (path.status, path.notes.last) = (state.status, state.notes.last.clone());
                // A program in a pipeline has no shell around it to notice its failure.
                if matches!(command, Node::Simple(_)) {
                    (path.shell.errexit, path.shell.error_trap) = (false, None);
                }
                for mut ended in self.subshell(command, path, context) {
                    ended.shell = state.shell.clone();
                    let own = (ended.status, ended.notes.last.clone());
                    next.push((ended, [statuses.as_slice(), &[own]].concat()));
                }
            }
            if !self.spend(next.len() * (index + 1)) {
                return Vec::new();
            }
            paths = next;
        }
        let finish = |(mut path, statuses): (State, Vec<(u8, Option<Step>)>)| {
            let failed = statuses.iter().rfind(|(status, _)| *status != 0);
            if let Some(failed) = failed.filter(|_| path.shell.pipefail) {
                (path.status, path.notes.last) = failed.clone();
            }
            if let Some((status, _)) = statuses.first() {
                path.assign(FIRST_STATUS, Text::at(1, &status.to_string()), false);
            }
            path.input.clone_from(&input);
            path
        };
        paths.into_iter().map(finish).collect()
    }
}

/// The status of the first command of the last pipeline. The next command removes it.
pub const FIRST_STATUS: &str = "PIPESTATUS[0]";

/// Sets the status of the paths that have not jumped, where no command gives one.
fn with_status(mut states: Vec<State>, status: u8) -> Vec<State> {
    for state in states.iter_mut().filter(|state| state.jump.is_none()) {
        state.status = status;
    }
    states
}

/// The paths that go on with this result, and all others.
fn split_by_status(states: Vec<State>, has_succeeded: bool) -> (Vec<State>, Vec<State>) {
    let is_chosen = |state: &State| state.jump.is_none() && (state.status == 0) == has_succeeded;
    states.into_iter().partition(is_chosen)
}
