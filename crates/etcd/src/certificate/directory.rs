//! The three files in `--out`.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use base::Secret;
use host::tls::{Identity, Pem};
use host::{blocking, files};

pub const CA_FILE: &str = "ca.crt";
pub const CERTIFICATE_FILE: &str = "tls.crt";
const KEY_FILE: &str = "tls.key";
const MAX_FILE_BYTES: usize = 1024 * 1024;
/// How long another `certificate` may keep the directory.
const LOCK_WAIT: Duration = Duration::from_secs(4);

/// The directory and what it held. It is locked, so that two runs cannot mix a key and a certificate.
pub struct OutputDirectory {
    path: PathBuf,
    lock: File,
    pub authority: Option<Pem>,
    certificate: Option<Pem>,
    pub key: Option<Secret>,
    /// Root gives the files to the directory's owner, who is to read the key.
    owner: Option<(u32, u32)>,
    /// The directory has got another owner since the key was written.
    has_new_owner: bool,
}

impl OutputDirectory {
    /// Creates the directory if it is missing.
    pub async fn open(path: &Path) -> io::Result<OutputDirectory> {
        blocking::with_path(path, |path| {
            files::create_directories(path)?;
            let (lock, began) = (File::open(path)?, Instant::now());
            while let Err(error) = lock.try_lock() {
                match error {
                    TryLockError::Error(error) => return Err(error),
                    _ if began.elapsed() > LOCK_WAIT => {
                        return Err(io::Error::other("another `certificate` is writing to it"));
                    }
                    _ => std::thread::sleep(Duration::from_millis(20)),
                }
            }
            let read = |name| {
                let text = files::read_text(&path.join(name), MAX_FILE_BYTES);
                files::unless_absent(text).map_err(|error| about(name, &error))
            };
            let directory = lock.metadata()?;
            let is_root = rustix::process::geteuid().is_root();
            let key = path.join(KEY_FILE).metadata();
            Ok(OutputDirectory {
                owner: is_root.then(|| (directory.uid(), directory.gid())),
                has_new_owner: is_root
                    && directory.uid() != 0
                    && key.is_ok_and(|key| key.uid() != directory.uid()),
                path: path.into(),
                lock,
                authority: read(CA_FILE)?.map(|text| Pem::new(CA_FILE, &text)),
                certificate: read(CERTIFICATE_FILE)?.map(|text| Pem::new(CERTIFICATE_FILE, &text)),
                key: read(KEY_FILE)?.map(Secret::new),
            })
        })
        .await
    }

    /// Whether it has none of the three files.
    pub fn is_empty(&self) -> bool {
        self.authority.is_none() && self.certificate.is_none() && self.key.is_none()
    }

    /// The certificate and the key, if it has both and its owner can read them.
    pub fn identity(&self) -> Option<Identity> {
        let (certificate, key) = self.certificate.clone().zip(self.key.clone())?;
        (!self.has_new_owner).then_some(Identity { certificate, key })
    }

    /// A renewal keeps the key, so it replaces one file, and a reader never finds a mixed pair.
    /// `ca.crt` comes first, since it shows that the others are ours.
    pub async fn write(self, authority: &Pem, identity: &Identity) -> io::Result<()> {
        let line = |pem: &Pem| Secret::new(format!("{}\n", pem.text().expose()));
        let mut changes = Vec::new();
        if self.authority.is_none() {
            changes.push((CA_FILE, line(authority), 0o644));
        }
        if self.has_new_owner || self.key.as_ref() != Some(&identity.key) {
            changes.push((KEY_FILE, identity.key.clone(), 0o600));
        }
        changes.push((CERTIFICATE_FILE, line(&identity.certificate), 0o644));
        let (lock, owner) = (self.lock, self.owner);
        blocking::with_path(&self.path, move |path| {
            for (name, text, mode) in changes {
                files::write_with_mode(&path.join(name), text.expose().as_bytes(), mode, owner)
                    .map_err(|error| about(name, &error))?;
            }
            lock.unlock()
        })
        .await
    }
}

fn about(name: &str, error: &io::Error) -> io::Error {
    io::Error::other(format!("{name}: {}", host::describe(error)))
}
