//! Stored JSON: one object with a `format` number beside its fields.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The only format of each kind of stored object so far.
pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    #[serde(flatten)]
    content: T,
}

/// Why stored JSON cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    /// A later release wrote it. Nothing is assumed of `fields`.
    #[error("it has format {format}, and this release knows format {FORMAT}")]
    LaterFormat {
        format: u32,
        fields: serde_json::Value,
    },
    #[error("it is corrupt")]
    Corrupt,
}

/// One line of JSON, without a line ending. `content` must serialize as an object.
pub fn encode(content: &impl Serialize) -> String {
    serde_json::to_string(&Envelope {
        format: FORMAT,
        content,
    })
    .unwrap_or_default()
}

/// Reads what `encode` wrote.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    let Envelope { format, content } =
        serde_json::from_slice(bytes).or(Err(DecodeError::Corrupt))?;
    if format != FORMAT {
        return Err(DecodeError::LaterFormat {
            format,
            fields: content,
        });
    }
    serde_json::from_value(content).or(Err(DecodeError::Corrupt))
}
