//! Checks that the plan's units exist and can start while the agent runs, and that the agent is enabled.

use std::collections::{BTreeSet, VecDeque};

use base::text::count;
use base::{Diagnosis, Grade};
use checks::unit::{
    AGENT_UNIT, ReadError, Selector, Subject, Systemd, Unit, UnitSpec, Units, load_fault,
};

use crate::check::CheckKind;
use crate::config::Plan;

/// Diagnoses the plan's units, and the agent's own.
pub(crate) async fn examine(plan: &Plan) -> Vec<Diagnosis> {
    let specs = plan.checks.iter().filter_map(|check| match &check.spec {
        CheckKind::Unit(spec) => Some(spec),
        _ => None,
    });
    let specs: Vec<_> = specs.collect();
    observe(&Systemd::default(), &specs)
        .await
        .unwrap_or_else(|error| {
            let (subject, grade) = if specs.is_empty() {
                ("agent", Grade::NotChecked)
            } else {
                ("units", Grade::Fault)
            };
            vec![Diagnosis::new(subject, grade, error.to_string())]
        })
}

async fn observe(systemd: &Systemd, specs: &[&UnitSpec]) -> Result<Vec<Diagnosis>, ReadError> {
    let agent = systemd.unit(AGENT_UNIT).await?;
    // A oneshot's start lasts until the agent ends, so it holds up the units that are ordered after it.
    let mut held = systemd.queue().await?.held;
    held.extend(agent.is_oneshot().then(|| agent.id.clone()));
    let (mut diagnoses, mut names) = (Vec::new(), Vec::new());
    for spec in specs {
        match &spec.subject {
            Subject::Units(Selector::Name(name)) => names.push(name.clone()),
            Subject::Units(glob) => {
                let listed = systemd.list().await?.into_iter().map(|unit| unit.name);
                let loaded: Vec<_> = listed
                    .filter(|name| spec.covers(name) && !held.contains(name))
                    .collect();
                let but = if loaded.is_empty() {
                    ""
                } else {
                    " that anything has asked to start"
                };
                let matches = systemd.meant_to_run(loaded).await?;
                if matches.is_empty() {
                    let text = format!("{} matches no loaded unit{but}", glob.as_str());
                    diagnoses.push(
                        Diagnosis::new("units", Grade::Fault, text)
                            .fix("see systemctl list-units --all"),
                    );
                }
                names.extend(matches);
            }
            Subject::System => {}
        }
    }
    let mut units = Units::new();
    systemd
        .gather(&mut units, names.clone(), |unit| unit.after.clone())
        .await?;
    for (name, unit) in names.iter().filter_map(|name| units.get_key_value(name)) {
        if let Some(fault) = load_fault(unit) {
            let fix = match systemd.nearest_name(name).await {
                Some(near) if unit.load == "not-found" => format!("did you mean {near}?"),
                _ => "install it, unless user data does".into(),
            };
            diagnoses
                .push(Diagnosis::new("units", Grade::Fault, format!("{name}: {fault}")).fix(fix));
        } else if let Some(path) = path_to_agent(unit, &units, &held) {
            let text = format!(
                "{}, which waits for cfn-ready, so it cannot start before cfn-ready ends",
                path.join(" is ordered after ")
            );
            diagnoses.push(
                Diagnosis::new("units", Grade::Fault, text)
                    .fix("remove that ordering, or leave the unit out of the checks"),
            );
        }
    }
    if diagnoses.is_empty() && !names.is_empty() {
        let text = format!(
            "{} found, and none is ordered after cfn-ready",
            count(names.len(), "unit")
        );
        diagnoses.push(Diagnosis::new("units", Grade::Pass, text));
    }
    diagnoses.push(judge_agent(&agent));
    Ok(diagnoses)
}

/// The shortest chain of `After=` from a unit to one that the agent holds.
fn path_to_agent<'a>(
    unit: &'a Unit,
    units: &'a Units,
    held: &BTreeSet<String>,
) -> Option<Vec<&'a str>> {
    let mut seen = BTreeSet::new();
    let mut paths = VecDeque::from([(unit, vec![unit.id.as_str()])]);
    while let Some((last, path)) = paths.pop_front() {
        if held.contains(&last.id) {
            return Some(path);
        }
        let earlier = last
            .after
            .iter()
            .filter(|name| seen.insert(name.as_str()))
            .filter_map(|name| units.get(name));
        paths.extend(
            earlier.map(|earlier| (earlier, [path.as_slice(), &[earlier.id.as_str()]].concat())),
        );
    }
    None
}

fn judge_agent(agent: &Unit) -> Diagnosis {
    let diagnosis =
        |grade, text: &str| Diagnosis::new("agent", grade, format!("{AGENT_UNIT} {text}"));
    let enable = format!("systemctl enable {AGENT_UNIT}");
    match load_fault(agent) {
        Some(_) if agent.load == "not-found" => diagnosis(
            Grade::Warning,
            "is not installed, so something else must call `cfn-ready run`",
        ),
        Some(fault) => diagnosis(Grade::Fault, &format!("cannot start: {fault}"))
            .fix(format!("see systemctl status {AGENT_UNIT}")),
        None if agent.file_state == "enabled" || !agent.wanted_by.is_empty() => {
            diagnosis(Grade::Pass, "is enabled")
        }
        None if agent.started.is_some() => diagnosis(
            Grade::Warning,
            "was started in this boot, but is not enabled",
        )
        .fix(enable),
        None => diagnosis(Grade::Fault, "is not enabled, and has not run in this boot").fix(enable),
    }
}
