//! The world that the real binary is tested in: real systemd, etcd and S3 server, and the rest of
//! AWS as a mock at the wire.

// These constructors make directories and start servers, which nobody expects of `Default`.
#![allow(clippy::new_without_default)]

mod agent;
pub mod aws;
mod boot;
mod console;
pub mod debian;
pub mod departing;
mod dns;
mod emulator;
mod etcd;
pub mod fleet;
mod kubernetes;
pub mod large_templates;
mod load_balancer;
mod network;
mod openssl;
mod pki;
mod relay;
pub mod s3;
mod sandbox;
pub mod scaling;
mod server;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

pub use agent::{Agent, Ran, Running};
pub use aws::Aws;
pub use boot::{Boot, Image};
pub use dns::NameServer;
pub use emulator::Emulator;
pub use etcd::{Cluster, EtcdSetup};
pub use kubernetes::{ApiServer, Kubernetes};
pub use load_balancer::LoadBalancer;
pub use network::{Host, Lan, closed_port, isolate, require_isolation};
pub use openssl::{Issued, OpenSsl};
pub use pki::Pki;
pub use relay::{Break, Relay};
pub use server::{Reply, Request, Server};

/// Far longer than anything takes. It only turns a hang into a failure.
pub const TIMEOUT: Duration = Duration::from_secs(90);

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .ancestors()
        .nth(2)
        .unwrap()
}

/// The binary under test. `make test` gives a static one, which runs on any release's libraries.
pub fn binary() -> PathBuf {
    let given = std::env::var_os("CFN_READY_BIN").map(PathBuf::from);
    given
        .or(std::env::var_os("CARGO_BIN_EXE_cfn-ready").map(PathBuf::from))
        .expect("CFN_READY_BIN names no binary")
}

/// A path below the directory that `scripts/install` fills.
pub fn tool(path: &str) -> PathBuf {
    let prefix = output(Command::new(repository().join("scripts/install")).arg("--prefix"));
    let tool = Path::new(prefix.trim()).join(path);
    assert!(
        tool.exists(),
        "{} is missing: run `make test`",
        tool.display()
    );
    tool
}

/// What a command that must succeed prints.
#[track_caller]
pub fn output(command: &mut Command) -> String {
    let ran = command
        .output()
        .unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&ran.stdout).into_owned();
    assert!(
        ran.status.success(),
        "{command:?} failed:\n{stdout}{}",
        String::from_utf8_lossy(&ran.stderr)
    );
    stdout
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < TIMEOUT, "never happened: {what}");
        std::thread::sleep(
            Duration::from_millis(20)
                .max(began.elapsed() / 20)
                .min(Duration::from_millis(500)),
        );
    }
}

pub fn pause(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds));
}

/// Splits a command line as a shell would.
pub fn words(line: &str) -> Vec<String> {
    shlex::split(line).unwrap_or_else(|| panic!("unbalanced quotes in {line}"))
}

/// A directory that is removed with it.
pub struct Scratch(tempfile::TempDir);

impl Scratch {
    pub fn new() -> Scratch {
        Scratch(
            tempfile::Builder::new()
                .prefix("cfn-ready-")
                .tempdir()
                .unwrap(),
        )
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    /// Returns the file's path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        std::fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
        std::fs::write(&path, content).unwrap();
        path
    }

    /// Another process writes the file. If this one did, a test that forks at that moment would
    /// inherit it open for writing, and running it would fail with "Text file busy".
    pub fn write_with_mode(&self, name: &str, content: impl AsRef<[u8]>, mode: u32) -> String {
        let (draft, path) = (
            self.write(&format!("{name}.draft"), content),
            self.path(name),
        );
        output(Command::new("install").args(["-m", &format!("{mode:o}"), &draft, &path]));
        std::fs::remove_file(draft).unwrap();
        path
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&std::fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// The contents of the files in a directory.
    pub fn contents(&self, directory: &str) -> Vec<String> {
        let files = std::fs::read_dir(self.path(directory))
            .into_iter()
            .flatten()
            .flatten();
        files
            .map(|file| std::fs::read_to_string(file.path()).unwrap_or_default())
            .collect()
    }
}
