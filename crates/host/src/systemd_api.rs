//! The parts of systemd's D-Bus API that the checks use. See org.freedesktop.systemd1(5).
//!
//! These are plain calls. A zbus proxy brings a cache of properties, and a verdict needs a fresh read.

use zbus::{Message, ObjectPath, OwnedVariant};

use super::bus::{Bus, BusError, MANAGER, ROOT};

const PROPERTIES: &str = "org.freedesktop.DBus.Properties";

/// Name, description, load state, active state, sub-state, followed unit, path, job id, job type, job path.
type UnitRow<'a> = (
    &'a str,
    &'a str,
    &'a str,
    &'a str,
    &'a str,
    &'a str,
    ObjectPath<'a>,
    u32,
    &'a str,
    ObjectPath<'a>,
);

/// Id, unit, type, state, job path, unit path.
type JobRow<'a> = (
    u32,
    &'a str,
    &'a str,
    &'a str,
    ObjectPath<'a>,
    ObjectPath<'a>,
);

/// A loaded unit, in brief.
pub struct ListedUnit {
    pub name: String,
    pub load: String,
    pub active: String,
    pub sub: String,
    pub has_job: bool,
}

impl Bus {
    /// Unlike `ListUnitsByNames` and `ListUnitsByPatterns`, `ListUnits` is in every release.
    pub async fn list_units(&self) -> Result<Vec<ListedUnit>, BusError> {
        let body = self.call(ROOT, MANAGER, "ListUnits", &()).await?.body();
        let rows: Vec<UnitRow<'_>> = body.deserialize()?;
        let units = rows
            .into_iter()
            .map(|(name, _, load, active, sub, _, _, job, ..)| ListedUnit {
                name: name.into(),
                load: load.into(),
                active: active.into(),
                sub: sub.into(),
                has_job: job != 0,
            });
        Ok(units.collect())
    }

    /// Each job's unit, type and state.
    pub async fn list_jobs(&self) -> Result<Vec<[String; 3]>, BusError> {
        let body = self.call(ROOT, MANAGER, "ListJobs", &()).await?.body();
        let rows: Vec<JobRow<'_>> = body.deserialize()?;
        let jobs = rows
            .into_iter()
            .map(|(_, unit, kind, state, ..)| [unit, kind, state].map(String::from));
        Ok(jobs.collect())
    }

    /// Each unit file's path, and whether it is enabled.
    pub async fn list_unit_files(&self) -> Result<Vec<(String, String)>, BusError> {
        let reply = self.call(ROOT, MANAGER, "ListUnitFiles", &()).await?;
        Ok(reply.body().deserialize()?)
    }

    /// The object path of a process's unit. The process id 0 stands for the caller.
    pub async fn unit_by_pid(&self, pid: u32) -> Result<String, BusError> {
        let body = self.call(ROOT, MANAGER, "GetUnitByPID", &pid).await?.body();
        Ok(body.deserialize::<ObjectPath<'_>>()?.as_str().into())
    }

    /// Keeps the unit loaded for as long as this connection lasts.
    pub async fn ref_unit(&self, name: &str) -> Result<(), BusError> {
        self.call(ROOT, MANAGER, "RefUnit", &name).await.map(drop)
    }

    /// How a service would be started now. `path` is the unit's object path.
    pub async fn service_command(&self, path: &str) -> Result<ServiceCommand, BusError> {
        type Exec = (String, Vec<String>, bool, u64, u64, u64, u64, u32, i32, i32);
        let get = |name| self.property(path, "org.freedesktop.systemd1.Service", name);
        let (commands, variables, files) = tokio::try_join!(
            get("ExecStart"),
            get("Environment"),
            get("EnvironmentFiles")
        )?;
        let command = Vec::<Exec>::try_from(commands).unwrap_or_default().pop();
        let (program, arguments, ..) = command.unwrap_or_default();
        let files = Vec::<(String, bool)>::try_from(files).unwrap_or_default();
        Ok(ServiceCommand {
            program: program.into(),
            arguments,
            variables: variables.try_into().unwrap_or_default(),
            environment_files: files.into_iter().map(|(path, _)| path.into()).collect(),
        })
    }

    pub async fn manager_property(&self, name: &str) -> Result<OwnedVariant, BusError> {
        self.property(ROOT, MANAGER, name).await
    }

    pub async fn property(
        &self,
        path: &str,
        interface: &str,
        name: &str,
    ) -> Result<OwnedVariant, BusError> {
        let reply = self
            .call(path, PROPERTIES, "Get", &(interface, name))
            .await?;
        Ok(reply.body().deserialize()?)
    }

    /// The properties of one of an object's interfaces, or with "" of all, read in one instant.
    /// The reply is left as a message, so that its hundreds of values are borrowed and not copied.
    pub async fn properties(&self, path: &str, interface: &str) -> Result<Message, BusError> {
        self.call(path, PROPERTIES, "GetAll", &interface).await
    }
}

/// A service's `ExecStart=`, `Environment=` and `EnvironmentFile=`.
pub struct ServiceCommand {
    /// Empty if there is no such service.
    pub program: std::path::PathBuf,
    pub arguments: Vec<String>,
    /// Each is `NAME=VALUE`.
    pub variables: Vec<String>,
    pub environment_files: Vec<std::path::PathBuf>,
}
