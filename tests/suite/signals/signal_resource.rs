//! `signal-resource`, in place of the aws CLI.

use testbed::Aws;

const LINE: &str = "signal-resource --stack-name prod --logical-resource-id Nodes --unique-id i-1 --status SUCCESS";

#[test]
fn it_is_silent_on_success_and_has_the_clis_words_for_an_error() {
    let aws = Aws::start();
    let ran = aws
        .agent()
        .run(&format!("{LINE} --output json --no-cli-pager"))
        .exits(0);
    assert!(ran.stdout.is_empty() && ran.stderr.is_empty() && aws.effects() == ["stack SUCCESS"]);
    aws.agent()
        .run(LINE)
        .exits(255)
        .says("An error occurred (ValidationError) when calling the SignalResource operation: Signal with ID");
}

#[test]
fn a_profile_gives_keys_and_region_and_the_flag_gives_the_endpoint() {
    let aws = Aws::start();
    aws.disk.write(
        ".aws/credentials",
        "[deploy]\naws_access_key_id = AKIADUMMY\naws_secret_access_key = dummysecret\n",
    );
    aws.disk
        .write(".aws/config", "[profile deploy]\nregion = eu-west-1\n");
    let agent = testbed::Agent::new().env("HOME", aws.disk.path(""));
    agent
        .run(&format!("{LINE} --profile deploy --endpoint {}", aws.url()))
        .exits(0);
    assert_eq!(
        aws.calls("SignalResource")[0].auth,
        "sigv4 AKIADUMMY eu-west-1"
    );
    agent.run(LINE).exits(255).says("You must specify a region");

    let keys = [
        ("AWS_ACCESS_KEY_ID", "AKIAOTHER"),
        ("AWS_SECRET_ACCESS_KEY", "other"),
    ];
    let agent = aws.agent().env("HOME", aws.disk.path("")).envs(keys);
    agent
        .run(&format!("{LINE} --profile deploy --unique-id i-2"))
        .exits(0);
    agent
        .run(&format!("{LINE} --profile typo"))
        .exits(255)
        .says("The config profile (typo) could not be found");
    agent
        .env("AWS_PROFILE", "typo")
        .run(LINE)
        .exits(255)
        .says("(typo) could not be found");
    assert!(
        matches!(&aws.calls("SignalResource")[..], [_, last] if last.auth == "sigv4 AKIADUMMY eu-west-1")
    );
}

#[test]
fn bad_options_and_missing_credentials_send_nothing() {
    let aws = Aws::start();
    aws.agent()
        .run("signal-resource --stack-name prod")
        .exits(2)
        .says("--unique-id");
    aws.agent()
        .run(&format!("{LINE} --status success"))
        .exits(255)
        .says("SUCCESS or FAILURE");
    aws.state().has_role = false;
    aws.agent()
        .run(LINE)
        .exits(255)
        .says("Unable to locate credentials");
    assert!(aws.state().calls.is_empty());
}
