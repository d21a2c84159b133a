//! What an instance does when it boots, as far as the template shows.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::script::{WrittenSignal, program_name};
use crate::text::{Source, Text, Unknown};

/// By path.
pub type Files = Rc<BTreeMap<String, Rc<Text>>>;

#[derive(Default)]
pub struct Boot {
    /// Each command of interest that is run on any path, once for each set of words that it gets.
    pub calls: Vec<Call>,
    /// Each way in which the boot can go.
    pub paths: Vec<BootPath>,
    /// The signals that its scripts spell out, whether or not a path gets to them.
    pub written: Vec<WrittenSignal>,
    /// As they are at the end, when all goes well.
    pub files: Files,
    /// The files that hold a signal or a wait handle's URL, each with its line.
    pub files_with_signal: BTreeMap<String, usize>,
    /// By name, without `.service`.
    pub units: BTreeMap<String, UnitUse>,
    /// The paths at which it makes cfn-ready stand in for cfn-signal.
    pub links: Vec<String>,
    /// Mistakes that keep a signal from being run at all, each with its line.
    pub problems: Vec<(usize, UserDataProblem)>,
    /// A part that cannot be read, so that nothing is known of the paths.
    pub unread: Option<Unknown>,
    /// The last program that it runs whose code the template does not show, with its line.
    pub unseen: Option<(usize, String)>,
    /// Whether such code runs in the script's own shell, where it can set variables and call functions.
    pub shares_shell: bool,
    /// Whether there is such code other than cfn-init's metadata, which could install anything.
    pub runs_unseen_code: bool,
    pub reboots: bool,
    /// Whether cloud-init is told to run the scripts in every boot.
    pub runs_in_each_boot: bool,
    /// Whether a loop holds the script up for as long as a step fails.
    pub waits_for_step: bool,
    /// Whether any command, file or unit names cfn-ready.
    pub mentions_cfn_ready: bool,
    /// The order and the line of the first command that downloads or installs cfn-ready.
    pub installs_cfn_ready: Option<(usize, usize)>,
    /// Whether it installs aws-cfn-bootstrap, which has cfn-init and cfn-signal.
    pub installs_helper_scripts: bool,
    /// The order of the last command that installs a program which signals.
    pub installed_at: usize,
}

impl Boot {
    pub(crate) fn cannot_read(&mut self, line: usize, what: &str) {
        self.unread
            .get_or_insert_with(|| Source::other(what).at(line));
    }

    pub(crate) fn note_unseen(&mut self, line: usize, program: &str) {
        self.runs_unseen_code = true;
        self.unseen = Some((line, program.chars().take(100).collect()));
    }

    /// The words with which it runs one of cfn-ready's commands.
    pub fn call_of(&self, verb: &str) -> Option<&[Text]> {
        let mut calls = self.calls.iter().map(|call| call.words.as_slice());
        calls.find(|words| {
            matches!(words, [program, own, ..]
                if program_name(program.as_str()) == "cfn-ready" && own.as_str() == verb)
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallKind {
    /// cfn-signal, the aws CLI's `signal-resource`, or a command of cfn-ready that signals.
    Signal,
    /// curl with a wait handle's URL.
    Put,
    /// A command that may signal in its turn.
    Hidden,
    /// A start of `cfn-ready.service`.
    StartUnit,
    /// `cfn-ready.service` is enabled for the next boot.
    EnableUnit,
    /// cfn-init.
    Init,
    /// Any other command of cfn-ready.
    Other,
}

pub struct Call {
    pub kind: CallKind,
    pub line: usize,
    /// Without wrappers such as `sudo`.
    pub words: Vec<Text>,
    /// A call with a lower number comes earlier.
    pub order: usize,
    pub is_in_background: bool,
    /// Whether the script tests its status, as with `||`.
    pub is_tested: bool,
    /// Whether `CFN_READY_WAIT=1` is in its environment.
    pub waits_for_checks: bool,
    /// Whether that variable is set, but not exported.
    pub has_unexported_wait: bool,
    /// Whether the boot has made its program a link to cfn-ready.
    pub is_linked: bool,
    /// The command whose status the script last read from `$?`, if the call's exit code is not written out.
    pub status_of: Option<Step>,
    /// The TOML files that have been written by then.
    pub config: Files,
}

impl Call {
    pub fn new(kind: CallKind, line: usize, words: Vec<Text>) -> Call {
        Call {
            kind,
            line,
            words,
            order: 0,
            is_in_background: false,
            is_tested: false,
            waits_for_checks: false,
            has_unexported_wait: false,
            is_linked: false,
            status_of: None,
            config: Files::default(),
        }
    }

    pub(crate) fn is_same(&self, other: &Call) -> bool {
        let key = |it: &Call| (it.kind, it.line, it.waits_for_checks, it.is_linked);
        key(self) == key(other) && self.words == other.words && self.config == other.config
    }
}

/// One way in which a boot can go.
pub struct BootPath {
    /// The calls that may signal, in order, as indices of the boot's calls.
    pub signals: Vec<usize>,
    /// `None` if all goes well.
    pub failure: Option<Failure>,
    /// The command that last ended a script, or that took the host down.
    pub end: Option<Step>,
    pub goes_down: bool,
    /// Whether that command never ends.
    pub hangs: bool,
    /// The line of its last test whose result is not known.
    pub branch: Option<usize>,
}

/// A command, for a report.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub line: usize,
    pub program: Rc<str>,
}

impl Step {
    pub(crate) fn new(line: usize, program: &str) -> Step {
        let program = program.chars().take(100).collect::<String>().into();
        Step { line, program }
    }

    pub fn is_cfn_init(&self) -> bool {
        &*self.program == "cfn-init"
    }
}

#[derive(Clone, Debug)]
pub struct Failure {
    pub step: Step,
    pub order: usize,
    /// How many of the path's signals come before it.
    pub signals_before: usize,
    /// Whether the script tests the step's status, as with `if` or `||`.
    pub is_tested: bool,
    pub is_in_background: bool,
}

#[derive(Clone, Copy)]
pub struct UnitUse {
    pub line: usize,
    /// The order of its start. `None` if it is only enabled.
    pub started: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UserDataProblem {
    NotEncoded,
    NoShebang,
    BlankBeforeShebang,
    WordsInShebang,
    OpenHereDocument,
}

impl UserDataProblem {
    /// What is wrong, and the fix.
    pub fn describe(self) -> (&'static str, &'static str) {
        match self {
            UserDataProblem::NotEncoded => (
                "the user data is not in base64, which EC2 requires",
                "put it in Fn::Base64",
            ),
            UserDataProblem::NoShebang => (
                "the user data does not start with #!, so cloud-init does not run it",
                "make #!/bin/bash its first line",
            ),
            UserDataProblem::BlankBeforeShebang => (
                "a blank line or a space comes before #!, so cloud-init cannot run the script",
                "make #! its first two characters",
            ),
            UserDataProblem::WordsInShebang => (
                "Linux passes all that follows the interpreter in #! as one word, so the script does not start",
                "give the options to `set` on the next line",
            ),
            UserDataProblem::OpenHereDocument => (
                "this here-document never ends, so the rest of the script is not run",
                "remove the blanks around its closing word",
            ),
        }
    }
}
