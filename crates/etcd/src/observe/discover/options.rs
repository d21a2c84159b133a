//! A member's options, from wherever etcd takes them.

use std::collections::BTreeMap;

use host::yaml::Node;
use url::Url;

use crate::client::grpc::Member;

/// The options that matter here, by the names of their flags.
const WANTED: [&str; 13] = [
    "name",
    "data-dir",
    "config-file",
    "proxy",
    "listen-client-urls",
    "advertise-client-urls",
    "trusted-ca-file",
    "cert-file",
    "key-file",
    "client-cert-file",
    "client-key-file",
    AUTO_TLS,
    FORCE_NEW_CLUSTER,
];
/// These two are switches, and so never take the next argument.
const AUTO_TLS: &str = "auto-tls";
const FORCE_NEW_CLUSTER: &str = "force-new-cluster";
const DEFAULT_CLIENT_URL: &str = "http://localhost:2379";

/// The values of the options that matter here.
#[derive(Debug, Default)]
pub struct EtcdOptions(BTreeMap<&'static str, String>);

impl EtcdOptions {
    /// As Go reads flags: one dash or two, and the value after `=` or in the next argument.
    pub fn from_flags(arguments: &[String]) -> EtcdOptions {
        let (mut options, mut arguments) = (EtcdOptions::default(), arguments.iter());
        while let Some(argument) = arguments.next() {
            let Some(flag) = argument.strip_prefix('-') else {
                continue;
            };
            let flag = flag.strip_prefix('-').unwrap_or(flag);
            let (name, value) = flag
                .split_once('=')
                .map_or((flag, None), |(name, value)| (name, Some(value)));
            let Some(name) = WANTED.into_iter().find(|wanted| *wanted == name) else {
                continue;
            };
            let value = match value {
                None if [AUTO_TLS, FORCE_NEW_CLUSTER].contains(&name) => Some("true"),
                None => arguments.next().map(String::as_str),
                given => given,
            };
            options
                .0
                .extend(value.map(|value| (name, value.to_owned())));
        }
        options
    }

    /// Adds the `ETCD_*` variables that no flag overrides. Returns true if there was any.
    pub fn add_variables(&mut self, variables: &[String]) -> bool {
        let before = self.0.len();
        for name in WANTED {
            let prefix = format!("ETCD_{}=", name.to_uppercase().replace('-', "_"));
            if let Some(value) = variables
                .iter()
                .find_map(|variable| variable.strip_prefix(&prefix))
            {
                self.0.entry(name).or_insert_with(|| value.into());
            }
        }
        self.0.len() > before
    }

    /// From the file of `--config-file`, beside which etcd ignores all flags and variables.
    pub fn from_file(root: &Node) -> EtcdOptions {
        let value = |name: &'static str| {
            let is_about_tls = name.ends_with("-file") || name == AUTO_TLS;
            let table = if is_about_tls {
                root.get("client-transport-security")?
            } else {
                root
            };
            Some((name, table.get(name)?.text()?.to_owned()))
        };
        EtcdOptions(WANTED.into_iter().filter_map(value).collect())
    }

    /// From the command of a static pod's `etcd` container.
    pub fn from_pod(root: &Node) -> Option<EtcdOptions> {
        let containers = root.get("spec")?.get("containers")?.items();
        let is_etcd =
            |container: &&Node| container.get("name").and_then(Node::text) == Some("etcd");
        let etcd = containers.iter().find(is_etcd)?;
        let words = ["command", "args"]
            .into_iter()
            .filter_map(|key| etcd.get(key))
            .flat_map(Node::items);
        let words: Vec<_> = words.filter_map(Node::text).map(str::to_owned).collect();
        Some(EtcdOptions::from_flags(&words))
    }

    /// An empty value counts as none, as it does for etcd.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0
            .get(name)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    /// Whether it is a v2 proxy.
    pub fn is_proxy(&self) -> bool {
        matches!(self.get("proxy"), Some("on" | "readonly"))
    }

    fn is_on(&self, switch: &str) -> bool {
        let value = self.get(switch).unwrap_or_default().to_lowercase();
        matches!(value.as_str(), "true" | "t" | "1" | "yes" | "on")
    }

    /// Whether it drops all other members when it starts.
    pub fn forces_new_cluster(&self) -> bool {
        self.is_on(FORCE_NEW_CLUSTER)
    }

    /// The certificate that etcd makes for itself, if it does.
    pub fn own_certificate(&self) -> Option<String> {
        let is_on = self.is_on(AUTO_TLS);
        let default = format!("{}.etcd", self.get("name").unwrap_or("default"));
        is_on.then(|| {
            format!(
                "{}/fixtures/client/cert.pem",
                self.get("data-dir").unwrap_or(&default)
            )
        })
    }

    /// The client URLs that it advertises.
    pub fn advertised(&self) -> Vec<Url> {
        urls(self.get("advertise-client-urls").unwrap_or_default())
    }

    /// Whether both have the same name, or listen at the same URL.
    pub fn is_same_member(&self, other: &EtcdOptions) -> bool {
        let (name, theirs) = (self.get("name"), other.listeners());
        (name.is_some() && name == other.get("name"))
            || self.listeners().iter().any(|url| theirs.contains(url))
    }

    /// Where it listens, with an unspecified address for "every address".
    pub fn bound(&self) -> Vec<Url> {
        let listed = self.get("listen-client-urls").unwrap_or(DEFAULT_CLIENT_URL);
        urls(&listed.replace("://:", "://0.0.0.0:"))
    }

    /// Where it listens, with the loopback for "every address".
    pub fn listeners(&self) -> Vec<Url> {
        let listed = self.get("listen-client-urls").unwrap_or(DEFAULT_CLIENT_URL);
        urls(
            &listed
                .replace("://0.0.0.0:", "://127.0.0.1:")
                .replace("://[::]:", "://[::1]:")
                .replace("://:", "://127.0.0.1:"),
        )
    }
}

fn urls(list: &str) -> Vec<Url> {
    let items: Vec<_> = list.split(',').map(str::to_owned).collect();
    Member::urls(&items).collect()
}
