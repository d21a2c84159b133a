//! Whether a resource waits for as many signals as it can get, and whether a group's settings let its
//! instances live through a boot and an update.

use base::text::count;
use base::{Diagnosis, Grade};
use template::item::{Item, is_on};
use template::resources::{GROUP, INSTANCE, Resource, Resources};
use template::text::Unknown;

use super::findings::Findings;
use super::rules::Rule;
use super::waits::{RESOURCE_SIGNAL, ROLLING, WILL_REPLACE, awaited};

/// `sent` is how many signals are seen to be sent to it.
pub fn judge(resource: &Resource, sent: usize, findings: &mut Findings) {
    let results = if resource.is(GROUP) {
        [
            (Rule::COUNT, of_group(resource)),
            (Rule::BATCH, of_rolling_update(resource)),
        ]
    } else {
        [
            (Rule::COUNT, of_single(resource, sent)),
            (Rule::BATCH, Ok(None)),
        ]
    };
    for (rule, result) in results {
        match result {
            Ok(Some((line, diagnosis))) => findings.add(line, diagnosis),
            Ok(None) => {}
            Err(unknown) => findings.not_checked(
                rule,
                &format!("a size or a Count of {}", resource.name),
                &unknown,
            ),
        }
    }
}

/// CloudFormation's default for the grace period is 0. A launch hook holds the health check back too.
pub fn judge_grace_period(group: &Resource, resources: &Resources, findings: &mut Findings) {
    let grace = group.property("HealthCheckGracePeriod");
    let kind = group
        .property("HealthCheckType")
        .filter(|kind| kind.known().is_ok_and(|it| it.contains("ELB")));
    if let Some(kind) = kind
        && grace.is_none_or(|seconds| seconds.number() == Ok(0))
        && resources.hooks_of(group, "LAUNCHING").is_empty()
    {
        let text = format!(
            "{} uses the load balancer's health check with no grace period, so Auto Scaling may replace an instance while it boots",
            group.name
        );
        let fix = "set HealthCheckGracePeriod to the seconds that a boot takes";
        findings.add(
            grace.unwrap_or(kind).line,
            Rule::GRACE_PERIOD.warning(text).fix(fix),
        );
    }
}

/// A finding with its line, if there is one.
type Judged = Result<Option<(usize, Diagnosis)>, Unknown>;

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
        Rule::COUNT.finding(grade, text).fix(fix),
    )))
}

/// Each instance signals once, so a group cannot give more signals than it has instances.
fn of_group(group: &Resource) -> Judged {
    let (Some(signal), Some(most)) = (group.body.at(RESOURCE_SIGNAL), group.property("MaxSize"))
    else {
        return Ok(None);
    };
    // A Count of MinSize is a choice. The default of 1 is not.
    let enough = signal
        .get("Count")
        .map_or(group.capacity(), |_| group.property("MinSize"));
    let (given, enough) = (
        signal.get("Count").map_or(Ok(1), Item::number),
        enough.map(Item::number),
    );
    if let (Ok(given @ 1..), Some(Ok(enough))) = (given, enough)
        && given < enough
    {
        let text = format!(
            "the creation of {} succeeds after {}, although it has {enough} instances or more",
            group.name,
            count(given, "signal")
        );
        let finding = Rule::COUNT
            .warning(text)
            .fix("set Count to the group's capacity");
        return Ok(Some((signal.get("Count").unwrap_or(signal).line, finding)));
    }
    let Some(place) = signal.get("Count") else {
        return Ok(None);
    };
    // Two uses of one parameter are equal, whatever its value.
    let is_capacity = group
        .capacity()
        .is_some_and(|capacity| capacity.is_same_as(place));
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
        Rule::COUNT.finding(grade, text).fix(fix),
    )))
}

fn of_rolling_update(group: &Resource) -> Judged {
    let (name, replaces_group) = (&group.name, is_on(group.body.at(WILL_REPLACE)) == Ok(true));
    let Some(rolling) = group.body.at(ROLLING).filter(|_| !replaces_group) else {
        return Ok(None);
    };
    let kept = rolling.get("MinInstancesInService");
    let number = kept.map_or(Ok(0), Item::number)?;
    if let (Some(kept), Some(most), 1..) = (kept, group.property("MaxSize"), number)
        && number >= most.number()?
    {
        let text = format!(
            "MinInstancesInService of {name} is {number}, and must be under its MaxSize of {}",
            most.number()?
        );
        return Ok(Some((
            kept.line,
            Rule::BATCH.fault(text).fix("raise MaxSize, or lower it"),
        )));
    }
    let batch = rolling.get("MaxBatchSize");
    if let (0, Some(batch), Some(Ok(capacity @ 2..))) =
        (number, batch, group.capacity().map(Item::number))
        && batch.number().is_ok_and(|batch| batch >= capacity)
    {
        let text = format!("an update of {name} terminates all {capacity} instances at once");
        let fix = "lower MaxBatchSize, or set MinInstancesInService";
        return Ok(Some((batch.line, Rule::BATCH.warning(text).fix(fix))));
    }
    let percent = rolling
        .get("MinSuccessfulInstancesPercent")
        .filter(|it| it.number() == Ok(0));
    let text = format!(
        "MinSuccessfulInstancesPercent of {name} is 0, so an update goes on although every new instance fails"
    );
    Ok(percent.map(|percent| (percent.line, Rule::BATCH.warning(text).fix("remove it"))))
}
