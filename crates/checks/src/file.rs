//! `--file`: a path exists.

use std::io::{self, ErrorKind};
use std::path::PathBuf;

use base::{Finding, State};
use futures_util::future::LocalBoxFuture;
use host::probe::{POLL_INTERVAL, Probe};
use host::{blocking, describe, quick_poll};

#[derive(Clone, Debug)]
pub struct FileSpec {
    pub path: PathBuf,
}

pub struct FileProbe {
    path: PathBuf,
    /// The last poll found nothing at the path.
    is_missing: bool,
}

impl FileProbe {
    pub fn new(spec: FileSpec) -> Self {
        FileProbe {
            path: spec.path,
            is_missing: false,
        }
    }
}

impl Probe for FileProbe {
    fn poll(&mut self) -> LocalBoxFuture<'_, Finding> {
        Box::pin(async {
            let poll = blocking::with_path(&self.path, |path| {
                Ok(judge(path.metadata().map(drop), path.is_symlink()))
            });
            let finding = poll
                .await
                .unwrap_or_else(|error| Finding::unknown(describe(&error)));
            self.is_missing = finding.state == State::Pending;
            finding
        })
    }

    fn rest(&mut self) -> LocalBoxFuture<'_, ()> {
        if !self.is_missing {
            return Box::pin(tokio::time::sleep(POLL_INTERVAL));
        }
        let path = self.path.clone();
        let has_changed = move || match path.metadata() {
            Err(error) if means_missing(&error) => None,
            _ => Some(()),
        };
        Box::pin(async {
            quick_poll::until(POLL_INTERVAL, has_changed).await;
        })
    }
}

fn means_missing(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory)
}

fn judge(stat: io::Result<()>, is_link: bool) -> Finding {
    match stat {
        Ok(()) => Finding::ready("exists"),
        Err(error) if !means_missing(&error) => Finding::unknown(format!(
            "cannot tell whether it exists: {}",
            describe(&error)
        )),
        Err(_) if is_link => Finding::pending("is a link to nothing"),
        Err(_) => Finding::pending("does not exist"),
    }
}
