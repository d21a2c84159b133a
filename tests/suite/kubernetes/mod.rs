//! `--kube-node`. The tests that need a real API server have `with_server` in their path.

mod kubeconfig;
mod with_server;

use testbed::{Agent, Ran};

fn check(kubeconfig: &str, flags: &str) -> Ran {
    Agent::new().json(&format!(
        "check --config /dev/null --kubeconfig {kubeconfig} {flags}"
    ))
}
