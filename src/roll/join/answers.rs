//! Asking the group's instances, and then every member that they list.

use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::rc::Rc;

use futures_util::future::join_all;
use url::Url;

use super::cluster::{Cluster, client_urls};
use super::observation::Answer;
use crate::etcd::{Access, Connection, EtcdError, READ_LIMIT, Session, members_at_peer_port};
use crate::host::names::try_connect;

pub struct Endpoints<'a> {
    access: Access<'a>,
    /// By client URL.
    sessions: BTreeMap<String, Rc<Session>>,
}

impl<'a> Endpoints<'a> {
    pub fn new(access: Access<'a>) -> Self {
        Endpoints {
            access,
            sessions: BTreeMap::new(),
        }
    }

    pub async fn connect(&self, url: &str) -> Result<Connection, EtcdError> {
        let session = self.sessions.get(url).cloned().unwrap_or_default();
        let url = Url::parse(url).map_err(|error| EtcdError::Unreachable(error.to_string()))?;
        Connection::open(&url, self.access, session).await
    }

    /// Takes each instance's client URL, and its peer URL where that is known.
    pub async fn ask_all(
        &mut self,
        instances: Vec<(String, Option<String>)>,
    ) -> BTreeMap<String, Answer> {
        let mut answers = self.ask_each(instances).await;
        // A member may advertise a name, or be outside the group.
        let members = Cluster::find(&answers).map(|cluster| &cluster.view.members);
        let advertised = members.into_iter().flatten().flat_map(client_urls);
        let others: BTreeSet<_> = advertised
            .filter(|url| !answers.contains_key(url))
            .collect();
        let others = others.into_iter().map(|url| (url, None)).collect();
        answers.extend(self.ask_each(others).await);
        self.sessions.retain(|url, _| answers.contains_key(url));
        answers
    }

    async fn ask_each(&mut self, urls: Vec<(String, Option<String>)>) -> BTreeMap<String, Answer> {
        for (url, _) in &urls {
            self.sessions.entry(url.clone()).or_default();
        }
        let this = &*self;
        let asking = urls.into_iter().map(|(url, peer_url)| async move {
            let answer = this.ask(&url, peer_url).await;
            (url, answer)
        });
        join_all(asking).await.into_iter().collect()
    }

    async fn ask(&self, url: &str, peer_url: Option<String>) -> Answer {
        let parts = match Url::parse(url) {
            Ok(parts) => parts,
            Err(error) => return Answer::Silent(error.to_string()),
        };
        let host = parts.host_str().unwrap_or_default();
        let port = parts.port_or_known_default().unwrap_or_default();
        match try_connect(host, port, READ_LIMIT).await {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::ConnectionRefused => return Answer::Closed,
            Err(error) => return Answer::Silent(crate::host::describe(&error)),
        }
        match self.ask_over_grpc(url).await {
            Ok(answer) => answer,
            Err(EtcdError::Learner) => Answer::Learner,
            Err(EtcdError::Unreachable(_)) => {
                Answer::Starting(match peer_url.and_then(|url| Url::parse(&url).ok()) {
                    Some(url) => members_at_peer_port(&url, self.access.tls).await,
                    None => None,
                })
            }
            Err(error) => Answer::Refusing(error.to_string()),
        }
    }

    async fn ask_over_grpc(&self, url: &str) -> Result<Answer, EtcdError> {
        let connection = self.connect(url).await?;
        match connection.linearizable_read().await {
            Ok(_) => {}
            Err(error) if error.is_unable() => {
                return Ok(Answer::NoQuorum(connection.members(READ_LIMIT).await?));
            }
            Err(error) => return Err(error),
        }
        let view = connection.members(READ_LIMIT).await?;
        let status = connection.release_and_leader().await;
        Ok(Answer::Serving { view, status })
    }
}
