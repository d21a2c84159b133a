//! Asking one endpoint: a linearizable read, then the members, then the alarms.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use url::Url;

use super::answer::{Answer, Api, Commit};
use super::metrics::Metrics;
use super::spec::{EtcdSpec, Level};
use crate::etcd::{Access, Connection, EtcdError, READ_LIMIT, Session, legacy, revision_of};
use crate::host::tls::Tls;
use crate::model::duration::show;

/// A commit is awaited well past the point where it counts as slow, so that the reason can give its time.
const COMMIT_WAIT: Duration = Duration::from_secs(3);
/// Each measured commit costs a raft entry.
const COMMIT_INTERVAL: Duration = Duration::from_secs(1);

/// For what only adds to the picture: the status and the metrics.
pub const EXTRA_LIMIT: Duration = Duration::from_secs(1);
/// How soon an endpoint that gave no metrics is asked again.
const METRICS_RETRY: Duration = Duration::from_secs(5);

type Measured = (Instant, Result<Commit, EtcdError>);
type Slot = Rc<Mutex<Option<Measured>>>;

/// The last measured commit of each member, by cluster id and member id. A member's addresses share
/// one measurement: of two, the quick one would hide a disk that stalls now and then.
#[derive(Default)]
pub struct Commits(RefCell<HashMap<(u64, u64), Slot>>);

impl Commits {
    async fn measure(&self, connection: &Connection, ids: (u64, u64)) -> Result<Commit, EtcdError> {
        let is_recent = |(when, _): &Measured| when.elapsed() < COMMIT_INTERVAL;
        let is_in_use = |slot: &Slot| {
            Rc::strong_count(slot) > 1
                || slot
                    .try_lock()
                    .is_ok_and(|last| last.as_ref().is_some_and(is_recent))
        };
        self.0.borrow_mut().retain(|_, slot| is_in_use(slot));
        let slot = self.0.borrow_mut().entry(ids).or_default().clone();
        let mut last = slot.lock().await;
        if let Some((_, commit)) = last.clone().filter(is_recent) {
            return commit;
        }
        let began = Instant::now();
        let commit = connection.alarms(COMMIT_WAIT).await.map(|alarms| Commit {
            took: began.elapsed(),
            alarms,
        });
        // Another address of the member may let us in.
        let is_denied = commit.as_ref().is_err_and(EtcdError::is_denial);
        *last = (!is_denied).then(|| (Instant::now(), commit.clone()));
        commit
    }
}

pub struct Endpoint {
    pub url: Url,
    session: Rc<Session>,
    failing_since: Cell<Option<Instant>>,
    /// The last attempt to read the metrics, and when it began.
    metrics: Mutex<Option<(Instant, Option<Rc<Metrics>>)>>,
}

impl Endpoint {
    pub fn new(url: Url) -> Self {
        Endpoint {
            url,
            session: Rc::default(),
            failing_since: Cell::new(None),
            metrics: Mutex::default(),
        }
    }

    /// The server name may be one that all members share, or only the listed member's own.
    fn tls(&self, spec: &EtcdSpec) -> Tls {
        Tls {
            accepts_host_too: !spec.endpoints.contains(&self.url),
            ..spec.tls.clone()
        }
    }

    /// Each look has a connection of its own, since a kept one would hide a member that accepts no
    /// new clients, and certificates that have been replaced.
    pub async fn connect(&self, spec: &EtcdSpec) -> Result<Connection, EtcdError> {
        let tls = self.tls(spec);
        let access = Access {
            tls: &tls,
            ..spec.access()
        };
        Connection::open(&self.url, access, self.session.clone()).await
    }

    pub fn certificate_warnings(&self) -> Vec<String> {
        self.session.certificate_warnings()
    }

    /// The metrics, unless it serves none. They are read again if they are older than `max_age`.
    pub async fn metrics(&self, spec: &EtcdSpec, max_age: Duration) -> Option<Rc<Metrics>> {
        let asked = Instant::now();
        let mut last = self.metrics.lock().await;
        if let Some((when, metrics)) = &*last {
            let max_age = if metrics.is_some() {
                max_age
            } else {
                max_age.min(METRICS_RETRY)
            };
            if asked.saturating_duration_since(*when) <= max_age {
                return metrics.clone();
            }
        }
        let began = Instant::now();
        let text = legacy::metrics(&self.url, &self.tls(spec), EXTRA_LIMIT).await;
        let metrics = text.map(|text| Rc::new(Metrics::parse(&text)));
        *last = Some((began, metrics.clone()));
        metrics
    }

    /// Returns the connection too, for further reads within this look.
    pub async fn ask(&self, spec: &EtcdSpec, commits: &Commits) -> (Answer, Option<Connection>) {
        let began = Instant::now();
        let connection = self.connect(spec).await;
        let mut answer = match &connection {
            Ok(connection) => ask_over_grpc(connection, spec, commits).await,
            Err(error) => Answer::failed(error.clone()),
        };
        if matches!(answer.read, Err(EtcdError::NoGrpc(_))) && !self.session.has_spoken_grpc() {
            answer = ask_without_grpc(&self.url, spec).await;
        }
        self.failing_since.set(
            answer
                .read
                .is_err()
                .then(|| self.failing_since.get().unwrap_or(began)),
        );
        answer.failing_for = self
            .failing_since
            .get()
            .map_or(Duration::ZERO, |since| began - since);
        (answer, connection.ok())
    }
}

async fn ask_over_grpc(connection: &Connection, spec: &EtcdSpec, commits: &Commits) -> Answer {
    // The members are listed after the read, which makes the list fresh. A member that cannot read
    // still lists them, so a slow read gets a list beside it, and a frozen member costs one time limit.
    let mut reading = pin!(connection.read_header());
    let (read, early_view) = match timeout(READ_LIMIT / 2, &mut reading).await {
        Ok(read) => (read, None),
        Err(_) => {
            let listing = connection.members(READ_LIMIT / 2);
            let (read, view) = tokio::join!(timeout(READ_LIMIT / 2, &mut reading), listing);
            let read = match (read, &view) {
                (Ok(read), _) => read,
                (Err(_), Err(EtcdError::Unreachable(_))) => Err(EtcdError::Unreachable(format!(
                    "no answer within {}",
                    show(READ_LIMIT)
                ))),
                // A login may take longer, at a member that shows that it is alive.
                (Err(_), _) => reading.await,
            };
            (read, Some(view))
        }
    };
    let listing = async {
        match (&read, early_view) {
            (Err(_), Some(view)) => view,
            (Err(error), None) if !error.is_unable() => Err(error.clone()),
            _ => connection.members(READ_LIMIT).await,
        }
    };
    let view_and_commit = async {
        let header = match &read {
            Ok((_, header)) if spec.level != Level::Quorum => header.as_ref(),
            _ => return (listing.await, None),
        };
        // Where the read has named the member, its commit need not wait for the list.
        if let Some(header) = header.filter(|header| header.member_id != 0) {
            let ids = (header.cluster_id, header.member_id);
            let (view, commit) = tokio::join!(listing, commits.measure(connection, ids));
            let commit = view.is_ok().then_some(commit);
            return (view, commit);
        }
        match listing.await {
            Ok(view) => {
                let commit = commits
                    .measure(connection, (view.cluster, view.member))
                    .await;
                (Ok(view), Some(commit))
            }
            error => (error, None),
        }
    };
    let status = async {
        let answers = read
            .as_ref()
            .err()
            .is_none_or(|error| error.is_unable() || *error == EtcdError::Learner);
        if !answers || spec.level == Level::Quorum {
            return None;
        }
        connection.status(EXTRA_LIMIT).await.ok()
    };
    let ((view, commit), status) = tokio::join!(view_and_commit, status);
    let read = read.map_err(|error| match error {
        EtcdError::Unreachable(_) if view.is_ok() => lagging(),
        other => other,
    });
    // The status was asked after the read, so its revision is no older.
    let revision = read
        .as_ref()
        .ok()
        .and_then(|(_, header)| revision_of(header).or_else(|| status.as_ref()?.revision()));
    Answer {
        api: Api::Grpc,
        read: read.map(|(took, _)| took),
        view,
        commit,
        status,
        revision,
        behind: None,
        failing_for: Duration::ZERO,
    }
}

/// For a member that has answered other calls, and leaves a read unanswered.
pub fn lagging() -> EtcdError {
    EtcdError::Unable(format!(
        "serves no linearizable read within {}: it lags, or has lost its peers",
        show(READ_LIMIT)
    ))
}

async fn ask_without_grpc(url: &Url, spec: &EtcdSpec) -> Answer {
    let began = Instant::now();
    let read = match legacy::health(url, &spec.tls).await {
        Err(error) if !error.is_unable() => return Answer::failed(error),
        health => health.map(|()| began.elapsed()),
    };
    let (api, view) = match legacy::members(url, &spec.tls).await {
        Some(view) => (Api::V2, view),
        None => (
            Api::HealthAlone,
            Err(EtcdError::NoGrpc(
                "serves only /health, which says nothing of the members".into(),
            )),
        ),
    };
    Answer::new(api, read, view)
}
