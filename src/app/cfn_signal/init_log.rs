//! cfn-signal's lines in `/var/log/cfn-init.log`, which people ship to CloudWatch.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, SystemTime};

use aws_smithy_types::DateTime;
use aws_smithy_types::date_time::Format;
use base::text::{printable, truncate};
use host::{blocking, variable};

/// `2025-01-31 23:59:59,999 [LEVEL] text`, in UTC. The signal goes on if this fails.
pub fn append(level: &str, text: &str) {
    let now = DateTime::from(SystemTime::now());
    let time = DateTime::from_secs(now.secs())
        .fmt(Format::DateTime)
        .unwrap_or_default()
        .replace('T', " ")
        .replace('Z', "");
    let line = format!(
        "{time},{:03} [{level}] {}\n",
        now.subsec_nanos() / 1_000_000,
        truncate(&printable(text), 2000)
    );
    let path = variable("CFN_READY_INIT_LOG").unwrap_or("/var/log/cfn-init.log".into());
    let never_block = rustix::fs::OFlags::NONBLOCK.bits() as i32;
    let _ = blocking::within(Duration::from_secs(1), move || {
        let mut log = OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o644)
            .custom_flags(never_block)
            .open(path)?;
        log.write_all(line.as_bytes())
    });
}
