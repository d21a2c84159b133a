//! `leave`.

use std::rc::Rc;

use base::{CheckReport, Verdict};
use etcd::leave::{answer_at_shutdown, watch};
use tracing::level_filters::LevelFilter;

use super::check_log::CheckLog;
use super::interrupt::{INTERRUPTED, Interrupt};
use super::loaded::{aws_for, load_plan};
use super::{exit, log};
use crate::cli::native::CommandLine;

pub async fn main(command_line: &CommandLine) -> u8 {
    let mut interrupt = Interrupt::listen();
    let (plan, warnings) = match load_plan(command_line, &mut interrupt).await {
        Ok(loaded) => loaded,
        Err(code) => return code,
    };
    let Some(spec) = &plan.leave else {
        return exit::USAGE;
    };
    log::start_at(LevelFilter::INFO, command_line.verbose);
    warnings.iter().for_each(|w| tracing::warn!("{w}"));
    let mut check_log = CheckLog::new(plan.timing.timeout);
    let show = &mut |checks: &[CheckReport]| check_log.show(checks);
    let aws = Rc::new(aws_for(&plan));
    let watching = watch(spec, aws.clone(), show);
    let report = match interrupt.or(watching).await {
        Some(Ok(report)) => report,
        Some(Err(error)) => {
            let cause = format!("leave hears of a termination from the metadata service: {error}");
            return exit::with_errors(command_line, &[cause]);
        }
        None => {
            let mut warnings = vec![INTERRUPTED.to_owned()];
            if answer_at_shutdown(spec, &aws).await {
                warnings.push("the host is shutting down, so the hook was sent CONTINUE".into());
            }
            check_log.report(Verdict::Unknown, warnings)
        }
    };
    exit::with_report(command_line, &report, exit::code_of(&report))
}
