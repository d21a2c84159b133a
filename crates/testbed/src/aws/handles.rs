//! Wait-condition handles, as S3 and Heat take them.

use serde_json::{Map, Value, json};

use super::State;
use crate::{Reply, Request};

pub const HANDLE_PATH: &str =
    "/arn%3Aaws%3Acloudformation%3Aeu-west-1%3A123456789012%3Astack/prod/1/Handle";
pub const HANDLE_SIGNATURE: &str = "presigned%2BSignature%2Fof%3D";
pub const HEAT_TOKEN: &str = "gAAAAABkeystoneToken";

/// What Heat parses: JSON that starts with `{`, has a length, and is not labelled as something else.
fn parsed(request: &Request) -> Option<Map<String, Value>> {
    let is_json = request
        .header("content-type")
        .is_none_or(|kind| ["", "application/json", "text/plain"].contains(&kind));
    let is_parsed =
        is_json && request.body.starts_with('{') && request.header("content-length").is_some();
    serde_json::from_str(&request.body)
        .ok()
        .filter(|_| is_parsed)
}

fn has_keys(body: &Map<String, Value>, keys: [&str; 4]) -> bool {
    body.len() == 4
        && keys
            .iter()
            .all(|key| body.get(*key).is_some_and(Value::is_string))
}

/// S3 signs the path as it was escaped and an empty `Content-Type`, and quotes the request when it refuses.
pub fn handle(state: &mut State, request: &Request) -> Reply {
    let is_signed = request.path() == HANDLE_PATH
        && request.query().ends_with(HANDLE_SIGNATURE)
        && request.header("content-type").is_none_or(str::is_empty)
        && request.header("authorization").is_none();
    if !is_signed {
        let message = format!(
            "The signature does not match: {}",
            request.query().replace('&', "&amp;")
        );
        return Reply::new(
            403,
            "application/xml",
            format!(
                "<Error><Code>SignatureDoesNotMatch</Code><Message>{message}</Message></Error>"
            ),
        );
    }
    if let Some(body) =
        parsed(request).filter(|body| has_keys(body, ["Status", "Reason", "Data", "UniqueId"]))
    {
        state
            .effects
            .push(format!("handle {}", body["Status"].as_str().unwrap()));
    }
    Reply::text(200, "")
}

/// A body that Heat does not parse counts as SUCCESS.
pub fn heat(state: &mut State, request: &Request) -> Reply {
    let refusal = |status, kind: &str| {
        Reply::new(
            status,
            "application/json",
            json!({"error": {"type": kind, "message": "refused"}}).to_string(),
        )
    };
    if request.path().starts_with("/heat/lower-case") {
        // These handles look for `status` and nothing else.
        let status =
            parsed(request).and_then(|body| Some(body.get("status")?.as_str()?.to_owned()));
        state
            .effects
            .push(format!("heat {}", status.unwrap_or("SUCCESS".into())));
        return Reply::new(201, "text/html", "");
    }
    let is_native = request.method == "POST";
    if is_native && request.header("x-auth-token") != Some(HEAT_TOKEN) {
        return refusal(401, "Unauthorized");
    }
    let keys = if is_native {
        ["status", "reason", "data", "id"]
    } else {
        ["Status", "Reason", "Data", "UniqueId"]
    };
    let status = match parsed(request) {
        Some(body) if has_keys(&body, keys) => body[keys[0]].as_str().unwrap().to_owned(),
        Some(_) => return refusal(400, "ValueError"),
        None => "SUCCESS".into(),
    };
    state.effects.push(format!("heat {status}"));
    Reply::new(
        200,
        "application/json",
        if is_native {
            request.body.as_str()
        } else {
            "null"
        },
    )
}
