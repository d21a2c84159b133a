//! ECDSA on P-521, which ring lacks. `etcd --auto-tls` makes such keys.

use std::sync::{Arc, LazyLock};

use p521::SecretKey;
use p521::ecdsa::signature::Signer as _;
use p521::ecdsa::signature::hazmat::PrehashVerifier;
use p521::ecdsa::{Signature, SigningKey, VerifyingKey};
use ring::digest;
use rustls::crypto::WebPkiSupportedAlgorithms;
use rustls::pki_types::{
    AlgorithmIdentifier, InvalidSignature, PrivateKeyDer, SignatureVerificationAlgorithm,
    SubjectPublicKeyInfoDer, alg_id,
};
use rustls::sign::{self, Signer, public_key_to_spki};
use rustls::{Error, SignatureAlgorithm, SignatureScheme};

type Algorithms = Vec<&'static dyn SignatureVerificationAlgorithm>;

#[derive(Debug)]
struct Verification {
    hash: &'static digest::Algorithm,
    id: AlgorithmIdentifier,
}

static SHA256: Verification = Verification {
    hash: &digest::SHA256,
    id: alg_id::ECDSA_SHA256,
};
static SHA384: Verification = Verification {
    hash: &digest::SHA384,
    id: alg_id::ECDSA_SHA384,
};
static SHA512: Verification = Verification {
    hash: &digest::SHA512,
    id: alg_id::ECDSA_SHA512,
};

impl SignatureVerificationAlgorithm for Verification {
    fn verify_signature(
        &self,
        public_key: &[u8],
        message: &[u8],
        signature: &[u8],
    ) -> Result<(), InvalidSignature> {
        // The crate refuses a hash under half the curve's size. Zeros in front keep its value.
        let mut hash = vec![0; digest::SHA512_OUTPUT_LEN - self.hash.output_len()];
        hash.extend(digest::digest(self.hash, message).as_ref());
        VerifyingKey::from_sec1_bytes(public_key)
            .and_then(|key| key.verify_prehash(&hash, &Signature::from_der(signature)?))
            .map_err(|_| InvalidSignature)
    }

    fn public_key_alg_id(&self) -> AlgorithmIdentifier {
        alg_id::ECDSA_P521
    }

    fn signature_alg_id(&self) -> AlgorithmIdentifier {
        self.id
    }
}

/// ring's algorithms, and P-521.
pub(super) static ALGORITHMS: LazyLock<WebPkiSupportedAlgorithms> = LazyLock::new(|| {
    #[allow(deprecated, reason = "only its signature algorithms are taken")]
    let ring = rustls::crypto::ring::default_provider().signature_verification_algorithms;
    let extend = |theirs: &[_], ours: Algorithms| &*[theirs, &ours].concat().leak();
    // In TLS 1.2 a scheme names only the hash, so a P-521 key may sign with any of the three.
    let mapping = ring.mapping.iter().map(|&(scheme, theirs)| match scheme {
        SignatureScheme::ECDSA_NISTP256_SHA256 => (scheme, extend(theirs, vec![&SHA256])),
        SignatureScheme::ECDSA_NISTP384_SHA384 => (scheme, extend(theirs, vec![&SHA384])),
        _ => (scheme, theirs),
    });
    // It comes last, so that a TLS 1.2 server with a smaller curve does not choose SHA-512.
    let own = (
        SignatureScheme::ECDSA_NISTP521_SHA512,
        extend(&[], vec![&SHA512]),
    );
    WebPkiSupportedAlgorithms {
        all: extend(ring.all, vec![&SHA256, &SHA384, &SHA512]),
        mapping: mapping.chain([own]).collect::<Vec<_>>().leak(),
    }
});

/// A client's key. Its `Debug` prints nothing of it.
#[derive(Clone, Debug)]
struct ClientKey(SigningKey);

/// The key, if it is on P-521.
pub(super) fn load_key(der: &PrivateKeyDer<'_>) -> Option<Arc<dyn sign::SigningKey>> {
    let key = SecretKey::from_der(der.secret_der()).ok()?;
    Some(Arc::new(ClientKey(key.into())))
}

impl sign::SigningKey for ClientKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        let is_offered = offered.contains(&self.scheme());
        is_offered.then(|| Box::new(self.clone()) as Box<dyn Signer>)
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        let point = self.0.verifying_key().to_sec1_bytes();
        Some(public_key_to_spki(&alg_id::ECDSA_P521, point))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        SignatureAlgorithm::ECDSA
    }
}

impl Signer for ClientKey {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let signed: Result<Signature, _> = self.0.try_sign(message);
        let signature = signed.map_err(|_| Error::General("cannot sign with P-521".into()))?;
        Ok(signature.to_der().as_bytes().to_vec())
    }

    fn scheme(&self) -> SignatureScheme {
        SignatureScheme::ECDSA_NISTP521_SHA512
    }
}
