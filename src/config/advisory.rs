//! `advisory`: which checks warn, and do not decide.

use std::collections::{BTreeMap, BTreeSet};

use base::text::{excerpt, nearest};
use checks::unit::Selector;
use glob::Pattern;

use super::source::{ConfigError, Source};
use super::table::Field;
use super::values::is_not;
use crate::check::CheckSpec;

/// Each pattern is tried on every check, so their number needs a limit.
const MAX_PATTERNS: usize = 1000;

/// A check's whole name, what follows its `kind:`, a unit as `--unit` takes it, or a pattern.
#[derive(Clone)]
pub struct Advisory {
    pattern: Pattern,
    /// The name of the check that `--unit` would make of the same text.
    as_unit: Option<String>,
}

impl Advisory {
    pub fn parse(text: &str) -> Result<Advisory, String> {
        let pattern = Pattern::new(text).map_err(|error| {
            is_not(text, &format!("a check's name or a pattern: {}", error.msg))
        })?;
        let unit = Selector::parse(text.trim_start_matches("unit:")).ok();
        Ok(Advisory {
            pattern,
            as_unit: unit.map(|unit| format!("unit:{}", unit.as_str())),
        })
    }
}

/// Marks the checks that the entries name. An entry that names none is an error.
pub fn mark(checks: &mut [CheckSpec], entries: &Field<Advisory>) -> Result<(), ConfigError> {
    let mut index = Index::new(checks);
    let (mut seen, mut meant) = (BTreeSet::new(), BTreeSet::new());
    for (entry, source) in entries.sourced() {
        if seen.insert(entry.pattern.as_str()) {
            meant.extend(index.find(entry, source)?);
        }
    }
    for (position, check) in checks.iter_mut().enumerate() {
        check.advisory |= meant.contains(&position);
    }
    Ok(())
}

/// The positions of the checks, by name and by what follows `kind:`.
struct Index<'a> {
    by_name: BTreeMap<&'a str, usize>,
    by_subject: BTreeMap<&'a str, Vec<usize>>,
    /// A script's own result, which no pattern matches.
    handed_over: BTreeSet<usize>,
    /// How many entries were compared with every check.
    scans: usize,
}

impl<'a> Index<'a> {
    fn new(checks: &'a [CheckSpec]) -> Self {
        let mut index = Index {
            by_name: BTreeMap::new(),
            by_subject: BTreeMap::new(),
            handed_over: BTreeSet::new(),
            scans: 0,
        };
        for (position, check) in checks.iter().enumerate() {
            index.by_name.insert(&check.name, position);
            let same_subject = index.by_subject.entry(subject(&check.name)).or_default();
            same_subject.push(position);
            if check.spec.has_script_result() {
                index.handed_over.insert(position);
            }
        }
        index
    }

    fn find(&mut self, entry: &Advisory, source: &Source) -> Result<Vec<usize>, ConfigError> {
        let wanted = entry.pattern.as_str();
        // A whole name means that check alone, so that `etcd` leaves `unit:etcd.service` deciding.
        if let Some(position) = self.by_name.get(wanted) {
            return Ok(vec![*position]);
        }
        let mut found = self.by_subject.get(wanted).cloned().unwrap_or_default();
        let as_unit = entry.as_unit.as_deref();
        found.extend(as_unit.and_then(|name| self.by_name.get(name)));
        if wanted.contains(['*', '?', '[']) {
            found.extend(self.scan(source, &|name| entry.pattern.matches(name))?);
        }
        if found.is_empty() && wanted.ends_with("...") {
            // Release 0.1.0 named a long command by its first 60 bytes, and configurations may
            // hold such a name. It counts only while it fits a single command.
            found = self.scan(source, &|name| {
                let short = name.strip_prefix("command:").map(|line| excerpt(line, 60));
                short.as_deref() == Some(wanted.strip_prefix("command:").unwrap_or(wanted))
            })?;
            if found.len() > 1 {
                return Err(source.error(format!(
                    "`{wanted}` fits several commands; give the whole line, or a pattern"
                )));
            }
        }
        if !found.is_empty() {
            return Ok(found);
        }
        let hint = nearest(wanted, self.by_name.keys().copied())
            .map(|name| format!("; did you mean {name}?"))
            .unwrap_or_default();
        let wanted = excerpt(wanted, 80);
        Err(source.error(format!("no check is called `{wanted}`{hint}")))
    }

    fn scan(
        &mut self,
        source: &Source,
        fits: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<usize>, ConfigError> {
        self.scans += 1;
        if self.scans > MAX_PATTERNS {
            return Err(source.error(format!(
                "`advisory` holds more than the limit of {MAX_PATTERNS} patterns"
            )));
        }
        let fitting = self.by_name.iter().filter(|(name, _)| fits(name));
        let positions = fitting.map(|(_, position)| *position);
        Ok(positions
            .filter(|position| !self.handed_over.contains(position))
            .collect())
    }
}

fn subject(name: &str) -> &str {
    name.split_once(':').map_or(name, |(_, subject)| subject)
}
