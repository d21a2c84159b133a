//! `[kube-node]`: this host's Kubernetes Node.

use std::path::PathBuf;
use std::time::Duration;

use checks::kube_node::{KubeNodeSpec, STARTUP_TAINTS};

use super::key::{FlagGroup, key, path, switch};
use super::source::ConfigError;
use super::table::{SingleCheck, table};
use super::values::{self, is_not};
use crate::check::{CheckKind, CheckSpec};

const NAME: &str = "kube-node";

table! {
    struct KubeNode = "kube-node" {
        enabled: bool = switch("enabled")
            .flag(FlagGroup::Kubernetes, "--kube-node", "Require this host's Node to be Ready");
        kubeconfig: PathBuf = path("kubeconfig")
            .flag(FlagGroup::Kubernetes, "--kubeconfig FILE", "The kubeconfig to use [the kubelet's]");
        name: String = key("name", node_name)
            .flag(
                FlagGroup::Kubernetes,
                "--kube-node-name NAME",
                "The Node's name [from the credential]",
            );
        startup_taints: Vec<String> = key("startup-taints", taints).replaced_list().flag(
            FlagGroup::Kubernetes,
            "--kube-startup-taints KEY,...",
            "Taints that must be gone, or `none` [common ones]",
        );
        timeout: Duration = key("timeout", values::time_limit).flag(
            FlagGroup::Kubernetes,
            "--kube-timeout D",
            "The time limit of a request [5s] or a plugin [30s]",
        );
        advisory: bool = switch("advisory");
    }
}

impl SingleCheck for KubeNode {
    /// The table's header or any of its flags asks for the check, so that no setting goes unused.
    fn check(&self) -> Result<Option<CheckSpec>, ConfigError> {
        if !self.enabled.get().unwrap_or(self.header.source.is_some()) {
            return Ok(None);
        }
        let (default, timeout) = (KubeNodeSpec::default(), self.timeout.get());
        let startup_taints = if self.startup_taints.is_set() {
            self.startup_taints.all().flatten().cloned().collect()
        } else {
            default.startup_taints
        };
        Ok(Some(CheckSpec {
            name: NAME.into(),
            advisory: self.advisory.is_on(),
            spec: CheckKind::KubeNode(KubeNodeSpec {
                kubeconfig: self.kubeconfig.get(),
                name: self.name.get(),
                startup_taints,
                request_limit: timeout.unwrap_or(default.request_limit),
                plugin_limit: timeout.unwrap_or(default.plugin_limit),
                discovers: false,
            }),
        }))
    }

    fn discovered(&self) -> Option<CheckSpec> {
        self.header.source.is_none().then(|| CheckSpec {
            name: NAME.into(),
            advisory: false,
            spec: CheckKind::KubeNode(KubeNodeSpec {
                discovers: true,
                ..KubeNodeSpec::default()
            }),
        })
    }
}

/// Whether it starts with a letter or a digit, and has only those and these signs.
fn is_name(text: &str, signs: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    text.starts_with(is_plain) && text.chars().all(|c| is_plain(c) || signs.contains(c))
}

/// The kubelet, too, registers a host's name in lower case.
fn node_name(text: &str) -> Result<String, String> {
    if !is_name(text, ".-") {
        return Err(is_not(text, "a Node's name"));
    }
    Ok(text.to_ascii_lowercase())
}

/// Keys between commas. Of a whole taint, as in `key=value:NoSchedule`, only the key counts.
fn taints(text: &str) -> Result<Vec<String>, String> {
    let mut keys = Vec::new();
    for taint in text.split(',').map(str::trim) {
        match taint.split(['=', ':']).next().unwrap_or_default() {
            "none" => {}
            "default" => keys.extend(STARTUP_TAINTS.map(String::from)),
            key if is_name(key, "._-/") => keys.push(key.into()),
            _ => return Err(is_not(taint, "a taint's key, `default` or `none`")),
        }
    }
    Ok(keys)
}
