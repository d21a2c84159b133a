//! `doctor`'s findings: a line each for people, and a common report for programs.

use std::collections::HashMap;
use std::time::Duration;

use base::text::count;
use base::{CheckReport, Diagnosis, Finding, Grade, Report, Verdict};
use serde_json::Value;

use super::layout::{Page, Style, Tone, width_of};

/// Turns each diagnosis into a check, for the formats that programs read. A repeated subject is numbered.
pub(crate) fn diagnoses_as_report(diagnoses: &[Diagnosis], elapsed: Duration) -> Report {
    let (mut checks, mut counts) = (Vec::new(), HashMap::new());
    for diagnosis in diagnoses {
        let text = diagnosis.text_with_place();
        let mut finding = Finding::new(diagnosis.grade.state(), &text);
        finding
            .warnings
            .extend((diagnosis.grade == Grade::Warning).then_some(text));
        finding.next.extend(diagnosis.fix.clone());
        let name = match counts
            .entry(&diagnosis.subject)
            .and_modify(|it| *it += 1)
            .or_insert(1_usize)
        {
            1 => diagnosis.subject.clone(),
            number => format!("{}#{number}", diagnosis.subject),
        };
        checks.push(CheckReport {
            name,
            advisory: false,
            finding,
            lasted: Duration::ZERO,
        });
    }
    let verdict = Verdict::of(checks.iter().map(|check| check.finding.state));
    Report {
        verdict,
        elapsed,
        checks,
        signals: Vec::new(),
        warnings: Vec::new(),
    }
}

/// The fields that each diagnosis adds to its check in JSON.
pub(super) fn json_fields(diagnosis: &Diagnosis) -> [(&'static str, Value); 5] {
    let place = diagnosis.place.as_ref();
    [
        ("grade", diagnosis.grade.as_str().into()),
        ("rule", diagnosis.rule.into()),
        ("file", place.and_then(|it| it.file.clone()).into()),
        ("line", place.map(|it| it.line).into()),
        (
            "construct",
            place.and_then(|it| it.construct.clone()).into(),
        ),
    ]
}

/// Writes the diagnoses in the order given, and counts those that are suppressed. `policy` is `None` if the IAM policy is unknown, and
/// `Some(None)` if no policy is needed.
pub(crate) fn diagnoses_as_text(
    diagnoses: &[Diagnosis],
    policy: Option<Option<String>>,
    etcd_role: &[String],
    ignored: usize,
    style: Style,
) -> String {
    const INDENT: usize = 13;
    let mut page = Page::new(style);
    let column = INDENT
        + diagnoses
            .iter()
            .map(|diagnosis| width_of(&diagnosis.subject))
            .max()
            .unwrap_or(0)
        + 2;
    for diagnosis in diagnoses {
        let tone = match diagnosis.grade {
            Grade::Pass => Tone::Good,
            Grade::Warning | Grade::NotChecked => Tone::Caution,
            Grade::Fault => Tone::Bad,
        };
        let rule = diagnosis.rule.filter(|_| diagnosis.grade != Grade::Pass);
        let text =
            diagnosis.text_with_place() + &rule.map(|id| format!(" [{id}]")).unwrap_or_default();
        page.put(0, tone, diagnosis.grade.as_str())
            .put(INDENT, Tone::Plain, &diagnosis.subject)
            .flow(column, Tone::Plain, &text);
        if let Some(fix) = &diagnosis.fix {
            page.put(column, Tone::Quiet, "fix:")
                .flow(column + 5, Tone::Plain, fix);
        }
    }
    page.end();
    if let Some(policy) = policy {
        let words = policy.map_or("It needs no IAM policy.".into(), |json| {
            format!("Its least IAM policy:\n{json}")
        });
        words
            .lines()
            .for_each(|line| page.put(0, Tone::Plain, line).end());
        page.end();
    }
    if !etcd_role.is_empty() {
        page.put(0, Tone::Plain, "Its etcd role, where RBAC is on:")
            .end();
        for command in etcd_role {
            page.put(0, Tone::Plain, command).end();
        }
        page.end();
    }
    let number = |grade| {
        diagnoses
            .iter()
            .filter(|diagnosis| diagnosis.grade == grade)
            .count()
    };
    let (faults, warnings) = (
        count(number(Grade::Fault), "fault"),
        count(number(Grade::Warning), "warning"),
    );
    let others = [
        (number(Grade::NotChecked), "not checked"),
        (ignored, "ignored"),
    ];
    let others: String = (others.iter().filter(|(number, _)| *number > 0))
        .map(|(number, what)| format!(", {number} {what}"))
        .collect();
    page.put(0, Tone::Plain, &format!("{faults}, {warnings}{others}"))
        .end();
    page.finish()
}
