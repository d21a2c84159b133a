//! Saving a large database in S3, beside etcdctl and the aws CLI.

use testbed::s3::{BUCKET, S3Server};
use testbed::{Cluster, EtcdSetup, Scratch, tool};

use crate::measure::{Contender, Target, header, race, row};

pub fn to_s3() {
    let setup = EtcdSetup {
        // The log is kept short, since etcd holds it in memory.
        flags: "--quota-backend-bytes 4000000000 --snapshot-count 100",
        ..EtcdSetup::default()
    };
    let cluster = Cluster::start_with(1, setup);
    let (s3, files) = (S3Server::start(), Scratch::new());
    let ours = || {
        let line = format!(
            "snapshot --config /dev/null --etcd {} --store s3://{BUCKET}/ours --state-dir {}",
            cluster.local(),
            files.path("state")
        );
        Contender::new(s3.agent(), line)
    };
    let script = format!(
        "-c '{etcdctl} snapshot save {file} && {aws} s3 cp {file} s3://{BUCKET}/peer/{{run}}.db'",
        etcdctl = cluster.programs.join("etcdctl").display(),
        aws = tool("awscli/bin/aws").display(),
        file = files.path("snapshot.db"),
    );
    let peer = Contender::new(s3.agent().through(["sh"]), script);

    cluster.fill(200, "/dev/urandom");
    let small = ours().peak_mib();
    cluster.fill(1024 - 200, "/dev/urandom");
    let [cost, peer] = race(5, [ours(), peer]);
    cluster.fill(1024, "/dev/urandom");
    let large = ours().peak_mib();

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
