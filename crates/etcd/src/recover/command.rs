//! Works out the state of the cluster and the plan, and with a token writes the order.

use std::rc::Rc;
use std::time::Duration;

use aws::history::Timestamp;
use aws::store::StoreUrl;
use aws::{Aws, AwsSettings};
use base::duration::format_duration;
use base::text::{format_bytes, shell_word, truncate};
use base::{Finding, State};
use serde::Serialize;
use url::Url;

use super::records::RecoveryStore;
use crate::observe::{ClusterClient, Network, possible_voters};
use crate::records::{GroupLocation, Order, StoredSnapshot, SurvivorSnapshot};
use crate::rules::advice::recover_command;
use crate::rules::instance::is_gone;
use crate::rules::join::serving;
use crate::rules::recovery::{self as rules, NoPlan, RESTART_CLIENTS, RecoveryPlan};
use crate::spec::{EtcdSpec, member_url};
use crate::view::{ClusterView, InstanceStatus, PossibleVoter, RecoveryView, StoreContents};

/// Where members are asked if no endpoint is configured. Only its scheme and port count.
const USUAL_ENDPOINT: &str = "http://localhost:2379";
/// S3 tells a caller in this region where the bucket is.
const ANY_REGION: &str = "us-east-1";
/// `join` reports only while it finds no quorum, and does so every minute.
const RECENT_REPORT: Duration = Duration::from_secs(90);

/// What `recover` is asked.
#[derive(Clone, Debug)]
pub struct RecoverRequest {
    pub store: StoreUrl,
    /// The endpoints, and the credentials for them.
    pub etcd: EtcdSpec,
    pub snapshot: Option<String>,
    pub confirm: Option<String>,
}

/// One instance that may be a voter.
#[derive(Clone, Debug, Serialize)]
pub struct InstanceRow {
    pub instance: String,
    /// As EC2 has it.
    pub state: String,
    /// What it holds, in a few words.
    pub data: String,
}

/// What `recover` found.
#[derive(Debug)]
pub struct Recovery {
    pub finding: Finding,
    pub generation: Option<u64>,
    pub instances: Vec<InstanceRow>,
    /// These two are set if there is a plan.
    pub snapshot: Option<StoredSnapshot>,
    pub token: Option<String>,
    /// An order for this plan is in the store.
    pub is_ordered: bool,
}

impl From<Finding> for Recovery {
    fn from(finding: Finding) -> Recovery {
        Recovery {
            finding,
            generation: None,
            instances: Vec::new(),
            snapshot: None,
            token: None,
            is_ordered: false,
        }
    }
}

/// Changes nothing, unless the request has the token of the present plan.
pub async fn recover(request: &RecoverRequest, settings: AwsSettings) -> Recovery {
    let in_region = |region: &str| {
        let region = Some(region.into());
        Aws::new(AwsSettings {
            region,
            ..settings.clone()
        })
    };
    let mut aws = Aws::new(settings.clone());
    if matches!(request.store, StoreUrl::S3 { .. }) && aws.api.region().await.is_err() {
        aws = in_region(ANY_REGION);
    }
    let records = RecoveryStore::new(&request.store, Rc::new(aws), None, "/".into());
    let store = match records.read().await {
        Ok(store) => store,
        Err(error) => return Finding::unknown(error.to_string()).into(),
    };
    let now = Timestamp::now();
    let instances = match group_of(&store) {
        Some(group) => {
            let aws = in_region(&group.region);
            match check_account(&aws, group).await {
                Ok(()) => possible_voters(&aws, &store, group, now.millis() / 1000).await,
                Err(cause) => Err(cause),
            }
        }
        None => Err(
            "the store does not name the cluster's group; give the members' `join` this store"
                .into(),
        ),
    };
    let view = RecoveryView {
        store,
        instances,
        now,
    };
    let members = ask_members(&request.etcd, &view).await;
    let mut found = describe(request, &view, &members);
    if let Some(token) = &request.confirm {
        confirm(&records, &view, (request, token), &mut found).await;
    }
    found
}

fn group_of(store: &StoreContents) -> Option<&GroupLocation> {
    let reporting = store.reports.values().map(|report| &report.group);
    let recorded = store.generation.iter().flat_map(|latest| &latest.group);
    recorded.chain(reporting).next()
}

/// In another account every instance would seem to be gone.
async fn check_account(aws: &Aws, group: &GroupLocation) -> Result<(), String> {
    let ours = aws.api.caller_account().await;
    let ours = ours.map_err(|error| format!("cannot tell whose credentials these are: {error}"))?;
    match &group.account {
        Some(account) if *account == ours => Ok(()),
        account => Err(format!(
            "these credentials are of account {}, and the cluster is in account {}",
            truncate(&ours, 40),
            truncate(account.as_deref().unwrap_or("unknown"), 40)
        )),
    }
}

/// Asks the endpoints, and the same port of each instance that runs.
async fn ask_members(etcd: &EtcdSpec, view: &RecoveryView) -> ClusterView {
    let like = (etcd.endpoints.first().cloned()).or(Url::parse(USUAL_ENDPOINT).ok());
    let running = view
        .instances
        .iter()
        .flatten()
        .filter(|(_, it)| !is_gone(&it.status));
    let at = |(_, it): (_, &PossibleVoter)| {
        member_url(like.as_ref()?, it.address.as_ref()?)
            .parse()
            .ok()
    };
    let urls = etcd.endpoints.iter().cloned().chain(running.filter_map(at));
    let hosts: Vec<_> = urls.map(|url| (url, None)).collect();
    ClusterClient::new(Network::default())
        .poll_hosts(etcd, &hosts)
        .await
}

fn describe(request: &RecoverRequest, view: &RecoveryView, members: &ClusterView) -> Recovery {
    let store = &view.store;
    let is_ours = |cluster: u64| {
        store
            .cluster_id()
            .is_none_or(|id| *id == format!("{cluster:x}"))
    };
    let is_of_group = |address: &str| {
        let mut addresses = view
            .instances
            .iter()
            .flatten()
            .flat_map(|(_, it)| &it.address);
        addresses.any(|host| Url::parse(address).is_ok_and(|url| url.host_str() == Some(host)))
    };
    let quorum =
        serving(members).find(|(address, _, list)| is_ours(list.cluster) || is_of_group(address));
    let plan = rules::plan(view, request.snapshot.as_deref());
    let finding = match (quorum, &plan, &view.instances) {
        (Some((address, _, list)), ..) if is_ours(list.cluster) => Finding::ready(format!(
            "the cluster has quorum at {address}, so there is nothing to recover"
        )),
        (Some((address, _, list)), ..) => Finding::broken(format!(
            "cluster {:x} has quorum at {address}, and is not this store's cluster. Stop it before a recovery",
            list.cluster
        )),
        (_, Err(cause @ NoPlan::NoRecord), _) => {
            Finding::unknown(format!("{cause}: {}", request.store))
        }
        (_, _, Err(cause)) => Finding::unknown(format!("nothing is restored, because {cause}")),
        (_, Ok(plan), _) => with_plan(request, view, plan),
        (_, Err(cause), _) => without_plan(view, members, cause),
    };
    let plan = plan.ok().filter(|_| quorum.is_none());
    let ordered = store
        .order
        .as_ref()
        .and_then(|order| rules::ordered_plan(view, order).ok());
    Recovery {
        finding,
        generation: store.generation.as_ref().map(|latest| latest.generation),
        instances: rows(view),
        is_ordered: plan
            .as_ref()
            .zip(ordered)
            .is_some_and(|(it, ordered)| it.terms == ordered.terms),
        token: plan.as_ref().map(|plan| plan.token.clone()),
        snapshot: plan.map(|plan| plan.snapshot),
    }
}

fn without_plan(view: &RecoveryView, members: &ClusterView, cause: &NoPlan) -> Finding {
    let is_recent = |time| view.now.since(time) < RECENT_REPORT;
    let has_no_leader = |read: &Result<_, crate::client::EtcdError>| {
        read.as_ref().is_err_and(|it| it.is_unavailable())
    };
    let is_lost = !matches!(cause, NoPlan::NoProof(_) | NoPlan::NoSuchSnapshot(_))
        || view
            .store
            .reports
            .values()
            .any(|report| is_recent(report.time))
        || members
            .answers
            .values()
            .any(|it| it.list.is_ok() && has_no_leader(&it.read));
    let mut finding = match (is_lost, cause) {
        (true, _) => Finding::broken(format!("the cluster has no quorum, and {cause}")),
        (false, NoPlan::NoSuchSnapshot(_)) => Finding::broken(cause.to_string()),
        (false, _) => Finding::unknown(
            "cannot tell whether the cluster has quorum: no member answers this host, and no instance \
             has reported a loss. Give --etcd and its credentials on a host that reaches the members",
        ),
    };
    finding.details = cause.details();
    if is_lost && matches!(cause, NoPlan::NoProof(_)) {
        finding.details.push(
            "start or reconnect these instances, and let `cfn-ready join --watch` run on them. To go on \
             without one, terminate it, which destroys whatever of its data is not saved"
                .into(),
        );
    }
    finding
}

fn with_plan(request: &RecoverRequest, view: &RecoveryView, plan: &RecoveryPlan) -> Finding {
    let StoredSnapshot { record, bytes, .. } = &plan.snapshot;
    let mut finding = Finding::broken("the cluster has lost quorum for good, and can be restored");
    finding.details.push(format!(
        "would restore {} ({}, revision {}, from {} at {})",
        plan.snapshot.name(),
        format_bytes(bytes.unwrap_or_default()),
        record.origin.revision,
        truncate(&record.origin.member, 80),
        record.origin.time
    ));
    finding.details.push(rules::loss(view, plan));
    finding.details.push(match plan.restorers.first() {
        Some(id) => format!("{id} would restore it, and the others would join"),
        None => "no instance waits to restore it yet; the first that does would".into(),
    });
    finding.warnings.extend(
        plan.omissions
            .iter()
            .map(|it| format!("would go on although {it}")),
    );
    finding
        .warnings
        .extend(plan.terms.keeps_revision.then(|| RESTART_CLIENTS.into()));
    if view.store.is_damaged(&plan.snapshot.stem) {
        finding.reason = format!(
            "the cluster has no quorum, and {} is damaged",
            plan.snapshot.name()
        );
        return finding;
    }
    if let Some(order) = &view.store.order {
        let age = format_duration(Duration::from_secs(view.now.since(order.time).as_secs()));
        let ordered = rules::ordered_plan(view, order);
        finding.details.push(match &ordered {
            Ok(it) => format!(
                "the restore of {} was ordered {age} ago",
                it.snapshot.name()
            ),
            Err(_) => format!("the order of {age} ago is stale, and will not be carried out"),
        });
        if ordered.is_ok_and(|ordered| ordered.terms == plan.terms) {
            return finding;
        }
    }
    let snapshot = request
        .snapshot
        .iter()
        .map(|name| format!(" --snapshot {}", shell_word(name)));
    let (command, snapshot) = (
        recover_command(Some(&request.store)),
        String::from_iter(snapshot),
    );
    finding.then_run(format!("{command}{snapshot} --confirm {}", plan.token))
}

async fn confirm(
    records: &RecoveryStore,
    view: &RecoveryView,
    (request, token): (&RecoverRequest, &String),
    found: &mut Recovery,
) {
    let finding = &mut found.finding;
    let plan = rules::plan(view, request.snapshot.as_deref()).ok();
    let plan =
        plan.filter(|plan| found.token.is_some() && !view.store.is_damaged(&plan.snapshot.stem));
    let is_repeated = found.is_ordered
        && view
            .store
            .order
            .as_ref()
            .is_some_and(|it| it.token == *token);
    let written = match plan {
        _ if is_repeated => Ok(true),
        Some(plan) if plan.token == *token => {
            let order = Order {
                time: view.now,
                token: plan.token,
                snapshot: plan.snapshot.stem,
                terms: plan.terms,
            };
            records.create_order(view.store.orders, &order).await
        }
        _ => {
            finding.reason = format!(
                "nothing is ordered, because the token is not that of the present plan: {}",
                finding.reason
            );
            finding.state = if finding.state == State::Unknown {
                State::Unknown
            } else {
                State::Broken
            };
            return;
        }
    };
    found.is_ordered = matches!(written, Ok(true));
    (finding.state, finding.reason) = match written {
        Ok(true) => (
            State::Ready,
            "the restore is ordered, and the group's `join` carries it out".into(),
        ),
        Ok(false) => (
            State::Broken,
            "nothing is ordered, because another order was given at the same time".into(),
        ),
        Err(error) => (
            State::Unknown,
            format!("cannot tell whether the restore is ordered: {error}"),
        ),
    };
    finding.next = vec![recover_command(Some(&request.store))];
}

/// Those that are gone and were not members at the end are left out.
fn rows(view: &RecoveryView) -> Vec<InstanceRow> {
    let (store, listed) = (&view.store, view.store.listed_instances());
    let row = |(id, instance): (&String, &PossibleVoter)| {
        let is_member = listed.contains(id) && !store.was_removed(id);
        let exists = matches!(instance.status, InstanceStatus::Exists(_));
        let report = store
            .reports
            .get(id)
            .filter(|it| !exists || view.is_current(it));
        let mut own = report
            .iter()
            .flat_map(|it| &it.data)
            .flat_map(|it| &it.members);
        let is_learner = own.any(|member| member.name == *id && member.is_learner);
        let data = match report.map(|report| report.data.as_ref().map(|it| &it.snapshot)) {
            Some(Some(SurvivorSnapshot::Saved(_))) => "survivor, data saved",
            Some(Some(SurvivorSnapshot::Saving)) if exists => "survivor, data being saved",
            Some(Some(SurvivorSnapshot::Failed(_))) if exists => "survivor, data not saved",
            Some(Some(SurvivorSnapshot::NotNeeded)) if exists => "no data worth saving",
            _ if is_member => "member",
            Some(None) if exists => "no data",
            _ if exists => "no report",
            _ => return None,
        };
        let unlisted = if is_gone(&instance.status) {
            "terminated"
        } else {
            "not listed"
        };
        Some(InstanceRow {
            instance: id.clone(),
            state: truncate(instance.state.as_deref().unwrap_or(unlisted), 40),
            data: if is_learner {
                data.replace("survivor", "learner")
            } else {
                data.into()
            },
        })
    };
    view.instances.iter().flatten().filter_map(row).collect()
}
