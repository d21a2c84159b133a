//! Against real systemd. `CFN_READY_SYSTEMD` chooses the release.

mod boots;
mod crashes;
mod diagnosis;
mod groups;
mod leaving;
mod many_units;
mod real_hosts;
mod restarts;
mod shipped_units;
mod shutdown;
mod states;
mod user_data;

use testbed::{Boot, Ran};

const DAEMON: &str = "[Service] | ExecStart=/bin/sleep 1d";
const FINISHES: &str = "[Service] | Type=oneshot | ExecStart=/bin/true";
const FAILS: &str = "[Service] | Type=oneshot | ExecStart=/bin/sh -c 'echo disk is full; exit 3'";
const CRASH_LOOP: &str = "StartLimitIntervalSec=0 | [Service] | ExecStart=/bin/sh -c 'sleep 2; exit 1' | Restart=always | RestartSec=1";
/// Fails its first start, and then works.
const STUMBLES: &str = "[Service] | ExecStartPre=/bin/sh -c 'test -e /run/tried || { touch /run/tried; false; }' | ExecStart=/bin/sleep 1d | Restart=always | RestartSec=1";
/// Starts until `/share/go` exists. It holds up no target.
const SLOW: &str = "DefaultDependencies=no | [Service] | Type=oneshot | RemainAfterExit=yes | ExecStart=/bin/sh -c 'until test -e /share/go; do sleep .1; done'";

fn check(boot: &Boot, flags: &str) -> Ran {
    boot.agent().json(&format!("check {flags}"))
}
