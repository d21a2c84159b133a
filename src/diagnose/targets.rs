//! Each signal target, and the checks that rest on AWS or on files.

use std::time::Duration;

use aws::load_balancing::TargetHealth;
use aws::signal::{Address, HandleSpec, HookSpec, Ledger, Target, TargetSpec};
use aws::{AwsError, REQUEST_LIMIT};
use base::{Diagnosis, Grade, State};
use checks::{kube_node, target_group};
use host::http::Request;
use host::state::StateDirectory;
use host::tls::Tls;

use super::context::{DoctorContext, ask, found, not_checked};
use super::template::hook_outlasts;
use super::{expiry, stack};
use crate::check::CheckKind;

pub async fn examine(context: &DoctorContext<'_>, is_reachable: bool) -> Vec<Diagnosis> {
    let mut diagnoses = Vec::new();
    for spec in &context.plan.delivery.targets {
        let target = Target::new(spec.clone(), context.aws.clone());
        match spec {
            TargetSpec::Stack(spec) => {
                diagnoses.extend(stack::examine(context, spec, &target, is_reachable).await)
            }
            TargetSpec::Hook(spec) => diagnoses.extend(hook(context, spec).await),
            TargetSpec::Handle(spec) => diagnoses.push(handle(context, spec, &target).await),
            TargetSpec::Heat(spec) => diagnoses.push(handle(context, &spec.handle, &target).await),
        }
        // Resolving again what has just failed would only double the wait.
        if !diagnoses
            .iter()
            .any(|diagnosis| diagnosis.grade == Grade::Fault)
            && let Ok(address) = target.address().await
        {
            diagnoses.extend(record(context, &address).await);
        }
    }
    for check in &context.plan.checks {
        match &check.spec {
            CheckKind::TargetGroup(spec) => {
                diagnoses.push(balancer(&check.name, spec.observe(&context.aws).await))
            }
            CheckKind::Etcd(spec) => diagnoses.extend(certificates(&check.name, &spec.tls).await),
            CheckKind::Http(spec) => diagnoses.extend(certificates(&check.name, &spec.tls).await),
            CheckKind::KubeNode(spec) => {
                let fault = kube_node::kubeconfig_fault(spec).await;
                diagnoses
                    .extend(fault.map(|cause| Diagnosis::new("kubeconfig", Grade::Fault, cause)));
            }
            _ => {}
        }
    }
    diagnoses
}

/// What an earlier `run` has left in the state directory that bears on the next one.
async fn record(context: &DoctorContext<'_>, address: &Address) -> Vec<Diagnosis> {
    let store = StateDirectory::open(context.plan.delivery.state_dir.clone());
    let mut memory = store.read(vec![address.key.clone()]).await;
    let mut ledger = Ledger::default();
    if let Some(identity) = context.aws.api.metadata.known_identity() {
        ledger.set_instance(identity.instance_id.clone());
    }
    ledger.load(&memory);
    memory
        .warnings
        .extend(match ledger.already_sent(&address.key) {
            Some((status, words)) => Some(format!(
                "run sends nothing to {}: {} was {words}",
                address.name,
                status.as_str()
            )),
            None => (ledger.final_failure([&address.key].into_iter()))
                .or_else(|| ledger.damaged_record(|key| *key == address.key)),
        });
    memory
        .warnings
        .into_iter()
        .map(|text| Diagnosis::new("record", Grade::Warning, text))
        .collect()
}

/// Any request to the handle itself might count as a signal, so only its host is asked.
async fn handle(context: &DoctorContext<'_>, spec: &HandleSpec, target: &Target) -> Diagnosis {
    let diagnosis =
        |grade, text: String| Diagnosis::new("handle", grade, format!("{}: {text}", spec.url));
    let url = spec.url.expose();
    if expiry::has_passed(url) {
        return diagnosis(Grade::Fault, "its URL has expired".into()).fix(expiry::FIX);
    }
    let reach = async {
        target.address().await.map_err(|error| error.to_string())?;
        let root = url.join("/").map_err(|error| error.to_string())?;
        let request = Request::new(http::Method::HEAD, root, REQUEST_LIMIT);
        spec.route(&context.aws)
            .exchange(request)
            .await
            .map_err(|error| error.text)
    };
    match reach.await {
        Ok(_) => diagnosis(
            Grade::Pass,
            "its host answers; only a signal can show that the URL is good".into(),
        ),
        Err(cause) => diagnosis(Grade::Fault, cause)
            .fix("check the route, the proxy variables and --handle-cacert"),
    }
}

async fn hook(context: &DoctorContext<'_>, spec: &HookSpec) -> Vec<Diagnosis> {
    const ACTION: &str = "autoscaling:DescribeLifecycleHooks";
    let group = match context.aws.group().await {
        Ok(group) => group,
        Err(error) => {
            let fix = "set InstanceMetadataTags to enabled, or allow autoscaling:DescribeAutoScalingInstances";
            return vec![found("group", Err(&error)).fix(fix)];
        }
    };
    let mut timeout = None;
    let diagnosis = match ask(async || context.aws.api.describe_lifecycle_hooks(&group.value).await)
        .await
    {
        Err(error @ AwsError::Network { .. }) => {
            Diagnosis::new("hook", Grade::Fault, error.to_string()).fix(
                "give the subnet a route to it: a NAT gateway, a VPC endpoint for Auto Scaling, or \
             https_proxy",
            )
        }
        Err(error) => not_checked("hook", ACTION, &error),
        Ok(hooks) => {
            let hooks: Vec<_> = hooks
                .into_iter()
                .filter(|hook| hook.is_for_launch())
                .collect();
            let own = hooks
                .iter()
                .find(|hook| hook.lifecycle_hook_name == spec.hook);
            timeout = own
                .map(|hook| hook.global_timeout as u64)
                .filter(|seconds| *seconds > 0)
                .map(Duration::from_secs);
            judge_hook(
                &spec.hook,
                hooks
                    .into_iter()
                    .map(|hook| hook.lifecycle_hook_name)
                    .collect(),
            )
        }
    };
    let outlasts = timeout.map(|timeout| hook_outlasts(&spec.hook, timeout, context.plan.timing));
    [found("group", Ok(&group)), diagnosis]
        .into_iter()
        .chain(outlasts)
        .collect()
}

fn judge_hook(wanted: &String, names: Vec<String>) -> Diagnosis {
    if names.contains(wanted) {
        return Diagnosis::new(
            "hook",
            Grade::Pass,
            format!("{wanted} is a launch hook of the group"),
        );
    }
    let fix = if names.is_empty() {
        "add one to the group".into()
    } else {
        format!("it has {}", names.join(", "))
    };
    Diagnosis::new(
        "hook",
        Grade::Fault,
        format!("the group has no launch hook {wanted}"),
    )
    .fix(fix)
}

/// A target that is not healthy yet is for `run` to wait for. One that cannot be asked about would fail it.
fn balancer(name: &str, answer: Result<Vec<TargetHealth>, AwsError>) -> Diagnosis {
    let finding = target_group::judge(answer);
    let grade = match finding.state {
        State::Ready => Grade::Pass,
        State::Pending => Grade::Warning,
        State::Broken | State::Unknown => Grade::Fault,
    };
    Diagnosis::new("balancer", grade, format!("{name}: {}", finding.reason))
}

async fn certificates(name: &str, tls: &Tls) -> Option<Diagnosis> {
    let cause = tls.load(false).await.err()?;
    Some(
        Diagnosis::new("tls", Grade::Fault, format!("{name}: {cause}"))
            .fix("correct the path, unless the boot writes that file later"),
    )
}
