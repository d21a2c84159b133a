//! `[snapshot]`.

use std::time::Duration;

use aws::store::StoreUrl;
use etcd::EtcdSpec;

use super::key::{FlagGroup, key, switch};
use super::source::{ConfigError, Source};
use super::table::table;
use super::values;

table! {
    struct Snapshot = "snapshot" {
        if_older_than: Duration = key("if-older-than", base::duration::parse).flag(
            FlagGroup::Snapshot,
            "--if-older-than D",
            "Save only if the newest snapshot is older than this, as in 5m",
        );
        // In a file, either of these two would keep the timer from saving anything.
        list: bool = switch("list")
            .not_in_files()
            .flag(FlagGroup::Snapshot, "--list", "List the snapshots in the store, and save none");
        verify: bool = switch("verify").not_in_files().flag(
            FlagGroup::Snapshot,
            "--verify",
            "Download the newest snapshot and try to restore it, and save none",
        );
        restore_tool: String = key("restore-tool", values::text).flag(
            FlagGroup::Snapshot,
            "--restore-tool PROGRAM",
            "The program with which --verify restores [etcdutl, then etcdctl]",
        );
    }
}

/// What `snapshot` is asked to do with its store.
#[derive(Clone, Debug)]
pub enum SnapshotTask {
    Save {
        etcd: Box<EtcdSpec>,
        if_older_than: Option<Duration>,
    },
    List,
    Verify {
        tool: Option<String>,
    },
}

impl Snapshot {
    pub fn task(
        &self,
        store: Option<&StoreUrl>,
        etcd: Option<EtcdSpec>,
        tool_of_join: Option<String>,
    ) -> Result<SnapshotTask, ConfigError> {
        let error = |cause: &str| Err(Source::Default.error(cause));
        let has_age_flag = self.if_older_than.source().is_some_and(Source::is_flag);
        let modes = [self.list.is_on(), self.verify.is_on(), has_age_flag];
        if modes.into_iter().filter(|is_given| *is_given).count() > 1 {
            return error("give only one of --list, --verify and --if-older-than");
        }
        match etcd {
            _ if store.is_none() => error("snapshot needs --store, or `store` above all tables"),
            _ if self.list.is_on() => Ok(SnapshotTask::List),
            _ if self.verify.is_on() => Ok(SnapshotTask::Verify {
                tool: self.restore_tool.get().or(tool_of_join),
            }),
            Some(etcd) => Ok(SnapshotTask::Save {
                etcd: Box::new(etcd),
                if_older_than: self.if_older_than.get(),
            }),
            None => error("snapshot needs --etcd, --discover, or `endpoints` in [etcd]"),
        }
    }
}
