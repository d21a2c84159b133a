//! Histories that once broke a promise, and are too rare for a short run to find.

use super::history::*;
use super::world::play;

#[test]
fn a_process_that_starts_after_the_default_deadline_reads_the_stack_before_it_fails() {
    let history = History {
        settings: Settings {
            timeout: 2000,
            has_own_timeout: false,
            stable_for: 2000,
            fail_after: None,
            budget: None,
            targets: vec![Kind::Stack],
            has_failure_tag: false,
        },
        checks: vec![
            Check {
                behaviour: Timeline(Behaviour::Ready, vec![(0, Behaviour::Pending)]),
                poll_takes: 5,
            },
            Check {
                behaviour: Timeline(Behaviour::Ready, vec![]),
                poll_takes: 5,
            },
        ],
        etcd: None,
        aws: Aws {
            request_results: vec![],
            lasting_result: None,
            metadata_fails: Timeline(false, vec![]),
            metadata_takes: 2500,
            hook_opens_after: 0,
            stack_waits: true,
            stack_timeout: Some(37920),
            in_warm_pool_until: Some(1),
            terminated_at: None,
        },
        host: Host {
            files: Timeline(Files::Original, vec![(1, Files::WithAnotherCheck)]),
            pauses: vec![(7500, 2451)],
            crashes: vec![Crash::After(4501), Crash::After(0)],
            reboots: false,
            damages_records: false,
            script_fails_at: None,
            disk: Disk::Works,
            shutdown_at: None,
        },
        seed: 0,
    };
    assert_eq!(play(&history).err(), None);
}
