//! `--tcp`: a port accepts connections.

use std::io;
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use base::Finding;
use futures_util::future::LocalBoxFuture;
use host::probe::{POLL_INTERVAL, Probe};
use host::{describe, descriptors, names, quick_poll};
use tokio::time::Instant;

/// For a connection within this host, and for how long one that the quick poll made stands for a poll's own.
const MOMENT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug)]
pub struct TcpSpec {
    pub host: String,
    pub port: u16,
    pub limit: Duration,
}

pub struct TcpProbe {
    spec: TcpSpec,
    /// The addresses that turned the last poll away, if all of them are this host's. Only such a
    /// port is polled quickly: that costs no server anything.
    closed_here: Vec<SocketAddr>,
    /// When the quick poll got through. That connection serves the next poll, so that the server sees only one.
    opened: Option<Instant>,
}

impl TcpProbe {
    pub fn new(spec: TcpSpec) -> Self {
        TcpProbe {
            spec,
            closed_here: Vec::new(),
            opened: None,
        }
    }

    async fn connect(&mut self) -> io::Result<()> {
        self.closed_here.clear();
        if self
            .opened
            .take()
            .is_some_and(|when| when.elapsed() < MOMENT)
        {
            return Ok(());
        }
        let _reserved = descriptors::reserve().await;
        let (TcpSpec { host, port, limit }, mut tried) = (&self.spec, Vec::new());
        let result = names::try_addresses(host, *port, *limit, &mut tried).await;
        // An error of the kernel's is a refusal or a missing protocol. Our own is the time limit.
        let is_closed = result
            .as_ref()
            .is_err_and(|error| error.raw_os_error().is_some());
        if is_closed
            && tried
                .iter()
                .all(|address| names::locate_address(*address).is_local())
        {
            self.closed_here = tried;
        }
        result
    }
}

impl Probe for TcpProbe {
    fn poll(&mut self) -> LocalBoxFuture<'_, Finding> {
        Box::pin(async {
            match self.connect().await {
                Ok(()) => Finding::ready("accepts connections"),
                Err(error) => Finding::pending(describe(&error)),
            }
        })
    }

    fn rest(&mut self) -> LocalBoxFuture<'_, ()> {
        if self.closed_here.is_empty() {
            return Box::pin(tokio::time::sleep(POLL_INTERVAL));
        }
        let addresses = self.closed_here.clone();
        let connect = move || {
            addresses
                .iter()
                .find_map(|address| connect_here(address).ok())
        };
        Box::pin(async { self.opened = quick_poll::until(POLL_INTERVAL, connect).await })
    }
}

/// Blocks until a port of this host answers, which it does at once. Returns when it was tried.
fn connect_here(address: &SocketAddr) -> io::Result<Instant> {
    let began = Instant::now();
    let stream = TcpStream::connect_timeout(address, MOMENT)?;
    stream.set_nonblocking(true)?;
    names::hang_up(tokio::net::TcpStream::from_std(stream)?)?;
    Ok(began)
}
