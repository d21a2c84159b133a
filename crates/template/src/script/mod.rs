//! Works out what a boot's shell scripts do, without running them.
//!
//! `parse` has `convert` turn a script into the tree of `syntax`, within limits. The `interpreter` walks
//! that tree with a set of `state`s, one for each path. `expand`, `builtins`, `programs`, `files` and
//! `units` say what one command does to one state.

mod builtins;
mod convert;
mod execution;
mod expand;
mod files;
mod interpreter;
mod parse;
mod programs;
mod state;
mod syntax;
mod units;

#[cfg(test)]
mod tests;

pub(crate) use interpreter::{Context, Interpreter};
pub(crate) use parse::MAX_SCRIPT;
pub(crate) use programs::names_signal_program;
pub use programs::{always_succeeds, is_minor, program_name};
pub(crate) use state::{Jump, State};
pub use syntax::WrittenSignal;

/// The work that all scripts of one template may take, in commands followed on one path each.
pub const MAX_WORK: usize = 4_000_000;

pub struct Budget {
    spent: usize,
}

impl Budget {
    pub const FULL: Budget = Budget { spent: 0 };

    /// Whether the results are cut short, and so are of no use.
    pub fn is_used_up(&self) -> bool {
        self.spent > MAX_WORK
    }

    /// False once it is used up.
    pub fn spend(&mut self, work: usize) -> bool {
        self.spent = self.spent.saturating_add(work);
        !self.is_used_up()
    }

    fn use_up(&mut self) {
        self.spent = usize::MAX;
    }
}
