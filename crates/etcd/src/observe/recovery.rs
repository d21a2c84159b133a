//! Reads what a recovery is decided from: the store, and then what has become of each possible voter.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use aws::history::{Activity, Timestamp};
use aws::{AwsError, Ec2Instance, ErrorKind};
use base::text::truncate;

use super::AwsReader;
use crate::records::{Generation, GroupLocation, RestoreAbility};
use crate::rules::creation::has_stayed_in_warm_pool;
use crate::rules::instance;
use crate::view::{InstanceStatus, PossibleVoter, RecoveryView, StoreContents, StoreView};

/// For how long AWS's answers are used again while the store stays the same. AWS limits the rate
/// of calls for the whole account.
const INSTANCES_LIFETIME: Duration = Duration::from_secs(5);
/// For how long the latest generation is used again while a cluster has quorum.
const GENERATION_LIFETIME: Duration = Duration::from_secs(30);
/// The scaling activities are read back to this long before the last current member list, for
/// clocks that differ and for launches that are slow.
const ACTIVITY_MARGIN: Duration = Duration::from_secs(3600);
/// A page holds 100 activities. A group that fails to launch for days makes thousands.
const MAX_ACTIVITY_PAGES: usize = 200;
/// EC2 takes at most 200 values for a filter.
const IDS_PER_CALL: usize = 100;

/// The reads of the store, and of what this host has for a restore. None of them decides anything.
pub trait StoreReader {
    /// The latest generation.
    async fn generation(&self) -> Result<Option<Generation>, String>;
    /// Every record that a recovery needs.
    async fn contents(&self) -> Result<StoreContents, String>;
    /// The tool and the room.
    async fn ability(&self) -> RestoreAbility;
}

/// Polls the store for `join`.
#[derive(Default)]
pub struct StoreProbe {
    own_group: Option<GroupLocation>,
    /// Each with the time at which it was read.
    generation: Option<(Duration, Result<Option<Generation>, String>)>,
    recovery: Option<(Duration, RecoveryView)>,
}

impl StoreProbe {
    /// Call it after the members have been asked. `now` is monotonic, and `clock` in seconds since 1970.
    pub async fn poll(
        &mut self,
        (aws, store): (&impl AwsReader, &impl StoreReader),
        has_quorum: bool,
        (now, clock): (Duration, i64),
    ) -> Result<StoreView, String> {
        if self.own_group.is_none() {
            self.own_group = own_group(aws).await;
        }
        let mut view = StoreView {
            own_group: self.own_group.clone(),
            ..StoreView::default()
        };
        let last = self.recovery.take();
        if has_quorum {
            let known = self.generation.take();
            let (read, generation) = match known.filter(|(at, _)| now < *at + GENERATION_LIFETIME) {
                Some(known) => known,
                None => (now, store.generation().await),
            };
            // `join` writes a record that is absent, and must then see it.
            self.generation = (generation != Ok(None)).then(|| (read, generation.clone()));
            view.generation = generation?;
            return Ok(view);
        }
        self.generation = None;
        let contents = store.contents().await?;
        view.generation = contents.generation.clone();
        view.terminated_before = last.iter().flat_map(|(_, it)| it.terminated()).collect();
        view.ability = store.ability().await;
        // The list of instances must be newer than every report that is judged with it.
        let last = last.filter(|(at, it)| now < *at + INSTANCES_LIFETIME && it.store == contents);
        let (read, instances) = match (last, &self.own_group) {
            (Some((read, last)), _) => (read, last.instances),
            _ if !contents.has_data() => (now, Err("the store holds no data".into())),
            (None, None) => (now, Err("this instance's account is unknown".into())),
            (None, Some(own)) => (now, possible_voters(aws, &contents, own, clock).await),
        };
        let recovery = RecoveryView {
            store: contents,
            instances,
            now: Timestamp::from_secs(clock),
        };
        self.recovery = Some((read, recovery.clone()));
        view.recovery = Some(recovery);
        Ok(view)
    }
}

async fn own_group(aws: &impl AwsReader) -> Option<GroupLocation> {
    let location = aws.location().await?;
    let (account, region) = location.split_once('/')?;
    Some(GroupLocation {
        name: aws.group_name().await.ok()?,
        region: region.into(),
        account: Some(account.into()),
    })
}

/// Every instance that the latest generation has listed, or that a group has had since its last
/// current list. `own` is a group in the account and region that `aws` reaches.
pub async fn possible_voters(
    aws: &impl AwsReader,
    store: &StoreContents,
    own: &GroupLocation,
    clock: i64,
) -> Result<BTreeMap<String, PossibleVoter>, String> {
    let recorded = store.generation.as_ref().and_then(|it| it.group.as_ref());
    if let Some(group) = recorded.filter(|group| !group.is_beside(own)) {
        return Err(format!(
            "the cluster ran in account {} and region {}, which this host cannot ask. To start a \
             separate cluster here, use `join --restore-from` and a new store",
            truncate(group.account.as_deref().unwrap_or("unknown"), 40),
            truncate(&group.region, 40)
        ));
    }
    let reporting = store.reports.values().map(|report| &report.group);
    let groups = reporting.chain(recorded).chain([own]);
    let names = groups.filter(|it| it.is_beside(own)).map(|it| &*it.name);
    let found = look_up(aws, store, names.collect(), clock).await;
    found.map_err(|error| error.to_string())
}

async fn look_up(
    aws: &impl AwsReader,
    store: &StoreContents,
    groups: BTreeSet<&str>,
    clock: i64,
) -> Result<BTreeMap<String, PossibleVoter>, AwsError> {
    let (mut in_groups, mut activities) = (BTreeMap::new(), Vec::new());
    for name in groups {
        let group = aws.describe_group(name).await?;
        match activities_since(aws, name, store.members_known_at()).await {
            // Auto Scaling forgets a deleted group after six weeks.
            Err(error) if group.is_none() && error.kind() == Some(ErrorKind::Other) => {}
            found => activities.extend(found?),
        }
        let instances = group.into_iter().flat_map(|group| group.instances);
        in_groups.extend(instances.map(|it| (it.instance_id.clone(), it)));
    }
    let named = activities.iter().filter_map(Activity::instance);
    let mut ids: BTreeSet<&str> = named.chain(in_groups.keys().map(String::as_str)).collect();
    ids.retain(|id| {
        let is_pooled = in_groups.get(*id).is_some_and(|it| it.is_in_warm_pool());
        instance::is_instance_id(id) && !has_stayed_in_warm_pool(id, is_pooled, &activities)
    });
    ids.extend(store.listed_instances().into_iter().map(String::as_str));
    let ids: Vec<_> = ids.into_iter().collect();
    let mut described: Vec<Ec2Instance> = Vec::new();
    for some in ids.chunks(IDS_PER_CALL) {
        described.extend(aws.describe_instances("instance-id", some).await?);
    }
    let describe = |id: &str| {
        let (in_ec2, in_group) = (
            described.iter().find(|it| it.instance_id == id),
            in_groups.get(id),
        );
        let status = match in_ec2 {
            Some(found) if found.is_terminated() => InstanceStatus::Terminated,
            None if in_group.is_none() => {
                let known = store.known_in_group_since(id).map(|time| time.age(clock));
                match instance::with_activities(InstanceStatus::NeverSeen, id, &activities, clock) {
                    InstanceStatus::Terminated => InstanceStatus::Terminated,
                    status => {
                        known.map_or(status, |known_for| InstanceStatus::Unlisted { known_for })
                    }
                }
            }
            _ => InstanceStatus::Exists(id.into()),
        };
        let launches = activities
            .iter()
            .filter(|it| it.is_launch() && it.instance() == Some(id));
        let voter = PossibleVoter {
            status,
            state: in_ec2.map(|found| found.state().into()),
            address: in_ec2.and_then(Ec2Instance::host),
            launched: launches.map(|launch| launch.start_time).max(),
            is_active: in_group
                .is_some_and(|it| it.is_pending() || it.lifecycle_state == "InService"),
        };
        (id.to_owned(), voter)
    };
    Ok(ids.into_iter().map(describe).collect())
}

/// A group's scaling activities back to a while before `time`, even if the group has been deleted.
async fn activities_since(
    aws: &impl AwsReader,
    group: &str,
    time: Option<Timestamp>,
) -> Result<Vec<Activity>, AwsError> {
    let is_old =
        |it: &Activity| time.is_some_and(|time| time.since(it.start_time) > ACTIVITY_MARGIN);
    let mut activities = Vec::new();
    let read = async |token: Option<&str>| {
        let page = aws.activities(group, true, token).await?;
        let has_all = page.activities.last().is_some_and(is_old);
        activities.extend(page.activities.into_iter().filter(|it| !is_old(it)));
        Ok(page.next_token.filter(|_| !has_all))
    };
    aws::for_each_page("DescribeScalingActivities", MAX_ACTIVITY_PAGES, read).await?;
    Ok(activities)
}
