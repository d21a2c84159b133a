//! `--target-group`: the load balancer calls this instance healthy.

use std::rc::Rc;
use std::time::Duration;

use aws::load_balancing::TargetHealth;
use aws::{Aws, AwsError, ErrorKind, Permission, Scope};
use base::{Finding, WindowStart};
use futures_util::future::LocalBoxFuture;
use host::probe::Probe;

#[derive(Clone, Debug)]
pub struct TargetGroupSpec {
    pub arn: String,
    /// Needed only where the instance is registered on another port than the group's.
    pub port: Option<u16>,
}

impl TargetGroupSpec {
    pub fn permissions(&self) -> Vec<Permission> {
        vec![Permission::new(
            &["elasticloadbalancing:DescribeTargetHealth"],
            Scope::Everything,
        )]
    }

    pub async fn observe(&self, aws: &Aws) -> Result<Vec<TargetHealth>, AwsError> {
        aws.api
            .describe_target_health(&self.arn, &aws.instance_id().await?, self.port)
            .await
    }
}

pub struct TargetGroupProbe {
    spec: TargetGroupSpec,
    aws: Rc<Aws>,
    /// Looks in a row that AWS did not answer.
    unanswered: u32,
}

impl TargetGroupProbe {
    pub fn new(spec: TargetGroupSpec, aws: Rc<Aws>) -> Self {
        TargetGroupProbe {
            spec,
            aws,
            unanswered: 0,
        }
    }
}

impl Probe for TargetGroupProbe {
    fn poll(&mut self) -> LocalBoxFuture<'_, Finding> {
        Box::pin(async {
            let answer = self.spec.observe(&self.aws).await;
            self.unanswered = if matches!(answer, Err(AwsError::Service(_))) {
                self.unanswered + 1
            } else {
                0
            };
            judge(answer)
        })
    }

    /// A whole fleet shares the account's rate limit, and a balancer checks no more often than every 5 s.
    fn rest(&mut self) -> LocalBoxFuture<'_, ()> {
        let millis = fastrand::u64(5000..7500) << self.unanswered.min(2);
        Box::pin(tokio::time::sleep(Duration::from_millis(millis)))
    }
}

pub fn judge(answer: Result<Vec<TargetHealth>, AwsError>) -> Finding {
    let targets = match answer {
        Ok(targets) => targets,
        Err(AwsError::Service(error)) if error.kind == ErrorKind::NoSuchTargetGroup => {
            return Finding::broken(format!("no such target group: {}", error.message));
        }
        Err(AwsError::Service(error)) if error.kind == ErrorKind::InvalidTarget => {
            return Finding::pending(error.message);
        }
        Err(error) if error.is_forbidden() => {
            return Finding::unknown(format!(
                "{error}; allow elasticloadbalancing:DescribeTargetHealth"
            ));
        }
        Err(error) => return Finding::unknown(error.to_string()),
    };
    if targets.is_empty() {
        return Finding::pending("not registered with the target group");
    }
    let Some(sick) = targets.into_iter().find(|target| target.state != "healthy") else {
        // The balancer's own healthy threshold is a window already.
        return Finding::ready("the load balancer calls it healthy").steady(WindowStart::Settled);
    };
    let why = [sick.reason, sick.description]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join(", ");
    let reason = format!("the load balancer calls it {}: {why}", sick.state);
    Finding::pending(reason.trim_end_matches([':', ' ']))
}
