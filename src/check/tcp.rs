//! `--tcp`: a port accepts connections.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::host::names;
use crate::model::Finding;
use crate::wait::Probe;

#[derive(Clone, Debug)]
pub struct TcpSpec {
    pub host: String,
    pub port: u16,
    pub limit: Duration,
}

impl Probe for TcpSpec {
    fn look(&mut self) -> LocalBoxFuture<'_, Finding> {
        Box::pin(names::knock(&self.host, self.port, self.limit).map(judge))
    }
}

fn judge(knocked: Result<(), String>) -> Finding {
    knocked.map_or_else(Finding::pending, |()| Finding::ready("accepts connections"))
}
