//! `join`.

use std::rc::Rc;

use base::{Finding, Report, Verdict};
use etcd::join::JoinDriver;
use etcd::lock::reports;

use super::check_log::CheckLog;
use super::interrupt::{INTERRUPTED, Interrupt};
use super::loaded::{aws_for, load_plan};
use super::{exit, log};
use crate::cli::native::CommandLine;

pub async fn main(command_line: &CommandLine) -> u8 {
    let mut interrupt = Interrupt::listen();
    let (plan, mut warnings) = match load_plan(command_line, &mut interrupt).await {
        Ok(loaded) => loaded,
        Err(code) => return code,
    };
    let (Some(mut spec), Some(lock)) = (plan.join.clone(), &plan.lock) else {
        return exit::USAGE;
    };
    // etcd has a working directory of its own.
    spec.data_dir = std::path::absolute(&spec.data_dir).unwrap_or(spec.data_dir);
    let aws = Rc::new(aws_for(&plan));
    let timeout = plan.timing.timeout;
    log::start_for_wait(command_line.verbose, timeout);

    let mut driver = JoinDriver::new(&spec, &lock.etcd, aws, timeout);
    // `--watch` ends only when it is stopped, or has failed to join anew.
    loop {
        let mut check_log = CheckLog::new(timeout);
        let show = &mut |finding: &Finding| check_log.show(&reports([("join", finding)]));
        if !driver.is_watching() {
            show(&Finding::pending("checking this host and its group"));
        }
        let is_interrupted = interrupt.or(driver.run(show)).await.is_none();
        if driver.is_watching() {
            return exit::YES;
        }
        let (finding, watch) = driver.finish(is_interrupted).await;

        warnings.extend(is_interrupted.then(|| INTERRUPTED.into()));
        let verdict = if is_interrupted {
            Verdict::Unknown
        } else {
            Verdict::of([finding.state])
        };
        let report = Report {
            checks: reports([("join", &finding)]),
            ..check_log.report(verdict, std::mem::take(&mut warnings))
        };
        let code = exit::with_report(command_line, &report, exit::code_of(&report));
        match watch {
            Some(watch) => driver = watch,
            None => return code,
        }
    }
}
