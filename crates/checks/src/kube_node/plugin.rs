//! Running a kubeconfig's exec plugin, and keeping its credential until that expires.

use std::time::{Duration, SystemTime};

use aws_smithy_types::date_time::Format;
use aws_smithy_types::{DateTime, base64};
use base::duration::format_duration;
use base::text::excerpt;
use base::{Secret, scrub};
use host::tls::Pem;
use host::{describe, process};
use serde::Deserialize;
use serde_json::json;

use super::error::KubeError;
use super::kubeconfig::{Cluster, Exec};

const OUTPUT_LIMIT: usize = 256 * 1024;
/// A credential is renewed this long before it expires, so that it outlasts the poll.
const RENEW_BEFORE: Duration = Duration::from_secs(30);

/// What proves to the API server who we are.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Credential {
    pub token: Option<Secret>,
    /// A certificate and its key.
    pub identity: Option<(Pem, Pem)>,
}

#[derive(Deserialize)]
struct ExecCredential {
    status: NodeStatus,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NodeStatus {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<String>,
}

struct Cached {
    /// What it was issued for. A kubeconfig that changes either gets a new credential.
    asked: (Exec, Cluster),
    credential: Credential,
    expiry: Option<SystemTime>,
}

#[derive(Default)]
pub struct Plugin(Option<Cached>);

impl Plugin {
    /// Drops the credential. Returns whether there was one.
    pub fn forget(&mut self) -> bool {
        self.0.take().is_some()
    }

    pub async fn credential(
        &mut self,
        exec: &Exec,
        cluster: &Cluster,
        ca: Option<&Pem>,
        limit: Duration,
    ) -> Result<Credential, KubeError> {
        let asked = (exec.clone(), cluster.clone());
        if let Some(cached) = &self.0
            && cached.asked == asked
            && cached
                .expiry
                .is_none_or(|end| SystemTime::now() + RENEW_BEFORE < end)
        {
            return Ok(cached.credential.clone());
        }
        self.0 = None;
        let printed = run(exec, &exec_info(exec, cluster, ca), limit).await?;
        let (credential, expiry) = read_credential(exec, &printed)?;
        let cached = Cached {
            asked,
            credential: credential.clone(),
            expiry,
        };
        self.0 = Some(cached);
        Ok(credential)
    }
}

/// The value of `KUBERNETES_EXEC_INFO`, from which a plugin learns what version to print.
fn exec_info(exec: &Exec, cluster: &Cluster, ca: Option<&Pem>) -> String {
    let spec = if exec.wants_cluster {
        json!({"interactive": false, "cluster": {
            "server": cluster.server.expose().as_str().trim_end_matches('/'),
            "tls-server-name": cluster.server_name.as_ref().map(|name| name.to_str()),
            "insecure-skip-tls-verify": cluster.insecure,
            "certificate-authority-data": ca.map(|ca| base64::encode(ca.text().expose())),
            "proxy-url": cluster.proxy.as_ref().map(Secret::expose),
        }})
    } else {
        json!({"interactive": false})
    };
    json!({"kind": "ExecCredential", "apiVersion": exec.api_version, "spec": spec}).to_string()
}

fn failure(exec: &Exec, cause: &str, output: String) -> KubeError {
    let cause = format!("the exec plugin {} {cause}", exec.command.display());
    KubeError::Plugin { cause, output }
}

/// Returns its standard output, which no message ever quotes.
async fn run(exec: &Exec, info: &str, limit: Duration) -> Result<Vec<u8>, KubeError> {
    let mut command = tokio::process::Command::new(&exec.command);
    command.args(exec.arguments.iter().map(Secret::expose));
    for (name, value) in &exec.variables {
        command.env(name, value.expose());
    }
    command.env("KUBERNETES_EXEC_INFO", info);
    let captured = process::capture(command, limit, OUTPUT_LIMIT).await;
    let (printed, finished) = captured.map_err(|error| {
        failure(
            exec,
            &format!("cannot be run: {}", describe(&error)),
            String::new(),
        )
    })?;
    let cause = match finished.status {
        _ if printed.len() > OUTPUT_LIMIT => {
            format!("printed more than the limit of {} KiB", OUTPUT_LIMIT / 1024)
        }
        Some(status) if status.success() => return Ok(printed),
        Some(status) => status
            .code()
            .map_or("was killed".into(), |code| format!("exited {code}")),
        None => format!("did not finish within {}", format_duration(limit)),
    };
    let errors = scrub(&finished.tail, &secrets(exec));
    let last_line = errors.lines().rfind(|line| !line.trim().is_empty());
    Err(failure(
        exec,
        &cause,
        excerpt(last_line.unwrap_or_default(), 300),
    ))
}

/// Nothing shows which of a plugin's variables and arguments are secret, so all count. Of
/// `--flag=value`, it may quote the value alone.
fn secrets(exec: &Exec) -> Vec<Secret> {
    let variables = exec.variables.iter().map(|(_, value)| value);
    let values = exec.arguments.iter().filter_map(|argument| {
        let (_, value) = argument.expose().split_once('=')?;
        Some(Secret::new(value))
    });
    variables
        .chain(&exec.arguments)
        .cloned()
        .chain(values)
        .collect()
}

fn read_credential(
    exec: &Exec,
    printed: &[u8],
) -> Result<(Credential, Option<SystemTime>), KubeError> {
    let refuse = |cause| failure(exec, cause, String::new());
    let ExecCredential { status } =
        serde_json::from_slice(printed).map_err(|_| refuse("printed no ExecCredential"))?;
    let given = |text: Option<String>| text.filter(|text| !text.is_empty());
    let pem = |text| Some(Pem::new("the exec plugin's output", &given(text)?));
    let credential = Credential {
        token: given(status.token).map(Secret::new),
        identity: pem(status.client_certificate_data).zip(pem(status.client_key_data)),
    };
    if credential == Credential::default() {
        return Err(refuse(
            "printed neither a token nor a certificate and its key",
        ));
    }
    let expiry = status.expiration_timestamp.map(|text| {
        let time = DateTime::from_str(&text, Format::DateTimeWithOffset).ok();
        time.and_then(|time| SystemTime::try_from(time).ok())
            .ok_or_else(|| refuse("printed an expirationTimestamp that is not a time"))
    });
    Ok((credential, expiry.transpose()?))
}
