//! The checks of a plan, and the probes that poll them.

use std::rc::Rc;
use std::time::Duration;

use aws::{Aws, Permission};
use base::wait::CheckInfo;
use base::{Context, Finding, Permanence, WindowStart};
use checks::{cloud_init, command, file, http, kube_node, script, target_group, tcp, unit};
use futures_util::future::LocalBoxFuture;
use host::probe::Probe;
use host::watchers::{Clock, Watchers};

#[derive(Clone, Debug)]
pub enum CheckKind {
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
    pub spec: CheckKind,
}

impl CheckSpec {
    pub fn deciding(name: impl Into<String>, spec: CheckKind) -> CheckSpec {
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

impl CheckKind {
    pub fn probe(&self, context: &ProbeContext) -> Box<dyn Probe> {
        let lost = |reason| {
            Box::new(Fixed(
                Finding::broken(reason).with_permanence(Permanence::Permanent),
            ))
        };
        match self.clone() {
            CheckKind::Unit(spec) => Box::new(unit::UnitProbe::new(
                spec,
                context.systemd.clone(),
                context.stable_for,
            )),
            CheckKind::Etcd(spec) if spec.discovers => {
                Box::new(etcd::DiscoveringProbe::new(spec, context.aws.clone()))
            }
            CheckKind::Etcd(spec) => Box::new(etcd::EtcdProbe::new(spec, context.aws.clone())),
            CheckKind::KubeNode(spec) => Box::new(kube_node::KubeNodeProbe::new(spec)),
            CheckKind::Http(spec) => Box::new(spec),
            CheckKind::Tcp(spec) => Box::new(tcp::TcpProbe::new(spec)),
            CheckKind::File(spec) => Box::new(file::FileProbe::new(spec)),
            CheckKind::Command(spec) => Box::new(spec),
            CheckKind::TargetGroup(spec) => Box::new(target_group::TargetGroupProbe::new(
                spec,
                context.aws.clone(),
            )),
            CheckKind::CloudInit(spec) => Box::new(cloud_init::CloudInitProbe::new(
                spec,
                context.systemd.clone(),
            )),
            CheckKind::Script(spec) => Box::new(spec),
            CheckKind::ExitCode(0) => Box::new(Fixed(
                Finding::ready("the script exited 0").steady(WindowStart::Settled),
            )),
            CheckKind::ExitCode(code) => lost(format!("the script exited {code}")),
            CheckKind::Unloadable(cause) => lost(cause),
        }
    }

    /// Whether it stands for user data, which must have ended before the instance enters a warm pool.
    pub fn is_user_data(&self) -> bool {
        match self {
            CheckKind::CloudInit(_) | CheckKind::Script(_) | CheckKind::ExitCode(_) => true,
            CheckKind::Unit(unit) => unit.names_user_data(),
            _ => false,
        }
    }

    /// Whether it is a script's own result.
    pub fn has_script_result(&self) -> bool {
        matches!(self, CheckKind::Script(_) | CheckKind::ExitCode(_))
    }

    /// Whether it checks something only if that is found on this host.
    pub fn discovers(&self) -> bool {
        match self {
            CheckKind::Etcd(spec) => spec.discovers,
            CheckKind::KubeNode(spec) => spec.discovers,
            _ => false,
        }
    }

    /// The IAM actions that its polls need.
    pub fn permissions(&self) -> Vec<Permission> {
        match self {
            CheckKind::Etcd(spec) => spec.permissions(),
            CheckKind::TargetGroup(spec) => spec.permissions(),
            CheckKind::Unit(_)
            | CheckKind::KubeNode(_)
            | CheckKind::Http(_)
            | CheckKind::Tcp(_)
            | CheckKind::File(_)
            | CheckKind::Command(_)
            | CheckKind::CloudInit(_)
            | CheckKind::Script(_)
            | CheckKind::ExitCode(_)
            | CheckKind::Unloadable(_) => Vec::new(),
        }
    }
}

/// Without checks of units or cloud-init no bus is needed: then there are no jobs, and the system is not stopping.
pub fn context_probe(checks: &[CheckSpec], context: &ProbeContext) -> Box<dyn Probe<Context>> {
    let needs_bus = |check: &CheckSpec| match &check.spec {
        CheckKind::Unit(_) => true,
        CheckKind::CloudInit(spec) => spec.requirement == cloud_init::Requirement::Success,
        _ => false,
    };
    let probe: Box<dyn Probe<Context>> = if checks.iter().any(needs_bus) {
        Box::new(unit::ContextProbe::new(context.systemd.clone()))
    } else {
        Box::new(Fixed(Context::default()))
    };
    let script = checks.iter().find_map(|check| match &check.spec {
        CheckKind::Script(script) => Some(script.clone()),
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
    fn poll(&mut self) -> LocalBoxFuture<'_, T> {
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

/// Starts polling. The first polls count as begun at `start`.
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
