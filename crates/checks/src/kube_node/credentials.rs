//! From a kubeconfig to what a request needs. Files are read at each poll, since they rotate.

use std::time::Duration;

use base::Secret;
use host::tls::Pem;

use super::error::KubeError;
use super::kubeconfig::{Kubeconfig, PemSource, User};
use super::locate::read;
use super::plugin::{Credential, Plugin};

async fn load(source: &PemSource) -> Result<Pem, KubeError> {
    match source {
        PemSource::Inline(pem) => Ok(pem.clone()),
        PemSource::File(path) => Ok(Pem::new(path.display().to_string(), &read(path).await?)),
    }
}

/// The CA to trust, and the credential to send.
pub async fn gather(
    config: &Kubeconfig,
    plugin: &mut Plugin,
    plugin_limit: Duration,
) -> Result<(Option<Pem>, Credential), KubeError> {
    let Kubeconfig { cluster, user, .. } = config;
    // Like the kubelet, we send no credential in the clear.
    if cluster.server.expose().scheme() != "https" {
        return Ok((None, Credential::default()));
    }
    let ca = match &cluster.ca {
        Some(source) => Some(load(source).await?),
        None => None,
    };
    let stored = stored_credential(user).await?;
    let credential = match &user.exec {
        Some(exec) if stored == Credential::default() => {
            plugin
                .credential(exec, cluster, ca.as_ref(), plugin_limit)
                .await?
        }
        _ => stored,
    };
    Ok((ca, credential))
}

async fn stored_credential(user: &User) -> Result<Credential, KubeError> {
    let token = match &user.token_file {
        Some(path) => Some(Secret::new(read(path).await?.trim())),
        None => user.token.clone(),
    };
    let identity = match &user.identity {
        // The kubelet swaps one file with both. Two reads could get halves of different pairs.
        Some((cert, key)) if cert == key => Some(load(cert).await.map(|pem| (pem.clone(), pem))?),
        Some((cert, key)) => Some((load(cert).await?, load(key).await?)),
        None => None,
    };
    Ok(Credential { token, identity })
}
