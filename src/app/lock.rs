//! `lock`, `lock -- COMMAND` and `unlock`.

use std::ffi::OsString;
use std::io;
use std::process::ExitStatus;
use std::rc::Rc;
use std::time::Duration;

use base::duration::format_duration;
use base::{CheckReport, Finding, Format, Timing, Verdict};
use etcd::client::lock::LockStage;
use etcd::lock::{
    Acquire, LockDriver, LockMachine, LockUsageError, Release, SHUTTING_DOWN, UnlockReason,
    is_shutdown_command, reports,
};
use etcd::{Level, LockSpec};
use host::describe;
use host::script::{Script, Tail};
use tokio::signal::unix::{SignalKind, signal};

use super::check_log::CheckLog;
use super::interrupt::{INTERRUPTED, Interrupt};
use super::loaded::{aws_for, load_plan};
use super::{exit, log};
use crate::cli::native::{CommandLine, Verb};

pub async fn main(command_line: &CommandLine) -> u8 {
    let mut interrupt = Interrupt::listen();
    let (plan, mut warnings) = match load_plan(command_line, &mut interrupt).await {
        Ok(loaded) => loaded,
        Err(code) => return code,
    };
    let Some(spec) = &plan.lock else {
        let cause =
            "the lock needs --etcd, or `endpoints` in [etcd]; ETCDCTL_ENDPOINTS is not read";
        return exit::with_errors(command_line, &[cause]);
    };
    if let Err(code) = exit::try_output(command_line) {
        return code;
    }
    log::start_for_wait(command_line.verbose, plan.timing.timeout);
    let mut state = LockCommand {
        spec,
        timing: plan.timing,
        driver: LockDriver::open(spec, Rc::new(aws_for(&plan)), Level::MayStop).await,
        check_log: CheckLog::new(plan.timing.timeout),
        command: None,
        warnings: Vec::new(),
    };
    let work = async {
        match command_line.verb {
            Verb::Unlock if spec.is_forced => state.unlock(UnlockReason::Forced).await,
            Verb::Unlock => state.unlock(UnlockReason::Requested).await,
            _ => state.lock(command_line).await,
        }
    };
    let verdict = match interrupt.or(work).await {
        Some(Ok(verdict)) => verdict,
        Some(Err(error)) => return exit::with_errors(command_line, &[error]),
        None => {
            warnings.push(format!("{INTERRUPTED}; a lock that was granted stays held"));
            Verdict::Unknown
        }
    };
    warnings.append(&mut state.warnings);
    if let Some(command) = state.command {
        command.finish().await;
    }
    let mut report = state.check_log.report(verdict, warnings);
    // Where nothing depended on this member's health, it does not stand in the way.
    for check in &mut report.checks {
        check.advisory = verdict == Verdict::Ready && !check.finding.is_ready();
    }
    let code = exit::with_report(command_line, &report, exit::code_of(&report));
    if code != exit::code_of(&report)
        && command_line.output.is_some()
        && command_line.format != Format::Nagios
    {
        // The report is lost, and with it the word on whether the lock is held.
        for check in report.checks.iter().filter(|check| check.name == "lock") {
            super::console::error(&format!("the lock: {}", check.finding.reason));
        }
    }
    code
}

/// How the command of `lock -- COMMAND` failed. The text follows the program's name.
#[derive(Debug, thiserror::Error)]
enum CommandError {
    #[error("cannot be run: {}", describe(.0))]
    NotStarted(io::Error),
    #[error("ended with {0}")]
    Failed(ExitStatus),
    #[error("cannot be awaited: {}", describe(.0))]
    NotAwaited(io::Error),
    #[error("did not finish within {}", format_duration(*.0))]
    TimedOut(Duration),
}

struct LockCommand<'a> {
    spec: &'a LockSpec,
    timing: Timing,
    driver: LockDriver,
    check_log: CheckLog,
    /// The command of `lock -- COMMAND`, once it has started.
    command: Option<Script>,
    warnings: Vec<String>,
}

impl LockCommand<'_> {
    async fn decide(&mut self, machine: &mut dyn LockMachine) -> Result<Verdict, LockUsageError> {
        let show = &mut |checks: &[CheckReport]| self.check_log.show(checks);
        self.driver.run(machine, !self.spec.is_forced, show).await
    }

    async fn unlock(&mut self, reason: UnlockReason) -> Result<Verdict, LockUsageError> {
        self.driver.set_level(self.spec.healthy);
        let mut release = Release::new(reason, self.timing.stable_for, self.timing.timeout);
        self.decide(&mut release).await
    }

    async fn lock(&mut self, command_line: &CommandLine) -> Result<Verdict, LockUsageError> {
        // Anyone who can read the key sees the reason, and a command's arguments may be secret.
        let program = command_line
            .command
            .first()
            .map(|word| word.to_string_lossy());
        let reason = self.spec.reason.clone().unwrap_or(match &program {
            Some(program) => format!("it runs {program}"),
            None => "it is about to stop".into(),
        });
        let lock = self.driver.request_to_stop(reason);
        let timing = self.timing;
        let mut acquire = Acquire::new(lock, LockStage::Granted, timing.stable_for, timing.timeout);
        let decided = self.decide(&mut acquire).await;
        let (Ok(Verdict::Ready), Some(program), Some(revision)) =
            (&decided, program, acquire.revision())
        else {
            return decided;
        };
        let keeps_stdout_clear =
            command_line.format != Format::Text && command_line.output.is_none();
        if let Err(end) = self.run(&command_line.command, keeps_stdout_clear).await {
            let failed = Finding::broken(format!("{program} {end}"));
            let mut held = Finding::pending("the lock stays held, so that no other member stops")
                .then_run("cfn-ready unlock  # once this member is repaired");
            if self.command.is_none() && !acquire.is_shared() {
                let reason = UnlockReason::NothingRan(revision);
                let mut release = Release::new(reason, Duration::ZERO, timing.timeout);
                let _ = self.decide(&mut release).await;
                held = release.outcome().clone();
            }
            self.check_log
                .show(&reports([("command", &failed), ("lock", &held)]));
            return Ok(Verdict::NotReady);
        }
        let words: Vec<_> = command_line
            .command
            .iter()
            .filter_map(|word| word.to_str())
            .collect();
        if is_shutdown_command(&words) {
            self.check_log
                .show(&reports([("lock", &Finding::ready(SHUTTING_DOWN))]));
            return Ok(Verdict::Ready);
        }
        // One poll would come too early for a member that has just restarted.
        if timing.timeout == Duration::ZERO {
            self.timing.timeout = self.spec.unlock_timeout;
        }
        if acquire.is_shared() {
            let warning = "the lock stays held, because an earlier call on this member took it \
                           and may still be at work; `cfn-ready unlock` frees it";
            self.warnings.push(warning.into());
            return self.unlock(UnlockReason::AfterSharedCommand).await;
        }
        self.unlock(UnlockReason::AfterCommand(revision)).await
    }

    async fn run(
        &mut self,
        words: &[OsString],
        keeps_stdout_clear: bool,
    ) -> Result<(), CommandError> {
        super::console::show_live("");
        // From here on the work is finished even if the terminal goes away. The handler stays in place.
        let _ = signal(SignalKind::hangup());
        let script = Script::start(words, &Tail::default(), keeps_stdout_clear)
            .map_err(CommandError::NotStarted)?;
        let limit = self.spec.command_limit;
        match tokio::time::timeout(limit, self.command.insert(script).wait()).await {
            Ok(Ok(status)) if status.success() => Ok(()),
            Ok(Ok(status)) => Err(CommandError::Failed(status)),
            Ok(Err(error)) => Err(CommandError::NotAwaited(error)),
            Err(_) => Err(CommandError::TimedOut(limit)),
        }
    }
}
