//! Kubeconfigs and exec plugins that do not work, and servers that are not Kubernetes.

use testbed::{Agent, Pki, Ran, Reply, Scratch, Server};

use super::check;

/// Nothing listens at its server.
const SAMPLE: &str = include_str!("../../cases/kubeconfig.yaml");
const DOWN: &str = "cannot reach the API server at https://127.0.0.1:1: connection refused";
const TOKEN: &str = "token: s3cr3t-token";

fn check_text(text: impl AsRef<[u8]>, flags: &str) -> Ran {
    let files = Scratch::new();
    check(&files.write("kubeconfig", text), flags).never_says("s3cr3t")
}

#[test]
fn a_server_that_is_down_is_pending_however_the_file_was_saved() {
    let utf16 = format!("\u{feff}{SAMPLE}");
    let utf16: Vec<_> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let json = r#"{"current-context": "a", "contexts": [{"name": "a", "context": {"cluster": "b"}}],
        "clusters": [{"name": "b", "cluster": {"server": "127.0.0.1:1"}}], "users": null}"#;
    for text in [
        SAMPLE.into(),
        SAMPLE.replace('\n', "\r\n").into(),
        utf16,
        json.into(),
    ] {
        check_text(text, "")
            .exits(1)
            .finds("kube-node", "pending", DOWN);
    }
}

#[test]
fn a_file_that_the_kubelet_has_not_written_yet_is_pending() {
    check("/nonexistent", "")
        .exits(1)
        .finds("kube-node", "pending", "/nonexistent does not exist");
    check_text("", "").finds("kube-node", "pending", "kubeconfig is empty");
    let rotating = "{client-certificate: current.pem, client-key: current.pem}";
    check_text(SAMPLE.replace(TOKEN, rotating), "").finds(
        "kube-node",
        "pending",
        "/current.pem does not exist",
    );
}

#[test]
fn a_malformed_kubeconfig_names_its_line() {
    for (old, new, cause) in [
        (
            "kind: ",
            "kind:\u{a0}",
            ":2: this line has a no-break space",
        ),
        ("    user: kubelet", "   user: kubelet", ":11: "),
        (
            "context: kubelet",
            "context: kublet",
            ":12: the context `kublet` is not in `contexts`",
        ),
        (
            "current-context: kubelet\n",
            "",
            ":1: the kubeconfig has no `current-context`",
        ),
        (
            "user: kubelet",
            "user: other",
            ":11: the user `other` is not in `users`",
        ),
        (
            "server:",
            "sever:",
            ":5: the cluster `kubernetes` has no `server`",
        ),
        (
            "https://",
            "ftp://",
            ":6: `server`: the URL must start with",
        ),
        (
            "users:\n",
            "users:\n- {name: kubelet}\n",
            ":15: the user `kubelet` is defined twice",
        ),
        (
            TOKEN,
            "s3cr3t",
            ":15: the user `kubelet` must hold keys and values",
        ),
        (TOKEN, "token: [s3cr3t]", ":16: `token` must be text"),
        (
            TOKEN,
            "client-key-data: s3cr3t!",
            ":16: `client-key-data` is not base64",
        ),
        (
            TOKEN,
            "client-key: a.key",
            ":15: the user `kubelet` needs both",
        ),
        (
            TOKEN,
            "{client-key-data: YQ==, client-certificate-data: YQ==}",
            ":16 (`client-certificate-data`) holds no PEM",
        ),
        (
            TOKEN,
            "password: s3cr3t",
            ":16: `password` is not supported",
        ),
        (TOKEN, "exec: {args: []}", ":16: `exec` has no `command`"),
    ] {
        check_text(SAMPLE.replace(old, new), "").exits(3).finds(
            "kube-node",
            "unknown",
            &format!("/kubeconfig{cause}"),
        );
    }
}

#[test]
fn a_plugin_that_fails_is_named_and_held_to_its_limits() {
    for (script, flags, cause) in [
        (
            "echo s3cr3t; echo no role for $KEY >&2; exit 7",
            "",
            "exited 7: no role for [redacted]",
        ),
        ("sleep 600", "--kube-timeout 1", "did not finish within 1s"),
        ("yes", "", "printed more than the limit of 256 KiB"),
        ("echo s3cr3t", "", "printed no ExecCredential"),
        (
            r#"echo {\"status\":{}}"#,
            "",
            "printed neither a token nor a certificate",
        ),
    ] {
        let exec = format!(
            "exec: {{apiVersion: v1, command: sh, args: [-c, '{script}'], env: [{{name: KEY, value: s3cr3t}}]}}"
        );
        check_text(SAMPLE.replace(TOKEN, &exec), flags)
            .exits(3)
            .finds(
                "kube-node",
                "unknown",
                &format!("the exec plugin sh {cause}"),
            );
    }
    check_text(
        SAMPLE.replace(TOKEN, "exec: {apiVersion: v1, command: no-such-program}"),
        "",
    )
    .finds(
        "kube-node",
        "unknown",
        "no-such-program cannot be run: no such file",
    );
}

#[test]
fn only_a_node_is_a_yes_and_no_token_travels_in_the_clear() {
    let pki = Pki::new();
    let answer = |request: &testbed::Request| match request.path().rsplit('/').next() {
        Some("any") => Reply::text(200, "{}"),
        Some("busy") => Reply::text(503, request.header("authorization").unwrap_or_default()),
        Some("endless") => Reply::Endless,
        _ => Reply::text(404, "no such page"),
    };
    let secure = Server::start_at("127.0.0.1:0", pki.server(), answer);
    let server = format!(
        "{}/prefix/\n    certificate-authority: {}",
        secure.url(),
        pki.ca()
    );
    let config = SAMPLE.replace("https://127.0.0.1:1", &server);
    for (name, state, cause) in [
        ("any", "unknown", "answered 200 without a Node"),
        ("busy", "pending", "answered 503: Bearer [redacted]"),
        ("endless", "unknown", "more than the limit of 4 MiB"),
        ("other", "unknown", "answered 404: no such page"),
    ] {
        let flags = format!("--kube-node-name {name} --kube-timeout 60");
        check_text(&config, &flags).finds("kube-node", state, cause);
    }
    assert_eq!(secure.requests()[0].path(), "/prefix/api/v1/nodes/any");
    check_text(&config, "").finds("kube-node", "unknown", "name it with --kube-node-name");

    let plain = Server::start(answer);
    check_text(SAMPLE.replace("https://127.0.0.1:1", &plain.url()), "").exits(3);
    assert_eq!(plain.requests()[0].header("authorization"), None);
}

#[test]
fn the_table_asks_for_the_check_unless_it_is_disabled() {
    let files = Scratch::new();
    let with = |table: &str| {
        let text = format!("[file.root]\npath = '/'\n[kube-node]\nkubeconfig = 'absent'\n{table}");
        Agent::new().json(&format!("check --config {}", files.write("c.toml", text)))
    };
    with("").exits(1).says(&files.path("absent"));
    with("advisory = true").exits(0).says("kube-node");
    with("enabled = false").exits(0).never_says("kube-node");
    with("startup-taints = ['a b']").exits(2).says("c.toml:5");
    with("name = '../pods'").exits(2).says("a Node's name");
}

#[test]
fn a_plugin_that_echoes_its_arguments_gives_none_away() {
    let exec = "exec: {apiVersion: v1, command: sh, \
        args: [-c, 'echo usage: $1 ${2#*=} >&2; exit 2', sh, s3cr3t-one, --key=s3cr3t-two]}";
    check_text(SAMPLE.replace(TOKEN, exec), "").finds(
        "kube-node",
        "unknown",
        "usage: [redacted] [redacted]",
    );
}

#[test]
fn the_hint_for_a_bad_proxy_is_not_masked_as_a_password() {
    let server = "https://127.0.0.1:1";
    let with_proxy = format!("{server}\n    proxy-url: http://me:s3cr3t@127.0.0.1:port");
    check_text(SAMPLE.replace(server, &with_proxy), "")
        .says("an optional http:// and user:password@ (");
}
