//! Why a server's certificate did not pass, in plain words.

use std::time::Duration;

use base::text::truncate;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::{CertificateError, Error};

use super::certificate::{Certificate, algorithm_name, format_time};

/// The sizes of RSA key that ring verifies.
const RSA_BITS: std::ops::RangeInclusive<usize> = 2048..=8192;
const MAX_NAMES: usize = 12;

/// The kind of cause, which decides the advice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CertificateProblem {
    /// No trusted CA has signed it for this use.
    Issuer,
    /// It is for other names.
    Name,
    /// It has expired, or is not valid yet.
    Dates,
    /// It may be sound, but it uses an algorithm that this program lacks.
    Algorithm,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    pub kind: CertificateProblem,
    pub text: String,
}

impl Rejection {
    fn new(kind: CertificateProblem, cause: &str) -> Rejection {
        let text = format!("the server's certificate was rejected: {cause}");
        Rejection { kind, text }
    }

    fn unsupported(algorithm: &str) -> Rejection {
        Rejection {
            kind: CertificateProblem::Algorithm,
            text: format!(
                "cannot verify the server's certificate: cfn-ready does not support {algorithm}"
            ),
        }
    }

    /// For an error in the chain, the dates or the name. `issuers` may have signed the leaf.
    pub(super) fn of_chain(
        error: &Error,
        leaf: &CertificateDer<'_>,
        issuers: &[&CertificateDer<'_>],
    ) -> Rejection {
        let Error::InvalidCertificate(error) = error else {
            return Rejection::new(CertificateProblem::Issuer, &error.to_string());
        };
        let leaf = Certificate::parse(leaf);
        let date = |time: &UnixTime| format_time(Duration::from_secs(time.as_secs()));
        match error {
            CertificateError::UnknownIssuer => Rejection::new(
                CertificateProblem::Issuer,
                "it is not signed by a trusted CA",
            ),
            CertificateError::BadSignature => match leaf.and_then(|leaf| odd_rsa(&leaf, issuers)) {
                Some(key) => Rejection::unsupported(&format!("its CA's {key} key")),
                None => Rejection::new(
                    CertificateProblem::Issuer,
                    "it is signed by another CA with the trusted one's name",
                ),
            },
            CertificateError::ExpiredContext { not_after, .. } => Rejection::new(
                CertificateProblem::Dates,
                &format!("it expired at {}", date(not_after)),
            ),
            CertificateError::NotValidYetContext { not_before, time } => {
                let (start, now) = (date(not_before), date(time));
                let cause =
                    format!("it is valid only from {start}, and this host's clock says {now}");
                Rejection::new(CertificateProblem::Dates, &cause)
            }
            CertificateError::NotValidForNameContext { expected, .. } => {
                let names = list_names(&leaf.map(|leaf| leaf.names()).unwrap_or_default());
                let cause = format!("it is not valid for name {}; {names}", expected.to_str());
                Rejection::new(CertificateProblem::Name, &cause)
            }
            CertificateError::UnsupportedSignatureAlgorithmContext {
                signature_algorithm_id,
                ..
            } => Rejection::unsupported(&format!(
                "signatures by {}",
                algorithm_name(signature_algorithm_id)
            )),
            CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext {
                signature_algorithm_id,
                public_key_algorithm_id,
            } => Rejection::unsupported(&format!(
                "signatures by {} from a {} key",
                algorithm_name(signature_algorithm_id),
                algorithm_name(public_key_algorithm_id)
            )),
            other if is_ca_used_as_leaf(other) => {
                let cause = if leaf.is_some_and(|leaf| leaf.issuer == leaf.subject) {
                    "it is self-signed, and not the certificate that was given"
                } else {
                    "it is a CA's certificate, and not a server's"
                };
                Rejection::new(CertificateProblem::Issuer, cause)
            }
            CertificateError::Other(cause) => {
                Rejection::new(CertificateProblem::Issuer, &cause.to_string())
            }
            other => Rejection::new(CertificateProblem::Issuer, &other.to_string()),
        }
    }

    /// For a handshake whose signature does not verify with the certificate's key.
    pub(super) fn of_signature(error: &Error, leaf: &CertificateDer<'_>) -> Rejection {
        let Some(leaf) = Certificate::parse(leaf) else {
            return Rejection::new(CertificateProblem::Issuer, &error.to_string());
        };
        let is_forged = *error == Error::InvalidCertificate(CertificateError::BadSignature);
        if is_forged && !has_odd_rsa_key(&leaf) {
            Rejection::new(
                CertificateProblem::Issuer,
                "the server does not hold its key",
            )
        } else {
            Rejection::unsupported(&format!("its {} key", leaf.key_type()))
        }
    }
}

/// ring calls a signature bad when only its key's size is unsupported.
fn has_odd_rsa_key(certificate: &Certificate<'_>) -> bool {
    let bits = certificate.rsa_bits();
    bits.is_some_and(|bits| !RSA_BITS.contains(&bits))
}

/// The type of an RSA key of unsupported size that has signed the leaf or one of its issuers.
fn odd_rsa(leaf: &Certificate<'_>, issuers: &[&CertificateDer<'_>]) -> Option<String> {
    let issuers: Vec<_> = issuers
        .iter()
        .filter_map(|der| Certificate::parse(der))
        .collect();
    let has_signed = |signer: &Certificate<'_>| {
        let mut others = issuers
            .iter()
            .filter(|other| other.subject != signer.subject);
        leaf.issuer == signer.subject || others.any(|other| other.issuer == signer.subject)
    };
    let odd = issuers
        .iter()
        .find(|one| has_odd_rsa_key(one) && has_signed(one));
    odd.map(Certificate::key_type)
}

fn list_names(names: &[String]) -> String {
    let shown: Vec<_> = names
        .iter()
        .take(MAX_NAMES)
        .map(|name| truncate(name, 253))
        .collect();
    match (shown.join(", "), names.len() - shown.len()) {
        _ if names.is_empty() => {
            "it has no subjectAltName, and its common name does not count".into()
        }
        (shown, 0) => format!("it is for {shown}"),
        (shown, more) => format!("it is for {shown} and {more} more"),
    }
}

/// rustls passes this error of webpki's on without a variant of its own.
pub(super) fn is_ca_used_as_leaf(error: &CertificateError) -> bool {
    matches!(error, CertificateError::Other(other)
        if other.0.downcast_ref() == Some(&webpki::Error::CaUsedAsEndEntity))
}
