//! Network namespaces: one for each test, and one for each host of a cluster.

use std::cell::OnceCell;
use std::fs::File;
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::process::Command;

use nix::sched::{CloneFlags, setns, unshare};

use super::{output, words};

/// Moves this thread, and all that it starts, into a network of its own. Only root may; returns whether it did.
pub fn isolate() -> bool {
    ISOLATED.with(|isolated| {
        *isolated.get_or_init(|| {
            unshare(CloneFlags::CLONE_NEWNET)
                .map(|()| ip("link set lo up"))
                .is_ok()
        })
    })
}

thread_local!(static ISOLATED: OnceCell<bool> = const { OnceCell::new() });

pub fn require_isolation() {
    assert!(
        isolate(),
        "this needs root, for its namespaces: run `make test`"
    );
}

/// A port on which nothing listens.
pub fn closed_port() -> u16 {
    isolate();
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

fn ip(line: &str) {
    output(Command::new("ip").args(words(line)));
}

pub struct Host {
    namespace: File,
    pub address: String,
}

impl Host {
    fn new(address: String) -> Host {
        let create = || {
            require_isolation();
            File::open("/proc/thread-self/ns/net").unwrap()
        };
        Host {
            namespace: std::thread::spawn(create).join().unwrap(),
            address,
        }
    }

    /// From now on, what this thread starts runs on this host.
    pub fn move_in(&self) {
        ISOLATED.with(|isolated| isolated.set(true).ok());
        setns(&self.namespace, CloneFlags::CLONE_NEWNET).unwrap();
    }

    pub fn visit<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        let visitor = || {
            self.move_in();
            work()
        };
        std::thread::scope(|scope| {
            scope
                .spawn(visitor)
                .join()
                .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    pub fn execute(&self, program: &str, line: &str) {
        self.visit(|| output(Command::new(program).args(words(line))));
    }
}

/// Hosts on one switch, which is itself the host `10.9.0.254`.
pub struct Lan {
    pub switch: Host,
}

impl Lan {
    pub fn new() -> Lan {
        let switch = Host::new("10.9.0.254".into());
        for line in [
            "link add switch type bridge",
            "addr add 10.9.0.254/24 dev switch",
            "link set switch up",
        ] {
            switch.execute("ip", line);
        }
        Lan { switch }
    }

    pub fn add_host(&self, number: usize) -> Host {
        let host = Host::new(format!("10.9.0.{}", number + 1));
        let namespace = format!(
            "/proc/{}/fd/{}",
            std::process::id(),
            host.namespace.as_raw_fd()
        );
        self.switch.execute(
            "ip",
            &format!(
                "link add port{number} master switch up type veth peer name eth0 netns {namespace}"
            ),
        );
        host.execute("ip", &format!("addr add {}/24 dev eth0", host.address));
        host.execute("ip", "link set eth0 up");
        host
    }
}
