//! `--kube-node`: this host's Kubernetes Node is Ready, as its own kubelet's credentials show.

mod api;
mod credentials;
mod error;
mod judge;
mod kubeconfig;
mod locate;
mod node;
mod plugin;
mod probe;
mod spec;

pub use probe::{KubeNodeProbe, kubeconfig_fault};
pub use spec::{KubeNodeSpec, STARTUP_TAINTS};
