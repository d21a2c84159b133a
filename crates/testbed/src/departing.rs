//! The members of an etcd cluster as the instances of one group, each with a mock of AWS on its host.

use super::aws::{Group, GroupInstance, State};
use super::{Aws, Cluster, Running};

pub const TERMINATE_HOOK: &str = "terminate";

pub fn instance_id(member: usize) -> String {
    format!("i-{member:017x}")
}

impl Aws {
    /// Tells the instance that it is being terminated, and opens its hook.
    pub fn terminate(&self) {
        let mut state = self.state();
        state.lifecycle_state = Some("Terminated".into());
        (state.hook_name, state.hook_is_waiting) = (TERMINATE_HOOK, true);
        state.group_state = Some("Terminating:Wait");
    }

    /// A `leave` with no window and a state directory of its own, which reports in JSON.
    pub fn leave(&self, flags: &str) -> Running {
        self.agent().spawn(&format!(
            "leave --config /dev/null --lifecycle-hook {TERMINATE_HOOK} --stable-for 0 \
             --format json --state-dir {} {flags}",
            self.disk.path("state")
        ))
    }
}

pub struct Instances {
    pub cluster: Cluster,
    pub aws: Vec<Aws>,
}

impl Instances {
    /// The group's desired capacity is the cluster's size.
    pub fn of(cluster: Cluster) -> Instances {
        let members = || cluster.members.iter().enumerate();
        let group = Group {
            desired_capacity: cluster.members.len(),
            instances: members()
                .map(|(n, member)| GroupInstance::in_service(&instance_id(n), &member.host.address))
                .collect(),
            ..Group::default()
        };
        let mock = |(number, member): (usize, &super::etcd::Member)| {
            let aws = member.host.visit(Aws::start);
            let mut state = aws.state();
            (state.instance, state.group) = (instance_id(number), group.clone());
            state.lifecycle_state = Some("InService".into());
            drop(state);
            aws
        };
        Instances {
            aws: members().map(mock).collect(),
            cluster,
        }
    }

    /// Changes what every instance hears from AWS.
    pub fn change(&self, change: impl Fn(&mut State)) {
        self.aws.iter().for_each(|aws| change(&mut aws.state()));
    }

    /// Starts `lock`, `unlock` or `gate` on a member's host, with no window and a report in JSON.
    pub fn spawn(&self, member: usize, verb: &str, flags: &str) -> Running {
        let aws = &self.aws[member];
        let state = match verb {
            "lock" | "unlock" => format!("--state-dir {}", aws.disk.path("state")),
            _ => String::new(),
        };
        let line = format!(
            "{verb} --config /dev/null --etcd {} --stable-for 0 --format json {state} {flags}",
            self.cluster.local()
        );
        let host = &self.cluster.members[member].host;
        host.visit(|| aws.agent().spawn(&line))
    }

    pub fn leave(&self, member: usize, flags: &str) -> Running {
        let (aws, host) = (&self.aws[member], &self.cluster.members[member].host);
        let flags = format!("--etcd {} {flags}", self.cluster.local());
        host.visit(|| aws.leave(&flags))
    }

    /// The members whose hook has its result.
    pub fn gone(&self) -> Vec<usize> {
        let has_gone = |member: &usize| !self.aws[*member].effects().is_empty();
        (0..self.aws.len()).filter(has_gone).collect()
    }

    /// The lock's value, as a member has it.
    pub fn lock_value(&self, asked: usize) -> String {
        let value = self
            .cluster
            .ctl(asked, "get /cfn-ready/lock --print-value-only");
        value.trim().into()
    }
}
