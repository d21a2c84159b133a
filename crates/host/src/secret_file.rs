//! Files that hold a certificate, a key, a password or a token. They are read again at each use,
//! since user data may write them late and they may be rotated.

use std::path::{Path, PathBuf};

use base::Secret;

use super::messages::describe;
use super::{blocking, files};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FileError {
    #[error("cannot read {path}: {cause}")]
    Unreadable { path: PathBuf, cause: String },
    #[error("{0} is empty")]
    Empty(PathBuf),
    #[error("{0} is not UTF-8; save it as UTF-8")]
    NotUtf8(PathBuf),
}

/// The file's text, within limits of size and time.
pub async fn read_text(path: &Path, limit: usize) -> Result<String, FileError> {
    let text = blocking::with_path(path, move |path| files::read_text(path, limit)).await;
    text.map_err(|error| FileError::Unreadable {
        path: path.into(),
        cause: describe(&error),
    })
}

/// The one password or token in a file, without its line ending.
pub async fn read_secret(path: &Path) -> Result<Secret, FileError> {
    match read_text(path, 64 * 1024).await?.trim_matches('\n') {
        "" => Err(FileError::Empty(path.into())),
        secret if secret.contains(char::REPLACEMENT_CHARACTER) => {
            Err(FileError::NotUtf8(path.into()))
        }
        secret => Ok(Secret::new(secret)),
    }
}
