//! Carries out the actions of one departure.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::sleep;

use super::group::GroupWatch;
use super::hook::TerminateHook;
use super::machine::{Leave, Rules};
use super::notice::{Departure, Destination, LeaveRecord};
use super::protocol::{Action, Event, HookReply, HookResult, Situation};
use super::spec::LeaveSpec;
use crate::aws::Aws;
use crate::check::command::CommandSpec;
use crate::check::etcd::{Level, Membership, wall_clock};
use crate::etcd::EtcdError;
use crate::host::state::Store;
use crate::model::{Outcome, Report, SignalReport, Status, Verdict};
use crate::roll::lock::{
    Claimant, Decided, Intent, LockClient, Look, Observer, Occasion, REMOVAL_SETTLES, Release,
    decide, reports,
};
use crate::signal::HookSpec;
use crate::wait::{Clock, Probe};

pub const RECORD_FILE: &str = "leave.json";
/// How long a retained instance tries to give its lock back.
const GIVE_BACK_LIMIT: Duration = Duration::from_secs(60);

/// What outlasts one departure.
pub struct Instance<'a> {
    pub spec: &'a LeaveSpec,
    pub aws: Rc<Aws>,
    pub id: String,
    pub store: Store,
    pub record: Option<LeaveRecord>,
}

impl Instance<'_> {
    /// A record that cannot be written costs a second drain after a restart, and stops nothing.
    pub async fn remember(&mut self, departure: Option<Departure>) {
        let record = LeaveRecord {
            instance: self.id.clone(),
            departure,
        };
        if self.record.replace(record.clone()).as_ref() != Some(&record)
            && let Some(warning) = self.store.save(RECORD_FILE, record).await
        {
            tracing::warn!("{warning}");
        }
    }

    /// Runs a shell line of the user's, and returns a warning if it fails.
    pub async fn run(&self, flag: &str, line: &str) -> Option<String> {
        tracing::info!("running {flag}");
        let mut command = CommandSpec {
            line: line.into(),
            limit: self.spec.drain_limit,
        };
        let finding = command.look().await;
        let warning = (!finding.is_ready()).then(|| format!("{flag} {}", finding.reason));
        warning.inspect(|warning| tracing::warn!("{warning}"))
    }

    pub fn signal_report(&self, result: &str, outcome: Outcome, detail: String) -> SignalReport {
        let traits = self.hook_spec().traits();
        SignalReport {
            target: traits.name,
            may_ask_again: traits.may_ask_again,
            status: match result == HookResult::Continue.as_str() {
                true => Status::Success,
                false => Status::Failure,
            },
            outcome,
            detail,
        }
    }

    fn hook_spec(&self) -> HookSpec {
        HookSpec {
            hook: self.spec.hook.clone(),
        }
    }

    pub fn hook<'a>(&self, aws: &'a Aws, destination: Destination) -> TerminateHook<'a> {
        TerminateHook {
            aws,
            destination,
            spec: self.hook_spec(),
            seems_retained: Cell::new(false),
        }
    }

    /// Frees the lock of an instance that is retained. Returns what the report says of that, and
    /// whether nothing is left to free.
    pub async fn give_back(&self) -> (String, bool) {
        let retained = "Auto Scaling has retained this instance, so it is not leaving";
        let Some(lock) = &self.spec.lock else {
            return (retained.into(), true);
        };
        let mut client = LockClient::open(lock, self.aws.clone()).await;
        client.ask(Level::Member);
        let mut release = Release::new(Occasion::Retained, Duration::ZERO, GIVE_BACK_LIMIT);
        let mut outcome = String::new();
        let observer: Observer<'_> = &mut |checks| {
            outcome = checks
                .last()
                .map(|lock| lock.finding.reason.clone())
                .unwrap_or_default();
        };
        let decided = decide(&mut release, &mut client, true, Clock::start(), observer).await;
        let is_done = matches!(decided, Decided::Verdict(Verdict::Ready));
        (format!("{retained}; the lock: {outcome}"), is_done)
    }

    /// Holds the hook, with heartbeats, until it has its result.
    pub async fn depart(&mut self, departure: Departure, observer: Observer<'_>) -> Report {
        let (aws, group) = (self.aws.clone(), GroupWatch::new());
        let hook = self.hook(&aws, departure.destination);
        let has_etcd = self.spec.lock.is_some();
        tokio::select! {
            biased;
            never = hook.send_heartbeats() => match never {},
            never = group.follow(&aws), if has_etcd => match never {},
            report = self.drive(departure, &hook, &group, observer) => report,
        }
    }

    async fn drive(
        &mut self,
        mut departure: Departure,
        hook: &TerminateHook<'_>,
        group: &GroupWatch,
        observer: Observer<'_>,
    ) -> Report {
        let (spec, clock) = (self.spec, Clock::start());
        self.remember(Some(departure.clone())).await;
        let mut machine = Leave::new(self.rules(&departure));
        let mut client = None;
        if let Some(lock) = &spec.lock {
            let client = client.insert(LockClient::open(lock, self.aws.clone()).await);
            if spec.removes_member {
                client.ask(Level::MayRemove);
            }
            group.first_answer().await;
        }
        let (mut action, mut warnings, mut detail) = (machine.start(), Vec::new(), String::new());
        let (mut is_retained, mut settles_at) = (false, Duration::ZERO);
        let (result, outcome) = loop {
            // The state is read before the look that leads to a removal, so that its yes is fresh.
            let must_ask = match action {
                Action::Drain => true,
                Action::Look(_) => machine.is_granted() || hook.seems_retained.take(),
                _ => false,
            };
            if must_ask && hook.is_retained().await {
                is_retained = true;
                break (HookResult::Abandon, Outcome::NotWaiting);
            }
            let is_removal = matches!(action, Action::RemoveMember(_));
            let mut event = match (action, &mut client) {
                (Action::Finish(result, outcome), _) => break (result, outcome),
                (Action::Drain, _) => {
                    let line = spec.drain.as_deref().unwrap_or_default();
                    warnings.extend(self.run("--drain", line).await);
                    departure.drained = true;
                    self.remember(Some(departure.clone())).await;
                    Event::Drained
                }
                (Action::Complete(result, pause), _) => {
                    sleep(pause).await;
                    let reply = hook.complete(result).await;
                    detail = note_reply(&reply, &detail);
                    Event::Completed(reply)
                }
                (action, Some(client)) => self.ask_etcd(action, client, group, clock).await,
                (_, None) => Event::Changed,
            };
            if is_removal {
                settles_at = clock.now() + REMOVAL_SETTLES;
            }
            if let Event::Looked(situation) = &mut event {
                pin_member(&mut departure.member, &mut situation.look);
                self.remember(Some(departure.clone())).await;
            }
            action = machine.next(event, clock.now());
            observer(&reports(machine.findings()));
        };
        if matches!(outcome, Outcome::Accepted | Outcome::NotWaiting) {
            tracing::info!("the hook {} is done: {}", spec.hook, result.as_str());
            departure.result = Some(result.as_str().into());
            self.remember(Some(departure)).await;
            is_retained = is_retained
                || match (outcome, result) {
                    (Outcome::NotWaiting, _) => hook.is_retained().await,
                    (_, HookResult::Abandon) => client.is_some() && hook.ends_retained().await,
                    _ => false,
                };
        }
        if is_retained {
            // A removal that got no reply may still take effect, and needs the lock until then.
            sleep(settles_at.saturating_sub(clock.now())).await;
            warnings.push(self.give_back().await.0);
        }
        Report {
            verdict: match machine.has_timed_out() || is_retained {
                true => Verdict::NotReady,
                false => Verdict::Ready,
            },
            elapsed: clock.now(),
            checks: reports(machine.findings()),
            signals: vec![self.signal_report(result.as_str(), outcome, detail)],
            warnings,
        }
    }

    fn rules(&self, departure: &Departure) -> Rules {
        let spec = self.spec;
        let waited = wall_clock().saturating_sub(departure.noticed);
        let waited = Duration::from_secs(waited.try_into().unwrap_or(0));
        let claimant = spec.lock.as_ref().map(|_| Claimant {
            intent: match spec.removes_member {
                true => Intent::Remove,
                false => Intent::Leave,
            },
            reason: match departure.destination {
                Destination::Termination => "its instance is being terminated".into(),
                Destination::WarmPool => "its instance is returning to the warm pool".into(),
            },
            instance: Some(self.id.clone()),
            writer: fastrand::u32(..),
        });
        Rules {
            claimant,
            size: spec.lock.as_ref().and_then(|lock| lock.etcd.size),
            stable_for: spec.timing.stable_for,
            deadline: spec.timing.timeout.saturating_sub(waited),
            on_timeout: spec.on_timeout,
            must_drain: spec.drain.is_some() && !departure.drained,
        }
    }

    async fn ask_etcd(
        &self,
        action: Action,
        client: &mut LockClient,
        group: &GroupWatch,
        clock: Clock,
    ) -> Event {
        match action {
            Action::Look(pause) => {
                sleep(pause).await;
                let facts = group.facts();
                client.consider_hosts(&facts.hosts);
                let look = client.look(clock).await;
                let mut leader = None;
                if self.spec.removes_member && look.own_lock().is_some() {
                    leader = async { client.connect(None).await?.leader().await }
                        .await
                        .ok();
                }
                return Event::Looked(Box::new(Situation {
                    look,
                    capacity: facts.capacity,
                    leader,
                }));
            }
            Action::Swap(swap) => return Event::Swapped(client.swap(&swap).await),
            Action::MoveLeader { from, to } => {
                let call = async { client.connect(Some(from)).await?.move_leader(to).await };
                note_change(&format!("move the leadership to {to:x}"), call.await);
            }
            Action::RemoveMember(id) => {
                let call = async { client.connect(None).await?.remove_member(id).await };
                note_change(&format!("remove this member ({id:x})"), call.await);
            }
            Action::Drain | Action::Complete(..) | Action::Finish(..) => {}
        }
        Event::Changed
    }
}

/// Keeps a departure to the member that it first saw. Once that one is gone, a look would take any
/// other member on this host for it.
fn pin_member(pinned: &mut Option<u64>, look: &mut Look) {
    let (id, seen) = match (*pinned, look.this) {
        (Some(id), Membership::Member(seen) | Membership::Removed(seen)) => (id, seen),
        (None, Membership::Member(seen)) => (*pinned.insert(seen), seen),
        _ => return,
    };
    if seen != id {
        let has_quorum = look.members.iter().any(|member| member.is_healthy);
        look.this = match has_quorum && look.members.iter().all(|member| member.id != id) {
            true => Membership::Removed(id),
            false => Membership::Unknown,
        };
    }
}

fn note_change(what: &str, result: Result<(), EtcdError>) {
    match result {
        Ok(()) => tracing::info!("etcd agreed to {what}"),
        Err(error) if error.is_denial() => {
            tracing::warn!("cannot {what}, which needs etcd's role root: {error}")
        }
        Err(error) => tracing::warn!("cannot {what} yet: the member {error}"),
    }
}

/// The reply's words for the report. A failure is logged unless it is the `last` one again.
fn note_reply(reply: &HookReply, last: &str) -> String {
    match reply {
        HookReply::Accepted => String::new(),
        HookReply::Over(state) => state.clone(),
        HookReply::Failed { cause, .. } => {
            if cause != last {
                tracing::warn!("{cause}");
            }
            cause.clone()
        }
    }
}
