//! Performs the machine's actions, and turns their results into events. It decides nothing.

use std::rc::Rc;
use std::time::Duration;

use aws::signal::{Target, failure_tag};
use base::CheckReport;
use checks::cloud_init::CloudInitProbe;
use etcd::join::status::keep_unsaved_data;
use etcd::{EtcdSpec, ask_about_quorum, settings_after_reload};
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use host::state::StateDirectory;
use host::watchers::{Clock, Watchers};
use host::{notify, shutdown};

use super::protocol::{Action, Event, LogLevel, ReadPurpose, Summary};
use super::revision::{Reload, Revision, Revisions};
use super::stack_reader::StackReader;
use super::state::Machine;
use super::supervision::Supervision;
use crate::check::{self, CheckKind, ProbeContext};
use crate::config::Plan;

type Tasks = FuturesUnordered<LocalBoxFuture<'static, Event>>;

pub struct Driver {
    machine: Machine,
    clock: Clock,
    wake_at: Duration,
    supervision: Supervision,
    stack_reader: Rc<StackReader>,
    revisions: Revisions,
    in_use: Revision,
    /// The last plan whose files all loaded. The cloud-init check is taken from this plan.
    last_usable: Rc<Plan>,
    context: ProbeContext,
    /// How to reach this host's etcd member. It is kept when a reload drops the etcd check, so that
    /// a FAILURE can still be withheld.
    etcd: Option<EtcdSpec>,
    store: StateDirectory,
    watchers: Option<Watchers>,
    targets: Vec<Rc<Target>>,
    /// The target that got the last heartbeat.
    kept_alive: Option<Rc<Target>>,
    /// Work that is cancelled when a new wait starts: resolving targets, reading the stack, and heartbeats.
    wait_tasks: Tasks,
    /// All other work.
    tasks: Tasks,
}

impl Driver {
    /// Must be called inside a `LocalSet`.
    pub fn start(plan: Plan, is_broken: bool, reload: Reload, supervision: Supervision) -> Driver {
        let (clock, in_use) = (supervision.clock(), Revision::new(plan, 0, is_broken));
        let (run_plan, now) = ((*in_use.run_plan).clone(), clock.now());
        let (machine, actions) =
            Machine::start(run_plan, supervision.checkpoint(), fastrand::u64(..), now);
        let mut driver = Driver {
            machine,
            clock,
            wake_at: now,
            supervision,
            stack_reader: Rc::default(),
            revisions: Revisions::new(&in_use, reload),
            context: ProbeContext {
                systemd: Rc::default(),
                aws: in_use.aws(),
                stable_for: in_use.plan.timing.stable_for,
            },
            etcd: in_use.etcd(),
            store: StateDirectory::open(in_use.plan.delivery.state_dir.clone()),
            last_usable: in_use.plan.clone(),
            in_use,
            watchers: None,
            targets: Vec::new(),
            kept_alive: None,
            wait_tasks: Tasks::new(),
            tasks: Tasks::new(),
        };
        driver.perform_all(actions, now);
        driver
    }

    /// Waits for the next event. It is safe to cancel, as in a `select!`.
    pub async fn next_event(&mut self) -> Event {
        let polls = async {
            match &mut self.watchers {
                Some(watchers) => watchers.change().await,
                None => std::future::pending().await,
            }
        };
        // Polls come first, so that the machine never acts on a verdict while a poll that
        // contradicts the verdict is queued.
        tokio::select! {
            biased;
            observations = polls => Event::Polls(observations),
            Some(event) = self.tasks.next() => event,
            Some(event) = self.wait_tasks.next() => event,
            () = self.clock.sleep_until(self.wake_at) => Event::Tick,
        }
    }

    /// Returns the summary once `run` is over.
    pub fn handle(&mut self, event: Event) -> Option<Summary> {
        let now = self.clock.now();
        let actions = self.machine.next(event, now);
        self.perform_all(actions, now)
    }

    pub fn waiting_for(&self) -> Option<(Vec<CheckReport>, Duration, Duration)> {
        self.machine.waiting_for()
    }

    pub fn plan(&self) -> &Plan {
        &self.in_use.plan
    }

    pub fn context(&self) -> &ProbeContext {
        &self.context
    }

    /// The probe of the plan's cloud-init check, if that check records failures on disk.
    pub(crate) fn cloud_init_probe(&self) -> Option<CloudInitProbe> {
        self.last_usable
            .checks
            .iter()
            .find_map(|check| match &check.spec {
                CheckKind::CloudInit(spec) if spec.memory.is_some() => Some(CloudInitProbe::new(
                    spec.clone(),
                    self.context.systemd.clone(),
                )),
                _ => None,
            })
    }

    fn perform_all(&mut self, actions: Vec<Action>, now: Duration) -> Option<Summary> {
        actions
            .into_iter()
            .find_map(|action| self.perform(action, now))
    }

    fn perform(&mut self, action: Action, now: Duration) -> Option<Summary> {
        let (aws, store) = (self.context.aws.clone(), self.store.clone());
        match action {
            Action::StartWait {
                revision,
                checks,
                targets,
            } => self.start_wait(revision, &checks, &targets, now),
            Action::Poll(next_polls) => self.watchers.as_ref()?.poll_now(&next_polls),
            Action::ReadConfig => self.spawn(self.revisions.read()),
            Action::ReadLifecycle => self.spawn(async move {
                Event::LifecycleRead(aws.lifecycle().await.map_err(|error| error.to_string()))
            }),
            Action::ReadShutdown => {
                let systemd = self.context.systemd.clone();
                self.spawn(async move {
                    Event::ShutdownRead {
                        scheduled_in: shutdown::time_left().await,
                        is_stopping: systemd.is_stopping().await,
                    }
                });
            }
            Action::ReadStack { target } => {
                let (target, reader) =
                    (self.targets.get(target)?.clone(), self.stack_reader.clone());
                self.wait_tasks.push(Box::pin(async move {
                    Event::StackRead(reader.read(&target).await)
                }));
            }
            Action::SaveCheckpoint(checkpoint) => {
                self.spawn(
                    self.supervision
                        .set_checkpoint(checkpoint)
                        .map(|()| Event::Tick),
                );
            }
            Action::Resolve { target } => {
                let resolver = self.targets.get(target)?.clone();
                self.wait_tasks.push(Box::pin(async move {
                    let result = resolver.resolve().await;
                    // With `--id`, nothing else may have asked which instance this is.
                    let instance = if result.is_ok() {
                        aws.real_id().await
                    } else {
                        None
                    };
                    Event::Resolved {
                        target,
                        instance,
                        result,
                    }
                }));
            }
            Action::RepeatHeartbeat => {
                let sender = self.kept_alive.clone()?;
                self.wait_tasks.push(Box::pin(async move {
                    if let Err(error) = sender.heartbeat().await {
                        tracing::warn!("no heartbeat: {}", error.text);
                    }
                    Event::Tick
                }));
            }
            Action::Heartbeat { target } => {
                let sender = self.targets.get(target)?.clone();
                self.kept_alive = Some(sender.clone());
                self.wait_tasks.push(Box::pin(async move {
                    Event::HeartbeatSent {
                        target,
                        result: sender.heartbeat().await,
                    }
                }));
            }
            Action::ReadState { keys, purpose } => self.spawn(async move {
                let warning = if purpose == (ReadPurpose::Attempt { lock: true }) {
                    store.lock().await
                } else {
                    None
                };
                let mut memory = store.read_all(keys).await;
                memory.warnings.extend(warning);
                Event::StateRead { memory, purpose }
            }),
            Action::WriteState(changes) => {
                let written = store.apply(changes);
                self.spawn(async {
                    Event::StateWritten {
                        warnings: written.await,
                    }
                });
            }
            Action::RememberUnfinishedUserData => {
                let probe = self.cloud_init_probe()?;
                self.spawn(async move {
                    probe.remember_if_unfinished().await;
                    Event::Tick
                });
            }
            Action::UnlockState => store.unlock(),
            Action::AskQuorum { last_answer } => {
                let (spec, is_broken) = (self.etcd.clone(), self.in_use.run_plan.is_broken);
                let join = self.in_use.plan.join.clone();
                self.spawn(async move {
                    let answer = ask_about_quorum(spec.as_ref(), last_answer.as_ref(), is_broken);
                    Event::QuorumAnswered(keep_unsaved_data(answer.await, join.as_ref()).await)
                });
            }
            Action::WriteTag { reason } => {
                let key = self.in_use.plan.delivery.failure_tag.clone()?;
                self.spawn(async move {
                    Event::TagWritten {
                        warning: failure_tag::write(&aws, &key, &reason).await,
                    }
                });
            }
            Action::Send {
                target,
                address,
                signal,
            } => {
                let sender = self.targets.get(target)?.clone();
                let signal = self.in_use.plan.delivery.complete(signal);
                self.spawn(async move {
                    Event::Replied {
                        target,
                        result: sender.send(&address, &signal).await,
                    }
                });
            }
            Action::Describe {
                target,
                address,
                signal,
            } => {
                let sender = self.targets.get(target)?.clone();
                self.spawn(async move {
                    Event::Described {
                        target,
                        result: sender.describe(&address, &signal).await,
                    }
                });
            }
            Action::Log(LogLevel::Info, line) => tracing::info!("{line}"),
            Action::Log(LogLevel::Warning, line) => tracing::warn!("{line}"),
            Action::Log(LogLevel::Error, line) => tracing::error!("{line}"),
            Action::SetStatus(line) => notify::status(&line),
            Action::WakeAt(moment) => self.wake_at = moment,
            Action::Finish(summary) => {
                (self.watchers, self.wait_tasks, self.tasks) = Default::default();
                return Some(*summary);
            }
        }
        None
    }

    fn spawn(&self, task: impl Future<Output = Event> + 'static) {
        self.tasks.push(Box::pin(task));
    }

    fn start_wait(&mut self, revision: u64, checks: &[usize], targets: &[usize], now: Duration) {
        if revision != self.in_use.run_plan.revision {
            self.adopt(self.revisions.newest());
        }
        let (plan, aws) = (&self.in_use.plan, &self.context.aws);
        let checks: Vec<_> = checks
            .iter()
            .filter_map(|check| plan.checks.get(*check))
            .cloned()
            .collect();
        let targets = targets
            .iter()
            .filter_map(|target| plan.delivery.targets.get(*target));
        self.targets = targets
            .map(|spec| Rc::new(plan.delivery.target(spec, aws)))
            .collect();
        self.wait_tasks.clear();
        self.watchers = Some(check::start_polling(
            &checks,
            &self.context,
            self.clock,
            now,
        ));
    }

    /// Switches to a reloaded plan.
    fn adopt(&mut self, revision: Revision) {
        let (plan, etcd) = (&revision.plan, revision.etcd());
        (self.context.aws, self.context.stable_for) = (revision.aws(), plan.timing.stable_for);
        self.etcd = settings_after_reload(self.etcd.take(), etcd, revision.run_plan.is_broken);
        if !revision.run_plan.is_broken {
            if self.store.path() != plan.delivery.state_dir {
                self.store = StateDirectory::open(plan.delivery.state_dir.clone());
            }
            self.last_usable = plan.clone();
        }
        self.in_use = revision;
    }
}
