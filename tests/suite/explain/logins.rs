//! The credentials of a laptop: SSO, `aws login`, and a role that is assumed through a proxy.

use serde_json::json;
use testbed::aws::{ROLE_KEY, ROLE_SECRET, ROLE_TOKEN};
use testbed::{Agent, Aws, Reply, Server, require_isolation};

use super::histories::{CONSOLE, REASON, rejected_with};

const FUTURE: &str = "2100-01-01T00:00:00Z";
const PAST: &str = "2020-01-01T00:00:00Z";
const SESSION: &str = "arn:aws:iam::123456789012:user/operator";

fn hash(algorithm: &'static ring::digest::Algorithm, text: &str) -> String {
    let digest = ring::digest::digest(algorithm, text.as_bytes());
    digest
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

/// A machine that is no instance, with these profiles.
fn laptop(aws: &Aws, profiles: &str) -> Agent {
    aws.disk.write("home/.aws/config", profiles);
    Agent::new().envs([
        ("HOME", aws.disk.path("home")),
        ("AWS_ENDPOINT_URL", aws.url()),
        ("AWS_REGION", "eu-west-1".into()),
    ])
}

/// The profile `dev` has an SSO login that ends at `expiry`, and `admin` assumes a role with it.
fn laptop_with_sso(aws: &Aws, expiry: &str) -> Agent {
    let name = hash(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, "corp");
    aws.disk.write(
        &format!("home/.aws/sso/cache/{name}.json"),
        json!({"accessToken": "SSO-SECRET", "expiresAt": expiry}).to_string(),
    );
    laptop(
        aws,
        "[profile dev]\nsso_session = corp\nsso_account_id = 123456789012\nsso_role_name = Reader\n\
         [profile admin]\nsource_profile = dev\nrole_arn = arn:aws:iam::123456789012:role/admin\n\
         [sso-session corp]\nsso_region = eu-west-1\nsso_start_url = https://sso.invalid/start\n",
    )
}

#[test]
fn an_sso_login_works_and_an_expired_one_says_how_to_renew_it() {
    let aws = rejected_with(CONSOLE);
    let portal = Server::start(|request| match request.header("x-amz-sso_bearer_token") {
        Some("SSO-SECRET") => {
            let keys = json!({"accessKeyId": ROLE_KEY, "secretAccessKey": ROLE_SECRET,
                "sessionToken": ROLE_TOKEN, "expiration": 4_102_444_800_000_u64});
            Reply::new(
                200,
                "application/json",
                json!({"roleCredentials": keys}).to_string(),
            )
        }
        _ => Reply::text(401, ""),
    });
    let explain = |expiry, profile: &str| {
        laptop_with_sso(&aws, expiry)
            .env("AWS_ENDPOINT_URL_SSO", portal.url())
            .run(&format!("explain --stack prod --profile {profile}"))
            .never_says("SSO-SECRET")
    };
    explain(FUTURE, "dev").exits(0).says(REASON);
    for profile in ["dev", "admin"] {
        explain(PAST, profile)
            .exits(3)
            .says("`aws sso login --profile dev`");
    }
}

#[test]
fn aws_login_works_and_an_expired_one_says_how_to_renew_it() {
    let aws = rejected_with(CONSOLE);
    let explain = |expiry: &str| {
        let keys = json!({"accessKeyId": ROLE_KEY, "secretAccessKey": ROLE_SECRET,
            "sessionToken": ROLE_TOKEN, "accountId": "123456789012", "expiresAt": expiry});
        let cached = json!({"accessToken": keys, "tokenType": "aws_sigv4", "refreshToken": "r",
            "idToken": "i", "clientId": "c", "dpopKey": "none"});
        let name = hash(&ring::digest::SHA256, SESSION);
        aws.disk.write(
            &format!("home/.aws/login/cache/{name}.json"),
            cached.to_string(),
        );
        laptop(&aws, &format!("[default]\nlogin_session = {SESSION}\n")).run("explain --stack prod")
    };
    explain(FUTURE).exits(0).says(REASON);
    explain(PAST).exits(3).says("`aws login --profile default`");
}

/// The proxy refuses every request, so only the name of the host is seen.
#[test]
#[ignore = "needs a network of its own: run `make test`"]
fn the_credential_chain_goes_through_the_proxy_to_the_dual_stack_endpoints() {
    require_isolation();
    let aws = Aws::start();
    let first_host = |agent: Agent| {
        let proxy = Server::start(|_| Reply::text(403, ""));
        let agent = agent.without("AWS_ENDPOINT_URL").envs([
            ("https_proxy", proxy.url()),
            ("AWS_USE_DUALSTACK_ENDPOINT", "true".into()),
        ]);
        agent.run("explain --stack prod").exits(3);
        proxy.requests()[0].target.clone()
    };
    let web_identity = laptop(&aws, "").envs([
        ("AWS_WEB_IDENTITY_TOKEN_FILE", aws.disk.write("token", "t")),
        ("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/r".into()),
    ]);
    assert_eq!(first_host(web_identity), "sts.eu-west-1.api.aws:443");
    let sso = laptop_with_sso(&aws, FUTURE).env("AWS_PROFILE", "dev");
    assert_eq!(first_host(sso), "portal.sso.eu-west-1.api.aws:443");
}
