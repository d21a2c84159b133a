//! Calls to one endpoint over one gRPC connection.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use prost::Message;
use tokio::time::Instant;
use url::Url;

use super::access::{Access, Login, Password};
use super::error::{AuthError, EtcdError};
use super::grpc::{
    self, Alarm, Alarms, AuthenticateRequest, Authenticated, Header, HeaderOnly, MemberList,
    RangeRequest, Status,
};
use super::view::{MOST_MEMBERS, MOST_URLS, View};
use crate::host::http::{Client, Protocol, Request, Route};
use crate::host::secret_file::read_secret;
use crate::host::{describe, names};
use crate::model::Secret;

/// For a linearizable read, and for other calls that need no disk.
pub const READ_LIMIT: Duration = Duration::from_secs(2);
/// For a call that goes through raft.
pub(super) const WRITE_LIMIT: Duration = Duration::from_secs(5);

/// A login costs etcd a bcrypt hash, which takes seconds on a host that is short of CPU.
const LOGIN_LIMIT: Duration = Duration::from_secs(8);

/// What outlasts a connection to one endpoint.
#[derive(Default)]
pub struct Session {
    /// A token, and the password that it was issued for. A login costs etcd a bcrypt hash and a
    /// raft entry, so it is repeated only when either of them has changed.
    token: RefCell<Option<(Secret, Secret)>>,
    has_spoken_grpc: Cell<bool>,
    certificate_warnings: RefCell<Vec<String>>,
}

impl Session {
    /// A line for each certificate of the last exchange that expires soon.
    pub fn certificate_warnings(&self) -> Vec<String> {
        self.certificate_warnings.borrow().clone()
    }

    /// Once it has, a broken connection is never taken for a server that only has `/health`.
    pub fn has_spoken_grpc(&self) -> bool {
        self.has_spoken_grpc.get()
    }
}

pub struct Connection {
    url: Url,
    client: Client,
    /// The user and the password, where they may be sent to this endpoint.
    login: Option<(String, Secret)>,
    session: Rc<Session>,
}

impl Connection {
    /// Reads the certificates and the password, and looks up the host's name, so that none of this
    /// counts against the time limit of a call. The first call connects.
    pub async fn open(
        url: &Url,
        access: Access<'_>,
        session: Rc<Session>,
    ) -> Result<Connection, EtcdError> {
        let addresses = names::resolve(url)
            .await
            .map_err(|error| EtcdError::Unreachable(describe(&error)))?;
        let client =
            Client::open(&Route::direct(access.tls), url, Protocol::Http2, &addresses).await?;
        let login = match access.login {
            Some(_) if access.requires_tls && url.scheme() != "https" => None,
            Some(Login {
                user,
                password: Password::Given(password),
            }) => Some((user.clone(), password.clone())),
            Some(Login {
                user,
                password: Password::File(path),
            }) => {
                let password = read_secret(path)
                    .await
                    .map_err(|error| EtcdError::LocalSetup(error.to_string()))?;
                Some((user.clone(), password))
            }
            None => None,
        };
        Ok(Connection {
            url: url.clone(),
            client,
            login,
            session,
        })
    }

    /// How long a linearizable read takes. It proves quorum, and that this member has caught up.
    pub async fn linearizable_read(&self) -> Result<Duration, EtcdError> {
        self.read_header().await.map(|(took, _)| took)
    }

    /// The same, with the reply's header, unless RBAC hides it. The header names the member, and
    /// the revision that the read saw.
    pub async fn read_header(&self) -> Result<(Duration, Option<Header>), EtcdError> {
        let request = RangeRequest {
            key: "health".into(),
            count_only: true,
        };
        let mut is_renewed = false;
        loop {
            self.log_in().await?;
            let began = Instant::now();
            match self
                .call("KV/Range", &request, Leader::Required, READ_LIMIT)
                .await
            {
                Ok(HeaderOnly { header }) => return Ok((began.elapsed(), header)),
                // etcd looks at permissions only after the quorum round, so these two prove as
                // much as a success does.
                Err(EtcdError::Auth(AuthError::PermissionDenied | AuthError::LoginRequired, _)) => {
                    return Ok((began.elapsed(), None));
                }
                Err(EtcdError::Auth(..)) if !is_renewed && self.session.token.take().is_some() => {
                    is_renewed = true
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// A member without quorum answers this too, from what it last knew.
    pub async fn members(&self, limit: Duration) -> Result<View, EtcdError> {
        let MemberList { header, members } = self
            .call("Cluster/MemberList", &(), Leader::Optional, limit)
            .await?;
        let header = header.unwrap_or_default();
        within_limits(View {
            cluster: header.cluster_id,
            member: header.member_id,
            term: header.raft_term,
            members,
        })
    }

    /// This goes through raft and the WAL, so it takes as long as a commit, and costs a raft entry.
    pub async fn alarms(&self, limit: Duration) -> Result<Vec<Alarm>, EtcdError> {
        let Alarms { alarms } = self
            .call("Maintenance/Alarm", &(), Leader::Required, limit)
            .await?;
        Ok(alarms)
    }

    /// Some releases give this to root alone.
    pub async fn status(&self, limit: Duration) -> Result<Status, EtcdError> {
        self.call("Maintenance/Status", &(), Leader::Optional, limit)
            .await
    }

    /// A call that needs a leader and rights. It is made again only if the token was refused.
    pub(super) async fn call_as_user<M: Message + Default>(
        &self,
        method: &str,
        request: &impl Message,
        limit: Duration,
    ) -> Result<M, EtcdError> {
        decode(
            &self
                .exchange_as_user(method, grpc::frame(request), limit)
                .await?,
        )
    }

    async fn exchange_as_user(
        &self,
        method: &str,
        body: Vec<u8>,
        limit: Duration,
    ) -> Result<Vec<u8>, EtcdError> {
        let mut is_renewed = false;
        loop {
            self.log_in().await?;
            match self
                .exchange(method, body.clone(), Leader::Required, limit)
                .await
            {
                Err(EtcdError::Auth(AuthError::StaleToken, _))
                    if !is_renewed && self.session.token.take().is_some() =>
                {
                    is_renewed = true
                }
                result => return result,
            }
        }
    }

    async fn log_in(&self) -> Result<(), EtcdError> {
        let Some((user, password)) = &self.login else {
            return Ok(());
        };
        if self
            .session
            .token
            .borrow()
            .as_ref()
            .is_some_and(|(_, issued_for)| issued_for == password)
        {
            return Ok(());
        }
        self.session.token.take();
        let request = AuthenticateRequest {
            name: user.clone(),
            password: password.expose().into(),
        };
        match self
            .call("Auth/Authenticate", &request, Leader::Required, LOGIN_LIMIT)
            .await
        {
            Ok(Authenticated { token }) => {
                self.session
                    .token
                    .replace(Some((Secret::new(token), password.clone())));
                Ok(())
            }
            Err(EtcdError::Auth(AuthError::NotEnabled, _)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn call<M: Message + Default>(
        &self,
        method: &str,
        request: &impl Message,
        leader: Leader,
        limit: Duration,
    ) -> Result<M, EtcdError> {
        let body = self
            .exchange(method, grpc::frame(request), leader, limit)
            .await?;
        decode(&body)
    }

    /// HTTP 200 is not success: only `grpc-status` is.
    async fn exchange(
        &self,
        method: &str,
        body: Vec<u8>,
        leader: Leader,
        limit: Duration,
    ) -> Result<Vec<u8>, EtcdError> {
        let mut url = self.url.clone();
        url.set_path(&format!("/etcdserverpb.{method}"));
        let mut request = Request::new(http::Method::POST, url, limit)
            .header("content-type", "application/grpc")
            .header("te", "trailers");
        if leader == Leader::Required {
            request = request.header("hasleader", "true");
        }
        if let Some((token, _)) = self.session.token.borrow().as_ref() {
            request = request.header("token", token.expose());
        }
        let reply = self
            .client
            .exchange(request.body(body).body_limit(256 * 1024))
            .await?;
        let warnings = reply.warnings.clone();
        self.session.certificate_warnings.replace(warnings);
        let Some(code) = reply.header("grpc-status") else {
            return Err(EtcdError::NoGrpc(format!(
                "answers HTTP {} without gRPC",
                reply.status
            )));
        };
        self.session.has_spoken_grpc.set(true);
        if code != "0" {
            return Err(EtcdError::from_grpc(
                code,
                reply.header("grpc-message").unwrap_or_default(),
            ));
        }
        Ok(reply.body)
    }
}

/// Unless a call says that it needs a leader, a member that has none waits seven seconds to say so.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Leader {
    Required,
    Optional,
}

fn decode<M: Message + Default>(body: &[u8]) -> Result<M, EtcdError> {
    grpc::unframe(body).ok_or_else(|| EtcdError::Unable("sent a malformed gRPC reply".into()))
}

pub(super) fn within_limits(view: View) -> Result<View, EtcdError> {
    if view.members.len() > MOST_MEMBERS {
        Err(EtcdError::TooManyMembers)
    } else if view
        .members
        .iter()
        .any(|member| member.client_urls.len() > MOST_URLS)
    {
        Err(EtcdError::TooManyUrls)
    } else {
        Ok(view)
    }
}
