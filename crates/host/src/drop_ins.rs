//! Finding configuration files by the rules of systemd drop-ins.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::describe;

/// The directories to search, from the lowest priority to the highest.
pub const DIRECTORIES: [&str; 3] = ["/usr/lib/cfn-ready", "/run/cfn-ready", "/etc/cfn-ready"];
const MAX_ENTRIES: usize = 1024;

/// The configuration files that were found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Search {
    /// In the order in which they apply.
    pub files: Vec<PathBuf>,
    /// Files that are ignored because their name does not end in `.toml`. Each gets a warning.
    pub strays: Vec<PathBuf>,
    /// Folders that could not be listed, with the cause.
    pub unlisted: Vec<(PathBuf, String)>,
}

impl Search {
    /// The highest `config.toml`, then all drop-ins by name. A drop-in hides those of its name in lower directories.
    pub fn standard() -> Search {
        let exists = |path: &PathBuf| {
            !path
                .symlink_metadata()
                .is_err_and(|error| is_absent(&error))
        };
        let main = DIRECTORIES
            .iter()
            .rev()
            .map(|directory| Path::new(directory).join("config.toml"))
            .find(exists);
        let mut search = Search {
            files: main.into_iter().collect(),
            ..Search::default()
        };
        search.add_directories(
            DIRECTORIES
                .iter()
                .map(|directory| Path::new(directory).join("config.d")),
        );
        search
    }

    /// These files, and the drop-ins of these directories, which may be laid out as `/etc/cfn-ready` is.
    pub fn given(paths: &[PathBuf]) -> Search {
        let mut search = Search::default();
        for path in paths {
            if path.is_dir() {
                search.add_directories([path.clone()]);
                search.strays.retain(|stray| {
                    !stray.ends_with("config.d") && !stray.ends_with("environment")
                });
                search.add_directories([path.join("config.d")]);
            } else {
                search.files.push(path.clone());
            }
        }
        search
    }

    fn add_directories(&mut self, directories: impl IntoIterator<Item = PathBuf>) {
        let mut by_name = BTreeMap::new();
        for directory in directories {
            match list(&directory) {
                Ok(names) => by_name.extend(
                    names
                        .into_iter()
                        .map(|name| (name.clone(), directory.join(name))),
                ),
                Err(error) if is_absent(&error) => {}
                Err(error) => self.unlisted.push((directory, describe(&error))),
            }
        }
        for (name, path) in by_name {
            let name = name.to_string_lossy();
            // Backups from editors and package managers are ignored in silence. `x.toml.txt` gets a
            // warning, since an editor probably added the suffix.
            let is_leftover =
                name.ends_with('~') || (name.contains(".toml.") && !name.ends_with(".txt"));
            if name.starts_with(['.', '#']) {
                continue;
            }
            if name.ends_with(".toml") {
                self.files.push(path);
            } else if !is_leftover {
                self.strays.push(path);
            }
        }
    }
}

fn is_absent(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound
}

fn list(directory: &Path) -> io::Result<Vec<std::ffi::OsString>> {
    let names = fs::read_dir(directory)?
        .take(MAX_ENTRIES + 1)
        .map(|entry| Ok(entry?.file_name()));
    let names = names.collect::<io::Result<Vec<_>>>()?;
    if names.len() > MAX_ENTRIES {
        return Err(io::Error::other(format!(
            "it holds more than the limit of {MAX_ENTRIES} files"
        )));
    }
    Ok(names)
}
