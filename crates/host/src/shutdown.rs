//! Whether the host is shutting down, or has a shutdown scheduled by `shutdown -r +5` or cloud-init.

use std::path::Path;
use std::time::{Duration, SystemTime};

use super::blocking;
use super::files::read_text;

const SCHEDULE: &str = "/run/systemd/shutdown/scheduled";

/// How long it is until then: zero if its time has come, and `None` if none is scheduled.
pub async fn time_left() -> Option<Duration> {
    let read = |path: &Path| read_text(path, 64 * 1024);
    let text = blocking::with_path(Path::new(SCHEDULE), read).await.ok()?;
    let field = |name| text.lines().find_map(|line| line.strip_prefix(name));
    // `shutdown -k` only warns the users.
    if field("MODE=").is_some_and(|mode| mode.starts_with("dry-")) {
        return None;
    }
    let since_epoch = Duration::from_micros(field("USEC=")?.parse().ok()?);
    Some(since_epoch.saturating_sub(SystemTime::UNIX_EPOCH.elapsed().ok()?))
}

/// Whether systemd manages this host.
pub fn has_systemd() -> bool {
    Path::new("/run/systemd/system").exists()
}

/// A shutdown stops the bus too. Run by root, `systemctl` talks to systemd without it.
pub async fn systemctl_shows_shutdown() -> bool {
    const TIMEOUT: Duration = Duration::from_secs(2);
    has_systemd()
        && crate::process::run("systemctl", &["is-system-running"], TIMEOUT, 1024)
            .await
            .is_ok_and(|finished| finished.tail.lines().any(|line| line == "stopping"))
}
