//! A client for etcd, with typed replies and errors. It decides nothing.

mod connection;
mod error;
pub mod grpc;
pub(super) mod http;
pub mod lock;
mod members;
pub mod snapshot;

pub use connection::{
    ABSENT, EtcdAccess, EtcdConnection, EtcdSession, Login, Password, READ_TIMEOUT, TxnOutcome,
};
pub use error::{AuthError, EtcdError};
pub use members::{MAX_URLS, MemberList, address, quorum};
