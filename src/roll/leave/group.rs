//! What `leave` learns of its group. It is read beside the looks, so that a slow API delays none.

use std::cell::RefCell;
use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::Notify;

use super::protocol::Capacity;
use crate::aws::{Aws, AwsError};

const INTERVAL: Duration = Duration::from_secs(5);
/// A larger group is no etcd cluster, and its instances are not asked.
const MOST_INSTANCES: usize = 32;
/// How long the first look waits for the first answer.
const FIRST_ANSWER_LIMIT: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct GroupFacts {
    pub capacity: Capacity,
    /// The addresses of its instances, where a member that is down can find its peers.
    pub hosts: Vec<String>,
}

pub struct GroupWatch {
    facts: RefCell<GroupFacts>,
    was_read: Notify,
}

impl GroupWatch {
    pub fn new() -> GroupWatch {
        GroupWatch {
            facts: RefCell::new(GroupFacts {
                capacity: Capacity::Unknown("no answer yet".into()),
                hosts: Vec::new(),
            }),
            was_read: Notify::new(),
        }
    }

    pub fn facts(&self) -> GroupFacts {
        self.facts.borrow().clone()
    }

    pub async fn first_answer(&self) {
        let _ = tokio::time::timeout(FIRST_ANSWER_LIMIT, self.was_read.notified()).await;
    }

    /// Runs until it is dropped.
    pub async fn follow(&self, aws: &Aws) -> Infallible {
        let mut located = Vec::new();
        loop {
            let capacity = match self.read(aws, &mut located).await {
                Ok(()) => None,
                Err(error) if error.is_forbidden() => Some(Capacity::Forbidden),
                Err(error) => Some(Capacity::Unknown(error.to_string())),
            };
            if let Some(capacity) = capacity {
                let was =
                    std::mem::replace(&mut self.facts.borrow_mut().capacity, capacity.clone());
                if capacity == Capacity::Forbidden && was != capacity {
                    tracing::warn!(
                        "without autoscaling:DescribeAutoScalingGroups only --etcd-size counts, \
                         so a scale-in or a deletion may be held until --timeout"
                    );
                }
            }
            self.was_read.notify_one();
            tokio::time::sleep(INTERVAL).await;
        }
    }

    /// `located` are the instances whose addresses are known.
    async fn read(&self, aws: &Aws, located: &mut Vec<String>) -> Result<(), AwsError> {
        let name = aws.group().await?.value;
        let group = aws.api.describe_group(&name).await?;
        let group = group.ok_or_else(|| AwsError::NotYet(format!("there is no group {name}")))?;
        self.facts.borrow_mut().capacity = Capacity::Known(group.capacity());
        let mut ids: Vec<_> = group.instances.into_iter().map(|i| i.instance_id).collect();
        ids.sort();
        if ids != *located && (1..=MOST_INSTANCES).contains(&ids.len()) {
            let wanted: Vec<_> = ids.iter().map(String::as_str).collect();
            // Without them, the remembered peers are still asked.
            if let Ok(found) = aws.api.describe_instances("instance-id", &wanted).await {
                self.facts.borrow_mut().hosts = found.iter().filter_map(|i| i.host()).collect();
                *located = ids;
            }
        }
        Ok(())
    }
}
