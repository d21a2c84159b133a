//! Environment variables. Each is shown to change what the binary does.

use testbed::aws::TARGET_GROUP;
use testbed::{Agent, Aws, Pki, Reply, Running, Server, binary};

const SIGNAL: &str = "signal --stack prod --resource Nodes --region eu-west-1";

#[test]
fn each_service_has_its_endpoint_variable() {
    let group = format!("--dry-run --target-group {TARGET_GROUP}");
    for (name, flags, action) in [
        (
            "AWS_ENDPOINT_URL_CLOUDFORMATION",
            "--file /",
            "SignalResource",
        ),
        (
            "AWS_ENDPOINT_URL_EC2",
            "--exit-code 1 --failure-tag why",
            "CreateTags",
        ),
        (
            "AWS_ENDPOINT_URL_AUTO_SCALING",
            "--file / --lifecycle-hook launch",
            "CompleteLifecycleAction",
        ),
        (
            "AWS_ENDPOINT_URL_ELASTIC_LOAD_BALANCING_V2",
            &group,
            "DescribeTargetHealth",
        ),
    ] {
        let (aws, other) = (Aws::start(), Aws::start());
        let ran = aws.agent().env(name, other.url()).run(&aws.run_line(flags));
        assert!(
            aws.calls(action).is_empty() && !other.calls(action).is_empty(),
            "{name}: {ran}"
        );
    }
}

#[test]
fn the_region_and_the_kind_of_endpoint_show_in_a_dry_run() {
    for (name, value, host) in [
        (
            "AWS_REGION",
            "us-east-2",
            "cloudformation.us-east-2.amazonaws.com",
        ),
        (
            "AWS_DEFAULT_REGION",
            "us-west-2",
            "cloudformation.us-west-2.amazonaws.com",
        ),
        (
            "AWS_USE_FIPS_ENDPOINT",
            "true",
            "cloudformation-fips.eu-west-1.amazonaws.com",
        ),
        (
            "AWS_USE_DUALSTACK_ENDPOINT",
            "true",
            "cloudformation.eu-west-1.api.aws",
        ),
    ] {
        let aws = Aws::start();
        let agent = aws.agent().without("AWS_ENDPOINT_URL").env(name, value);
        let line = aws.run_line("--file / --dry-run --stack prod --resource Nodes");
        agent.run(&line).exits(0).says(host);
    }
}

#[test]
fn the_metadata_service_and_its_version_1_can_be_turned_off() {
    let aws = Aws::start();
    let line = aws.run_line("--file / --delivery-timeout 1");
    aws.agent()
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .run(&line)
        .exits(5);
    assert!(aws.server.requests().is_empty());

    for is_disabled in [false, true] {
        let old = Server::start(|_| Reply::text(404, ""));
        let agent = aws
            .agent()
            .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", old.url());
        agent
            .env("AWS_EC2_METADATA_V1_DISABLED", is_disabled.to_string())
            .run(&line);
        let fell_back = old.requests().iter().any(|request| request.method == "GET");
        assert_eq!(fell_back, !is_disabled);
    }
}

#[test]
fn each_variable_for_tls_roots_makes_a_private_ca_trusted() {
    let pki = Pki::new();
    for name in [
        "AWS_CA_BUNDLE",
        "SSL_CERT_FILE",
        "REQUESTS_CA_BUNDLE",
        "CURL_CA_BUNDLE",
        "CA_OVERRIDE",
    ] {
        let (aws, secure) = (Aws::start(), Aws::start_at("127.0.0.1:0", pki.server()));
        let agent = aws.agent().env("AWS_ENDPOINT_URL", secure.url());
        agent.env(name, pki.ca()).run(SIGNAL).exits(0);
        assert_eq!(secure.effects(), ["stack SUCCESS"], "{name}");
    }
}

#[test]
fn each_proxy_variable_counts_in_either_case() {
    let pki = Pki::new();
    for name in ["http_proxy", "https_proxy", "all_proxy", "no_proxy"] {
        for name in [name.to_owned(), name.to_uppercase()] {
            let is_exception = name.eq_ignore_ascii_case("no_proxy");
            let tls = name
                .eq_ignore_ascii_case("https_proxy")
                .then(|| pki.server())
                .flatten();
            let (aws, target) = (Aws::start(), Aws::start_at("127.0.0.1:0", tls));
            let proxy = Server::start(|_| Reply::text(502, ""));
            let agent = aws
                .agent()
                .env("AWS_ENDPOINT_URL", target.url())
                .env("CFN_READY_DELIVERY_TIMEOUT", "1");
            let agent = match is_exception {
                true => agent
                    .env("http_proxy", proxy.url())
                    .env(&name, "127.0.0.1")
                    .without("CFN_READY_DELIVERY_TIMEOUT"),
                false => agent.env(&name, proxy.url()),
            };
            // Without CFN_READY_DELIVERY_TIMEOUT, it would retry the proxy for longer than a test waits.
            agent.run(SIGNAL).exits((!is_exception).into());
            assert_eq!(proxy.requests().is_empty(), is_exception, "{name}");
        }
    }
}

#[test]
fn etcdctls_variables_are_sources_of_the_configuration() {
    for prefix in [
        ["CACERT", "CERT", "KEY"],
        ["CA_FILE", "CERT_FILE", "KEY_FILE"],
    ] {
        let names = prefix
            .iter()
            .chain(&["USER", "PASSWORD"])
            .map(|name| format!("ETCDCTL_{name}"));
        let agent = names
            .clone()
            .fold(Agent::new(), |agent, name| agent.env(&name, "value"));
        let ran = agent
            .run("config --config /dev/null --etcd https://127.0.0.1:1")
            .exits(0);
        names.fold(ran, |ran, name| ran.says(&name));
    }
}

#[test]
fn the_variables_for_logs_colour_and_the_bus_count() {
    let log = |agent: Agent, aws: &Aws| agent.run(&aws.run_line("--file /")).exits(0).stderr;
    for name in ["CFN_READY_LOG", "RUST_LOG"] {
        let (quiet, loud) = (Aws::start(), Aws::start());
        assert!(
            log(loud.agent().env(name, "debug"), &loud).lines().count()
                > log(quiet.agent(), &quiet).lines().count()
        );
    }

    let aws = Aws::start();
    aws.agent()
        .env("CFN_READY_INIT_LOG", aws.disk.path("log"))
        .run(SIGNAL)
        .exits(0);
    assert!(aws.disk.read("log").contains("SUCCESS"));

    let bus = Agent::new().env(
        "DBUS_SYSTEM_BUS_ADDRESS",
        "unix:path=/nonexistent/other-bus",
    );
    bus.run("check --config /dev/null --system")
        .exits(3)
        .says("other-bus");

    let has_colour = |agent: Agent| {
        let line = format!("{} check --config /dev/null --file /", binary().display());
        let terminal = agent.env("TERM", "xterm").through(["script", "-qc"]);
        let text = Running::start(terminal.command(&[line, "/dev/null".into()]))
            .wait()
            .stdout;
        text.contains("32m")
    };
    assert!(has_colour(Agent::new()) && !has_colour(Agent::new().env("NO_COLOR", "1")));
}
