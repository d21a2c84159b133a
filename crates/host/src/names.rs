//! Where a host is, and whether its port accepts connections.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};
use std::time::Duration;

use base::duration::format_duration;
use url::Url;

use super::resolver::lookup;

/// glibc gives each name server 5 s, so this lets the third one answer. musl asks all at once.
const LOOKUP_LIMIT: Duration = Duration::from_secs(12);

/// The addresses of a URL's host, with its port.
pub async fn resolve(url: &Url) -> io::Result<Vec<SocketAddr>> {
    let lookup = lookup(
        url.host_str().unwrap_or_default(),
        url.port_or_known_default().unwrap_or_default(),
    );
    tokio::time::timeout(LOOKUP_LIMIT, lookup)
        .await
        .map_err(|_| io::Error::other("DNS did not answer"))?
}

/// Where an address is, seen from this host. The order matters: `locate` picks the first that
/// applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Loopback,
    /// Another address of this host.
    Here,
    Elsewhere,
    /// The name does not resolve or there is no route, as before the network is up.
    Unreachable,
}

impl Location {
    pub fn is_local(self) -> bool {
        matches!(self, Location::Loopback | Location::Here)
    }
}

/// Where a URL's host is. No packet goes to it.
pub async fn locate(url: &Url) -> Location {
    let addresses = resolve(url).await.unwrap_or_default();
    addresses
        .into_iter()
        .map(locate_address)
        .min_by_key(|place| *place as u8)
        .unwrap_or(Location::Unreachable)
}

/// Asks the kernel which source it would use: for an address of this host, that is the address itself.
/// A `bind` would prove nothing on hosts with `ip_nonlocal_bind`.
pub fn locate_address(address: SocketAddr) -> Location {
    if address.ip().is_loopback() || address.ip().is_unspecified() {
        return Location::Loopback;
    }
    let any: IpAddr = if address.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let source = |from: IpAddr| {
        UdpSocket::bind((from, 0)).and_then(|udp| udp.connect(address).and(udp.local_addr()))
    };
    match source(any) {
        Ok(source) if source.ip() == address.ip() => Location::Here,
        // A secondary address has the primary as its source. Only a local address may be the source of a route.
        Ok(_) if address.is_ipv4() && source(address.ip()).is_ok() => Location::Here,
        Ok(_) => Location::Elsewhere,
        Err(_) => Location::Unreachable,
    }
}

/// Opens a TCP connection and closes it again. `limit` covers the name's lookup too.
pub async fn try_connect(host: &str, port: u16, limit: Duration) -> io::Result<()> {
    try_addresses(host, port, limit, &mut Vec::new()).await
}

/// The same, and leaves the host's addresses in `tried`.
pub async fn try_addresses(
    host: &str,
    port: u16,
    limit: Duration,
    tried: &mut Vec<SocketAddr>,
) -> io::Result<()> {
    let connect = async {
        *tried = lookup(host, port).await?;
        tokio::net::TcpStream::connect(tried.as_slice()).await
    };
    match tokio::time::timeout(limit, connect).await {
        Ok(result) => result.and_then(hang_up),
        Err(_) => Err(io::Error::other(format!(
            "no connection within {}",
            format_duration(limit)
        ))),
    }
}

/// Closes a connection, and fails if no server was at its other end.
///
/// The kernel may pick a closed local port as the source of a connection to that very port, and
/// the socket then connects to itself. Such a one is reset, or it would keep the server from
/// binding the port for a minute.
pub fn hang_up(stream: tokio::net::TcpStream) -> io::Result<()> {
    if stream.peer_addr().ok() == Some(stream.local_addr()?) {
        stream.set_zero_linger()?;
        return Err(rustix::io::Errno::CONNREFUSED.into());
    }
    Ok(())
}

/// Whether a URL's port accepts connections.
pub async fn accepts_connections(url: &Url) -> bool {
    let (host, port) = (
        url.host_str().unwrap_or_default(),
        url.port_or_known_default().unwrap_or_default(),
    );
    try_connect(host, port, LOOKUP_LIMIT).await.is_ok()
}

pub fn host_name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}
