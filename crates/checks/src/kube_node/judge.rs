//! What a Node, or the failure to get it, means. Pure.

use std::hash::{DefaultHasher, Hash, Hasher};

use base::text::{excerpt, truncate};
use base::{Finding, WindowStart};
use host::http::Failure;
use host::tls::CertificateProblem;

use super::error::KubeError;
use super::node::{Condition, KubeNode};

const PRESSURES: [&str; 3] = ["MemoryPressure", "DiskPressure", "PIDPressure"];

/// Never broken: a kubelet or a network plugin that is still starting looks the same as one that
/// never will.
pub fn judge(node: &KubeNode, this_boot: &str, startup_taints: &[String]) -> Finding {
    let name = truncate(&node.metadata.name, 253);
    let mut finding = match not_ready_reason(node, this_boot, startup_taints) {
        Some(not_ready_reason) => Finding::pending(format!("Node {name} {not_ready_reason}")),
        None => Finding::ready(format!("Node {name} is Ready{}", other_taints(node)))
            .steady(WindowStart::Observed { epoch: epoch(node) }),
    };
    if node.spec.unschedulable {
        finding = finding.warn("the Node is cordoned, so it gets no new pods");
    }
    for kind in PRESSURES {
        if let Some(pressure) = node.condition(kind).filter(|one| one.status == "True") {
            finding = finding.warn(format!("the Node has {kind}{}", condition_detail(pressure)));
        }
    }
    finding
}

/// Completes "Node NAME ...", unless it is ready.
fn not_ready_reason(node: &KubeNode, this_boot: &str, startup_taints: &[String]) -> Option<String> {
    if node.metadata.deletion_timestamp.is_some() {
        return Some("is being deleted".into());
    }
    let Some(ready) = node.condition("Ready") else {
        return Some("is registered, but its kubelet has posted no status".into());
    };
    let is_ready = ready.status == "True";
    if node.status.node_info.boot_id != this_boot {
        let state = if is_ready { "Ready" } else { "not Ready" };
        return Some(format!(
            "is {state} from an earlier boot or another host: this boot's kubelet has posted no status"
        ));
    }
    if !is_ready {
        return Some(format!("is not Ready{}", condition_detail(ready)));
    }
    if let Some(network) = node.condition("NetworkUnavailable")
        && network.status == "True"
    {
        return Some(format!(
            "is Ready, but its network is unavailable{}",
            condition_detail(network)
        ));
    }
    let is_left = |key: &&str| node.spec.taints.iter().any(|taint| taint.key == *key);
    let left: Vec<_> = startup_taints
        .iter()
        .map(String::as_str)
        .filter(is_left)
        .collect();
    let noun = if left.len() == 1 { "taint" } else { "taints" };
    (!left.is_empty()).then(|| {
        format!(
            "is Ready, but still has the start-up {noun} {}",
            left.join(", ")
        )
    })
}

/// Names the taints that keep pods off a ready Node. They may be policy, as on a control plane, so
/// they are no warning. A cordon has a warning of its own.
fn other_taints(node: &KubeNode) -> String {
    let taints: Vec<_> = (node.spec.taints.iter())
        .filter(|taint| matches!(taint.effect.as_str(), "NoSchedule" | "NoExecute"))
        .filter(|taint| taint.key != "node.kubernetes.io/unschedulable")
        .map(|taint| format!("{}:{}", taint.key, taint.effect))
        .collect();
    if taints.is_empty() {
        return String::new();
    }
    format!(
        ", but takes only pods that tolerate {}",
        truncate(&taints.join(", "), 1000)
    )
}

/// A colon and the condition's message, or else its reason.
fn condition_detail(condition: &Condition) -> String {
    let mut texts = [&condition.message, &condition.reason].into_iter();
    let text = texts.find(|text| !text.is_empty());
    text.map_or(String::new(), |text| format!(": {}", excerpt(text, 400)))
}

/// Changes if the Node was made anew, or stopped being Ready, between two polls.
fn epoch(node: &KubeNode) -> u64 {
    let mut hasher = DefaultHasher::new();
    let since = node
        .condition("Ready")
        .map(|ready| &ready.last_transition_time);
    (&node.metadata.uid, since).hash(&mut hasher);
    hasher.finish()
}

pub fn judge_error(error: KubeError) -> Finding {
    match error {
        KubeError::NotWritten(cause) => Finding::pending(cause),
        KubeError::Setup(cause) => Finding::unknown(cause),
        KubeError::Plugin { cause, output } if output.is_empty() => Finding::unknown(cause),
        KubeError::Plugin { cause, output } => Finding {
            public_line: Some(format!("kube-node: {cause}")),
            ..Finding::unknown(format!("{cause}: {output}"))
        },
        KubeError::Network { server, error } => match error.failure {
            Failure::Timeout | Failure::Connect | Failure::Protocol => {
                Finding::pending(format!("cannot reach the API server at {server}: {error}"))
            }
            Failure::LocalFile | Failure::BadSetting => Finding::unknown(error.text),
            Failure::Untrusted(CertificateProblem::Name) => Finding::unknown(format!(
                "{server}: {error}; give one of those as `tls-server-name` in the kubeconfig"
            )),
            Failure::Untrusted(_) | Failure::ClientCertificate => {
                Finding::unknown(format!("{server}: {error}"))
            }
        },
        KubeError::Unauthorized(path) => Finding::unknown(format!(
            "the API server rejects the credential in {} (401): it has expired, or the cluster \
             does not know it",
            path.display()
        )),
        KubeError::Forbidden(answer) | KubeError::BadReply(answer) => {
            Finding::unknown(format!("the API server {answer}"))
        }
        KubeError::NoName(cause) => Finding::unknown(format!(
            "cannot tell which Node is this host's: {cause}; name it with --kube-node-name"
        )),
        KubeError::NotRegistered(name) => {
            Finding::pending(format!("Node {name} is not registered"))
        }
        KubeError::Unavailable(answer) => Finding::pending(format!("the API server {answer}")),
    }
}
