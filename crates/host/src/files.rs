//! Reading files within a limit, and writing them atomically.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::fs::OFlags;

/// How long a pipe, as from `--config <(...)`, may take to end.
const PIPE_LIMIT: Duration = Duration::from_secs(2);

/// The whole file, or an error if it is over `limit` bytes or never ends.
pub fn read(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let file = OpenOptions::new()
        .read(true)
        .custom_flags(OFlags::NONBLOCK.bits() as i32)
        .open(path)?;
    let (mut file, mut bytes, started) = (file.take(limit as u64 + 1), Vec::new(), Instant::now());
    while let Err(error) = file.read_to_end(&mut bytes) {
        if error.kind() != io::ErrorKind::WouldBlock {
            return Err(error);
        }
        if started.elapsed() > PIPE_LIMIT {
            return Err(io::Error::other(
                "it is a pipe or a device that does not end",
            ));
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    if bytes.len() > limit {
        return Err(io::Error::other(format!(
            "it is larger than the limit of {} KiB",
            limit / 1024
        )));
    }
    Ok(bytes)
}

/// The file as text, however an editor saved it: UTF-8, or UTF-16 with a byte-order mark, and any
/// line ending.
///
/// Bytes that are not valid become U+FFFD. That is harmless in a comment, so each reader refuses
/// the character only in the values that it uses.
pub fn read_text(path: &Path, limit: usize) -> io::Result<String> {
    decode(&read(path, limit)?)
}

/// The same for bytes that are already read.
pub fn decode(bytes: &[u8]) -> io::Result<String> {
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    if text.contains('\0') {
        return Err(io::Error::other(
            "it holds NUL bytes, as UTF-16 and binary files do; save it as UTF-8",
        ));
    }
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// The last `limit` bytes of a log, as text.
pub fn read_end(path: &Path, limit: u64) -> io::Result<String> {
    let mut file = OpenOptions::new()
        .read(true)
        .custom_flags(OFlags::NONBLOCK.bits() as i32)
        .open(path)?;
    file.seek(SeekFrom::Start(
        file.metadata()?.len().saturating_sub(limit),
    ))?;
    let mut bytes = Vec::new();
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// Creates a directory and its parents. Under no umask may others write to them, and so replace a
/// record, a check or a CA that root goes on to trust.
pub fn create_directories(path: &Path) -> io::Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o755)
        .create(path)
}

/// Replaces `path` so that a reader, or a crash, finds either the old content or the new.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    // Monitoring reads `--output` as another user.
    write_with_mode(path, content, 0o644, None)
}

/// The same with this mode, less the umask, and for another `owner` than ourselves: a user and a group.
pub fn write_with_mode(
    path: &Path,
    content: &[u8],
    mode: u32,
    owner: Option<(u32, u32)>,
) -> io::Result<()> {
    if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
        return Err(io::Error::other("it exists and is not a regular file"));
    }
    let directory = path
        .parent()
        .filter(|directory| !directory.as_os_str().is_empty())
        .unwrap_or(Path::new("."));
    let mut draft = tempfile::Builder::new()
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(directory)?;
    if let Some((user, group)) = owner {
        std::os::unix::fs::fchown(&draft, Some(user), Some(group))?;
    }
    draft.write_all(content)?;
    draft.as_file().sync_all()?;
    draft.persist(path)?;
    File::open(directory)?.sync_all()
}

/// `None` for a file that does not exist. Any other error stays one.
pub fn unless_absent<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}
