//! What one `check` costs: on etcd beside etcdctl, and as the number of checks grows.

use nix::sys::signal::Signal;
use testbed::{Agent, Cluster, Image, Reply, Server, eventually};

use crate::measure::{Contender, Cost, Target, header, race, row};

const CHECK: &str = "check --config /dev/null";

pub fn etcd() {
    let cluster = Cluster::start(3);
    let ours = |flags| {
        Contender::new(
            Agent::new(),
            format!("{CHECK} --etcd {} {flags}", cluster.local()),
        )
    };
    let line = format!("--endpoints {} endpoint health --cluster", cluster.local());
    let peer = |code| Contender {
        code,
        ..Contender::new(cluster.program("etcdctl"), &line)
    };
    let show = |what, target, [ours, peer]: [Cost; 2]| {
        let result =
            Target::AtLeast(target).judge(peer.milliseconds / ours.milliseconds, " times faster");
        row(
            what,
            &ours.to_string(),
            &format!("etcdctl: {peer}"),
            &result,
        );
    };
    header();
    show(
        "`check --etcd`, healthy",
        2.0,
        race(101, [ours(""), peer(0)]),
    );
    cluster.signal(2, Signal::SIGSTOP);
    eventually("a leader among the others", || {
        cluster.ctl_at(&cluster.url(0), "put a b").code == 0
    });
    show("One member frozen", 2.0, race(5, [ours(""), peer(1)]));
    show(
        "The same at level `spare`",
        2.0,
        race(
            5,
            [
                Contender {
                    code: 1,
                    ..ours("--etcd-require spare")
                },
                peer(1),
            ],
        ),
    );
}

fn list(count: usize, prefix: &str) -> String {
    (0..count)
        .map(|number| format!(" {prefix}{number}"))
        .collect()
}

/// A thousand units of each kind that is healthy, on a host of their own, beside `systemctl is-active`.
pub fn healthy_units() {
    header();
    // `is-active` exits 3 for a oneshot that has finished and does not remain active.
    for (what, service, peer_code) in [
        ("1,000 running services", "ExecStart=sleep infinity", 0),
        (
            "1,000 finished oneshots with `RemainAfterExit=yes`",
            "Type=oneshot | RemainAfterExit=yes | ExecStart=true",
            0,
        ),
        (
            "1,000 finished oneshots without it",
            "Type=oneshot | ExecStart=true",
            3,
        ),
    ] {
        let (image, names) = (Image::new(), list(1000, "app@"));
        // The target keeps systemd from forgetting the oneshots, as `multi-user.target` does for enabled ones.
        let members: String = names
            .split_whitespace()
            .map(|name| format!("{name}.service "))
            .collect();
        image
            .unit(
                "app@.service",
                &format!("DefaultDependencies=no | [Service] | {service}"),
            )
            .unit("apps.target", &format!("Wants={members} | After={members}"));
        let boot = image.boot();
        boot.shell("systemctl start apps.target");
        let [ours, peer] = race(
            15,
            [
                Contender::new(
                    boot.agent(),
                    format!("{CHECK} {}", list(1000, "--unit app@")),
                ),
                Contender {
                    code: peer_code,
                    ..Contender::new(boot.program(&["systemctl"]), format!("is-active {names}"))
                },
            ],
        );
        let result =
            Target::AtMost(2.0).judge(ours.milliseconds / peer.milliseconds, " times as long");
        row(
            what,
            &ours.to_string(),
            &format!("`systemctl is-active`: {peer}"),
            &result,
        );
    }
}

/// The small and the large case take turns, since a machine's speed drifts.
pub fn scale() {
    header();
    let hosts = [100, 1000].map(|count| (count, Image::new()));
    let boots = hosts.each_ref().map(|(count, image)| {
        let app = "DefaultDependencies=no | [Service] | Type=oneshot | RemainAfterExit=yes | ExecStart=true";
        let boot = image.unit("app@.service", app).boot();
        boot.shell(&format!("systemctl start {}", list(*count, "app@")));
        (*count, boot)
    });
    let [[a, b, c], [d, e, f]] = boots.each_ref().map(|(count, boot)| {
        [
            Contender::new(
                boot.agent(),
                format!("{CHECK} {}", list(*count, "--unit app@")),
            ),
            Contender::new(boot.agent(), format!("{CHECK} --unit 'app@*'")),
            Contender::new(
                boot.program(&["systemctl"]),
                format!("is-active {}", list(*count, "app@")),
            ),
        ]
    });
    let costs = race(15, [a, b, c, d, e, f]);
    let (few, many) = costs.split_at(3);
    growth(
        ["100 units by name", "1,000 units by name"],
        [&few[0], &many[0]],
        "systemctl",
        [&few[2], &many[2]],
    );
    growth(
        ["100 units by glob", "1,000 units by glob"],
        [&few[1], &many[1]],
        "systemctl",
        [&few[2], &many[2]],
    );

    let server = Server::start(|_| Reply::text(200, "ok"));
    let url = server.url();
    let ours = |count| {
        Contender::new(
            Agent::new(),
            format!("{CHECK} {}", list(count, &format!("--http {url}/"))),
        )
    };
    let curl = |count| {
        let line = format!(
            "--fail --parallel --parallel-immediate {}",
            list(count, &format!("{url}/"))
        );
        Contender::new(Agent::launched_by(["curl"]), line)
    };
    let [few, many, curl_few, curl_many] = race(21, [ours(10), ours(100), curl(10), curl(100)]);
    growth(
        ["10 HTTP checks", "100 HTTP checks"],
        [&few, &many],
        "curl",
        [&curl_few, &curl_many],
    );
}

fn growth(what: [&str; 2], [few, many]: [&Cost; 2], peer: &str, peers: [&Cost; 2]) {
    let time = Target::AtMost(10.0).judge(many.milliseconds / few.milliseconds, " times the time");
    let memory = Target::AtMost(10.0).judge(many.peak_mib / few.peak_mib, " times the memory");
    row(
        what[0],
        &few.to_string(),
        &format!("{peer}: {}", peers[0]),
        "",
    );
    row(
        what[1],
        &many.to_string(),
        &format!("{peer}: {}", peers[1]),
        &format!("{time}; {memory}"),
    );
}
