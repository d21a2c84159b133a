//! What the Node check is asked.

use std::path::PathBuf;
use std::time::Duration;

/// Taints that a Node carries until some part of it has started. Other taints are policy.
pub const STARTUP_TAINTS: [&str; 11] = [
    "node.kubernetes.io/not-ready",
    "node.kubernetes.io/network-unavailable",
    "node.cloudprovider.kubernetes.io/uninitialized",
    "node.cluster.x-k8s.io/uninitialized",
    "node.cilium.io/agent-not-ready",
    "cni.istio.io/not-ready",
    "ebs.csi.aws.com/agent-not-ready",
    "efs.csi.aws.com/agent-not-ready",
    "fsx.csi.aws.com/agent-not-ready",
    "s3.csi.aws.com/agent-not-ready",
    "karpenter.sh/unregistered",
];

#[derive(Clone, Debug)]
pub struct KubeNodeSpec {
    /// By default, the first of the usual paths that exists.
    pub kubeconfig: Option<PathBuf>,
    /// By default, the Node that the credentials belong to.
    pub name: Option<String>,
    /// The keys of the taints that must be gone.
    pub startup_taints: Vec<String>,
    pub request_limit: Duration,
    pub plugin_limit: Duration,
    /// A host without a kubelet passes.
    pub discovers: bool,
}

impl Default for KubeNodeSpec {
    fn default() -> Self {
        KubeNodeSpec {
            kubeconfig: None,
            name: None,
            startup_taints: STARTUP_TAINTS.map(String::from).into(),
            request_limit: Duration::from_secs(5),
            // The aws CLI is slow on a disk that is still being loaded from its snapshot.
            plugin_limit: Duration::from_secs(30),
            discovers: false,
        }
    }
}
