//! Classifies a reply: a result, the service's own error, or a page from a proxy or a captive
//! portal.

use base::text::{excerpt, truncate};
use base::{Secret, scrub};
use host::http::Reply;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::document;
use super::error::{AwsError, ServiceError};

/// Where a reply holds its error. In order: the Query protocol; EC2; S3 and `CFN_V1`; Heat and
/// Keystone.
const ERROR_PATHS: [&str; 4] = [
    "/ErrorResponse/Error",
    "/Response/Errors/Error",
    "/Error",
    "/error",
];

/// Returns true for an HTML page. A JSON reply or an XML error that merely quotes HTML, as Heat's
/// echo of a reason may, is not one.
pub fn is_web_page(reply: &Reply) -> bool {
    let text = reply.text();
    let text = text.trim();
    // Some servers label every reply as HTML, an empty one too.
    let is_labelled = reply
        .header("content-type")
        .is_some_and(|kind| kind.to_ascii_lowercase().contains("html"));
    let has_tag = |text: &str| {
        let start = truncate(text, 512).to_ascii_lowercase();
        ["<html", "<!doctype html", "<head", "<body"]
            .iter()
            .any(|tag| start.contains(tag))
    };
    if text.is_empty() || !(is_labelled || has_tag(text)) {
        return false;
    }
    match document::parse(text) {
        Some(_) if !text.starts_with('<') => false,
        Some(document)
            if ERROR_PATHS
                .iter()
                .any(|path| document.pointer(path).is_some()) =>
        {
            false
        }
        _ => true,
    }
}

fn service_error(reply: &Reply, document: &Value, secrets: &[Secret]) -> Option<ServiceError> {
    let error = ERROR_PATHS.iter().find_map(|path| document.pointer(path))?;
    let field = |names: &[&str]| names.iter().find_map(|name| error.get(name)?.as_str());
    let code = field(&["Code", "type", "title"])?;
    let message = field(&["Message", "message"]).unwrap_or_default();
    Some(ServiceError::new(reply.status, code, message, secrets))
}

/// Succeeds for a complete 2xx reply that is neither a web page nor an error. Returns its parsed
/// body, if it has one.
fn accepted(reply: &Reply, from: &str, secrets: &[Secret]) -> Result<Option<Value>, AwsError> {
    if reply.cut || is_web_page(reply) {
        return Err(foreign(reply, from, secrets));
    }
    let document = document::parse(&reply.text());
    match document
        .as_ref()
        .and_then(|document| service_error(reply, document, secrets))
    {
        Some(error) => Err(AwsError::Service(error)),
        None if reply.is_success() => Ok(document),
        None => Err(foreign(reply, from, secrets)),
    }
}

/// Why a reply of a handle or of S3 is no success, or `None` if it is one.
pub fn rejection(reply: &Reply, from: &str, secrets: &[Secret]) -> Option<AwsError> {
    accepted(reply, from, secrets).err()
}

pub(super) fn foreign(reply: &Reply, from: &str, secrets: &[Secret]) -> AwsError {
    let what = match reply.status {
        300..400 => "a redirect, which is never followed".into(),
        _ if reply.cut => "a body that does not end".into(),
        _ if is_web_page(reply) => "a web page".into(),
        _ if reply.body.is_empty() => "no body".into(),
        _ => format!("`{}`", excerpt(&scrub(&reply.text(), secrets), 120)),
    };
    AwsError::Foreign {
        from: from.into(),
        status: reply.status,
        what,
    }
}

/// The result of a successful Query call: `ActionResponse/ActionResult`, or in EC2 `ActionResponse`.
pub(super) fn result(
    reply: &Reply,
    action: &str,
    from: &str,
    secrets: &[Secret],
) -> Result<Value, AwsError> {
    let mut document = accepted(reply, from, secrets)?.unwrap_or_default();
    // AWS does not document SignalResource's body, so an empty one counts there. If this is ever
    // too strict, the retry learns that the signal already exists.
    if action == "SignalResource" && (reply.body.trim_ascii().is_empty() || document == json!({})) {
        return Ok(json!({}));
    }
    let response = document
        .get_mut(format!("{action}Response"))
        .ok_or_else(|| foreign(reply, from, secrets))?;
    let result = match response.get_mut(format!("{action}Result")) {
        Some(result) => result.take(),
        None => response.take(),
    };
    Ok(if result.is_null() { json!({}) } else { result })
}

/// Deserializes the result of a call.
pub(super) fn typed<T: DeserializeOwned>(result: Value, action: &str) -> Result<T, AwsError> {
    // serde's message is dropped, since it may quote the reply.
    serde_json::from_value(result).map_err(|_| unexpected_fields(action))
}

pub(super) fn unexpected_fields(action: &str) -> AwsError {
    AwsError::Foreign {
        from: action.into(),
        status: 200,
        what: "fields of another shape".into(),
    }
}
