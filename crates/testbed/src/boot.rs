//! A host that boots real systemd, inside namespaces of its own.

use std::ops::Deref;
use std::os::unix::fs::symlink;

use super::console::Console;
use super::sandbox::Sandbox;
use super::{Agent, Aws, Scratch, binary, eventually, repository, require_isolation, tool};

/// A host's disk. Booting it again is a reboot.
pub struct Image {
    pub files: Scratch,
    console: Console,
}

impl Image {
    /// With the release that `CFN_READY_SYSTEMD` names, 252 by default, and the shipped units, not enabled.
    pub fn new() -> Image {
        require_isolation();
        let (files, release) = (
            Scratch::new(),
            std::env::var("CFN_READY_SYSTEMD").unwrap_or("252".into()),
        );
        for directory in [
            "share",
            "var",
            "root/etc/systemd/system/multi-user.target.wants",
        ] {
            std::fs::create_dir_all(files.path(directory)).unwrap();
        }
        symlink(tool(&format!("systemd-{release}/usr")), files.path("usr")).unwrap();
        symlink(binary(), files.path("binary")).unwrap();
        let console = Console::open();
        symlink(&console.path, files.path("console")).unwrap();
        let image = Image { files, console };
        for unit in std::fs::read_dir(repository().join("units"))
            .unwrap()
            .flatten()
        {
            image.file(
                &format!("/usr/lib/systemd/system/{}", unit.file_name().display()),
                std::fs::read(unit.path()).unwrap(),
            );
        }
        image.file(
            "/etc/cfn-ready/environment",
            "AWS_EC2_METADATA_DISABLED=true\nAWS_ENDPOINT_URL=http://127.0.0.1:1\n",
        );
        image
    }

    pub fn file(&self, path: &str, content: impl AsRef<[u8]>) -> &Image {
        self.files.write(&format!("root{path}"), content);
        self
    }

    /// `lines` are separated by ` | `. A name without a suffix is a service's.
    pub fn unit(&self, name: &str, lines: &str) -> &Image {
        self.file(
            &format!("/etc/systemd/system/{}", whole(name)),
            format!("[Unit]\n{}\n", lines.replace(" | ", "\n")),
        )
    }

    pub fn link(&self, path: &str, to: &str) -> &Image {
        let path = self.files.path(&format!("root{path}"));
        std::fs::create_dir_all(std::path::Path::new(&path).parent().unwrap()).unwrap();
        symlink(to, path).unwrap();
        self
    }

    pub fn enable(&self, name: &str) -> &Image {
        let directory = if name.starts_with("cfn-ready") {
            "/usr/lib/systemd/system"
        } else {
            "/etc/systemd/system"
        };
        self.link(
            &format!(
                "/etc/systemd/system/multi-user.target.wants/{}",
                whole(name)
            ),
            &format!("{directory}/{}", whole(name)),
        )
    }

    pub fn enabled(&self, name: &str, lines: &str) -> &Image {
        self.unit(name, lines).enable(name)
    }

    /// Enables the shipped unit, with this configuration, on an instance of this mock.
    pub fn with_agent(&self, aws: &Aws, config: &str) -> &Image {
        let variables: String = aws
            .variables()
            .map(|(name, value)| format!("{name}={value}\n"))
            .concat();
        self.file("/etc/cfn-ready/environment", variables)
            .file("/etc/cfn-ready/config.toml", config)
            .enable("cfn-ready")
    }

    /// Shows etcd's programs at `/opt/etcd`.
    pub fn with_etcd(&self) -> &Image {
        symlink(tool("etcd-3.4/usr/bin"), self.files.path("etcd")).unwrap();
        self
    }

    /// Returns as soon as the manager listens.
    pub fn power_on(&self) -> Boot<'_> {
        let (files, console) = (&self.files, &self.console);
        Boot {
            image: self,
            sandbox: Sandbox::start("systemd-sandbox", files, console, "sh", Agent::new()),
        }
    }

    /// Returns once `multi-user.target` is reached.
    pub fn boot(&self) -> Boot<'_> {
        let boot = self.power_on();
        boot.wait_for("multi-user.target", "active");
        eventually("the bus", || {
            boot.try_shell("busctl status org.freedesktop.systemd1")
                .code
                == 0
        });
        boot
    }
}

fn whole(name: &str) -> String {
    if name.contains('.') {
        name.into()
    } else {
        format!("{name}.service")
    }
}

/// Dropping it cuts the power.
pub struct Boot<'a> {
    image: &'a Image,
    sandbox: Sandbox,
}

impl Boot<'_> {
    pub fn agent_as_nobody(&self) -> Agent {
        self.program(&[
            "setpriv",
            "--reuid=65534",
            "--regid=65534",
            "--clear-groups",
            "cfn-ready",
        ])
    }

    pub fn console(&self) -> String {
        self.image.console.text()
    }
}

impl Deref for Boot<'_> {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}
