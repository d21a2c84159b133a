//! A private CA, with its certificates as files.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};
use rustls::pki_types::PrivateKeyDer;
use rustls::server::WebPkiClientVerifier;

use super::Scratch;

pub struct Pki {
    issuer: CertifiedIssuer<'static, KeyPair>,
    files: Scratch,
}

fn params(common_name: &str) -> CertificateParams {
    let hosts = (1..10)
        .map(|number| format!("10.9.0.{number}"))
        .chain(["127.0.0.1".into(), "localhost".into()]);
    let mut params = CertificateParams::new(hosts.collect::<Vec<_>>()).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params
}

impl Pki {
    pub fn new() -> Pki {
        let mut params = params(&format!("test CA {}", fastrand::u32(..)));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let pki = Pki {
            issuer: CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap(),
            files: Scratch::new(),
        };
        pki.files.write("ca.crt", pki.issuer.pem());
        pki
    }

    pub fn ca(&self) -> String {
        self.files.path("ca.crt")
    }

    /// The paths of a certificate and its key, good for a client and for the test hosts.
    pub fn issue(&self, name: &str) -> (String, String) {
        let key = KeyPair::generate().unwrap();
        let certificate = params(name).signed_by(&key, &self.issuer).unwrap();
        (
            self.files.write(&format!("{name}.crt"), certificate.pem()),
            self.files
                .write(&format!("{name}.key"), key.serialize_pem()),
        )
    }

    pub fn server(&self) -> Option<Arc<rustls::ServerConfig>> {
        self.server_with(params("server"), false)
    }

    pub fn server_for_clients_with_certificates(&self) -> Option<Arc<rustls::ServerConfig>> {
        self.server_with(params("server"), true)
    }

    pub fn expired_server(&self) -> Option<Arc<rustls::ServerConfig>> {
        let mut params = params("server");
        params.not_after = rcgen::date_time_ymd(2020, 1, 1);
        self.server_with(params, false)
    }

    pub fn server_of_another_name(&self) -> Option<Arc<rustls::ServerConfig>> {
        self.server_with(
            CertificateParams::new(["other.test".into()]).unwrap(),
            false,
        )
    }

    fn server_with(
        &self,
        params: CertificateParams,
        asks_clients: bool,
    ) -> Option<Arc<rustls::ServerConfig>> {
        #[allow(deprecated, reason = "the provider that the binary uses")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let key = KeyPair::generate().unwrap();
        let chain = vec![params.signed_by(&key, &self.issuer).unwrap().der().clone()];
        let mut roots = rustls::RootCertStore::empty();
        roots.add(self.issuer.der().clone()).unwrap();
        let verifier = match asks_clients {
            true => WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .build()
                .unwrap(),
            false => WebPkiClientVerifier::no_client_auth(),
        };
        let builder = rustls::ServerConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap();
        let key = PrivateKeyDer::try_from(key.serialize_der()).unwrap();
        Some(Arc::new(
            builder
                .with_client_cert_verifier(verifier)
                .with_single_cert(chain, key)
                .unwrap(),
        ))
    }
}
