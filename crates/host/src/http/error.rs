//! Why an exchange gave no reply.

use crate::tls::CertificateProblem;

/// The kinds of `NetError`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// A certificate or key on this host cannot be used, or is not written yet.
    LocalFile,
    /// A proxy or a header that cannot be used.
    BadSetting,
    Timeout,
    /// No connection could be made.
    Connect,
    /// The server's certificate did not pass.
    Untrusted(CertificateProblem),
    /// The server wants a client certificate, or another one.
    ClientCertificate,
    /// The other side broke off or spoke something else.
    Protocol,
}

/// An exchange that gave no whole reply. The text never holds the URL.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct NetError {
    pub failure: Failure,
    pub text: String,
    /// A connection was made, so the server may have received the request and acted on it.
    pub was_connected: bool,
}

impl NetError {
    pub fn new(failure: Failure, text: impl Into<String>) -> NetError {
        NetError {
            failure,
            text: text.into(),
            was_connected: false,
        }
    }
}
