//! What `run` needs to know of a stack to take its deadline from it.

use std::time::Duration;

/// `run` ends this long before the stack gives up, so that its FAILURE arrives in time.
pub const DEADLINE_MARGIN: Duration = Duration::from_secs(15);

/// A launch hook lasts 100 heartbeat timeouts, each of 30 s or more. Past its end, its default
/// result may put an instance into service unchecked.
pub const MIN_HOOK_WAIT: Duration = Duration::from_secs(3000);

/// What a template says of one resource. Each error says what could not be evaluated.
#[derive(Clone, Debug)]
pub struct SignalTimeouts {
    /// The CreationPolicy's Timeout, if creation waits for signals.
    pub creation: Result<Option<Duration>, String>,
    /// The PauseTime, if a rolling update waits for signals.
    pub rolling_update: Result<Option<Duration>, String>,
    /// An update that launches instances creates the resource anew, under its CreationPolicy.
    pub update_replaces: Result<bool, String>,
}
