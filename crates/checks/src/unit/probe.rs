//! One poll of a unit check: read what the judge needs, and wake when systemd says that it changed.

use std::rc::Rc;
use std::time::Duration;

use base::{Finding, State, WindowStart};
use futures_util::future::LocalBoxFuture;
use host::probe::Probe;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::facts::{Unit, Units};
use super::history::{LastStart, RestartHistory};
use super::name::{Selector, USER_DATA_UNIT, kind, object_path};
use super::queue::Queue;
use super::snapshot::UnitSnapshot;
use super::spec::{Subject, UnitSpec};
use super::systemd::{ReadError, Systemd, monotonic_now};
use super::{cause, glob, group};

/// A pending unit that has not changed for this long is polled less often. systemd signals the end of its start.
const QUIET_AFTER: Duration = Duration::from_secs(60);

/// Looks at one `--unit`, or at `--system`.
pub struct UnitProbe {
    spec: UnitSpec,
    systemd: Rc<Systemd>,
    stable_for: Duration,
    history: RestartHistory,
    changes: watch::Receiver<()>,
    /// The least pause between polls, so that a burst of signals does not cause a burst of polls of many units.
    min_interval: Duration,
    last_state: State,
    /// The job under which a oneshot was last seen running.
    running_job: Option<u32>,
    /// When systemd last signalled a change.
    changed_at: Instant,
    /// When the probe was made, also on systemd's clock. The first poll counts from then, and takes this.
    created: Option<(Instant, Duration)>,
}

/// A poll that has begun.
struct PollResult {
    began: Instant,
    /// The same moment on systemd's clock.
    now: Duration,
    is_first: bool,
    /// The unit that the check names, if it has been read already.
    named: Option<Unit>,
}

impl UnitProbe {
    pub fn new(spec: UnitSpec, systemd: Rc<Systemd>, stable_for: Duration) -> Self {
        let changes = match &spec.subject {
            Subject::Units(Selector::Name(name)) if !matches!(kind(name), "target" | "timer") => {
                systemd.bus.watch_unit(&object_path(name))
            }
            _ => systemd.bus.watch_anything(),
        };
        UnitProbe {
            spec,
            systemd,
            stable_for,
            history: RestartHistory::default(),
            changes,
            min_interval: Duration::ZERO,
            last_state: State::Unknown,
            running_job: None,
            changed_at: Instant::now(),
            created: Some((Instant::now(), monotonic_now())),
        }
    }

    async fn try_poll(&mut self) -> Result<Finding, ReadError> {
        let created = self.created.take();
        // A first poll may share a listing from before a signal, which must then cause a second poll.
        if created.is_none() && self.changes.borrow_and_update().has_changed() {
            self.note_change();
        }
        let (began, now) = created.unwrap_or_else(|| (Instant::now(), monotonic_now()));
        let named = match &self.spec.subject {
            Subject::Units(Selector::Name(name)) if created.is_some() => {
                self.systemd.one_of_many(name, began).await?
            }
            _ => None,
        };
        let poll = PollResult {
            began,
            now,
            is_first: created.is_some(),
            named,
        };
        // Boxed, so that a thousand polls take little memory while they wait for the bus.
        Box::pin(self.observe_and_judge(poll)).await
    }

    async fn observe_and_judge(&mut self, poll: PollResult) -> Result<Finding, ReadError> {
        let (began, now) = (poll.began, poll.now);
        let (systemd, spec) = (self.systemd.clone(), self.spec.clone());
        if spec.has_script_result
            && spec.names_user_data()
            && systemd.queue().await?.held.contains(USER_DATA_UNIT)
        {
            let reason = "it is running cfn-ready, so the script's own result counts in its place";
            return Ok(Finding::ready(reason).steady(WindowStart::Settled));
        }
        let ignored = |name: &str| spec.ignored.matches(name);
        let mut units = Units::new();
        let (mut last_start, mut nearest) = (None, None);
        let (names, queue) = match &spec.subject {
            Subject::Units(Selector::Name(name)) => {
                let unit = match poll.named {
                    Some(unit) => unit,
                    None => systemd.unit(name).await?,
                };
                self.follow_alias(name, &unit);
                last_start = self.forgotten_start(&unit, began).await;
                if unit.load == "not-found" {
                    nearest = systemd.nearest_name(name).await;
                }
                let queue = match unit.job {
                    None if unit.is_active() && !unit.is_group() => Rc::default(),
                    Some(_) if unit.is_active() => Rc::new(systemd.queue().await?),
                    _ => systemd.recent_queue().await?,
                };
                units.insert(name.clone(), unit);
                (vec![name.clone()], queue)
            }
            Subject::Units(glob) => {
                let mut matches = systemd.list().await?;
                matches.retain(|unit| glob.matches(&unit.name) && !ignored(&unit.name));
                let queue = Rc::new(systemd.queue().await?);
                if poll.is_first {
                    units = systemd.all_if_healthy(&matches).await?;
                }
                (matches.into_iter().map(|unit| unit.name).collect(), queue)
            }
            Subject::System => {
                // Jobs first: a unit whose job ends in between is then seen as it ended.
                let queue: Rc<Queue> = Rc::new(systemd.queue().await?);
                let can_matter = |name: &str, active: &str| {
                    active == "failed" || !matches!(kind(name), "device" | "slice" | "scope")
                };
                let listed = systemd
                    .list()
                    .await?
                    .into_iter()
                    .filter(|unit| can_matter(&unit.name, &unit.active));
                (
                    listed
                        .map(|unit| unit.name)
                        .filter(|name| !ignored(name))
                        .collect(),
                    queue,
                )
            }
        };
        systemd
            .gather(&mut units, names.clone(), |_| Vec::new())
            .await?;
        let members = units
            .values()
            .filter(|unit| unit.is_group() && spec.subject != Subject::System);
        let members: Vec<_> = members.flat_map(group::pulled_in).collect();
        systemd
            .gather(&mut units, members, group::pulled_in)
            .await?;
        if let Subject::Units(Selector::Glob(_)) = &spec.subject {
            let matches = names.iter().filter_map(|name| units.get(name));
            let requesters = matches.flat_map(glob::possible_requesters).collect();
            systemd
                .gather(&mut units, requesters, glob::possible_requesters)
                .await?;
        }
        let causes = units.values().flat_map(cause::possible_causes).collect();
        systemd
            .gather(&mut units, causes, |unit| {
                if unit.is_idle() {
                    unit.requires.clone()
                } else {
                    Vec::new()
                }
            })
            .await?;

        self.history.update(units.values());
        self.add_missed_restarts(&units, now, began).await;
        let is_wide = !matches!(&spec.subject, Subject::Units(Selector::Name(_)))
            || units
                .values()
                .any(|unit| names.contains(&unit.id) && unit.is_group());
        self.min_interval = if is_wide {
            (began.elapsed() * 10).min(Duration::from_secs(5))
        } else {
            Duration::ZERO
        };
        let snapshot = UnitSnapshot {
            now,
            stable_for: self.stable_for,
            units: &units,
            queue: &queue,
            history: &self.history,
            last_start,
            nearest,
        };
        Ok(match (&spec.subject, snapshot.among(&names).next()) {
            (Subject::Units(Selector::Name(_)), Some(unit)) => snapshot.judge_named(unit, &ignored),
            (Subject::Units(_), _) => snapshot.judge_glob(&names, &ignored),
            (Subject::System, _) => snapshot.judge_system(&names, &ignored),
        })
    }

    fn note_change(&mut self) {
        self.changed_at = Instant::now();
    }

    /// Signals come only from the unit's real name.
    fn follow_alias(&mut self, name: &str, unit: &Unit) {
        if unit.id == name || unit.is_group() {
            return;
        }
        let real = self.systemd.bus.watch_unit(&object_path(&unit.id));
        if !real.same_channel(&self.changes) {
            self.changes = real;
            self.changes.mark_changed();
        }
    }

    /// How the last start ended, for a unit that reads as if it never ran.
    async fn forgotten_start(&mut self, unit: &Unit, began: Instant) -> Option<LastStart> {
        if unit.is_oneshot() && unit.active == "activating" {
            self.running_job = unit.job.filter(|_| unit.sub != "condition");
            self.systemd.pin(&unit.id).await;
        }
        let is_blank = unit.is_idle()
            && unit.load == "loaded"
            && unit.started.is_none()
            && unit.unmet_condition.is_none();
        if !is_blank || !(unit.is_oneshot() || unit.has_conditions) {
            return None;
        }
        if let Some(result) = self
            .running_job
            .and_then(|job| self.systemd.bus.job_result(job))
        {
            return Some(LastStart::Ended {
                message: format!("its start ended as {result}"),
                result,
            });
        }
        // The journal trails the bus, so it is read again until a change is a few seconds old.
        let caught_up = self.changed_at + Duration::from_secs(3);
        let fresh_from = caught_up
            .min(began - Duration::from_secs(1))
            .max(began - Duration::from_secs(15))
            .max(self.changed_at);
        let starts = self.systemd.start_log.of(&unit.id, fresh_from).await;
        Some(LastStart::from_journal(starts))
    }

    /// Lets restarts from before the first poll lengthen the window, if there is one.
    async fn add_missed_restarts(&mut self, units: &Units, now: Duration, began: Instant) {
        if self.stable_for.is_zero() {
            return;
        }
        for unit in units.values() {
            if self.history.missed_restart(unit, now) {
                let starts = self.systemd.start_log.of(&unit.id, began).await;
                self.history
                    .add_missed_restart(unit, &starts.unwrap_or_default());
            }
        }
    }
}

impl Systemd {
    /// Those of a glob's matches that count for its verdict.
    pub async fn meant_to_run(&self, matches: Vec<String>) -> Result<Vec<String>, ReadError> {
        let mut units = Units::new();
        self.gather(&mut units, matches.clone(), glob::possible_requesters)
            .await?;
        let causes = units.values().flat_map(cause::possible_causes).collect();
        self.gather(&mut units, causes, |_| Vec::new()).await?;
        let snapshot = UnitSnapshot {
            now: monotonic_now(),
            stable_for: Duration::ZERO,
            units: &units,
            queue: &Queue::default(),
            history: &RestartHistory::default(),
            last_start: None,
            nearest: None,
        };
        let counted = snapshot
            .among(&matches)
            .filter(|unit| snapshot.is_meant_to_run(unit));
        Ok(counted.map(|unit| unit.id.clone()).collect())
    }
}

impl Probe for UnitProbe {
    fn poll(&mut self) -> LocalBoxFuture<'_, Finding> {
        Box::pin(async {
            let finding = self
                .try_poll()
                .await
                .unwrap_or_else(|error| Finding::unknown(error.to_string()));
            self.last_state = finding.state;
            finding
        })
    }

    /// The slow poll catches what sends no signal: a dependency's change, a new unit file, a bus that comes up.
    fn rest(&mut self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            if !self.min_interval.is_zero() {
                sleep(self.min_interval).await;
            }
            let poll = Duration::from_secs(match self.last_state {
                State::Ready => 30,
                State::Pending if self.changed_at.elapsed() > QUIET_AFTER => 6,
                _ => 2,
            });
            if timeout(poll, self.changes.changed()).await.is_ok() {
                self.note_change();
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A thousand of these exist at once.
    #[test]
    fn a_poll_is_small_while_it_waits_for_the_bus() {
        let spec = UnitSpec {
            subject: Subject::System,
            ignored: Default::default(),
            has_script_result: false,
        };
        let mut probe = UnitProbe::new(spec, Rc::default(), Duration::ZERO);
        let bytes = size_of_val(&*probe.poll());
        assert!(bytes < 2048, "{bytes}");
    }
}
