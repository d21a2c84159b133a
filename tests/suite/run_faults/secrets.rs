//! Passwords in a check's own text, or in what a server echoes, stay on the host.

use testbed::{Aws, Reply, Server};

/// Fails these checks. Returns all that reached AWS, and all that was printed or stored.
fn fail(checks: &str) -> (String, String) {
    let aws = Aws::start();
    let targets = format!("--wait-handle '{}' --failure-tag why", aws.handle_url());
    let ran = aws.run(&format!("{checks} {targets} --timeout 0")).exits(1);
    assert_eq!(aws.effects(), ["tag why", "handle FAILURE"]);
    let tag = format!("{:?}", aws.calls("CreateTags")[0].parameters);
    let stored = aws.disk.contents("state").concat();
    assert!(!stored.contains("Signature"), "{stored}");
    (
        tag + &aws.calls("Handle")[0].request.body,
        ran.stdout + &ran.stderr + &stored,
    )
}

#[test]
fn a_tag_and_a_handle_name_only_a_commands_program() {
    let (sent, local) = fail("--command 'ls -d /FLAGSECRET http://u:URLSECRET@h'");
    assert!(
        sent.contains("command:ls: exited 2") && !sent.contains("SECRET"),
        "{sent}"
    );
    assert!(!local.contains("URLSECRET"), "{local}");
}

#[test]
fn the_listing_of_the_configuration_masks_a_password_in_a_commands_url() {
    for format in ["text", "json"] {
        let command = "--command 'curl http://u:URLSECRET@h'";
        (Aws::start().agent())
            .run(&format!(
                "config --config /dev/null {command} --format {format}"
            ))
            .says("curl http://u:")
            .never_says("URLSECRET");
    }
}

#[test]
fn no_output_shows_a_password_with_a_slash_or_a_presigned_query() {
    let aws = Aws::start();
    let config = aws
        .disk
        .write("tcp.toml", "[tcp.db]\naddress = 'postgres://u:SECRET@h'");
    let long = format!("false https://u:{}@h", "SECRET/".repeat(20));
    for format in ["text", "json", "nagios", "prometheus"] {
        for command in ["check", "config", "doctor", "run --dry-run --timeout 0"] {
            for flags in [
                format!("--config {config}"),
                "--tcp u:SECRET@h:1".into(),
                "--command 'false https://b/k?X-Amz-Signature=SECRET'".into(),
                "--command 'printf \"postgres://u:%s/x@h\" $PW; false'".into(),
                format!("--command '{long}'"),
                "--no-such-flag=https://u:a/SECRET@h".into(),
            ] {
                let agent = aws.agent().env("PW", "SECRET");
                let ran = agent.run(&format!("{command} {flags} --format {format}"));
                ran.never_says("SECRET");
            }
        }
    }
    let (sent, _) = fail("--file '/no/such/https://b/k?sig=SECRET'");
    assert!(
        sent.contains("/no/such") && !sent.contains("SECRET"),
        "{sent}"
    );
}

#[test]
fn a_cookie_or_basic_credentials_that_a_server_echoes_are_masked() {
    let echo = Server::start(|request| {
        let cookie = request
            .header("cookie")
            .and_then(|pair| pair.split_once('='));
        Reply::text(
            500,
            format!("{cookie:?} {:?}", request.header("authorization")),
        )
    });
    let (sent, local) = fail(&format!(
        "--http http://u:URLSECRET@{} --http-header 'Cookie: id=COOKIESECRET'",
        echo.address
    ));
    // The last is `u:URLSECRET` in Base64.
    for secret in ["COOKIESECRET", "URLSECRET", "dTpVUkxTRUNSRVQ"] {
        assert!(
            !sent.contains(secret) && !local.contains(secret),
            "{sent}\n{local}"
        );
    }
    assert!(echo.requests()[0].header("authorization").is_some());
}
