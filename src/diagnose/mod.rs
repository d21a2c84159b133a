//! The questions of `doctor` and `explain`. They change nothing, and send no signal.

mod access;
mod context;
mod expiry;
mod explain;
mod joining;
mod leaving;
mod policy;
mod stack;
mod targets;
pub mod template;
mod units;
mod user_data;

use std::rc::Rc;

pub(crate) use explain::explain;
pub use leaving::etcd_role;
pub use policy::Policy;

use aws::Aws;
use aws::store::Store;
use base::Diagnosis;
use etcd::recover::examine_restore;
use etcd::snapshot::examine_store;

use crate::check::CheckKind;
use crate::config::Plan;

/// Whether `run` would work here under this plan, and the least IAM policy that it needs.
pub(crate) async fn examine(plan: &Plan, aws: Aws) -> (Vec<Diagnosis>, Option<Policy>) {
    let context = context::DoctorContext {
        plan,
        aws: Rc::new(aws),
    };
    let outside = async {
        let (mut diagnoses, is_reachable) = access::examine(&context).await;
        diagnoses.extend(targets::examine(&context, is_reachable).await);
        diagnoses.extend(leaving::examine(&context).await);
        diagnoses.extend(joining::examine(&context).await);
        if let Some(url) = &plan.store {
            let store = Store::new(url, context.aws.clone());
            let etcd = plan.checks.iter().find_map(|check| match &check.spec {
                CheckKind::Etcd(etcd) => Some(etcd),
                _ => None,
            });
            diagnoses.push(examine_store(&store, etcd, plan.leave.is_some()).await);
        }
        if let Some(spec) = &plan.join {
            diagnoses.extend(examine_restore(spec, context.aws.clone()).await);
        }
        diagnoses
    };
    let (outside, units) = tokio::join!(outside, units::examine(plan));
    (
        [outside, units, user_data::examine(plan).await].concat(),
        policy::least(&context).await,
    )
}
