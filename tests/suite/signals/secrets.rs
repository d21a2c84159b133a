//! No secret reaches any output, at the highest log level, or the record; not even from a server that quotes it.

use testbed::aws::{
    HEAT_TOKEN, METADATA_TOKEN, ROLE_SECRET, ROLE_TOKEN, USER_SECRET, error_xml, identity_header,
};
use testbed::{Aws, Reply, Server};

#[test]
fn no_secret_reaches_any_output_or_the_record() {
    let aws = Aws::start();
    let quoting = Server::start(|request| {
        let quote = format!("{} {:?}", request.target, request.headers);
        if request.method == "PUT" {
            Reply::text(500, quote)
        } else {
            error_xml(403, "Refused", &quote)
        }
    });
    let identity = identity_header(&aws.state());
    let (document, signature) = identity
        .trim_start_matches("CFN_V1 ")
        .split_once(':')
        .unwrap();
    let own = [
        "presigned",
        "headerSecret",
        "querySecret",
        "proxyPassword",
        "etcdPassword",
    ];
    let secrets = [
        HEAT_TOKEN,
        METADATA_TOKEN,
        ROLE_SECRET,
        ROLE_TOKEN,
        USER_SECRET,
        &document[..40],
        signature,
    ];

    let mut outputs = Vec::new();
    for (index, url) in [aws.url(), quoting.url()].into_iter().enumerate() {
        let variables = [
            ("CFN_READY_LOG", "trace"),
            ("RUST_LOG", "trace"),
            ("CFN_READY_DELIVERY_TIMEOUT", "0"),
            ("ETCDCTL_USER", "u:etcdPassword"),
        ];
        let agent = aws
            .agent()
            .envs(variables)
            .env("AWS_ENDPOINT_URL", &url)
            .env("CFN_READY_INIT_LOG", aws.disk.path("state/init.log"));
        let agent = agent.env("https_proxy", "http://u:proxyPassword@127.0.0.1:1");
        let handle = aws.handle_url().replace(&aws.url(), &url);
        let flags = format!(
            "--config /dev/null --timeout 0 --stable-for 0 --delivery-timeout 0 --state-dir {} --stack-from-tags --wait-handle '{handle}' \
             --heat-url {url}/heat/x --heat-token-file {} --failure-tag why --etcd http://127.0.0.1:1 \
             --http '{}/?token=querySecret' --http-header 'Authorization: Bearer headerSecret'",
            aws.disk.path("state"),
            aws.disk.write("token", HEAT_TOKEN),
            quoting.url()
        );
        let lines = [
            format!("run {flags} --dry-run"),
            format!("doctor {flags}"),
            format!("run {flags} --id a{index} --format json"),
            format!("run {flags} --id b{index} --auth instance --format nagios"),
            format!("config {flags} --http-proxy u:proxyPassword@127.0.0.1:1"),
            format!("run --file / '{handle}'"),
            format!("run --file / --wait-handle 'x{handle}'"),
            format!("signal '{handle}'"),
            format!("signal 'x{handle}'"),
            "signal --stack prod --resource Nodes --region eu-west-1".into(),
            format!("signal --stack prod --resource Nodes --access-key AKIADUMMY --secret-key {USER_SECRET}"),
            "signal-resource --debug --stack-name prod --logical-resource-id Nodes --unique-id c --status FAILURE"
                .into(),
        ];
        outputs.extend(
            lines
                .map(|line| agent.run(&line))
                .into_iter()
                .flat_map(|ran| [ran.stdout, ran.stderr]),
        );
    }
    assert!(outputs.iter().any(|output| output.contains("debug: ")) && aws.records().len() > 6);
    let carried = aws
        .state()
        .calls
        .iter()
        .map(|call| call.request.body.clone())
        .collect::<Vec<_>>();
    for output in outputs
        .into_iter()
        .chain(aws.disk.contents("state"))
        .chain(carried)
    {
        secrets
            .iter()
            .chain(&own)
            .for_each(|secret| assert!(!output.contains(secret), "{secret} is in:\n{output}"));
    }
}
