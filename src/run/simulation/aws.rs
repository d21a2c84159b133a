//! The model of AWS: the instance's lifecycle state, and what becomes of each signal.

use std::time::Duration;

use aws::signal::{Address, Arrival, DeliveryError};
use base::retry::RetryClass;
use base::{Lifecycle, Receipt, SignalTimeouts, Status};

use super::history::{Aws, Kind, RequestResult};
use super::promises::Observed;
use crate::run::{ResourceInProgress, StackReading};

pub struct AwsModel<'a> {
    history: &'a Aws,
    /// How many requests have carried a signal.
    requests: usize,
}

impl<'a> AwsModel<'a> {
    pub fn new(history: &'a Aws) -> Self {
        AwsModel {
            history,
            requests: 0,
        }
    }

    pub fn read_lifecycle(&self, now: u64) -> Result<Lifecycle, String> {
        match self.history.metadata_fails.at(now) {
            true => Err(String::new()),
            false => Ok(self.lifecycle(now)),
        }
    }

    pub fn resolve(
        &self,
        kind: Kind,
        now: u64,
        rng: &mut fastrand::Rng,
    ) -> Result<Address, DeliveryError> {
        if self.history.metadata_fails.at(now) {
            let class = match rng.bool() {
                true => RetryClass::Boot,
                false => RetryClass::Transient,
            };
            return Err(error(class, Arrival::No));
        }
        let name = format!("{kind:?}");
        Ok(Address::new(name.clone(), "i-1".into(), &name))
    }

    /// The resource's creation began at the time 0.
    pub fn read_stack(&self, now: u64) -> StackReading {
        let aws = self.history;
        match aws.stack_timeout {
            _ if aws.metadata_fails.at(now) => StackReading::Unreadable(String::new()),
            None => StackReading::Unreadable(String::new()),
            Some(timeout) if !aws.stack_waits || now >= timeout => {
                StackReading::StackIdle(String::new())
            }
            Some(timeout) => StackReading::InProgress(Box::new(ResourceInProgress {
                name: String::new(),
                is_being_created: true,
                event: String::new(),
                since_event: Some(Duration::from_millis(now)),
                since_launch: None,
                stack_time_left: None,
                timeouts: SignalTimeouts {
                    creation: Ok(Some(Duration::from_millis(timeout))),
                    rolling_update: Ok(None),
                    update_replaces: Ok(false),
                },
            })),
        }
    }

    fn lifecycle(&self, now: u64) -> Lifecycle {
        let aws = self.history;
        if aws.terminated_at.is_some_and(|since| since <= now) {
            Lifecycle::Terminated
        } else if aws.in_warm_pool_until.is_some_and(|until| now < until) {
            Lifecycle::WarmPool
        } else {
            Lifecycle::InService
        }
    }

    /// One request that carries a signal. It meets the next of the history's request results.
    pub fn request(
        &mut self,
        kind: Kind,
        status: Status,
        now: u64,
        observed: &mut Observed,
    ) -> Result<Receipt, DeliveryError> {
        let aws = self.history;
        let request_result = aws
            .request_results
            .get(self.requests)
            .copied()
            .or(aws.lasting_result)
            .unwrap_or(RequestResult::Served);
        self.requests += 1;
        let result = match request_result {
            RequestResult::Served => self.serve(kind, status, now, observed),
            RequestResult::ReplyLost => {
                let _ = self.serve(kind, status, now, observed);
                Err(error(RetryClass::Transient, Arrival::Maybe))
            }
            RequestResult::RequestLost => Err(error(RetryClass::Transient, Arrival::Maybe)),
            RequestResult::Unreachable | RequestResult::Throttled => {
                Err(error(RetryClass::Transient, Arrival::No))
            }
            RequestResult::Unavailable => Err(error(RetryClass::Transient, Arrival::Unlikely)),
            RequestResult::Denied => Err(error(RetryClass::Brief, Arrival::No)),
            RequestResult::WrongName => Err(error(RetryClass::Permanent, Arrival::No)),
        };
        let may_count = match &result {
            Ok(receipt) => *receipt == Receipt::Accepted,
            Err(error) => error.arrival == Arrival::Maybe,
        };
        observed.failure_may_have_arrived |= status == Status::Failure && may_count;
        result
    }

    fn serve(
        &self,
        kind: Kind,
        status: Status,
        now: u64,
        observed: &mut Observed,
    ) -> Result<Receipt, DeliveryError> {
        let (aws, is_answered) = (
            self.history,
            observed.effects.contains_key(&(kind as usize)),
        );
        match kind {
            Kind::Hook if now < aws.hook_opens_after => {
                return Err(error(RetryClass::TooEarly, Arrival::No));
            }
            // The hook on the way into the pool is another one.
            Kind::Hook if self.lifecycle(now) == Lifecycle::WarmPool => {
                return Ok(Receipt::Accepted);
            }
            Kind::Hook if is_answered => return Err(error(RetryClass::NothingWaits, Arrival::No)),
            Kind::Stack if !aws.stack_waits => return Ok(Receipt::NotWaiting(String::new())),
            _ if is_answered => return Ok(Receipt::Duplicate(String::new())),
            _ => {}
        }
        observed.effects.insert(kind as usize, status);
        Ok(Receipt::Accepted)
    }
}

fn error(class: RetryClass, arrival: Arrival) -> DeliveryError {
    DeliveryError {
        class,
        arrival,
        text: String::new(),
        hint: None,
        warning: None,
    }
}
