//! `doctor`'s findings: a line each for people, and a common report for programs.

use std::time::Duration;

use base::text::count;
use base::{CheckReport, Diagnosis, Finding, Grade, Report, Verdict};

use super::layout::{Page, Style, Tone, width_of};

/// Turns each diagnosis into a check, for the formats that programs read. A repeated subject is numbered.
pub(crate) fn diagnoses_as_report(diagnoses: &[Diagnosis], elapsed: Duration) -> Report {
    let mut checks: Vec<CheckReport> = Vec::new();
    for (index, diagnosis) in diagnoses.iter().enumerate() {
        let mut finding = Finding::new(diagnosis.grade.state(), &diagnosis.text);
        finding
            .warnings
            .extend((diagnosis.grade == Grade::Warning).then(|| diagnosis.text.clone()));
        finding.next.extend(diagnosis.fix.clone());
        let earlier = diagnoses
            .iter()
            .take(index)
            .filter(|earlier| earlier.subject == diagnosis.subject)
            .count();
        let name = if earlier == 0 {
            diagnosis.subject.clone()
        } else {
            format!("{}#{}", diagnosis.subject, earlier + 1)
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

/// Writes the diagnoses in the order given. `policy` is `None` if the IAM policy is unknown, and
/// `Some(None)` if no policy is needed.
pub(crate) fn diagnoses_as_text(
    diagnoses: &[Diagnosis],
    policy: Option<Option<String>>,
    etcd_role: &[String],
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
        let (tone, grade) = match diagnosis.grade {
            Grade::Pass => (Tone::Good, "ok"),
            Grade::Warning => (Tone::Caution, "warning"),
            Grade::Fault => (Tone::Bad, "fault"),
            Grade::NotChecked => (Tone::Caution, "not checked"),
        };
        page.put(0, tone, grade)
            .put(INDENT, Tone::Plain, &diagnosis.subject)
            .flow(column, Tone::Plain, &diagnosis.text);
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
    let unchecked = match number(Grade::NotChecked) {
        0 => String::new(),
        number => format!(", {number} not checked"),
    };
    page.put(0, Tone::Plain, &format!("{faults}, {warnings}{unchecked}"))
        .end();
    page.finish()
}
