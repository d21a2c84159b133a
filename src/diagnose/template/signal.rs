//! A signal that an instance sends: what sends it, where to, and with which verdict.

use std::rc::Rc;

use aws::signal::TargetSpec;
use template::boot::{Boot, BootPath, Call, CallKind};
use template::resources::{Resources, THIS_STACK};
use template::text::Unknown;

use super::agent::{Agent, PLACEHOLDER};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Program {
    /// `cfn-ready.service`, which the user data starts.
    Unit,
    /// cfn-ready is configured, but only the image can start it.
    Configured,
    Run,
    /// `cfn-ready enable`, which configures the unit and starts it.
    Enable,
    /// `cfn-signal`, `signal-resource` or curl.
    Script,
}

impl Program {
    pub fn name(self) -> &'static str {
        match self {
            Program::Unit | Program::Configured => "cfn-ready.service",
            Program::Enable => "cfn-ready enable",
            Program::Run => "cfn-ready run",
            Program::Script => "the script's signal",
        }
    }
}

#[derive(Clone, PartialEq, Eq)]
pub enum SignalTarget {
    /// Without a name, it is the resource that launched the instance. `is_own_stack` is false
    /// where the stack has a literal or unknown name, which may yet be this one's.
    Resource {
        name: Option<String>,
        is_own_stack: bool,
    },
    Handle(url::Url),
    Hook(String),
    /// It cannot be told, and a finding says why.
    Unknown,
}

#[derive(Clone, PartialEq, Eq)]
pub enum SentStatus {
    Success,
    Failure,
    /// cfn-ready's checks decide.
    Checked,
    Unknown(Unknown),
}

pub struct SentSignal {
    pub program: Program,
    pub line: usize,
    pub targets: Vec<SignalTarget>,
    pub status: SentStatus,
    /// Whether a finding says that it may not work.
    pub is_in_doubt: bool,
    /// Set if it waits for cfn-ready's checks.
    pub agent: Option<Agent>,
    /// An index of the boot's calls. `None` if the image starts it, and so on every path.
    pub call: Option<usize>,
}

/// What one instance or group sends.
pub struct BootSignals {
    pub boot: Rc<Boot>,
    pub all: Vec<SentSignal>,
    /// The signals that a script spells out and never gets to.
    pub unreached: Vec<(SentSignal, Option<String>)>,
    /// The agent by the configuration alone, if there is one and it loads.
    pub configured: Option<Agent>,
    pub uses_cfn_ready: bool,
}

impl BootSignals {
    /// The signals that are sent on a path, in order, each with its position among the path's calls.
    pub fn on<'a>(&'a self, path: &'a BootPath) -> impl Iterator<Item = (usize, &'a SentSignal)> {
        let by_image = self.all.first().filter(|signal| signal.call.is_none());
        let by_script = path
            .signals
            .iter()
            .enumerate()
            .filter_map(|(position, call)| {
                let index = self
                    .all
                    .binary_search_by_key(&Some(*call), |signal| signal.call);
                Some((position, self.all.get(index.ok()?)?))
            });
        by_image
            .map(|signal| (0, signal))
            .into_iter()
            .chain(by_script)
    }

    pub fn call_of(&self, signal: &SentSignal) -> Option<&Call> {
        self.boot.calls.get(signal.call?)
    }

    /// Whether it is only a command that may signal in its turn.
    pub fn is_hidden(&self, signal: &SentSignal) -> bool {
        (self.call_of(signal)).is_some_and(|call| call.kind == CallKind::Hidden)
    }

    /// Those that can send SUCCESS.
    pub fn deciding(&self) -> impl Iterator<Item = &SentSignal> + Clone {
        (self.all.iter()).filter(|signal| signal.status != SentStatus::Failure)
    }

    pub fn agents(&self) -> impl Iterator<Item = &Agent> {
        let of_signals = self.deciding().filter_map(|signal| signal.agent.as_ref());
        of_signals.chain(&self.configured)
    }
}

pub fn is_own_stack(stack: &str, resources: &Resources) -> bool {
    stack == THIS_STACK || Some(stack) == resources.stack_name.as_deref()
}

/// The target with these names, either of which may come from the instance's tags.
pub fn resource_target(
    stack: Option<&str>,
    resource: Option<&str>,
    resources: &Resources,
) -> SignalTarget {
    if resource.is_some_and(|name| name.contains(PLACEHOLDER)) {
        return SignalTarget::Unknown;
    }
    SignalTarget::Resource {
        name: resource.map(String::from),
        is_own_stack: stack.is_none_or(|stack| is_own_stack(stack, resources)),
    }
}

pub fn targets_of(agent: &Agent, resources: &Resources) -> Vec<SignalTarget> {
    if agent
        .unknown(&["resource", "wait-handles", "lifecycle-hook"])
        .is_some()
    {
        return vec![SignalTarget::Unknown];
    }
    let target = |spec: &TargetSpec| match spec {
        TargetSpec::Stack(spec) => Some(resource_target(
            spec.stack.as_deref(),
            spec.resource.as_deref(),
            resources,
        )),
        TargetSpec::Handle(spec) => Some(SignalTarget::Handle(spec.url.expose().clone())),
        TargetSpec::Hook(spec) if spec.hook.contains(PLACEHOLDER) => Some(SignalTarget::Unknown),
        TargetSpec::Hook(spec) => Some(SignalTarget::Hook(spec.hook.clone())),
        TargetSpec::Heat(_) => None,
    };
    agent
        .plan
        .delivery
        .targets
        .iter()
        .filter_map(target)
        .collect()
}
