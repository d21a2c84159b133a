//! The records of a recovery.

use serde_json::json;
use testbed::aws::GroupInstance;
use testbed::{Aws, Cluster, repository};

use super::Site;

const STEM: &str = "20261231T120000.250Z-final-0123abcd";

fn sample(name: &str) -> String {
    let path = repository().join(format!("tests/cases/{name}-format-1.json"));
    std::fs::read_to_string(path).unwrap()
}

#[test]
fn records_of_format_1_make_a_plan_that_is_ordered() {
    let (site, aws) = (Site::with_directory(), Aws::start());
    for (key, name) in [
        ("generations/1", "generation"),
        ("generations/2", "generation-restored"),
        (&format!("snapshots/{STEM}"), "snapshot"),
        ("recovery/2/i-000000000000000b1", "report-survivor"),
        ("recovery/2/i-000000000000000b2", "report"),
        ("recovery/2/order-1", "order"),
    ] {
        site.files.write(&format!("store/{key}.json"), sample(name));
    }
    site.files
        .write(&format!("store/snapshots/{STEM}.db"), "test");
    aws.state().group.instances = vec![
        GroupInstance {
            lifecycle_state: None,
            ec2_state: "terminated",
            ..GroupInstance::in_service("i-000000000000000b1", "")
        },
        GroupInstance::in_service("i-000000000000000b2", ""),
    ];
    let line = format!("recover --config /dev/null --store {}", site.store);
    let ran = aws.agent().json(&line).exits(1).says("was ordered");
    let recovery = &ran.says("i-000000000000000b2 would restore it").report()["recovery"];
    assert_eq!(recovery["snapshot"]["name"], format!("{STEM}.db"));
    assert_eq!(
        (&recovery["generation"], &recovery["ordered"]),
        (&json!(2), &json!(true))
    );
    aws.agent()
        .run(&format!("{line} --confirm 3f9c0a71d2e4"))
        .exits(0);

    let unknown = aws.agent().run(&format!("{line} --snapshot none.db"));
    unknown.exits(1).says("has no snapshot none.db");
    let elsewhere = aws.agent().run(&format!("{line}/mistyped"));
    elsewhere.exits(3).says("no record of a cluster");
    aws.agent()
        .run("recover --config /dev/null")
        .exits(2)
        .says("needs --store");
}

#[test]
#[ignore = "needs root and etcd: run `make test`"]
fn retention_keeps_the_snapshot_that_an_order_names() {
    let (_cluster, site) = (Cluster::start(1), Site::with_directory());
    site.save("").exits(0);
    let [_, _, ordered, expired] = [1, 2, 400, 500].map(|days| site.plant(&format!("{days} days")));
    let order = sample("order").replace(STEM, ordered.trim_end_matches(".db"));
    site.files.write("store/recovery/1/order-1.json", order);
    site.save("").exits(0);
    let names = site.listed("name");
    assert!(
        names.contains(&ordered) && !names.contains(&expired),
        "{names:?}"
    );
}

#[test]
fn an_instance_that_aws_has_forgotten_is_gone_only_if_it_ran_in_the_deleted_group() {
    let (site, aws) = (Site::with_directory(), Aws::start());
    let long_ago = |name| {
        sample(name)
            .replace("2026-", "2020-")
            .replace("prod-nodes", "deleted")
    };
    let write = |key: &str, text| site.files.write(&format!("store/{key}"), text);
    write("generations/1.json", long_ago("generation"));
    write(&format!("snapshots/{STEM}.json"), long_ago("snapshot"));
    write(&format!("snapshots/{STEM}.db"), "test".into());
    let line = format!("recover --config /dev/null --store {}", site.store);
    aws.agent()
        .run(&line)
        .says("is not listed by EC2")
        .never_says("--confirm");

    write("recovery/1/i-0123456789abcdef0.notice", String::new());
    aws.agent().run(&line).exits(1).says("--confirm");
    let calls = aws.state().calls.clone();
    let activities = calls
        .iter()
        .find(|call| call.action == "DescribeScalingActivities");
    assert_eq!(
        activities.unwrap().parameters["IncludeDeletedGroups"],
        "true"
    );
}
