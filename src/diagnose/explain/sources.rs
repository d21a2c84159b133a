//! The four things that `explain` reads, within one budget. What cannot be read becomes a gap.

use std::time::Duration;

use aws::history::{Activity, Timestamp};
use aws::{Api, AwsError, ErrorKind};
use base::explanation::{EVENTS, Gap};
use tokio::time::{Instant, timeout_at};

use super::events::{EventSearch, Operation, good_update, is_own, last_failed, running};
use crate::diagnose::context::ask;

const ACTIVITIES: &str = "autoscaling:DescribeScalingActivities";
pub const CONSOLE: &str = "ec2:GetConsoleOutput";
const TAGS: &str = "ec2:DescribeTags";

/// Of one stack's events, or of one group's activities.
const MAX_PAGES: usize = 20;
/// Pages, console logs and sets of tags together.
const MAX_READS: usize = 100;
const TIME_LIMIT: Duration = Duration::from_secs(120);

/// What a stack's events show.
pub struct StackHistory {
    pub status: Option<String>,
    pub failed: Option<Operation>,
    pub running: Option<Operation>,
    pub good_update: Option<Operation>,
}

pub struct Sources<'a> {
    api: &'a Api,
    reads: usize,
    deadline: Instant,
    /// The actions that are not worth another try.
    given_up: Vec<&'static str>,
    pub gaps: Vec<Gap>,
}

impl<'a> Sources<'a> {
    pub fn new(api: &'a Api) -> Self {
        Sources {
            api,
            reads: 0,
            deadline: Instant::now() + TIME_LIMIT,
            given_up: Vec::new(),
            gaps: Vec::new(),
        }
    }

    pub fn add_gap(&mut self, action: &'static str, reason: String) {
        let gap = Gap { action, reason };
        if !self.gaps.contains(&gap) {
            self.gaps.push(gap);
        }
    }

    /// Looks for the last failed operation that had begun by `before`. While the stack is being deployed,
    /// only that deploy counts, unless `before` is given.
    pub async fn search(&mut self, stack: &str, before: Option<Timestamp>) -> StackHistory {
        let api = self.api;
        let mut events = Vec::new();
        let mut search = EventSearch::Incomplete;
        let mut is_readable = true;
        // What has been read is of use even if there are more pages.
        let _ = aws::for_each_page(EVENTS, MAX_PAGES, async |token| {
            let call = async || api.describe_stack_events(stack, token).await;
            let Some(page) = self.read(EVENTS, stack, call).await else {
                is_readable = false;
                return Ok(None);
            };
            events.extend(page.stack_events);
            search = last_failed(&events, before);
            let is_done = matches!(search, EventSearch::Failed(_))
                || (before.is_none() && running(&events).is_some());
            Ok(page.next_token.filter(|_| !is_done))
        })
        .await;
        let has_begun = events
            .iter()
            .any(|event| event.resource_status != "REVIEW_IN_PROGRESS");
        let running = running(&events).filter(|_| before.is_none());
        let is_cut = running.is_none() && matches!(search, EventSearch::Incomplete);
        if is_readable && events.is_empty() {
            self.add_gap(EVENTS, format!("{stack} shows no events"));
        } else if is_readable && has_begun && is_cut {
            let reason = format!(
                "the last {} events of {stack} do not reach back to the start of the operation",
                events.len()
            );
            self.add_gap(EVENTS, reason);
        }
        StackHistory {
            good_update: good_update(&events),
            failed: match search {
                EventSearch::Failed(operation) if operation.is_latest || running.is_none() => {
                    Some(operation)
                }
                _ => None,
            },
            status: events
                .into_iter()
                .find(is_own)
                .map(|event| event.resource_status),
            running,
        }
    }

    /// The group's launches that began between two times, oldest first. With `is_expected`, it is a gap
    /// if there is none.
    pub async fn launches(
        &mut self,
        group: &str,
        from: Timestamp,
        until: Option<Timestamp>,
        is_expected: bool,
    ) -> Vec<Activity> {
        let api = self.api;
        let mut launches = Vec::new();
        let mut is_readable = true;
        let _ = aws::for_each_page(ACTIVITIES, MAX_PAGES, async |token| {
            let call = async || api.describe_scaling_activities(group, true, token).await;
            let Some(page) = self.read(ACTIVITIES, group, call).await else {
                is_readable = false;
                return Ok(None);
            };
            let is_far_enough = page
                .activities
                .last()
                .is_some_and(|oldest| oldest.start_time < from);
            let is_wanted = |activity: &Activity| {
                let time = activity.start_time;
                activity.is_launch() && time >= from && until.is_none_or(|until| time <= until)
            };
            launches.splice(..0, page.activities.into_iter().filter(is_wanted).rev());
            Ok(page.next_token.filter(|_| !is_far_enough))
        })
        .await;
        if let Some(until) = until.filter(|_| is_expected && is_readable && launches.is_empty()) {
            let reason = format!(
                "{group} shows no launch between {from} and {until}; Auto Scaling keeps activities for six weeks"
            );
            self.add_gap(ACTIVITIES, reason);
        }
        launches
    }

    pub async fn console(&mut self, instance: &str) -> Option<String> {
        let api = self.api;
        let call = async || api.get_console_output(instance).await;
        let log = self.read(CONSOLE, instance, call).await?;
        if log.trim().is_empty() {
            self.add_gap(
                CONSOLE,
                format!("the console log of {instance} has expired, or is not posted yet"),
            );
            return None;
        }
        Some(log)
    }

    /// The instance's tags, as keys and values.
    pub async fn tags(&mut self, instance: &str) -> Vec<(String, String)> {
        let api = self.api;
        let Some(tags) = self
            .read(TAGS, instance, async || api.describe_tags(instance).await)
            .await
        else {
            return Vec::new();
        };
        // An instance of a stack always has some.
        if tags.is_empty() {
            self.add_gap(
                TAGS,
                format!("{instance} has no tags; EC2 drops those of a terminated instance"),
            );
        }
        tags.into_iter().map(|tag| (tag.key, tag.value)).collect()
    }

    async fn read<T>(
        &mut self,
        action: &'static str,
        subject: &str,
        call: impl AsyncFn() -> Result<T, AwsError>,
    ) -> Option<T> {
        if self.given_up.contains(&action) {
            return None;
        }
        self.reads += 1;
        let (reason, is_general) = if self.reads > MAX_READS {
            (format!("explain stops after {MAX_READS} reads"), true)
        } else {
            match timeout_at(self.deadline, ask(call)).await {
                Ok(Ok(answer)) => return Some(answer),
                Ok(Err(error)) => describe(action, subject, &error),
                Err(_) => (
                    format!("explain stops after {} seconds", TIME_LIMIT.as_secs()),
                    true,
                ),
            }
        };
        self.given_up.extend(is_general.then_some(action));
        self.add_gap(action, reason);
        None
    }
}

/// Why a source cannot be read, and whether that will be so for every other subject too.
fn describe(action: &str, subject: &str, error: &AwsError) -> (String, bool) {
    match error.kind() {
        Some(ErrorKind::NoSuchInstance) => (
            format!("{subject} has expired: EC2 forgets an instance about an hour after its end"),
            false,
        ),
        Some(ErrorKind::NoSuchStack) if action == EVENTS => (
            format!("{error}; check --region, and give a deleted stack by its ARN"),
            false,
        ),
        // A policy may allow the events of some stacks only.
        _ if error.is_denied() => (
            format!("denied for {subject}; allow this action"),
            action != EVENTS,
        ),
        kind => (format!("{subject}: {error}"), kind.is_none()),
    }
}
