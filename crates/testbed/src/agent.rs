//! Running a program with a cleared environment, and reading what it said.

use std::ffi::OsStr;
use std::fs::File;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::Value;

use super::{Scratch, TIMEOUT, binary, eventually, isolate, words};

/// The binary with an environment in which no outside party can be reached, until a mock is put in its place.
#[derive(Clone)]
pub struct Agent {
    launcher: Vec<String>,
    variables: Vec<(String, String)>,
}

impl Agent {
    pub fn new() -> Agent {
        Agent::launched_by([binary()])
    }

    /// Any program, or the binary behind a wrapper.
    pub fn launched_by(launcher: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Agent {
        isolate();
        let launcher = launcher
            .into_iter()
            .map(|word| word.as_ref().to_str().unwrap().into())
            .collect();
        Agent {
            launcher,
            variables: Vec::new(),
        }
        .envs([
            ("PATH", "/usr/bin:/usr/sbin:/bin:/sbin"),
            ("HOME", "/nonexistent"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_ENDPOINT_URL", "http://127.0.0.1:1"),
            ("DBUS_SYSTEM_BUS_ADDRESS", "unix:path=/nonexistent"),
            ("CFN_READY_INIT_LOG", "/dev/null"),
        ])
    }

    /// The same environment for another launcher.
    pub fn through(self, launcher: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Agent {
        Agent {
            variables: self.variables,
            ..Agent::launched_by(launcher)
        }
    }

    /// The same program, started by a wrapper.
    pub fn behind<'a>(mut self, wrapper: impl IntoIterator<Item = &'a str>) -> Agent {
        self.launcher
            .splice(..0, wrapper.into_iter().map(String::from));
        self
    }

    /// The launcher, for a shell.
    pub fn line(&self) -> String {
        shlex::try_join(self.launcher.iter().map(String::as_str)).unwrap()
    }

    pub fn env(self, name: &str, value: impl AsRef<str>) -> Agent {
        let mut agent = self.without(name);
        agent.variables.push((name.into(), value.as_ref().into()));
        agent
    }

    pub fn envs(
        self,
        variables: impl IntoIterator<Item = (&'static str, impl AsRef<str>)>,
    ) -> Agent {
        variables
            .into_iter()
            .fold(self, |agent, (name, value)| agent.env(name, value))
    }

    pub fn without(mut self, name: &str) -> Agent {
        self.variables.retain(|(known, _)| known != name);
        self
    }

    pub fn command(&self, arguments: &[String]) -> Command {
        let mut command = Command::new(&self.launcher[0]);
        command
            .args(&self.launcher[1..])
            .args(arguments)
            .env_clear()
            .envs(self.variables.clone())
            .stdin(Stdio::null());
        command
    }

    pub fn spawn(&self, line: &str) -> Running {
        Running::start(self.command(&words(line)))
    }

    pub fn run(&self, line: &str) -> Ran {
        self.spawn(line).wait()
    }

    /// Runs with `--format json`.
    pub fn json(&self, line: &str) -> Ran {
        self.run(&format!("{line} --format json"))
    }
}

/// Killed when it is dropped.
pub struct Running {
    child: Child,
    line: String,
    streams: Scratch,
}

impl Running {
    pub fn start(mut command: Command) -> Running {
        let streams = Scratch::new();
        let [stdout, stderr] =
            ["stdout", "stderr"].map(|name| File::create(streams.path(name)).unwrap());
        let child = command
            .stdout(stdout)
            .stderr(stderr)
            .spawn()
            .unwrap_or_else(|error| panic!("{command:?}: {error}"));
        Running {
            child,
            line: format!("{:?}", command.get_args().collect::<Vec<_>>()),
            streams,
        }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    pub fn log(&self) -> String {
        self.streams.read("stderr")
    }

    #[track_caller]
    pub fn wait_for_log(&mut self, words: &str) {
        eventually(&format!("a log line with `{words}`"), || {
            self.has_ended() || self.log().contains(words)
        });
        assert!(
            self.log().contains(words),
            "it ended without `{words}`:\n{}{}",
            self.log(),
            self.streams.read("stdout")
        );
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn has_failed(&mut self) -> bool {
        let status = self.child.try_wait().unwrap();
        status.is_some_and(|status| !status.success())
    }

    pub fn wait(self) -> Ran {
        self.wait_up_to(TIMEOUT)
    }

    pub fn wait_up_to(mut self, limit: Duration) -> Ran {
        let began = Instant::now();
        while !self.has_ended() {
            assert!(
                began.elapsed() < limit,
                "{} did not end:\n{}",
                self.line,
                self.log()
            );
            std::thread::sleep(Duration::from_millis(10));
        }
        let code = self.child.wait().unwrap().code().unwrap_or(-1);
        Ran {
            line: self.line.clone(),
            code,
            stdout: self.streams.read("stdout"),
            stderr: self.log(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Ran {
    line: String,
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl std::fmt::Display for Ran {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{} exited {}\n--- stdout\n{}--- stderr\n{}",
            self.line, self.code, self.stdout, self.stderr
        )
    }
}

impl Ran {
    #[track_caller]
    pub fn exits(self, code: i32) -> Ran {
        assert_eq!(self.code, code, "{self}");
        self
    }

    pub fn has(&self, words: &str) -> bool {
        self.stdout.contains(words) || self.stderr.contains(words)
    }

    #[track_caller]
    pub fn says(self, words: &str) -> Ran {
        assert!(self.has(words), "`{words}` is missing: {self}");
        self
    }

    #[track_caller]
    pub fn never_says(self, words: &str) -> Ran {
        assert!(!self.has(words), "`{words}` is there: {self}");
        self
    }

    #[track_caller]
    pub fn report(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self}"))
    }

    /// The JSON report's entry for a check.
    #[track_caller]
    pub fn check(&self, name: &str) -> Value {
        let report = self.report();
        let found = report["checks"]
            .as_array()
            .unwrap()
            .iter()
            .find(|check| check["name"] == name);
        found
            .unwrap_or_else(|| panic!("no check {name}: {self}"))
            .clone()
    }

    /// Asserts a check's state, and words of its reason.
    #[track_caller]
    pub fn finds(self, name: &str, state: &str, words: &str) -> Ran {
        let check = self.check(name);
        assert!(
            check["state"] == state && check["reason"].as_str().unwrap().contains(words),
            "{name} is not {state} with `{words}`: {self}"
        );
        self
    }

    /// Asserts the report's signals, each as `STATUS outcome`.
    #[track_caller]
    pub fn signals(self, expected: &[&str]) -> Ran {
        let describe = |signal: &Value| {
            format!(
                "{} {}",
                signal["status"].as_str().unwrap(),
                signal["outcome"].as_str().unwrap()
            )
        };
        assert_eq!(
            self.report()["signals"]
                .as_array()
                .unwrap()
                .iter()
                .map(describe)
                .collect::<Vec<_>>(),
            expected,
            "{self}"
        );
        self
    }
}
