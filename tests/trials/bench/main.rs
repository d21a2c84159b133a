//! `make bench`: the static binary beside its peers, in one run. Arguments choose among the parts.

mod checks;
mod fleet;
mod latency;
mod leaving;
mod measure;
mod recovery;
mod signal;
mod snapshot;
mod templates;
mod waiting;

use std::process::Command;

use measure::{MIB, Target, header, row};

const PARTS: [(&str, fn()); 14] = [
    ("size", size),
    ("signal", signal::whole_process),
    ("latency", signal::after_a_unit_turns_active),
    ("appearing", latency::after_a_file_or_a_port_appears),
    ("etcd", checks::etcd),
    ("units", checks::healthy_units),
    ("scale", checks::scale),
    ("fleet", fleet::through_throttling),
    ("handover", leaving::handover),
    ("leave", leaving::until_the_notice),
    ("snapshot", snapshot::to_s3),
    ("recovery", recovery::from_s3),
    ("templates", templates::beside_cfn_lint),
    ("waiting", waiting::for_ten_minutes),
];

fn main() {
    let (wanted, names): (Vec<_>, _) = (
        std::env::args().skip(1).collect(),
        PARTS.map(|(name, _)| name),
    );
    assert!(
        wanted.iter().all(|word| names.contains(&word.as_str())),
        "the parts are {names:?}"
    );
    let processors = std::fs::read_to_string("/proc/cpuinfo").unwrap();
    let model = processors
        .lines()
        .find_map(|line| line.strip_prefix("model name\t: "))
        .unwrap_or("unknown");
    println!(
        "{} cores: {model}",
        std::thread::available_parallelism().unwrap()
    );
    for (name, part) in PARTS
        .into_iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|word| word == name))
    {
        println!("\n## {name}\n");
        // A thread has a network of its own.
        std::thread::spawn(part).join().unwrap();
    }
}

fn size() {
    let packed = Command::new("xz")
        .arg("-9c")
        .arg(testbed::binary())
        .output()
        .unwrap();
    assert!(packed.status.success());
    header();
    for (what, bytes, budget) in [
        (
            "Binary",
            testbed::binary().metadata().unwrap().len() as f64,
            9.0,
        ),
        ("As xz", packed.stdout.len() as f64, 3.5),
    ] {
        row(
            what,
            &format!("{:.2} MiB", bytes / MIB),
            "",
            &Target::AtMost(budget).judge(bytes / MIB, " MiB"),
        );
    }
}
