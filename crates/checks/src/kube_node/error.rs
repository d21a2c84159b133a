//! Why a poll did not get the Node.

use std::path::PathBuf;

use host::http::NetError;

#[derive(Clone, Debug)]
pub enum KubeError {
    /// The kubeconfig, or a file that it names, is missing or empty. The kubelet writes them late.
    NotWritten(String),
    /// Such a file cannot be read or used.
    Setup(String),
    /// The exec plugin gave no credential. Its output may hold a secret, so it is kept apart.
    Plugin {
        cause: String,
        output: String,
    },
    Network {
        server: String,
        error: NetError,
    },
    /// The server does not accept the credential in this kubeconfig.
    Unauthorized(PathBuf),
    /// With the server's words.
    Forbidden(String),
    /// The credential does not tell which Node is ours. Holds the cause.
    NoName(String),
    /// Holds the Node's name.
    NotRegistered(String),
    /// The server is overloaded or still starting. The text completes "the API server ...".
    Unavailable(String),
    /// The reply is not what Kubernetes sends. The text completes "the API server ...".
    BadReply(String),
}
