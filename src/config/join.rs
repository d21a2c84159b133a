//! `[join]`.

use std::path::PathBuf;
use std::time::Duration;

use aws::store::StoreUrl;
use etcd::{JoinSpec, LockSpec, RecoveryPolicy};
use url::Url;

use super::key::{FlagGroup, key, path, switch};
use super::source::{ConfigError, Source};
use super::table::table;
use super::values;
use super::waiting::TIMEOUT;

table! {
    struct Join = "join" {
        timeout: Duration = TIMEOUT.command_default("15m");
        env_file: PathBuf = path("env-file")
            .flag(FlagGroup::Join, "--env-file FILE", "Where to write etcd's ETCD_* variables");
        data_dir: PathBuf = path("data-dir")
            .flag(FlagGroup::Join, "--data-dir DIR", "etcd's data directory");
        peer_url: Url = key("peer-url", peer_url).flag(
            FlagGroup::Join,
            "--peer-url URL",
            "This member's peer URL [the private address, port 2380]",
        );
        found: bool = switch("found").flag(
            FlagGroup::Join,
            "--found",
            "Allow a new cluster without asking the stack; only for a new group",
        );
        dry_run: bool = switch("dry-run")
            .flag(FlagGroup::Join, "--dry-run", "Show what would be done, and change nothing");
        // In a file, it would move the data aside at every boot.
        reset: bool = switch("reset").not_in_files().flag(
            FlagGroup::Join,
            "--reset",
            "Remove this member if the gate allows it, move its data aside, and join anew",
        );
        etcd_unit: String = key("etcd-unit", values::text).default("etcd.service").flag(
            FlagGroup::Join,
            "--etcd-unit UNIT",
            "The unit to stop while the data is moved aside",
        );
        watch: bool = switch("watch").flag(
            FlagGroup::Recover,
            "--watch",
            "With a store: keep running, save the data if quorum is lost, and join the restored cluster",
        );
        recover: RecoveryPolicy = key("recover", policy).default("planned").flag(
            FlagGroup::Recover,
            "--recover planned|always|never",
            "When to restore a lost cluster without an order",
        );
        restore_from: (StoreUrl, String) = key("restore-from", StoreUrl::parse_object).flag(
            FlagGroup::Recover,
            "--restore-from FILE|URL",
            "Begin a new cluster with this snapshot, and not empty",
        );
        restore_tool: String = key("restore-tool", values::text).flag(
            FlagGroup::Recover,
            "--restore-tool PROGRAM",
            "The program that restores [etcdutl, then etcdctl]",
        );
    }
}

fn policy(text: &str) -> Result<RecoveryPolicy, String> {
    match text {
        "planned" => Ok(RecoveryPolicy::Planned),
        "always" => Ok(RecoveryPolicy::Always),
        "never" => Ok(RecoveryPolicy::Never),
        _ => Err(values::is_not(text, "planned, always or never")),
    }
}

fn peer_url(text: &str) -> Result<Url, String> {
    let last = text.trim_end_matches(['/', ' ']).rsplit(':').next();
    let has_port = last.is_some_and(|port| port.parse::<u16>().is_ok());
    match values::endpoints(text).as_deref() {
        Ok([one]) if text.contains("://") && has_port => Ok(one.url(false).clone()),
        _ => Err(
            "it must be one URL with a port and no user or path, such as https://10.0.0.1:2380"
                .into(),
        ),
    }
}

impl Join {
    pub fn spec(
        &self,
        lock: Option<&LockSpec>,
        store: Option<StoreUrl>,
        restore_tool: Option<String>,
    ) -> Result<JoinSpec, ConfigError> {
        let needs = |flag: &str, key: &str, table: &str| {
            Source::Default.error(format!("join needs {flag}, or `{key}` in [{table}]"))
        };
        let endpoint = lock.and_then(|lock| lock.etcd.endpoints.first());
        let (lock, endpoint) = lock
            .zip(endpoint)
            .ok_or_else(|| needs("--etcd", "endpoints", "etcd"))?;
        let spec = JoinSpec {
            endpoint: endpoint.clone(),
            size: lock
                .etcd
                .size
                .ok_or_else(|| needs("--etcd-size", "size", "etcd"))?,
            env_file: self
                .env_file
                .get()
                .ok_or_else(|| needs("--env-file", "env-file", "join"))?,
            data_dir: self
                .data_dir
                .get()
                .ok_or_else(|| needs("--data-dir", "data-dir", "join"))?,
            state_dir: lock.state_dir.clone(),
            lock_key: lock.etcd.lock_key.clone(),
            peer_url: self.peer_url.get(),
            found: self.found.is_on(),
            dry_run: self.dry_run.is_on(),
            is_supervised: host::notify::is_supervised(),
            recover: self.recover.get().unwrap_or(RecoveryPolicy::Planned),
            restore_from: self.restore_from.get(),
            restore_tool,
            // The shipped unit gives the flag whether or not there is a store. A reset is one act.
            watch: self.watch.is_on() && store.is_some() && !self.reset.is_on(),
            reset: self.reset.is_on(),
            etcd_unit: self.etcd_unit.get().unwrap_or_default(),
            store,
        };
        if spec.store.is_none()
            && (spec.restore_from.is_some() || spec.recover == RecoveryPolicy::Always)
        {
            let cause =
                "--restore-from and `--recover always` need --store, or `store` above all tables";
            return Err(Source::Default.error(cause));
        }
        if spec
            .data_dir
            .to_str()
            .is_none_or(|path| path.contains(char::is_control))
        {
            return Err(Source::Default.error("--data-dir holds a line break or another character that an environment file cannot hold"));
        }
        if spec.env_file == spec.record_file() {
            let cause = "--env-file names the file in which join keeps its own record";
            return Err(Source::Default.error(cause.to_owned()));
        }
        Ok(spec)
    }
}
