//! The files of parameter values that the aws CLI takes.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

/// As `create-stack` and `deploy` take them, and as CodePipeline does.
#[derive(Deserialize)]
#[serde(untagged)]
enum File {
    List(Vec<Entry>),
    Wrapped {
        #[serde(rename = "Parameters")]
        parameters: Wrapped,
    },
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Wrapped {
    List(Vec<Entry>),
    Map(BTreeMap<String, Value>),
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Entry {
    /// `KEY=VALUE`
    Pair(String),
    #[serde(rename_all = "PascalCase")]
    Object {
        parameter_key: String,
        parameter_value: Option<Value>,
        #[serde(default)]
        use_previous_value: bool,
        /// `describe-stacks` gives it for a value in Systems Manager.
        resolved_value: Option<Value>,
    },
}

const SHAPES: &str = r#"it must be JSON like [{"ParameterKey": "A", "ParameterValue": "1"}], ["A=1"] or {"Parameters": {"A": "1"}}"#;

/// Each parameter's value. That is `None` where the deployed stack's is to be kept.
pub fn parse(text: &str) -> Result<Vec<(String, Option<String>)>, String> {
    // An error of the syntax never quotes the text, which may hold secrets.
    let json: Value =
        serde_json::from_str(text).map_err(|error| format!("it is not valid JSON: {error}"))?;
    let as_text = |value: Value| match value {
        Value::String(text) => Ok(text),
        Value::Number(_) | Value::Bool(_) => Ok(value.to_string()),
        _ => Err(SHAPES.to_owned()),
    };
    let read = |entry: Entry| match entry {
        Entry::Pair(pair) => {
            let (key, value) = pair.split_once('=').ok_or(SHAPES)?;
            Ok((key.into(), Some(value.into())))
        }
        Entry::Object {
            parameter_key,
            use_previous_value: true,
            ..
        } => Ok((parameter_key, None)),
        Entry::Object {
            parameter_key,
            parameter_value,
            resolved_value,
            ..
        } => {
            let value = resolved_value.or(parameter_value).ok_or(SHAPES)?;
            Ok((parameter_key, Some(as_text(value)?)))
        }
    };
    match File::deserialize(json).map_err(|_| SHAPES)? {
        File::List(entries)
        | File::Wrapped {
            parameters: Wrapped::List(entries),
        } => entries.into_iter().map(read).collect(),
        File::Wrapped {
            parameters: Wrapped::Map(values),
        } => values
            .into_iter()
            .map(|(key, value)| Ok((key, Some(as_text(value)?))))
            .collect(),
    }
}
