//! What `explain` has found. The field names are those of its JSON report.

use serde::Serialize;

/// The action that reads a stack's events. With a gap in them, nobody can say that nothing has failed.
pub const EVENTS: &str = "cloudformation:DescribeStackEvents";

#[derive(Clone, Debug, Default, Serialize)]
pub struct Explanation {
    pub stack: String,
    /// The stack's present status, if its events could be read.
    pub status: Option<String>,
    /// The last operation that failed.
    pub operation: Option<FailedOperation>,
    /// The failures that are not mere consequences of another, oldest first.
    pub failures: Vec<ResourceFailure>,
    /// The resources that a running deploy is working on, each with the instances that have not signalled.
    pub waiting: Vec<ResourceFailure>,
    /// The sources that could not be read.
    pub gaps: Vec<Gap>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Conclusion {
    NothingFailed,
    Explained,
    Unknown,
}

impl Explanation {
    pub fn conclusion(&self) -> Conclusion {
        let has_all_events = self.gaps.iter().all(|gap| gap.action != EVENTS);
        if self.failures.iter().any(ResourceFailure::has_cause) {
            Conclusion::Explained
        } else if self.operation.is_none() && has_all_events {
            Conclusion::NothingFailed
        } else {
            Conclusion::Unknown
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct FailedOperation {
    /// `create`, `update`, `delete` or `import`.
    pub kind: String,
    pub started: String,
    /// False if the stack has had another operation since.
    pub is_latest: bool,
    /// Whether it is a good update that could not delete a resource afterwards.
    pub only_cleanup_failed: bool,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct ResourceFailure {
    /// The stack that holds the resource, which may be a nested one.
    pub stack: String,
    pub resource: String,
    #[serde(rename = "type")]
    pub resource_type: String,
    pub physical_id: String,
    pub time: String,
    /// CloudFormation's own words.
    pub reason: String,
    /// Whether those words name the cause, and do not just point to a signal or to another stack.
    #[serde(skip)]
    pub reason_is_cause: bool,
    pub during_rollback: bool,
    /// Why the group could not launch instances.
    pub launch_errors: Vec<String>,
    pub instances: Vec<FailedInstance>,
    /// How many more instances there are.
    pub instances_omitted: usize,
}

impl ResourceFailure {
    fn has_cause(&self) -> bool {
        self.reason_is_cause
            || !self.launch_errors.is_empty()
            || self
                .instances
                .iter()
                .any(|instance| instance.cause.is_some())
    }
}

/// An instance that sent FAILURE, or nothing.
#[derive(Clone, Debug, Serialize)]
pub struct FailedInstance {
    pub id: String,
    pub sent_failure: bool,
    /// Why Auto Scaling has given up its launch, if it has.
    pub launch_error: Option<String>,
    pub cause: Option<Cause>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Cause {
    pub source: CauseSource,
    pub reason: String,
    /// Lines of the console log that go with the reason.
    pub details: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum CauseSource {
    /// cfn-ready's lines in the console log.
    Console,
    Tag,
    /// The reason that a wait handle was sent.
    Handle,
    /// cloud-init's lines in the console log.
    CloudInit,
    ScalingActivity,
}

impl Cause {
    pub fn new(source: CauseSource, reason: &str) -> Cause {
        Cause {
            source,
            reason: reason.into(),
            details: Vec::new(),
        }
    }
}

/// A source that was denied, has expired, or did not answer.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Gap {
    /// The IAM action that reads it.
    pub action: &'static str,
    pub reason: String,
}
