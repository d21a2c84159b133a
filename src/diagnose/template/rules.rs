//! The rules of the template check. Users suppress a rule by its id, so an id never changes.
//! docs/template-rules.md explains each.

use base::{Diagnosis, Grade};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule {
    pub id: &'static str,
    /// The name of its findings in a report.
    subject: &'static str,
    /// What holds in a template that passes.
    pub summary: &'static str,
}

macro_rules! rules {
    ($($name:ident $id:literal $subject:literal $summary:literal)*) => {
        impl Rule {
            $(pub const $name: Rule = Rule { id: $id, subject: $subject, summary: $summary };)*
            pub const ALL: &[Rule] = &[$(Rule::$name),*];
        }
    };
}

rules! {
    TEMPLATE "template" "template" "The file is a template that can be read."
    PARAMETER "parameter" "template" "Each value in a parameter file is for a parameter that a template has."
    MACRO "macro" "template" "No macro hides a part of the template."
    CREATION_POLICY "creation-policy" "template" "A resource that is signalled waits when it is created."
    UPDATE_POLICY "update-policy" "template" "An update waits for the new instances."
    TIMEOUT "timeout" "template" "A timeout is valid, and leaves time for a boot."
    COUNT "count" "template" "A resource waits for as many signals as it has instances."
    BATCH "batch" "template" "A rolling update is valid, keeps some instances, and stops at a failure."
    GRACE_PERIOD "grace-period" "template" "A load balancer's health check leaves time for a boot."
    USER_DATA "user-data" "user-data" "cloud-init can run the user data, and it can be read here."
    SIGNAL_REACHED "signal-reached" "user-data" "The signal is sent when all goes well."
    FAILURE_NOT_SENT "failure-not-sent" "user-data" "A step that fails does not end the script without a signal."
    FALSE_SUCCESS "false-success" "user-data" "SUCCESS is not sent after a step has failed."
    EARLY_SUCCESS "early-success" "user-data" "SUCCESS is not sent before the set-up."
    COMMAND_LINE "command-line" "user-data" "A signal's command line is valid."
    TARGET "target" "user-data" "A signal goes to the stack and the resource that wait for it."
    REGION "region" "user-data" "cfn-signal and cfn-init are given the stack's region."
    SIGNAL_ID "signal-id" "user-data" "A signal's id is the instance's id."
    CFN_INIT "cfn-init" "user-data" "The metadata and the config sets that cfn-init is given exist."
    HELPER_SCRIPTS "helper-scripts" "user-data" "The image has cfn-signal and cfn-init, or they are installed."
    PERMISSIONS "permissions" "iam" "The instance's role allows what the signal and the checks need."
    CONFIG "config" "config" "cfn-ready's configuration loads, and has a check."
    TWO_SIGNALS "two-signals" "user-data" "Only one program gives a resource its verdict."
    SETUP_ORDER "setup-order" "config" "cfn-ready is installed, configured and started in an order that works."
    LINK "link" "user-data" "CFN_READY_WAIT=1 reaches cfn-ready's own cfn-signal."
    FIND_STACK "find-stack" "config" "cfn-ready can tell which stack and resource to signal."
    DEADLINE "deadline" "template" "A timeout outlasts cfn-ready's deadline."
    HOOK "hook" "hook" "A lifecycle hook exists in time, and lasts long enough."
    ETCD_UPDATE "etcd-update" "etcd" "An update keeps etcd's quorum, and can finish."
    ETCD_SIZE "etcd-size" "etcd" "etcd's size is the group's capacity."
    ETCD_LEAVE "etcd-leave" "etcd" "A terminate hook and `leave` hold each member until it can be spared."
}

impl Rule {
    pub fn with_id(id: &str) -> Option<Rule> {
        Rule::ALL.iter().copied().find(|rule| rule.id == id)
    }

    pub fn finding(self, grade: Grade, text: impl Into<String>) -> Diagnosis {
        Diagnosis {
            rule: Some(self.id),
            ..Diagnosis::new(self.subject, grade, text)
        }
    }

    pub fn pass(self, text: impl Into<String>) -> Diagnosis {
        self.finding(Grade::Pass, text)
    }

    pub fn warning(self, text: impl Into<String>) -> Diagnosis {
        self.finding(Grade::Warning, text)
    }

    pub fn fault(self, text: impl Into<String>) -> Diagnosis {
        self.finding(Grade::Fault, text)
    }

    pub fn not_checked(self, text: impl Into<String>) -> Diagnosis {
        self.finding(Grade::NotChecked, text)
    }
}
