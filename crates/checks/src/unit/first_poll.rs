//! The first poll of many units, in as few calls as their verdicts allow.
//!
//! The time goes on the bus, by the call: one for a single property costs a third of one for the
//! `Unit` interface, and a tenth of one for a whole service. So one listing gives every state, and a
//! healthy service is then asked only for what could still change its verdict.
//!
//! Later polls read in full, because a restart is measured against the earlier poll's timestamps.

use std::rc::Rc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use host::bus::BusError;
use host::systemd_api::ListedUnit;
use tokio::time::Instant;

use super::facts::{Unit, Units};
use super::name::{kind, object_path};
use super::systemd::{Listing, MAX_UNITS, SERVICE, Systemd, UNIT};

/// With fewer units, reading each in full costs little more than listing all of a host's.
const MANY_UNITS: usize = 50;

impl Systemd {
    /// A named unit as it was at `since` or later. Returns `None` if it is to be read the usual way.
    pub(super) async fn one_of_many(
        &self,
        name: &str,
        since: Instant,
    ) -> Result<Option<Unit>, BusError> {
        if self.bus.watched_units() < MANY_UNITS {
            return Ok(None);
        }
        let Some(listing) = unless_refused(self.shared_listing(since).await)? else {
            return Ok(None);
        };
        match listing.get(name) {
            Some(listed) if listed.active == "active" => self.healthy_service(listed).await,
            // Even a oneshot that has finished needs a dozen properties, all of one instant.
            _ => self.read(&object_path(name), "").await.map(Some),
        }
    }

    /// A glob's matches, if they are many and all are healthy services. Otherwise none of them,
    /// since the verdict on any other match may rest on details of these.
    pub(super) async fn all_if_healthy(&self, matches: &[ListedUnit]) -> Result<Units, BusError> {
        let mut units = Units::new();
        if !(MANY_UNITS..=MAX_UNITS).contains(&matches.len()) || !matches.iter().all(looks_healthy)
        {
            return Ok(units);
        }
        let reads = stream::iter(matches).map(|listed| self.healthy_service(listed));
        let mut reads = std::pin::pin!(reads.buffer_unordered(32));
        while let Some(read) = reads.try_next().await? {
            let Some(unit) = read else {
                return Ok(Units::new());
            };
            units.insert(unit.id.clone(), unit);
        }
        Ok(units)
    }

    /// A failure is shared too, or each check in turn would wait for a frozen bus.
    async fn shared_listing(&self, since: Instant) -> Listing {
        let mut slot = self.first_listing.lock().await;
        if let Some((_, listing)) = slot.as_ref().filter(|(asked, _)| *asked >= since) {
            return listing.clone();
        }
        let asked = Instant::now();
        let listing = self.list().await.map(|units| {
            let by_name = units.into_iter().map(|unit| (unit.name.clone(), unit));
            Rc::new(by_name.collect())
        });
        slot.insert((asked, listing)).1.clone()
    }

    /// The unit, if it is a oneshot that has finished and remains active, or a service that runs
    /// and that systemd has never had to restart.
    async fn healthy_service(&self, listed: &ListedUnit) -> Result<Option<Unit>, BusError> {
        if !looks_healthy(listed) {
            return Ok(None);
        }
        let path = object_path(&listed.name);
        let get = |interface, name| self.bus.property(&path, interface, name);
        let (mut service_type, mut became_active, mut restarts) = (String::new(), None, None);
        if listed.sub == "exited" {
            service_type = String::try_from(get(SERVICE, "Type").await?).unwrap_or_default();
            if service_type != "oneshot" {
                return Ok(None);
            }
        } else {
            // These are read after the state, so a restart in between can only delay a yes.
            if !self.is_single_poll {
                let Ok(micros) = u64::try_from(get(UNIT, "ActiveEnterTimestampMonotonic").await?)
                else {
                    return Ok(None);
                };
                became_active = Some(Duration::from_micros(micros));
            }
            // Before systemd 235 there is no `NRestarts`.
            restarts = unless_refused(get(SERVICE, "NRestarts").await)?
                .and_then(|count| count.try_into().ok());
            if restarts != Some(0) {
                return Ok(None);
            }
        }
        Ok(Some(Unit {
            id: listed.name.clone(),
            load: listed.load.clone(),
            active: listed.active.clone(),
            sub: listed.sub.clone(),
            service_type,
            restarts,
            became_active,
            ..Unit::default()
        }))
    }
}

fn looks_healthy(unit: &ListedUnit) -> bool {
    kind(&unit.name) == "service"
        && unit.active == "active"
        && matches!(unit.sub.as_str(), "running" | "exited")
        && !unit.has_job
}

fn unless_refused<T>(reply: Result<T, BusError>) -> Result<Option<T>, BusError> {
    match reply {
        Err(BusError::Refused { .. }) => Ok(None),
        reply => reply.map(Some),
    }
}
