//! The certificate keys that several tables share.

use std::path::PathBuf;

use host::tls::Tls;

use super::source::{ConfigError, Source};
use super::table::Field;

/// The TLS settings of a table's `cacert`, `cert` and `key`.
pub fn from_files(
    cacert: &Field<PathBuf>,
    cert: &Field<PathBuf>,
    key: &Field<PathBuf>,
) -> Result<Tls, ConfigError> {
    match key.source() {
        // A variable may be meant for another program.
        None | Some(Source::Variable(_)) => {}
        Some(_) if cert.is_set() => {}
        Some(source) => return Err(source.error("a key needs its certificate")),
    }
    Ok(Tls {
        cacert: cacert.get(),
        cert: cert.get(),
        key: key.get(),
        ..Tls::default()
    })
}
