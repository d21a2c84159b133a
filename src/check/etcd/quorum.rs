//! Gathers the evidence that a FAILURE needs: whether quorum can do without this host's member.

use url::Url;

use super::answer::Survey;
use super::discover::{Discovery, discover};
use super::judge::Judge;
use super::spec::{EtcdSpec, Level, STANDARD_PEER_PORT};
use super::survey::{LocalEndpoints, Surveyor};
use crate::etcd::EtcdError;
use crate::host::names::accepts_connections;
use crate::host::procfs;
use crate::model::{MemberAnswer, QuorumAnswer};

/// Asks this member and its peers afresh.
///
/// `spec` is the etcd check, if there is one, and `last` is this member's last answer, which names
/// its peers. If the configuration `is_broken`, it may name a member that `spec` does not.
pub async fn ask_about_quorum(
    spec: Option<&EtcdSpec>,
    last: Option<&MemberAnswer>,
    is_broken: bool,
) -> QuorumAnswer {
    let blank = || EtcdSpec {
        level: Level::Quorum,
        guards: true,
        ..EtcdSpec::default()
    };
    let mut asked = spec.cloned().unwrap_or_else(blank);
    let mut cause = String::from("the configuration that names it does not load");
    let mut may_be_unnamed = is_broken;
    let is_named = asked.discovers || asked.member.is_some();
    if !is_broken && !is_named && local_endpoint(&asked, last).await.is_none() && member_runs_here()
    {
        (cause, may_be_unnamed) = ("no check names it; give --etcd".into(), true);
        asked = EtcdSpec {
            discovers: true,
            ..blank()
        };
    }
    if asked.discovers {
        match discover(&asked).await {
            Discovery::Found(found, _) => asked = *found,
            Discovery::NotChecked(why) => (cause, may_be_unnamed) = (why, true),
            Discovery::Stopped(_) | Discovery::Nothing => {}
        }
    }
    let expects_member = asked.level != Level::Quorum;
    asked.level = Level::All;
    let local = local_endpoint(&asked, last).await;
    if local.is_some() || asked.member.is_some() {
        let peers = last
            .iter()
            .flat_map(|last| &last.peers)
            .filter_map(|peer| peer.parse().ok());
        asked
            .endpoints
            .extend(local.clone().into_iter().chain(peers));
        let survey = Surveyor::default().survey(&asked, local.as_ref()).await;
        match from_survey(&asked, survey, last) {
            Ok(answer) => return answer,
            Err(error) => cause = error,
        }
    } else if !may_be_unnamed {
        return QuorumAnswer::NoMember;
    }
    // A worker's local endpoint may be a proxy, so there an open port proves no member.
    let is_port_open = match &local {
        Some(url) if expects_member || last.is_some() => accepts_connections(url).await,
        _ => false,
    };
    if is_port_open || member_runs_here() {
        QuorumAnswer::CannotTell(cause)
    } else {
        QuorumAnswer::NoMember
    }
}

/// Where this host's member answers: by the configuration, or else where it last did.
async fn local_endpoint(spec: &EtcdSpec, last: Option<&MemberAnswer>) -> Option<Url> {
    if spec.member.is_some() {
        return None;
    }
    let LocalEndpoints { here, unresolved } = LocalEndpoints::find(&spec.endpoints).await;
    // A name that does not resolve may be this host's, and members listen on the loopback too.
    let on_loopback = || {
        let mut url = unresolved.into_iter().next()?;
        if !member_runs_here() {
            return None;
        }
        url.set_host(Some("127.0.0.1")).ok().map(|()| url)
    };
    here.into_iter()
        .next()
        .or_else(|| last?.endpoint.parse().ok())
        .or_else(on_loopback)
}

/// The answer, or else why the survey gives none.
fn from_survey(
    spec: &EtcdSpec,
    mut survey: Survey,
    last: Option<&MemberAnswer>,
) -> Result<QuorumAnswer, String> {
    if survey.proxied {
        return Err("its endpoint is a proxy".into());
    }
    if survey.members_here.is_empty() {
        survey
            .members_here
            .extend(last.and_then(|last| u64::from_str_radix(&last.member_id, 16).ok()));
    }
    let judge = Judge::new(spec, &survey);
    if let Some(answer) = judge.member_answer() {
        return Ok(QuorumAnswer::Own(answer));
    }
    let own = judge.own_answer().map(|(_, own)| own);
    if own.is_some_and(|own| own.read == Err(EtcdError::Learner)) {
        return Ok(QuorumAnswer::Cluster { needed: None });
    }
    if let Some(cluster) = &judge.cluster {
        let has_quorum = cluster.healthy_others() >= cluster.quorum();
        // A former peer's address may have passed to another cluster.
        let is_ours =
            last.is_some_and(|last| last.cluster_id == format!("{:x}", cluster.view.cluster));
        match cluster.this {
            Some(this) if this.has_started() || has_quorum => {
                return Ok(QuorumAnswer::Cluster {
                    needed: cluster.why_needed(),
                });
            }
            None if is_ours && has_quorum => return Ok(QuorumAnswer::Cluster { needed: None }),
            _ => {}
        }
    }
    Err(match own.map(|own| &own.view) {
        Some(Err(EtcdError::Unreachable(cause))) => {
            format!("it does not answer ({cause}), as when it has no quorum")
        }
        Some(Err(error)) if error.is_denial() => error.to_string(),
        Some(Err(error)) => format!("it {error}"),
        _ => "no endpoint says who it is".into(),
    })
}

/// Whether a member runs on this host, by its process or, as where it is built into k3s or runs in
/// a container, by its peer port.
pub(super) fn member_runs_here() -> bool {
    let is_proxy = |argument: &String| {
        matches!(
            argument.trim_start_matches('-'),
            "grpc-proxy" | "gateway" | "proxy" | "proxy=on"
        )
    };
    let is_member = |process: &procfs::Process| {
        process.shares_our_network() && !process.arguments.iter().any(is_proxy)
    };
    procfs::is_listening(STANDARD_PEER_PORT)
        || procfs::processes_named("etcd").iter().any(is_member)
}
