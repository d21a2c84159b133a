//! The keys that every command's table has, each with a default of its own.

use std::time::Duration;

use base::duration;
use etcd::Level;

use super::key::{FlagGroup, Key, key};
use super::values;

pub const TIMEOUT: Key<Duration> = key("timeout", duration::parse).flag(
    FlagGroup::Waiting,
    "--timeout D",
    "How long to wait; with 0, check once, or for --stable-for",
);

pub const STABLE_FOR: Key<Duration> = key("stable-for", duration::parse).flag(
    FlagGroup::Waiting,
    "--stable-for D",
    "How long each check must stay ready before it counts",
);

pub const FAIL_AFTER: Key<Option<Duration>> = key("fail-after", values::duration_or_never)
    .default("2m")
    .flag(
        FlagGroup::Waiting,
        "--fail-after D|never",
        "Give up early when a check is broken for this long",
    );

pub const ETCD_REQUIRE: Key<Level> = key("etcd-require", values::level)
    .flag(
        FlagGroup::Etcd,
        "--etcd-require LEVEL",
        "How healthy etcd must be; the levels are listed below",
    )
    .help_position(20);
