//! What `doctor`'s questions share.

use std::rc::Rc;
use std::time::Duration;

use aws::signal::{DEADLINE_ACTIONS, TargetSpec, failure_tag, one_shot};
use aws::{Aws, AwsError, ErrorKind, Found, Permission};
use base::{Diagnosis, Grade};

use crate::config::Plan;

pub struct DoctorContext<'a> {
    pub plan: &'a Plan,
    pub aws: Rc<Aws>,
}

impl DoctorContext<'_> {
    /// All that the plan's targets and checks declare that they need.
    pub fn permissions(&self) -> Vec<Permission> {
        let targets = self
            .plan
            .delivery
            .targets
            .iter()
            .flat_map(|target| target.permissions());
        let checks = self
            .plan
            .checks
            .iter()
            .flat_map(|check| check.spec.permissions());
        let deadline = (self.plan.delivery.targets.iter())
            .filter(|_| self.plan.follows_stack())
            .filter_map(TargetSpec::deadline_permission);
        targets
            .chain(deadline)
            .chain(checks)
            .chain(self.plan.leave.iter().flat_map(|leave| leave.permissions()))
            .chain(self.plan.lock.iter().flat_map(|lock| lock.permissions()))
            .chain(self.plan.join.iter().flat_map(|join| join.permissions()))
            .chain(self.plan.store.iter().flat_map(|store| store.permissions()))
            .chain(
                self.plan
                    .delivery
                    .failure_tag
                    .as_deref()
                    .map(failure_tag::permission),
            )
            .collect()
    }
}

/// A call that rides out a moment's throttling, and corrects a skewed clock.
pub async fn ask<T>(call: impl AsyncFn() -> Result<T, AwsError>) -> Result<T, AwsError> {
    match call().await {
        Err(error) if matches!(error.kind(), Some(ErrorKind::Busy | ErrorKind::ClockSkew)) => {
            one_shot::with_retry(Duration::from_secs(2), call).await
        }
        answer => answer,
    }
}

/// A value and where it came from, or the fault that it is missing.
pub fn found(subject: &str, found: Result<&Found, &AwsError>) -> Diagnosis {
    match found {
        Ok(found) => Diagnosis::new(
            subject,
            Grade::Pass,
            format!("{}, from {}", found.value, found.origin),
        ),
        Err(error) => Diagnosis::new(subject, Grade::Fault, error.to_string()),
    }
}

/// What could not be read is never a pass.
pub fn not_checked(subject: &str, action: &str, error: &AwsError) -> Diagnosis {
    let diagnosis = Diagnosis::new(
        subject,
        Grade::NotChecked,
        format!("{action} failed: {error}"),
    );
    let purpose = if DEADLINE_ACTIONS.contains(&action) {
        "with which run can also follow the stack's timeout"
    } else {
        "which only doctor needs"
    };
    match error {
        AwsError::NoCredentials { .. } => diagnosis.fix(format!(
            "give it credentials that allow {action}, {purpose}"
        )),
        _ if error.is_denied() => diagnosis.fix(format!("allow {action}, {purpose}")),
        _ => diagnosis,
    }
}
