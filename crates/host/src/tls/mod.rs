//! TLS settings lowered to a rustls configuration, and what a handshake found.

mod certificate;
mod handshake;
mod p521;
mod rejection;
mod settings;
mod verifier;

pub use handshake::Handshake;
pub use rejection::{CertificateProblem, Rejection};
pub use settings::{Pem, ServerName, Tls, parse_server_name};
