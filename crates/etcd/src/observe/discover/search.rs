//! Searches the processes and the standard paths for a member. Every call here may block.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use host::procfs::{self, Process};
use host::tls::Tls;
use host::yaml::{self, Node};
use host::{describe, files};

use super::DiscoveryError;
use super::options::EtcdOptions;

const KUBEADM_POD: &str = "/etc/kubernetes/manifests/etcd.yaml";
/// k3s has etcd built in, so no process shows it. RKE2 has the same layout.
const BUILT_IN: [&str; 2] = [
    "/var/lib/rancher/k3s/server/db/etcd/config",
    "/var/lib/rancher/rke2/server/db/etcd/config",
];
/// Where packages and kubeadm keep a member's data.
const DATA_DIRECTORIES: [&str; 3] = [
    "/var/lib/etcd/member",
    "/var/lib/etcd/default/member",
    "/var/lib/etcd/default.etcd/member",
];
/// The client certificates that kubeadm, and k3s and RKE2, put beside etcd's CA.
const CLIENT_NAMES: [&str; 2] = ["healthcheck-client", "client"];

/// An etcd that may be this host's member.
pub struct Candidate {
    /// Where its options come from, as in "the flags of process 12".
    pub origin: String,
    /// The id of its process, if it runs.
    pub process: Option<u32>,
    pub options: EtcdOptions,
    pub tls: Tls,
    /// Otherwise it is in a container with a network of its own.
    pub shares_our_network: bool,
}

/// What was found, or why something that was found cannot be read.
pub type SearchResult = Result<Candidate, DiscoveryError>;

/// The etcd processes on this host, other than proxies.
pub fn running() -> Vec<SearchResult> {
    let processes = procfs::processes_named("etcd");
    let is_server = |process: &&Process| {
        // One that has ended and is not yet reaped has no arguments, not even its own name.
        let first = process.arguments.first().map(String::as_str);
        !matches!(first, None | Some("grpc-proxy" | "gateway"))
    };
    let read = |process: &Process| match of_process(process) {
        Ok(candidate) if candidate.options.is_proxy() => None,
        // Most likely it is some pod's own store.
        Err(_) if !process.shares_our_network() => None,
        result => Some(result),
    };
    processes
        .iter()
        .filter(is_server)
        .filter_map(read)
        .collect()
}

/// The member that a file at a standard path describes, whether or not it runs.
pub fn installed() -> Option<SearchResult> {
    let read = |path: &str| {
        if is_absent(Path::new(path)) {
            return None;
        }
        let options = read_yaml(Path::new(path)).and_then(|root| match path {
            KUBEADM_POD => {
                EtcdOptions::from_pod(&root).ok_or(DiscoveryError::NoContainer(path.into()))
            }
            _ => Ok(EtcdOptions::from_file(&root)),
        });
        Some(options.map(|options| Candidate {
            origin: path.into(),
            process: None,
            tls: certificates(&options, &|path| path.into()),
            options,
            shares_our_network: true,
        }))
    };
    [KUBEADM_POD].into_iter().chain(BUILT_IN).find_map(read)
}

/// A standard directory that holds a member's data.
pub fn data_directory() -> Option<&'static str> {
    DATA_DIRECTORIES
        .into_iter()
        .find(|directory| Path::new(directory).is_dir())
}

/// A path in a directory that we may not enter is not known to be absent.
fn is_absent(path: &Path) -> bool {
    path.metadata()
        .is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory))
}

fn of_process(process: &Process) -> SearchResult {
    let id = process.id;
    let mut options = EtcdOptions::from_flags(&process.arguments);
    let mut origin = format!("the flags of process {id}");
    match process.environment() {
        Ok(variables) if options.add_variables(&variables) => {
            origin = format!("the flags and the environment of process {id}");
        }
        Err(error)
            if ["listen-client-urls", "config-file"]
                .iter()
                .all(|name| options.get(name).is_none()) =>
        {
            return Err(cannot_read(
                &format!("the environment of etcd, process {id}"),
                &error,
            ));
        }
        _ => {}
    }
    let locate = |path: &str| path_from_outside(id, path);
    if let Some(path) = options.get("config-file").map(locate) {
        options = EtcdOptions::from_file(&read_yaml(&path)?);
        origin = format!("{}, the configuration file of process {id}", path.display());
    }
    Ok(Candidate {
        origin,
        process: Some(id),
        tls: certificates(&options, &locate),
        options,
        shares_our_network: process.shares_our_network(),
    })
}

/// Our path for a file that a process, perhaps in a container, calls `path`. Where that is the same
/// file for us, the plain path is kept: it outlasts the process, and reads better in commands.
fn path_from_outside(process: u32, path: &str) -> PathBuf {
    let directory = PathBuf::from(format!("/proc/{process}"));
    let (inside, plain) = match path.strip_prefix('/') {
        Some(below_root) => (directory.join("root").join(below_root), path.into()),
        None => {
            let inside = directory.join("cwd").join(path);
            let plain = inside.canonicalize().unwrap_or_else(|_| inside.clone());
            (inside, plain)
        }
    };
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    match identity(&inside) {
        Some(theirs) if identity(&plain) != Some(theirs) => inside,
        _ => plain,
    }
}

fn certificates(options: &EtcdOptions, locate: &dyn Fn(&str) -> PathBuf) -> Tls {
    let Some(authority) = options.get("trusted-ca-file") else {
        // It asks for no client certificate. Its own is trusted where it is self-made.
        let own = options
            .get("cert-file")
            .is_none()
            .then(|| options.own_certificate())
            .flatten();
        return Tls {
            cacert: own.as_deref().map(locate),
            ..Tls::default()
        };
    };
    let beside = |name: &str| {
        let directory = authority
            .rsplit_once('/')
            .map_or(".", |(directory, _)| directory);
        let pair = ["crt", "key"].map(|ending| locate(&format!("{directory}/{name}.{ending}")));
        pair.iter().all(|path| path.exists()).then_some(pair)
    };
    let named =
        |[cert, key]: [&str; 2]| Some([locate(options.get(cert)?), locate(options.get(key)?)]);
    // etcd is a client of itself, so its own certificate is usually good for that too.
    let own = [
        ["client-cert-file", "client-key-file"],
        ["cert-file", "key-file"],
    ];
    let pair = CLIENT_NAMES
        .into_iter()
        .find_map(beside)
        .or_else(|| own.into_iter().find_map(named));
    let (cert, key) = pair.map(|[cert, key]| (cert, key)).unzip();
    Tls {
        cacert: Some(locate(authority)),
        cert,
        key,
        ..Tls::default()
    }
}

/// A configuration file or a pod's manifest.
pub fn read_yaml(path: &Path) -> Result<Node, DiscoveryError> {
    let name = path.display().to_string();
    let text =
        files::read_text(path, yaml::MAX_BYTES).map_err(|error| cannot_read(&name, &error))?;
    let cause = match yaml::parse(&text) {
        Ok(root) if root.entries().is_empty() => "it is not a YAML mapping".into(),
        Ok(root) => return Ok(root),
        Err(error) => error.to_string(),
    };
    Err(DiscoveryError::Unreadable { what: name, cause })
}

fn cannot_read(what: &str, error: &io::Error) -> DiscoveryError {
    let mut cause = describe(error);
    if error.kind() == ErrorKind::PermissionDenied {
        cause.push_str("; run as root");
    }
    DiscoveryError::Unreadable {
        what: what.into(),
        cause,
    }
}
