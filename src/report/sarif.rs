//! The template check's findings as a SARIF 2.1.0 log, which code scanning in CI takes.

use base::text::printable_json;
use base::{Diagnosis, Grade};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_sarif::sarif::{
    self, ArtifactLocation, Location, LogicalLocation, Message, MultiformatMessageString,
    PhysicalLocation, Region, ReportingDescriptor, ResultLevel, Run, Sarif, Tool, ToolComponent,
};

use crate::diagnose::template::Rule;

/// What a path cannot keep in a URI.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'.')
    .remove(b'-')
    .remove(b'_');

/// What passes is left out.
pub(crate) fn diagnoses_as_sarif(diagnoses: &[Diagnosis]) -> String {
    let describe = |rule: &Rule| {
        let summary = MultiformatMessageString::builder()
            .text(rule.summary)
            .build();
        ReportingDescriptor::builder()
            .id(rule.id)
            .short_description(summary)
            .build()
    };
    let driver = ToolComponent::builder()
        .name("cfn-ready")
        .version(env!("CARGO_PKG_VERSION"))
        .rules(Rule::ALL.iter().map(describe).collect::<Vec<_>>())
        .build();
    let run = Run::builder()
        .tool(Tool::builder().driver(driver).build())
        .results(diagnoses.iter().filter_map(result).collect::<Vec<_>>())
        .build();
    let log = Sarif::builder()
        .schema(sarif::SCHEMA_URL)
        .version(sarif::Version::V2_1_0.to_string())
        .runs(vec![run])
        .build();
    // Only a map whose keys are not strings could fail to serialize.
    format!(
        "{}\n",
        printable_json(serde_json::to_value(&log).unwrap_or_default())
    )
}

fn result(diagnosis: &Diagnosis) -> Option<sarif::Result> {
    let level = match diagnosis.grade {
        Grade::Pass => return None,
        Grade::Fault => ResultLevel::Error,
        Grade::Warning => ResultLevel::Warning,
        Grade::NotChecked => ResultLevel::Note,
    };
    let place = diagnosis.place.as_ref()?;
    let file = place.file.as_deref()?;
    let uri = utf8_percent_encode(file.strip_prefix("./").unwrap_or(file), ESCAPED).to_string();
    let physical = PhysicalLocation::builder()
        .artifact_location(ArtifactLocation::builder().uri(uri).build())
        .region(
            Region::builder()
                .start_line(place.line.max(1) as i64)
                .build(),
        )
        .build();
    let mut location = Location::builder().physical_location(physical).build();
    location.logical_locations = (place.construct.clone()).map(|path| {
        vec![
            LogicalLocation::builder()
                .fully_qualified_name(path)
                .build(),
        ]
    });
    let fix = diagnosis.fix.as_ref().map(|fix| format!(". Fix: {fix}"));
    // In a message, square brackets make a link.
    let text = (diagnosis.text.clone() + &fix.unwrap_or_default())
        .replace('[', "\\[")
        .replace(']', "\\]");
    let result = sarif::Result::builder()
        .rule_id(diagnosis.rule?)
        .level(level)
        .message(Message::builder().text(text).build())
        .locations(vec![location]);
    Some(result.build())
}
