//! The shell's state on one path through a boot, and how the paths are kept few.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::boot::{Failure, Files, Step};
use crate::text::{Source, Text};

/// Above this, paths that differ only in their variables and files become one.
const MERGE_ABOVE: usize = 32;

/// Why the next command is not run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Jump {
    /// With the number of loops that are still to be left.
    Break(u8),
    Continue(u8),
    Return,
    Exit,
    /// The host goes down, or a command never ends. Nothing more is run.
    Halt,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Variable {
    pub value: Text,
    pub is_exported: bool,
}

/// What a subshell copies, and its parent gets back unchanged.
#[derive(Clone, Default, PartialEq)]
pub struct Shell {
    pub errexit: bool,
    pub errtrace: bool,
    pub pipefail: bool,
    pub allexport: bool,
    pub error_trap: Option<Rc<Text>>,
    pub exit_trap: Option<Rc<Text>>,
    pub arguments: Rc<Vec<Text>>,
    pub variables: Rc<BTreeMap<String, Rc<Variable>>>,
}

/// What a report says of a path. Paths that differ only in this are the same.
#[derive(Clone, Default)]
pub struct Notes {
    /// The command whose status `$?` holds.
    pub last: Option<Step>,
    /// The command whose status was last read from `$?`.
    pub status_read: Option<Step>,
    /// The command that ended a script or the boot.
    pub end: Option<Step>,
    /// The line of the last test whose result was not known.
    pub branch: Option<usize>,
}

#[derive(Clone, Default)]
pub struct State {
    pub status: u8,
    pub jump: Option<Jump>,
    pub shell: Shell,
    pub files: Files,
    /// What has been printed, where that is captured.
    pub output: Option<Text>,
    /// What can be read from standard input, where that is known.
    pub input: Option<Rc<Text>>,
    /// The signals so far, as indices of the boot's calls.
    pub signals: Vec<usize>,
    /// At most one step fails on a path.
    pub failure: Option<Failure>,
    pub notes: Notes,
}

impl State {
    pub fn variable(&self, name: &str) -> Option<&Variable> {
        self.shell.variables.get(name).map(Rc::as_ref)
    }

    pub fn assign(&mut self, name: &str, value: Text, exports: bool) {
        let was_exported = self.variable(name).is_some_and(|old| old.is_exported);
        let is_exported = exports || was_exported || self.shell.allexport;
        let variable = Rc::new(Variable { value, is_exported });
        Rc::make_mut(&mut self.shell.variables).insert(name.into(), variable);
    }

    pub fn print(&mut self, text: &Text) {
        if let Some(output) = &mut self.output {
            output.push(text);
        }
    }

    pub fn with_status(mut self, status: u8) -> State {
        self.status = status;
        self
    }

    /// Whether both go on in the same way, given the same variables and files. Which step has failed
    /// matters only for cfn-init, or if `tells_steps_apart`.
    fn is_like(&self, other: &State, tells_steps_apart: bool) -> bool {
        let kind = |failure: &Failure| {
            let is_told_apart = tells_steps_apart || failure.step.is_cfn_init();
            (
                failure.signals_before,
                failure.is_tested,
                failure.is_in_background,
                is_told_apart.then_some(failure.step.line),
            )
        };
        let options = |it: &Shell| (it.errexit, it.errtrace, it.pipefail, it.allexport);
        (self.status, self.jump) == (other.status, other.jump)
            && self.failure.as_ref().map(kind) == other.failure.as_ref().map(kind)
            && self.signals == other.signals
            && options(&self.shell) == options(&other.shell)
            && self.shell.error_trap == other.shell.error_trap
            && self.shell.exit_trap == other.shell.exit_trap
    }

    fn has_same_values(&self, other: &State) -> bool {
        self.shell == other.shell && self.files == other.files && self.output == other.output
    }

    /// Makes one path of two. Each value in which they differ becomes unknown.
    pub fn absorb(&mut self, other: State) {
        let unknown = Text::unknown(1, Source::other("a value that differs between branches"));
        let unknown_variable = Rc::new(Variable {
            value: unknown.clone(),
            is_exported: true,
        });
        keep_common(&mut self.shell.variables, &other.shell.variables, |_| {
            unknown_variable.clone()
        });
        keep_common(&mut self.files, &other.files, |content| {
            let source = Source::other("a branch of the script");
            Rc::new(Text::unknown(content.line(0), source))
        });
        if self.output != other.output {
            self.output = Some(unknown);
        }
        // The later failure is the one to report: it is less likely to be the installer's.
        let order = |state: &State| state.failure.as_ref().map(|failure| failure.order);
        if order(&other) > order(self) {
            (self.failure, self.notes) = (other.failure, other.notes);
        }
    }
}

fn keep_common<T: Eq>(
    own: &mut Rc<BTreeMap<String, Rc<T>>>,
    other: &Rc<BTreeMap<String, Rc<T>>>,
    unknown: impl Fn(&T) -> Rc<T>,
) {
    if own == other {
        return;
    }
    let both = own.iter().chain(other.iter());
    let common = both.map(|(name, value)| {
        let is_same = own.get(name) == other.get(name);
        (
            name.clone(),
            if is_same {
                value.clone()
            } else {
                unknown(value)
            },
        )
    });
    *own = Rc::new(common.collect());
}

type StateTest<'a> = dyn Fn(&State) -> bool + 'a;

/// Makes one of all paths that are the same. While there are too many, it gives up more detail.
pub fn merge(mut states: Vec<State>, is_in_loop: bool) -> Vec<State> {
    let has_failed = |state: &State| state.failure.is_some();
    let has_ended = |state: &State| has_failed(state) && state.jump == Some(Jump::Exit);
    // After a failure has ended a script, only a trap can still read its variables.
    let is_over = |state: &State| has_ended(state) && state.shell.exit_trap.is_none();
    let rounds: [(&StateTest, bool); 4] = [
        (&is_over, is_in_loop),
        (&has_ended, is_in_loop),
        (&has_failed, false),
        (&|_| true, false),
    ];
    for (may_lose_values, tells_steps_apart) in rounds {
        let mut kept: Vec<State> = Vec::new();
        for state in states {
            let is_same = |known: &&mut State| {
                known.is_like(&state, tells_steps_apart)
                    && (may_lose_values(&state) || known.has_same_values(&state))
            };
            match kept.iter_mut().find(is_same) {
                Some(known) => known.absorb(state),
                None => kept.push(state),
            }
        }
        states = kept;
        if states.len() <= MERGE_ABOVE {
            break;
        }
    }
    states
}
