//! The commands that a report suggests for a unit. Each must run as it is printed. Pure.

use base::Finding;
use base::text::shell_word;

use super::facts::Unit;

/// A command with a unit as its last argument. A name such as `-.mount` must not read as an option.
pub fn command_for(command: &str, unit: &str) -> String {
    let end_of_options = if unit.starts_with('-') { "-- " } else { "" };
    format!("{command} {end_of_options}{}", shell_word(unit))
}

pub fn systemctl(verb: &str, unit: &str) -> String {
    command_for(&format!("systemctl {verb}"), unit)
}

/// Has the report quote this unit's journal, and suggest the command that shows all of it.
pub fn with_journal(mut finding: Finding, unit: &Unit) -> Finding {
    finding.evidence.add_unit(&unit.id);
    finding.then_run(format!("journalctl -b -u {}", shell_word(&unit.id)))
}
