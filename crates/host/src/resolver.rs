//! Looks up a host's addresses.
//!
//! musl's resolver is stricter than glibc's, which the other programs on the host use. A name that
//! they resolve must resolve here too, or a healthy host would get a FAILURE. So this makes up for
//! each difference that loses a name.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use dns_lookup::{AddrFamily, AddrInfoHints, SockType, getaddrinfo};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use tokio::time::timeout;

use super::{blocking, files};

/// Some hosts files list a million names to block.
const FILE_LIMIT: usize = 64 * 1024 * 1024;
/// How long a lookup of both families has, before IPv4 is asked for alone.
const BOTH_FAMILIES_FOR: Duration = Duration::from_secs(1);

/// The addresses of a host. The caller sets the time limit.
pub(super) async fn lookup(host: &str, port: u16) -> io::Result<Vec<SocketAddr>> {
    let host = host.trim_matches(['[', ']']);
    let mut addresses = if let Ok(address) = host.parse::<IpAddr>() {
        vec![(address, 0).into()]
    } else if host.eq_ignore_ascii_case("localhost") {
        // Some hosts have no line for it in `/etc/hosts`, and rely on an NSS module.
        vec![
            (Ipv4Addr::LOCALHOST, 0).into(),
            (Ipv6Addr::LOCALHOST, 0).into(),
        ]
    } else {
        by_name(host).await?
    };
    addresses
        .iter_mut()
        .for_each(|address| address.set_port(port));
    Ok(addresses)
}

async fn by_name(host: &str) -> io::Result<Vec<SocketAddr>> {
    let listed = in_hosts_file(host).await;
    if !listed.is_empty() {
        return Ok(listed);
    }
    let first = in_dns(host).await;
    if first.is_ok() || host.ends_with('.') {
        return first;
    }
    // musl tries no search domain for a name with a dot, stops at one that has the name but no
    // address, and ignores a long list.
    for domain in search_domains().await {
        if let Ok(addresses) = in_dns(&format!("{host}.{domain}.")).await {
            return Ok(addresses);
        }
    }
    first
}

/// musl drops the IPv4 addresses if the question for IPv6 fails, as it does with some name servers.
async fn in_dns(host: &str) -> io::Result<Vec<SocketAddr>> {
    let mut both = pin!(async { Ok(tokio::net::lookup_host((host, 0)).await?.collect()) });
    match timeout(BOTH_FAMILIES_FOR, &mut both).await {
        Ok(Ok(addresses)) => Ok(addresses),
        Ok(Err(error)) => ipv4_in_dns(host).await.ok_or(error),
        Err(_) => tokio::select! {
            result = both => result,
            Some(addresses) = ipv4_in_dns(host) => Ok(addresses),
        },
    }
}

async fn ipv4_in_dns(host: &str) -> Option<Vec<SocketAddr>> {
    let host = host.to_owned();
    let hints = AddrInfoHints {
        address: AddrFamily::Inet.into(),
        socktype: SockType::Stream.into(),
        ..AddrInfoHints::default()
    };
    let ask = move || {
        let found = getaddrinfo(Some(&host), None, Some(hints)).ok()?;
        Some(found.flatten().map(|entry| entry.sockaddr).collect())
    };
    tokio::task::spawn_blocking(ask).await.ok()?
}

/// musl minds a name's case, and skips a line that is indented, long or lacks its line break.
async fn in_hosts_file(host: &str) -> Vec<SocketAddr> {
    let text = read("/etc/hosts").await;
    let listed = text.lines().filter_map(|line| {
        let mut words = line.split('#').next()?.split_whitespace();
        let address = words.next()?;
        words.find(|name| name.eq_ignore_ascii_case(host))?;
        Some(SocketAddr::new(address.parse().ok()?, 0))
    });
    listed.collect()
}

/// The domains on the last `search` or `domain` line of `/etc/resolv.conf`.
async fn search_domains() -> Vec<String> {
    let text = read("/etc/resolv.conf").await;
    let domains = text.lines().rev().find_map(|line| {
        let mut words = line.split_whitespace();
        matches!(words.next()?, "search" | "domain").then_some(words)
    });
    let domains = domains
        .into_iter()
        .flatten()
        .map(|name| name.trim_matches('.'));
    domains
        .filter(|name| !name.is_empty())
        .map(str::to_owned)
        .collect()
}

/// A file that cannot be read counts as empty.
async fn read(path: &str) -> String {
    let read = |path: &Path| files::read_text(path, FILE_LIMIT);
    blocking::with_path(Path::new(path), read)
        .await
        .unwrap_or_default()
}

/// The resolver of the HTTP stack.
pub(super) struct Resolver {
    /// Is looked up in place of every name.
    pub real_host: Option<String>,
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let host = self
            .real_host
            .as_deref()
            .unwrap_or(name.as_str())
            .to_owned();
        Box::pin(async move { Ok(Box::new(lookup(&host, 0).await?.into_iter()) as Addrs) })
    }
}
