//! Watching the configuration files for a change that is worth acting on. Pure.

use std::time::Duration;

use super::protocol::ConfigContent;
use super::request::RepeatedRequest;

const INTERVAL: Duration = Duration::from_secs(2);
/// A change counts once the files have stood still this long, since half a file would be a FAILURE
/// or a missing check.
const SETTLE: Duration = Duration::from_secs(1);
/// Files that keep changing are acted on after this long anyway.
const MAX_SETTLE: Duration = Duration::from_secs(5);

struct Change {
    revision: u64,
    content: ConfigContent,
    /// When the files were first seen to differ from those in use, and when this revision was seen.
    began: Duration,
    seen: Duration,
    is_settled: bool,
}

pub(super) struct ConfigWatch {
    pub request: RepeatedRequest,
    /// The revision that was last acted on.
    revision: u64,
    change: Option<Change>,
    /// The plan in use came from a reload.
    pub has_reloaded: bool,
}

impl ConfigWatch {
    pub fn new(revision: u64, now: Duration) -> ConfigWatch {
        ConfigWatch {
            request: RepeatedRequest::due_at(now + INTERVAL),
            revision,
            change: None,
            has_reloaded: false,
        }
    }

    pub fn observe(&mut self, revision: u64, content: ConfigContent, now: Duration) {
        if revision != self.revision {
            let (began, seen) = match &self.change {
                Some(change) if change.revision == revision => (change.began, change.seen),
                Some(change) => (change.began, now),
                None => (now, now),
            };
            let is_settled = now >= seen + SETTLE || now >= began + MAX_SETTLE;
            self.change = Some(Change {
                revision,
                content,
                began,
                seen,
                is_settled,
            });
        }
        self.request.answer(Some(
            now + if self.is_changing() { SETTLE } else { INTERVAL },
        ));
    }

    /// Returns true if a change has been seen and not yet acted on. No verdict is sent meanwhile.
    pub fn is_changing(&self) -> bool {
        self.change.is_some()
    }

    pub fn take_settled_change(&mut self) -> Option<ConfigContent> {
        let change = self.change.take_if(|change| change.is_settled)?;
        self.revision = change.revision;
        Some(change.content)
    }
}
