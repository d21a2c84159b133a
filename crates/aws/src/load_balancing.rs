//! The call to Elastic Load Balancing.

use serde::Deserialize;

use super::api::Api;
use super::endpoint::Service;
use super::error::AwsError;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct TargetHealth {
    pub state: String,
    pub reason: Option<String>,
    pub description: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Description {
    target_health: TargetHealth,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Descriptions {
    target_health_descriptions: Vec<Description>,
}

impl Api {
    /// The health of each of the instance's registrations with a target group.
    pub async fn describe_target_health(
        &self,
        group_arn: &str,
        instance: &str,
        port: Option<u16>,
    ) -> Result<Vec<TargetHealth>, AwsError> {
        let port = port.map(|port| port.to_string());
        let mut parameters = vec![
            ("TargetGroupArn", group_arn),
            ("Targets.member.1.Id", instance),
        ];
        parameters.extend(port.as_deref().map(|port| ("Targets.member.1.Port", port)));
        let reply: Descriptions = self
            .call(Service::LOAD_BALANCING, "DescribeTargetHealth", &parameters)
            .await?;
        Ok(reply
            .target_health_descriptions
            .into_iter()
            .map(|entry| entry.target_health)
            .collect())
    }
}
