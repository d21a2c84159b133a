//! What the cloud-init check asks for.

use std::path::PathBuf;
use std::time::Instant;

#[derive(Clone, Debug)]
pub struct CloudInitSpec {
    pub requirement: Requirement,
    /// User data has given its own result, which stands for the stage that runs it.
    pub has_script_result: bool,
    /// Only `run` has one.
    pub memory: Option<FailureMemory>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requirement {
    /// `--cloud-init`: every stage has ended well.
    Success,
    /// The same where cloud-init is installed. Elsewhere, the unit that implies this check decides.
    SuccessIfInstalled,
    /// cloud-init has ended, well or badly, or this time has come. It keeps a warm pool from
    /// stopping the instance in the middle of user data that no check judges.
    End { give_up_at: Instant },
}

/// Where a failure is kept, since cloud-init forgets it at the next boot.
#[derive(Clone, Debug)]
pub struct FailureMemory {
    pub state_dir: PathBuf,
    /// A dry run writes nothing.
    pub is_read_only: bool,
}
