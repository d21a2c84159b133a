//! How soon the signal follows a file that appears or a port that opens, beside a shell loop.

use std::net::TcpListener;
use std::time::Instant;

use testbed::{Aws, Running, Scratch, pause};

use crate::measure::{Target, header, median, row};

const ROUNDS: u16 = 41;
const SIGNAL: &str = "signal-resource --stack-name prod --logical-resource-id Nodes --status SUCCESS --region eu-west-1";

/// The loop signals through cfn-ready too, so that only the waiting differs.
pub fn after_a_file_or_a_port_appears() {
    let (aws, files) = (Aws::start(), Scratch::new());
    header();

    let path = |round| files.path(&format!("{round}/done"));
    compare(
        &aws,
        "From a file appearing to the signal",
        |round| {
            [
                format!("--file {}", path(round)),
                format!("test -e {}", path(round)),
            ]
        },
        |round| files.write(&format!("{round}/done"), ""),
    );

    let port = |round| 8000 + round;
    compare(
        &aws,
        "From a port opening to the signal",
        |round| {
            [
                format!("--tcp 127.0.0.1:{}", port(round)),
                format!(": </dev/tcp/127.0.0.1/{}", port(round)),
            ]
        },
        |round| TcpListener::bind(("127.0.0.1", port(round))).unwrap(),
    );
}

/// For a round's number, `awaited` gives our flag and the loop's test, and `appear` makes them hold.
fn compare<T>(
    aws: &Aws,
    what: &str,
    awaited: impl Fn(u16) -> [String; 2],
    appear: impl Fn(u16) -> T,
) {
    // The change comes at a random moment of either waiter's period.
    let latency = |round, waiter: Running| {
        pause(0.3 + fastrand::f64());
        let (appeared, _kept) = (Instant::now(), appear(round));
        waiter.wait().exits(0);
        let signal = aws.calls("SignalResource").pop().unwrap();
        assert!(signal.request.arrived > appeared);
        (signal.request.arrived - appeared).as_secs_f64() * 1000.0
    };
    let ours = median((0..ROUNDS).map(|round| {
        let ([flag, _], id) = (awaited(round), fastrand::u64(..));
        let state = aws.disk.path(&id.to_string());
        let line =
            format!("run --config /dev/null {flag} --stable-for 0 --id i-{id} --state-dir {state}");
        latency(round, aws.agent().spawn(&line))
    }));
    let peer = median((ROUNDS..2 * ROUNDS).map(|round| {
        let ([_, test], id) = (awaited(round), fastrand::u64(..));
        let script = format!(
            "until {test}; do sleep 1; done; {} {SIGNAL} --unique-id i-{id}",
            aws.agent().line()
        );
        let shell = aws.agent().through(["bash", "-c"]);
        latency(round, Running::start(shell.command(&[script])))
    }));
    row(
        what,
        &format!("{ours:.0} ms"),
        &format!("a 1 s shell loop: {peer:.0} ms"),
        &format!(
            "{}; {:.1} times faster",
            Target::AtMost(100.0).judge(ours, " ms"),
            peer / ours
        ),
    );
}
