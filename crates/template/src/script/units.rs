//! The systemd units that a boot enables and starts.

use super::builtins::fork;
use super::interpreter::{Context, Interpreter};
use super::state::State;
use crate::boot::{Call, CallKind, UnitUse};
use crate::text::Text;

const AGENT: &str = "cfn-ready";

impl Interpreter<'_> {
    /// `systemctl VERB UNIT...`, or `service UNIT VERB`.
    pub(super) fn systemctl(
        &mut self,
        program: &str,
        arguments: &[Text],
        line: usize,
        state: State,
        context: Context,
    ) -> Vec<State> {
        let words = || arguments.iter().map(Text::as_str);
        let mut operands: Vec<_> = words().filter(|word| !word.starts_with('-')).collect();
        if program == "service" {
            operands.reverse();
        }
        let (verb, units) = operands.split_first().unwrap_or((&"", &[]));
        if verb.starts_with("is-") || *verb == "status" {
            return fork(state, None, line);
        }
        let starts = ["start", "restart"].contains(verb)
            || (*verb == "enable" && words().any(|word| word == "--now"));
        if !starts && *verb != "enable" {
            return vec![state.with_status(0)];
        }
        let context = Context {
            is_in_background: context.is_in_background || words().any(|word| word == "--no-block"),
            ..context
        };
        // The start of a unit that signals is no step of the set-up.
        let signals = |unit: &&str| {
            let name = unit.trim_end_matches(".service");
            let file = format!("/{name}.service");
            name == AGENT
                || self
                    .boot
                    .files_with_signal
                    .keys()
                    .any(|path| path.ends_with(&file))
        };
        let mut states = if starts && !units.iter().any(signals) && !context.is_in_background {
            self.may_fail(state, context)
        } else {
            vec![state.with_status(0)]
        };
        for unit in units {
            let each = |state: State| match state.status {
                0 => self.use_unit(unit, starts, line, state, context),
                _ => vec![state],
            };
            states = states.into_iter().flat_map(each).collect();
            states = self.merge(states, context);
        }
        states
    }

    /// Starts a unit, or else only enables it.
    pub(crate) fn use_unit(
        &mut self,
        unit: &str,
        starts: bool,
        line: usize,
        mut state: State,
        context: Context,
    ) -> Vec<State> {
        let name = unit.trim_end_matches(".service");
        self.order += 1;
        self.boot.mentions_cfn_ready |= name.starts_with(AGENT);
        let first = UnitUse {
            line,
            started: None,
        };
        let known = self.boot.units.entry(name.into()).or_insert(first);
        if starts && known.started.is_none() {
            *known = UnitUse {
                line,
                started: Some(self.order),
            };
        }
        // What the unit's own file or a drop-in runs takes the place of the shipped command line.
        let file = format!("/{name}.service");
        let files = state
            .files
            .iter()
            .filter(|(path, _)| path.contains("/systemd/") && path.contains(&file));
        let (script, runs_command) = as_script(files.flat_map(|(_, content)| content.lines()));
        self.spend_on(&script);
        if name == AGENT && !runs_command {
            let kind = if starts {
                CallKind::StartUnit
            } else {
                CallKind::EnableUnit
            };
            self.record(Call::new(kind, line, Vec::new()), &mut state, context);
        }
        if !starts || !runs_command {
            return vec![state];
        }
        let context = Context {
            never_fails: true,
            is_in_background: true,
            ..context
        };
        let last = state.notes.last.clone();
        let mut states = self.run_shell(&script, &[], state, context);
        for state in &mut states {
            (state.status, state.notes.last) = (0, last.clone());
        }
        states
    }
}

/// A unit's `Environment` and `ExecStart` lines as commands, and whether it has one of the latter.
fn as_script(lines: impl Iterator<Item = Text>) -> (Text, bool) {
    let (mut environment, mut commands, mut is_continued) =
        (Text::default(), Text::default(), false);
    for line in lines {
        match line.split_once("=") {
            _ if is_continued => commands.push(&line),
            Some((key, value)) if key.as_str().trim().starts_with("ExecStart") => {
                let all = value.as_str();
                let start = all.len() - all.trim_start_matches(['-', '+', '!', ':', '@']).len();
                commands.push(&value.slice(start..all.len()));
            }
            Some((key, value)) if key.as_str().trim() == "Environment" => {
                environment.push(&Text::join(
                    &[
                        Text::at(line.line(0), "export"),
                        value,
                        Text::at(line.line(0), "\n"),
                    ],
                    " ",
                ));
                continue;
            }
            _ => continue,
        }
        is_continued = line.as_str().trim_end().ends_with('\\');
        if !line.as_str().ends_with('\n') {
            commands.push(&Text::at(line.line(0), "\n"));
        }
    }
    let runs_command = !commands.as_str().trim().is_empty();
    environment.push(&commands);
    (environment, runs_command)
}
