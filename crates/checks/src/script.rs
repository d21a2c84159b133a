//! `run -- COMMAND`: a command that runs once exits 0.

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use base::text::truncate;
use base::{Context, Finding, Permanence, WindowStart, mask_url_secrets};
use futures_util::future::LocalBoxFuture;
use host::describe;
use host::probe::Probe;
use host::script::{Script, Tail};
use tokio::sync::watch;

use super::command::public_line;

/// How many of the output's last lines the reason quotes.
const QUOTED_LINES: usize = 3;

/// The command, and how far it has got. Clones share that, so a reload does not run it again.
#[derive(Clone, Debug)]
pub struct ScriptSpec {
    words: Arc<[OsString]>,
    tail: Tail,
    /// Holds how it ended, once it has.
    ending: watch::Sender<Option<Ending>>,
}

#[derive(Clone, Debug)]
enum Ending {
    Well,
    /// Holds the reason.
    Badly(String),
}

impl ScriptSpec {
    pub fn new(words: Vec<OsString>) -> ScriptSpec {
        ScriptSpec {
            words: words.into(),
            tail: Tail::default(),
            ending: watch::Sender::new(None),
        }
    }

    /// The program's name, without its directory.
    pub fn program(&self) -> String {
        let program = Path::new(self.words.first().map_or("".as_ref(), OsString::as_os_str));
        let name = program.file_name().unwrap_or(program.as_os_str());
        name.to_string_lossy().into_owned()
    }

    /// Runs the command for as long as `work` lasts, and ends it if it is still running then.
    pub async fn run_beside<T>(
        &self,
        keeps_stdout_clear: bool,
        work: impl Future<Output = T>,
    ) -> T {
        let mut script = match Script::start(&self.words, &self.tail, keeps_stdout_clear) {
            Ok(script) => script,
            Err(error) => {
                self.end(Err(error));
                return work.await;
            }
        };
        let mut work = std::pin::pin!(work);
        let result = tokio::select! {
            result = &mut work => result,
            status = script.wait() => {
                self.end(status);
                work.await
            }
        };
        script.finish().await;
        result
    }

    /// Returns once the command has ended, and says whether it exited 0.
    pub async fn ended(&self) -> bool {
        let mut ending = self.ending.subscribe();
        let ending = ending.wait_for(Option::is_some).await;
        ending.is_ok_and(|ending| matches!(*ending, Some(Ending::Well)))
    }

    /// Takes the result from a process that ran the command and then crashed.
    pub fn ran_before_crash(&self, succeeded: bool) {
        self.ending.send_replace(Some(if succeeded {
            Ending::Well
        } else {
            Ending::Badly("had not succeeded when cfn-ready crashed, and is not run twice".into())
        }));
    }

    fn end(&self, status: io::Result<ExitStatus>) {
        let badly = |how: String| Ending::Badly(self.with_output(&how));
        let ending = match status.map(|status| (status.code(), status.signal())) {
            Ok((Some(0), _)) => Ending::Well,
            Ok((Some(code), _)) => badly(format!("exited {code}")),
            Ok((None, signal)) => badly(format!("was killed by signal {}", signal.unwrap_or(0))),
            Err(error) => Ending::Badly(format!("cannot be run: {}", describe(&error))),
        };
        self.ending.send_replace(Some(ending));
    }

    fn last_lines(&self) -> Vec<String> {
        let output = mask_url_secrets(&self.tail.text());
        let lines = output.split(['\n', '\r']).map(str::trim);
        let mut lines: Vec<_> = (lines.filter(|line| !line.is_empty()).rev())
            .take(QUOTED_LINES)
            .map(|line| truncate(line, 200))
            .collect();
        lines.reverse();
        lines
    }

    fn with_output(&self, state: &str) -> String {
        let lines = self.last_lines();
        if lines.is_empty() {
            return state.into();
        }
        format!("{state}: {}", lines.join(" | "))
    }

    fn is_running(&self) -> bool {
        self.ending.borrow().is_none()
    }

    fn judge(&self) -> Finding {
        let mut finding = match &*self.ending.borrow() {
            Some(Ending::Well) => return Finding::ready("exited 0").steady(WindowStart::Settled),
            Some(Ending::Badly(reason)) => {
                Finding::broken(reason).with_permanence(Permanence::Permanent)
            }
            // The output is no part of this reason, or the log would repeat it line by line.
            None => Finding::pending("is still running"),
        };
        finding.public_line = Some(public_line("script", &self.program(), &finding.reason));
        if self.is_running() {
            let lines = self.last_lines().into_iter();
            finding.details = lines.map(|line| format!("output: {line}")).collect();
        }
        finding
    }
}

impl Probe for ScriptSpec {
    fn poll(&mut self) -> LocalBoxFuture<'_, Finding> {
        Box::pin(async { self.judge() })
    }

    fn rest(&mut self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            if !self.is_running() {
                return tokio::time::sleep(Duration::from_millis(250)).await;
            }
            let _ = tokio::time::timeout(Duration::from_secs(1), self.ended()).await;
        })
    }
}

/// Counts the running command as a job, so that no check fails early which it may yet repair.
pub struct ContextWithScript {
    pub context: Box<dyn Probe<Context>>,
    pub script: ScriptSpec,
}

impl Probe<Context> for ContextWithScript {
    fn poll(&mut self) -> LocalBoxFuture<'_, Context> {
        Box::pin(async {
            let was_running = self.script.is_running();
            let mut context = self.context.poll().await;
            context.jobs_left |= was_running;
            context
        })
    }

    fn rest(&mut self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            let _ = tokio::time::timeout(Duration::from_secs(1), self.context.rest()).await;
        })
    }
}
