//! Exit codes, JSON fields, metrics and the record.

use serde_json::Value;
use testbed::{Aws, Cluster, Reply};

use crate::explain::histories::{CONSOLE, rejected_with, report};

fn names_of_0_2_0() -> Value {
    serde_json::from_str(include_str!("../../cases/0.2.0/names.json")).unwrap()
}

#[test]
fn explain_keeps_its_json_fields() {
    let report = report(&rejected_with(CONSOLE), 0);
    for pointer in names_of_0_2_0()["explain"].as_array().unwrap() {
        let field = report.pointer(pointer.as_str().unwrap());
        assert!(
            field.is_some_and(|it| !it.is_null()),
            "{pointer} in {report}"
        );
    }
}

#[test]
fn each_exit_code_keeps_its_meaning() {
    let resource = "signal-resource --logical-resource-id Nodes --unique-id i-1 --status SUCCESS";
    let nagios = "check --config /dev/null --format nagios";
    for (line, code) in [
        ("check --config /dev/null --file /".into(), 0),
        ("check --config /dev/null --file /nonexistent".into(), 1),
        ("check --no-such-flag".into(), 2),
        ("check --config /dev/null --system".into(), 3),
        (format!("{nagios} --file /"), 0),
        (
            format!("{nagios} --file / --tcp 127.0.0.1:1 --advisory 'tcp:*'"),
            1,
        ),
        (format!("{nagios} --file /nonexistent"), 2),
        (format!("{nagios} --system"), 3),
        (format!("{nagios} --no-such-flag"), 3),
        (
            "signal -e 1 --stack prod --resource Nodes --region eu-west-1".into(),
            0,
        ),
        (
            "signal --stack other --resource Nodes --region eu-west-1".into(),
            1,
        ),
        ("signal --no-such-flag".into(), 2),
        (format!("{resource} --stack-name prod"), 0),
        (resource.into(), 2),
        (format!("{resource} --stack-name other"), 255),
    ] {
        Aws::start().agent().run(&line).exits(code);
    }
    Aws::start()
        .run("--file /")
        .exits(0)
        .signals(&["SUCCESS accepted"]);
    Aws::start()
        .run("--exit-code 1")
        .exits(1)
        .signals(&["FAILURE accepted"]);
    Aws::start()
        .run("--file / --stack other")
        .exits(5)
        .signals(&["SUCCESS refused"]);
    let down = Aws::start();
    down.always("SignalResource", [Reply::text(503, "")]);
    down.run("--file / --delivery-timeout 1")
        .exits(4)
        .signals(&["SUCCESS undelivered"]);
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn each_json_field_keeps_its_type_and_each_metric_its_labels() {
    let names: Value = serde_json::from_str(include_str!("../../cases/0.1.0/names.json")).unwrap();
    let (cluster, aws) = (Cluster::start(1), Aws::start());
    let flags = format!(
        "--etcd {} --etcd-size 1 --etcd-require all --timeout 60",
        cluster.local()
    );

    let report = aws.run(&flags).exits(0).report();
    assert_eq!(report["schema"], 1);
    let added = names_of_0_2_0();
    for (pointer, kind) in [&names, &added]
        .into_iter()
        .flat_map(|it| it["json"].as_object().unwrap())
    {
        let found = match report.pointer(pointer) {
            Some(Value::Number(_)) => "number",
            Some(Value::String(_)) => "string",
            Some(Value::Bool(_)) => "boolean",
            Some(Value::Array(_)) => "array",
            _ => "something else",
        };
        assert_eq!(kind, found, "{pointer} in {report}");
    }
    let doctor = aws
        .agent()
        .json("doctor --config /dev/null --file / --lifecycle-hook launch");
    assert!(
        doctor.report()["policy"]["Statement"].is_array(),
        "{doctor}"
    );

    assert!(doctor.report()["etcd_role"].is_array(), "{doctor}");

    let metrics = aws.run(&format!("{flags} --format prometheus")).exits(0);
    // `name{a="x",b="y"} 1` becomes `name{a,b}`.
    let shape = |line: &str| {
        line.split('"')
            .step_by(2)
            .collect::<String>()
            .replace('=', "")
    };
    let shapes: Vec<_> = metrics.stdout.lines().map(shape).collect();
    for metric in names["metrics"].as_array().unwrap() {
        let start = format!("{} ", metric.as_str().unwrap());
        assert!(
            shapes.iter().any(|line| line.starts_with(&start)),
            "{metric} is missing: {metrics}"
        );
    }
}

#[test]
fn the_records_that_it_wrote_stop_a_second_signal() {
    let aws = Aws::start();
    let records = testbed::repository().join("tests/cases/0.1.0/records");
    for record in std::fs::read_dir(records).unwrap().flatten() {
        let name = format!("state/{}", record.file_name().display());
        aws.disk.write(&name, std::fs::read(record.path()).unwrap());
    }
    aws.run("--file / --stack prod --resource Nodes --wait-handle 'http://127.0.0.1:1/handle?Signature=x' --heat-url http://127.0.0.1:1/heat/1")
        .exits(0)
        .signals(&["SUCCESS already-sent"; 3]);
    assert!(aws.effects().is_empty());
}
