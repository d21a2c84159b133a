//! Why a call to etcd did not succeed. etcd's own words are read here and nowhere else.

use base::duration::format_duration;
use base::text::truncate;
use host::http::{Failure, NetError};
use host::tls::CertificateProblem;

use super::connection::READ_TIMEOUT;
use super::members::{MAX_MEMBERS, MAX_URLS};

/// Why etcd does not let us in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AuthError {
    LoginRequired,
    PermissionDenied,
    /// The token has expired, or the member has restarted since it was issued.
    StaleToken,
    /// A login was offered to a cluster that has no users.
    NotEnabled,
    /// A wrong user or password, or another refusal.
    Refused,
}

/// Why a call failed. Where the member itself answered, the text completes "the member ...".
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EtcdError {
    /// A certificate, a key or a password on this host cannot be used. etcd was not asked.
    #[error("{0}")]
    LocalSetup(String),
    /// Nothing came back.
    #[error("{0}")]
    Unreachable(String),
    /// The server's certificate did not pass.
    #[error("{0}")]
    Untrusted(String),
    /// The server wants a client certificate, or another one.
    #[error("{0}; see --etcd-cert and --etcd-key")]
    ClientCertificate(String),
    /// With etcd's words.
    #[error(
        "etcd denies access ({1}); give --etcd-user with ETCDCTL_PASSWORD or \
         --etcd-password-file, or --etcd-cert and --etcd-key"
    )]
    Auth(AuthError, String),
    #[error("has no leader")]
    NoLeader,
    #[error("has a new leader, which interrupted the call")]
    LeaderChanged,
    #[error("is a learner, which serves no linearizable read")]
    Learner,
    /// The member answers other calls, and leaves a read unanswered.
    #[error(
        "serves no linearizable read within {}: it lags, or has lost its peers",
        format_duration(READ_TIMEOUT)
    )]
    Lagging,
    /// The other side does not speak gRPC.
    #[error("{0}")]
    NoGrpc(String),
    #[error("lists more than the limit of {MAX_MEMBERS} members")]
    TooManyMembers,
    #[error("lists a member with more than the limit of {MAX_URLS} client URLs")]
    TooManyUrls,
    /// The member answers, but cannot do this now.
    #[error("{0}")]
    Unavailable(String),
}

impl EtcdError {
    /// For a `grpc-status` other than 0. The same cause has different codes in different releases.
    pub(super) fn from_grpc(code: &str, message: &str) -> EtcdError {
        let message = truncate(message.trim_start_matches("etcdserver: "), 200);
        let says = |words| message.contains(words);
        let auth = match () {
            () if says("for learner") => return EtcdError::Learner,
            () if message == "no leader" => return EtcdError::NoLeader,
            () if says("leader changed") || says("previous leader failure") => {
                return EtcdError::LeaderChanged;
            }
            () if says("user name is empty") => AuthError::LoginRequired,
            () if says("permission denied") => AuthError::PermissionDenied,
            () if says("invalid auth token") || says("revision of auth store is old") => {
                AuthError::StaleToken
            }
            () if says("authentication is not enabled") => AuthError::NotEnabled,
            () if says("auth") || says("user name") => AuthError::Refused,
            () => {
                return EtcdError::Unavailable(format!(
                    "answers with gRPC status {code}: {message}"
                ));
            }
        };
        EtcdError::Auth(auth, message)
    }

    /// Whether we were kept from asking, so that the member may well be healthy.
    pub fn is_access_error(&self) -> bool {
        matches!(
            self,
            EtcdError::LocalSetup(_)
                | EtcdError::Untrusted(_)
                | EtcdError::ClientCertificate(_)
                | EtcdError::Auth(..)
        )
    }

    /// Whether the member took the call and said that it cannot serve it now.
    pub fn is_unavailable(&self) -> bool {
        matches!(
            self,
            EtcdError::NoLeader
                | EtcdError::LeaderChanged
                | EtcdError::Lagging
                | EtcdError::Unavailable(_)
        )
    }

    /// Whether RBAC forbids the call. Retrying does not change that.
    pub fn is_forbidden(&self) -> bool {
        matches!(
            self,
            EtcdError::Auth(AuthError::PermissionDenied | AuthError::LoginRequired, _)
        )
    }
}

impl From<NetError> for EtcdError {
    fn from(error: NetError) -> EtcdError {
        match error.failure {
            Failure::LocalFile | Failure::BadSetting => EtcdError::LocalSetup(error.text),
            Failure::Timeout | Failure::Connect => EtcdError::Unreachable(error.text),
            Failure::Untrusted(kind) => {
                let hint = match kind {
                    CertificateProblem::Issuer => "; see --etcd-cacert",
                    CertificateProblem::Name => "; give one of those with --etcd-server-name",
                    CertificateProblem::Dates | CertificateProblem::Algorithm => "",
                };
                EtcdError::Untrusted(error.text + hint)
            }
            Failure::ClientCertificate => EtcdError::ClientCertificate(error.text),
            Failure::Protocol => EtcdError::NoGrpc(error.text),
        }
    }
}
