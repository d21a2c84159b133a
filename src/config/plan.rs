//! The one validated plan that a command carries out.

use aws::Permission;
use aws::signal::{DeliverySpec, TargetSpec, failure_tag};
use aws::store::StoreUrl;
use base::Timing;
use etcd::certificate::CertificateRequest;
use etcd::recover::RecoverRequest;
use etcd::{JoinSpec, LeaveSpec, LockSpec};

use super::commands::Purpose;
use super::roll::is_in_a_file;
use super::settings::Settings;
use super::snapshot::SnapshotTask;
use super::source::{ConfigError, Source};
use super::{checks, discover};
use crate::check::{CheckKind, CheckSpec};

#[derive(Clone, Debug)]
pub struct Plan {
    pub checks: Vec<CheckSpec>,
    /// Advisory checks that a bare `check` adds to its text report, where they find something.
    pub unasked: Vec<CheckSpec>,
    pub timing: Timing,
    /// Whether a flag or a file gives `run` a timeout.
    pub has_own_timeout: bool,
    /// Empty, unless the purpose is `Run`.
    pub delivery: DeliverySpec,
    pub region: Option<String>,
    pub id: Option<String>,
    /// `None` without etcd settings.
    pub lock: Option<LockSpec>,
    /// For `leave`, and for `doctor` where a file has `[leave]`.
    pub leave: Option<LeaveSpec>,
    /// Why `leave` would not start with the `[leave]` that a file has.
    pub leave_fault: Option<ConfigError>,
    /// For `join`, and for `doctor` where the files say all that `join` needs.
    pub join: Option<JoinSpec>,
    pub store: Option<StoreUrl>,
    /// `None`, unless the purpose is `Snapshot`.
    pub snapshot: Option<SnapshotTask>,
    /// `None`, unless the purpose is `Recover`.
    pub recover: Option<RecoverRequest>,
    /// `None`, unless the purpose is `Certificate`.
    pub certificate: Option<CertificateRequest>,
}

impl Plan {
    /// The plan for settings that were merged without an error.
    pub fn new(settings: &Settings, purpose: Purpose) -> Result<Plan, ConfigError> {
        let checks = match purpose {
            Purpose::Run | Purpose::Check => checks::of_node(settings, purpose)?,
            Purpose::Gate => checks::of_gate(settings)?,
            _ => Vec::new(),
        };
        let mut plan = Plan::without_delivery(checks, settings, purpose);
        plan.add_lock_and_leave(settings, purpose)?;
        if purpose == Purpose::Check {
            plan.unasked = discover::unasked(settings, &plan.checks);
        }
        let tool = settings.commands.restore_tool();
        plan.join = match (settings.commands.join).spec(
            plan.lock.as_ref(),
            plan.store.clone(),
            tool.clone(),
        ) {
            Err(error) if purpose == Purpose::Join => return Err(error),
            join => join.ok(),
        };
        if purpose == Purpose::Certificate {
            plan.certificate = Some((settings.commands.certificate).request(plan.store.as_ref())?);
        } else if purpose == Purpose::Snapshot {
            let etcd = checks::etcd_cluster(settings, &settings.etcd, purpose)?;
            plan.snapshot =
                Some((settings.commands.snapshot).task(plan.store.as_ref(), etcd, tool)?);
        } else if purpose == Purpose::Recover {
            let etcd = plan.lock.as_ref().map(|lock| lock.etcd.clone());
            plan.recover = Some((settings.commands.recover).request(plan.store.as_ref(), etcd)?);
        } else if let Some(flag) = settings
            .top
            .store
            .source()
            .filter(|source| source.is_flag())
            && plan.lock.is_none()
            && !settings.top.discover.is_on()
        {
            return Err(flag.error("a store needs --etcd, or `endpoints` in [etcd]"));
        }
        if purpose != Purpose::Run {
            return Ok(plan);
        }
        plan.delivery = delivery(settings, settings.signal.targets()?);
        let waits_for_load_balancer =
            |check: &CheckSpec| matches!(check.spec, CheckKind::TargetGroup(_)) && !check.advisory;
        if settings.signal.lifecycle_hook.is_set()
            && plan.checks.iter().any(waits_for_load_balancer)
        {
            return Err(Source::Default.error(
                "--target-group would wait for ever beside --lifecycle-hook: Auto Scaling \
                 registers an instance with its load balancer only after the launch hook. Check \
                 the service itself, as with --http",
            ));
        }
        Ok(plan)
    }

    /// `run`'s plan when a file does not load: FAILURE at once, unless etcd, as far as it is known,
    /// withholds it. The plan has no target if none is known for certain.
    pub fn failing(settings: &Settings, cause: String) -> Plan {
        let mut checks = vec![CheckSpec {
            name: "config".into(),
            advisory: false,
            spec: CheckKind::Unloadable(cause),
        }];
        let etcd = settings.etcd.clone().without_incomplete_credentials();
        if let Ok(Some(guard)) = checks::etcd_member(settings, &etcd, Purpose::Run) {
            checks.push(CheckSpec {
                advisory: true,
                ..guard
            });
        }
        let targets = match settings.signal.targets() {
            Ok(targets) if !settings.targets_in_doubt => targets,
            _ => settings.signal.targets_of_flags(),
        };
        Plan {
            delivery: delivery(settings, targets),
            ..Plan::without_delivery(checks, settings, Purpose::Run)
        }
    }

    /// Whether any check decides. `run` must not say SUCCESS for a configuration that is not
    /// written yet.
    pub fn decides(&self) -> bool {
        self.checks.iter().any(|check| !check.advisory)
    }

    /// Whether `run` would take its deadline from a stack.
    pub fn follows_stack(&self) -> bool {
        let is_stack = |target| matches!(target, &TargetSpec::Stack(_));
        !self.has_own_timeout && self.delivery.targets.iter().any(is_stack)
    }

    /// A fault in `[leave]` does not stop another command, such as `run`.
    /// All that its targets and checks declare that they need.
    pub fn permissions(&self) -> Vec<Permission> {
        let targets = self
            .delivery
            .targets
            .iter()
            .flat_map(|target| target.permissions());
        let checks = self
            .checks
            .iter()
            .flat_map(|check| check.spec.permissions());
        let deadline = (self.delivery.targets.iter())
            .filter(|_| self.follows_stack())
            .filter_map(TargetSpec::deadline_permission);
        targets
            .chain(deadline)
            .chain(checks)
            .chain(self.leave.iter().flat_map(|leave| leave.permissions()))
            .chain(self.lock.iter().flat_map(|lock| lock.permissions()))
            .chain(self.join.iter().flat_map(|join| join.permissions()))
            .chain(self.store.iter().flat_map(|store| store.permissions()))
            .chain(
                self.delivery
                    .failure_tag
                    .as_deref()
                    .map(failure_tag::permission),
            )
            .collect()
    }

    fn add_lock_and_leave(
        &mut self,
        settings: &Settings,
        purpose: Purpose,
    ) -> Result<(), ConfigError> {
        let commands = &settings.commands;
        let state_dir = settings.signal.state_dir.get().unwrap_or_default();
        let lock = |etcd| LockSpec {
            data_dir: commands.join.data_dir.get(),
            ..commands
                .lock
                .spec(&commands.unlock, &commands.leave, etcd, state_dir.clone())
        };
        self.lock = discover::named_cluster(settings, purpose)?.map(lock);
        let takes_lock = matches!(
            purpose,
            Purpose::Lock | Purpose::Unlock | Purpose::Join | Purpose::Leave
        );
        if takes_lock
            && self
                .lock
                .as_ref()
                .is_some_and(|lock| lock.etcd.lock_key.is_empty())
        {
            return Err(
                Source::Default.error("this command uses the lock, so lock-key must not be empty")
            );
        }
        let timing = commands.timing(Purpose::Leave);
        match (commands.leave).spec(
            self.lock.clone(),
            self.store.clone(),
            timing,
            state_dir,
            purpose == Purpose::Leave,
        ) {
            Ok(leave) => {
                let restore_tool = commands.restore_tool();
                self.leave = Some(LeaveSpec {
                    restore_tool,
                    ..leave
                })
            }
            Err(error) if purpose == Purpose::Leave => return Err(error),
            Err(error) => self.leave_fault = is_in_a_file(&commands.leave).then_some(error),
        }
        Ok(())
    }

    fn without_delivery(checks: Vec<CheckSpec>, settings: &Settings, purpose: Purpose) -> Plan {
        Plan {
            checks,
            unasked: Vec::new(),
            timing: settings.commands.timing(purpose),
            has_own_timeout: settings.commands.run.timeout.source() != Some(&Source::Default),
            delivery: DeliverySpec::default(),
            region: settings.signal.region(),
            id: settings.signal.id.get(),
            lock: None,
            leave: None,
            leave_fault: None,
            join: None,
            store: settings.top.store.get(),
            snapshot: None,
            recover: None,
            certificate: None,
        }
    }
}

fn delivery(settings: &Settings, targets: Vec<TargetSpec>) -> DeliverySpec {
    let configured = settings.signal.delivery(targets);
    match settings.caller.clone() {
        Some((target, caller)) => DeliverySpec {
            targets: vec![target],
            dry_run: false,
            budget: Some(caller.budget),
            caller: Some(caller),
            ..configured
        },
        None => configured,
    }
}
