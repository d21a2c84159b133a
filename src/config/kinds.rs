//! The kinds of check that have a table for each check, as in `[http.apiserver]`.
//!
//! The first key of such a table says what is checked. Each use of its flag adds a check, and the
//! flags of the other keys apply to all of those checks.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use base::{PrivateUrl, Secret};
use checks::command::CommandSpec;
use checks::file::FileSpec;
use checks::http::HttpSpec;
use checks::target_group::TargetGroupSpec;
use checks::tcp::TcpSpec;
use host::tls::{ServerName, Tls, parse_server_name};

use super::key::{FlagGroup, key, path, switch};
use super::kube_node::KubeNode;
use super::source::{ConfigError, Source};
use super::table::{Field, SingleCheck, Table, table};
use super::{tls, values};
use crate::check::{CheckKind, CheckSpec};

/// Makes an empty table of each kind. Reports list the checks in this order.
pub const KINDS: &[fn() -> Box<dyn CheckTable>] = &[
    || Box::<Http>::default(),
    || Box::<Tcp>::default(),
    || Box::<File>::default(),
    || Box::<Command>::default(),
    || Box::<TargetGroup>::default(),
];

/// The tables of the checks that exist at most once. Reports list them in this order.
pub struct SingleChecks(pub Vec<Box<dyn SingleCheck>>);

impl Default for SingleChecks {
    fn default() -> Self {
        SingleChecks(vec![Box::<KubeNode>::default()])
    }
}

pub trait CheckTable: Table {
    /// The check. Its name is only the subject: the caller puts `kind:` before it, and uses the
    /// table's own name instead where it has one.
    fn check(&self) -> Result<CheckSpec, ConfigError>;
}

/// The value of a key that the table cannot do without.
fn required<T>(table: &dyn Table, field: &Field<T>) -> Result<T, ConfigError>
where
    T: Clone + Send + Sync + 'static,
{
    field.get().ok_or_else(|| {
        let source = table.header().source.as_ref().unwrap_or(&Source::Default);
        let (kind, key) = (table.name(), field.raw.key().name);
        source.error(format!("this {kind} check has no `{key}`"))
    })
}

table! {
    struct Http = "http" {
        url: PrivateUrl = key("url", PrivateUrl::parse)
            .shown_as(values::without_query)
            .flag(FlagGroup::Checks, "--http URL", "Require this URL to answer with a 2xx status")
            .help_position(40);
        status: Vec<RangeInclusive<u16>> = key("status", values::statuses)
            .replaced_list()
            .flag(
                FlagGroup::Http,
                "--http-status CODES",
                "Accept these statuses, as in 200,401 or 200-399",
            )
            .help_position(10);
        body_contains: String = key("body-contains", values::text)
            .verbatim()
            .flag(FlagGroup::Http, "--http-body-contains TEXT", "Require this text in the body")
            .help_position(20);
        headers: (String, Secret) = key("headers", values::header)
            .list()
            .or_table()
            .shown_as(|(name, _)| format!("{name}: [redacted]").into())
            .flag(FlagGroup::Http, "--http-header NAME: VALUE", "Send this header")
            .help_position(30);
        insecure: bool = switch("insecure")
            .flag(FlagGroup::Http, "--http-insecure", "Do not verify the server's certificate");
        proxy: Secret = key("proxy", values::secret)
            .shown_as(values::redacted)
            .flag(FlagGroup::Http, "--http-proxy URL", "Use this proxy; checks ignore $https_proxy");
        cacert: PathBuf = path("cacert")
            .flag(FlagGroup::Http, "--http-cacert FILE", "The CA to trust")
            .help_position(40);
        cert: PathBuf = path("cert")
            .flag(FlagGroup::Http, "--http-cert FILE", "A client certificate")
            .help_position(50);
        key: PathBuf = path("key")
            .flag(FlagGroup::Http, "--http-key FILE", "That certificate's private key")
            .help_position(60);
        server_name: ServerName = key("server-name", parse_server_name).flag(
            FlagGroup::Http,
            "--http-server-name NAME",
            "The name in the certificate [the URL's host]",
        );
        timeout: Duration = key("timeout", values::time_limit)
            .default("5s")
            .flag(FlagGroup::Http, "--http-timeout D", "The time limit of one request");
        advisory: bool = switch("advisory");
    }
}

impl CheckTable for Http {
    fn check(&self) -> Result<CheckSpec, ConfigError> {
        let url = required(self, &self.url)?;
        let mut statuses: Vec<_> = self.status.all().flatten().cloned().collect();
        if statuses.is_empty() {
            statuses.push(200..=299);
        }
        // Of two headers of one name, the later source's counts.
        let mut seen = BTreeSet::new();
        let latest_first = self.headers.all().rev();
        let headers = latest_first.filter(|(name, _)| seen.insert(name.to_ascii_lowercase()));
        Ok(CheckSpec {
            name: url.to_string(),
            advisory: self.advisory.is_on(),
            spec: CheckKind::Http(HttpSpec {
                url,
                statuses,
                body_contains: self.body_contains.get(),
                headers: headers.cloned().collect(),
                tls: Tls {
                    insecure: self.insecure.is_on(),
                    server_name: self.server_name.get(),
                    ..tls::from_files(&self.cacert, &self.cert, &self.key)?
                },
                proxy: self.proxy.get(),
                limit: required(self, &self.timeout)?,
            }),
        })
    }
}

table! {
    struct Tcp = "tcp" {
        address: (String, u16) = key("address", values::address)
            .flag(FlagGroup::Checks, "--tcp HOST:PORT", "Require this port to accept connections")
            .help_position(50);
        timeout: Duration = key("timeout", values::time_limit).default("5s");
        advisory: bool = switch("advisory");
    }
}

impl CheckTable for Tcp {
    fn check(&self) -> Result<CheckSpec, ConfigError> {
        let (host, port) = required(self, &self.address)?;
        let limit = required(self, &self.timeout)?;
        Ok(CheckSpec {
            name: format!("{host}:{port}"),
            advisory: self.advisory.is_on(),
            spec: CheckKind::Tcp(TcpSpec { host, port, limit }),
        })
    }
}

table! {
    struct File = "file" {
        path: PathBuf = path("path")
            .flag(FlagGroup::Checks, "--file PATH", "Require this path to exist")
            .help_position(60);
        advisory: bool = switch("advisory");
    }
}

impl CheckTable for File {
    fn check(&self) -> Result<CheckSpec, ConfigError> {
        let path = required(self, &self.path)?;
        Ok(CheckSpec {
            name: path.display().to_string(),
            advisory: self.advisory.is_on(),
            spec: CheckKind::File(FileSpec { path }),
        })
    }
}

table! {
    struct Command = "command" {
        run: String = key("run", values::text)
            .flag(FlagGroup::Checks, "--command SHELL_LINE", "Require this shell command to exit 0")
            .help_position(70);
        timeout: Duration = key("timeout", values::time_limit)
            .default("30s")
            .flag(FlagGroup::Checks, "--command-timeout D", "The time limit of each --command")
            .help_position(80);
        advisory: bool = switch("advisory");
    }
}

impl CheckTable for Command {
    fn check(&self) -> Result<CheckSpec, ConfigError> {
        let line = required(self, &self.run)?;
        let limit = required(self, &self.timeout)?;
        Ok(CheckSpec {
            name: line.split_whitespace().collect::<Vec<_>>().join(" "),
            advisory: self.advisory.is_on(),
            spec: CheckKind::Command(CommandSpec { line, limit }),
        })
    }
}

table! {
    struct TargetGroup = "target-group" {
        arn: String = key("arn", values::target_group)
            .flag(
                FlagGroup::Checks,
                "--target-group ARN",
                "Require this instance to be healthy in this target group",
            )
            .help_position(90);
        port: u16 = key("port", values::port).shown_as(|port| (*port).into());
        advisory: bool = switch("advisory");
    }
}

impl CheckTable for TargetGroup {
    fn check(&self) -> Result<CheckSpec, ConfigError> {
        let (arn, port) = (required(self, &self.arn)?, self.port.get());
        Ok(CheckSpec {
            name: arn.split('/').nth(1).unwrap_or(&arn).into(),
            advisory: self.advisory.is_on(),
            spec: CheckKind::TargetGroup(TargetGroupSpec { arn, port }),
        })
    }
}
