//! systemd's jobs, and which of them wait for the agent. Pure.

use std::collections::BTreeSet;

/// A change of a unit's state that is queued or under way.
#[derive(Clone, Debug)]
pub struct Job {
    pub unit: String,
    /// Such as `start` or `stop`.
    pub kind: String,
    /// True while it is queued, and false once it runs.
    pub waiting: bool,
}

/// systemd's jobs, seen from the agent.
#[derive(Clone, Debug, Default)]
pub struct Queue {
    pub jobs: Vec<Job>,
    /// Units whose start ends only when the agent does: its own, and any that waits for that in `systemctl start`.
    pub held: BTreeSet<String>,
    /// Units whose jobs are ordered after those.
    pub behind: BTreeSet<String>,
}

impl Queue {
    /// Whether the unit's job cannot end before the agent does.
    pub fn waits_for_agent(&self, unit: &str) -> bool {
        self.held.contains(unit) || self.behind.contains(unit)
    }

    /// The jobs that can end while the agent runs.
    pub fn left(&self) -> impl Iterator<Item = &Job> {
        self.jobs
            .iter()
            .filter(|job| !self.waits_for_agent(&job.unit))
    }
}
