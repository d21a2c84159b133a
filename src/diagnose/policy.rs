//! The least IAM policy with which `run` works under this plan.

use aws::{Aws, AwsError, Found, Origin, Permission, Scope, partition};
use serde::Serialize;
use serde_json::{Value, json};

use super::context::DoctorContext;

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Policy {
    version: &'static str,
    statement: Vec<Statement>,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "PascalCase")]
struct Statement {
    effect: &'static str,
    action: &'static [&'static str],
    resource: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    condition: Option<Value>,
}

/// `None` if no role is needed at all.
pub async fn least(context: &DoctorContext<'_>) -> Option<Policy> {
    let mut statements = Vec::new();
    for permission in context.plan.permissions() {
        if let Some(statement) = statement(&context.aws, permission)
            .await
            .filter(|new| !statements.contains(new))
        {
            statements.push(statement);
        }
    }
    (!statements.is_empty()).then_some(Policy {
        version: "2012-10-17",
        statement: statements,
    })
}

/// What could not be learnt is a `*`.
async fn statement(aws: &Aws, permission: Permission) -> Option<Statement> {
    let account = aws
        .api
        .metadata
        .known_identity()
        .and_then(|identity| identity.account_id.as_deref())
        .unwrap_or("*");
    let region = aws.api.known_region().unwrap_or("*");
    let arn = |service: &str, resource: &str| {
        format!(
            "arn:{}:{service}:{region}:{account}:{resource}",
            partition(region)
        )
    };
    let name = |found: Result<Found, AwsError>| found.map_or("*".into(), |found| found.value);
    let mut condition = None;
    let resource = match permission.scope {
        Scope::UnlessInMetadata(key)
            if aws
                .tag(key)
                .await
                .is_ok_and(|tag| tag.origin == Origin::MetadataTags) =>
        {
            return None;
        }
        Scope::Everything | Scope::UnlessInMetadata(_) => "*".into(),
        Scope::Stack(given) => match name(aws.stack(given.as_deref()).await) {
            stack if stack.starts_with("arn:") => stack,
            stack => arn("cloudformation", &format!("stack/{stack}/*")),
        },
        Scope::Group => arn(
            "autoscaling",
            &format!(
                "autoScalingGroup:*:autoScalingGroupName/{}",
                name(aws.group().await)
            ),
        ),
        Scope::S3(resource) => format!("arn:{}:s3:::{resource}", partition(region)),
        Scope::InstanceTag(key) => {
            condition = Some(json!({"ForAllValues:StringEquals": {"aws:TagKeys": [key]}}));
            arn("ec2", "instance/*")
        }
    };
    Some(Statement {
        effect: "Allow",
        action: permission.actions,
        resource,
        condition,
    })
}
