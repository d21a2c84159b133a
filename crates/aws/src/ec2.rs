//! The calls to EC2.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::api::Api;
use super::endpoint::Service;
use super::error::AwsError;

/// An instance has at most 50 tags of its own, and a page holds at least 5.
const MOST_TAG_PAGES: usize = 20;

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
        let (mut tags, mut next) = (Vec::new(), None::<String>);
        for _ in 0..MOST_TAG_PAGES {
            let mut parameters = vec![
                ("Filter.1.Name", "resource-id"),
                ("Filter.1.Value.1", instance),
            ];
            parameters.extend(next.as_deref().map(|token| ("NextToken", token)));
            let page: TagPage = self.call(Service::EC2, "DescribeTags", &parameters).await?;
            tags.extend(page.tag_set);
            next = page.next_token;
            if next.is_none() {
                return Ok(tags);
            }
        }
        Err(AwsError::NotYet(format!(
            "ec2:DescribeTags did not end within {MOST_TAG_PAGES} pages"
        )))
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
