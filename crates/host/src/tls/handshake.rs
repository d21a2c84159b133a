//! What the handshakes of one client found. rustls's errors lose most of it on their way up.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use base::text::count;
use rustls::SignatureScheme;
use rustls::client::ResolvesClientCert;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::sign::CertifiedKey;

use super::certificate::{Certificate, format_time};
use super::rejection::Rejection;

const DAY: u64 = 86_400;
/// A certificate with less time left gets a warning.
const NOTICE: Duration = Duration::from_secs(14 * DAY);

#[derive(Debug, Default)]
pub struct Handshake {
    key: Option<Arc<CertifiedKey>>,
    asked_for_key: AtomicBool,
    rejection: Mutex<Option<Rejection>>,
    warnings: Mutex<BTreeSet<String>>,
}

impl Handshake {
    pub(super) fn new(key: Option<CertifiedKey>) -> Handshake {
        Handshake {
            key: key.map(Arc::new),
            ..Handshake::default()
        }
    }

    /// Whether the server asked for a certificate, and there is none. Under TLS 1.3 a refusal comes
    /// after the handshake, often as a bare reset, so the request is the only reliable sign.
    pub fn lacks_client_certificate(&self) -> bool {
        self.key.is_none() && self.asked_for_key.load(Ordering::Relaxed)
    }

    /// Why the last handshake refused the server's certificate, if it did.
    pub fn rejection(&self) -> Option<Rejection> {
        self.rejection.lock().ok()?.clone()
    }

    /// A line for each certificate in use that expires soon, ours or the server's.
    pub fn warnings(&self) -> Vec<String> {
        let warnings = self.warnings.lock();
        warnings.map_or(Vec::new(), |warnings| warnings.iter().cloned().collect())
    }

    pub(super) fn set_rejection(&self, rejection: Option<Rejection>) {
        if let Ok(mut last) = self.rejection.lock() {
            *last = rejection;
        }
    }

    /// Warns if all of these certificates expire soon. Of a bundle, any one may be the one in use.
    pub(super) fn note_expiry(&self, what: &str, certificates: &[CertificateDer<'_>]) {
        let ends = certificates.iter();
        let ends = ends.filter_map(|der| Certificate::parse(der)?.expiry());
        let Some(end) = ends.max() else { return };
        let when = match end.checked_sub(Duration::from_secs(UnixTime::now().as_secs())) {
            Some(left) if left > NOTICE => return,
            Some(left) => {
                let days = left.as_secs().div_ceil(DAY).max(1);
                format!("expires within {},", count(days as usize, "day"))
            }
            None => "expired".into(),
        };
        if let Ok(mut warnings) = self.warnings.lock() {
            warnings.insert(format!("{what} {when} at {}", format_time(end)));
        }
    }
}

impl ResolvesClientCert for Handshake {
    fn resolve(&self, _: &[&[u8]], _: &[SignatureScheme]) -> Option<Arc<CertifiedKey>> {
        self.asked_for_key.store(true, Ordering::Relaxed);
        self.key.clone()
    }

    fn has_certs(&self) -> bool {
        self.key.is_some()
    }
}
