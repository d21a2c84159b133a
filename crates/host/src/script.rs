//! A program that runs once with its output passed through, as for `run -- COMMAND`.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, IsTerminal, PipeReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, timeout};

/// How much of the output's end is kept.
const TAIL_BYTES: usize = 4096;
/// How long output may trail the program's end. A daemon that it started may never close the pipes.
const OUTPUT_GRACE: Duration = Duration::from_millis(500);
/// How long the program may take to end after SIGTERM.
const STOP_GRACE: Duration = Duration::from_secs(2);

/// The end of what a program has written to stdout and stderr.
#[derive(Clone, Debug, Default)]
pub struct Tail(Arc<Mutex<VecDeque<u8>>>);

impl Tail {
    /// Without a first line that was cut, which might hold half of a secret.
    pub fn text(&self) -> String {
        let Ok(mut bytes) = self.0.lock() else {
            return String::new();
        };
        let is_cut = bytes.len() == TAIL_BYTES;
        let text = String::from_utf8_lossy(bytes.make_contiguous());
        match text.trim_end().split_once(['\n', '\r']) {
            Some((_, whole_lines)) if is_cut => whole_lines.into(),
            _ => text.into_owned(),
        }
    }

    fn append(&self, chunk: &[u8]) {
        if let Ok(mut bytes) = self.0.lock() {
            bytes.extend(chunk);
            let excess = bytes.len().saturating_sub(TAIL_BYTES);
            bytes.drain(..excess);
        }
    }
}

/// Copies one of the program's streams to one of ours. It has a thread, so that a reader who is
/// slow holds up the program and not the agent.
struct Relay {
    source: PipeReader,
    sink: OwnedFd,
    thread: JoinHandle<()>,
}

impl Relay {
    fn start(sink: impl AsFd, tail: Tail) -> io::Result<(Relay, Stdio)> {
        let ((source, writer), sink) = (io::pipe()?, sink.as_fd().try_clone_to_owned()?);
        let (mut from, mut to) = (source.try_clone()?, File::from(sink.try_clone()?));
        let thread = std::thread::Builder::new().spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                let chunk = buffer.get(..length).unwrap_or_default();
                tail.append(chunk);
                // A closed pipe or a full disk is no reason to fail the program.
                let _ = to.write_all(chunk);
            }
        })?;
        let relay = Relay {
            source,
            sink,
            thread,
        };
        Ok((relay, writer.into()))
    }

    /// A daemon that still holds the pipe would die of SIGPIPE once the agent has gone, so `cat`
    /// takes over, and ends with that daemon.
    fn hand_over(self) {
        if !self.thread.is_finished() {
            let mut cat = Command::new("cat");
            cat.stdin(self.source).stdout(self.sink);
            let _ = cat.stderr(Stdio::null()).spawn();
        }
    }
}

pub struct Script {
    child: Child,
    relays: [Relay; 2],
}

impl Script {
    /// Starts the program in a process group of its own. `keeps_stdout_clear` sends all its output to stderr.
    pub fn start(words: &[OsString], tail: &Tail, keeps_stdout_clear: bool) -> io::Result<Script> {
        let (program, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let (out_relay, stdout) = if keeps_stdout_clear {
            Relay::start(io::stderr(), tail.clone())?
        } else {
            Relay::start(io::stdout(), tail.clone())?
        };
        let (error_relay, stderr) = Relay::start(io::stderr(), tail.clone())?;
        // Outside the foreground group, a read from the terminal would stop the program.
        let stdin = if io::stdin().is_terminal() {
            Stdio::null()
        } else {
            Stdio::inherit()
        };
        let child = super::oom::reset_score(&mut Command::new(program))
            .args(arguments)
            .env_remove("NOTIFY_SOCKET")
            .stdin(stdin)
            .stdout(stdout)
            .stderr(stderr)
            .process_group(0)
            .spawn()?;
        Ok(Script {
            child,
            relays: [out_relay, error_relay],
        })
    }

    /// Waits for the program's end, and for its last output.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = self.child.wait().await;
        let limit = Instant::now() + OUTPUT_GRACE;
        while self.relays.iter().any(|relay| !relay.thread.is_finished()) && Instant::now() < limit
        {
            sleep(Duration::from_millis(5)).await;
        }
        status
    }

    /// Ends a program that still runs, with its process group. One that has ended keeps its daemons.
    pub async fn finish(mut self) {
        if let Some(leader) = self.child.id().and_then(|id| Pid::from_raw(id as i32)) {
            let _ = kill_process_group(leader, Signal::TERM);
            let _ = timeout(STOP_GRACE, self.wait()).await;
            let _ = kill_process_group(leader, Signal::KILL);
        }
        self.relays.into_iter().for_each(Relay::hand_over);
    }
}
