//! The binary under test, and the real deb around it, on a loopback web server.

use std::path::PathBuf;
use std::process::Command;

use crate::{Reply, Server, output};

/// Serves both until it is dropped.
pub struct Package {
    pub url: String,
    pub sha256: String,
    pub binary_url: String,
    pub binary_sha256: String,
    pub server: Server,
}

impl Package {
    pub fn path() -> PathBuf {
        std::env::var_os("CFN_READY_DEB")
            .expect("no deb was packed: put the test in `hosts`, and run `scripts/run-suite`")
            .into()
    }

    pub fn serve() -> Package {
        let (deb, binary) = (Package::path(), Package::path().with_file_name("binary"));
        let [sha256, binary_sha256] =
            [&deb, &binary].map(|path| output(Command::new("sha256sum").arg(path))[..64].into());
        let server = Server::start(move |request| match request.path() {
            "/cfn-ready.deb" => Reply::File(deb.clone()),
            "/cfn-ready" => Reply::File(binary.clone()),
            _ => Reply::text(404, ""),
        });
        Package {
            url: format!("{}/cfn-ready.deb", server.url()),
            sha256,
            binary_url: format!("{}/cfn-ready", server.url()),
            binary_sha256,
            server,
        }
    }
}
