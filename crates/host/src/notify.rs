//! What systemd is told: the line that `systemctl status` shows, and that a unit has started.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use base::text::{printable, truncate};

/// Sets the unit's status. It never blocks, and a failure is only logged, so that it cannot cost a verdict.
pub fn status(text: &str) {
    tell(&format!("STATUS={}", truncate(&printable(text), 1024)));
}

/// Ends the start of a `Type=notify` unit, so that the units after it may start.
pub fn ready() {
    tell("READY=1");
}

fn tell(message: &str) {
    let Some(socket) = super::variable("NOTIFY_SOCKET") else {
        return;
    };
    let send = || {
        let address = match socket.strip_prefix('@') {
            Some(name) => SocketAddr::from_abstract_name(name)?,
            None => SocketAddr::from_pathname(&socket)?,
        };
        let sender = UnixDatagram::unbound()?;
        sender.set_nonblocking(true)?;
        sender.send_to_addr(message.as_bytes(), &address)
    };
    if let Err(error) = send() {
        tracing::debug!("cannot tell systemd the status: {error}");
    }
}

/// Whether systemd waits for [`ready`], and so starts what depends on this process before it ends.
pub fn is_supervised() -> bool {
    crate::variable("NOTIFY_SOCKET").is_some()
}
