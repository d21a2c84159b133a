//! What happens to the group in each row of the rehearsal.

use std::time::{Duration, Instant};

use testbed::Scratch;
use testbed::scaling::{
    Client, Ending, LaunchTemplate, ScalingGroup, Stack, StoreSetup, Tooling, Writes,
};

use crate::disasters::Disaster;

/// How long the group may take to come to rest after the stack's operation has ended.
const SETTLING: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, PartialEq)]
pub enum Scenario {
    Creation,
    Roll { batch: usize },
    Refresh,
    ScaleIn,
    BrokenImage,
    InstanceDies,
    SingleMember,
    Deletion,
    HooksRunOut,
    Disaster(Disaster),
}

pub const SCENARIOS: [(&str, Scenario); 17] = [
    ("creation", Scenario::Creation),
    ("one at a time", Scenario::Roll { batch: 1 }),
    ("batch of two", Scenario::Roll { batch: 2 }),
    ("batch of three", Scenario::Roll { batch: 3 }),
    ("refresh", Scenario::Refresh),
    ("scale-in", Scenario::ScaleIn),
    ("broken image", Scenario::BrokenImage),
    ("an instance dies", Scenario::InstanceDies),
    ("single member", Scenario::SingleMember),
    ("deletion", Scenario::Deletion),
    ("hooks run out", Scenario::HooksRunOut),
    (
        "scaled to 0 and back",
        Scenario::Disaster(Disaster::ScaledTo0),
    ),
    (
        "stack created again",
        Scenario::Disaster(Disaster::CreatedAgain),
    ),
    ("two of three die", Scenario::Disaster(Disaster::TwoDie)),
    (
        "one of two dies",
        Scenario::Disaster(Disaster::OneOfTwoDies),
    ),
    ("all three die", Scenario::Disaster(Disaster::AllDie)),
    ("two are cut off", Scenario::Disaster(Disaster::TwoCutOff)),
];

pub struct Outcome {
    pub ending: Ending,
    /// Until the operation has ended, and no hook holds an instance.
    pub duration: Duration,
    pub stops_that_took_quorum: usize,
    /// `None` for a deletion, in which the data is meant to go.
    pub writes: Option<Writes>,
    /// Whether the voters are exactly the group's instances.
    pub ends_whole: bool,
    /// Whether the scenario itself killed the leader.
    pub killed_leader: bool,
    /// When the scenario's operation or disaster began.
    pub began: Instant,
    pub logs: String,
}

impl Scenario {
    fn template(self, tooling: Tooling, files: &Scratch) -> LaunchTemplate {
        let mut template = LaunchTemplate::new(tooling, 3);
        let needs_store = matches!(self, Scenario::HooksRunOut | Scenario::Disaster(_));
        template.store = needs_store.then(|| StoreSetup::at(files.path("")));
        template.timeout = 120;
        match self {
            Scenario::Refresh => template.level = "all",
            Scenario::ScaleIn => template.size = 5,
            Scenario::SingleMember => (template.size, template.level) = (1, "all"),
            Scenario::HooksRunOut => template.leave_timeout = 20,
            Scenario::Disaster(disaster) => disaster.adjust(&mut template),
            _ => {}
        }
        template
    }

    pub fn play(self, tooling: Tooling) -> Outcome {
        let files = Scratch::new();
        let template = self.template(tooling, &files);
        let broken = LaunchTemplate {
            is_broken: true,
            timeout: 20,
            ..template.clone()
        };
        let mut stack = Stack::new(template.clone());
        let (client, mut began) = (Client::start(&stack.group), Instant::now());
        let mut ending = stack.create();
        stack
            .group
            .run_until("a first write", |_| client.acknowledged() > 0);
        if self != Scenario::Creation {
            assert_eq!(ending, Ending::Complete, "the cluster was not created");
            // etcd refuses changes of membership in its peers' first five seconds.
            stack.group.run_for(Duration::from_secs(5), |_| false);
            began = Instant::now();
        }
        let mut killed_leader = None;
        ending = match self {
            Scenario::Creation => ending,
            Scenario::Roll { batch } => stack.roll(template, batch, |_| {}),
            Scenario::SingleMember => stack.roll(template, 1, |_| {}),
            Scenario::Refresh => stack.refresh(),
            Scenario::ScaleIn => stack.scale_in(3),
            Scenario::BrokenImage => stack.roll(broken, 1, |_| {}),
            Scenario::InstanceDies => stack.roll(template, 1, |group| {
                killed_leader.get_or_insert_with(|| kill_last_old_member(group));
            }),
            Scenario::Deletion => stack.scale_in(0),
            Scenario::HooksRunOut => {
                let lasting = LaunchTemplate {
                    timeout: 60,
                    ..broken
                };
                let _person = stack.group.spawn_person(lasting.timeout);
                stack.roll(lasting, 3, |_| {})
            }
            Scenario::Disaster(disaster) => {
                began = disaster.strike(&mut stack);
                Ending::Complete
            }
        };
        if ending != Ending::Failed && !stack.settle(SETTLING) {
            ending = Ending::Failed;
        }
        let (duration, mut group) = (began.elapsed(), stack.group);
        // Long enough for an election.
        group.run_for(Duration::from_secs(3), |_| false);
        let staying = group.active();
        Outcome {
            ending,
            duration,
            stops_that_took_quorum: group.stops_that_took_quorum,
            writes: (self != Scenario::Deletion).then(|| client.finish(&group)),
            ends_whole: staying
                .iter()
                .all(|n| group.voters_seen_by(*n).as_ref() == Some(&staying)),
            began,
            killed_leader: killed_leader == Some(true),
            logs: group.logs(),
        }
    }
}

/// Returns whether it was the leader.
fn kill_last_old_member(group: &mut ScalingGroup) -> bool {
    let status = group.call(2, "maintenance/status", &serde_json::json!({}));
    group.kill(2);
    status.is_some_and(|status| status["leader"] == status["header"]["member_id"])
}
