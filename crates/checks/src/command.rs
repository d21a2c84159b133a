//! `--command`: a shell line exits 0.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::time::Duration;

use base::duration::format_duration;
use base::{Finding, mask_url_secrets, scrub, url_passwords};
use futures_util::future::LocalBoxFuture;
use host::descriptors;
use host::probe::Probe;
use host::process::{self, Finished};

/// How much of the output's end the reason quotes.
const QUOTED_BYTES: usize = 400;
/// More is read, so that a password is masked before a cut can part it from its URL.
const READ_BYTES: usize = 4096;

#[derive(Clone, Debug)]
pub struct CommandSpec {
    pub line: String,
    pub limit: Duration,
}

impl Probe for CommandSpec {
    fn poll(&mut self) -> LocalBoxFuture<'_, Finding> {
        Box::pin(async {
            let _reserved = descriptors::reserve().await;
            self.judge(process::run("/bin/sh", &["-c", &self.line], self.limit, READ_BYTES).await)
        })
    }
}

impl CommandSpec {
    /// Never broken: user data may yet install what the line calls.
    fn judge(&self, ran: io::Result<Finished>) -> Finding {
        let mut finding = match ran {
            Ok(finished) => self.judge_exit(&finished),
            Err(error) => Finding::unknown(format!("cannot run /bin/sh: {error}")),
        };
        let words = shlex::split(&self.line).unwrap_or_default();
        let program = words
            .iter()
            .find(|word| !word.contains('='))
            .map_or("sh", |word| word.trim_end_matches(';'));
        finding.public_line = Some(public_line("command", program, &finding.reason));
        finding
    }

    fn judge_exit(&self, finished: &Finished) -> Finding {
        let end = match finished
            .status
            .map(|status| (status.code(), status.signal()))
        {
            Some((Some(0), _)) => return Finding::ready("exited 0"),
            Some((Some(code), _)) => format!("exited {code}"),
            Some((None, signal)) => format!("was killed by signal {}", signal.unwrap_or_default()),
            None => format!("did not finish within {}", format_duration(self.limit)),
        };
        let output = scrub(
            &mask_url_secrets(&finished.tail),
            &url_passwords(&self.line),
        );
        let (before, tail) =
            output.split_at(output.ceil_char_boundary(output.len().saturating_sub(QUOTED_BYTES)));
        let lines: Vec<_> = tail
            .lines()
            .map(str::trim)
            .filter(|line| !line.is_empty())
            .collect();
        let mark = if finished.cut || !before.is_empty() {
            "[cut] ..."
        } else {
            ""
        };
        Finding::pending(if lines.is_empty() {
            end
        } else {
            format!("{end}: {mark}{}", lines.join(" | "))
        })
    }
}

/// For a tag or a handle: the program, and how it ended, which is the reason up to its first colon.
/// The arguments and the output stay on the host, since either may hold a token.
pub(super) fn public_line(kind: &str, program: &str, reason: &str) -> String {
    let end = reason.split_once(": ").map_or(reason, |(end, _)| end);
    format!("{kind}:{program}: {end}")
}
