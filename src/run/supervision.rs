//! What lets `run` go on after a crash, when `cfn-ready.service` starts it again.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::protocol::Checkpoint;
use crate::host::state::{RUN_DIRECTORY, Store};
use crate::host::{switch, variable};
use crate::wait::Clock;

const FILE: &str = "run.json";

/// It exists from the unit's start until `run` ends by itself or is stopped.
#[derive(Serialize, Deserialize)]
struct RunFile {
    /// The time since the boot at which the unit was started. The checkpoint counts from there.
    started: Duration,
    #[serde(flatten)]
    checkpoint: Checkpoint,
}

/// The clock and the checkpoint of this `run`.
#[derive(Clone)]
pub struct Supervision {
    /// `None` unless the shipped unit has started this process.
    store: Option<Store>,
    pub clock: Clock,
    /// As this process found it, with the crash counted.
    pub checkpoint: Checkpoint,
}

impl Supervision {
    /// For a `run` that nothing will start again.
    pub fn none() -> Supervision {
        Supervision {
            store: None,
            clock: Clock::start(),
            checkpoint: Checkpoint::default(),
        }
    }

    /// Under the shipped unit, it takes over from a process that crashed, if there was one.
    pub async fn resume() -> Supervision {
        let mut supervision = Supervision::none();
        // The commands that `run` starts inherit the first variable, but not the second.
        if !switch("CFN_READY_SUPERVISED") || variable("NOTIFY_SOCKET").is_none() {
            return supervision;
        }
        let store = Store::open(RUN_DIRECTORY.into());
        let (earlier, warnings) = store.load::<RunFile>(FILE).await;
        warnings
            .iter()
            .for_each(|warning| tracing::warn!("{warning}"));
        if let Some(earlier) = earlier {
            supervision.clock = Clock::started_at(earlier.started);
            supervision.checkpoint = earlier.checkpoint.after_crash();
        }
        supervision.store = Some(store);
        supervision.save(supervision.checkpoint.clone()).await;
        supervision
    }

    pub fn is_active(&self) -> bool {
        self.store.is_some()
    }

    /// The write is queued at once.
    pub fn save(&self, checkpoint: Checkpoint) -> impl Future<Output = ()> + use<> {
        let file = RunFile {
            started: self.clock.origin(),
            checkpoint,
        };
        let written = self.store.as_ref().map(|store| store.put(FILE, Some(file)));
        async {
            if let Some(written) = written
                && let Some(warning) = written.await
            {
                tracing::warn!("{warning}");
            }
        }
    }

    /// Lets the unit's next start have a deadline of its own.
    pub async fn finish(&self) {
        if let Some(store) = &self.store {
            store.put(FILE, None::<RunFile>).await;
        }
    }
}
