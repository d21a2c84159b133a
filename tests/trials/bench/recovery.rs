//! From an order to the first write, beside a download, a restore and a start by hand.

use std::time::Instant;

use serde_json::json;
use testbed::s3::{BUCKET, S3Server, S3Setup};
use testbed::scaling::{LaunchTemplate, ScalingGroup, StoreSetup, Tooling};
use testbed::{Agent, Cluster, EtcdSetup, Scratch, eventually, tool};

use crate::measure::{Target, header, median, row};

const ROUNDS: usize = 3;

pub fn from_s3() {
    let files = Scratch::new();
    let snapshot = files.path("snapshot.db");
    let setup = EtcdSetup {
        release: Some("3.5"),
        flags: "--snapshot-count 100",
        ..EtcdSetup::default()
    };
    let cluster = Cluster::start_with(1, setup);
    cluster.fill(1024, "/dev/urandom");
    let save = format!("--endpoints {} snapshot save {snapshot}", cluster.url(0));
    cluster.program("etcdctl").run(&save).exits(0);
    drop(cluster);

    let mut group = ScalingGroup::new(LaunchTemplate::new(Tooling::Manual, 1));
    group.lan.switch.move_in();
    let s3 = S3Server::start_with(S3Setup {
        host: &group.lan.switch.address,
        ..S3Setup::default()
    });
    group.template.release = Some("3.5");
    group.template.store = Some(StoreSetup {
        variables: s3.variables().into(),
        ..StoreSetup::at(format!("s3://{BUCKET}"))
    });
    group.launch();
    for line in [format!("join --restore-from {snapshot}"), "snapshot".into()] {
        let running = group.instances[0].spawn(&line);
        group.wait_for(running).exits(0);
    }
    drop(files);
    let key = s3
        .keys()
        .into_iter()
        .find(|key| key.ends_with(".db"))
        .unwrap();

    group.template.size = 3;
    let rounds = [(); ROUNDS].map(|()| {
        for number in group.active() {
            group.kill(number);
            std::fs::remove_dir_all(group.instances[number].aws.disk.path("data")).unwrap();
        }
        let peer = by_hand(&s3, &key);
        let (first_write, whole) = by_order(&mut group);
        [first_write, peer, whole]
    });
    let [first_write, peer, whole] = [0, 1, 2].map(|at| median(rounds.map(|round| round[at])));

    header();
    let seconds = |seconds| format!("{seconds:.1} s");
    let ratio = Target::AtMost(1.5).judge(first_write / peer, " times as long");
    row(
        "1 GiB, until the first write",
        &seconds(first_write),
        &seconds(peer),
        &ratio,
    );
    row("Until three voters", &seconds(whole), "", "");
}

/// The seconds from the start of `recover --confirm` to the first write, and to three voters.
fn by_order(group: &mut ScalingGroup) -> (f64, f64) {
    let first = group.instances.len();
    for _ in 0..3 {
        let number = group.launch();
        group.instances[number].start_join();
    }
    let plan = group.recover_until("--confirm");
    let began = Instant::now();
    group.confirm(&plan).exits(0);
    let write = json!({"key": "AA=="});
    group.run_until("a write", |group| {
        group.call(first, "kv/put", &write).is_some()
    });
    let first_write = began.elapsed().as_secs_f64();
    group.run_until_whole();
    (first_write, began.elapsed().as_secs_f64())
}

fn by_hand(s3: &S3Server, key: &str) -> f64 {
    let (files, began) = (Scratch::new(), Instant::now());
    let program = |name: &str| Agent::launched_by([tool(&format!("etcd-3.5/usr/bin/{name}"))]);
    let (file, data) = (files.path("snapshot.db"), files.path("data"));
    let download = s3.agent().through([tool("awscli/bin/aws")]);
    download
        .run(&format!("s3 cp s3://{BUCKET}/{key} {file}"))
        .exits(0);
    let raised = "--bump-revision 1000000000 --mark-compacted";
    let restore = format!("snapshot restore {file} --data-dir {data} {raised}");
    program("etcdutl").run(&restore).exits(0);
    let _etcd = program("etcd").spawn(&format!("--data-dir {data}"));
    eventually("a write", || {
        let put = "--dial-timeout 200ms --command-timeout 200ms put key value";
        program("etcdctl").run(put).code == 0
    });
    began.elapsed().as_secs_f64()
}
