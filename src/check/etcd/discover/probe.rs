//! The etcd check for a member that has to be found first. It may start after the wait has.

use std::rc::Rc;

use futures_util::future::LocalBoxFuture;

use super::access::{Discovery, discover};
use crate::aws::Aws;
use crate::check::etcd::probe::EtcdProbe;
use crate::check::etcd::spec::EtcdSpec;
use crate::model::Finding;
use crate::wait::{Probe, USUAL_REST};

struct Member {
    probe: EtcdProbe,
    origin: String,
    was_ready: bool,
}

pub struct DiscoveringProbe {
    spec: EtcdSpec,
    aws: Rc<Aws>,
    /// Once there has been a member, its absence is a fault.
    member: Option<Member>,
}

impl DiscoveringProbe {
    pub fn new(spec: EtcdSpec, aws: Rc<Aws>) -> Self {
        DiscoveringProbe {
            spec,
            aws,
            member: None,
        }
    }

    async fn find_and_ask(&mut self) -> Finding {
        let discovery = match &self.member {
            Some(member) if member.was_ready => Discovery::Nothing,
            _ => discover(&self.spec).await,
        };
        // A restart can change its flags, and the path into its container.
        if let Discovery::Found(spec, origin) = &discovery
            && self
                .member
                .as_ref()
                .is_none_or(|member| member.origin != *origin)
        {
            self.member = Some(Member {
                probe: EtcdProbe::new((**spec).clone(), self.aws.clone()),
                origin: origin.clone(),
                was_ready: false,
            });
        }
        let Some(member) = &mut self.member else {
            return without_member(&self.spec, &discovery);
        };
        let mut finding = member.probe.look().await;
        member.was_ready = finding.is_ready();
        finding
            .details
            .extend(member.origin.split("; ").map(String::from));
        finding
    }
}

fn without_member(spec: &EtcdSpec, discovery: &Discovery) -> Finding {
    const NONE: &str = "no etcd member runs on this host";
    let is_expected = spec.size.is_some() || spec.member.is_some() || spec.level.is_gate();
    match discovery {
        Discovery::NotChecked(cause) => Finding::unknown(format!("not checked: {cause}")),
        Discovery::Stopped(folder) => {
            Finding::pending(format!("{NONE}, but {folder} holds the data of one"))
        }
        _ if is_expected => Finding::pending(NONE),
        _ => Finding::absent(NONE),
    }
}

impl Probe for DiscoveringProbe {
    fn look(&mut self) -> LocalBoxFuture<'_, Finding> {
        Box::pin(self.find_and_ask())
    }

    fn rest(&mut self) -> LocalBoxFuture<'_, ()> {
        match &mut self.member {
            Some(member) => member.probe.rest(),
            None => Box::pin(tokio::time::sleep(USUAL_REST)),
        }
    }
}
