//! What a unit check covers.

use std::sync::Arc;

use super::name::{Selector, SelectorSet, USER_DATA_UNIT};

/// The units that a check is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    Units(Selector),
    System,
}

/// One `--unit`, or `--system`.
#[derive(Clone, Debug)]
pub struct UnitSpec {
    pub subject: Subject,
    /// Left out of globs, targets and the system. A unit that is named is never ignored.
    pub ignored: Arc<SelectorSet>,
    /// User data has given its own result, which stands for the unit that runs it.
    pub has_script_result: bool,
}

impl UnitSpec {
    /// Whether it names `cloud-final` or `cloud-init.target`.
    pub fn names_user_data(&self) -> bool {
        matches!(self.subject, Subject::Units(Selector::Name(_))) && self.covers(USER_DATA_UNIT)
    }

    /// Whether this check's verdict depends on that unit.
    pub fn covers(&self, unit: &str) -> bool {
        match &self.subject {
            Subject::Units(Selector::Name(name)) => {
                name == unit || (unit == USER_DATA_UNIT && name == "cloud-init.target")
            }
            _ if self.ignored.matches(unit) => false,
            Subject::Units(glob) => glob.matches(unit),
            Subject::System => true,
        }
    }
}
