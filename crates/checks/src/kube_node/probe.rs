//! The Node check across polls.

use std::path::{Path, PathBuf};
use std::time::Duration;

use base::Finding;
use base::text::truncate;
use futures_util::future::LocalBoxFuture;
use host::probe::Probe;

use super::api::ApiServer;
use super::credentials;
use super::error::KubeError;
use super::judge::{judge, judge_error};
use super::kubeconfig::Kubeconfig;
use super::locate::{find_kubeconfig, kubelet_runs, none_found, read};
use super::plugin::{Credential, Plugin};
use super::spec::KubeNodeSpec;

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";
const NODE_USER: &str = "system:node:";

pub struct KubeNodeProbe {
    spec: KubeNodeSpec,
    plugin: Plugin,
    /// The user name that the server gave for a credential.
    known_user: Option<(Credential, String)>,
    /// The next poll would run the plugin again, or add to the load of a server in trouble.
    backs_off: bool,
    /// Under `--discover`, this is set for good by the first sign of a kubelet.
    expects_node: bool,
}

impl KubeNodeProbe {
    pub fn new(spec: KubeNodeSpec) -> Self {
        KubeNodeProbe {
            expects_node: !spec.discovers,
            spec,
            plugin: Plugin::default(),
            known_user: None,
            backs_off: false,
        }
    }

    async fn find_and_ask(&mut self) -> Finding {
        let path = kubeconfig_path(&self.spec).await;
        self.expects_node = self.expects_node || path.is_some() || kubelet_runs();
        let result = match &path {
            Some(path) => self.ask(path).await,
            None if self.expects_node => Err(none_found()),
            None => Ok(Finding::absent("no kubelet runs on this host")),
        };
        self.backs_off = match &result {
            Err(KubeError::Unauthorized(_)) => self.plugin.forget(),
            Err(KubeError::Plugin { .. } | KubeError::Unavailable(_)) => true,
            _ => false,
        };
        let is_unread = matches!(result, Err(KubeError::Setup(_)));
        let mut finding = result.unwrap_or_else(judge_error);
        match path {
            _ if !self.spec.discovers => {}
            Some(_) if is_unread => finding.reason.insert_str(0, "not checked: "),
            Some(path) => finding
                .details
                .push(format!("found through {}", path.display())),
            None => {}
        }
        finding
    }

    async fn ask(&mut self, path: &Path) -> Result<Finding, KubeError> {
        let config = Kubeconfig::parse(path, &read(path).await?)?;
        let (ca, credential) =
            credentials::gather(&config, &mut self.plugin, self.spec.plugin_limit).await?;
        let api = ApiServer::new(&config, ca, credential.clone(), self.spec.request_limit);
        let name = self.node_name(&api, credential).await?;
        let (node, warnings) = match api.node(&name).await {
            Err(error @ KubeError::NotRegistered(_)) => {
                let next = kubelet_log(path).into_iter().collect();
                return Ok(Finding {
                    next,
                    ..judge_error(error)
                });
            }
            answer => answer?,
        };
        let this_boot = read(Path::new(BOOT_ID)).await?;
        let mut finding = judge(&node, this_boot.trim(), &self.spec.startup_taints);
        finding.warnings.extend(warnings);
        if !node.is_ready_in(this_boot.trim()) {
            finding.next.extend(kubelet_log(path));
        }
        if config.cluster.insecure {
            finding = finding.warn("the API server's certificate is not verified");
        }
        Ok(finding)
    }

    /// A kubelet's user is `system:node:NAME`. A certificate says so itself; of a token, the server does.
    async fn node_name(
        &mut self,
        api: &ApiServer,
        credential: Credential,
    ) -> Result<String, KubeError> {
        if let Some(name) = &self.spec.name {
            return Ok(name.clone());
        }
        let certified = credential
            .identity
            .as_ref()
            .and_then(|(cert, _)| cert.common_name());
        let user = match (certified, &self.known_user) {
            (Some(user), _) => user,
            (None, Some((known, user))) if *known == credential => user.clone(),
            (None, _) => api.user_name().await?,
        };
        match user.strip_prefix(NODE_USER).filter(|name| !name.is_empty()) {
            Some(name) => {
                let name = name.to_owned();
                self.known_user = Some((credential, user));
                Ok(name)
            }
            None => Err(KubeError::NoName(format!(
                "the credential is that of {}, and not of {NODE_USER}NAME",
                truncate(&user, 120)
            ))),
        }
    }
}

/// For `doctor`: why the kubeconfig cannot be used. One that is not written yet is no fault.
pub async fn kubeconfig_fault(spec: &KubeNodeSpec) -> Option<String> {
    let path = kubeconfig_path(spec).await?;
    match read(&path)
        .await
        .and_then(|text| Kubeconfig::parse(&path, &text))
    {
        Err(KubeError::Setup(cause)) => Some(cause),
        _ => None,
    }
}

async fn kubeconfig_path(spec: &KubeNodeSpec) -> Option<PathBuf> {
    match &spec.kubeconfig {
        Some(path) => Some(path.clone()),
        None => find_kubeconfig().await,
    }
}

/// The command that shows the kubelet's log. k3s and RKE2 run it inside units of other names.
fn kubelet_log(kubeconfig: &Path) -> Option<String> {
    let has_own_unit = !kubeconfig.starts_with("/var/lib/rancher");
    has_own_unit.then(|| "journalctl -b -u kubelet.service".into())
}

impl Probe for KubeNodeProbe {
    fn poll(&mut self) -> LocalBoxFuture<'_, Finding> {
        Box::pin(self.find_and_ask())
    }

    /// A whole fleet starts at once and asks the same server, so the polls are spread out.
    fn rest(&mut self) -> LocalBoxFuture<'_, ()> {
        let millis = fastrand::u64(1500..2500) * if self.backs_off { 3 } else { 1 };
        Box::pin(tokio::time::sleep(Duration::from_millis(millis)))
    }
}
