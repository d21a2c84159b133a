//! Whether a path is on a volume that is configured and not mounted yet. Every call may block.

use std::fs;
use std::path::{Path, PathBuf};

use crate::files::read_text;

const MAX_FILE_BYTES: usize = 16 * 1024 * 1024;
/// Where administrators and user data put mount units. A vendor's units may never be started.
const UNIT_DIRECTORIES: [&str; 3] = [
    "/etc/systemd/system",
    "/run/systemd/system",
    "/run/systemd/transient",
];

/// The mount point at or above `path` that `/etc/fstab` or a mount unit names, if nothing is mounted there.
pub fn pending_mount(path: &Path) -> Option<PathBuf> {
    let mounted = mount_points("/proc/self/mounts");
    let mut configured = mount_points("/etc/fstab").into_iter().chain(of_units());
    let resolved = resolve(path);
    configured.find(|point| {
        let point = resolve(point);
        point.parent().is_some() && resolved.starts_with(&point) && !mounted.contains(&point)
    })
}

/// Follows the links in as much of the path as exists, also one whose target is yet to appear.
fn resolve(path: &Path) -> PathBuf {
    let resolved = path.ancestors().find_map(|above| {
        let dangling = || Some(above.parent()?.join(fs::read_link(above).ok()?));
        let real = above.canonicalize().ok().or_else(dangling)?;
        Some(real.join(path.strip_prefix(above).ok()?))
    });
    resolved.unwrap_or_else(|| path.into())
}

/// The second column of a table in the format of fstab.
fn mount_points(table: &str) -> Vec<PathBuf> {
    let text = read_text(Path::new(table), MAX_FILE_BYTES).unwrap_or_default();
    let rows = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    let points = rows.filter_map(|row| row.split_whitespace().nth(1));
    points
        .filter(|point| point.starts_with('/'))
        .map(|point| point.replace("\\040", " ").into())
        .collect()
}

fn of_units() -> impl Iterator<Item = PathBuf> {
    let files = UNIT_DIRECTORIES
        .iter()
        .flat_map(fs::read_dir)
        .flatten()
        .flatten();
    let units = files
        .map(|file| file.path())
        .filter(|path| path.extension().is_some_and(|ending| ending == "mount"));
    units.filter_map(|unit| {
        let text = read_text(&unit, MAX_FILE_BYTES).ok()?;
        text.lines()
            .find_map(|line| Some(line.trim().strip_prefix("Where=")?.into()))
    })
}
