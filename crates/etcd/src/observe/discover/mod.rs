//! `--discover`: finds the etcd member on this host, with its endpoint and certificates.
//!
//! The endpoint is the first advertised client URL that leads to an address of this host on which the
//! member listens, or else the first URL of this host on which it listens. Files in a container are
//! read through `/proc/PID/root`. Where kubeadm, k3s or RKE2 has a file, a process must have its name
//! or a listening URL from it, so that some other etcd never answers for an installed member that is
//! dead.

pub(super) mod options;
pub(super) mod search;

use std::net::SocketAddr;
use std::path::Path;

use futures_util::future::join_all;
use host::names::{Location, locate, resolve};
use host::tls::Tls;
use host::{blocking, describe, procfs};
use url::Url;

use self::search::{Candidate, SearchResult};
use crate::client::address;
use crate::spec::{EtcdSpec, STANDARD_PEER_PORT};

/// Each is tried for an address of this host, which may take a name lookup.
const MAX_TRIED_URLS: usize = 16;

/// There are signs of a member, but not enough to reach it.
#[derive(Debug, thiserror::Error)]
pub enum DiscoveryError {
    #[error("cannot search for etcd: {0}")]
    Search(String),
    #[error("cannot read {what}: {cause}")]
    Unreadable { what: String, cause: String },
    #[error("{0} has no container called etcd")]
    NoContainer(String),
    #[error("according to {0}, etcd has no HTTP client URL on this host")]
    NoClientUrl(String),
    #[error(
        "etcd's peer port {STANDARD_PEER_PORT} is open, but no process or file gives its client URL; give --etcd"
    )]
    OnlyPeerPort,
    #[error("several members run on this host, at {}; choose one with --etcd-member or --etcd", .0.join(", "))]
    Several(Vec<String>),
}

/// The result of the search for this host's member.
pub enum Discovery {
    /// The spec with the member's endpoint and certificates, and a line on where they came from.
    Found(Box<EtcdSpec>, String),
    /// There are signs of a member that cannot be read.
    NotChecked(DiscoveryError),
    /// No member runs, but this directory holds the data of one.
    Stopped(&'static str),
    Nothing,
}

/// Finds this host's member. Certificates that `spec` names are used in place of those found.
pub async fn discover(spec: &EtcdSpec) -> Discovery {
    find(spec).await.unwrap_or_else(Discovery::NotChecked)
}

async fn on_a_thread<T: Send + 'static>(work: fn() -> T) -> Result<T, DiscoveryError> {
    let result = blocking::with_path(Path::new("the search for etcd"), move |_| Ok(work())).await;
    result.map_err(|error| DiscoveryError::Search(describe(&error)))
}

async fn find(spec: &EtcdSpec) -> Result<Discovery, DiscoveryError> {
    let running = on_a_thread(search::running).await?;
    let (contained, mut ours): (Vec<_>, Vec<_>) = running
        .into_iter()
        .partition(|result| result.as_ref().is_ok_and(|etcd| !etcd.shares_our_network));
    let installed = on_a_thread(search::installed).await?;
    // Another etcd on this host must not answer for an installed member that is dead.
    if let Some(installed) = &installed {
        let is_wanted = |etcd: &Candidate| {
            is_named(spec, etcd)
                || installed
                    .as_ref()
                    .is_ok_and(|member| member.options.is_same_member(&etcd.options))
        };
        ours.retain(|result| result.as_ref().ok().is_none_or(is_wanted));
    }
    for results in [ours, installed.into_iter().collect(), contained] {
        if let Some(found) = choose(spec, results).await? {
            return Ok(found);
        }
    }
    if procfs::is_listening(STANDARD_PEER_PORT) {
        return Err(DiscoveryError::OnlyPeerPort);
    }
    Ok(on_a_thread(search::data_directory)
        .await?
        .map_or(Discovery::Nothing, Discovery::Stopped))
}

fn is_named(spec: &EtcdSpec, candidate: &Candidate) -> bool {
    spec.member.is_some() && candidate.options.get("name") == spec.member.as_deref()
}

async fn choose(
    spec: &EtcdSpec,
    results: Vec<SearchResult>,
) -> Result<Option<Discovery>, DiscoveryError> {
    let candidates = results.into_iter().collect::<Result<Vec<_>, _>>()?;
    let mut members = Vec::new();
    for candidate in &candidates {
        match endpoint(candidate).await {
            Some(url) => members.push((candidate, url)),
            None if candidate.shares_our_network => {
                return Err(DiscoveryError::NoClientUrl(candidate.origin.clone()));
            }
            // A container that publishes no address of this host is some pod's own store.
            None => {}
        }
    }
    let is_chosen = |(candidate, _): &(&Candidate, Url)| is_named(spec, candidate);
    if members.iter().any(is_chosen) {
        members.retain(is_chosen);
    }
    match &members[..] {
        [] => Ok(None),
        [(candidate, url)] => Ok(Some(found(spec, candidate, url))),
        several => {
            let urls: Vec<_> = several.iter().map(|(_, url)| address(url)).collect();
            Err(DiscoveryError::Several(urls))
        }
    }
}

/// Only ever an address of this host, since credentials will go to it. An advertised URL comes
/// first, because the member's certificate is sure to cover it.
async fn endpoint(candidate: &Candidate) -> Option<Url> {
    let mut urls = candidate.options.advertised();
    if candidate.shares_our_network {
        urls = listened_on(urls, &candidate.options.bound()).await;
        urls.extend(candidate.options.listeners());
    }
    for url in urls.into_iter().take(MAX_TRIED_URLS) {
        match locate(&url).await {
            Location::Here => return Some(url),
            // A container's loopback is not ours.
            Location::Loopback if candidate.shares_our_network => return Some(url),
            _ => {}
        }
    }
    None
}

/// The URLs that lead to a listener. An advertised one may be that of a load balancer or a tunnel,
/// or have a name that `/etc/hosts` gives to 127.0.1.1.
async fn listened_on(urls: Vec<Url>, listeners: &[Url]) -> Vec<Url> {
    let bound = join_all(listeners.iter().take(MAX_TRIED_URLS).map(resolve)).await;
    let bound: Vec<_> = bound.into_iter().flatten().flatten().collect();
    let is_bound = |target: &SocketAddr| {
        bound.iter().any(|listener| {
            listener == target
                || (listener.ip().is_unspecified() && listener.port() == target.port())
        })
    };
    let targets = join_all(urls.iter().take(MAX_TRIED_URLS).map(resolve)).await;
    urls.into_iter()
        .zip(targets)
        .filter(|(_, targets)| targets.iter().flatten().any(is_bound))
        .map(|(url, _)| url)
        .collect()
}

fn found(spec: &EtcdSpec, candidate: &Candidate, url: &Url) -> Discovery {
    let given = spec.tls.clone();
    let client = if given.cert.is_some() {
        &spec.tls
    } else {
        &candidate.tls
    };
    let tls = Tls {
        cacert: given
            .cacert
            .clone()
            .or_else(|| candidate.tls.cacert.clone()),
        cert: client.cert.clone(),
        key: client.key.clone(),
        ..given
    };
    let mut origin = format!("discovered at {}, from {}", address(url), candidate.origin);
    for (role, path) in [("CA", &tls.cacert), ("client certificate", &tls.cert)] {
        origin.extend(
            path.iter()
                .map(|path| format!("; {role} {}", path.display())),
        );
    }
    let spec = EtcdSpec {
        endpoints: vec![url.clone()],
        tls,
        discovers: false,
        ..spec.clone()
    };
    Discovery::Found(Box::new(spec), origin)
}
