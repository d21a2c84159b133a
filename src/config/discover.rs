//! `discover`: what a bare `check` shows without being asked, and the commands that need a name.

use std::time::Duration;

use etcd::EtcdSpec;

use super::commands::Purpose;
use super::settings::Settings;
use super::source::ConfigError;
use super::table::Table;
use crate::check::{CheckKind, CheckSpec};

/// How long a check that nobody has asked for waits for an exec plugin, or for the API server.
const UNASKED_LIMIT: Duration = Duration::from_secs(4);

/// The checks of `--discover` that are not among `checks`, as advisory ones. They take no setting,
/// so that no password goes to a member that nobody has named.
pub fn unasked(settings: &Settings, checks: &[CheckSpec]) -> Vec<CheckSpec> {
    if settings.top.discover.is_set() || flags_say_what_to_check(settings) {
        return Vec::new();
    }
    let etcd = EtcdSpec {
        discovers: true,
        ..EtcdSpec::default()
    };
    let tables = settings.single_checks.0.iter();
    let others = tables.filter_map(|table| table.discovered());
    let others = others.map(|check| (check.name, check.spec));
    let mut unasked = Vec::new();
    for (name, mut spec) in [("etcd".into(), CheckKind::Etcd(etcd))]
        .into_iter()
        .chain(others)
    {
        if let CheckKind::KubeNode(node) = &mut spec {
            (node.plugin_limit, node.request_limit) = (UNASKED_LIMIT, UNASKED_LIMIT);
        }
        if !checks.iter().any(|check| check.name == name) {
            unasked.push(CheckSpec {
                name,
                advisory: true,
                spec,
            });
        }
    }
    unasked
}

/// The cluster for the commands that write to etcd, which never guess at it. With `discover`, no
/// endpoint does not mean no member, and `leave` would let one go unasked.
pub fn named_cluster(
    settings: &Settings,
    purpose: Purpose,
) -> Result<Option<EtcdSpec>, ConfigError> {
    let discover = &settings.top.discover;
    match discover.source() {
        Some(source) if discover.is_on() && !settings.etcd.endpoints.is_set() => match purpose {
            _ if purpose.may_discover() || purpose == Purpose::Recover => Ok(None),
            _ => Err(source.error(
                "`discover` serves only run, check, gate and snapshot; give this command --etcd, or on a \
                 host without an etcd member, replace `discover` with [kube-node]",
            )),
        },
        _ => settings.etcd.spec(),
    }
}

fn flags_say_what_to_check(settings: &Settings) -> bool {
    let is_about_checks = |table: &&dyn Table| !["check", "signal"].contains(&table.name());
    let tables = settings.tables().into_iter().map(|(_, _, table)| table);
    tables
        .filter(is_about_checks)
        .flat_map(|table| table.raw_fields())
        .any(|raw| raw.entries.iter().any(|entry| entry.source.is_flag()))
}
