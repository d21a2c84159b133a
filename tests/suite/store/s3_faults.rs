//! An upload to a real S3 server, through a mock that fails.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use nix::sys::signal::Signal;
use testbed::aws::Fault;
use testbed::s3::{S3Server, s3_error};
use testbed::{Cluster, Reply, Request, Server, eventually};

use super::{Site, large_cluster};

type Matcher = fn(&Request) -> bool;

const CLAIM: Matcher = |request| request.header("if-none-match").is_some();
const CREATE: Matcher = |request| request.method == "POST" && request.query() == "uploads=";
const PART: Matcher = |request| request.query().contains("partNumber=2");
const COMPLETE: Matcher = |request| request.method == "POST" && request.query() != "uploads=";

/// The first `times` requests that match get the fault.
fn failing(s3: &S3Server, matches: Matcher, times: usize, fault: Fault) -> (Server, Site) {
    let count = AtomicUsize::new(0);
    let mock = s3.behind_mock(move |request| {
        (matches(request) && count.fetch_add(1, Ordering::Relaxed) < times).then(|| fault.clone())
    });
    let site = Site::with_bucket(s3.agent().env("AWS_ENDPOINT_URL_S3", mock.url()));
    (mock, site)
}

#[test]
#[ignore = "needs root, etcd and MinIO: run `make test`"]
fn a_lasting_fault_is_named_and_leaves_the_bucket_as_it_was() {
    let (_cluster, s3) = (large_cluster(), S3Server::start());
    Site::with_bucket(s3.agent()).save("").exits(0);
    let before = s3.keys();
    for (matches, reply, words) in [
        (
            CREATE,
            s3_error(403, "AccessDenied"),
            "this needs s3:PutObject",
        ),
        (
            PART,
            s3_error(403, "AccessDenied"),
            "this needs s3:PutObject",
        ),
        (
            PART,
            s3_error(507, "XMinioStorageFull"),
            "XMinioStorageFull",
        ),
        (PART, Reply::Stall(String::new()), "no progress for 20s"),
        (
            COMPLETE,
            s3_error(409, "OperationAborted"),
            "OperationAborted",
        ),
        (COMPLETE, s3_error(200, "InternalError"), "InternalError"),
        (COMPLETE, s3_error(200, "InvalidPart"), "InvalidPart"),
        (COMPLETE, Reply::text(200, ""), "reply cannot be used"),
    ] {
        let (_mock, site) = failing(&s3, matches, usize::MAX, Fault::Instead(reply));
        let running = site.spawn("--etcd http://127.0.0.1:2379");
        let ran = running.wait_up_to(2 * testbed::TIMEOUT);
        ran.exits(1)
            .finds("snapshot", "broken", words)
            .never_says("xxxx");
        assert_eq!(
            (s3.keys(), s3.unfinished_uploads()),
            (before.clone(), 0),
            "{words}"
        );
    }
}

#[test]
#[ignore = "needs root, etcd and MinIO: run `make test`"]
fn a_part_that_changes_on_its_way_is_refused() {
    let (_cluster, s3) = (large_cluster(), S3Server::start());
    let address = s3.address.clone();
    let mock = Server::start(move |request| {
        let mut request = request.clone();
        if PART(&request) {
            request.bytes[0] ^= 1;
        }
        testbed::s3::forward(&request, &address)
    });
    let site = Site::with_bucket(s3.agent().env("AWS_ENDPOINT_URL_S3", mock.url()));
    site.save("").exits(1).says("ChecksumMismatch");
    assert_eq!((site.list().len(), s3.unfinished_uploads()), (0, 0));
}

#[test]
#[ignore = "needs root, etcd and MinIO: run `make test`"]
fn a_passing_fault_or_a_lost_reply_costs_no_snapshot() {
    let (cluster, s3) = (large_cluster(), S3Server::start());
    for (number, (matches, fault)) in [
        (
            CLAIM,
            Fault::Instead(s3_error(409, "ConditionalRequestConflict")),
        ),
        (CLAIM, Fault::After(Reply::Drop)),
        (CREATE, Fault::After(Reply::Drop)),
        (PART, Fault::Instead(s3_error(503, "SlowDown"))),
        (COMPLETE, Fault::Instead(s3_error(200, "InternalError"))),
        (COMPLETE, Fault::After(Reply::Drop)),
    ]
    .into_iter()
    .enumerate()
    {
        let (mock, mut site) = failing(&s3, matches, 1, fault);
        site.store += &number.to_string();
        site.save("").exits(0);
        assert_eq!(mock.requests().into_iter().filter(matches).count(), 2);
        assert_eq!(s3.unfinished_uploads(), 0, "{number}");
        site.verify(&cluster).exits(0);
    }
}

#[test]
#[ignore = "needs root, etcd and MinIO: run `make test`"]
fn after_a_kill_at_any_write_the_next_snapshot_leaves_only_whole_ones() {
    let (cluster, s3) = (large_cluster(), S3Server::start());
    for writes in 1.. {
        let count = Arc::new(AtomicUsize::new(0));
        let seen = count.clone();
        // The request takes effect, and the process dies before it hears of that.
        let mock = s3.behind_mock(move |request| {
            let is_last =
                request.method != "GET" && seen.fetch_add(1, Ordering::Relaxed) + 1 == writes;
            is_last.then_some(Fault::After(Reply::Stall(String::new())))
        });
        let mut site = Site::with_bucket(s3.agent().env("AWS_ENDPOINT_URL_S3", mock.url()));
        site.store += &format!("{writes}");
        let mut running = site.spawn("--etcd http://127.0.0.1:2379");
        eventually("the write", || {
            running.has_ended() || count.load(Ordering::Relaxed) >= writes
        });
        if running.has_ended() {
            running.wait().exits(0);
            return assert!(writes > 7, "only {writes} writes");
        }
        drop(running);
        mock.wait_until_idle();

        site.agent = s3.agent();
        site.save("--if-older-than 5m").exits(0);
        site.verify(&cluster).exits(0);
        let mut keys = s3.keys();
        keys.retain(|key| key.contains(&format!("prod{writes}/snapshots")));
        assert_eq!((keys.len(), s3.unfinished_uploads()), (2, 0), "{keys:?}");
    }
}

#[test]
#[ignore = "needs root, etcd and MinIO: run `make test`"]
fn a_file_that_arrives_after_an_interruption_still_has_its_record() {
    let (_cluster, s3) = (Cluster::start(1), S3Server::start());
    let is_file: Matcher = |request| request.method == "PUT" && request.path().ends_with(".db");
    let (mock, mut site) = failing(&s3, is_file, 1, Fault::Instead(Reply::Stall(String::new())));
    let running = site.spawn("--etcd http://127.0.0.1:2379");
    let held = || mock.requests().into_iter().find(is_file);
    eventually("the file is sent", || held().is_some());
    running.signal(Signal::SIGTERM);
    running.wait().exits(3);
    testbed::s3::forward(&held().unwrap(), &s3.address);
    site.agent = s3.agent();
    assert_eq!(site.list().len(), 1);
}
