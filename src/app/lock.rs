//! `lock`, `lock -- COMMAND` and `unlock`.

use std::ffi::OsString;
use std::rc::Rc;
use std::time::Duration;

use super::interrupt::{INTERRUPTED, Interrupt};
use super::loaded::{aws_for, load_plan};
use super::narrator::Narrator;
use super::{exit, log};
use crate::cli::native::{Request, Verb};
use crate::etcd::lock::Stage;
use crate::host::describe;
use crate::host::script::{Script, Tail};
use crate::model::duration::show;
use crate::model::{CheckReport, Finding, Format, Timing, Verdict};
use crate::roll::lock::{
    Acquire, Claimant, Decided, Decider, Intent, LockClient, LockSpec, Occasion, Release, decide,
    reports,
};
use crate::wait::Clock;

pub async fn main(request: &Request) -> u8 {
    let mut interrupt = Interrupt::listen();
    let (plan, mut warnings) = match load_plan(request, &mut interrupt).await {
        Ok(loaded) => loaded,
        Err(code) => return code,
    };
    let Some(spec) = &plan.lock else {
        let cause =
            "the lock needs --etcd, or `endpoints` in [etcd]; ETCDCTL_ENDPOINTS is not read";
        return exit::with_errors(request, &[cause]);
    };
    log::start_for_wait(request.verbose, plan.timing.timeout);
    let mut session = Session {
        spec,
        timing: plan.timing,
        client: LockClient::open(spec, Rc::new(aws_for(&plan))).await,
        narrator: Narrator::new(plan.timing.timeout),
        command: None,
        warnings: Vec::new(),
    };
    let work = async {
        match request.verb {
            Verb::Unlock if spec.is_forced => session.unlock(Occasion::Forced).await,
            Verb::Unlock => session.unlock(Occasion::Asked).await,
            _ => session.lock(request).await,
        }
    };
    let verdict = match interrupt.or(work).await {
        Some(Decided::Verdict(verdict)) => verdict,
        Some(Decided::Misuse(cause)) => return exit::with_errors(request, &[cause]),
        None => {
            warnings.push(format!("{INTERRUPTED}; a lock that was granted stays held"));
            Verdict::Unknown
        }
    };
    warnings.append(&mut session.warnings);
    if let Some(command) = session.command {
        command.finish().await;
    }
    let mut report = session.narrator.report(verdict, warnings);
    // Where nothing depended on this member's health, it does not stand in the way.
    for check in &mut report.checks {
        check.advisory = verdict == Verdict::Ready && !check.finding.is_ready();
    }
    exit::with_report(request, &report, exit::code_of(&report))
}

struct Session<'a> {
    spec: &'a LockSpec,
    timing: Timing,
    client: LockClient,
    narrator: Narrator,
    /// The command of `lock -- COMMAND`, once it has started.
    command: Option<Script>,
    warnings: Vec<String>,
}

impl Session<'_> {
    async fn decide(&mut self, decider: &mut dyn Decider) -> Decided {
        let observer = &mut |checks: &[CheckReport]| self.narrator.show(checks);
        let needs_member = !self.spec.is_forced;
        decide(
            decider,
            &mut self.client,
            needs_member,
            Clock::start(),
            observer,
        )
        .await
    }

    async fn unlock(&mut self, occasion: Occasion) -> Decided {
        self.client.ask(self.spec.healthy);
        let timing = self.timing;
        self.decide(&mut Release::new(
            occasion,
            timing.stable_for,
            timing.timeout,
        ))
        .await
    }

    async fn lock(&mut self, request: &Request) -> Decided {
        // Anyone who can read the key sees the reason, and a command's arguments may be secret.
        let program = request.command.first().map(|word| word.to_string_lossy());
        let reason = self.spec.reason.clone().unwrap_or(match &program {
            Some(program) => format!("it runs {program}"),
            None => "it is about to stop".into(),
        });
        let claimant = Claimant {
            intent: Intent::Stop,
            reason,
            instance: self.client.instance.clone(),
            writer: fastrand::u32(..),
        };
        let timing = self.timing;
        let mut acquire = Acquire::new(claimant, Stage::Granted, timing.stable_for, timing.timeout);
        let decided = self.decide(&mut acquire).await;
        let (Decided::Verdict(Verdict::Ready), Some(program), Some(revision)) =
            (&decided, program, acquire.revision())
        else {
            return decided;
        };
        let keeps_stdout_clear = request.format != Format::Text && request.output.is_none();
        if let Err(end) = self.run(&request.command, keeps_stdout_clear).await {
            let failed = Finding::broken(format!("{program} {end}"));
            let mut held = Finding::pending("it stays held, so that no other member stops")
                .then_run("cfn-ready unlock  # once this member is mended");
            if self.command.is_none() && !acquire.is_shared() {
                let occasion = Occasion::NothingRan(revision);
                let mut release = Release::new(occasion, Duration::ZERO, timing.timeout);
                self.decide(&mut release).await;
                held = release.findings()[1].clone();
            }
            self.narrator
                .show(&reports([("command", &failed), ("lock", &held)]));
            return Decided::Verdict(Verdict::NotReady);
        }
        // One look would come too early for a member that has just restarted.
        if timing.timeout == Duration::ZERO {
            self.timing.timeout = self.spec.unlock_timeout;
        }
        if acquire.is_shared() {
            let warning = "the lock stays held, because an earlier call on this member took it \
                           and may still be at work; `cfn-ready unlock` frees it";
            self.warnings.push(warning.into());
            return self.unlock(Occasion::AfterSharedCommand).await;
        }
        self.unlock(Occasion::AfterCommand(revision)).await
    }

    /// The error says how the command ended.
    async fn run(&mut self, words: &[OsString], keeps_stdout_clear: bool) -> Result<(), String> {
        super::console::show_live("");
        let script = Script::start(words, &Tail::default(), keeps_stdout_clear)
            .map_err(|error| format!("cannot be run: {}", describe(&error)))?;
        let limit = self.spec.command_limit;
        match tokio::time::timeout(limit, self.command.insert(script).wait()).await {
            Ok(Ok(status)) if status.success() => Ok(()),
            Ok(Ok(status)) => Err(format!("ended with {status}")),
            Ok(Err(error)) => Err(format!("cannot be awaited: {}", describe(&error))),
            Err(_) => Err(format!("did not finish within {}", show(limit))),
        }
    }
}
