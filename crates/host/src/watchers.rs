//! Runs the probes side by side, and passes on what they see.

use std::cell::Cell;
use std::rc::Rc;
use std::time::Duration;

use base::Context;
use base::wait::{NextPolls, Observation, PollResult};
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;

use super::probe::Probe;

/// The time since a command started. It includes time in which the host was suspended, so that
/// the decision sees that gap.
#[derive(Clone, Copy)]
pub struct Clock(Duration);

impl Clock {
    pub fn start() -> Clock {
        Clock(time_since_boot())
    }

    /// The clock that has this `origin`.
    pub fn started_at(since_boot: Duration) -> Clock {
        Clock(since_boot)
    }

    /// The time since the boot at which it was started.
    pub fn origin(self) -> Duration {
        self.0
    }

    pub fn now(self) -> Duration {
        time_since_boot().saturating_sub(self.0)
    }

    pub async fn sleep_until(self, moment: Duration) {
        tokio::time::sleep(moment.saturating_sub(self.now())).await;
    }
}

fn time_since_boot() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Boottime)).unwrap_or_default()
}

/// Cuts a probe's pause short. A wake-up during a poll is dropped: the decision asks again if that
/// poll turns out to be too old.
#[derive(Default)]
struct Wakeup {
    is_resting: Cell<bool>,
    notify: Notify,
}

impl Wakeup {
    fn wake(&self) {
        if self.is_resting.replace(false) {
            self.notify.notify_waiters();
        }
    }
}

/// The probes of one wait. They keep polling until this is dropped.
pub struct Watchers {
    observations: mpsc::UnboundedReceiver<Observation>,
    checks: Vec<Rc<Wakeup>>,
    context: Rc<Wakeup>,
    _tasks: JoinSet<()>,
}

impl Watchers {
    /// The first polls count as begun at `start`. Must be called inside a `LocalSet`.
    pub fn start(
        checks: Vec<Box<dyn Probe>>,
        context: Box<dyn Probe<Context>>,
        clock: Clock,
        start: Duration,
    ) -> Self {
        let (sender, observations) = mpsc::unbounded_channel();
        let mut tasks = JoinSet::new();
        let watcher = || Watcher {
            clock,
            start,
            sender: sender.clone(),
            wakeup: Rc::default(),
        };
        let context_watcher = watcher();
        let context_wakeup = context_watcher.wakeup.clone();
        tasks.spawn_local(context_watcher.watch(
            context,
            |at| Observation::ContextPollBegan { at },
            Observation::Context,
        ));
        let mut wakeups = Vec::new();
        for (check, probe) in checks.into_iter().enumerate() {
            let watcher = watcher();
            wakeups.push(watcher.wakeup.clone());
            tasks.spawn_local(watcher.watch(
                probe,
                move |at| Observation::PollBegan { check, at },
                move |poll| Observation::Check { check, poll },
            ));
        }
        Watchers {
            observations,
            checks: wakeups,
            context: context_wakeup,
            _tasks: tasks,
        }
    }

    /// Takes the polls that the decision asks for.
    pub fn poll_now(&self, next_polls: &NextPolls) {
        next_polls
            .checks
            .iter()
            .filter_map(|check| self.checks.get(*check))
            .for_each(|wakeup| wakeup.wake());
        if next_polls.context {
            self.context.wake();
        }
    }

    /// Waits for an observation, and returns all that are queued, so that the decision runs once
    /// for the whole batch.
    pub async fn change(&mut self) -> Vec<Observation> {
        let mut change = Vec::new();
        self.observations.recv_many(&mut change, usize::MAX).await;
        change
    }
}

/// The task of one probe: it polls, reports and sleeps, in a loop.
struct Watcher {
    clock: Clock,
    start: Duration,
    sender: mpsc::UnboundedSender<Observation>,
    wakeup: Rc<Wakeup>,
}

impl Watcher {
    async fn watch<T>(
        self,
        mut probe: Box<dyn Probe<T>>,
        poll_began: impl Fn(Duration) -> Observation,
        poll_ended: impl Fn(PollResult<T>) -> Observation,
    ) {
        let mut began = self.start;
        loop {
            let finding = probe.poll().await;
            let _ = self.sender.send(poll_ended(PollResult {
                began,
                ended: self.clock.now(),
                finding,
            }));
            let woken = self.wakeup.notify.notified();
            self.wakeup.is_resting.set(true);
            tokio::select! {
                () = probe.rest() => {}
                () = woken => {}
            }
            self.wakeup.is_resting.set(false);
            began = self.clock.now();
            let _ = self.sender.send(poll_began(began));
        }
    }
}
