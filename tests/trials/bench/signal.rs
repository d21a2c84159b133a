//! How soon a signal arrives, beside the aws CLI.

use std::time::Duration;

use checks::unit::monotonic_now;
use testbed::aws::{USER_KEY, USER_SECRET};
use testbed::{Agent, Aws, Boot, Image, Running, pause, tool};

use crate::measure::{Contender, Target, header, median, race, row};

const SIGNAL: &str = "signal-resource --stack-name prod --logical-resource-id Nodes --status SUCCESS --region eu-west-1";

fn aws_cli(aws: &Aws) -> Agent {
    aws.agent().through([tool("awscli/bin/aws")])
}

/// Each signs its request, with keys from the variables or with the role's from the metadata service.
pub fn whole_process() {
    let (aws, line) = (Aws::start(), format!("{SIGNAL} --unique-id i-{{run}}"));
    let run = format!(
        "run --config /dev/null --exit-code 0 --id i-{{run}} --state-dir {}/{{run}}",
        aws.disk.path("")
    );
    let keys = [
        ("AWS_ACCESS_KEY_ID", USER_KEY),
        ("AWS_SECRET_ACCESS_KEY", USER_SECRET),
    ];
    let [keyed_peer, keyed, peer, drop_in, run] = race(
        31,
        [
            Contender::new(aws_cli(&aws).envs(keys), format!("cloudformation {line}")),
            Contender::new(aws.agent().envs(keys), &line),
            Contender::new(aws_cli(&aws), format!("cloudformation {line}")),
            Contender::new(aws.agent(), &line),
            Contender::new(aws.agent(), run),
        ],
    );
    assert_eq!(aws.effects().len(), 5 * 35);
    header();
    for (what, ours, peer, times, max_mib) in [
        (
            "`signal-resource`, with keys",
            keyed,
            &keyed_peer,
            120.0,
            6.0,
        ),
        (
            "`signal-resource`, with the role",
            drop_in,
            &peer,
            120.0,
            6.0,
        ),
        (
            "`run`, with the role, tags and a record",
            run,
            &peer,
            100.0,
            6.0,
        ),
    ] {
        let faster =
            Target::AtLeast(times).judge(peer.milliseconds / ours.milliseconds, " times faster");
        let memory = Target::AtMost(max_mib).judge(ours.peak_mib, " MiB");
        row(
            what,
            &ours.to_string(),
            &format!("aws CLI: {peer}"),
            &format!("{faster}; {memory}"),
        );
    }
}

pub fn after_a_unit_turns_active() {
    let (aws, image) = (Aws::start(), Image::new());
    image.unit(
        "app",
        "StartLimitIntervalSec=0 | [Service] | ExecStart=sleep infinity",
    );
    let (boot, rounds) = (image.boot(), 0..15);
    let ours = rounds.clone().map(|round| {
        let line = format!("run --unit app --stable-for 0 --id i-{round} --state-dir /tmp/{round}");
        latency(&boot, &aws, || {
            boot.agent().envs(aws.variables()).spawn(&line)
        })
    });
    let ours = median(ours);
    let polled = rounds.map(|round| {
        let poll = boot.program(&["systemctl", "is-active", "app"]).line();
        let signal = format!(
            "{} cloudformation {SIGNAL} --unique-id loop-{round}",
            aws_cli(&aws).line()
        );
        let script = format!("until {poll}; do sleep 1; done; {signal}");
        latency(&boot, &aws, || {
            Running::start(aws.agent().through(["sh", "-c"]).command(&[script]))
        })
    });
    let (polled, one_poll) = (median(polled), is_active(&boot));
    header();
    let (what, shown) = ("From `active` to the signal", format!("{ours:.1} ms"));
    let result = Target::AtMost(3.0).judge(ours / one_poll, " times as long");
    row(
        what,
        &shown,
        &format!("one `systemctl is-active`: {one_poll:.1} ms"),
        &result,
    );
    row(
        what,
        &shown,
        &format!("a 1 s loop with the aws CLI: {polled:.0} ms"),
        &format!("{:.0} times faster", polled / ours),
    );
}

/// Milliseconds from systemd's own timestamp to the request's arrival, with the unit started at a random moment.
fn latency(boot: &Boot<'_>, aws: &Aws, start_waiting: impl FnOnce() -> Running) -> f64 {
    boot.shell("systemctl stop app");
    let waiter = start_waiting();
    pause(0.5 + fastrand::f64());
    boot.shell("systemctl start app");
    waiter.wait().exits(0);
    let active = Duration::from_micros(
        boot.property("app", "ActiveEnterTimestampMonotonic")
            .parse()
            .unwrap(),
    );
    let since_arrival = aws
        .calls("SignalResource")
        .pop()
        .unwrap()
        .request
        .arrived
        .elapsed();
    (monotonic_now() - since_arrival - active).as_secs_f64() * 1000.0
}

/// Timed inside the host, so that entering it does not count.
fn is_active(boot: &Boot<'_>) -> f64 {
    let script = "for _ in {1..51}; do t=${EPOCHREALTIME/./}; systemctl is-active -q app || exit; \
                  echo $((${EPOCHREALTIME/./} - t)); done";
    let times = Running::start(boot.program(&["bash", "-c"]).command(&[script.into()]))
        .wait()
        .exits(0)
        .stdout;
    median(
        times
            .lines()
            .map(|micros| micros.parse::<f64>().unwrap() / 1000.0),
    )
}
