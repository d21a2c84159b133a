//! Whether a resource can get as many signals as it waits for.

use base::text::count;
use base::{Diagnosis, Grade};
use template::item::{Item, Unknown};
use template::resources::{GROUP, INSTANCE, Resource};

use super::findings::Findings;
use super::waits::{RESOURCE_SIGNAL, ROLLING};

const SUBJECT: &str = "template";

/// `sent` is how many signals are seen to be sent to it.
pub fn judge(resource: &Resource, sent: usize, findings: &mut Findings) {
    let results = if resource.is(GROUP) {
        [of_group(resource), in_service(resource)]
    } else {
        [of_single(resource, sent), Ok(None)]
    };
    for result in results {
        match result {
            Ok(Some((line, diagnosis))) => findings.add(line, diagnosis),
            Ok(None) => {}
            Err(unknown) => findings.not_checked(
                SUBJECT,
                &format!("a size or a Count of {}", resource.name),
                &unknown,
            ),
        }
    }
}

/// A finding with its line, if there is one.
type Judged = Result<Option<(usize, Diagnosis)>, Unknown>;

fn awaited(resource: &Resource) -> Option<&Item> {
    resource
        .body
        .at(RESOURCE_SIGNAL)
        .and_then(|signal| signal.get("Count"))
}

/// An instance or a wait condition.
fn of_single(resource: &Resource, sent: usize) -> Judged {
    let is_instance = resource.is(INSTANCE);
    let Some(place) = awaited(resource).or(resource.property("Count")) else {
        return Ok(None);
    };
    // A group of unknown size signals it, most likely with the same parameter.
    if sent == usize::MAX {
        return Ok(None);
    }
    let number = place.number()?;
    let (grade, why) = match (is_instance, sent) {
        _ if number <= 1 => return Ok(None),
        (true, 1) => (Grade::Fault, "an instance sends one".into()),
        (true, _) => (
            Grade::NotChecked,
            "only signals with different ids count".into(),
        ),
        // Anything that has the URL or the permission can signal a wait condition.
        (false, 1..) if sent < number => (
            Grade::Warning,
            format!("the template sends {}", count(sent, "signal")),
        ),
        (false, _) => return Ok(None),
    };
    let text = format!("{} waits for {number} signals, but {why}", resource.name);
    let fix = format!("set Count to {}", if is_instance { 1 } else { sent });
    Ok(Some((
        place.line,
        Diagnosis::new(SUBJECT, grade, text).fix(fix),
    )))
}

/// Each instance signals once, so a group cannot give more signals than it has instances.
fn of_group(group: &Resource) -> Judged {
    let (Some(place), Some(most)) = (awaited(group), group.property("MaxSize")) else {
        return Ok(None);
    };
    // Two uses of one parameter are equal, whatever its value.
    let is_capacity = group
        .capacity()
        .is_some_and(|capacity| capacity.as_str() == place.as_str());
    if (is_capacity && place.known().is_err()) || place.number()? <= 1 {
        return Ok(None);
    }
    let (number, most) = (place.number()?, most.number()?);
    let capacity = group.capacity().map_or(Ok(most), Item::number);
    let (grade, why) = match capacity.clone() {
        _ if number > most => (Grade::Fault, format!("its MaxSize is {most}")),
        Ok(capacity) if number > capacity => (
            Grade::Warning,
            format!("it starts with {capacity} instances"),
        ),
        other => return other.map(|_| None),
    };
    let text = format!("{} waits for {number} signals, but {why}", group.name);
    let fix = format!(
        "set Count to the group's capacity, {}",
        capacity.unwrap_or(most)
    );
    Ok(Some((
        place.line,
        Diagnosis::new(SUBJECT, grade, text).fix(fix),
    )))
}

fn in_service(group: &Resource) -> Judged {
    let kept = group
        .body
        .at(ROLLING)
        .and_then(|rolling| rolling.get("MinInstancesInService"));
    let (Some(kept), Some(most)) = (kept, group.property("MaxSize")) else {
        return Ok(None);
    };
    let number = kept.number()?;
    if number == 0 || number < most.number()? {
        return Ok(None);
    }
    let text = format!(
        "MinInstancesInService of {} is {number}, and must be under its MaxSize of {}",
        group.name,
        most.number()?
    );
    Ok(Some((
        kept.line,
        Diagnosis::new(SUBJECT, Grade::Fault, text).fix("raise MaxSize, or lower it"),
    )))
}
