//! Asks EC2 and Auto Scaling what has become of an instance.

use aws::AwsError;
use aws::history::Activity;

use super::AwsReader;
use crate::client::lock::LockRecord;
use crate::rules::instance;
use crate::view::InstanceStatus;

/// A page holds 100 activities.
const MAX_ACTIVITY_PAGES: usize = 10;

/// The group's scaling activities, newest first, and an error if those are not all.
pub async fn activities(aws: &impl AwsReader) -> (Vec<Activity>, Result<(), AwsError>) {
    let mut activities = Vec::new();
    let result = aws::for_each_page(
        "DescribeScalingActivities",
        MAX_ACTIVITY_PAGES,
        async |token| {
            let page = aws
                .activities(&aws.group_name().await?, false, token)
                .await?;
            activities.extend(page.activities);
            Ok(page.next_token)
        },
    )
    .await;
    (activities, result)
}

/// The status of the instance with this id. `clock` is in seconds since 1970.
pub async fn by_id(aws: &impl AwsReader, id: &str, clock: i64) -> InstanceStatus {
    let reply = match aws.describe_instances("instance-id", &[id]).await {
        Err(error) if !error.is_forbidden() => aws.describe_instance(id).await.or(Err(error)),
        reply => reply,
    };
    let is_forbidden = reply.as_ref().is_err_and(AwsError::is_forbidden);
    match instance::by_ec2(reply) {
        status @ (InstanceStatus::NeverSeen | InstanceStatus::Unknown(_)) if !is_forbidden => {
            instance::with_activities(status, id, &activities(aws).await.0, clock)
        }
        status => status,
    }
}

/// The status of the instance that holds the lock. The lock's own record may show that the instance
/// was in this region and account.
pub async fn of_holder(
    aws: &impl AwsReader,
    id: &str,
    record: &LockRecord,
    clock: i64,
) -> InstanceStatus {
    let status = by_id(aws, id, clock).await;
    let location = record
        .holder
        .location
        .as_ref()
        .filter(|_| record.holder.instance.as_deref() == Some(id));
    if status == InstanceStatus::NeverSeen
        && location.is_some()
        && aws.location().await.as_ref() == location
    {
        return InstanceStatus::Unlisted {
            known_for: record.age(clock),
        };
    }
    status
}
