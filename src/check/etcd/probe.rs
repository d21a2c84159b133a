//! The etcd check across looks.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::LocalBoxFuture;
use tokio::time::{Instant, sleep};
use url::Url;

use super::advice;
use super::answer::Answer;
use super::bootstrap::BootstrapRule;
use super::history::History;
use super::judge::Judge;
use super::lock::LockReader;
use super::metrics::near_quota;
use super::network::WARNINGS_INTERVAL;
use super::spec::{EtcdSpec, Level};
use super::survey::{LocalEndpoints, Surveyor};
use crate::aws::Aws;
use crate::etcd::address;
use crate::model::{Finality, Finding};
use crate::wait::Probe;

/// A cluster that has been ready for this long is looked at a third as often. A verdict still
/// rests on a fresh look.
const SETTLED_AFTER: Duration = Duration::from_secs(60);

pub struct EtcdProbe {
    spec: EtcdSpec,
    surveyor: Surveyor,
    lock: LockReader,
    bootstrap: Option<BootstrapRule>,
    /// The only listed endpoint on this host, once it is known.
    local: Option<Url>,
    history: History,
    created: Instant,
    ready_since: Option<Instant>,
}

impl EtcdProbe {
    pub fn new(spec: EtcdSpec, aws: Rc<Aws>) -> Self {
        EtcdProbe {
            lock: LockReader::new(spec.lock_key.clone(), aws.clone()),
            bootstrap: spec
                .bootstrap
                .clone()
                .map(|bootstrap| BootstrapRule::new(bootstrap, aws)),
            spec,
            surveyor: Surveyor::default(),
            local: None,
            history: History::default(),
            created: Instant::now(),
            ready_since: None,
        }
    }

    async fn observe_and_judge(&mut self) -> Finding {
        if let Some(undecided) = self.choose_local().await {
            return undecided;
        }
        let survey = self.surveyor.survey(&self.spec, self.local.as_ref()).await;
        let mut finding = advice::finding(&self.spec, &survey);
        let judge = Judge::new(&self.spec, &survey);
        self.lock
            .veto(&self.spec, &judge, &mut self.surveyor, &mut finding)
            .await;
        let own = judge.own_answer();
        let own_commit = own.and_then(|(_, own)| Some(own.commit.as_ref()?.as_ref().ok()?.took));
        self.history.annotate(
            &mut finding,
            judge.term(),
            own_commit,
            self.created.elapsed(),
        );
        if let Some(bootstrap) = &mut self.bootstrap
            && !finding.is_ready()
        {
            finding = bootstrap.apply(&self.spec.endpoints, finding).await;
        }
        finding
            .warnings
            .extend(self.surveyor.certificate_warnings());
        if let Some((address, own)) = own
            && self.spec.level != Level::Quorum
        {
            finding
                .warnings
                .extend(warnings(&mut self.surveyor, &self.spec, address, own).await);
        }
        finding
    }

    /// Finds the only listed endpoint on this host, since the same list is often handed to every
    /// host. Returns the finding for a look that cannot tell which member is this one.
    async fn choose_local(&mut self) -> Option<Finding> {
        if self.local.is_some() || self.spec.member.is_some() {
            return None;
        }
        let LocalEndpoints { here, unresolved } = LocalEndpoints::find(&self.spec.endpoints).await;
        let list = |urls: &[Url]| urls.iter().map(address).collect::<Vec<_>>().join(", ");
        let (what, finality) = match &here[..] {
            [only] => {
                self.local = Some(only.clone());
                return None;
            }
            _ if self.spec.level == Level::Quorum || self.spec.judges_whole() => return None,
            // The network or the name may yet come up.
            [] if !unresolved.is_empty() => (
                format!("{} does not resolve, or has no route", list(&unresolved)),
                Finality::Open,
            ),
            [] => (
                "no listed endpoint is on this host".into(),
                Finality::Misuse,
            ),
            _ => (
                format!("{} are all on this host", list(&here)),
                Finality::Misuse,
            ),
        };
        let reason = format!(
            "cannot tell which etcd member is this one: {what}; name it with --etcd-member, list \
             only its endpoint, or {}",
            self.spec.way_to_ask_about_the_cluster()
        );
        Some(Finding::unknown(reason).with_finality(finality))
    }
}

/// From this member's metrics, or where it serves none, from its status.
async fn warnings(
    surveyor: &mut Surveyor,
    spec: &EtcdSpec,
    address: &str,
    own: &Answer,
) -> Vec<String> {
    let (Ok(url), Ok(_)) = (address.parse(), &own.view) else {
        return Vec::new();
    };
    let endpoint = surveyor.endpoint(&url);
    match endpoint.metrics(spec, WARNINGS_INTERVAL).await {
        Some(metrics) => metrics.warnings.clone(),
        None => own
            .status
            .iter()
            .filter_map(|status| near_quota(status.db_size as f64, None))
            .collect(),
    }
}

impl Probe for EtcdProbe {
    fn look(&mut self) -> LocalBoxFuture<'_, Finding> {
        Box::pin(async {
            let finding = self.observe_and_judge().await;
            self.ready_since = finding
                .is_ready()
                .then(|| self.ready_since.unwrap_or_else(Instant::now));
            finding
        })
    }

    fn rest(&mut self) -> LocalBoxFuture<'_, ()> {
        let is_settled = self
            .ready_since
            .is_some_and(|since| since.elapsed() > SETTLED_AFTER);
        Box::pin(sleep(Duration::from_secs(if is_settled { 3 } else { 1 })))
    }
}
