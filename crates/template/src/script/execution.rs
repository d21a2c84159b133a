//! Follows a command that runs a program, and records it if it signals.

use std::rc::Rc;

use super::builtins::{Assignments, fork};
use super::convert::OUTPUT;
use super::expand::Expanded;
use super::interpreter::{Context, Interpreter};
use super::programs::{
    MINOR, QUESTIONS, RUN_OTHER_CODE, always_succeeds, detaching_wrapper, holds_signal, is_signal,
    program_name, without_wrappers,
};
use super::state::{Jump, State};
use crate::boot::{Call, CallKind, Step};
use crate::text::{Source, Text};

/// Of one instance or group, counting a line once for each set of words that it gets.
const MAX_CALLS: usize = 200;

impl Interpreter<'_> {
    pub(super) fn program(
        &mut self,
        words: &[Text],
        command: &Expanded,
        mut state: State,
        context: Context,
    ) -> Vec<State> {
        let has_timeout = words.iter().take(3).any(|word| word.as_str() == "timeout");
        let (inner, mut environment) = without_wrappers(words);
        let (wrappers, words) = words.split_at(words.len() - inner.len());
        if let Some(wrapper) = detaching_wrapper(wrappers) {
            let context = Context {
                is_in_background: true,
                ..context
            };
            let mut states = self.program(words, command, state, context);
            for state in &mut states {
                state.notes.last = Some(Step::new(command.line, wrapper));
            }
            return states.into_iter().map(|it| it.with_status(0)).collect();
        }
        environment.extend(command.assignments.iter().cloned());
        let (line, Some((path, arguments))) = (command.line, words.split_first()) else {
            return vec![state];
        };
        let name = program_name(path.as_str());
        let step = Step::new(line, name);
        state.notes.last = Some(step.clone());
        self.note_installer(name, words, line);
        if let Some(script) = self.read_program(&state, path.as_str()) {
            return self.in_child(arguments, &environment, state, |this, state| {
                this.run_file(&script, state, context)
            });
        }
        if name == "crontab"
            && let Some(table) = state.input.as_ref().filter(|it| holds_signal(it.as_str()))
        {
            self.boot
                .files_with_signal
                .insert("the crontab".into(), table.line(0));
        }
        if let Some(kind) = self.kind_of_call(name, words) {
            return self.call(kind, words, command, &environment, state, context);
        }
        self.change_files(name, arguments, line, &mut state);
        let has = |word: &str| arguments.iter().any(|it| it.as_str() == word);
        let is_delayed = arguments
            .iter()
            .any(|it| it.as_str().starts_with('+') || it.as_str().contains(':'));
        let goes_down = match name {
            "reboot" | "poweroff" | "halt" => true,
            "shutdown" => !is_delayed && (has("now") || has("0")),
            "systemctl" => has("reboot") || has("poweroff"),
            "init" | "telinit" => has("6") || has("0"),
            _ => false,
        };
        self.boot.reboots |= goes_down || name == "shutdown";
        let never_ends = match name {
            "sleep" => has("infinity"),
            "tail" => has("-f") || has("-F"),
            "cloud-init" => has("status") && has("--wait"),
            _ => false,
        };
        let stops_boot = goes_down || (never_ends && !has_timeout && state.output.is_none());
        match name {
            _ if stops_boot && context.is_in_background => vec![state.with_status(0)],
            "wait" => {
                // With a job's id it passes on the failure of what ran in the background.
                let has_failed = !arguments.is_empty()
                    && state.failure.as_ref().is_some_and(|it| it.is_in_background);
                vec![state.with_status(u8::from(has_failed))]
            }
            // If that fails, there is no cfn-signal to report it.
            _ if words
                .iter()
                .any(|word| word.as_str().contains("cfn-bootstrap"))
                && !name.ends_with("sh") =>
            {
                vec![state.with_status(0)]
            }
            _ if stops_boot => {
                (state.jump, state.notes.end) = (Some(Jump::Halt), Some(step));
                vec![state]
            }
            "sh" | "bash" | "dash" | "su" | "runuser" => {
                self.shell(name, arguments, &environment, line, state, context)
            }
            "systemctl" | "service" => self.systemctl(name, arguments, line, state, context),
            "which" | "type" | "command" => {
                let found = arguments
                    .last()
                    .map(|it| format!("/{}\n", program_name(it.as_str())));
                state.print(&Text::at(line, &found.unwrap_or_default()));
                fork(state, None, line)
            }
            _ if always_succeeds(name) => vec![state.with_status(0)],
            _ if QUESTIONS.contains(&name) => fork(state, None, line),
            _ if MINOR.contains(&name) && context.is_tested => self.may_fail(state, context),
            _ if MINOR.contains(&name) => vec![state.with_status(0)],
            _ => {
                let is_system_program = ["/usr/bin/", "/usr/sbin/", "/bin/", "/sbin/", "/opt/aws/"]
                    .iter()
                    .any(|directory| path.as_str().starts_with(directory));
                if let Some(source) = path.sole_unknown() {
                    self.boot
                        .note_unseen(line, &format!("a command from {source}"));
                    self.boot.shares_shell = true;
                } else if RUN_OTHER_CODE.iter().any(|start| name.starts_with(start))
                    || name.ends_with(".sh")
                    || (path.as_str().contains('/') && !is_system_program)
                {
                    self.boot.note_unseen(line, path.as_str());
                }
                self.may_fail(state, context)
            }
        }
    }

    /// Goes on from a step, which is the state's last command: once as it succeeds, and once as it fails.
    pub(crate) fn may_fail(&mut self, state: State, context: Context) -> Vec<State> {
        match &state.failure {
            Some(failure) => {
                let is_retry = Some(&failure.step) == state.notes.last.as_ref();
                vec![state.with_status(u8::from(is_retry))]
            }
            None if context.never_fails => vec![state.with_status(0)],
            None => {
                let mut failed = state.clone().with_status(1);
                self.count_as_failure(&mut failed, context);
                vec![state.with_status(0), failed]
            }
        }
    }

    /// Until the program that signals is installed, no failure can be signalled.
    fn note_installer(&mut self, name: &str, words: &[Text], line: usize) {
        let names = |program: &str| {
            let is_it = |word: &Text| {
                word.as_str().contains(program) && !word.as_str().contains("/etc/cfn-ready")
            };
            words.iter().any(is_it)
        };
        let is_use = is_signal(words)
            || ["systemctl", "echo"].contains(&name)
            || (name == "cfn-ready"
                && words
                    .get(1)
                    .is_some_and(|verb| !verb.as_str().starts_with('-')));
        self.boot.mentions_cfn_ready |=
            words.iter().any(|word| word.as_str().contains("cfn-ready"));
        if names("cfn-ready")
            && [
                "apt", "apt-get", "curl", "dnf", "dpkg", "rpm", "wget", "yum",
            ]
            .contains(&name)
        {
            self.boot
                .installs_cfn_ready
                .get_or_insert((self.order, line));
        }
        self.boot.installs_helper_scripts |= names("cfn-bootstrap");
        if !is_use && (names("cfn-bootstrap") || names("cfn-ready")) {
            self.boot.installed_at = self.order;
        }
    }

    fn kind_of_call(&self, name: &str, words: &[Text]) -> Option<CallKind> {
        let has_handle = || {
            let mut sources = words.iter().flat_map(Text::unknowns);
            sources.any(|source| self.resources.is_handle(source))
        };
        let line = || Text::join(words, " ");
        let passes_text =
            always_succeeds(name) || MINOR.contains(&name) || QUESTIONS.contains(&name);
        let runs_text = ["sh", "bash", "dash", "su", "runuser", "command"].contains(&name);
        let is_unknown = words
            .first()
            .is_some_and(|it| it.known().is_err() && name.starts_with('$'));
        let is_python_init = name.starts_with("python")
            && words
                .get(1)
                .is_some_and(|it| program_name(it.as_str()) == "cfn-init");
        Some(match name {
            _ if is_signal(words) => CallKind::Signal,
            _ if name == "cfn-init" || is_python_init => CallKind::Init,
            "cfn-ready" => CallKind::Other,
            "curl" if has_handle() => CallKind::Put,
            _ if passes_text || runs_text => return None,
            _ if is_unknown
                && words.iter().any(|it| {
                    ["-e", "--exit-code", "--success"].contains(&it.as_str())
                        || it.as_str().starts_with("--resource")
                }) =>
            {
                CallKind::Hidden
            }
            _ if has_handle() || holds_signal(line().as_str()) => CallKind::Hidden,
            _ => return None,
        })
    }

    fn call(
        &mut self,
        kind: CallKind,
        words: &[Text],
        command: &Expanded,
        environment: &Assignments,
        mut state: State,
        context: Context,
    ) -> Vec<State> {
        const WAIT: &str = "CFN_READY_WAIT";
        let own = environment
            .iter()
            .find(|(name, _)| name == WAIT)
            .map(|(_, value)| value);
        let exported = state
            .variable(WAIT)
            .filter(|it| it.is_exported)
            .map(|it| &it.value);
        let is_on = |value: &Text| ["1", "true"].contains(&value.as_str());
        let mut call = Call::new(kind, command.line, words.to_vec());
        call.waits_for_checks = own.or(exported).is_some_and(is_on);
        call.has_unexported_wait =
            own.or(exported).is_none() && state.variable(WAIT).is_some_and(|it| is_on(&it.value));
        call.is_linked = words.iter().take(2).any(|program| {
            let is_it =
                |link: &String| link == program.as_str() || program.as_str() == "cfn-signal";
            self.boot.links.iter().any(is_it)
        });
        call.status_of = state
            .notes
            .status_read
            .clone()
            .filter(|_| command.has_variable_status);
        // The body of a request may be in a file, or come through a pipe.
        for word in words.iter().filter(|_| kind == CallKind::Put) {
            let file = self.read(&state, word.as_str().trim_start_matches('@'));
            let body = file.or(state.input.clone().filter(|_| word.as_str() == "@-"));
            call.words.extend(body.as_deref().cloned());
        }
        self.record(call, &mut state, context);
        state.print(&Text::unknown(command.line, Source::other(OUTPUT)));
        match kind {
            CallKind::Init => self.cfn_init(words, state, context),
            CallKind::Other => self.may_fail(state, context),
            _ => vec![state.with_status(0)],
        }
    }

    /// Adds a call to the boot, and a signal to the path too.
    pub(crate) fn record(&mut self, mut call: Call, state: &mut State, context: Context) {
        self.spend(
            self.boot.calls.len() / 8 + call.words.iter().map(Text::size).sum::<usize>() / 64,
        );
        (call.order, call.is_in_background) = (self.order, context.is_in_background);
        call.is_tested = context.is_tested;
        call.config = state.files.clone();
        Rc::make_mut(&mut call.config).retain(|path, _| path.ends_with(".toml"));
        let (may_signal, line) = (
            !matches!(call.kind, CallKind::Init | CallKind::Other),
            call.line,
        );
        let calls = &mut self.boot.calls;
        let index = match calls.iter().position(|known| known.is_same(&call)) {
            Some(index) => {
                // What `$?` holds is reported only after a failure, and cfn-init's comes first.
                let is_telling = state
                    .failure
                    .as_ref()
                    .is_some_and(|it| it.step.is_cfn_init() || self.last_init.is_none());
                if let Some(known) = calls.get_mut(index).filter(|_| is_telling) {
                    known.status_of = call.status_of;
                }
                index
            }
            None if calls.len() >= MAX_CALLS => {
                return self
                    .boot
                    .cannot_read(line, "a script with too many signals");
            }
            None => {
                calls.push(call);
                calls.len() - 1
            }
        };
        if may_signal && !state.signals.contains(&index) {
            state.signals.push(index);
        }
    }

    /// Does `work` with the arguments and the environment of a new process.
    pub(crate) fn in_child(
        &mut self,
        arguments: &[Text],
        environment: &Assignments,
        mut state: State,
        work: impl FnOnce(&mut Self, State) -> Vec<State>,
    ) -> Vec<State> {
        let parent = state.shell.clone();
        state.shell.arguments = Rc::new(arguments.to_vec());
        for (name, value) in environment {
            state.assign(name, value.clone(), true);
        }
        let mut states = work(self, state);
        states
            .iter_mut()
            .for_each(|state| state.shell = parent.clone());
        states
    }

    /// `sh -c TEXT`, `bash FILE`, or a shell that reads its standard input.
    fn shell(
        &mut self,
        name: &str,
        arguments: &[Text],
        environment: &Assignments,
        line: usize,
        mut state: State,
        context: Context,
    ) -> Vec<State> {
        let is_option =
            |word: &Text| word.as_str().starts_with(['-', '+']) || word.as_str() == "pipefail";
        let takes_text = |word: &Text| {
            is_option(word) && !word.as_str().starts_with("--") && word.as_str().contains('c')
        };
        let has_user = ["su", "runuser"].contains(&name);
        let first = match arguments.iter().position(takes_text) {
            Some(index) if has_user => index + 1,
            None if has_user => arguments.len(),
            _ => arguments.iter().take_while(|word| is_option(word)).count(),
        };
        let (options, operands) = arguments.split_at(first);
        let (script, arguments) = match operands {
            [text, rest @ ..] if options.iter().any(takes_text) => (
                Some(Rc::new(text.clone())),
                rest.get(1..).unwrap_or_default(),
            ),
            [file, rest @ ..] if !options.iter().any(|it| it.as_str() == "-s") => {
                (self.read(&state, file.as_str()), rest)
            }
            rest => (state.input.take(), rest),
        };
        let Some(script) = script.filter(|script| script.sole_unknown().is_none()) else {
            let file = operands
                .first()
                .map_or("a script from a pipe", Text::as_str);
            self.boot.note_unseen(line, file);
            if operands
                .iter()
                .flat_map(Text::unknowns)
                .any(|it| self.resources.is_handle(it))
            {
                self.record(
                    Call::new(CallKind::Hidden, line, operands.to_vec()),
                    &mut state,
                    context,
                );
            }
            state.notes.last = Some(Step::new(
                line,
                operands
                    .first()
                    .map_or(name, |it| program_name(it.as_str())),
            ));
            return self.may_fail(state, context);
        };
        let options = if has_user { &[] } else { options };
        self.in_child(arguments, environment, state, |this, state| {
            this.run_shell(&script, options, state, context)
        })
    }
}
