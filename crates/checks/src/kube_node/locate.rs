//! Finding and reading the kubelet's files.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use host::{blocking, describe, files, procfs, yaml};

use super::error::KubeError;

/// Those of kubeadm; of EKS and kOps; of k3s; and of RKE2.
const USUAL_PATHS: [&str; 4] = [
    "/etc/kubernetes/kubelet.conf",
    "/var/lib/kubelet/kubeconfig",
    "/var/lib/rancher/k3s/agent/kubelet.kubeconfig",
    "/var/lib/rancher/rke2/agent/kubelet.kubeconfig",
];

/// The first of the usual paths that exists, or else the first that we may not look for.
pub async fn find_kubeconfig() -> Option<PathBuf> {
    let mut hidden = None;
    for path in USUAL_PATHS.map(Path::new) {
        match blocking::with_path(path, Path::try_exists).await {
            Ok(true) => return Some(path.into()),
            Ok(false) => {}
            Err(_) => hidden = hidden.or(Some(path.into())),
        }
    }
    hidden
}

/// Whether a kubelet runs on this host itself. Its flags are not read: any user can start a process
/// of that name, and a kubeconfig can name a program to run.
pub fn kubelet_runs() -> bool {
    let kubelets = procfs::processes_named("kubelet");
    kubelets.iter().any(procfs::Process::shares_our_network)
}

pub fn none_found() -> KubeError {
    KubeError::NotWritten(format!(
        "the kubelet has no kubeconfig yet at {}; give any other path with --kubeconfig",
        USUAL_PATHS.join(", ")
    ))
}

/// The text of the kubeconfig, or of a file that it names.
pub async fn read(path: &Path) -> Result<String, KubeError> {
    let text = blocking::with_path(path, |path| files::read_text(path, yaml::MAX_BYTES)).await;
    let path = path.display();
    match text {
        Ok(text) if text.trim().is_empty() => {
            Err(KubeError::NotWritten(format!("{path} is empty")))
        }
        Ok(text) => Ok(text),
        Err(error) => Err(match error.kind() {
            ErrorKind::NotFound => KubeError::NotWritten(format!("{path} does not exist")),
            ErrorKind::PermissionDenied => KubeError::Setup(format!(
                "cannot read {path}: permission denied; run as root"
            )),
            _ => KubeError::Setup(format!("cannot read {path}: {}", describe(&error))),
        }),
    }
}
