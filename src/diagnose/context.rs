//! What `doctor`'s questions share.

use std::rc::Rc;
use std::time::Duration;

use aws::signal::{DEADLINE_ACTIONS, one_shot};
use aws::{Aws, AwsError, ErrorKind, Found};
use base::{Diagnosis, Grade};

use crate::config::Plan;

pub struct DoctorContext<'a> {
    pub plan: &'a Plan,
    pub aws: Rc<Aws>,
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
