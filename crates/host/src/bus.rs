//! The connection to systemd over the system bus: calls that survive a restart of either, and change notices.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use base::duration::format_duration;
use futures_util::StreamExt;
use serde::Serialize;
use tokio::sync::{Mutex, Semaphore, watch};
use tokio::time::{Instant, sleep, timeout};
use zbus::{Connection, DynamicType, Message, MessageStream, ObjectPath};

const SYSTEMD: &str = "org.freedesktop.systemd1";
pub(super) const MANAGER: &str = "org.freedesktop.systemd1.Manager";
pub(super) const ROOT: &str = "/org/freedesktop/systemd1";

/// For one call with its retries. A daemon-reload on a small instance stalls calls for seconds.
const CALL_LIMIT: Duration = Duration::from_secs(5);
/// How many calls may be under way at once. dbus-daemon refuses more than 128 from one connection.
const OPEN_CALLS: usize = 32;
const REMEMBERED_JOBS: usize = 256;

/// Why a call to systemd failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum BusError {
    /// systemd could not be asked.
    #[error("cannot reach systemd on the system bus: {0}")]
    Unreachable(String),
    /// systemd answered with this error.
    #[error("systemd answered: {text}")]
    Refused { text: String },
}

impl From<zbus::Error> for BusError {
    fn from(error: zbus::Error) -> Self {
        match error {
            zbus::Error::MethodError(name, text, _) => {
                // What the bus says while systemd re-executes itself or has not joined yet.
                let absent = [
                    "NoReply",
                    "ServiceUnknown",
                    "NameHasNoOwner",
                    "Disconnected",
                    "Spawn.",
                    "TimedOut",
                ];
                let text = text.unwrap_or_else(|| name.to_string());
                if absent.iter().any(|sign| name.contains(sign)) {
                    BusError::Unreachable(text)
                } else {
                    BusError::Refused { text }
                }
            }
            other => BusError::Unreachable(other.to_string()),
        }
    }
}

/// Connects on first use, and again whenever the connection is lost.
pub struct Bus {
    connection: Mutex<Option<Connection>>,
    was_connected: Cell<bool>,
    /// The last call that ran out of time. Calls that were queued behind it fail with the same error.
    gave_up: RefCell<Option<(Instant, BusError)>>,
    open_calls: Semaphore,
    events: Rc<Events>,
}

/// systemd's signals. They only wake a probe, which then reads again: a signal can show a passing
/// state, such as `failed` during a restart, that must not be judged.
#[derive(Default)]
struct Events {
    anything: watch::Sender<()>,
    units: RefCell<HashMap<String, watch::Sender<()>>>,
    job_results: RefCell<VecDeque<(u32, String)>>,
}

impl Default for Bus {
    fn default() -> Self {
        Bus {
            connection: Mutex::new(None),
            was_connected: Cell::new(false),
            gave_up: RefCell::new(None),
            open_calls: Semaphore::new(OPEN_CALLS),
            events: Rc::default(),
        }
    }
}

impl Bus {
    /// Changes whenever any unit or job does.
    pub fn watch_anything(&self) -> watch::Receiver<()> {
        self.events.anything.subscribe()
    }

    /// Changes when this unit does, on a reload, and when the connection is lost.
    pub fn watch_unit(&self, path: &str) -> watch::Receiver<()> {
        self.events
            .units
            .borrow_mut()
            .entry(path.to_owned())
            .or_default()
            .subscribe()
    }

    /// How many units `watch_unit` has been asked about.
    pub fn watched_units(&self) -> usize {
        self.events.units.borrow().len()
    }

    /// How a recent job ended.
    pub fn job_result(&self, job: u32) -> Option<String> {
        self.events
            .job_results
            .borrow()
            .iter()
            .find(|(id, _)| *id == job)
            .map(|(_, result)| result.clone())
    }

    /// Calls a method of systemd within `CALL_LIMIT`, trying again while the bus or systemd restarts.
    pub(super) async fn call(
        &self,
        path: &str,
        interface: &str,
        method: &str,
        arguments: &(impl Serialize + DynamicType),
    ) -> Result<Message, BusError> {
        let queued = Instant::now();
        let _slot = self.open_calls.acquire().await;
        if let Some((when, error)) = &*self.gave_up.borrow()
            && *when >= queued
        {
            return Err(error.clone());
        }
        let mut last =
            BusError::Unreachable(format!("no answer within {}", format_duration(CALL_LIMIT)));
        let attempts = async {
            loop {
                let attempt = async {
                    let connection = self.connection().await?;
                    let reply = connection.call_method(
                        Some(SYSTEMD),
                        path,
                        Some(interface),
                        method,
                        arguments,
                    );
                    Ok(reply.await?)
                };
                match attempt.await {
                    // A bus that was there is being restarted. One that never was is reported at once.
                    Err(error @ BusError::Unreachable(_)) if self.was_connected.get() => {
                        last = error
                    }
                    result => return result,
                }
                sleep(Duration::from_millis(50)).await;
            }
        };
        // Boxed, so that a call takes little memory while it waits for its turn.
        let result = Box::pin(timeout(CALL_LIMIT, attempts)).await;
        result.unwrap_or_else(|_| {
            self.gave_up.replace(Some((Instant::now(), last.clone())));
            Err(last)
        })
    }

    async fn connection(&self) -> Result<Connection, BusError> {
        let mut kind = self.connection.lock().await;
        if let Some(connection) = kind.as_ref().filter(|connection| !connection.is_closed()) {
            return Ok(connection.clone());
        }
        Ok(kind.insert(self.connect().await?).clone())
    }

    async fn connect(&self) -> Result<Connection, BusError> {
        let connection = Connection::system().await?;
        self.was_connected.set(true);
        let rule = "type='signal',path_namespace='/org/freedesktop/systemd1'";
        let signals = MessageStream::for_match_rule(rule, &connection, None).await?;
        // The stream must be drained from now on, or its full queue would stall the replies behind it.
        let listener = Listener(Some(tokio::task::spawn_local(
            self.events.clone().listen(signals),
        )));
        // systemd sends no signals until a client subscribes.
        connection
            .call_method(Some(SYSTEMD), ROOT, Some(MANAGER), "Subscribe", &())
            .await?;
        listener.keep();
        Ok(connection)
    }
}

/// Aborts the task that reads signals if `connect` fails or is cancelled before it calls `keep`.
struct Listener(Option<tokio::task::JoinHandle<()>>);

impl Listener {
    fn keep(mut self) {
        self.0 = None;
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some(task) = &self.0 {
            task.abort();
        }
    }
}

impl Events {
    async fn listen(self: Rc<Self>, mut signals: MessageStream) {
        while let Some(Ok(signal)) = signals.next().await {
            let header = signal.header();
            match header.member().map(|member| member.as_str()) {
                Some("PropertiesChanged") => {
                    let units = self.units.borrow();
                    if let Some(unit) = header.path().and_then(|path| units.get(path.as_str())) {
                        unit.send_replace(());
                    }
                }
                Some("JobRemoved") => self.remember_job(&signal),
                Some("Reloading" | "UnitFilesChanged") => self.wake_all_units(),
                Some("JobNew" | "StartupFinished") => {}
                // Reading a unit that is not loaded emits UnitNew and UnitRemoved, so waking on those would spin.
                _ => continue,
            }
            self.anything.send_replace(());
        }
        self.wake_all_units();
        self.anything.send_replace(());
    }

    fn remember_job(&self, signal: &Message) {
        let body = signal.body();
        let Ok((id, _, _, result)) = body.deserialize::<(u32, ObjectPath<'_>, &str, &str)>() else {
            return;
        };
        let mut results = self.job_results.borrow_mut();
        results.push_front((id, result.to_owned()));
        results.truncate(REMEMBERED_JOBS);
    }

    fn wake_all_units(&self) {
        self.units
            .borrow()
            .values()
            .for_each(|unit| unit.send_replace(()));
    }
}
