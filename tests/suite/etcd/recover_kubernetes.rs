//! A real kube-apiserver runs through a recovery.

use serde_json::{Value, json};
use testbed::scaling::Tooling;
use testbed::{ApiServer, Scratch};

use super::recover::{launch, save, template, watched};

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

/// Without a raised revision, the server would go on listing what it had cached.
#[test]
#[ignore = "needs root and Kubernetes: run `make test`"]
fn on_3_5_the_api_server_lists_what_etcd_holds_without_a_restart() {
    let files = Scratch::new();
    let mut template = template(Tooling::Manual, 1, &files, "recover = 'always'");
    template.release = Some("3.5");
    let mut group = watched(template);
    let old = group.instances[0].client_url();
    group.lan.switch.move_in();
    // The replacement is the next host.
    let server = ApiServer::start(&format!("{old},{}", old.replace(".1:", ".2:")));
    let create = |name: &str| {
        let body = format!("-d '{}'", json!({"metadata": {"name": name}}));
        testbed::eventually(name, || server.curl(CONFIG_MAPS, &body).code == 0);
    };
    let list = |query: &str| -> Option<Vec<Value>> {
        let reply: Value =
            serde_json::from_str(&server.curl(&format!("{CONFIG_MAPS}{query}"), "").stdout).ok()?;
        Some(
            reply["items"]
                .as_array()?
                .iter()
                .map(|it| it["metadata"]["name"].clone())
                .collect(),
        )
    };
    create("kept");
    save(&mut group, 0);
    (0..20).for_each(|number| create(&format!("lost-{number}")));
    assert_eq!(list("").unwrap().len(), 21);

    group.kill(0);
    launch(&mut group, 1);
    group.run_until_whole();
    // The second list comes from the server's cache.
    for query in ["", "?resourceVersion=0"] {
        group.run_until("the list is etcd's", |_| {
            list(query) == Some(vec![json!("kept")])
        });
    }
    create("new");
    assert_eq!(list("").unwrap(), ["kept", "new"]);
    let keys = group.ctl(1, "get --prefix --keys-only /registry/configmaps/default/");
    assert_eq!(keys.split_whitespace().count(), 2);
}
