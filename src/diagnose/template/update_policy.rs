//! How fast an update replaces a group's etcd members, against how many the cluster can spare.
//!
//! Each setting is judged by itself, so that one which is unknown hides no fault in another.

use base::Grade;
use base::text::count;
use template::item::{Item, is_on};
use template::resources::Resource;
use template::text::{Source, Unknown};

use super::findings::Findings;
use super::rules::Rule;
use super::waits::{REFRESH, ROLLING, WILL_REPLACE};

const CREATION_PERCENT: &str =
    "CreationPolicy/AutoScalingCreationPolicy/MinSuccessfulInstancesPercent";
/// The smallest cluster that can spare a member.
const SMALLEST: usize = 3;

/// A setting that lets members go faster than the cluster can bear.
pub struct Risk {
    pub line: usize,
    pub text: String,
    pub fix: &'static str,
}

/// The risks that `leave` could cover. Any other finding is added at once. `configured` is the
/// cluster's size, if cfn-ready is told it.
pub fn risks(
    group: &Resource,
    configured: Option<Result<usize, Unknown>>,
    findings: &mut Findings,
) -> Vec<Risk> {
    let mut check = UpdatePolicyCheck {
        group,
        findings,
        risks: Vec::new(),
    };
    check.judge(configured);
    check.risks
}

struct UpdatePolicyCheck<'a, 'f> {
    group: &'a Resource,
    findings: &'a mut Findings<'f>,
    risks: Vec<Risk>,
}

/// The size of the cluster that a batch is held against.
#[derive(Clone, Copy)]
struct Size {
    voters: usize,
    /// The group's instances.
    instances: usize,
    /// If not, a batch may be too large for it, but is never found safe.
    is_certain: bool,
}

impl UpdatePolicyCheck<'_, '_> {
    fn fault(&mut self, line: usize, text: String, fix: &str) {
        self.findings
            .add(line, Rule::ETCD_UPDATE.fault(text).fix(fix));
    }

    fn risk(&mut self, place: &Item, text: String, fix: &'static str) {
        self.risks.push(Risk {
            line: place.line,
            text,
            fix,
        });
    }

    /// The value, or else a finding that it is not checked.
    fn known<T>(&mut self, value: Result<T, Unknown>) -> Option<T> {
        let what = format!("how fast {} is updated", self.group.name);
        value
            .map_err(|unknown| {
                self.findings
                    .not_checked(Rule::ETCD_UPDATE, &what, &unknown)
            })
            .ok()
    }

    fn judge(&mut self, configured: Option<Result<usize, Unknown>>) {
        let Resource { name, body } = self.group;
        if let Some(percent) = body.at(CREATION_PERCENT)
            && let Some(number @ ..100) = self.known(percent.number())
        {
            let text = format!(
                "the creation of {name} succeeds with {number}% of its members, so the next update may start without one to spare"
            );
            self.fault(
                percent.line,
                text,
                "set MinSuccessfulInstancesPercent to 100",
            );
        }
        if let Some(switch) = body.at(WILL_REPLACE)
            && self.known(switch.is_true()) == Some(true)
        {
            // `leave` is no help here: it lets the instances of a deleted group go at once.
            let text = format!(
                "an update replaces {name} whole, and the old group takes etcd's data with it"
            );
            self.fault(switch.line, text, "use AutoScalingRollingUpdate");
        } else if let Some(rolling) = body.at(ROLLING) {
            let size = self.size(configured);
            self.rolling_update(rolling, size);
        } else if let Some(refresh) = body.at(REFRESH)
            && let Some(size) = self.size(configured)
        {
            self.refresh(refresh, size);
        }
    }

    /// The smaller of the configured size and the group's capacity.
    fn size(&mut self, configured: Option<Result<usize, Unknown>>) -> Option<Size> {
        let (name, place) = (&self.group.name, self.group.capacity());
        let absent = || Source::other("a MinSize that is missing").at(self.group.body.line);
        let capacity = place.map_or_else(|| Err(absent()), Item::number);
        let configured = configured.unwrap_or_else(|| capacity.clone());
        let (configured, instances) = match (self.known(configured), self.known(capacity)) {
            (Some(configured), Some(instances)) => (configured, instances),
            (one, other) => {
                let voters = one.or(other)?;
                return Some(Size {
                    voters,
                    instances: voters,
                    is_certain: false,
                });
            }
        };
        // So small a group is a part of a cluster, as where each zone has a group of its own.
        let is_part = instances < configured && instances < SMALLEST;
        if instances != configured {
            let stated = format!(
                "etcd's size is {configured}, but {name} has {}",
                count(instances, "instance")
            );
            let (grade, outcome) = if is_part {
                (
                    Grade::NotChecked,
                    "the other members may be replaced at the same time",
                )
            } else {
                (Grade::Warning, "quorum is judged on the smaller number")
            };
            let line = place.unwrap_or(&self.group.body).line;
            let finding = Rule::ETCD_SIZE.finding(grade, format!("{stated}; {outcome}"));
            let fix = "make the two equal, unless the cluster spans several groups";
            self.findings.add(line, finding.fix(fix));
        }
        let voters = if is_part {
            configured
        } else {
            configured.min(instances)
        };
        Some(Size {
            voters,
            instances,
            is_certain: !is_part,
        })
    }

    fn rolling_update(&mut self, rolling: &Item, size: Option<Size>) {
        let (name, given) = (&self.group.name, rolling.get("MaxBatchSize"));
        if let (Some(batch), Some(size)) = (self.known(given.map_or(Ok(1), Item::number)), size) {
            self.batch(given.unwrap_or(rolling), batch, size, "set MaxBatchSize: 1");
        }
        if let Some(percent) = rolling.get("MinSuccessfulInstancesPercent")
            && let Some(number @ ..100) = self.known(percent.number())
        {
            let text = format!(
                "MinSuccessfulInstancesPercent of {name} is {number}, so an update goes on after a member has failed, and can cost quorum"
            );
            self.risk(percent, text, "set it to 100");
        }
        if self.known(is_on(rolling.get("WaitOnResourceSignals"))) == Some(false) {
            let text = format!(
                "an update of {name} does not wait for a new member before it terminates the next, and can cost quorum"
            );
            self.risk(rolling, text, "set WaitOnResourceSignals: true");
        }
    }

    fn refresh(&mut self, refresh: &Item, size: Size) {
        let mut percent = |key, default| {
            let given = refresh
                .get("Preferences")
                .and_then(|preferences| preferences.get(key));
            self.known(given.map_or(Ok(default), Item::number))
        };
        if let (Some(most), Some(least)) = (
            percent("MaxHealthyPercentage", 110),
            percent("MinHealthyPercentage", 100),
        ) {
            let batch = size
                .instances
                .saturating_mul(most.saturating_sub(least))
                .div_ceil(100);
            let fix = "narrow the range from MinHealthyPercentage to MaxHealthyPercentage";
            let known = self.risks.len();
            self.batch(refresh, batch.max(1), size, fix);
            // The instance stays, so `leave` gets no notice that it acts on.
            if refresh
                .get("Strategy")
                .is_some_and(|it| it.as_str() == "ReplaceRootVolume")
            {
                for risk in self.risks.split_off(known) {
                    let text = format!("{}; `leave` does not cover ReplaceRootVolume", risk.text);
                    self.fault(risk.line, text, "use the Strategy Rolling");
                }
            }
        }
    }

    fn batch(&mut self, place: &Item, batch: usize, size: Size, fix: &'static str) {
        // A batch takes no more instances than the group has.
        let batch = batch.min(size.instances.max(1));
        let spare = size.voters.saturating_sub(1) / 2;
        let (members, voters) = (count(batch, "member"), count(size.voters, "voter"));
        let stated = format!(
            "an update of {} replaces {members} at a time, and a cluster of {voters} can spare {spare}",
            self.group.name
        );
        if batch > spare {
            let fix = if spare == 0 {
                "run at least 3 members"
            } else {
                fix
            };
            self.risk(place, format!("{stated}: it can cost quorum"), fix);
        } else if size.is_certain {
            self.findings
                .add(place.line, Rule::ETCD_UPDATE.pass(stated));
        }
    }
}

/// The setting with which an update starts a new instance before it terminates an old one, if it does.
pub fn launches_first(group: &Resource) -> Option<&Item> {
    if let Some(rolling) = group.body.at(ROLLING) {
        let kept = rolling.get("MinInstancesInService")?;
        return (kept.number().ok()? >= group.capacity()?.number().ok()?).then_some(kept);
    }
    let refresh = group.body.at(REFRESH)?;
    let least = refresh.at("Preferences/MinHealthyPercentage");
    (least.map_or(Ok(100), Item::number).ok()? >= 100).then_some(least.unwrap_or(refresh))
}
