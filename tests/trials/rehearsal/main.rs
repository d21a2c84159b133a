//! `make rehearse`: rolls real etcd clusters as AWS would, with cfn-ready and without, while a client writes.

mod disasters;
mod scenarios;

use std::time::Duration;

use scenarios::{Outcome, SCENARIOS, Scenario};
use testbed::scaling::{Ending, Tooling};

const MAX_GAP: Duration = Duration::from_millis(500);
/// etcd's election timeout is at most 2 s, and a vote may be split once.
const MAX_ELECTION: Duration = Duration::from_millis(4500);
/// The timeout of `leave` where the hooks run out, less what it takes to notice a termination.
const HOOK_TIME: Duration = Duration::from_secs(19);

fn main() {
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    let is_wanted = |name: &str| wanted.iter().all(|word| name.contains(word.as_str()));
    let scenarios: Vec<_> = SCENARIOS
        .iter()
        .filter(|(name, _)| is_wanted(name))
        .collect();
    assert!(!scenarios.is_empty(), "no scenario is called {wanted:?}");

    println!(
        "| Scenario | With | Ends | Takes | Clusters | Stops that took quorum | Longest gap | Writes lost |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    let mut misses = Vec::new();
    for &(name, scenario) in scenarios {
        let play = |tooling| std::thread::spawn(move || scenario.play(tooling));
        // The script has no snapshots, so it has no answer to a disaster.
        let usual = (!matches!(scenario, Scenario::Disaster(_))).then(|| play(Tooling::Usual));
        let ours = play(Tooling::CfnReady).join().unwrap();
        println!("| {name} | cfn-ready | {} |", cells(&ours));
        if let Some(usual) = usual {
            println!("| {name} | script | {} |", cells(&usual.join().unwrap()));
        }
        if let Some(miss) = miss(scenario, &ours) {
            eprintln!("{}", ours.logs);
            misses.push(format!("{name}: {miss}"));
        }
    }
    assert!(
        misses.is_empty(),
        "cfn-ready missed its target: {misses:#?}"
    );
}

/// The first way in which an outcome falls short of the target.
fn miss(scenario: Scenario, outcome: &Outcome) -> Option<&'static str> {
    let expected = match scenario {
        Scenario::BrokenImage | Scenario::HooksRunOut => Ending::RolledBack,
        _ => Ending::Complete,
    };
    if outcome.ending != expected {
        return Some("the stack ended otherwise than it should");
    }
    let writes = outcome.writes.as_ref()?;
    let gap = if outcome.killed_leader {
        MAX_ELECTION
    } else {
        MAX_GAP
    };
    let is_kept_until = |time| writes.first_lost.is_none_or(|lost| lost >= time);
    let recovered = match scenario {
        Scenario::Disaster(disaster) => {
            Some((disaster.generations(), outcome.began - disaster.may_lose()))
        }
        // Each member saves a snapshot as its hook runs out, and the cluster takes writes until it stops.
        Scenario::HooksRunOut => Some((2, outcome.began + HOOK_TIME)),
        _ => None,
    };
    if let Some((generations, kept_until)) = recovered {
        return match () {
            () if writes.clusters_overlap || writes.clusters != generations => {
                Some("a second cluster took writes")
            }
            () if !is_kept_until(kept_until) => {
                Some("writes were lost that a snapshot could have kept")
            }
            () if !outcome.ends_whole || !writes.ends_writable => {
                Some("the cluster did not come back")
            }
            () => None,
        };
    }
    match () {
        () if writes.clusters != 1 => Some("a second cluster took writes"),
        () if writes.lost > 0 => Some("writes were lost"),
        () if outcome.stops_that_took_quorum > 0 => Some("a stop took the quorum"),
        () if !outcome.ends_whole => Some("the voters are not the group's instances"),
        () if writes.max_gap > gap => Some("writes stood still for too long"),
        () => None,
    }
}

fn cells(outcome: &Outcome) -> String {
    let ending = match outcome.ending {
        Ending::Complete => "complete",
        Ending::RolledBack => "rolled back",
        Ending::Failed => "failed",
    };
    let start = format!("{ending} | {} s", outcome.duration.as_secs());
    let Some(writes) = &outcome.writes else {
        return format!("{start} | | | |");
    };
    let gap = match (writes.ends_writable, outcome.killed_leader) {
        (false, _) => "for good".into(),
        (true, false) => format!("{:.2} s", writes.max_gap.as_secs_f64()),
        (true, true) => format!("{:.2} s, leader killed", writes.max_gap.as_secs_f64()),
    };
    format!(
        "{start} | {} | {} | {gap} | {} of {}",
        writes.clusters, outcome.stops_that_took_quorum, writes.lost, writes.acknowledged
    )
}
