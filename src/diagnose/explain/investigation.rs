//! Follows each failure down: into nested stacks, to the instances, and to what they logged.

use aws::Api;
use aws::cloudformation::StackEvent;
use aws::history::Timestamp;
use base::explanation::{
    Cause, CauseSource, Explanation, FailedInstance, FailedOperation, ResourceFailure,
};

use super::console::{ConsoleLog, is_failure_tag};
use super::events::{
    GROUP, Operation, RootFailure, STACK, Signals, is_cancellation, is_consequence,
    is_interruption, is_own, points_to_launches, points_to_nested_stack,
};
use super::sources::{CONSOLE, Sources};

/// Of one resource. A fleet's instances mostly fail for the same reason.
const MAX_INSTANCES: usize = 10;
const MAX_LAUNCH_ERRORS: usize = 5;
/// How deep stacks may nest.
const MAX_DEPTH: usize = 8;

/// Says why the stack's last failed operation failed, and what a running one waits for. `failure_tag` is the key that `run` was
/// given. Without it, a tag is recognised by its value.
pub(crate) async fn explain(api: &Api, stack: &str, failure_tag: Option<&str>) -> Explanation {
    let mut investigation = Investigation {
        sources: Sources::new(api),
        failure_tag,
        failures: Vec::new(),
        waiting: Vec::new(),
    };
    let mut history = investigation.sources.search(stack, None).await;
    if let Some(update) = &history.good_update {
        investigation.follow_cleanup(update, 0).await;
    }
    if !investigation.failures.is_empty() {
        history.failed = history.good_update;
    }
    if let Some(operation) = history
        .failed
        .as_ref()
        .filter(|it| !it.has_succeeded() || !it.is_latest)
    {
        investigation.follow(operation, 0, false).await;
    }
    if let Some(operation) = &history.running {
        investigation.follow_running(operation, 0).await;
    }
    // A nested stack may have had a failure that its parent does not show yet.
    let running = history
        .running
        .filter(|_| !investigation.failures.is_empty());
    let operation = history.failed.or(running).map(|operation| {
        let (kind, started) = operation.start();
        FailedOperation {
            kind,
            started: started.to_string(),
            is_latest: operation.is_latest,
            only_cleanup_failed: operation.has_succeeded(),
        }
    });
    Explanation {
        stack: stack.into(),
        status: history.status,
        operation,
        failures: investigation.failures,
        waiting: investigation.waiting,
        gaps: investigation.sources.gaps,
    }
}

fn is_nested(event: &StackEvent) -> bool {
    event.resource_type == STACK && !is_own(event) && event.physical_resource_id.starts_with("arn:")
}

/// What the event itself says.
fn entry_for(root: &RootFailure<'_>) -> ResourceFailure {
    let event = root.event;
    ResourceFailure {
        stack: event.stack_name.clone(),
        resource: event.logical_resource_id.clone(),
        resource_type: event.resource_type.clone(),
        physical_id: event.physical_resource_id.clone(),
        time: event.timestamp.to_string(),
        reason: event.resource_status_reason.clone(),
        during_rollback: root.during_rollback,
        ..ResourceFailure::default()
    }
}

fn senders_of_failure(signals: &Signals) -> Vec<FailedInstance> {
    let senders = signals.failed.iter().map(|(id, reason)| FailedInstance {
        id: id.clone(),
        sent_failure: true,
        launch_error: None,
        cause: (reason.as_deref()).map(|reason| Cause::new(CauseSource::Handle, reason)),
    });
    senders.collect()
}

struct Investigation<'a> {
    sources: Sources<'a>,
    failure_tag: Option<&'a str>,
    failures: Vec<ResourceFailure>,
    waiting: Vec<ResourceFailure>,
}

impl Investigation<'_> {
    /// A nested stack's operation spans its parent's rollback too, so only the failures of the
    /// direction in which the parent failed are followed.
    async fn follow(&mut self, operation: &Operation, depth: usize, parent_rolls_back: bool) {
        for root in operation.root_failures() {
            if depth > 0 && root.during_rollback != parent_rolls_back {
                continue;
            }
            let (event, known) = (root.event, self.failures.len());
            let mut causes = Vec::from_iter(Some(event).filter(|it| points_to_nested_stack(it)));
            if is_interruption(event) {
                let failure = self.examine(&root).await;
                self.failures.push(failure);
                causes.extend(root.awaited().into_iter().map(|(awaited, _)| awaited));
            }
            for cause in causes
                .into_iter()
                .filter(|it| is_nested(it) && depth < MAX_DEPTH)
            {
                let search = self
                    .sources
                    .search(&cause.physical_resource_id, Some(event.timestamp));
                // A failure from before the parent's operation began belongs to an earlier deploy.
                if let Some(nested) = search.await.failed
                    && nested.start().1 >= operation.start().1
                {
                    Box::pin(self.follow(&nested, depth + 1, root.during_rollback)).await;
                }
            }
            if self.failures.len() == known {
                let failure = self.examine(&root).await;
                self.failures.push(failure);
            }
        }
    }

    /// Finds what a good update could not delete. A parent's events do not show that of its nested stacks.
    async fn follow_cleanup(&mut self, update: &Operation, depth: usize) {
        self.follow(update, depth, false).await;
        for event in update
            .cleaned_up()
            .filter(|it| is_nested(it) && depth < MAX_DEPTH)
        {
            let nested = self.sources.search(&event.physical_resource_id, None).await;
            if let Some(nested) = nested
                .good_update
                .filter(|it| it.start().1 >= update.start().1)
            {
                Box::pin(self.follow_cleanup(&nested, depth + 1)).await;
            }
        }
    }

    /// Finds the instances that a running operation waits for, here and in nested stacks.
    async fn follow_running(&mut self, operation: &Operation, depth: usize) {
        for resource in operation.in_progress() {
            if is_nested(resource.event) && depth < MAX_DEPTH {
                let nested = self
                    .sources
                    .search(&resource.event.physical_resource_id, None)
                    .await;
                let is_of_this_deploy =
                    |it: &Operation| it.is_latest && it.start().1 >= operation.start().1;
                if let Some(failed) = nested.failed.filter(is_of_this_deploy) {
                    self.follow(&failed, depth + 1, false).await;
                }
                if let Some(running) = nested.running {
                    Box::pin(self.follow_running(&running, depth + 1)).await;
                    continue;
                }
            }
            let (mut entry, mut signals) = (entry_for(&resource), resource.signals());
            signals.timed_out = true;
            entry.instances = senders_of_failure(&signals);
            self.add_instances(&resource, None, &signals, &mut entry)
                .await;
            // On the way forward, those are among the failures already.
            entry
                .instances
                .retain(|it| !it.sent_failure || resource.during_rollback);
            self.add_causes(&mut entry).await;
            self.waiting.push(entry);
        }
    }

    async fn examine(&mut self, root: &RootFailure<'_>) -> ResourceFailure {
        let (event, signals) = (root.event, root.signals());
        let mut failure = entry_for(root);
        failure.reason_is_cause = !(signals.explain_the_failure()
            || is_consequence(event)
            || points_to_launches(event)
            || points_to_nested_stack(event));
        if is_interruption(event) {
            failure.reason_is_cause = true;
            if is_cancellation(event) {
                failure.reason += ": someone cancelled the update";
            }
            let unfinished = root.resources().join(", ");
            if !unfinished.is_empty() {
                let reason = failure.reason.trim_end_matches('.');
                failure.reason = format!("{reason} while it was working on {unfinished}");
            }
        }
        failure.instances = senders_of_failure(&signals);
        // Behind a launch hook, and in an instance refresh, only the group's activities name the instances.
        let has_launched =
            event.resource_type == GROUP && !event.resource_status.starts_with("DELETE");
        if signals.timed_out || (has_launched && signals.failed.is_empty()) {
            self.add_instances(root, Some(event.timestamp), &signals, &mut failure)
                .await;
        }
        self.add_causes(&mut failure).await;
        failure
    }

    async fn add_causes(&mut self, failure: &mut ResourceFailure) {
        failure.instances_omitted = failure.instances.len().saturating_sub(MAX_INSTANCES);
        failure.instances.truncate(MAX_INSTANCES);
        for instance in &mut failure.instances {
            // A signal's id need not be an instance's.
            if instance.id.starts_with("i-") {
                instance.cause = self.cause(instance).await;
            }
        }
    }

    /// Adds the instances whose launch has not succeeded, and after a timeout all that have not signalled.
    async fn add_instances(
        &mut self,
        root: &RootFailure<'_>,
        until: Option<Timestamp>,
        signals: &Signals,
        failure: &mut ResourceFailure,
    ) {
        let mut add = |id: &str, error: Option<&str>| {
            let is_known = failure.instances.iter().any(|known| known.id == id);
            // A launch can fail after its SUCCESS, when a hook runs out.
            if !is_known
                && (error.is_some() || !signals.succeeded.iter().any(|sender| sender == id))
            {
                failure.instances.push(FailedInstance {
                    id: id.into(),
                    sent_failure: false,
                    launch_error: error.map(String::from),
                    cause: error.map(|error| Cause::new(CauseSource::ScalingActivity, error)),
                });
            }
        };
        let is_expected = signals.timed_out || points_to_launches(root.event);
        for (event, since) in root.awaited() {
            let id = &event.physical_resource_id;
            if event.resource_type == "AWS::EC2::Instance" {
                add(id, None);
            }
            if event.resource_type != GROUP {
                continue;
            }
            for launch in self.sources.launches(id, since, until, is_expected).await {
                let errors = &mut failure.launch_errors;
                match (launch.instance(), launch.failure()) {
                    (Some(_), _) if !signals.timed_out && launch.status_code == "Successful" => {}
                    (Some(instance), error) => add(instance, error),
                    (None, Some(error))
                        if errors.len() < MAX_LAUNCH_ERRORS
                            && !errors.iter().any(|known| known == error) =>
                    {
                        errors.push(error.into())
                    }
                    (None, _) => {}
                }
            }
        }
    }

    /// The best that is to be had: cfn-ready's verdict in full, the short forms of it, what
    /// cfn-ready was doing, cloud-init's error, or what Auto Scaling says.
    async fn cause(&mut self, instance: &FailedInstance) -> Option<Cause> {
        let (id, known) = (&instance.id, instance.cause.clone());
        if known
            .as_ref()
            .is_some_and(|cause| cause.source == CauseSource::Handle)
        {
            return known;
        }
        let log = self
            .sources
            .console(id)
            .await
            .map(|log| ConsoleLog::new(&log));
        if let Some(verdict) = log
            .as_ref()
            .and_then(|log| log.verdict(instance.sent_failure))
        {
            return Some(verdict);
        }
        let is_ours = |(key, value): &(String, String)| match self.failure_tag {
            Some(wanted) => key == wanted,
            None => is_failure_tag(value),
        };
        if let Some((_, reason)) = self.sources.tags(id).await.into_iter().find(is_ours) {
            return Some(Cause::new(CauseSource::Tag, &reason));
        }
        let Some(log) = log else { return known };
        let found = if instance.sent_failure {
            log.startup_error().or_else(|| log.cloud_init_error())
        } else {
            log.final_cause().or_else(|| log.cloud_init_error())
        };
        if found.is_none() {
            let reason = format!(
                "the console log of {id} holds no reason from cfn-ready and no error from cloud-init"
            );
            self.sources.add_gap(CONSOLE, reason);
        }
        found.or(known)
    }
}
