//! Reading what cloud-init has written. These calls block.

use std::io::{self, ErrorKind};
use std::path::Path;

use host::files::{read, read_end, read_text};
use host::{describe, procfs};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::facts::{Absence, Document, Files, Status};

/// Unlike `/var/lib/cloud/data`, this holds nothing of an earlier boot.
pub(super) const RUN_DIR: &str = "/run/cloud-init";
pub(super) const LOG: &str = "/var/log/cloud-init.log";
const FILE_LIMIT: usize = 1024 * 1024;

#[derive(Deserialize)]
struct Versioned<T> {
    v1: T,
}

pub(super) fn read_all() -> Files {
    let directory = Path::new(RUN_DIR);
    // cloud-init writes its last status before the result, so this order finds no result beside an older status.
    let result = document(&directory.join("result.json"));
    let status = document(&directory.join("status.json"));
    let has_begun = !matches!((&result, &status), (Document::Missing, Document::Missing));
    Files {
        absence: if has_begun { None } else { absence() },
        instance: read_text(&directory.join(".instance-id"), 1024)
            .ok()
            .map(|id| id.trim().to_owned()),
        is_lingering: result.content().is_some() && is_last_stage_running(),
        logged_warnings: status.content().map(logged_warnings).unwrap_or_default(),
        result,
        status,
    }
}

/// The log also holds earlier boots, so it is read from the last start of the stage `init`.
fn logged_warnings(status: &Status) -> Vec<String> {
    if status.init.finished.is_none() || status.init.recoverable_errors.is_some() {
        return Vec::new();
    }
    let log = read_end(Path::new(LOG), FILE_LIMIT as u64).unwrap_or_default();
    let Some((_, this_boot)) = log.rsplit_once(" running 'init' at ") else {
        return Vec::new();
    };
    let warnings = this_boot
        .lines()
        .filter_map(|line| line.split_once(".py[WARNING]: "));
    warnings.map(|(_, text)| text.into()).collect()
}

fn document<T: DeserializeOwned>(path: &Path) -> Document<T> {
    let parse = |bytes: Vec<u8>| {
        serde_json::from_slice::<Versioned<T>>(&bytes).map_err(|error| {
            io::Error::other(format!("it is half written, or not cloud-init's ({error})"))
        })
    };
    match read(path, FILE_LIMIT).and_then(parse) {
        Ok(file) => Document::Read(file.v1),
        Err(error) if error.kind() == ErrorKind::NotFound => Document::Missing,
        Err(error) => Document::Unreadable(format!(
            "cannot read {}: {}",
            path.display(),
            describe(&error)
        )),
    }
}

/// Why cloud-init would not start on this host, if anything says so.
pub fn absence() -> Option<Absence> {
    const MARKER: &str = "/etc/cloud/cloud-init.disabled";
    let exists = |path| Path::new(path).exists();
    let kernel_line = read_text(Path::new("/proc/cmdline"), FILE_LIMIT).unwrap_or_default();
    let mut kernel_options = kernel_line.split_whitespace();
    if !exists("/etc/cloud/cloud.cfg") && !exists(RUN_DIR) {
        Some(Absence::NotInstalled)
    } else if exists(MARKER) {
        Some(Absence::Disabled(MARKER))
    } else if kernel_options.any(|option| option == "cloud-init=disabled") {
        Some(Absence::Disabled("the kernel's command line"))
    } else if exists("/run/cloud-init/disabled") {
        Some(Absence::Disabled(
            "its generator, which found no data source",
        ))
    } else {
        None
    }
}

fn is_last_stage_running() -> bool {
    let is_last_stage = |word: &String| word == "--mode=final" || word == "--all-stages";
    // A container's cloud-init is none of this host's.
    procfs::processes_named("cloud-init")
        .iter()
        .any(|process| process.arguments.iter().any(is_last_stage) && process.shares_our_network())
}
