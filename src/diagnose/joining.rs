//! Whether `join` may make its calls to AWS.

use base::{Diagnosis, Grade};
use etcd::try_join_reads;

use super::context::{DoctorContext, ask};

pub async fn examine(context: &DoctorContext<'_>) -> Option<Diagnosis> {
    let spec = context.plan.join.as_ref()?;
    Some(
        match ask(async || try_join_reads(spec, &context.aws).await).await {
            Ok(text) => Diagnosis::new("join", Grade::Pass, text),
            Err(error) if error.is_forbidden() => {
                Diagnosis::new("join", Grade::Fault, error.to_string())
                    .fix("allow the policy below")
            }
            Err(error) => Diagnosis::new("join", Grade::Fault, error.to_string()),
        },
    )
}
