//! What EC2 knows of instances: their states, addresses and tags.

use serde::Deserialize;

use super::api::Api;
use super::ec2::Tag;
use super::endpoint::Service;
use super::error::AwsError;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Ec2Instance {
    pub instance_id: String,
    instance_state: InstanceState,
    /// Empty once it is terminated, and in a subnet that has only IPv6.
    private_ip_address: String,
    ipv6_address: String,
    /// What the instance's `hostname -f` gives.
    pub private_dns_name: String,
    /// When it was last started.
    pub launch_time: Option<crate::history::Timestamp>,
    tag_set: Vec<Tag>,
}

impl Ec2Instance {
    /// An instance that is shutting down is not terminated yet, and its member may still answer.
    pub fn is_terminated(&self) -> bool {
        self.instance_state.name == "terminated"
    }

    /// Such as `running` or `stopped`.
    pub fn state(&self) -> &str {
        &self.instance_state.name
    }

    /// Its private address, as the host of a URL.
    pub fn host(&self) -> Option<String> {
        let ipv4 = self.private_ip_address.parse().map(url::Host::<&str>::Ipv4);
        let host = ipv4.or_else(|_| self.ipv6_address.parse().map(url::Host::Ipv6));
        host.ok().map(|host| host.to_string())
    }

    pub fn tag(&self, key: &str) -> Option<&str> {
        let tag = self.tag_set.iter().find(|tag| tag.key == key);
        tag.map(|tag| tag.value.as_str())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct InstanceState {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Page {
    reservation_set: Vec<Reservation>,
    next_token: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Reservation {
    instances_set: Vec<Ec2Instance>,
}

impl Api {
    /// The instances that have one of these values for a filter, such as `instance-id`. EC2 leaves
    /// out those that are too new, and those that were terminated about an hour ago or more.
    pub async fn describe_instances(
        &self,
        filter: &str,
        values: &[&str],
    ) -> Result<Vec<Ec2Instance>, AwsError> {
        let names: Vec<_> = (1..=values.len())
            .map(|number| format!("Filter.1.Value.{number}"))
            .collect();
        let mut parameters = vec![("Filter.1.Name", filter)];
        parameters.extend(names.iter().map(String::as_str).zip(values.iter().copied()));
        let mut instances = Vec::new();
        self.call_paged(
            Service::EC2,
            "DescribeInstances",
            &parameters,
            |page: Page| {
                let reservations = page.reservation_set.into_iter();
                instances.extend(reservations.flat_map(|reservation| reservation.instances_set));
                page.next_token
            },
        )
        .await?;
        Ok(instances)
    }

    /// One instance, asked for without a filter. While a zone is out, only such a call works, and
    /// only for an instance in another zone. An instance that EC2 does not list is an error.
    pub async fn describe_instance(&self, id: &str) -> Result<Vec<Ec2Instance>, AwsError> {
        let page: Page = self
            .call(Service::EC2, "DescribeInstances", &[("InstanceId.1", id)])
            .await?;
        let reservations = page.reservation_set.into_iter();
        Ok(reservations
            .flat_map(|reservation| reservation.instances_set)
            .collect())
    }
}
