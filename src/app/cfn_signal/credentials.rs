//! cfn-signal's credentials: a file, then a role, then keys. It ignores the `AWS_*` keys and `~/.aws`.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use aws::CredentialSource;
use base::Secret;
use host::describe;
use host::files::read_text;

use crate::cli::cfn_signal::CfnSignalOptions;

/// The error is the line for stderr.
pub fn choose(options: &CfnSignalOptions) -> Result<CredentialSource, String> {
    if let Some(path) = &options.credential_file {
        return from_file(Path::new(path))
            .map_err(|cause| format!("Error retrieving credentials from file: {path}: {cause}"));
    }
    if let Some(role) = &options.role {
        // People pass the role's ARN by mistake.
        return Ok(CredentialSource::Role(
            role.rsplit('/').next().unwrap_or(role).into(),
        ));
    }
    match (&options.access_key, &options.secret_key) {
        (Some(id), Some(secret)) => Ok(CredentialSource::Keys {
            id: id.clone(),
            secret: secret.clone(),
        }),
        (Some(_), None) => Err("Error: --access-key needs --secret-key".into()),
        (None, _) => Ok(CredentialSource::default()),
    }
}

fn from_file(path: &Path) -> Result<CredentialSource, String> {
    let mode = path
        .metadata()
        .map_err(|error| describe(&error))?
        .permissions()
        .mode();
    if mode & 0o077 != 0 {
        return Err(format!(
            "its mode is {:o}, and it must be closed to group and others; chmod 600 it",
            mode & 0o777
        ));
    }
    let text = read_text(path, 64 * 1024).map_err(|error| describe(&error))?;
    let value = |name: &str| {
        let found = text
            .lines()
            .filter_map(|line| line.trim().strip_prefix(name)?.strip_prefix('='))
            .next_back();
        match found.map(str::trim).filter(|value| !value.is_empty()) {
            Some(value)
                if value
                    .chars()
                    .all(|c| c.is_ascii_graphic() && !"\"'".contains(c)) =>
            {
                Ok(value)
            }
            Some(_) => Err(format!(
                "the value of {name} has quotes, spaces or other characters that no key has"
            )),
            None => Err(format!(
                "it has no line {name}=..., with no space before the ="
            )),
        }
    };
    Ok(CredentialSource::Keys {
        id: value("AWSAccessKeyId")?.into(),
        secret: Secret::new(value("AWSSecretKey")?),
    })
}
