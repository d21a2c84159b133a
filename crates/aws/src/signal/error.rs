//! Why an attempt to send failed, whether to retry, and whether it may have arrived. Pure.

use base::retry::RetryClass;

use crate::AwsError;

/// Whether the target may have acted on a signal although no reply says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Arrival {
    /// The target shows that neither this attempt nor an earlier one that got no reply has counted.
    NoAttemptArrived,
    /// The request never left this host, or the server rejected it.
    No,
    /// The reply was a 503, which says that the request was not handled. A proxy can be wrong about
    /// that, so if a retry is called a duplicate, this attempt is assumed to have arrived.
    Unlikely,
    /// The reply was lost, or was an error that says nothing about the request.
    Maybe,
}

impl Arrival {
    pub fn after(error: &AwsError) -> Arrival {
        let by_status = |status| match status {
            503 => Arrival::Unlikely,
            300..=499 => Arrival::No,
            _ => Arrival::Maybe,
        };
        match error {
            AwsError::Network { error, .. } if error.was_connected => Arrival::Maybe,
            AwsError::Foreign { status, .. } => by_status(*status),
            AwsError::Service(error) => by_status(error.status),
            _ => Arrival::No,
        }
    }
}

#[derive(Clone, Debug)]
pub struct DeliveryError {
    pub class: RetryClass,
    pub arrival: Arrival,
    pub text: String,
    /// Advice for the report, if retries do not get past the error.
    pub hint: Option<String>,
    /// A warning for the report, if a call that would have explained the error was not allowed.
    pub warning: Option<String>,
}

impl DeliveryError {
    /// For an error of the request that carries the signal.
    pub fn sending(error: &AwsError) -> DeliveryError {
        DeliveryError {
            arrival: Arrival::after(error),
            ..DeliveryError::preparing(error)
        }
    }

    /// For an error before the signal is sent, as while resolving the target.
    pub fn preparing(error: &AwsError) -> DeliveryError {
        DeliveryError {
            class: error.retry_class(),
            arrival: Arrival::No,
            text: error.to_string(),
            hint: None,
            warning: None,
        }
    }
}
