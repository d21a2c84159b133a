//! One instance: its host, its disk, its view of AWS and its processes.

use std::net::TcpStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use crate::{Agent, Aws, Host, Pki, Running, binary, repository, tool, words};

pub const LAUNCH_HOOK: &str = "ready";
pub const TERMINATE_HOOK: &str = "leave";
/// etcd's `RestartSec`.
const RESTART_DELAY: Duration = Duration::from_secs(1);
/// The snapshot timer's, and its `--if-older-than`.
const SNAPSHOT_INTERVAL: Duration = Duration::from_secs(15);

/// What the user data starts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tooling {
    /// `join`, `run` and `leave --remove-member`, with a launch hook and a terminate hook.
    CfnReady,
    /// `usual-join`, and SUCCESS as soon as the client port is open. There is no terminate hook.
    Usual,
    /// Nothing: the test runs `join` itself. etcd still starts once its file is there.
    Manual,
}

#[derive(Clone)]
pub struct LaunchTemplate {
    pub tooling: Tooling,
    /// The group's first capacity, and `--etcd-size` unless that `follows_group`.
    pub size: usize,
    pub follows_group: bool,
    /// `run`'s `--etcd-require`.
    pub level: &'static str,
    /// The deadline of `join` and `run`, and that of `leave`, in seconds.
    pub timeout: u64,
    pub leave_timeout: u64,
    /// By default the release that `CFN_READY_ETCD` names, or 3.4.
    pub release: Option<&'static str>,
    /// etcd exits as soon as it starts.
    pub is_broken: bool,
    /// Clients and peers need TLS and a certificate from this CA.
    pub pki: Option<Arc<Pki>>,
    /// With a store, `join` keeps watch, and a timer saves snapshots.
    pub store: Option<StoreSetup>,
    /// A binary of 0.2.0, which runs in place of the one under test.
    pub old_binary: Option<PathBuf>,
}

#[derive(Clone)]
pub struct StoreSetup {
    pub url: String,
    /// What it takes to reach the store.
    pub variables: Vec<(&'static str, String)>,
    pub restore_tool: PathBuf,
    /// More lines for `[join]`.
    pub join_settings: String,
}

impl StoreSetup {
    /// Its tool is that of 3.5, since Debian's 3.4 cannot raise the revision.
    pub fn at(url: String) -> StoreSetup {
        StoreSetup {
            url,
            variables: Vec::new(),
            restore_tool: tool("etcd-3.5/usr/bin/etcdutl"),
            join_settings: String::new(),
        }
    }
}

impl LaunchTemplate {
    pub fn new(tooling: Tooling, size: usize) -> LaunchTemplate {
        LaunchTemplate {
            tooling,
            size,
            follows_group: false,
            level: "spare",
            timeout: 180,
            leave_timeout: 600,
            release: None,
            is_broken: false,
            pki: None,
            store: None,
            old_binary: None,
        }
    }

    /// With the size and the level of the shipped templates.
    pub fn as_shipped(size: usize, store: StoreSetup) -> LaunchTemplate {
        LaunchTemplate {
            follows_group: true,
            level: "all",
            store: Some(store),
            ..LaunchTemplate::new(Tooling::CfnReady, size)
        }
    }

    pub fn scheme(&self) -> &'static str {
        if self.pki.is_some() { "https" } else { "http" }
    }

    /// The directory of `etcd` and `etcdctl`.
    pub fn programs(&self) -> PathBuf {
        let chosen = std::env::var("CFN_READY_ETCD").unwrap_or("3.4".into());
        tool(&format!("etcd-{}/usr/bin", self.release.unwrap_or(&chosen)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// In the launch hook.
    Pending,
    InService,
    /// In the terminate hook.
    Leaving,
    ShuttingDown,
    Terminated,
}

impl Phase {
    pub fn describe(self) -> &'static str {
        match self {
            Phase::Pending => "is launched",
            Phase::InService => "is in service",
            Phase::Leaving => "is to be terminated, and `leave` holds its hook",
            Phase::ShuttingDown => "is let go",
            Phase::Terminated => "is gone",
        }
    }
}

pub struct Instance {
    pub id: String,
    pub phase: Phase,
    pub phase_began: Instant,
    pub template: LaunchTemplate,
    pub host: Host,
    pub aws: Aws,
    /// Whether etcd's unit is enabled.
    pub starts_etcd: bool,
    pub etcd: Option<Running>,
    etcd_started: Option<Instant>,
    /// The other processes, by name. One that has ended is kept for its log.
    pub processes: Vec<(&'static str, Running)>,
    is_powered: bool,
    /// These two change only what AWS says of it.
    pub is_stopped: bool,
    pub is_detached: bool,
    timer_fired: Instant,
}

impl Instance {
    pub(super) fn new(number: usize, host: Host, template: LaunchTemplate) -> Instance {
        let (id, aws) = (format!("i-{:017x}", 0xa0 + number), host.visit(Aws::start));
        aws.state().instance = id.clone();
        aws.state().hook_name = LAUNCH_HOOK;
        let instance = Instance {
            id,
            phase: match template.tooling {
                Tooling::Manual => Phase::InService,
                Tooling::CfnReady | Tooling::Usual => Phase::Pending,
            },
            phase_began: Instant::now(),
            template,
            host,
            aws,
            starts_etcd: true,
            etcd: None,
            etcd_started: None,
            processes: Vec::new(),
            is_powered: true,
            is_stopped: false,
            is_detached: false,
            timer_fired: Instant::now(),
        };
        instance.configure();
        let systemctl = include_str!("systemctl");
        (instance.aws.disk).write_with_mode("sbin/systemctl", systemctl, 0o755);
        instance
    }

    /// Writes the configuration that its template asks for.
    pub fn configure(&self) {
        self.aws.disk.write("config.toml", self.config());
    }

    /// That of the shipped template, with shorter times.
    fn config(&self) -> String {
        let LaunchTemplate {
            size,
            level,
            timeout,
            leave_timeout,
            ..
        } = self.template;
        let size = if self.template.follows_group {
            "'group'".into()
        } else {
            size.to_string()
        };
        let tls = self.template.pki.as_ref().map(|pki| {
            let (cert, key) = pki.issue(&self.id);
            format!("cacert = '{}'\ncert = '{cert}'\nkey = '{key}'", pki.ca())
        });
        let (scheme, tls) = (self.template.scheme(), tls.unwrap_or_default());
        let settings = self.template.store.as_ref().map(|store| {
            let (url, tool) = (&store.url, store.restore_tool.display());
            (
                format!("store = '{url}'\n"),
                format!("restore-tool = '{tool}'\n{}\n", store.join_settings),
            )
        });
        let (store, restore) = settings.unwrap_or_default();
        format!(
            "{store}[etcd]\nendpoints = ['{scheme}://127.0.0.1:2379']\nsize = {size}\n{tls}\n\
             [join]\nenv-file = 'etcd.env'\ndata-dir = 'data'\ntimeout = {timeout}\n{restore}\
             [run]\ntimeout = {timeout}\nstable-for = 2\netcd-require = '{level}'\n\
             [leave]\nlifecycle-hook = '{TERMINATE_HOOK}'\nremove-member = true\n\
             timeout = {leave_timeout}\nstable-for = 2\n\
             [signal]\nstack = 'prod'\nresource = 'Nodes'\nlifecycle-hook = '{LAUNCH_HOOK}'\n\
             state-dir = 'state'\n"
        )
    }

    /// A command of cfn-ready on this instance, with its configuration.
    pub fn spawn(&self, line: &str) -> Running {
        let line = format!("{line} --config {}", self.aws.disk.path("config.toml"));
        let path = format!("{}:/usr/bin:/bin", self.aws.disk.path("sbin"));
        let variables = self
            .template
            .store
            .iter()
            .flat_map(|it| it.variables.clone());
        let agent = self.aws.agent().env("PATH", path).envs(variables);
        let agent = agent.through([self.template.old_binary.clone().unwrap_or_else(binary)]);
        self.host.visit(|| agent.spawn(&line))
    }

    /// Starts `join` as its unit does, in place of any that runs.
    pub fn start_join(&mut self) {
        self.processes.retain(|(name, _)| *name != "join");
        self.processes.push(("join", self.spawn("join --watch")));
    }

    /// What its `join` has logged.
    pub fn join_log(&self) -> String {
        let join = self.processes.iter().find(|(name, _)| *name == "join");
        join.map(|(_, process)| process.log()).unwrap_or_default()
    }

    pub(super) fn run_user_data(&mut self) {
        let join = (self.template.old_binary.as_ref()).map_or("join --watch", |_| "join");
        self.processes = match self.template.tooling {
            Tooling::CfnReady => [("leave", "leave"), ("join", join), ("run", "run")]
                .map(|(name, line)| (name, self.spawn(line)))
                .into(),
            Tooling::Usual => {
                let script = repository().join("crates/testbed/src/scaling/usual-join");
                let path = format!("{}:/usr/bin:/bin", self.template.programs().display());
                let line = format!(
                    "{} {} {}",
                    self.id,
                    self.template.size,
                    self.aws.disk.path("")
                );
                let start = || Agent::launched_by([script]).env("PATH", path).spawn(&line);
                vec![("usual-join", self.host.visit(start))]
            }
            Tooling::Manual => Vec::new(),
        };
    }

    /// The text of etcd's environment file, or nothing.
    pub fn environment(&self) -> String {
        self.aws.disk.read("etcd.env")
    }

    pub fn client_url(&self) -> String {
        format!("{}://{}:2379", self.template.scheme(), self.host.address)
    }

    pub fn is_powered(&self) -> bool {
        self.is_powered
    }

    /// Does what etcd's unit does: it starts once the file is there, and again after a failure.
    pub(super) fn supervise(&mut self) {
        let has_failed = self.etcd.as_mut().is_none_or(Running::has_failed);
        let is_due = self
            .etcd_started
            .is_none_or(|at| at.elapsed() > RESTART_DELAY);
        let environment = self.environment();
        let is_stopped = std::fs::exists(self.aws.disk.path("etcd.stop")).unwrap();
        if is_stopped {
            self.etcd = None;
            self.aws.disk.write("etcd.stopped", "");
        }
        if self.template.tooling == Tooling::CfnReady
            && self.template.store.is_some()
            && self.starts_etcd
            && self.timer_fired.elapsed() > SNAPSHOT_INTERVAL
        {
            self.timer_fired = Instant::now();
            self.processes.retain(|(name, _)| *name != "snapshot");
            let line = format!("snapshot --if-older-than {}", SNAPSHOT_INTERVAL.as_secs());
            self.processes.push(("snapshot", self.spawn(&line)));
        }
        if self.starts_etcd && !is_stopped && has_failed && is_due && !environment.is_empty() {
            self.etcd = Some(self.host.visit(|| self.start_etcd(&environment)));
            self.etcd_started = Some(Instant::now());
        }
        let is_up = || TcpStream::connect("127.0.0.1:2379").is_ok();
        if self.template.tooling == Tooling::Usual
            && self.aws.effects().is_empty()
            && self.etcd.is_some()
            && self.host.visit(is_up)
        {
            let effects = ["hook CONTINUE", "stack SUCCESS"];
            self.aws.state().effects.extend(effects.map(String::from));
        }
    }

    fn start_etcd(&self, environment: &str) -> Running {
        let program = self.template.programs().join("etcd");
        let mut etcd = Agent::launched_by([program]).env("GOMAXPROCS", "2");
        for assignment in words(environment) {
            let (name, value) = assignment.split_once('=').unwrap();
            etcd = etcd.env(name, value);
        }
        let scheme = self.template.scheme();
        let mut flags = format!(
            "--listen-client-urls {scheme}://0.0.0.0:2379 --listen-peer-urls {scheme}://0.0.0.0:2380"
        );
        if let Some(pki) = &self.template.pki {
            let ((cert, key), ca) = (pki.issue(&format!("{}-server", self.id)), pki.ca());
            for side in ["", "peer-"] {
                flags += &format!(
                    " --{side}cert-file {cert} --{side}key-file {key} \
                     --{side}trusted-ca-file {ca} --{side}client-cert-auth"
                );
            }
        }
        if self.template.is_broken {
            flags += " --no-such-flag";
        }
        etcd.spawn(&flags)
    }

    /// Kills etcd, and keeps it from starting again.
    pub fn stop_etcd(&mut self) {
        self.starts_etcd = false;
        self.etcd = None;
    }

    /// Kills etcd, which starts again.
    pub fn restart_etcd(&mut self) {
        self.etcd = None;
    }

    /// An orderly shutdown, as EC2 begins with, in which a leader hands over.
    pub(super) fn begin_shutdown(&mut self) {
        self.starts_etcd = false;
        self.signal_all(Signal::SIGTERM);
    }

    pub(super) fn cut_power(&mut self) {
        self.host.execute("ip", "link set eth0 down");
        self.stop_etcd();
        self.signal_all(Signal::SIGKILL);
        self.is_powered = false;
    }

    pub fn signal_all(&mut self, signal: Signal) {
        let others = self.processes.iter_mut().map(|(_, process)| process);
        for process in others.chain(&mut self.etcd) {
            if !process.has_ended() {
                process.signal(signal);
            }
        }
    }

    /// What its processes have logged, with only the end of etcd's log.
    pub fn logs(&self) -> String {
        let mut text = format!("=== {} ({:?})\n", self.id, self.phase);
        for (name, process) in &self.processes {
            text += &format!("--- {name}\n{}", process.log());
        }
        let log = self.etcd.as_ref().map(Running::log).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        let end = lines[lines.len().saturating_sub(8)..].join("\n");
        format!("{text}--- etcd\n{end}\n")
    }
}
