//! Writes a failure's reason to an instance tag.
//!
//! SignalResource carries no reason, and a tag can still be read for a while after the instance is
//! terminated.

use std::time::Duration;

use base::text::{printable, truncate};

use crate::{Aws, Permission, Scope};

/// The signal waits no longer than this.
const LIMIT: Duration = Duration::from_secs(5);
/// EC2's limit for a value is 256 characters. We count bytes, which is never more generous.
const MAX_VALUE_LENGTH: usize = 256;

/// Allows only the characters that EC2 accepts when tags are served through instance metadata.
pub fn valid_tag_key(key: &str) -> Result<(), String> {
    let plain = key
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "+-=.,_:@".contains(c));
    if plain && (1..=128).contains(&key.len()) && !key.to_ascii_lowercase().starts_with("aws:") {
        return Ok(());
    }
    Err("a tag's key is 1 to 128 letters, digits and +-=.,_:@ and does not start with aws:".into())
}

pub fn permission(key: &str) -> Permission {
    Permission::new(&["ec2:CreateTags"], Scope::InstanceTag(key.into()))
}

/// Returns a warning if the tag could not be written.
pub async fn write(aws: &Aws, key: &str, reason: &str) -> Option<String> {
    let value = truncate(&printable(reason), MAX_VALUE_LENGTH);
    let tag = async {
        aws.api
            .create_tag(&aws.instance_id().await?, key, &value)
            .await
    };
    let cause = match tokio::time::timeout(LIMIT, tag).await {
        Ok(result) => result.err()?.to_string(),
        Err(_) => "no answer in time".into(),
    };
    Some(format!(
        "the reason is not in the tag {key}: ec2:CreateTags failed ({cause})"
    ))
}
