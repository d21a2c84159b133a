//! `certificate`: this host's key and certificate, from the cluster's CA in the store.

mod directory;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use aws::store::{Store, StoreError, StoreUrl};
use base::versioned::{self, DecodeError};
use base::{Finding, Secret};
use host::tls::{
    Authority, AuthorityError, Identity, Pem, ServerName, common_name_of, format_time,
    own_addresses,
};
use serde::{Deserialize, Serialize};

use self::directory::{CA_FILE, CERTIFICATE_FILE, OutputDirectory};
use crate::records::GENERATIONS;

/// It has a prefix of its own, so that IAM can guard it.
const CA_KEY: &str = "ca/ca.json";
/// The common name of a certificate for which no name is asked.
const DEFAULT_COMMON_NAME: &str = "cfn-ready";

/// The settings of `certificate`.
#[derive(Clone, Debug)]
pub struct CertificateRequest {
    pub store: StoreUrl,
    pub out: PathBuf,
    /// The first is also the common name, which etcd takes for the user's name.
    pub names: Vec<ServerName>,
    pub creates_ca: bool,
    pub lifetime: Duration,
}

/// The CA as the store holds it, in PEM format. One object, so that it is created whole and once.
#[derive(Serialize, Deserialize)]
struct StoredAuthority {
    certificate: String,
    key: String,
}

/// Why no certificate was written.
#[derive(Debug, thiserror::Error)]
enum CertificateError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{0} has no CA. Check the store's URL; only a new cluster's members give --create-ca")]
    NoAuthority(StoreUrl),
    #[error(
        "{0} has no CA, but it has a cluster's record, and that cluster would not trust a new CA. \
         A cluster without TLS moves to TLS in a new stack, with a new store"
    )]
    ClusterWithoutAuthority(StoreUrl),
    #[error("cannot use {object}: {cause}")]
    BadRecord { object: String, cause: DecodeError },
    #[error("cannot use the CA in {object}: {cause}")]
    BadAuthority {
        object: String,
        cause: AuthorityError,
    },
    #[error(
        "{} holds files that are not from the CA in {store}, and they may be in use. \
         Choose another --out, or move them away",
        .out.display()
    )]
    OtherFiles { out: PathBuf, store: StoreUrl },
    #[error("cannot use {}: {}", .0.display(), host::describe(.1))]
    Directory(PathBuf, std::io::Error),
    #[error("cannot list this host's addresses: {}", host::describe(.0))]
    Addresses(std::io::Error),
}

impl CertificateRequest {
    /// Writes the three files, unless those that are there need no renewal.
    pub async fn carry_out(&self, store: &Store) -> Finding {
        match self.issue_if_due(store).await {
            Ok(finding) => finding,
            Err(error @ (CertificateError::Store(_) | CertificateError::Addresses(_))) => {
                Finding::unknown(error.to_string())
            }
            Err(error) => Finding::broken(error.to_string()),
        }
    }

    async fn issue_if_due(&self, store: &Store) -> Result<Finding, CertificateError> {
        let in_directory = |error| CertificateError::Directory(self.out.clone(), error);
        let directory = OutputDirectory::open(&self.out)
            .await
            .map_err(in_directory)?;
        let (names, now) = (self.all_names()?, since_1970());
        let path = self.out.join(CERTIFICATE_FILE);
        let describe = |what: &str, end: Duration| {
            let due = format_time(end.saturating_sub(self.lifetime / 2));
            let (path, end) = (path.display(), format_time(end));
            Finding::ready(format!(
                "{what} {path}, which expires at {end}; it is renewed from {due}"
            ))
        };
        let common_name = self.names.first().map(ServerName::to_str);
        let common_name = common_name.unwrap_or(DEFAULT_COMMON_NAME.into());
        let has_name = |it: &Identity| {
            (it.certificate.common_name()).is_some_and(|name| name == common_name_of(&common_name))
                // A name that is no longer asked for must go.
                && (it.certificate.names()).is_some_and(|held| held.len() == names.len())
        };
        let current = directory.identity().filter(has_name).filter(|identity| {
            (directory.authority.as_ref()).is_some_and(|ca| identity.is_valid(ca, &names, now))
        });
        // A shorter lifetime than the last one takes effect at once.
        let not_due = now + self.lifetime / 2..=now + self.lifetime;
        let kept = current
            .and_then(|it| it.expiry())
            .filter(|end| not_due.contains(end));

        let authority = match (self.authority(store, directory.is_empty()).await, kept) {
            (Err(CertificateError::Store(error)), Some(end)) => {
                return Ok(describe("kept", end).warn(format!("a renewal would fail: {error}")));
            }
            (authority, _) => authority?,
        };
        // A running etcd goes on trusting the CA that it started with.
        let is_ours = |file: &Pem| {
            file.text()
                .expose()
                .contains(authority.certificate.text().expose())
        };
        if !directory.is_empty() && !directory.authority.as_ref().is_some_and(is_ours) {
            return Err(self.other_files());
        }
        if let Some(end) = kept {
            return Ok(describe("kept", end));
        }
        let identity = authority
            .issue(
                &common_name,
                &names,
                directory.key.as_ref(),
                now,
                self.lifetime,
            )
            .map_err(|cause| self.bad_authority(cause))?;
        (directory.write(&authority.certificate, &identity).await).map_err(in_directory)?;
        let mut finding = describe("wrote", now + self.lifetime);
        let names: Vec<_> = names.iter().map(ServerName::to_str).collect();
        finding.details = vec![
            format!("for {}", names.join(", ")),
            format!("from the CA in {}", self.out.join(CA_FILE).display()),
        ];
        Ok(finding)
    }

    /// The names that are asked for, this host's addresses, and loopback.
    fn all_names(&self) -> Result<Vec<ServerName>, CertificateError> {
        let own = own_addresses().map_err(CertificateError::Addresses)?;
        let loopback = [
            IpAddr::from(Ipv4Addr::LOCALHOST),
            Ipv6Addr::LOCALHOST.into(),
        ];
        let addresses = own.into_iter().chain(loopback).map(ServerName::from);
        let mut names = self.names.clone();
        for name in addresses.chain(ServerName::try_from("localhost")) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        Ok(names)
    }

    /// Reads the CA. It creates one only for a host that `has_no_files` from another.
    async fn authority(
        &self,
        store: &Store,
        has_no_files: bool,
    ) -> Result<Authority, CertificateError> {
        let content = match store.read(CA_KEY).await? {
            Some(content) => content,
            None if !self.creates_ca => {
                return Err(CertificateError::NoAuthority(self.store.clone()));
            }
            None if !has_no_files => return Err(self.other_files()),
            None if store.list(GENERATIONS).await?.is_empty() => {
                let new =
                    Authority::generate(since_1970()).map_err(|cause| self.bad_authority(cause))?;
                let stored = StoredAuthority {
                    certificate: new.certificate.text().expose().into(),
                    key: new.key.expose().into(),
                };
                store
                    .create(CA_KEY, versioned::encode(&stored).into())
                    .await?
            }
            // Another member may have written both the CA and the record since the first read.
            None => (store.read(CA_KEY).await?)
                .ok_or_else(|| CertificateError::ClusterWithoutAuthority(self.store.clone()))?,
        };
        let object = self.store.join(CA_KEY);
        match versioned::decode::<StoredAuthority>(&content) {
            // All may read `ca.crt`.
            Ok(stored) if stored.certificate.contains("PRIVATE KEY") => {
                Err(self.bad_authority(AuthorityError::Corrupt))
            }
            Ok(stored) => Ok(Authority {
                certificate: Pem::new(object, &stored.certificate),
                key: Secret::new(stored.key),
            }),
            Err(cause) => Err(CertificateError::BadRecord { object, cause }),
        }
    }

    fn bad_authority(&self, cause: AuthorityError) -> CertificateError {
        let object = self.store.join(CA_KEY);
        CertificateError::BadAuthority { object, cause }
    }

    fn other_files(&self) -> CertificateError {
        CertificateError::OtherFiles {
            out: self.out.clone(),
            store: self.store.clone(),
        }
    }
}

fn since_1970() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
