//! The current context of a kubeconfig. Pure.
//!
//! An error names its line, and never quotes a value that may be a credential.

use std::path::{Path, PathBuf};

use aws_smithy_types::base64;
use base::text::truncate;
use base::{PrivateUrl, Secret};
use host::tls::{Pem, ServerName, parse_server_name};
use host::yaml::{self, Node, Value};

use super::error::KubeError;

/// Certificates or a key, as in `client-key` and `client-key-data`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PemSource {
    File(PathBuf),
    Inline(Pem),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cluster {
    pub server: PrivateUrl,
    pub ca: Option<PemSource>,
    pub server_name: Option<ServerName>,
    pub insecure: bool,
    pub proxy: Option<Secret>,
}

/// A program that prints a credential.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exec {
    pub command: PathBuf,
    pub arguments: Vec<Secret>,
    pub variables: Vec<(String, Secret)>,
    pub api_version: String,
    pub wants_cluster: bool,
}

#[derive(Clone, Debug, Default)]
pub struct User {
    /// A certificate and its key.
    pub identity: Option<(PemSource, PemSource)>,
    pub token: Option<Secret>,
    pub token_file: Option<PathBuf>,
    pub exec: Option<Exec>,
}

#[derive(Clone, Debug)]
pub struct Kubeconfig {
    pub path: PathBuf,
    pub cluster: Cluster,
    pub user: User,
}

impl Kubeconfig {
    pub fn parse(path: &Path, text: &str) -> Result<Kubeconfig, KubeError> {
        Kubeconfig::read(path, text).map_err(|error| {
            // A copy from a web page has these, and the error that follows does not show why.
            let has_one = |line: &str| line.split('#').take(1).any(|code| code.contains('\u{a0}'));
            match text.lines().position(has_one) {
                Some(index) => KubeError::Setup(format!(
                    "{}:{}: this line has a no-break space; replace it with a plain one",
                    path.display(),
                    index + 1
                )),
                None => error,
            }
        })
    }

    fn read(path: &Path, text: &str) -> Result<Kubeconfig, KubeError> {
        let root = yaml::parse(text).map_err(|error| {
            let line = error
                .line()
                .map_or(String::new(), |line| format!(":{line}"));
            KubeError::Setup(format!("{}{line}: {}", path.display(), error.cause()))
        })?;
        let root = Mapping::of(path, "the kubeconfig", root.line, &root)?;
        let context = root.named("contexts", "context", &root, "current-context")?;
        let cluster = root
            .named("clusters", "cluster", &context, "cluster")?
            .cluster()?;
        let user = match context.text("user")? {
            Some(_) => root.named("users", "user", &context, "user")?.user()?,
            None => User::default(),
        };
        let path = path.into();
        Ok(Kubeconfig {
            path,
            cluster,
            user,
        })
    }
}

/// One mapping of the file.
struct Mapping<'a> {
    path: &'a Path,
    /// What messages call it.
    what: String,
    line: usize,
    node: &'a Node,
}

impl<'a> Mapping<'a> {
    fn of(path: &'a Path, what: &str, line: usize, node: &'a Node) -> Result<Self, KubeError> {
        let what = what.to_owned();
        let mapping = Mapping {
            path,
            what,
            line,
            node,
        };
        match node.value {
            Value::Map(_) | Value::Null => Ok(mapping),
            _ => Err(mapping.error("", &format!("{} must hold keys and values", mapping.what))),
        }
    }

    /// `FILE:LINE` of a key, or of this mapping if it lacks the key.
    fn place(&self, key: &str) -> String {
        let line = self.node.entry(key).map_or(self.line, |entry| entry.line);
        format!("{}:{line}", self.path.display())
    }

    fn error(&self, key: &str, cause: &str) -> KubeError {
        KubeError::Setup(format!("{}: {cause}", self.place(key)))
    }

    fn get(&self, key: &str) -> Option<&'a Node> {
        self.node.get(key).filter(|node| node.value != Value::Null)
    }

    /// An empty value counts as none, as it does for the kubelet.
    fn text(&self, key: &str) -> Result<Option<&'a str>, KubeError> {
        match self.get(key).map(Node::text) {
            Some(None) => Err(self.error(key, &format!("`{key}` must be text"))),
            Some(Some(text)) if text.contains(char::REPLACEMENT_CHARACTER) => Err(self.error(
                key,
                &format!("`{key}` is not UTF-8; save the file as UTF-8"),
            )),
            text => Ok(text
                .flatten()
                .map(str::trim)
                .filter(|text| !text.is_empty())),
        }
    }

    fn required(&self, key: &str) -> Result<&'a str, KubeError> {
        let text = self.text(key)?;
        text.ok_or_else(|| self.error(key, &format!("{} has no `{key}`", self.what)))
    }

    /// Kubernetes reads YAML 1.1, which has several words for each value.
    fn switch(&self, key: &str) -> Result<bool, KubeError> {
        match self.text(key)?.map(str::to_lowercase).as_deref() {
            Some("true" | "yes" | "y" | "on") => Ok(true),
            Some("false" | "no" | "n" | "off") | None => Ok(false),
            Some(_) => Err(self.error(key, &format!("`{key}` must be true or false"))),
        }
    }

    fn list(&self, key: &str) -> Result<&'a [Node], KubeError> {
        match self.get(key).map(|node| &node.value) {
            Some(Value::List(items)) => Ok(items),
            Some(_) => Err(self.error(key, &format!("`{key}` must be a list"))),
            None => Ok(&[]),
        }
    }

    fn mappings(&self, key: &str) -> Result<Vec<Mapping<'a>>, KubeError> {
        let what = format!("this item of `{key}`");
        let items = self.list(key)?.iter();
        items
            .map(|item| Mapping::of(self.path, &what, item.line, item))
            .collect()
    }

    fn child(&self, key: &str, what: &str) -> Result<Option<Mapping<'a>>, KubeError> {
        let entry = self.node.entry(key);
        entry
            .map(|entry| Mapping::of(self.path, what, entry.line, &entry.value))
            .transpose()
    }

    /// The `kind` in the item of `list` whose name is the value of `key` in `referrer`.
    fn named(
        &self,
        list: &str,
        kind: &str,
        referrer: &Mapping<'_>,
        key: &str,
    ) -> Result<Mapping<'a>, KubeError> {
        let name = referrer.required(key)?;
        let what = format!("the {kind} `{}`", truncate(name, 80));
        let mut found = None;
        for item in self.mappings(list)? {
            if item.text("name")? == Some(name) {
                if found.is_some() {
                    return Err(item.error("name", &format!("{what} is defined twice")));
                }
                found = Some(item);
            }
        }
        let item =
            found.ok_or_else(|| referrer.error(key, &format!("{what} is not in `{list}`")))?;
        let child = item.child(kind, &what)?;
        child.ok_or_else(|| item.error("name", &format!("{what} has no `{kind}` key")))
    }

    /// A path is relative to the kubeconfig's directory.
    fn file(&self, key: &str) -> Result<Option<PathBuf>, KubeError> {
        let directory = self.path.parent().unwrap_or(self.path);
        Ok(self.text(key)?.map(|path| directory.join(path)))
    }

    /// The value of `KEY-data`, or else the file that `KEY` names.
    fn pem(&self, key: &str) -> Result<Option<PemSource>, KubeError> {
        let data_key = format!("{key}-data");
        let Some(data) = self.text(&data_key)? else {
            return Ok(self.file(key)?.map(PemSource::File));
        };
        let bytes = base64::decode(data.split_whitespace().collect::<String>())
            .map_err(|_| self.error(&data_key, &format!("`{data_key}` is not base64")))?;
        let origin = format!("{} (`{data_key}`)", self.place(&data_key));
        Ok(Some(PemSource::Inline(Pem::new(
            origin,
            &String::from_utf8_lossy(&bytes),
        ))))
    }

    fn parsed<T>(
        &self,
        key: &str,
        text: &str,
        parse: fn(&str) -> Result<T, String>,
    ) -> Result<T, KubeError> {
        parse(text).map_err(|cause| self.error(key, &format!("`{key}`: {cause}")))
    }

    fn cluster(&self) -> Result<Cluster, KubeError> {
        let name = self.text("tls-server-name")?;
        let name = name.map(|name| self.parsed("tls-server-name", name, parse_server_name));
        let server = match self.required("server")? {
            url if url.contains("://") => url.to_owned(),
            address => format!("https://{address}"),
        };
        Ok(Cluster {
            server: self.parsed("server", &server, PrivateUrl::parse)?,
            ca: self.pem("certificate-authority")?,
            server_name: name.transpose()?,
            insecure: self.switch("insecure-skip-tls-verify")?,
            proxy: self.text("proxy-url")?.map(Secret::new),
        })
    }

    fn user(&self) -> Result<User, KubeError> {
        if let Some(key) = ["auth-provider", "password"]
            .into_iter()
            .find(|key| self.get(key).is_some())
        {
            let cause = format!("`{key}` is not supported; use a certificate, a token or `exec`");
            return Err(self.error(key, &cause));
        }
        let identity = match (self.pem("client-certificate")?, self.pem("client-key")?) {
            (Some(cert), Some(key)) => Some((cert, key)),
            (None, None) => None,
            _ => {
                let cause = format!("{} needs both a client certificate and its key", self.what);
                return Err(self.error("", &cause));
            }
        };
        let exec = self
            .child("exec", "`exec`")?
            .filter(|exec| exec.node.value != Value::Null);
        Ok(User {
            identity,
            token: self.text("token")?.map(Secret::new),
            token_file: self.file("tokenFile")?,
            exec: exec.map(|exec| exec.exec()).transpose()?,
        })
    }

    fn exec(&self) -> Result<Exec, KubeError> {
        let command = match self.required("command")? {
            path if path.contains('/') => self.file("command")?.unwrap_or_default(),
            name => name.into(),
        };
        let arguments = self
            .list("args")?
            .iter()
            .map(|word| word.text().map(Secret::new));
        let arguments: Option<Vec<_>> = arguments.collect();
        let mut variables = Vec::new();
        for variable in self.mappings("env")? {
            let value = variable
                .get("value")
                .and_then(Node::text)
                .unwrap_or_default();
            variables.push((variable.required("name")?.into(), Secret::new(value)));
        }
        Ok(Exec {
            command,
            arguments: arguments
                .ok_or_else(|| self.error("args", "each of `args` must be text"))?,
            variables,
            api_version: self.required("apiVersion")?.into(),
            wants_cluster: self.switch("provideClusterInfo")?,
        })
    }
}
