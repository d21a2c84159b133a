//! All that one poll saw, and what follows from it about a unit's age and restarts. Pure.

use std::time::Duration;

use base::WindowStart;
use base::text::count;

use super::facts::{Unit, Units};
use super::history::{LastStart, RestartHistory};
use super::queue::Queue;

/// With no window to catch a crash loop, a unit that systemd restarted this recently is pending.
const RECENT_RESTART: Duration = Duration::from_secs(10);

/// The units and jobs that one poll read. Every verdict on units is a function of this.
pub struct UnitSnapshot<'a> {
    /// When the poll began, on systemd's clock.
    pub now: Duration,
    pub stable_for: Duration,
    pub units: &'a Units,
    pub queue: &'a Queue,
    pub history: &'a RestartHistory,
    /// How the last start ended, for a named unit that systemd may have forgotten.
    pub last_start: Option<LastStart>,
    /// The most similar name, for a named unit that was not found.
    pub nearest: Option<String>,
}

impl UnitSnapshot<'_> {
    pub fn since(&self, moment: Duration) -> Duration {
        self.now.saturating_sub(moment)
    }

    /// Those of these units that the poll read.
    pub fn among<'s>(&'s self, names: &'s [String]) -> impl Iterator<Item = &'s Unit> {
        names.iter().filter_map(|name| self.units.get(name))
    }

    /// The socket that would start this unit, if it is listening.
    pub fn listener<'s>(&'s self, unit: &'s Unit) -> Option<&'s Unit> {
        self.among(&unit.triggered_by)
            .find(|trigger| trigger.kind() == "socket" && trigger.is_active())
    }

    /// How long the unit has been active.
    pub fn age(&self, unit: &Unit) -> Duration {
        self.since(unit.became_active.unwrap_or_default())
    }

    pub fn window_start(&self, unit: &Unit) -> WindowStart {
        WindowStart::Aged {
            age: self.age(unit),
            at_least: self.history.of(unit).window(),
        }
    }

    pub fn restarts(&self, unit: &Unit) -> u32 {
        unit.restarts.unwrap_or_else(|| self.history.of(unit).count)
    }

    /// Whether a recent restart makes the unit pending, which it does only where there is no window.
    pub fn just_restarted(&self, unit: &Unit) -> bool {
        unit.was_restarted_by_systemd()
            && unit.is_active()
            && !unit.has_finished()
            && self.stable_for.is_zero()
            && self.age(unit) < RECENT_RESTART
    }

    /// A clause such as `, after 2 restarts`, or nothing if there were none.
    pub fn after_restarts(&self, unit: &Unit) -> String {
        let restarts = match self.restarts(unit) {
            0 => return String::new(),
            number => count(number as usize, "restart"),
        };
        match self.history.of(unit).last_exit {
            Some(exit) => format!(", after {restarts} (last end: {exit})"),
            None => format!(", after {restarts}"),
        }
    }

    /// The reason for a unit that is between restarts.
    pub fn describe_restart(&self, unit: &Unit) -> String {
        let exit = unit
            .bad_exit
            .clone()
            .unwrap_or_else(|| format!("result {}", unit.result));
        let restarts = count(self.restarts(unit) as usize, "restart");
        format!("waiting to restart after {exit}; {restarts} so far")
    }

    /// The reason for a unit that has failed.
    pub fn describe_failure(&self, unit: &Unit) -> String {
        let mut reason = format!("failed with result {}", unit.result);
        if let Some(exit) = &unit.bad_exit {
            reason += &format!(" ({exit})");
        }
        if self.restarts(unit) > 0 {
            reason += &format!(" after {}", count(self.restarts(unit) as usize, "restart"));
        }
        reason
    }
}
