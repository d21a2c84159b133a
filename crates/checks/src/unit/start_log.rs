//! The journal's record of unit starts, read once for all the checks that need it.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};

use host::journal::{self, JournalPage, StartEntry};
use tokio::sync::Mutex;
use tokio::time::Instant;

/// How many units one query names at most.
const UNITS_PER_QUERY: usize = 500;

#[derive(Default)]
pub(super) struct StartLog {
    /// The lock is held during a query, so that the checks behind it share its answer.
    reading: Mutex<Option<Reading>>,
    /// Every unit that a check has asked about.
    wanted: RefCell<BTreeSet<String>>,
}

struct Reading {
    began: Instant,
    /// Whether this user sees the results of jobs. If not, a missing entry proves nothing.
    is_readable: bool,
    /// Whether `starts` reaches back to the boot for every unit.
    is_complete: bool,
    starts: HashMap<String, Vec<StartEntry>>,
}

impl StartLog {
    /// The unit's latest starts, oldest first, as read at `fresh_from` or later.
    /// Returns `None` if the journal cannot tell.
    pub(super) async fn of(&self, unit: &str, fresh_from: Instant) -> Option<Vec<StartEntry>> {
        self.wanted.borrow_mut().insert(unit.into());
        let mut slot = self.reading.lock().await;
        let reading = match &mut *slot {
            Some(reading) if reading.began >= fresh_from => reading,
            stale => stale.insert(Reading::of_all_units().await),
        };
        // On a host that has been up for long, the newest entries may not reach back to this unit's.
        while reading.is_readable && !reading.covers(unit) {
            let mut units = vec![unit.to_owned()];
            let is_missing = |other: &&String| *other != unit && !reading.covers(other);
            let wanted = self.wanted.borrow().clone();
            units.extend(
                wanted
                    .iter()
                    .filter(is_missing)
                    .take(UNITS_PER_QUERY)
                    .cloned(),
            );
            reading.add_units(units).await;
        }
        let starts = reading.starts.get(unit).cloned();
        reading.is_readable.then(|| starts.unwrap_or_default())
    }
}

impl Reading {
    async fn of_all_units() -> Reading {
        let mut reading = Reading {
            began: Instant::now(),
            is_readable: false,
            is_complete: false,
            starts: HashMap::new(),
        };
        if let Some(page) = journal::starts(&[]).await {
            reading.is_readable = page.entries.iter().any(|entry| entry.result.is_some());
            reading.is_complete = page.is_complete;
            reading.add(page);
        }
        reading
    }

    fn covers(&self, unit: &str) -> bool {
        self.is_complete || self.starts.contains_key(unit)
    }

    /// Afterwards at least one more of these units is covered, or the journal counts as unreadable.
    async fn add_units(&mut self, units: Vec<String>) {
        match journal::starts(&units).await {
            Some(page) if page.is_complete => {
                self.starts
                    .extend(units.into_iter().map(|unit| (unit, Vec::new())));
                self.add(page);
            }
            Some(page) if page.entries.iter().any(|entry| units.contains(&entry.unit)) => {
                self.add(page);
            }
            _ => self.is_readable = false,
        }
    }

    fn add(&mut self, page: JournalPage<StartEntry>) {
        for entry in page.entries {
            let starts = self.starts.entry(entry.unit.clone()).or_default();
            starts.push(entry);
        }
    }
}
