//! This instance: its id, its stack and its Auto Scaling group, and how each was learnt.

use std::cell::RefCell;
use std::collections::BTreeMap;

use base::Lifecycle;

use super::api::Api;
use super::error::AwsError;
use super::settings::{AwsSettings, Found, Origin};

/// The tags that CloudFormation puts on an instance.
pub struct StackTags;

impl StackTags {
    pub const STACK: &str = "aws:cloudformation:stack-name";
    pub const RESOURCE: &str = "aws:cloudformation:logical-id";
}

pub const GROUP_TAG: &str = "aws:autoscaling:groupName";

/// AWS as this instance sees it. Calls that concern no instance go through `api`.
pub struct Aws {
    pub api: Api,
    tags: RefCell<BTreeMap<String, Found>>,
}

impl Aws {
    pub fn new(settings: AwsSettings) -> Aws {
        Aws {
            api: Api::new(settings),
            tags: RefCell::default(),
        }
    }

    /// The id that signals carry. It is never made up: a wrong one would count as another
    /// instance's signal.
    pub async fn id(&self) -> Result<Found, AwsError> {
        if let Some(id) = &self.api.settings.id {
            return Ok(Found {
                value: id.clone(),
                origin: Origin::Given,
            });
        }
        let id = match self.api.metadata.identity().await {
            Ok(identity) => Ok(identity.instance_id.clone()),
            // OpenStack serves the id, but no identity document.
            Err(absent @ AwsError::NotYet(_)) => {
                let id = self
                    .api
                    .metadata
                    .get("meta-data/instance-id")
                    .await
                    .ok()
                    .flatten();
                id.filter(|id| id.starts_with("i-")).ok_or(absent)
            }
            Err(error) => Err(error),
        };
        let id = id.map_err(|error| error.about("the instance id", "give --id"))?;
        Ok(Found::new(&id, Origin::Metadata))
    }

    /// The id that EC2, Auto Scaling and load balancers know, which `--id` need not be.
    pub async fn instance_id(&self) -> Result<String, AwsError> {
        if let Some(id) = self
            .api
            .settings
            .id
            .as_ref()
            .filter(|id| id.starts_with("i-"))
        {
            return Ok(id.clone());
        }
        let identity = self.api.metadata.identity().await;
        Ok(identity
            .map_err(|error| error.about("the instance id", "give --id i-..."))?
            .instance_id
            .clone())
    }

    /// The instance id as the metadata service gives it, whatever `--id` says.
    pub async fn real_id(&self) -> Option<String> {
        Some(self.api.metadata.identity().await.ok()?.instance_id.clone())
    }

    pub async fn stack(&self, given: Option<&str>) -> Result<Found, AwsError> {
        let found = self.given_or_tag(given, StackTags::STACK).await;
        found.map_err(|error| error.about("the stack", "or give --stack and --resource"))
    }

    pub async fn resource(&self, given: Option<&str>) -> Result<Found, AwsError> {
        let found = self.given_or_tag(given, StackTags::RESOURCE).await;
        found.map_err(|error| error.about("the resource", "or give --resource"))
    }

    /// The Auto Scaling group, from its tag or else from the API.
    pub async fn group(&self) -> Result<Found, AwsError> {
        if let Ok(Some(found)) = self.metadata_tag(GROUP_TAG).await {
            return Ok(found);
        }
        let id = self.instance_id().await?;
        let found = match self.api.describe_group_instance(&id).await {
            Ok(Some(instance)) => Found::new(
                &instance.auto_scaling_group_name,
                Origin::Call("autoscaling:DescribeAutoScalingInstances"),
            ),
            Ok(None) => {
                return Err(AwsError::NotYet(format!(
                    "{id} is in no Auto Scaling group"
                )));
            }
            Err(denied) if denied.is_denied() => match self.tag(GROUP_TAG).await {
                Err(AwsError::NotYet(_) | AwsError::Setup(_)) => return Err(denied),
                found => found?,
            },
            Err(error) => return Err(error),
        };
        self.tags
            .borrow_mut()
            .insert(GROUP_TAG.into(), found.clone());
        Ok(found)
    }

    /// Where Auto Scaling is taking the instance.
    pub async fn lifecycle(&self) -> Result<Lifecycle, AwsError> {
        let metadata = &self.api.metadata;
        let is_off_ec2 = || self.api.settings.id.is_some() && metadata.known_identity().is_none();
        match metadata
            .get("meta-data/autoscaling/target-lifecycle-state")
            .await
        {
            Ok(Some(state)) if state.trim().ends_with("Terminated") => Ok(Lifecycle::Terminated),
            Ok(Some(state)) if state.trim().starts_with("Warmed:") => Ok(Lifecycle::WarmPool),
            Ok(Some(_)) => Ok(Lifecycle::InService),
            Ok(None) | Err(AwsError::Setup(_)) => Ok(Lifecycle::Unset),
            // With `--id`, there may be no metadata service at all.
            Err(AwsError::MetadataDown {
                was_reached: false, ..
            }) if is_off_ec2() => Ok(Lifecycle::Unset),
            Err(error) => Err(error),
        }
    }

    async fn given_or_tag(&self, given: Option<&str>, key: &str) -> Result<Found, AwsError> {
        match given {
            Some(value) => Ok(Found::new(value, Origin::Given)),
            None => self.tag(key).await,
        }
    }

    /// A tag from the metadata service or, where that serves none, from EC2.
    pub async fn tag(&self, key: &str) -> Result<Found, AwsError> {
        let tags_are_served = match self.metadata_tag(key).await {
            Ok(Some(found)) => return Ok(found),
            Ok(None) => self
                .api
                .metadata
                .get("meta-data/tags/instance")
                .await?
                .is_some(),
            Err(error) if error.is_turned_off() && self.api.settings.id.is_some() => false,
            Err(error) => return Err(error),
        };
        if !tags_are_served {
            self.learn_tags_from_ec2().await?;
        }
        let absent = || {
            AwsError::NotYet(format!(
                "the instance has no tag {key}; launch it from a stack"
            ))
        };
        self.known_tag(key).ok_or_else(absent)
    }

    fn known_tag(&self, key: &str) -> Option<Found> {
        self.tags.borrow().get(key).cloned()
    }

    async fn metadata_tag(&self, key: &str) -> Result<Option<Found>, AwsError> {
        if self.known_tag(key).is_none()
            && let Some(value) = self
                .api
                .metadata
                .get(&format!("meta-data/tags/instance/{key}"))
                .await?
            && !value.trim().is_empty()
        {
            self.tags
                .borrow_mut()
                .insert(key.into(), Found::new(&value, Origin::MetadataTags));
        }
        Ok(self.known_tag(key))
    }

    /// Keeps only the tags that AWS itself has set.
    async fn learn_tags_from_ec2(&self) -> Result<(), AwsError> {
        let tags = match self.api.describe_tags(&self.instance_id().await?).await {
            Err(error) if error.is_forbidden() => {
                return Err(AwsError::NotYet(format!(
                    "the metadata service serves no tags and ec2:DescribeTags failed ({error}); \
                     set InstanceMetadataTags to enabled, or allow that action"
                )));
            }
            tags => tags?,
        };
        for tag in tags.into_iter().filter(|tag| tag.key.starts_with("aws:")) {
            let found = Found::new(&tag.value, Origin::Call("ec2:DescribeTags"));
            self.tags.borrow_mut().entry(tag.key).or_insert(found);
        }
        Ok(())
    }
}
