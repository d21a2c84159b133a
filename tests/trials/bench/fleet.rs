//! Many agents that finish together, against an API that throttles.

use std::time::Duration;

use testbed::fleet::{Fleet, RATE, launch, simulate};

pub fn through_throttling() {
    println!("The API admits {RATE} signals a second.\n");
    println!(
        "| Agents | Delivered by the default deadline | Requests a signal | The last one after |\n|---|---|---|---|"
    );
    for agents in [100, 1000, 10_000] {
        let worst = |fleet: &Fleet| (fleet.delivered, Duration::MAX - fleet.last);
        show(
            &format!("{agents}, simulated"),
            (0..20)
                .map(|seed| simulate(agents, seed))
                .min_by_key(worst)
                .unwrap(),
        );
    }
    show("100 real processes", launch(100));
}

fn show(
    agents: &str,
    Fleet {
        delivered,
        requests,
        last,
    }: Fleet,
) {
    println!(
        "| {agents} | {delivered} | {:.1} | {:.0} s |",
        requests as f64 / delivered as f64,
        last.as_secs_f64()
    );
}
