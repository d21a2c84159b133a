//! What the shipped unit costs while it waits, beside a shell loop on the same host.

use std::time::Instant;

use testbed::{Aws, Boot, Cluster, Image, pause};

use crate::measure::{Target, header, row};

const CONFIG: &str = "units = ['web', 'db', 'late']\n\
                      [tcp.app]\naddress = '127.0.0.1:8080'\n\
                      [file.done]\npath = '/run/app/done'\n\
                      [etcd]\nendpoints = ['http://127.0.0.1:2379']\nsize = 3";
const LOOP: &str = "while sleep 1; do systemctl is-active -q web db late; \
                    true 2>/dev/null </dev/tcp/127.0.0.1/8080; test -e /run/app/done; \
                    /opt/etcd/etcdctl endpoint health --cluster 2>/dev/null; done";

/// Two units and etcd are ready. The third unit never finishes starting, the port stays closed, and
/// the file never appears.
pub fn for_ten_minutes() {
    let _cluster = Cluster::start(3);
    let (aws, image) = (Aws::start(), Image::new());
    image
        .with_etcd()
        .with_agent(&aws, CONFIG)
        .enabled("loop", &format!("[Service] | ExecStart=bash -c '{LOOP}'"));
    for unit in ["web", "db"] {
        image.enabled(unit, "[Service] | ExecStart=sleep infinity");
    }
    image.enabled(
        "late",
        "DefaultDependencies=no | [Service] | Type=oneshot | ExecStart=sleep infinity",
    );
    let boot = image.boot();
    pause(15.0);
    let seconds = || ["cfn-ready", "loop"].map(|unit| processor_seconds(&boot, unit));
    let (began, before) = (Instant::now(), seconds());
    let mut memory = vec![resident_mib(&boot, "cfn-ready")];
    for _ in 0..10 {
        pause(60.0);
        memory.push(resident_mib(&boot, "cfn-ready"));
    }
    // The first minute is left out, since threads and buffers are still being set up.
    let growth = memory[10] - memory[1];
    let (after, log) = (seconds(), boot.journal("cfn-ready"));
    assert!(
        ["etcd is ready", "refused", "does not exist"]
            .iter()
            .all(|words| log.contains(words))
            && !boot.agent_has_ended(),
        "{log}"
    );

    let [ours, peer] =
        [0, 1].map(|unit| 100.0 * (after[unit] - before[unit]) / began.elapsed().as_secs_f64());
    header();
    let peer = format!("a 1 s loop of systemctl and etcdctl: {peer:.2}%");
    row(
        "Share of a core",
        &format!("{ours:.2}%"),
        &peer,
        &Target::AtMost(0.5).judge(ours, "%"),
    );
    let by_minute: Vec<_> = memory.iter().map(|mib| format!("{mib:.2}")).collect();
    let peak = Target::AtMost(12.0).judge(memory.into_iter().fold(0.0, f64::max), " MiB");
    let result = format!(
        "{peak}; {}",
        Target::AtMost(0.5).judge(growth, " MiB of growth")
    );
    row(
        "RSS in MiB, by the minute",
        &by_minute.join(" "),
        "",
        &result,
    );
}

/// Of everything that the unit has run.
pub fn processor_seconds(boot: &Boot<'_>, unit: &str) -> f64 {
    let micros = boot.shell(&format!(
        "sed -n 's/^usage_usec //p' /sys/fs/cgroup/system.slice/{unit}.service/cpu.stat"
    ));
    micros.parse::<f64>().unwrap() / 1e6
}

pub fn resident_mib(boot: &Boot<'_>, unit: &str) -> f64 {
    let line = boot.shell(&format!(
        "grep VmRSS /proc/{}/status",
        boot.property(unit, "MainPID")
    ));
    line.split_whitespace()
        .nth(1)
        .unwrap()
        .parse::<f64>()
        .unwrap()
        / 1024.0
}
