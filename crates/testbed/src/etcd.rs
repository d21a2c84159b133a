//! A real etcd cluster, with a host for each member.

use std::io::Write;
use std::net::TcpStream;
use std::path::PathBuf;

use nix::sys::signal::Signal;

use super::{Agent, Host, Lan, Pki, Ran, Running, Scratch, TIMEOUT, eventually, tool};

/// How the members are started.
#[derive(Default)]
pub struct EtcdSetup {
    /// The release; by default the one that `CFN_READY_ETCD` names, or 3.4.
    pub release: Option<&'static str>,
    /// Added to each member's flags. `{address}` is the member's.
    pub flags: &'static str,
    /// Clients need TLS and a certificate from this CA.
    pub pki: Option<Pki>,
}

pub struct Member {
    pub host: Host,
    pub process: Option<Running>,
    /// The flags that say which cluster it joins.
    initial: String,
}

/// Members are called `m0`, `m1` and so on. The thread that creates a cluster moves to the host of `m0`.
pub struct Cluster {
    pub members: Vec<Member>,
    pub lan: Lan,
    pub setup: EtcdSetup,
    pub programs: PathBuf,
    pub data: Scratch,
}

impl Cluster {
    pub fn start(size: usize) -> Cluster {
        Cluster::start_with(size, EtcdSetup::default())
    }

    pub fn start_with(size: usize, setup: EtcdSetup) -> Cluster {
        let mut cluster = Cluster::planned(size, setup);
        (0..size).for_each(|member| cluster.launch(member, ""));
        (0..size).for_each(|member| cluster.wait_until_serving(member));
        cluster
    }

    /// With hosts, and no member running yet.
    pub fn planned(size: usize, setup: EtcdSetup) -> Cluster {
        let release = setup
            .release
            .map(String::from)
            .or(std::env::var("CFN_READY_ETCD").ok())
            .unwrap_or("3.4".into());
        let (lan, programs) = (Lan::new(), tool(&format!("etcd-{release}/usr/bin")));
        let peers: Vec<_> = (0..size)
            .map(|member| format!("m{member}={}", peer_url(member)))
            .collect();
        let initial = format!("--initial-cluster {}", peers.join(","));
        let members = (0..size)
            .map(|number| Member {
                host: lan.add_host(number),
                process: None,
                initial: initial.clone(),
            })
            .collect();
        let cluster = Cluster {
            members,
            lan,
            setup,
            programs,
            data: Scratch::new(),
        };
        cluster.members[0].host.move_in();
        cluster
    }

    fn scheme(&self) -> &str {
        if self.setup.pki.is_some() {
            "https"
        } else {
            "http"
        }
    }

    pub fn url(&self, member: usize) -> String {
        format!("{}://10.9.0.{}:2379", self.scheme(), member + 1)
    }

    /// The endpoint as a member's own host has it.
    pub fn local(&self) -> String {
        format!("{}://127.0.0.1:2379", self.scheme())
    }

    pub fn urls(&self, members: impl IntoIterator<Item = usize>) -> String {
        members
            .into_iter()
            .map(|member| self.url(member))
            .collect::<Vec<_>>()
            .join(",")
    }

    /// `etcd` or `etcdctl` of this release.
    pub fn program(&self, name: &str) -> Agent {
        Agent::launched_by([self.programs.join(name)])
            .env("ETCDCTL_API", "3")
            .env("GOMAXPROCS", "2")
    }

    /// All that a member needs but a data directory.
    pub fn flags(&self, member: usize) -> String {
        let tls = self.setup.pki.as_ref().map(|pki| {
            let (cert, key) = pki.issue(&format!("m{member}"));
            format!(
                "--cert-file {cert} --key-file {key} --trusted-ca-file {} --client-cert-auth",
                pki.ca()
            )
        });
        let (peer, Member { host, initial, .. }) = (peer_url(member), &self.members[member]);
        format!(
            "--name m{member} --listen-peer-urls {peer} --initial-advertise-peer-urls {peer} {initial} \
             --listen-client-urls {url},{} --advertise-client-urls {url} {} {}",
            self.local(),
            tls.unwrap_or_default(),
            self.setup.flags.replace("{address}", &host.address),
            url = self.url(member),
        )
    }

    /// Starts a member. Later flags override earlier ones.
    pub fn launch(&mut self, member: usize, flags: &str) {
        let line = format!(
            "--data-dir {} {} {flags}",
            self.data.path(&format!("m{member}")),
            self.flags(member)
        );
        self.members[member].process = Some(
            self.members[member]
                .host
                .visit(|| self.program("etcd").spawn(&line)),
        );
    }

    pub fn running(&self) -> impl Iterator<Item = usize> {
        (0..self.members.len()).filter(|member| self.members[*member].process.is_some())
    }

    /// `etcdctl` against some members, from outside all of them. With TLS it is the user `root`.
    pub fn ctl_at(&self, endpoints: &str, line: &str) -> Ran {
        let tls = self.setup.pki.as_ref().map(|pki| {
            let (cert, key) = pki.issue("root");
            format!("--cacert {} --cert {cert} --key {key}", pki.ca())
        });
        let line = format!(
            "--endpoints {endpoints} --command-timeout 3s {} {line}",
            tls.unwrap_or_default()
        );
        self.lan.switch.visit(|| self.program("etcdctl").run(&line))
    }

    /// Repeats a command until etcd takes it: it refuses changes of membership in a peer's first seconds.
    #[track_caller]
    pub fn ctl(&self, member: usize, line: &str) -> String {
        let mut stdout = String::new();
        eventually(&format!("etcdctl {line}"), || {
            let ran = self.ctl_at(&self.url(member), line);
            stdout = ran.stdout;
            ran.code == 0
        });
        stdout
    }

    #[track_caller]
    pub fn wait_until_serving(&self, member: usize) {
        self.ctl(member, "get ready");
    }

    /// Waits until a member has stored all that a new cluster writes by itself, of which its version
    /// is the last.
    pub fn wait_until_idle(&self, member: usize) {
        let line = format!("--silent --max-time 3 {}/version", self.url(member));
        eventually("the cluster has its members' version", || {
            let ran = self
                .lan
                .switch
                .visit(|| Agent::launched_by(["curl"]).run(&line));
            let reply: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap_or_default();
            let minor = |key: &str| Some(reply[key].as_str()?.rsplit_once('.')?.0);
            minor("etcdcluster").is_some_and(|cluster| minor("etcdserver") == Some(cluster))
        });
        // etcd flushes its database some time after a write. This flushes it now.
        self.ctl(member, "defrag");
    }

    /// Waits until a member has noticed that it has no leader.
    pub fn wait_until_leaderless(&self, member: usize) {
        eventually("the member has no leader", || {
            let status = self.ctl_at(&self.url(member), "endpoint status -w json");
            status.has("\"version\"") && !status.has("\"leader\"")
        });
    }

    /// Waits until the members that answer agree on one of them as the leader, or all have none
    /// and are too few to elect one.
    pub fn wait_out_election(&self) {
        eventually("the election is over", || {
            let status = |member| {
                let ran = self.ctl_at(&self.url(member), "endpoint status -w json");
                let reply: serde_json::Value = serde_json::from_str(&ran.stdout).ok()?;
                let status = &reply[0]["Status"];
                Some((
                    status["header"]["member_id"].as_u64()?,
                    status["leader"].as_u64(),
                ))
            };
            let answers: Vec<_> = self.running().filter_map(status).collect();
            let agree_on = |leader| answers.iter().all(|(_, named)| *named == leader);
            answers.iter().any(|(id, _)| agree_on(Some(*id)))
                || (agree_on(None) && 2 * answers.len() <= self.members.len())
        });
    }

    /// A member's id in hex, as `asked` lists it.
    pub fn id(&self, asked: usize, member: usize) -> String {
        let list = self.ctl(asked, "member list");
        let line = list
            .lines()
            .find(|line| line.contains(&peer_url(member)))
            .unwrap_or_else(|| panic!("no m{member} in {list}"));
        line.split(',').next().unwrap().trim().into()
    }

    pub fn leader(&self) -> usize {
        let leads = |member: &usize| {
            self.ctl(*member, "endpoint status").split(", ").nth(4) == Some("true")
        };
        let mut leader = None;
        eventually("a leader", || {
            leader = self.running().find(leads);
            leader.is_some()
        });
        leader.unwrap()
    }

    /// Gives a new member a host, without telling the cluster.
    pub fn add_host(&mut self) -> usize {
        let host = self.lan.add_host(self.members.len());
        self.members.push(Member {
            host,
            process: None,
            initial: String::new(),
        });
        self.members.len() - 1
    }

    /// One attempt at `member add`, through `asked`.
    pub fn try_register(&mut self, asked: usize, member: usize, flags: &str) -> bool {
        let added = self.ctl_at(
            &self.url(asked),
            &format!(
                "member add m{member} --peer-urls {} {flags}",
                peer_url(member)
            ),
        );
        let peers = added
            .stdout
            .lines()
            .find_map(|line| line.strip_prefix("ETCD_INITIAL_CLUSTER="));
        self.members[member].initial = format!(
            "--initial-cluster-state existing --initial-cluster {}",
            peers.unwrap_or_default()
        );
        peers.is_some()
    }

    /// Registers a new member, and does not start it.
    pub fn register(&mut self, flags: &str) -> usize {
        let member = self.add_host();
        eventually("member add", || self.try_register(0, member, flags));
        member
    }

    /// Registers and starts a learner, and waits until it answers.
    pub fn add_learner(&mut self) -> usize {
        let learner = self.register("--learner");
        self.launch(learner, "");
        self.ctl(learner, "endpoint status");
        learner
    }

    pub fn kill(&mut self, member: usize) {
        self.members[member].process = None;
    }

    pub fn wipe(&mut self, member: usize) {
        self.kill(member);
        std::fs::remove_dir_all(self.data.path(&format!("m{member}"))).unwrap();
    }

    pub fn signal(&self, member: usize, signal: Signal) {
        self.members[member]
            .process
            .as_ref()
            .unwrap()
            .signal(signal);
    }

    /// Replaces a stopped member's data with a snapshot.
    pub fn restore(&mut self, member: usize, snapshot: &str) {
        self.wipe(member);
        let line = format!(
            "snapshot restore {snapshot} --name m{member} --data-dir {} --initial-advertise-peer-urls {} {}",
            self.data.path(&format!("m{member}")),
            peer_url(member),
            self.members[member].initial
        );
        self.program("etcdctl").run(&line).exits(0);
    }

    /// Grows the database by this many values of 1 MiB from a device, through `m0` and without TLS.
    /// Each zero byte becomes an x.
    pub fn fill(&self, mebibytes: usize, device: &str) {
        let (etcdctl, value) = (self.programs.join("etcdctl"), self.data.path("value"));
        let script = format!(
            "head -c 1040000 {device} | tr '\\0' x >{value}
             for key in $(seq {mebibytes}); do
               until {} --endpoints {} put filler/$$/$key <{value}; do sleep 1; done
             done",
            etcdctl.display(),
            self.url(0)
        );
        let shell = self.program("etcdctl").through(["sh", "-c", &script]);
        shell.spawn("").wait_up_to(10 * TIMEOUT).exits(0);
    }

    /// Calls the JSON gateway of a member without TLS, and says whether it agreed.
    pub fn post(&self, member: usize, path: &str, body: &str) -> bool {
        let address = (self.members[member].host.address.as_str(), 2379);
        let mut stream = TcpStream::connect(address).unwrap();
        stream.set_read_timeout(Some(TIMEOUT)).unwrap();
        let request = format!(
            "POST /v3/{path} HTTP/1.0\r\nContent-Length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.write_all(request.as_bytes()).unwrap();
        std::io::read_to_string(stream).is_ok_and(|reply| reply.contains(" 200 OK"))
    }

    /// Drops the packets that come to a member's host and match one of these `nft` expressions.
    pub fn block(&self, member: usize, matches: &[&str]) {
        let rules: String = matches
            .iter()
            .map(|rule| format!("; add rule ip cut in {rule} drop"))
            .collect();
        let chain = "add chain ip cut in { type filter hook input priority 0; }";
        self.members[member]
            .host
            .execute("nft", &format!("'add table ip cut; {chain}{rules}'"));
    }

    /// Drops a member's peer traffic. Clients still reach it.
    pub fn partition(&self, member: usize) {
        self.block(member, &["tcp dport 2380", "tcp sport 2380"]);
    }

    pub fn heal(&self, member: usize) {
        self.members[member]
            .host
            .execute("nft", "delete table ip cut");
    }

    /// Delays a member's fsyncs until the result is dropped. `when` is strace's: `1+` is always, `2+4` now and then.
    pub fn slow_disk(&self, member: usize, micros: u32, when: &str) -> Running {
        let pid = self.members[member].process.as_ref().unwrap().id();
        let inject = format!(
            "-e trace=fdatasync,fsync -e inject=fdatasync,fsync:delay_enter={micros}:when={when}"
        );
        let mut tracer =
            Agent::launched_by(["strace"]).spawn(&format!("-f -o /dev/null -p {pid} {inject}"));
        tracer.wait_for_log("attached");
        tracer
    }
}

fn peer_url(member: usize) -> String {
    format!("http://10.9.0.{}:2380", member + 1)
}
