//! etcd's own tool, which restores a snapshot and reads a database's revision.

use std::io::{self, ErrorKind};
use std::path::Path;
use std::time::Duration;

use base::duration::format_duration;
use base::text::truncate;
use host::{describe, process};
use serde::Deserialize;
use tokio::process::Command;

use super::error::SnapshotError;

/// From 3.6 on only the first restores, and before 3.5 only the second exists.
const TOOLS: [&str; 2] = ["etcdutl", "etcdctl"];
const HELP_LIMIT: Duration = Duration::from_secs(30);
/// The tool shows no progress, so it gets this long, and a second for each MiB.
const RUN_LIMIT: Duration = Duration::from_secs(120);

/// A program that has the command `snapshot restore`.
#[derive(Clone, Debug)]
pub struct RestoreTool {
    pub program: String,
    /// etcd has had `--bump-revision` since 3.4.27 and 3.5.10.
    pub can_raise_revision: bool,
}

#[derive(Deserialize)]
struct DatabaseStatus {
    revision: i64,
}

impl RestoreTool {
    /// The tool that is named, or else the first of etcd's on the PATH.
    pub async fn find(named: Option<&str>) -> Result<RestoreTool, SnapshotError> {
        for program in named.map_or(TOOLS.to_vec(), |named| vec![named]) {
            let mut help = command(program, "restore");
            help.arg("--help");
            match process::run_command(help, HELP_LIMIT).await {
                Ok(finished) if finished.tail.contains("--data-dir") => {
                    return Ok(RestoreTool {
                        program: program.into(),
                        can_raise_revision: finished.tail.contains("--bump-revision"),
                    });
                }
                Err(error) if named.is_some() || error.kind() != ErrorKind::NotFound => {
                    return Err(cannot_run(program, &error));
                }
                _ => {}
            }
        }
        Err(SnapshotError::CannotRestore(match named {
            Some(program) => format!("{program} has no command `snapshot restore`"),
            None => "the PATH has no etcdutl, and no etcdctl that restores; install one, or give \
                     --restore-tool"
                .into(),
        }))
    }

    /// Restores a file of this many bytes into a new directory.
    pub async fn restore(
        &self,
        (file, bytes): (&Path, u64),
        directory: &Path,
        arguments: &[String],
    ) -> Result<(), SnapshotError> {
        let mut restore = command(&self.program, "restore");
        restore.arg(file).arg("--data-dir").arg(directory);
        restore.args(arguments);
        self.run(restore, bytes).await?;
        if directory.join("member/snap/db").is_file() {
            return Ok(());
        }
        Err(self.failure("has written no database"))
    }

    /// The revision of a database of this many bytes. Some releases write to the file.
    pub async fn revision(&self, file: &Path, bytes: u64) -> Result<i64, SnapshotError> {
        let mut status = command(&self.program, "status");
        status.arg(file).args(["--write-out", "json"]);
        let printed = self.run(status, bytes).await?;
        let parse = |line| serde_json::from_str::<DatabaseStatus>(line).ok();
        let status = printed.lines().find_map(parse);
        let revision = status.map(|status| status.revision);
        revision.ok_or_else(|| self.failure("has printed no revision"))
    }

    async fn run(&self, command: Command, bytes: u64) -> Result<String, SnapshotError> {
        let limit = RUN_LIMIT + Duration::from_secs(bytes >> 20);
        let finished = process::run_command(command, limit).await;
        let finished = finished.map_err(|error| cannot_run(&self.program, &error))?;
        let last_line = truncate(finished.tail.trim().lines().last().unwrap_or_default(), 300);
        match finished.status {
            Some(status) if status.success() => Ok(finished.tail),
            Some(status) => Err(self.failure(&format!("has failed ({status}): {last_line}"))),
            None => Err(self.failure(&format!("has not ended within {}", format_duration(limit)))),
        }
    }

    fn failure(&self, cause: &str) -> SnapshotError {
        SnapshotError::CannotRestore(format!("{} {cause}", self.program))
    }
}

fn command(program: &str, verb: &str) -> Command {
    let mut command = Command::new(program);
    command.args(["snapshot", verb]).env("ETCDCTL_API", "3");
    command
}

fn cannot_run(program: &str, error: &io::Error) -> SnapshotError {
    SnapshotError::CannotRestore(format!("cannot run {program}: {}", describe(error)))
}
