//! The real deb around the binary under test, on a loopback web server.

use std::path::PathBuf;
use std::process::Command;

use crate::{Reply, Server, output};

/// Serves the deb until it is dropped.
pub struct Package {
    pub url: String,
    pub sha256: String,
    pub server: Server,
}

impl Package {
    pub fn path() -> PathBuf {
        std::env::var_os("CFN_READY_DEB")
            .expect("no deb was packed: put the test in `hosts`, and run `scripts/run-suite`")
            .into()
    }

    pub fn serve() -> Package {
        let path = Package::path();
        let sha256 = output(Command::new("sha256sum").arg(&path))[..64].into();
        let server = Server::start(move |_| Reply::File(path.clone()));
        Package {
            url: format!("{}/cfn-ready.deb", server.url()),
            sha256,
            server,
        }
    }

    /// One line of shell that downloads and installs it, for a test's own user data.
    pub fn install_line(&self) -> String {
        let url = &self.url;
        format!("curl -fsS -o /run/cfn-ready.deb {url} && dpkg -i /run/cfn-ready.deb")
    }
}
