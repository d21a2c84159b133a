//! `[recover]`.

use aws::store::StoreUrl;
use etcd::EtcdSpec;
use etcd::recover::RecoverRequest;

use super::key::{FlagGroup, key};
use super::source::{ConfigError, Source};
use super::table::table;
use super::values;

table! {
    struct Recover = "recover" {
        // Each is right for one recovery, and a file would keep it for the next.
        snapshot: String = key("snapshot", values::text).not_in_files().flag(
            FlagGroup::Recover,
            "--snapshot NAME",
            "Restore this snapshot [the one with the most history]",
        );
        confirm: String = key("confirm", values::text).not_in_files().flag(
            FlagGroup::Recover,
            "--confirm TOKEN",
            "Order the restore that was shown with this token",
        );
    }
}

impl Recover {
    pub fn request(
        &self,
        store: Option<&StoreUrl>,
        etcd: Option<EtcdSpec>,
    ) -> Result<RecoverRequest, ConfigError> {
        let missing = "recover needs --store, or `store` above all tables. If the cluster has none yet, \
                       give one to `join --watch` on the survivors, which then save their data";
        Ok(RecoverRequest {
            store: store
                .cloned()
                .ok_or_else(|| Source::Default.error(missing))?,
            etcd: etcd.unwrap_or_default(),
            snapshot: self.snapshot.get(),
            confirm: self.confirm.get(),
        })
    }
}
