//! Observing the service manager: units, jobs, and the agent's own place among them.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;
use std::time::Duration;

use base::Timing;
use base::text::nearest;
use futures_util::{StreamExt, TryStreamExt, stream};
use host::bus::{Bus, BusError};
use host::process::running_systemctls;
use host::systemd_api::ListedUnit;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::facts::{Unit, Units};
use super::name::{
    AGENT_UNIT, BOOT_CHECK_UNIT, CLOUD_INIT_DAEMON, CLOUD_INIT_STAGE_UNITS, kind, object_path,
};
use super::properties::Properties;
use super::queue::{Job, Queue};
use super::start_log::StartLog;

pub(super) const UNIT: &str = "org.freedesktop.systemd1.Unit";
pub(super) const SERVICE: &str = "org.freedesktop.systemd1.Service";
/// How many units one check may read, which bounds its time and memory.
pub(super) const MAX_UNITS: usize = 20_000;

/// Why a check's units could not be read.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Bus(#[from] BusError),
    #[error(
        "it covers more than {MAX_UNITS} units, the limit for one check; check fewer units, with a narrower glob or target"
    )]
    TooManyUnits,
}

/// The loaded units by name, or why they could not be listed.
pub(super) type Listing = Result<Rc<HashMap<String, ListedUnit>>, BusError>;

/// The service manager. All checks share one, and with it a connection and what was read lately.
#[derive(Default)]
pub struct Systemd {
    pub(super) bus: Bus,
    /// Each check gets one poll and has no window, so no verdict depends on a healthy unit's age.
    pub(super) is_single_poll: bool,
    /// What the first polls of many checks share, and when it was asked for.
    pub(super) first_listing: Mutex<Option<(Instant, Listing)>>,
    own_unit: OnceCell<Option<String>>,
    recent_queue: Mutex<Option<(Instant, Rc<Queue>)>>,
    known_names: Mutex<Option<(Instant, Rc<Vec<String>>)>>,
    pinned: RefCell<BTreeSet<String>>,
    pub(super) start_log: StartLog,
}

/// The clock of systemd's timestamps.
pub fn monotonic_now() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::Monotonic)
        .try_into()
        .unwrap_or_default()
}

impl Systemd {
    /// For a wait with this timing, which no reload changes.
    pub fn for_wait(timing: Timing) -> Systemd {
        Systemd {
            is_single_poll: timing.timeout.is_zero() && timing.stable_for.is_zero(),
            ..Systemd::default()
        }
    }

    /// Reads a unit, and makes systemd load it if need be.
    pub async fn unit(&self, name: &str) -> Result<Unit, BusError> {
        self.unit_at(&object_path(name)).await
    }

    /// Reads less of an active unit: most of the time of a whole read goes on settings that do not matter then.
    async fn unit_at(&self, path: &str) -> Result<Unit, BusError> {
        let unit = self.read(path, UNIT).await?;
        if !unit.is_active() {
            return self.read(path, "").await;
        }
        if unit.kind() != "service" {
            return Ok(unit);
        }
        // These are read after the state, so a restart in between can only delay a yes.
        let get = |name| self.bus.property(path, SERVICE, name);
        let (service_type, restarts) = match tokio::try_join!(get("Type"), get("NRestarts")) {
            Ok(values) => values,
            // Before systemd 235 there is no `NRestarts`.
            Err(BusError::Refused { .. }) => return self.read(path, "").await,
            Err(error) => return Err(error),
        };
        let values = [
            ("Type", service_type.into()),
            ("NRestarts", restarts.into()),
        ];
        let service = Unit::from(Properties(values.into()));
        Ok(Unit {
            service_type: service.service_type,
            restarts: service.restarts,
            ..unit
        })
    }

    /// Reads one of the unit's interfaces, or with "" all of them.
    pub(super) async fn read(&self, path: &str, interface: &str) -> Result<Unit, BusError> {
        let body = self.bus.properties(path, interface).await?.body();
        Ok(Properties(body.deserialize()?).into())
    }

    /// Adds `names` to `units`, then whatever `related` names for each unit that was added.
    pub async fn gather(
        &self,
        units: &mut Units,
        mut names: Vec<String>,
        related: impl Fn(&Unit) -> Vec<String>,
    ) -> Result<(), ReadError> {
        while !names.is_empty() {
            let wanted: BTreeSet<String> = names
                .drain(..)
                .filter(|name| !units.contains_key(name))
                .collect();
            if units.len() + wanted.len() > MAX_UNITS {
                return Err(ReadError::TooManyUnits);
            }
            let reads = stream::iter(wanted)
                .map(|name| async { self.unit(&name).await.map(|unit| (name, unit)) });
            let mut reads = std::pin::pin!(reads.buffer_unordered(16));
            while let Some((name, unit)) = reads.try_next().await? {
                names.extend(related(&unit));
                units.insert(name, unit);
            }
        }
        Ok(())
    }

    /// The units that are loaded.
    pub async fn list(&self) -> Result<Vec<ListedUnit>, BusError> {
        self.bus.list_units().await
    }

    /// What `systemctl is-system-running` prints.
    pub async fn system_state(&self) -> Result<String, BusError> {
        let state = self.bus.manager_property("SystemState").await?;
        Ok(String::try_from(state).unwrap_or_default())
    }

    pub async fn jobs(&self) -> Result<Vec<Job>, BusError> {
        let rows = self.bus.list_jobs().await?;
        let jobs = rows.into_iter().map(|[unit, kind, state]| Job {
            unit,
            kind,
            waiting: state == "waiting",
        });
        Ok(jobs.collect())
    }

    /// The jobs, and which of them wait for the agent.
    pub async fn queue(&self) -> Result<Queue, ReadError> {
        let mut queue = Queue {
            jobs: self.jobs().await?,
            ..Queue::default()
        };
        if queue.jobs.is_empty() {
            return Ok(queue);
        }
        queue.held = self.held(&queue.jobs).await?;
        // Walking `Before=` finds what `GetJobAfter` does, and needs only systemd 219.
        let waiting: BTreeSet<_> = queue
            .jobs
            .iter()
            .filter(|job| job.waiting && job.kind != "stop")
            .map(|job| &job.unit)
            .collect();
        let followers = |unit: &Unit| {
            unit.before
                .iter()
                .filter(|name| waiting.contains(name))
                .cloned()
                .collect()
        };
        let mut reached = Units::new();
        if !waiting.is_empty() {
            self.gather(
                &mut reached,
                queue.held.iter().cloned().collect(),
                followers,
            )
            .await?;
        }
        queue.behind = reached
            .into_keys()
            .filter(|name| !queue.held.contains(name))
            .collect();
        Ok(queue)
    }

    /// The queue of a moment ago, so that a thousand waiting units do not each list a thousand jobs.
    pub async fn recent_queue(&self) -> Result<Rc<Queue>, ReadError> {
        cached(&self.recent_queue, Duration::from_millis(250), self.queue()).await
    }

    /// The units whose start lasts until the agent ends.
    async fn held(&self, jobs: &[Job]) -> Result<BTreeSet<String>, BusError> {
        let is_starting = |unit: &String| jobs.iter().any(|job| job.unit == *unit && !job.waiting);
        // What cloud-init's daemon runs holds up the unit of the stage that it is in.
        let starting_unit = |unit: String| match unit.as_str() {
            CLOUD_INIT_DAEMON => CLOUD_INIT_STAGE_UNITS
                .map(String::from)
                .into_iter()
                .find(is_starting),
            _ => Some(unit).filter(is_starting),
        };
        let Some(own) = self.own_unit().await?.and_then(starting_unit) else {
            return Ok(BTreeSet::new());
        };
        let mut held = BTreeSet::from([own.clone()]);
        // Each would wait for the other's job. The boot check yields, since what follows it may matter to the signal.
        held.extend(
            Some(AGENT_UNIT.to_owned())
                .filter(|agent| own == BOOT_CHECK_UNIT && is_starting(agent)),
        );
        if jobs.iter().any(|job| job.unit != own && !job.waiting) {
            for (pid, _) in running_systemctls()
                .iter()
                .filter(|(_, arguments)| blocks_on(arguments, &own))
            {
                held.extend(self.unit_of(*pid).await?.and_then(starting_unit));
            }
        }
        Ok(held)
    }

    /// The unit that the agent runs in.
    pub async fn own_unit(&self) -> Result<Option<String>, BusError> {
        if let Some(own) = self.own_unit.get() {
            return Ok(own.clone());
        }
        let own = self.unit_of(0).await?;
        Ok(self.own_unit.get_or_init(|| own).clone())
    }

    async fn unit_of(&self, pid: u32) -> Result<Option<String>, BusError> {
        let path = match self.bus.unit_by_pid(pid).await {
            Ok(path) => path,
            Err(BusError::Refused { .. }) => return Ok(None),
            Err(error) => return Err(error),
        };
        Ok(Some(self.unit_at(&path).await?.id))
    }

    /// Keeps systemd from forgetting a oneshot once it has finished. Other users than root would need polkit.
    pub async fn pin(&self, unit: &str) {
        if rustix::process::geteuid().is_root() && self.pinned.borrow_mut().insert(unit.into()) {
            let _ = self.bus.ref_unit(unit).await;
        }
    }

    /// The known unit that a name which systemd cannot find most likely means.
    pub async fn nearest_name(&self, typo: &str) -> Option<String> {
        let names = cached(&self.known_names, Duration::from_secs(30), self.names())
            .await
            .ok()?;
        let stem = |name: &'_ str| {
            name.rsplit_once('.')
                .map_or(String::new(), |(stem, _)| stem.to_owned())
        };
        let same_kind: Vec<_> = names
            .iter()
            .filter(|name| *name != typo && kind(name) == kind(typo))
            .map(|name| stem(name))
            .collect();
        let other_kind = names
            .iter()
            .find(|name| *name != typo && stem(name) == stem(typo))
            .cloned();
        other_kind.or_else(|| {
            nearest(&stem(typo), same_kind.iter().map(String::as_str))
                .map(|stem| format!("{stem}.{}", kind(typo)))
        })
    }

    /// The names of all units that are installed or running.
    async fn names(&self) -> Result<Vec<String>, ReadError> {
        let files = self.bus.list_unit_files().await?;
        let installed = files
            .iter()
            .filter_map(|(path, _)| path.rsplit('/').next())
            .map(str::to_owned);
        let running = self
            .list()
            .await?
            .into_iter()
            .filter(|unit| unit.active != "inactive")
            .map(|unit| unit.name);
        Ok(installed.chain(running).collect())
    }
}

/// The value in `slot`, read again if it is older than `lifetime`.
async fn cached<T>(
    slot: &Mutex<Option<(Instant, Rc<T>)>>,
    lifetime: Duration,
    read: impl Future<Output = Result<T, ReadError>>,
) -> Result<Rc<T>, ReadError> {
    let mut slot = slot.lock().await;
    if let Some((_, value)) = slot.as_ref().filter(|(when, _)| when.elapsed() < lifetime) {
        return Ok(value.clone());
    }
    let value = Rc::new(read.await?);
    *slot = Some((Instant::now(), value.clone()));
    Ok(value)
}

/// Whether `systemctl` with these arguments returns only once `unit` has started.
fn blocks_on(arguments: &[String], unit: &str) -> bool {
    let has = |word: &str| arguments.iter().any(|argument| argument == word);
    let names_it = has(unit) || unit.strip_suffix(".service").is_some_and(has);
    names_it && (has("start") || has("restart") || has("--now")) && !has("--no-block")
}
