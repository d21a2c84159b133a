//! Turns a unit's D-Bus properties into a `Unit`. A property that an old manager lacks reads as empty.

use std::collections::HashMap;
use std::time::Duration;

use zbus::Variant;

use super::facts::Unit;

/// The code of a process that was not killed.
const EXITED: i64 = 1;

/// The reply to `GetAll`, borrowed from its message.
pub struct Properties<'a>(pub HashMap<&'a str, Variant<'a>>);

fn text(value: &Variant<'_>) -> Option<String> {
    if let Variant::Str(text) = value {
        Some(text.to_string())
    } else {
        None
    }
}

fn number(value: &Variant<'_>) -> Option<i64> {
    match value {
        Variant::Bool(value) => Some((*value).into()),
        Variant::I32(value) => Some((*value).into()),
        Variant::U32(value) => Some((*value).into()),
        Variant::U64(value) => (*value).try_into().ok(),
        _ => None,
    }
}

fn parts<'v, 'a>(value: &'v Variant<'a>) -> &'v [Variant<'a>] {
    match value {
        Variant::Array(items) => items.inner(),
        Variant::Structure(fields) => fields.fields(),
        _ => &[],
    }
}

impl<'a> Properties<'a> {
    fn text(&self, name: &str) -> String {
        self.0.get(name).and_then(text).unwrap_or_default()
    }

    fn number(&self, name: &str) -> Option<i64> {
        self.0.get(name).and_then(number)
    }

    fn parts(&self, name: &str) -> &[Variant<'a>] {
        self.0.get(name).map_or(&[], parts)
    }

    fn names(&self, lists: &[&str]) -> Vec<String> {
        let mut names: Vec<_> = lists
            .iter()
            .flat_map(|list| self.parts(list))
            .filter_map(text)
            .collect();
        names.sort();
        names.dedup();
        names
    }

    fn time(&self, event: &str) -> Option<Duration> {
        let micros = self.number(&format!("{event}TimestampMonotonic"))?;
        (micros > 0).then(|| Duration::from_micros(micros.unsigned_abs()))
    }

    /// The conditions or assertions that failed. Their result alone is also false for a unit that never ran.
    fn unmet(&self, kind: &str) -> Option<String> {
        self.time(kind)
            .filter(|_| self.number(&format!("{kind}Result")) == Some(0))?;
        let failed = |test: &Variant<'_>| match parts(test) {
            [name, trigger, negated, value, state] if number(state)? < 0 => {
                let mark = |flag, mark| if number(flag) == Some(1) { mark } else { "" };
                Some(format!(
                    "{}={}{}{}",
                    text(name)?,
                    mark(trigger, "|"),
                    mark(negated, "!"),
                    text(value)?
                ))
            }
            _ => None,
        };
        let tests = self.parts(&format!("{kind}s"));
        let named: Vec<_> = tests.iter().filter_map(failed).collect();
        // A reload forgets which one it was.
        let all = || {
            tests.iter().filter_map(|test| {
                Some(format!(
                    "{}={}",
                    text(parts(test).first()?)?,
                    text(parts(test).get(3)?)?
                ))
            })
        };
        Some(if named.is_empty() {
            all().collect::<Vec<_>>().join(" or ")
        } else {
            named.join(", ")
        })
    }

    /// Whether a command of the last start failed. A reload forgets each command's status, so the
    /// main process's counts too. Always false if the manager does not show `SuccessExitStatus=`.
    fn command_failed(&self) -> bool {
        let [statuses, signals] = self.parts("SuccessExitStatus") else {
            return false;
        };
        let is_failure = |may_fail, code: Option<i64>, status: Option<i64>| {
            let excused = parts(if code == Some(EXITED) {
                statuses
            } else {
                signals
            });
            number(may_fail) == Some(0)
                && status != Some(0)
                && !excused.iter().any(|excuse| number(excuse) == status)
        };
        let mut commands = ["ExecStartPre", "ExecStart", "ExecStartPost"]
            .iter()
            .flat_map(|list| self.parts(list));
        let main_failed = self
            .parts("ExecStart")
            .last()
            .and_then(|last| parts(last).get(2))
            .is_some_and(|may_fail| {
                is_failure(
                    may_fail,
                    self.number("ExecMainCode"),
                    self.number("ExecMainStatus"),
                )
            });
        main_failed
            || commands.any(|command| match parts(command) {
                [_, _, may_fail, .., code, status] => {
                    is_failure(may_fail, number(code), number(status))
                }
                _ => false,
            })
    }

    fn bad_exit(&self) -> Option<String> {
        match (self.number("ExecMainCode")?, self.number("ExecMainStatus")?) {
            (_, 0) => None,
            (EXITED, 203) => Some("exit status 203, its program could not be run".into()),
            (EXITED, status) => Some(format!("exit status {status}")),
            (_, signal) => Some(format!("signal {signal}")),
        }
    }
}

impl From<Properties<'_>> for Unit {
    fn from(p: Properties<'_>) -> Unit {
        let result = p.text("Result");
        let skipped_by_command = (result == "exec-condition").then(|| "ExecCondition=".to_owned());
        Unit {
            id: p.text("Id"),
            load: p.text("LoadState"),
            load_error: p
                .parts("LoadError")
                .get(1)
                .and_then(text)
                .unwrap_or_default(),
            active: p.text("ActiveState"),
            sub: p.text("SubState"),
            result,
            file_state: p.text("UnitFileState"),
            job: p
                .parts("Job")
                .first()
                .and_then(number)
                .and_then(|id| id.try_into().ok())
                .filter(|id| *id != 0),
            transient: p.number("Transient") == Some(1),
            service_type: p.text("Type"),
            remains_after_exit: p.number("RemainAfterExit") == Some(1),
            restart_policy: p.text("Restart"),
            restarts: p
                .number("NRestarts")
                .and_then(|count| count.try_into().ok()),
            bad_exit: p.bad_exit(),
            command_failed: p.command_failed(),
            status_text: p.text("StatusText"),
            started: p.time("InactiveExit"),
            became_active: p.time("ActiveEnter"),
            left_active: p.time("ActiveExit"),
            became_inactive: p.time("InactiveEnter"),
            main_exited: p.time("ExecMainExit"),
            has_conditions: ["Conditions", "Asserts", "ExecCondition"]
                .iter()
                .any(|list| !p.parts(list).is_empty()),
            unmet_condition: skipped_by_command.or_else(|| p.unmet("Condition")),
            unmet_assertion: p.unmet("Assert"),
            wants: p.names(&["Wants", "Upholds"]),
            requires: p.names(&["Requires", "Requisite", "BindsTo"]),
            wanted_by: p.names(&["WantedBy", "RequiredBy", "BoundBy", "UpheldBy"]),
            after: p.names(&["After"]),
            before: p.names(&["Before"]),
            conflicts: p.names(&["Conflicts", "ConflictedBy"]),
            required_by: p.names(&["RequiredBy", "BoundBy"]),
            has_bus_name: !p.text("BusName").is_empty(),
            triggers: p.names(&["Triggers"]),
            triggered_by: p.names(&["TriggeredBy"]),
        }
    }
}
