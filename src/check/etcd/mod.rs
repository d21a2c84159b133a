//! `--etcd` and `gate`: whether this member serves, and whether the cluster can do without one.

mod advice;
mod answer;
mod cluster;
mod endpoint;
pub mod grpc;
mod judge;
mod legacy;
mod metrics;
mod probe;
mod survey;
#[cfg(test)]
mod tests;

use std::path::PathBuf;

pub use probe::EtcdProbe;
use url::Url;

use crate::host::tls::Tls;
use crate::model::Secret;

/// What must hold: one of the four levels, or one of `gate`'s two questions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    Quorum,
    Member,
    Spare,
    All,
    MayStop,
    MayRemove,
}

#[derive(Clone, Debug)]
pub enum Password {
    Given(Secret),
    File(PathBuf),
}

#[derive(Clone, Debug)]
pub struct Login {
    pub user: String,
    pub password: Password,
}

/// `--etcd-bootstrap`, with the stack if flags name it.
#[derive(Clone, Debug)]
pub struct Bootstrap {
    pub stack: Option<String>,
}

#[derive(Clone, Debug)]
pub struct EtcdSpec {
    pub endpoints: Vec<Url>,
    pub level: Level,
    pub size: Option<usize>,
    /// A name, or an id in hex.
    pub member: Option<String>,
    pub bootstrap: Option<Bootstrap>,
    pub tls: Tls,
    pub login: Option<Login>,
    /// Whether a FAILURE may follow, which the answer can withhold.
    pub guards: bool,
}

/// A URL as members are told apart by, and as reports show it.
fn address(url: &Url) -> String {
    url.origin().ascii_serialization()
}

fn quorum(voters: usize) -> usize {
    voters / 2 + 1
}
