//! The checks of a plan, and the probes that poll them.

use std::rc::Rc;
use std::time::Duration;

use aws::{Aws, Permission};
use base::wait::CheckInfo;
use base::{Context, Finality, Finding, Steadiness};
use checks::{cloud_init, command, file, http, kube_node, script, target_group, tcp, unit};
use futures_util::future::LocalBoxFuture;
use host::probe::Probe;
use host::watchers::{Clock, Watchers};

#[derive(Clone, Debug)]
pub enum Spec {
    Unit(unit::UnitSpec),
    Etcd(etcd::EtcdSpec),
    KubeNode(kube_node::KubeNodeSpec),
    Http(http::HttpSpec),
    Tcp(tcp::TcpSpec),
    File(file::FileSpec),
    Command(command::CommandSpec),
    TargetGroup(target_group::TargetGroupSpec),
    CloudInit(cloud_init::CloudInitSpec),
    Script(script::ScriptSpec),
    /// A script's result.
    ExitCode(i64),
    /// Stands in for the checks of a configuration that does not load. Holds the cause.
    Unloadable(String),
}

#[derive(Clone, Debug)]
pub struct CheckSpec {
    /// `kind:subject`, unique within a plan.
    pub name: String,
    pub advisory: bool,
    pub spec: Spec,
}

impl CheckSpec {
    pub fn deciding(name: impl Into<String>, spec: Spec) -> CheckSpec {
        CheckSpec {
            name: name.into(),
            advisory: false,
            spec,
        }
    }
}

/// What the probes of one wait share.
pub struct ProbeContext {
    pub systemd: Rc<unit::Systemd>,
    pub aws: Rc<Aws>,
    pub stable_for: Duration,
}

impl Spec {
    pub fn probe(&self, context: &ProbeContext) -> Box<dyn Probe> {
        let lost = |reason| {
            Box::new(Fixed(
                Finding::broken(reason).with_finality(Finality::Final),
            ))
        };
        match self.clone() {
            Spec::Unit(spec) => Box::new(unit::UnitProbe::new(
                spec,
                context.systemd.clone(),
                context.stable_for,
            )),
            Spec::Etcd(spec) if spec.discovers => {
                Box::new(etcd::DiscoveringProbe::new(spec, context.aws.clone()))
            }
            Spec::Etcd(spec) => Box::new(etcd::EtcdProbe::new(spec, context.aws.clone())),
            Spec::KubeNode(spec) => Box::new(kube_node::KubeNodeProbe::new(spec)),
            Spec::Http(spec) => Box::new(spec),
            Spec::Tcp(spec) => Box::new(tcp::TcpProbe::new(spec)),
            Spec::File(spec) => Box::new(file::FileProbe::new(spec)),
            Spec::Command(spec) => Box::new(spec),
            Spec::TargetGroup(spec) => Box::new(target_group::TargetGroupProbe::new(
                spec,
                context.aws.clone(),
            )),
            Spec::CloudInit(spec) => Box::new(cloud_init::CloudInitProbe::new(
                spec,
                context.systemd.clone(),
            )),
            Spec::Script(spec) => Box::new(spec),
            Spec::ExitCode(0) => Box::new(Fixed(
                Finding::ready("the script exited 0").steady(Steadiness::Settled),
            )),
            Spec::ExitCode(code) => lost(format!("the script exited {code}")),
            Spec::Unloadable(cause) => lost(cause),
        }
    }

    /// Whether it stands for user data, which must have ended before the instance enters a warm pool.
    pub fn is_user_data(&self) -> bool {
        match self {
            Spec::CloudInit(_) | Spec::Script(_) | Spec::ExitCode(_) => true,
            Spec::Unit(unit) => unit.names_user_data(),
            _ => false,
        }
    }

    /// Whether it is a script's own result.
    pub fn is_handed_over(&self) -> bool {
        matches!(self, Spec::Script(_) | Spec::ExitCode(_))
    }

    /// Whether it checks something only if that is found on this host.
    pub fn discovers(&self) -> bool {
        match self {
            Spec::Etcd(spec) => spec.discovers,
            Spec::KubeNode(spec) => spec.discovers,
            _ => false,
        }
    }

    /// The IAM actions that its looks need.
    pub fn permissions(&self) -> Vec<Permission> {
        match self {
            Spec::Etcd(spec) => spec.permissions(),
            Spec::TargetGroup(spec) => spec.permissions(),
            Spec::Unit(_)
            | Spec::KubeNode(_)
            | Spec::Http(_)
            | Spec::Tcp(_)
            | Spec::File(_)
            | Spec::Command(_)
            | Spec::CloudInit(_)
            | Spec::Script(_)
            | Spec::ExitCode(_)
            | Spec::Unloadable(_) => Vec::new(),
        }
    }
}

/// Without checks of units or cloud-init no bus is needed: then there are no jobs, and the system is not stopping.
pub fn context_probe(checks: &[CheckSpec], context: &ProbeContext) -> Box<dyn Probe<Context>> {
    let needs_bus = |check: &CheckSpec| match &check.spec {
        Spec::Unit(_) => true,
        Spec::CloudInit(spec) => spec.demand == cloud_init::Demand::Success,
        _ => false,
    };
    let probe: Box<dyn Probe<Context>> = if checks.iter().any(needs_bus) {
        Box::new(unit::ContextProbe::new(context.systemd.clone()))
    } else {
        Box::new(Fixed(Context::default()))
    };
    let script = checks.iter().find_map(|check| match &check.spec {
        Spec::Script(script) => Some(script.clone()),
        _ => None,
    });
    match script {
        Some(script) => Box::new(script::ContextWithScript {
            context: probe,
            script,
        }),
        None => probe,
    }
}

/// What is known before the wait and cannot change.
struct Fixed<T>(T);

impl<T: Clone> Probe<T> for Fixed<T> {
    fn look(&mut self) -> LocalBoxFuture<'_, T> {
        Box::pin(std::future::ready(self.0.clone()))
    }

    fn rest(&mut self) -> LocalBoxFuture<'_, ()> {
        Box::pin(std::future::pending())
    }
}

pub fn info(check: &CheckSpec) -> CheckInfo {
    CheckInfo {
        name: check.name.clone(),
        advisory: check.advisory,
    }
}

/// Starts looking. The first looks count as begun at `start`.
pub fn start_polling(
    checks: &[CheckSpec],
    context: &ProbeContext,
    clock: Clock,
    start: Duration,
) -> Watchers {
    let probes = checks
        .iter()
        .map(|check| check.spec.probe(context))
        .collect();
    Watchers::start(probes, context_probe(checks, context), clock, start)
}
