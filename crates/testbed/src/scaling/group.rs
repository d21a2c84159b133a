//! Auto Scaling and EC2: launches, hooks and terminations.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::gateway;
use super::instance::{Instance, LaunchTemplate, Phase, TERMINATE_HOOK, Tooling};
use crate::aws::GroupInstance;
use crate::{Agent, Aws, Lan, Ran, Running, TIMEOUT, pause};

pub(super) const MAX_INSTANCES: usize = 16;
/// How long an orderly shutdown takes before the power goes.
const SHUTDOWN: Duration = Duration::from_secs(2);
/// How long a terminate hook may outlast the deadline of `leave`.
const HOOK_MARGIN: Duration = Duration::from_secs(15);

type Watcher = Box<dyn FnMut(&[Instance])>;

/// Nothing happens in it but during [`ScalingGroup::run_until`] and the calls that wait.
pub struct ScalingGroup {
    pub instances: Vec<Instance>,
    pub lan: Lan,
    /// AWS, as a person on the switch's host reaches it.
    pub operator: Aws,
    /// For the next launches.
    pub template: LaunchTemplate,
    /// Instances are launched as soon as fewer stay.
    pub desired: usize,
    /// That of the stack, and of the group's resource.
    pub status: &'static str,
    /// Shutdowns that left fewer serving voters than a quorum, where there had been one.
    pub stops_that_took_quorum: usize,
    /// Called at the end of each round of the model.
    pub on_tick: Watcher,
}

impl ScalingGroup {
    /// It is being created, and has launched nothing yet.
    pub fn new(template: LaunchTemplate) -> ScalingGroup {
        let lan = Lan::new();
        ScalingGroup {
            instances: Vec::new(),
            operator: lan.switch.visit(Aws::start),
            lan,
            template,
            desired: 0,
            status: "CREATE_IN_PROGRESS",
            stops_that_took_quorum: 0,
            on_tick: Box::new(|_| {}),
        }
    }

    /// Returns the new instance's number.
    pub fn launch(&mut self) -> usize {
        let number = self.instances.len();
        assert!(number < MAX_INSTANCES, "too many launches");
        let host = self.lan.add_host(number);
        let template = self.template.clone();
        self.instances.push(Instance::new(number, host, template));
        self.publish();
        self.instances[number].run_user_data();
        number
    }

    /// Returns at once, also where a hook holds the instance.
    pub fn terminate(&mut self, number: usize) {
        let instance = &mut self.instances[number];
        if !matches!(instance.phase, Phase::Pending | Phase::InService) {
            return;
        }
        if instance.template.tooling != Tooling::CfnReady {
            return self.shut_down(number);
        }
        let mut state = instance.aws.state();
        state.effects.push("terminating".into());
        (state.hook_name, state.hook_is_waiting) = (TERMINATE_HOOK, true);
        drop(state);
        self.enter(number, Phase::Leaving);
    }

    /// The instance dies, with no hook and no shutdown.
    pub fn kill(&mut self, number: usize) {
        self.instances[number].cut_power();
        self.instances[number].is_stopped = false;
        self.enter(number, Phase::Terminated);
    }

    fn shut_down(&mut self, number: usize) {
        self.stops_that_took_quorum += usize::from(self.is_needed_for_quorum(number));
        self.instances[number].begin_shutdown();
        self.enter(number, Phase::ShuttingDown);
    }

    fn enter(&mut self, number: usize, phase: Phase) {
        let instance = &mut self.instances[number];
        (instance.phase, instance.phase_began) = (phase, Instant::now());
        self.publish();
    }

    pub fn in_phases(&self, phases: &[Phase]) -> Vec<usize> {
        let numbers = 0..self.instances.len();
        numbers
            .filter(|n| phases.contains(&self.instances[*n].phase))
            .collect()
    }

    /// Those that count towards the desired capacity.
    pub fn active(&self) -> Vec<usize> {
        self.in_phases(&[Phase::Pending, Phase::InService])
    }

    /// Those that have not begun to shut down.
    pub fn powered(&self) -> Vec<usize> {
        self.in_phases(&[Phase::Pending, Phase::InService, Phase::Leaving])
    }

    fn tick(&mut self) {
        for number in 0..self.instances.len() {
            let instance = &mut self.instances[number];
            instance.supervise();
            let (effects, lasted) = (instance.aws.effects(), instance.phase_began.elapsed());
            let in_this_hook = effects.rsplit(|effect| effect == "terminating").next();
            let result = in_this_hook
                .unwrap()
                .iter()
                .find_map(|e| e.strip_prefix("hook "));
            let limit = |seconds| Duration::from_secs(seconds) + HOOK_MARGIN;
            match (instance.phase, result) {
                (Phase::Pending, Some("CONTINUE")) => self.enter(number, Phase::InService),
                // The stack's signal follows the hook's result.
                (Phase::Pending, Some(_)) if effects.len() > 1 => self.terminate(number),
                (Phase::Pending, _) if lasted > limit(instance.template.timeout) => {
                    self.terminate(number)
                }
                (Phase::Leaving, _)
                    if result.is_some() || lasted > limit(instance.template.leave_timeout) =>
                {
                    self.shut_down(number)
                }
                (Phase::ShuttingDown, _) if lasted > SHUTDOWN => self.kill(number),
                _ => {}
            }
        }
        while self.active().len() < self.desired {
            self.launch();
        }
        self.publish();
        (self.on_tick)(&self.instances);
    }

    /// Tells every instance's mock of AWS how things stand.
    pub fn publish(&self) {
        let as_listed = |instance: &Instance| {
            let (lifecycle_state, ec2_state) = match instance.phase {
                Phase::Pending => (Some("Pending:Wait"), "running"),
                Phase::InService => (Some("InService"), "running"),
                Phase::Leaving => (Some("Terminating:Wait"), "running"),
                Phase::ShuttingDown => (Some("Terminating:Proceed"), "shutting-down"),
                Phase::Terminated => (None, "terminated"),
            };
            GroupInstance {
                lifecycle_state: lifecycle_state.filter(|_| !instance.is_detached),
                ec2_state: if instance.is_stopped {
                    "stopped"
                } else {
                    ec2_state
                },
                ..GroupInstance::in_service(&instance.id, &instance.host.address)
            }
        };
        let listed: Vec<_> = self.instances.iter().map(as_listed).collect();
        self.operator.state().group.instances = listed.clone();
        let running = listed.iter().filter(|listed| listed.ec2_state == "running");
        let lines: String = running
            .map(|listed| format!("{}=http://{}:2380\n", listed.id, listed.address))
            .collect();
        for (instance, own) in self.instances.iter().zip(&listed) {
            let is_active = matches!(instance.phase, Phase::Pending | Phase::InService);
            let target = if is_active { "InService" } else { "Terminated" };
            let mut state = instance.aws.state();
            state.group.instances = listed.clone();
            // A test that launches its instances by hand leaves `desired` at 0.
            let is_by_hand = self.template.tooling == Tooling::Manual && self.desired == 0;
            state.group.desired_capacity = if is_by_hand {
                self.template.size
            } else {
                self.desired
            };
            state.group_state = own.lifecycle_state;
            state.lifecycle_state = Some(target.into());
            state.stack_status = self.status.into();
            let disk = &instance.aws.disk;
            if instance.template.tooling == Tooling::Usual && disk.read("instances") != lines {
                let draft = disk.write("instances.new", &lines);
                std::fs::rename(draft, disk.path("instances")).unwrap();
            }
        }
    }

    /// Returns false if the time ran out first.
    pub fn run_for(&mut self, limit: Duration, mut holds: impl FnMut(&Self) -> bool) -> bool {
        let began = Instant::now();
        loop {
            self.tick();
            if holds(self) {
                return true;
            }
            if began.elapsed() > limit {
                return false;
            }
            pause(0.1);
        }
    }

    #[track_caller]
    pub fn run_until(&mut self, what: &str, holds: impl FnMut(&Self) -> bool) {
        assert!(self.run_for(TIMEOUT, holds), "never happened: {what}");
    }

    /// Lets the group run until a process has ended.
    #[track_caller]
    pub fn wait_for(&mut self, mut process: Running) -> Ran {
        self.run_for(TIMEOUT, |_| process.has_ended());
        process.wait_up_to(Duration::ZERO)
    }

    /// Lets the group run until a process has logged these words.
    #[track_caller]
    pub fn wait_for_log(&mut self, process: &mut Running, words: &str) {
        self.run_for(TIMEOUT, |_| {
            process.has_ended() || process.log().contains(words)
        });
        assert!(
            process.log().contains(words),
            "no `{words}`:\n{}",
            process.log()
        );
    }

    /// A call to the JSON gateway of an instance's member, from outside. It needs plain HTTP.
    pub fn call(&self, number: usize, method: &str, request: &Value) -> Option<Value> {
        let call = || gateway::call(number, method, request, Duration::from_secs(2));
        self.lan.switch.visit(call)
    }

    /// `etcdctl` at an instance's member, repeated until it works. With TLS it is the user `root`.
    #[track_caller]
    pub fn ctl(&mut self, number: usize, line: &str) -> String {
        let tls = self.template.pki.as_ref().map(|pki| {
            let (cert, key) = pki.issue("root");
            format!("--cacert {} --cert {cert} --key {key}", pki.ca())
        });
        let (url, tls) = (self.instances[number].client_url(), tls.unwrap_or_default());
        let line = format!("--endpoints {url} {tls} {line}");
        let (program, mut stdout) = (self.template.programs().join("etcdctl"), String::new());
        self.run_until(&line, |group| {
            let run = || {
                Agent::launched_by([&program])
                    .env("ETCDCTL_API", "3")
                    .run(&line)
            };
            let ran = group.lan.switch.visit(run);
            stdout = ran.stdout;
            ran.code == 0
        });
        stdout
    }

    /// The voters of the cluster in which this instance serves, by their instances' numbers.
    pub fn voters_seen_by(&self, number: usize) -> Option<Vec<usize>> {
        self.call(number, "kv/range", &json!({"key": "AA=="}))?;
        let list = self.call(number, "cluster/member/list", &json!({}))?;
        let members = list["members"].as_array()?.iter();
        let number_of = |member: &Value| {
            let url = member["peerURLs"][0].as_str()?;
            let has_it =
                |instance: &Instance| url.contains(&format!("/{}:", instance.host.address));
            self.instances.iter().position(has_it)
        };
        let mut voters: Vec<_> = members
            .filter(|m| m["isLearner"] != true)
            .map(number_of)
            .collect::<Option<_>>()?;
        voters.sort();
        Some(voters)
    }

    fn is_needed_for_quorum(&self, number: usize) -> bool {
        let Some(voters) = self.voters_seen_by(number).filter(|v| v.contains(&number)) else {
            return false;
        };
        let others = self.powered().into_iter().filter(|other| *other != number);
        let serving = others.filter(|n| voters.contains(n) && self.voters_seen_by(*n).is_some());
        self.desired > 0 && serving.count() <= voters.len() / 2
    }

    pub fn logs(&self) -> String {
        self.instances.iter().map(Instance::logs).collect()
    }
}

impl Drop for ScalingGroup {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.logs());
        }
    }
}
