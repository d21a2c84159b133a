//! One poll of cloud-init, and the memory of its failure.

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use base::{Finding, UserDataFailure, WindowStart};
use futures_util::future::LocalBoxFuture;
use host::files::read_end;
use host::probe::Probe;
use host::state::StateDirectory;
use host::{blocking, describe};

use super::facts::{Absence, Document, Files, Runner};
use super::files::{RUN_DIR, read_all};
use super::judge::{self, Progress};
use super::output::{self, OUTPUT_LOG};
use super::spec::{CloudInitSpec, Requirement};
use crate::unit::{
    CLOUD_INIT_DAEMON, CLOUD_INIT_STAGE_UNITS, ReadError, Systemd, USER_DATA_UNIT, Unit,
};

/// How much of the output log's end is searched for a script's last lines.
const OUTPUT_BYTES: u64 = 256 * 1024;

pub struct CloudInitProbe {
    spec: CloudInitSpec,
    systemd: Rc<Systemd>,
    store: Option<StateDirectory>,
}

impl CloudInitProbe {
    pub fn new(spec: CloudInitSpec, systemd: Rc<Systemd>) -> Self {
        let store = spec.memory.as_ref();
        CloudInitProbe {
            store: store.map(|memory| StateDirectory::open(memory.state_dir.clone())),
            spec,
            systemd,
        }
    }

    /// Drops the remembered failure, where it can no longer bear on a signal.
    pub async fn forget_failure(&self) {
        if let Some(store) = self.writable_store() {
            store.set_user_data_failure(None).await;
        }
    }

    /// Remembers as a failure that user data is still at work, since a warm pool may now cut it short.
    pub async fn remember_if_unfinished(&self) {
        let Ok((files, runner)) = self.observe().await else {
            return;
        };
        let reason = match (
            judge::failure(&files, &runner),
            judge::progress(&files, &runner),
        ) {
            (Some(reason), _) => reason,
            (None, Progress::Running(_) | Progress::Unreadable(_)) => {
                "it was unfinished at the deadline, on the way into the warm pool".into()
            }
            _ => return,
        };
        if let Some(warning) = self.remember(&files, reason).await {
            tracing::warn!("{warning}");
        }
    }

    fn writable_store(&self) -> Option<&StateDirectory> {
        if self.spec.memory.as_ref()?.is_read_only {
            return None;
        }
        self.store.as_ref()
    }

    async fn observe(&self) -> io::Result<(Files, Runner)> {
        let read = || blocking::with_path(Path::new(RUN_DIR), |_| Ok(read_all()));
        let files = read().await?;
        let is_over = matches!(
            judge::progress(&files, &Runner::Unknown),
            Progress::Absent(_) | Progress::Finished
        );
        // An error that no shutdown explains needs no more evidence, and the host may be going down.
        let is_judged = !matches!(self.spec.requirement, Requirement::End { .. });
        if is_judged && judge::failure(&files, &Runner::Stopping).is_some() {
            return Ok((files, Runner::Unknown));
        }
        if is_over && judge::failure(&files, &Runner::Unknown).is_none() {
            return Ok((files, Runner::Unknown));
        }
        // In this order, a unit that ends in between is not taken for one that left no result, and
        // what a shutdown has done to the units or the files is known for what it is.
        let runner = self.runner().await.unwrap_or_default();
        let files = read().await?;
        let may_be_shutdown =
            judge::failure(&files, &runner) != judge::failure(&files, &Runner::Stopping);
        // A shutdown stops the bus too, so only an answer rules one out.
        if may_be_shutdown && !matches!(self.systemd.reports_shutdown().await, Ok(false)) {
            return Ok((files, Runner::Stopping));
        }
        Ok((files, runner))
    }

    async fn runner(&self) -> Result<Runner, ReadError> {
        let queue = self.systemd.queue().await?;
        let mut stage_units = CLOUD_INIT_STAGE_UNITS.into_iter();
        if let Some(unit) = stage_units.find(|unit| queue.held.contains(*unit)) {
            return Ok(Runner::WaitsForAgent(unit.into()));
        }
        if let Some(unit) = queue.held.first()
            && queue.behind.contains(USER_DATA_UNIT)
        {
            return Ok(Runner::BehindAgent(unit.clone()));
        }
        // Where there is a daemon, the stages' units only talk to it, and may hang or exit 0 without it.
        let daemon = self.systemd.unit(CLOUD_INIT_DAEMON).await?;
        if daemon.load != "not-found" && !daemon.is_active() && !is_under_way(&daemon) {
            return Ok(at_rest(daemon));
        }
        let last_stage = self.systemd.unit(USER_DATA_UNIT).await?;
        Ok(if is_under_way(&last_stage) {
            Runner::Busy
        } else {
            at_rest(last_stage)
        })
    }

    async fn observe_and_judge(&self) -> io::Result<Finding> {
        let (files, runner) = self.observe().await?;
        let progress = judge::progress(&files, &runner);
        match self.spec.requirement {
            Requirement::End { give_up_at } => {
                let is_time_up = Instant::now() >= give_up_at;
                // A status shows that cloud-init is at work, also where systemd cannot be asked.
                let runner = match (runner, &files.status) {
                    (Runner::Unknown, Document::Read(_) | Document::Unreadable(_)) => Runner::Busy,
                    (runner, _) => runner,
                };
                return Ok(judge::judge_end(progress, &runner, is_time_up));
            }
            Requirement::SuccessIfInstalled if files.absence == Some(Absence::NotInstalled) => {
                let reason = format!("{}, so its unit alone decides", Absence::NotInstalled);
                return Ok(Finding::ready(reason).steady(WindowStart::Settled));
            }
            _ => {}
        }
        if let Some(reason) = judge::failure(&files, &runner) {
            let mut finding = judge::failed(reason.clone());
            finding.warnings.extend(self.remember(&files, reason).await);
            finding.details = quote_output(&files, &runner).await;
            return Ok(finding);
        }
        let (earlier, warnings) = self.recall(&files).await;
        let mut finding = match earlier {
            Some(reason) => judge::failed(format!("in an earlier boot, {reason}")),
            None => judge::judge(&files, progress, self.spec.has_script_result),
        };
        finding.warnings.extend(warnings);
        Ok(finding)
    }

    /// Returns a warning if the failure could not be written.
    async fn remember(&self, files: &Files, reason: String) -> Option<String> {
        // Without an id, no user data has run, and the next boot will run it.
        let instance = Some(files.instance.clone()?);
        let failure = UserDataFailure { instance, reason };
        let store = self.writable_store()?;
        if store.user_data_failure().await.0.as_ref() == Some(&failure) {
            return None;
        }
        store.set_user_data_failure(Some(failure)).await
    }

    /// The failure of an earlier boot of this instance, and warnings.
    async fn recall(&self, files: &Files) -> (Option<String>, Vec<String>) {
        let (Some(store), Some(instance)) = (&self.store, &files.instance) else {
            return (None, Vec::new());
        };
        let (failure, warnings) = store.user_data_failure().await;
        let own = failure.filter(|failure| {
            failure
                .instance
                .as_ref()
                .is_none_or(|writer| writer == instance)
        });
        (own.map(|failure| failure.reason), warnings)
    }
}

fn is_under_way(unit: &Unit) -> bool {
    unit.job.is_some() || matches!(unit.active.as_str(), "activating" | "deactivating")
}

fn at_rest(unit: Unit) -> Runner {
    let how = match (&unit.bad_exit, unit.started) {
        (Some(exit), _) => format!("has ended ({exit})"),
        (None, Some(_)) => "has ended".into(),
        (None, None) => return Runner::NeverStarted(unit.id),
    };
    Runner::Ended { unit: unit.id, how }
}

/// The other errors, and the end of the output that led to each. Only root may read that log.
async fn quote_output(files: &Files, runner: &Runner) -> Vec<String> {
    const MAX_ERRORS: usize = 3;
    let read = |path: &Path| read_end(path, OUTPUT_BYTES);
    let log = blocking::with_path(Path::new(OUTPUT_LOG), read).await;
    let (log, errors) = (log.unwrap_or_default(), judge::errors(files, runner));
    if errors.is_empty() {
        return output::last_lines(&log);
    }
    let mut lines = Vec::new();
    for (nth, (_, error)) in errors.into_iter().take(MAX_ERRORS).enumerate() {
        if nth > 0 {
            lines.push(format!("error: {}", judge::quoted(error)));
        }
        lines.extend(output::before_error(&log, error));
    }
    lines
}

impl Probe for CloudInitProbe {
    fn poll(&mut self) -> LocalBoxFuture<'_, Finding> {
        Box::pin(async {
            self.observe_and_judge().await.unwrap_or_else(|error| {
                Finding::unknown(format!("cannot read {RUN_DIR}: {}", describe(&error)))
            })
        })
    }

    /// Often enough to see a failure in the seconds before `power_state` takes the host down.
    fn rest(&mut self) -> LocalBoxFuture<'_, ()> {
        Box::pin(tokio::time::sleep(Duration::from_millis(500)))
    }
}
