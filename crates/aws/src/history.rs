//! The calls that read what has happened: scaling activities and console logs.

use aws_smithy_types::date_time::Format;
use aws_smithy_types::{DateTime, base64};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::api::Api;
use super::endpoint::Service;
use super::error::{AwsError, ErrorKind};

/// A time in a reply. It orders as times do, and shows itself to the second, in UTC.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp {
    millis: i64,
}

impl Timestamp {
    /// From seconds since 1970.
    pub fn from_secs(seconds: i64) -> Timestamp {
        Timestamp {
            millis: seconds.saturating_mul(1000),
        }
    }

    /// By this host's clock.
    pub fn now() -> Timestamp {
        Timestamp::of(std::time::SystemTime::now().into()).unwrap_or_default()
    }

    /// The time from `earlier` until this one, or zero if `earlier` is later.
    pub fn since(self, earlier: Timestamp) -> std::time::Duration {
        let millis = self.millis.saturating_sub(earlier.millis);
        std::time::Duration::from_millis(millis.try_into().unwrap_or(0))
    }

    /// Milliseconds since 1970.
    pub fn millis(self) -> i64 {
        self.millis
    }

    /// The time from then until `now`, which is in seconds since 1970.
    pub fn age(self, now: i64) -> std::time::Duration {
        std::time::Duration::from_secs(
            now.saturating_sub(self.millis / 1000)
                .try_into()
                .unwrap_or(0),
        )
    }

    pub(super) fn of(time: DateTime) -> Option<Timestamp> {
        let millis = time.to_millis().ok()?;
        Some(Timestamp { millis })
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let time = DateTime::from_str(&text, Format::DateTimeWithOffset);
        let time = time.ok().and_then(Timestamp::of);
        time.ok_or_else(|| serde::de::Error::custom("not a time"))
    }
}

impl Serialize for Timestamp {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let text = DateTime::from_millis(self.millis).fmt(Format::DateTime);
        serializer.serialize_str(&text.map_err(serde::ser::Error::custom)?)
    }
}

impl std::fmt::Display for Timestamp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let time = DateTime::from_secs(self.millis / 1000);
        f.write_str(&time.fmt(Format::DateTime).unwrap_or_default())
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Activity {
    /// Such as `Launching a new EC2 instance: i-0123456789abcdef0`.
    pub description: String,
    pub start_time: Timestamp,
    pub status_code: String,
    pub status_message: Option<String>,
}

impl Activity {
    /// Whether it launches an instance into service, and not into a warm pool.
    pub fn is_launch(&self) -> bool {
        self.description.starts_with("Launching") && !self.is_launch_into_warm_pool()
    }

    /// Whether it launches an instance that does not go into service.
    pub fn is_launch_into_warm_pool(&self) -> bool {
        self.description.starts_with("Launching") && self.description.contains("into warm pool")
    }

    /// Whether Auto Scaling has finished terminating the instance.
    pub fn is_finished_termination(&self) -> bool {
        self.description.starts_with("Terminating") && self.status_code == "Successful"
    }

    /// The instance that it concerns. A launch that failed may have none.
    pub fn instance(&self) -> Option<&str> {
        let mut words = self.description.split([' ', '.']);
        words.find(|word| word.starts_with("i-"))
    }

    /// Why it did not succeed, if it did not.
    pub fn failure(&self) -> Option<&str> {
        match self.status_code.as_str() {
            "Failed" | "Cancelled" => self.status_message.as_deref(),
            _ => None,
        }
    }
}

/// A page of activities, newest first.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ActivityPage {
    pub activities: Vec<Activity>,
    pub next_token: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConsoleOutput {
    /// In base64.
    output: String,
}

impl Api {
    /// With `of_deleted_too`, also those of a deleted group of this name, as after a rollback.
    pub async fn describe_scaling_activities(
        &self,
        group: &str,
        of_deleted_too: bool,
        page: Option<&str>,
    ) -> Result<ActivityPage, AwsError> {
        let mut parameters = vec![("AutoScalingGroupName", group)];
        parameters.extend(of_deleted_too.then_some(("IncludeDeletedGroups", "true")));
        parameters.extend(page.map(|token| ("NextToken", token)));
        self.call(
            Service::AUTO_SCALING,
            "DescribeScalingActivities",
            &parameters,
        )
        .await
    }

    /// The end of an instance's console log. It is empty if EC2 has none.
    pub async fn get_console_output(&self, instance: &str) -> Result<String, AwsError> {
        const ACTION: &str = "GetConsoleOutput";
        let latest = [("InstanceId", instance), ("Latest", "true")];
        let reply = match self
            .call::<ConsoleOutput>(Service::EC2, ACTION, &latest)
            .await
        {
            Ok(reply) if !reply.output.trim().is_empty() => reply,
            Err(error) if error.kind() != Some(ErrorKind::Unsupported) => return Err(error),
            // Only Nitro instances serve the latest output, and one that has stopped may have only the posted one.
            _ => {
                self.call(Service::EC2, ACTION, &[("InstanceId", instance)])
                    .await?
            }
        };
        let packed: String = reply.output.split_whitespace().collect();
        let bytes = base64::decode(packed).map_err(|_| AwsError::Foreign {
            from: ACTION.into(),
            status: 200,
            what: "a log that is not base64".into(),
        })?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}
