//! What lets `run` go on after a crash, when `cfn-ready.service` starts it again.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use checks::unit::{AGENT_UNIT, Systemd};
use host::state::{RUN_DIRECTORY, StateDirectory};
use host::watchers::Clock;
use host::{switch, variable};
use serde::{Deserialize, Serialize};

use super::protocol::Checkpoint;

const FILE: &str = "run.json";
const BUS_LIMIT: Duration = Duration::from_secs(1);

/// How far the command after `--` has got. It must not run twice.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ScriptProgress {
    #[default]
    NotStarted,
    Started,
    Succeeded,
}

/// The contents of `run.json`. The file exists from the unit's start until `run` ends by itself or
/// is stopped.
#[derive(Clone, Serialize, Deserialize)]
struct RunFile {
    /// The time since the boot at which the unit was started. The checkpoint counts from there.
    started: Duration,
    #[serde(flatten)]
    checkpoint: Checkpoint,
    script: ScriptProgress,
}

/// What this `run` leaves for a process that takes over after a crash. Clones share it.
#[derive(Clone)]
pub struct Supervision {
    /// `None` unless the shipped unit has started this process.
    store: Option<StateDirectory>,
    file: Rc<RefCell<RunFile>>,
}

/// Whether systemd restarted this process automatically. Stopping the unit between two processes
/// leaves `run.json` behind, and the next start must not count that as a crash. systemd before 235
/// does not report restarts, so a restart is assumed.
async fn is_automatic_restart(earlier_crashes: u32) -> bool {
    let systemd = Systemd::default();
    let unit = tokio::time::timeout(BUS_LIMIT, systemd.unit(AGENT_UNIT)).await;
    let own = unit
        .ok()
        .and_then(Result::ok)
        .filter(|unit| unit.active == "activating");
    let restarts = own.and_then(|unit| unit.restarts);
    restarts.is_none_or(|restarts| restarts > earlier_crashes)
}

impl Supervision {
    /// For a `run` that nothing will start again.
    pub fn none() -> Supervision {
        let file = RunFile {
            started: Clock::start().origin(),
            checkpoint: Checkpoint::default(),
            script: ScriptProgress::default(),
        };
        Supervision {
            store: None,
            file: Rc::new(RefCell::new(file)),
        }
    }

    /// Under the shipped unit, takes over from the previous process if that process crashed.
    pub async fn resume() -> Supervision {
        let mut supervision = Supervision::none();
        // The commands that `run` starts inherit the first variable, but not the second.
        if !switch("CFN_READY_SUPERVISED") || variable("NOTIFY_SOCKET").is_none() {
            return supervision;
        }
        let store = StateDirectory::open(RUN_DIRECTORY.into());
        let (earlier, warnings) = store.load::<RunFile>(FILE).await;
        for warning in warnings {
            tracing::warn!("{warning}");
        }
        if let Some(earlier) = earlier
            && is_automatic_restart(earlier.checkpoint.crashes).await
        {
            supervision.file.replace(RunFile {
                checkpoint: earlier.checkpoint.after_crash(),
                ..earlier
            });
        }
        supervision.store = Some(store);
        supervision.save().await;
        supervision
    }

    pub fn is_active(&self) -> bool {
        self.store.is_some()
    }

    /// The time since the unit was started.
    pub fn clock(&self) -> Clock {
        Clock::started_at(self.file.borrow().started)
    }

    pub fn checkpoint(&self) -> Checkpoint {
        self.file.borrow().checkpoint.clone()
    }

    pub fn set_checkpoint(&self, checkpoint: Checkpoint) -> impl Future<Output = ()> + use<> {
        self.file.borrow_mut().checkpoint = checkpoint;
        self.save()
    }

    pub fn script(&self) -> ScriptProgress {
        self.file.borrow().script
    }

    pub async fn set_script(&self, progress: ScriptProgress) {
        self.file.borrow_mut().script = progress;
        self.save().await;
    }

    /// The write is queued at once.
    fn save(&self) -> impl Future<Output = ()> + use<> {
        let file = self.file.borrow().clone();
        let written = self.store.as_ref().map(|store| store.put(FILE, Some(file)));
        async {
            if let Some(written) = written
                && let Some(warning) = written.await
            {
                tracing::warn!("{warning}");
            }
        }
    }

    /// Removes `run.json`, so that the unit's next start gets a new deadline.
    pub async fn finish(&self) {
        if let Some(store) = &self.store {
            store.put(FILE, None::<RunFile>).await;
        }
    }
}
