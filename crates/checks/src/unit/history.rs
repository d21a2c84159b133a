//! What earlier polls and the journal tell of a unit, beyond its present state. Pure.

use std::collections::HashMap;
use std::time::Duration;

use host::journal::StartEntry;

use super::facts::Unit;

/// A unit that ran for days and was restarted once must not be watched for days.
const MAX_WINDOW: Duration = Duration::from_secs(120);

/// One unit's restarts.
#[derive(Clone, Debug, Default)]
pub(super) struct Restarts {
    started: Option<Duration>,
    became_active: Option<Duration>,
    /// How long the unit stayed up before its last restart, once that is known.
    last_uptime: Option<Duration>,
    /// How many restarts were seen, for managers that have no `NRestarts`.
    pub count: u32,
    /// The last bad exit, which systemd forgets at each start.
    pub last_exit: Option<String>,
}

impl Restarts {
    /// How long the unit must stay up to show that it has left its crash loop.
    pub(super) fn window(&self) -> Duration {
        (self.last_uptime.unwrap_or_default() * 2).min(MAX_WINDOW)
    }
}

/// The restarts of every unit that one check covers.
#[derive(Debug, Default)]
pub(super) struct RestartHistory(HashMap<String, Restarts>);

impl RestartHistory {
    /// Takes in the units of one poll, and forgets all others.
    pub(super) fn update<'a>(&mut self, units: impl Iterator<Item = &'a Unit>) {
        let next = |unit: &Unit| {
            let mut restarts = self.of(unit);
            let has_started_again = restarts.started.is_some() && unit.started > restarts.started;
            if has_started_again && !unit.is_between_restarts() {
                restarts.count += 1;
            }
            if let (Some(began), Some(ended)) = (restarts.became_active, unit.left_active)
                && unit.became_active > Some(began)
            {
                restarts.last_uptime = Some(ended.saturating_sub(began));
            }
            if !unit.is_between_restarts() || restarts.started.is_none() {
                restarts.started = unit.started;
            }
            restarts.became_active = unit.became_active;
            restarts.last_exit = unit.bad_exit.clone().or(restarts.last_exit);
            (unit.id.clone(), restarts)
        };
        self.0 = units.map(next).collect();
    }

    pub(super) fn of(&self, unit: &Unit) -> Restarts {
        self.0.get(&unit.id).cloned().unwrap_or_default()
    }

    /// Whether systemd restarted the unit before the first poll, so recently that the window depends on it.
    pub(super) fn missed_restart(&self, unit: &Unit, now: Duration) -> bool {
        let age = now.saturating_sub(unit.became_active.unwrap_or_default());
        unit.is_active()
            && unit.was_restarted_by_systemd()
            && unit.left_active.is_some()
            && age < MAX_WINDOW
            && self.of(unit).last_uptime.is_none()
    }

    /// Works out the uptime before a missed restart. systemd keeps when that run ended, but only the
    /// journal keeps when it began. Without an entry, it may have begun as early as the boot.
    pub(super) fn add_missed_restart(&mut self, unit: &Unit, starts: &[StartEntry]) {
        let ended = unit.left_active.unwrap_or_default();
        let began = starts
            .iter()
            .rfind(|start| start.time < ended && start.result.as_deref() == Some("done"))
            .map_or(Duration::ZERO, |start| start.time);
        self.0.entry(unit.id.clone()).or_default().last_uptime = Some(ended - began);
    }
}

/// What is known of the last start of a unit that systemd has forgotten.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum LastStart {
    /// The journal cannot tell.
    Unreadable,
    /// No start has ended in this boot.
    NoTrace,
    Ended {
        result: String,
        message: String,
    },
}

impl LastStart {
    pub(super) fn from_journal(starts: Option<Vec<StartEntry>>) -> LastStart {
        match starts.map(|mut starts| starts.pop()) {
            None => LastStart::Unreadable,
            Some(Some(StartEntry {
                result: Some(result),
                message,
                ..
            })) => LastStart::Ended { result, message },
            Some(_) => LastStart::NoTrace,
        }
    }
}
