//! Saving a large database in S3, beside etcdctl and the aws CLI.

use testbed::s3::{BUCKET, S3Server};
use testbed::{Cluster, EtcdSetup, Scratch, tool};

use crate::measure::{Contender, Cost, Target, header, median, row};

const ROUNDS: usize = 5;

pub fn to_s3() {
    let setup = EtcdSetup {
        // The log is kept short, since etcd holds it in memory.
        flags: "--quota-backend-bytes 4000000000 --snapshot-count 100",
        ..EtcdSetup::default()
    };
    let cluster = Cluster::start_with(1, setup);
    // Each run has a new server, since all files are in memory.
    let ours = || {
        let (s3, files) = (S3Server::start(), Scratch::new());
        let line = format!(
            "snapshot --config /dev/null --etcd {} --store s3://{BUCKET} --state-dir {}",
            cluster.local(),
            files.path("")
        );
        Contender::new(s3.agent(), line).once()
    };
    let peer = || {
        let (s3, files) = (S3Server::start(), Scratch::new());
        let script = format!(
            "-c '{etcdctl} snapshot save {file} && {aws} s3 cp {file} s3://{BUCKET}'",
            etcdctl = cluster.programs.join("etcdctl").display(),
            aws = tool("awscli/bin/aws").display(),
            file = files.path("snapshot.db"),
        );
        Contender::new(s3.agent().through(["sh"]), script).once()
    };

    cluster.fill(200, "/dev/urandom");
    let small = summary(&[(); ROUNDS].map(|()| ours())).peak_mib;
    cluster.fill(1024 - 200, "/dev/urandom");
    let (costs, peers): (Vec<_>, Vec<_>) = (0..ROUNDS).map(|_| (ours(), peer())).unzip();
    let (cost, peer) = (summary(&costs), summary(&peers));
    cluster.fill(1024, "/dev/urandom");
    let large = summary(&[(); ROUNDS].map(|()| ours())).peak_mib;

    header();
    let speed = Target::AtLeast(1.5).judge(peer.milliseconds / cost.milliseconds, " times as fast");
    let memory = Target::AtMost(64.0).judge(cost.peak_mib, " MiB");
    let result = format!("{speed}; {memory}");
    row("1 GiB", &cost.to_string(), &peer.to_string(), &result);
    row(
        "Memory at 200 MiB, and at 2 GiB",
        &format!("{small:.1} MiB, {large:.1} MiB"),
        "",
        &Target::AtMost(1.1).judge(large / small, " times"),
    );
}

/// The median time and the highest peak.
fn summary(costs: &[Cost]) -> Cost {
    Cost {
        milliseconds: median(costs.iter().map(|cost| cost.milliseconds)),
        peak_mib: costs.iter().map(|cost| cost.peak_mib).fold(0.0, f64::max),
    }
}
