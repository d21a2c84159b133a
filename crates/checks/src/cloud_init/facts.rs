//! What one poll learns of cloud-init. Pure.

use std::collections::BTreeMap;
use std::fmt;

use serde::Deserialize;

/// cloud-init's names for its stages, in their order.
pub(super) const STAGES: [&str; 4] = ["init-local", "init", "modules-config", "modules-final"];

/// One of cloud-init's JSON files.
#[derive(Clone, Debug, Default)]
pub(super) enum Document<T> {
    #[default]
    Missing,
    /// Holds a sentence that names the file and the cause.
    Unreadable(String),
    Read(T),
}

impl<T> Document<T> {
    pub fn content(&self) -> Option<&T> {
        match self {
            Document::Read(content) => Some(content),
            _ => None,
        }
    }
}

/// `result.json`, which appears after the last stage.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct FinalResult {
    pub errors: Vec<String>,
}

/// `status.json`, which is rewritten before and after each stage.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Status {
    /// The stage that is running.
    pub stage: Option<String>,
    init_local: Stage,
    /// The stage that reads the user data.
    pub init: Stage,
    modules_config: Stage,
    modules_final: Stage,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Stage {
    pub start: Option<f64>,
    pub finished: Option<f64>,
    pub errors: Vec<String>,
    /// The warnings that make `cloud-init status` say "degraded", by their log level. Releases
    /// before 23.4 only log them.
    pub recoverable_errors: Option<BTreeMap<String, Vec<String>>>,
}

impl Stage {
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        let by_level = self.recoverable_errors.iter().flat_map(BTreeMap::values);
        by_level.flatten().map(String::as_str)
    }
}

impl Status {
    pub fn stages(&self) -> impl Iterator<Item = (&'static str, &Stage)> {
        STAGES.into_iter().zip([
            &self.init_local,
            &self.init,
            &self.modules_config,
            &self.modules_final,
        ])
    }
}

/// Why cloud-init does not run on this host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Absence {
    NotInstalled,
    /// Holds what disables it.
    Disabled(&'static str),
}

impl fmt::Display for Absence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Absence::NotInstalled => f.write_str("cloud-init is not installed on this host"),
            Absence::Disabled(cause) => write!(f, "cloud-init is disabled by {cause}"),
        }
    }
}

/// What cloud-init has left on the file system in this boot.
#[derive(Clone, Debug, Default)]
pub(super) struct Files {
    pub result: Document<FinalResult>,
    pub status: Document<Status>,
    /// The warnings of the stage `init`, for a release whose status lacks them.
    pub logged_warnings: Vec<String>,
    /// Known only while there is neither a result nor a status.
    pub absence: Option<Absence>,
    /// The id for which cloud-init runs user data once.
    pub instance: Option<String>,
    /// A process of the last stage outlives the result, as the one does that carries out `power_state`.
    pub is_lingering: bool,
}

/// What systemd says of the units that run cloud-init.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) enum Runner {
    /// It was not asked, or did not answer.
    #[default]
    Unknown,
    Busy,
    /// This stage's unit waits for the agent, so user data is what called it.
    WaitsForAgent(String),
    /// The last stage is ordered after this unit, whose start lasts until the agent ends.
    BehindAgent(String),
    /// This unit has ended in this way, and no result can follow.
    Ended {
        unit: String,
        how: String,
    },
    /// This unit has not run, and nothing is about to start it.
    NeverStarted(String),
    /// A shutdown cuts the stages short, which is no failure: the script may have asked for it.
    Stopping,
}
