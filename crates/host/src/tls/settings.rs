//! The user's TLS settings, and the files that they name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use base::Secret;
use base::text::truncate;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::{ClientConfig, Error, InconsistentKeys, RootCertStore};

use super::certificate::Certificate;
use super::handshake::{CertificateRole, Handshake};
use super::p521;
use super::verifier::Verifier;
use crate::environment::variable;
use crate::secret_file::{FileError, read_text};

const PEM_LIMIT: usize = 4 * 1024 * 1024;
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];

pub type ServerName = rustls::pki_types::ServerName<'static>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tls {
    /// Trusted in place of the host's roots.
    pub cacert: Option<PathBuf>,
    pub cert: Option<PathBuf>,
    /// Where absent, the key is in the certificate's file.
    pub key: Option<PathBuf>,
    /// Takes the place of `cacert`, where the text is already in memory.
    pub inline_cacert: Option<Pem>,
    /// A certificate and its key, which take the place of `cert` and `key` in the same way.
    pub inline_identity: Option<(Pem, Pem)>,
    /// The name to ask the server for, and to expect in its certificate, in place of the URL's host.
    pub server_name: Option<ServerName>,
    /// A certificate for the URL's host passes too, and that host is the name that is asked for.
    pub accepts_host_too: bool,
    pub insecure: bool,
}

/// A host name or an IP address, for `Tls::server_name`.
pub fn parse_server_name(text: &str) -> Result<ServerName, String> {
    ServerName::try_from(text.to_owned()).map_err(|_| {
        let text = truncate(text, 80);
        format!("`{text}` is not a host name or an IP address; leave out any scheme and port")
    })
}

/// Certificates or a key in PEM format.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pem {
    /// Where it comes from, for messages.
    origin: String,
    text: Secret,
}

impl Pem {
    /// Drops the indentation that a YAML block leaves.
    pub fn new(origin: impl Into<String>, text: &str) -> Pem {
        let lines: Vec<_> = text.lines().map(str::trim).collect();
        Pem {
            origin: origin.into(),
            text: Secret::new(lines.join("\n")),
        }
    }

    pub async fn read(path: &Path) -> Result<Pem, FileError> {
        let text = read_text(path, PEM_LIMIT).await?;
        Ok(Pem::new(path.display().to_string(), &text))
    }

    pub fn text(&self) -> &Secret {
        &self.text
    }

    /// The common name of its first certificate.
    pub fn common_name(&self) -> Option<String> {
        Certificate::parse(self.certificates().ok()?.first()?)?.common_name()
    }

    /// The host names and addresses of its first certificate.
    pub fn names(&self) -> Option<Vec<String>> {
        Some(Certificate::parse(self.certificates().ok()?.first()?)?.names())
    }

    pub(super) fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, TlsSetupError> {
        let found = CertificateDer::pem_slice_iter(self.text.expose().as_bytes());
        let found: Vec<_> = found.flatten().collect();
        if found.is_empty() {
            return Err(TlsSetupError::NoCertificate(self.origin.clone()));
        }
        Ok(found)
    }
}

/// Why the certificates on this host cannot be used.
#[derive(Clone, Debug, thiserror::Error)]
pub enum TlsSetupError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{0} holds no PEM certificate")]
    NoCertificate(String),
    #[error("{0} holds no unencrypted PEM private key")]
    NoKey(String),
    #[error(
        "{key} is not an RSA (2048 to 4096 bits), P-256, P-384, P-521 or Ed25519 key; its certificate's key is {key_type}"
    )]
    UnsupportedKey { key: String, key_type: String },
    #[error("{key} is not the key of {cert}")]
    KeyMismatch { key: String, cert: String },
    #[error(transparent)]
    Rustls(Error),
}

impl Tls {
    /// Reads every file afresh. The host's roots are read only where the connection `is_secure`.
    pub async fn load(
        &self,
        is_secure: bool,
    ) -> Result<(ClientConfig, Arc<Handshake>), TlsSetupError> {
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange; aws-lc-rs has, at a cost in size"
        )]
        let provider = rustls::crypto::ring::default_provider();
        let cacert = match &self.cacert {
            Some(path) => Some(Pem::read(path).await?),
            None => self.inline_cacert.clone(),
        };
        let given = cacert.as_ref().map_or(Ok(Vec::new()), Pem::certificates)?;
        let roots = if given.is_empty() && is_secure && !self.insecure {
            let bundles = variable("SSL_CERT_FILE")
                .into_iter()
                .chain(SYSTEM_BUNDLES.map(str::to_owned));
            host_roots(bundles.map(PathBuf::from).collect()).await
        } else {
            store(given.clone())
        };
        let identity = self.identity().await?;
        let key = identity
            .as_ref()
            .map(|(cert, key)| certified_key(cert, key, &provider));
        let key = key.transpose()?;
        let own_leaf = key.as_ref().and_then(|key| key.cert.first().cloned());
        let handshake = Arc::new(Handshake::new(key));
        if is_secure && let Some((Pem { origin, .. }, _)) = &identity {
            let what = format!("the client certificate in {origin}");
            handshake.note_expiry(CertificateRole::Client, what, own_leaf.as_slice());
        }
        if is_secure && let Some(Pem { origin, .. }) = &cacert {
            handshake.note_expiry(
                CertificateRole::Authority,
                format!("the CA in {origin}"),
                &given,
            );
        }
        let verifier = Verifier {
            given,
            roots,
            insecure: self.insecure,
            server_name: self.server_name.clone(),
            accepts_host_too: self.accepts_host_too,
            handshake: handshake.clone(),
        };
        let config = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()
            .map_err(TlsSetupError::Rustls)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_client_cert_resolver(handshake.clone());
        Ok((config, handshake))
    }

    /// The client's certificate and key. A file with both is read once, since it may be rotated.
    async fn identity(&self) -> Result<Option<(Pem, Pem)>, FileError> {
        let Some(path) = &self.cert else {
            return Ok(self.inline_identity.clone());
        };
        let cert = Pem::read(path).await?;
        let key = match &self.key {
            Some(key) if key != path => Pem::read(key).await?,
            _ => cert.clone(),
        };
        Ok(Some((cert, key)))
    }
}

fn certified_key(
    cert: &Pem,
    key: &Pem,
    provider: &CryptoProvider,
) -> Result<CertifiedKey, TlsSetupError> {
    let chain = cert.certificates()?;
    let der = PrivateKeyDer::from_pem_slice(key.text.expose().as_bytes())
        .map_err(|_| TlsSetupError::NoKey(key.origin.clone()))?;
    let by_ring = provider.key_provider.load_private_key(der.clone_key());
    let Some(signer) = by_ring.ok().or_else(|| p521::load_key(&der)) else {
        let leaf = chain.first().and_then(|leaf| Certificate::parse(leaf));
        return Err(TlsSetupError::UnsupportedKey {
            key: key.origin.clone(),
            key_type: leaf.map_or("unreadable".into(), |leaf| leaf.key_type()),
        });
    };
    let certified = CertifiedKey::new(chain, signer);
    // Other errors are about old certificate formats, which are the server's to judge.
    match certified.keys_match() {
        Err(Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => {
            Err(TlsSetupError::KeyMismatch {
                key: key.origin.clone(),
                cert: cert.origin.clone(),
            })
        }
        _ => Ok(certified),
    }
}

/// The roots in the first of these bundles that has any, or else the built-in ones.
async fn host_roots(bundles: Vec<PathBuf>) -> RootCertStore {
    for bundle in bundles {
        if let Ok(Ok(found)) = Pem::read(&bundle).await.map(|pem| pem.certificates()) {
            return store(found);
        }
    }
    RootCertStore {
        roots: webpki_roots::TLS_SERVER_ROOTS.to_vec(),
    }
}

pub(super) fn store(certificates: Vec<CertificateDer<'static>>) -> RootCertStore {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates);
    store
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_host_without_roots_still_trusts_amazon() {
        let roots = host_roots(vec![PathBuf::from("/nonexistent")]).await.roots;
        assert!(
            roots
                .iter()
                .any(|root| String::from_utf8_lossy(&root.subject).contains("Amazon Root CA 1"))
        );
    }
}
