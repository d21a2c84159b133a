//! What `leave` costs while it waits for its notice, and how soon a freed lock has its next holder.

use std::time::Instant;

use testbed::departing::{Instances, TERMINATE_HOOK};
use testbed::{Aws, Cluster, Image, Reply, Server, eventually, pause};

use crate::measure::{Target, header, median, row};
use crate::waiting::{processor_seconds, resident_mib};

const UNIT: &str = "cfn-ready-leave";
const HANDOVERS: usize = 20;

/// `CFN_READY_MINUTES` shortens it. A server that only counts requests stands where etcd would.
pub fn until_the_notice() {
    let minutes = std::env::var("CFN_READY_MINUTES").map_or(10, |text| text.parse().unwrap());
    let (aws, etcd, image) = (Aws::start(), Server::start(|_| Reply::Drop), Image::new());
    aws.state().lifecycle_state = Some("InService".into());
    let config = format!(
        "[etcd]\nendpoints = ['{}']\n[leave]\nlifecycle-hook = '{TERMINATE_HOOK}'",
        etcd.url()
    );
    let poll = "while sleep 5; do cfn-ready --version; done >/dev/null";
    image
        .with_agent(&aws, &config)
        .link("/etc/systemd/system/cfn-ready.service", "/dev/null")
        .enable(UNIT)
        .enabled("loop", &format!("[Service] | ExecStart=sh -c '{poll}'"));
    let boot = image.boot();
    pause(15.0);
    let seconds = || [UNIT, "loop"].map(|unit| processor_seconds(&boot, unit));
    let (began, before) = (Instant::now(), seconds());
    let mut memory = vec![resident_mib(&boot, UNIT)];
    for _ in 0..minutes {
        pause(60.0);
        memory.push(resident_mib(&boot, UNIT));
    }
    let (after, took, contacts) = (seconds(), began.elapsed(), etcd.requests().len());
    aws.terminate();
    eventually("it asks etcd after the notice", || {
        !etcd.requests().is_empty()
    });

    let [ours, peer] = [0, 1].map(|unit| 100.0 * (after[unit] - before[unit]) / took.as_secs_f64());
    header();
    row(
        "Share of a core",
        &format!("{ours:.3}%"),
        &format!("a shell loop that starts one program every 5 s: {peer:.3}%"),
        &Target::AtMost(0.05).judge(ours, "%"),
    );
    let by_minute: Vec<_> = memory.iter().map(|mib| format!("{mib:.2}")).collect();
    let peak = Target::AtMost(6.0).judge(memory.into_iter().fold(0.0, f64::max), " MiB");
    row("RSS in MiB, by the minute", &by_minute.join(" "), "", &peak);
    let none = Target::AtMost(0.0).judge(contacts as f64, "");
    row(
        "Requests to etcd before the notice",
        &contacts.to_string(),
        "",
        &none,
    );
}

/// From the start of the holder's `unlock` to the end of the waiter's `lock`.
pub fn handover() {
    let group = Instances::of(Cluster::start(3));
    group.spawn(0, "lock", "").wait().exits(0);
    let pass_on = |turn: usize| {
        let mut waiter = group.spawn((turn + 1) % 3, "lock", "");
        waiter.wait_for_log("has held the lock");
        // The waiter is met at each point of its pause.
        pause(turn as f64 / HANDOVERS as f64 / 2.0);
        let began = Instant::now();
        group.spawn(turn % 3, "unlock", "").wait().exits(0);
        waiter.wait().exits(0);
        began.elapsed().as_secs_f64()
    };
    let times: Vec<_> = (0..HANDOVERS).map(pass_on).collect();
    let worst = times.iter().copied().fold(0.0, f64::max);
    header();
    row(
        "From `unlock` to the next holder, with no window",
        &format!("median {:.2} s, worst {worst:.2} s", median(times)),
        "",
        &Target::AtMost(2.0).judge(worst, " s"),
    );
}
