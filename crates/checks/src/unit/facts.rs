//! What systemd says of one unit. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use base::text::truncate;

use super::name::{AGENT_UNIT, CLOUD_INIT_DAEMON, kind};

/// Units by the name under which they were asked for, which may be an alias.
pub type Units = BTreeMap<String, Unit>;

/// One unit's state.
///
/// Times are on the monotonic clock, and are `None` for what has not happened in this boot. For an
/// active service, the only properties of the `Service` interface that are read are its type and restarts.
/// A healthy service among many has fewer still at the first poll: see `first_poll`.
#[derive(Clone, Debug, Default)]
pub struct Unit {
    pub id: String,
    /// `LoadState`, such as `loaded` or `masked`.
    pub load: String,
    pub load_error: String,
    /// `ActiveState`.
    pub active: String,
    /// `SubState`.
    pub sub: String,
    pub result: String,
    pub file_state: String,
    pub job: Option<u32>,
    pub transient: bool,
    /// A service's `Type=`.
    pub service_type: String,
    pub remains_after_exit: bool,
    pub restart_policy: String,
    /// `NRestarts`, which systemd has had since 235.
    pub restarts: Option<u32>,
    /// How the main process ended, as `exit status 3`, unless it has not or did so cleanly.
    pub bad_exit: Option<String>,
    /// A command of its last start failed. `systemctl reset-failed` clears the result, but not this.
    pub command_failed: bool,
    pub status_text: String,
    /// When its last start began.
    pub started: Option<Duration>,
    pub became_active: Option<Duration>,
    pub left_active: Option<Duration>,
    pub became_inactive: Option<Duration>,
    pub main_exited: Option<Duration>,
    pub has_conditions: bool,
    pub unmet_condition: Option<String>,
    pub unmet_assertion: Option<String>,
    pub wants: Vec<String>,
    pub requires: Vec<String>,
    /// The units that pull this one in, by any kind of dependency.
    pub wanted_by: Vec<String>,
    /// Those of them that cannot start without it.
    pub required_by: Vec<String>,
    /// It has a `BusName=`, so a D-Bus call can start it.
    pub has_bus_name: bool,
    pub after: Vec<String>,
    pub before: Vec<String>,
    pub conflicts: Vec<String>,
    pub triggers: Vec<String>,
    pub triggered_by: Vec<String>,
}

impl Unit {
    pub fn kind(&self) -> &str {
        kind(&self.id)
    }

    pub fn is_active(&self) -> bool {
        matches!(self.active.as_str(), "active" | "reloading")
    }

    pub fn is_between_restarts(&self) -> bool {
        self.sub.contains("auto-restart")
    }

    /// Not running, and nothing is about to change that.
    pub fn is_idle(&self) -> bool {
        self.active == "inactive" && self.job.is_none() && !self.is_between_restarts()
    }

    pub fn has_failed(&self) -> bool {
        self.active == "failed" && self.job.is_none() && !self.is_between_restarts()
    }

    /// Whether systemd has restarted it by itself. Without `NRestarts`, the best sign is that a unit
    /// with a restart policy has stopped before in this boot.
    pub fn was_restarted_by_systemd(&self) -> bool {
        let has_policy = !matches!(self.restart_policy.as_str(), "" | "no");
        match self.restarts {
            Some(restarts) => restarts > 0,
            None => has_policy && self.became_inactive.is_some(),
        }
    }

    /// Whether its file is missing or masked.
    pub fn is_absent(&self) -> bool {
        matches!(self.load.as_str(), "not-found" | "masked")
    }

    /// The agent's own unit is one in all but its type.
    pub fn is_oneshot(&self) -> bool {
        let is_agent = self.id == AGENT_UNIT && self.service_type == "notify";
        self.kind() == "service" && (self.service_type == "oneshot" || is_agent)
    }

    /// Whether it ran to a successful end. A daemon that was stopped looks the same, so the type counts.
    pub fn has_finished(&self) -> bool {
        let ran = self.main_exited.is_some()
            && self.result == "success"
            && !self.command_failed
            && !self.remains_after_exit;
        let is_meant_to_exit = self.is_oneshot() || self.id == CLOUD_INIT_DAEMON;
        is_meant_to_exit && ((self.is_idle() && ran) || (self.is_active() && self.sub == "exited"))
    }

    /// Whether a condition kept it from starting.
    pub fn is_skipped(&self) -> bool {
        self.is_idle() && self.unmet_condition.is_some() && !self.has_finished()
    }

    /// Whether its verdict includes the units that it pulls in.
    pub fn is_group(&self) -> bool {
        matches!(self.kind(), "target" | "timer")
    }
}

/// Why systemd cannot use the unit's file.
pub fn load_fault(unit: &Unit) -> Option<String> {
    match unit.load.as_str() {
        "not-found" => Some("not found".into()),
        "masked" => Some("masked".into()),
        "bad-setting" | "error" => Some(format!(
            "its unit file does not load: {}",
            truncate(&unit.load_error, 200)
        )),
        _ => None,
    }
}
