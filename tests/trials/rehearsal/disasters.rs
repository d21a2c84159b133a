//! The rows of the rehearsal in which the cluster loses its quorum.

use std::time::{Duration, Instant};

use testbed::scaling::{LaunchTemplate, Stack};

#[derive(Clone, Copy, PartialEq)]
pub enum Disaster {
    ScaledTo0,
    CreatedAgain,
    TwoDie,
    OneOfTwoDies,
    AllDie,
    TwoCutOff,
}

impl Disaster {
    pub fn adjust(self, template: &mut LaunchTemplate) {
        match self {
            Disaster::OneOfTwoDies => (template.size, template.level) = (1, "all"),
            Disaster::TwoCutOff => {
                template.store.as_mut().unwrap().join_settings = "recover = 'always'".into()
            }
            _ => {}
        }
    }

    /// How many clusters take writes, one after the other.
    pub fn generations(self) -> usize {
        if self == Disaster::TwoCutOff { 1 } else { 2 }
    }

    /// How long before the disaster a write may have been acknowledged, and still be lost.
    pub fn may_lose(self) -> Duration {
        match self {
            // A survivor may not have heard that the last writes were committed.
            Disaster::TwoDie | Disaster::OneOfTwoDies => Duration::from_millis(500),
            // The model's timer fires every 15 s, and saves nothing if the newest snapshot is younger.
            Disaster::AllDie => Duration::from_secs(31),
            _ => Duration::ZERO,
        }
    }

    /// Returns when it struck, once the cluster is whole again.
    pub fn strike(self, stack: &mut Stack) -> Instant {
        // Long enough for a scheduled snapshot, and for writes after it.
        stack.group.run_for(Duration::from_secs(15), |_| false);
        if self == Disaster::OneOfTwoDies {
            stack.group.launch();
            stack.group.run_until_whole();
        }
        let (began, group) = (Instant::now(), &mut stack.group);
        let needs_person = !matches!(self, Disaster::ScaledTo0 | Disaster::CreatedAgain);
        let _person = needs_person.then(|| group.spawn_person(0));
        match self {
            Disaster::ScaledTo0 | Disaster::CreatedAgain => {
                stack.scale_in(0);
                assert!(stack.settle(testbed::TIMEOUT));
                stack.group.desired = 3;
                if self == Disaster::CreatedAgain {
                    stack.group.status = "CREATE_IN_PROGRESS";
                }
            }
            Disaster::OneOfTwoDies => group.kill(0),
            Disaster::TwoDie => (0..2).for_each(|number| group.kill(number)),
            Disaster::AllDie => (0..3).for_each(|number| group.kill(number)),
            Disaster::TwoCutOff => {
                group.kill(0);
                for state in ["down", "up"] {
                    let line = format!("link set eth0 {state}");
                    (1..3).for_each(|number| group.instances[number].host.execute("ip", &line));
                    group.run_for(Duration::from_secs(45), |_| state == "up");
                }
            }
        }
        stack.group.run_until_whole();
        began
    }
}
