//! Running a program within limits of time and output, and listing the running `systemctl`s.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;
use tokio::process::Command;
use tokio::time::timeout;

/// How long output is awaited after the end. A process that left the group may hold a pipe for ever.
const LAST_OUTPUT: Duration = Duration::from_millis(100);

pub struct Finished {
    /// `None` if the time limit ended it.
    pub status: Option<ExitStatus>,
    /// The end of what it wrote to stdout and stderr.
    pub tail: String,
    pub cut: bool,
}

/// Kills the whole process group when it is dropped, so also when a poll is cancelled.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

struct Tail {
    bytes: VecDeque<u8>,
    limit: usize,
    cut: bool,
}

impl Tail {
    async fn follow(&mut self, output: &mut pipe::Receiver) {
        let mut chunk = Vec::with_capacity(8192);
        while output
            .read_buf(&mut chunk)
            .await
            .is_ok_and(|length| length > 0)
        {
            self.bytes.extend(&chunk);
            chunk.clear();
            let excess = self.bytes.len().saturating_sub(self.limit);
            self.cut |= excess > 0;
            self.bytes.drain(..excess);
        }
    }
}

/// Runs a program in a process group of its own, and leaves nothing of that group behind.
pub async fn run(
    program: &str,
    arguments: &[&str],
    limit: Duration,
    tail_bytes: usize,
) -> io::Result<Finished> {
    let mut command = Command::new(program);
    command.args(arguments);
    supervise(command, None, limit, tail_bytes).await
}

/// The same for a command that the caller has prepared. It keeps the last 8 KiB of the output.
pub async fn run_command(command: Command, limit: Duration) -> io::Result<Finished> {
    supervise(command, None, limit, 8192).await
}

/// The same, but keeps standard output apart, and returns up to one byte more of it than `max_bytes`.
pub async fn capture(
    command: Command,
    limit: Duration,
    max_bytes: usize,
) -> io::Result<(Vec<u8>, Finished)> {
    let (reader, writer) = io::pipe()?;
    let stdout = pipe::Receiver::from_owned_fd(OwnedFd::from(reader))?;
    let mut printed = Vec::new();
    let reading = async {
        // The pipe closes at the limit, which ends a program that would print for ever.
        let mut stdout = stdout.take(max_bytes as u64 + 1);
        while stdout
            .read_buf(&mut printed)
            .await
            .is_ok_and(|length| length > 0)
        {}
    };
    let finished = {
        let mut reading = pin!(reading);
        let mut running = pin!(supervise(command, Some(writer), limit, 4096));
        tokio::select! {
            () = &mut reading => running.await?,
            finished = &mut running => {
                let _ = timeout(LAST_OUTPUT, reading).await;
                finished?
            }
        }
    };
    Ok((printed, finished))
}

/// Without a pipe for `stdout`, standard output goes into the tail too.
async fn supervise(
    mut command: Command,
    stdout: Option<io::PipeWriter>,
    limit: Duration,
    tail_bytes: usize,
) -> io::Result<Finished> {
    let (reader, writer) = io::pipe()?;
    let mut child = super::oom::reset_score(&mut command)
        .env_remove("NOTIFY_SOCKET")
        .stdin(Stdio::null())
        .stdout(stdout.map_or_else(|| writer.try_clone(), Ok)?)
        .stderr(writer)
        .process_group(0)
        .spawn()?;
    // It holds our own ends of the pipes.
    drop(command);
    let group = Group(child.id().and_then(|id| Pid::from_raw(id as i32)));
    let mut output = pipe::Receiver::from_owned_fd(OwnedFd::from(reader))?;
    let mut tail = Tail {
        bytes: VecDeque::new(),
        limit: tail_bytes,
        cut: false,
    };
    let exit = async {
        tokio::select! {
            status = child.wait() => return status,
            () = tail.follow(&mut output) => {}
        }
        child.wait().await
    };
    let status = timeout(limit, exit).await.ok().transpose()?;
    drop(group);
    let _ = timeout(LAST_OUTPUT, tail.follow(&mut output)).await;
    Ok(Finished {
        status,
        tail: String::from_utf8_lossy(tail.bytes.make_contiguous()).into_owned(),
        cut: tail.cut,
    })
}

/// The process ids and arguments of every running `systemctl`.
pub fn running_systemctls() -> Vec<(u32, Vec<String>)> {
    super::procfs::processes_named("systemctl")
        .into_iter()
        .map(|process| (process.id, process.arguments))
        .collect()
}
