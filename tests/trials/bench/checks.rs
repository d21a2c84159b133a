//! What one `check` costs: on etcd beside etcdctl, and as the number of checks grows.

use nix::sys::signal::Signal;

use crate::measure::{Contender, Cost, Target, header, race, row};
use crate::world::{Agent, Cluster, Image, Reply, Server, eventually};

const CHECK: &str = "check --config /dev/null";

pub fn etcd() {
    let cluster = Cluster::start(3);
    let ours = |flags| Contender::new(Agent::new(), format!("{CHECK} --etcd {} {flags}", cluster.local()));
    let line = format!("--endpoints {} endpoint health --cluster", cluster.local());
    let peer = |code| Contender { code, ..Contender::new(cluster.program("etcdctl"), &line) };
    let show = |what, [ours, peer]: [Cost; 2]| {
        let result = Target::AtLeast(2.0).judge(peer.milliseconds / ours.milliseconds, " times faster");
        row(what, &ours.to_string(), &format!("etcdctl: {peer}"), &result);
    };
    header();
    show("`check --etcd`, healthy", race(51, [ours(""), peer(0)]));
    cluster.signal(2, Signal::SIGSTOP);
    eventually("a leader among the others", || cluster.ctl_at(&cluster.url(0), "put a b").code == 0);
    show("One member frozen", race(5, [ours(""), peer(1)]));
    show("The same at level `spare`", race(5, [Contender { code: 1, ..ours("--etcd-require spare") }, peer(1)]));
}

pub fn scale() {
    header();
    let image = Image::new();
    image.unit(
        "app@.service",
        "DefaultDependencies=no | [Service] | Type=oneshot | RemainAfterExit=yes | ExecStart=true",
    );
    let boot = image.boot();
    let list = |count: usize, prefix: &str| (0..count).map(|number| format!(" {prefix}{number}")).collect::<String>();
    let [few, many] = [100, 1000].map(|count| {
        boot.shell(&format!("systemctl start {}", list(count, "app@")));
        race(
            7,
            [
                Contender::new(boot.agent(), format!("{CHECK} {}", list(count, "--unit app@"))),
                Contender::new(boot.agent(), format!("{CHECK} --unit 'app@*'")),
                Contender::new(boot.program(&["systemctl"]), format!("is-active {}", list(count, "app@"))),
            ],
        )
    });
    growth(["100 units by name", "1,000 units by name"], [&few[0], &many[0]], "systemctl", [&few[2], &many[2]]);
    growth(["100 units by glob", "1,000 units by glob"], [&few[1], &many[1]], "systemctl", [&few[2], &many[2]]);

    let server = Server::start(|_| Reply::text(200, "ok"));
    let [few, many] = [10, 100].map(|count| {
        let ours = format!("{CHECK} {}", list(count, &format!("--http {}/", server.url())));
        let peer = format!("--fail --parallel --parallel-immediate {}", list(count, &format!("{}/", server.url())));
        race(21, [Contender::new(Agent::new(), ours), Contender::new(Agent::launched_by(["curl"]), peer)])
    });
    growth(["10 HTTP checks", "100 HTTP checks"], [&few[0], &many[0]], "curl", [&few[1], &many[1]]);
}

fn growth(what: [&str; 2], [few, many]: [&Cost; 2], peer: &str, peers: [&Cost; 2]) {
    let time = Target::AtMost(10.0).judge(many.milliseconds / few.milliseconds, " times the time");
    let memory = Target::AtMost(10.0).judge(many.peak_mib / few.peak_mib, " times the memory");
    row(what[0], &few.to_string(), &format!("{peer}: {}", peers[0]), "");
    row(what[1], &many.to_string(), &format!("{peer}: {}", peers[1]), &format!("{time}; {memory}"));
}
