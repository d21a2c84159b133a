//! The binary under the name `cfn-signal`, against what the original did.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use testbed::aws::{Call, Fault};
use testbed::{Agent, Aws, Pki, Ran, Reply, Running, binary};

const RESOURCE: &str = "--stack prod --resource Nodes --region eu-west-1";
const KEYS: &str = "--access-key AKIADUMMY --secret-key dummysecret";

fn cfn_signal(aws: &Aws) -> Agent {
    let link = aws.disk.path("cfn-signal");
    let _ = std::os::unix::fs::symlink(binary(), &link);
    aws.agent().through([link])
}

fn replies(row: &Value) -> Vec<Reply> {
    let reply = |reply: &Value| match reply["status"].as_u64() {
        Some(status) => Reply::new(
            status as u16,
            reply["type"].as_str().unwrap(),
            reply["body"].as_str().unwrap(),
        ),
        None => Reply::Drop,
    };
    row["replies"]
        .as_array()
        .map_or(vec![Reply::new(200, "application/json", "{}")], |replies| {
            replies.iter().map(reply).collect()
        })
}

fn start(row: &Value) -> (Aws, Running) {
    let aws = Aws::start();
    ["SignalResource", "Handle"]
        .into_iter()
        .for_each(|action| aws.always(action, replies(row)));
    let fill = |text: &Value| {
        text.as_str()
            .unwrap()
            .replace("{HOST}", &aws.server.address.to_string())
    };
    let word = |word: &Value| {
        if word.is_string() {
            fill(word)
        } else {
            aws_smithy_types::base64::encode(fill(&word["base64"]))
        }
    };
    for (name, file) in row["files"].as_object().into_iter().flatten() {
        aws.disk.write_with_mode(
            name,
            fill(&file["text"]),
            u32::from_str_radix(file["mode"].as_str().unwrap(), 8).unwrap(),
        );
    }
    // Rows that end in a success need the whole budget; the others would only use it up.
    let recovers = row["replies"]
        .as_array()
        .is_none_or(|replies| replies.len() > 1);
    let mut agent = cfn_signal(&aws).env(
        "CFN_READY_DELIVERY_TIMEOUT",
        if recovers { "3m" } else { "1s" },
    );
    if row["on_ec2"] == false {
        agent = agent.env("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://127.0.0.1:1");
    }
    let agent = row["env"]
        .as_object()
        .into_iter()
        .flatten()
        .fold(agent, |agent, (name, value)| agent.env(name, fill(value)));
    let mut command = agent.command(
        &row["argv"]
            .as_array()
            .unwrap()
            .iter()
            .map(word)
            .collect::<Vec<_>>(),
    );
    command.current_dir(aws.disk.path(""));
    let running = Running::start(command);
    (aws, running)
}

/// The request in the form of the rows. One with keys is the SDK's POST, where the original sent a GET.
fn described(call: &Call) -> Value {
    let request = &call.request;
    let mut described = if call.action == "Handle" {
        assert!(request.header("content-type").is_none_or(str::is_empty) && call.auth.is_empty());
        json!({"method": request.method, "target": request.path_and_query(), "body": serde_json::from_str::<Value>(&request.body).unwrap()})
    } else {
        let mut params: BTreeMap<_, _> = call.parameters.clone();
        let is_sdk = call.auth.starts_with("sigv4") && request.method == "POST";
        params.extend(is_sdk.then(|| ("ContentType".into(), "JSON".into())));
        json!({"method": if is_sdk { "GET" } else { &request.method }, "path": request.path(), "params": params, "auth": call.auth})
    };
    if request.is_proxied() {
        described["via_proxy"] = true.into();
    }
    described
}

/// The original's result, changed where we differ on purpose.
fn expected(row: &Value) -> Value {
    let mut expected = row["original"].clone();
    match row["name"].as_str().unwrap() {
        "200-garbage-body" => (expected["exit"], expected["requests"]) = (json!(1), json!(2)),
        "400-xml-body" => {
            (expected["requests"], expected["stderr_line"]) =
                (json!(1), json!("ValidationError: Stack arn:"))
        }
        "403-clock-skew" => expected["requests"] = json!(2),
        "connection-dropped" => expected["stderr_line"] = json!("connection closed"),
        "not-ec2-default-id" => {
            expected["request"]["params"]["UniqueId"] =
                rustix::system::uname().nodename().to_str().unwrap().into()
        }
        "version" => {
            expected = json!({"exit": 0, "requests": 0, "stdout": concat!("cfn-ready ", env!("CARGO_PKG_VERSION"), "\n")})
        }
        "wch-url-requoting" => expected["request"]["target"] = json!("/a%7Eb%2Fc%20d?x=%41%2B"),
        "wch-307" => {}
        name => assert!(
            row["ours"].is_null(),
            "{name} differs on purpose, and has no expectation"
        ),
    }
    expected
}

fn compare(row: &Value, aws: &Aws, ran: Ran) {
    let (name, expected, calls) = (
        row["name"].as_str().unwrap(),
        expected(row),
        aws.state().calls.clone(),
    );
    assert_eq!(ran.code, expected["exit"], "{name}: {ran}");
    assert_eq!(
        calls.len().min(2) as u64,
        expected["requests"].as_u64().unwrap().min(2),
        "{name}: {ran}"
    );
    assert_eq!(
        calls.first().map_or(Value::Null, described),
        expected["request"],
        "{name}"
    );
    assert!(
        name == "help" || ran.stdout == expected["stdout"].as_str().unwrap_or_default(),
        "{name}: {ran}"
    );
    assert!(
        ran.stderr
            .contains(expected["stderr_line"].as_str().unwrap_or_default()),
        "{name}: {ran}"
    );
    assert!(
        expected["traceback"].is_null() || ran.stderr.lines().count() == 1,
        "{name}: {ran}"
    );
    assert_eq!(ran.code == 0, ran.stderr.is_empty(), "{name}: {ran}");
}

#[test]
fn every_recorded_command_line_has_the_originals_result() {
    let rows: Vec<Value> = include_str!("../../cases/cfn-signal.jsonl")
        .lines()
        .map(|row| serde_json::from_str(row).unwrap())
        .collect();
    assert_eq!(rows.len(), 74);
    let (slow, quick): (Vec<_>, Vec<_>) = rows
        .iter()
        .partition(|row| !row["replies"].is_null() || row["on_ec2"] == false);
    let started: Vec<_> = slow.into_iter().map(|row| (row, start(row))).collect();
    for (row, (aws, running)) in quick
        .into_iter()
        .map(|row| (row, start(row)))
        .chain(started)
    {
        compare(row, &aws, running.wait());
    }
}

#[test]
fn numbers_and_options_follow_optparse_beyond_the_rows() {
    let aws = Aws::start();
    aws.always("SignalResource", [Reply::text(200, "")]);
    let sent = [
        ("-e 00", "SUCCESS"),
        ("-e -0", "SUCCESS"),
        ("-e 0b", "SUCCESS"),
        ("-e 0X0_0", "SUCCESS"),
        ("-e 0o7", "FAILURE"),
        ("-e -1", "FAILURE"),
        ("-e 1_000", "FAILURE"),
        ("-e 340282366920938463463374607431768211456", "FAILURE"),
        ("-e 1 --exit-code=0", "SUCCESS"),
        ("-s false --su true", "SUCCESS"),
        ("-e 1 -s true", "FAILURE"),
        ("-r --help --http-proxy '' --https-proxy= --", "SUCCESS"),
    ];
    for (flags, status) in sent {
        cfn_signal(&aws)
            .run(&format!("{RESOURCE} {flags}"))
            .exits(0);
        assert_eq!(
            aws.calls("SignalResource").last().unwrap().parameters["Status"],
            status,
            "{flags}"
        );
    }
    for flags in [
        "-e 0x", "-e 1__0", "-e _1", "-e 1.0", "-e +-1", "-e 0b2", "--help=1", "--=1", "--stack",
    ] {
        cfn_signal(&aws)
            .run(&format!("{RESOURCE} {flags}"))
            .exits(2);
    }
    assert_eq!(aws.calls("SignalResource").len(), sent.len());
}

#[test]
fn cfn_inits_short_flags_get_a_hint() {
    let aws = Aws::start();
    cfn_signal(&aws)
        .run("-s mystack -r MyGroup")
        .exits(2)
        .says("--stack and --resource");
    cfn_signal(&aws)
        .run("--help")
        .exits(0)
        .says("--credential-file");
    assert!(aws.server.requests().is_empty());
}

#[test]
fn the_subcommand_is_the_same_and_a_roles_arn_is_taken_for_its_name() {
    let aws = Aws::start();
    aws.agent()
        .run(&format!(
            "signal {RESOURCE} --role arn:aws:iam::123456789012:role/path/r"
        ))
        .exits(0);
    assert_eq!(
        aws.calls("SignalResource")[0].auth,
        "sigv4 ASIADUMMYROLE eu-west-1"
    );
    aws.agent()
        .run(&format!("signal {RESOURCE} --role other"))
        .exits(1)
        .says("no role named other");
}

#[test]
fn a_credential_file_outranks_a_role_and_may_come_from_windows() {
    let aws = Aws::start();
    let file = aws.disk.write_with_mode(
        "keys",
        "\u{feff}  AWSAccessKeyId=AKIADUMMY \r\n\r\nAWSSecretKey=dummysecret\r\n",
        0o600,
    );
    cfn_signal(&aws)
        .run(&format!("{RESOURCE} --role r -f {file}"))
        .exits(0);
    assert_eq!(
        (
            aws.calls("SignalResource")[0].auth.as_str(),
            aws.effects().len()
        ),
        ("sigv4 AKIADUMMY eu-west-1", 1)
    );
}

#[test]
fn a_duplicate_is_an_error_unless_it_is_our_own_lost_signal() {
    let aws = Aws::start();
    aws.first("SignalResource", [Fault::After(Reply::Drop)]);
    cfn_signal(&aws).run(RESOURCE).exits(0);
    cfn_signal(&aws)
        .run(RESOURCE)
        .exits(1)
        .says("ValidationError: Signal with ID");
}

#[test]
fn a_handle_in_base64_may_have_line_breaks() {
    let aws = Aws::start();
    let packed = aws_smithy_types::base64::encode(aws.handle_url());
    cfn_signal(&aws)
        .run(&format!("'{}\n{}\n' ignored", &packed[..76], &packed[76..]))
        .exits(0);
    assert_eq!(aws.effects(), ["handle SUCCESS"]);
}

#[test]
fn each_ca_override_is_honoured_in_the_originals_order() {
    let (aws, pki, wrong) = (Aws::start(), Pki::new(), Pki::new());
    let secure = Aws::start_at("127.0.0.1:0", pki.server());
    let names = ["REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "CA_OVERRIDE"];
    for (rank, name) in names.into_iter().enumerate() {
        let agent = cfn_signal(&aws)
            .env("CFN_READY_DELIVERY_TIMEOUT", "0")
            .envs(names[rank..].iter().map(|lower| (*lower, wrong.ca())));
        let line = format!("{RESOURCE} {KEYS} --url {} --id {name}", secure.url());
        agent.run(&line).exits(1).says("trusted CA");
        agent.env(name, pki.ca()).run(&line).exits(0);
    }
}

#[test]
fn a_line_goes_to_the_init_log_and_a_log_that_cannot_be_written_is_no_error() {
    let aws = Aws::start();
    cfn_signal(&aws)
        .env("CFN_READY_INIT_LOG", aws.disk.write("log", "earlier\n"))
        .run(&format!("{RESOURCE} -i 'a\nb'"))
        .exits(0);
    let shape: String = aws
        .disk
        .read("log")
        .chars()
        .map(|c| if c.is_ascii_digit() { '0' } else { c })
        .collect();
    let line = "0000-00-00 00:00:00,000 [DEBUG] Signaling resource Nodes in stack prod with unique ID a\\nb and status SUCCESS";
    assert_eq!(shape, format!("earlier\n{line}\n"));
    cfn_signal(&aws)
        .env("CFN_READY_INIT_LOG", "/dev/full")
        .run(RESOURCE)
        .exits(0);
}
