//! What the service manager is doing apart from the checks: jobs left, a shutdown, cloud-init's user data.

use std::rc::Rc;
use std::time::Duration;

use base::Context;
use futures_util::future::LocalBoxFuture;
use host::bus::BusError;
use host::probe::Probe;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::name::USER_DATA_UNIT;
use super::queue::Job;
use super::systemd::Systemd;

/// How long the bus, and then `systemctl`, may take to say whether the system is stopping.
const BUS_LIMIT: Duration = Duration::from_secs(1);

/// Watches for the end of the boot and for the start of a shutdown.
pub struct ContextProbe {
    systemd: Rc<Systemd>,
    changes: watch::Receiver<()>,
}

impl ContextProbe {
    pub fn new(systemd: Rc<Systemd>) -> Self {
        ContextProbe {
            changes: systemd.bus.watch_anything(),
            systemd,
        }
    }
}

/// Older managers still say `starting` when a shutdown interrupts the boot, so the jobs count too.
fn shows_shutdown(state: &str, jobs: &[Job]) -> bool {
    let starts_shutdown = |job: &Job| job.unit == "shutdown.target" && job.kind == "start";
    state == "stopping" || jobs.iter().any(starts_shutdown)
}

impl Systemd {
    async fn context(&self) -> Context {
        let read = async { tokio::join!(self.system_state(), self.queue()) };
        match timeout(BUS_LIMIT, read).await {
            Ok((Ok(state), Ok(queue))) => Context {
                jobs_left: queue.left().next().is_some(),
                stopping: shows_shutdown(&state, &queue.jobs),
            },
            // Without a bus nothing shows that the boot is over, so nothing may fail early.
            _ => Context {
                jobs_left: true,
                stopping: host::shutdown::systemctl_shows_shutdown().await,
            },
        }
    }

    /// Whether a shutdown or a reboot has begun. Takes about 3 s at most, even if the bus is frozen.
    pub async fn is_stopping(&self) -> bool {
        match timeout(BUS_LIMIT, self.reports_shutdown()).await {
            Ok(Ok(is_stopping)) => is_stopping,
            _ => host::shutdown::systemctl_shows_shutdown().await,
        }
    }

    /// The same by the bus alone, for a caller who must know whether there was an answer.
    pub async fn reports_shutdown(&self) -> Result<bool, BusError> {
        let (state, jobs) = tokio::try_join!(self.system_state(), self.jobs())?;
        Ok(shows_shutdown(&state, &jobs))
    }

    /// Says so if user data has failed, or is still running and does not wait for the agent.
    pub async fn user_data_trouble(&self) -> Option<&'static str> {
        let unit = self.unit(USER_DATA_UNIT).await.ok()?;
        if unit.has_failed() {
            return Some("has failed");
        }
        (unit.job.is_some() && !self.queue().await.ok()?.waits_for_agent(&unit.id))
            .then_some("is still running")
    }
}

impl Probe<Context> for ContextProbe {
    fn poll(&mut self) -> LocalBoxFuture<'_, Context> {
        self.changes.mark_unchanged();
        Box::pin(self.systemd.context())
    }

    fn rest(&mut self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            let _ = timeout(Duration::from_secs(5), self.changes.changed()).await;
            sleep(Duration::from_millis(200)).await;
        })
    }
}
