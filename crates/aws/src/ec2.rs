//! The calls to EC2.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::api::Api;
use super::endpoint::Service;
use super::error::AwsError;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Tag {
    pub key: String,
    pub value: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TagPage {
    tag_set: Vec<Tag>,
    next_token: Option<String>,
}

impl Api {
    pub async fn describe_tags(&self, instance: &str) -> Result<Vec<Tag>, AwsError> {
        let parameters = [
            ("Filter.1.Name", "resource-id"),
            ("Filter.1.Value.1", instance),
        ];
        let mut tags = Vec::new();
        self.call_paged(
            Service::EC2,
            "DescribeTags",
            &parameters,
            |page: TagPage| {
                tags.extend(page.tag_set);
                page.next_token
            },
        )
        .await?;
        Ok(tags)
    }

    pub async fn create_tag(&self, instance: &str, key: &str, value: &str) -> Result<(), AwsError> {
        let parameters = [
            ("ResourceId.1", instance),
            ("Tag.1.Key", key),
            ("Tag.1.Value", value),
        ];
        self.call::<IgnoredAny>(Service::EC2, "CreateTags", &parameters)
            .await
            .map(drop)
    }
}
