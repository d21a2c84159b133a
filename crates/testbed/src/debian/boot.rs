//! One boot of a Debian host.

use std::ops::Deref;

use crate::console::Console;
use crate::sandbox::Sandbox;
use crate::{Agent, Scratch, eventually};

/// Dropping it cuts the power.
pub struct DebianBoot<'a> {
    directory: &'a Scratch,
    console: &'a Console,
    /// How much the earlier boots wrote to the console.
    console_start: usize,
    sandbox: Sandbox,
}

impl<'a> DebianBoot<'a> {
    /// `variables` lead the programs that a test starts inside to the host's mock of AWS.
    pub(super) fn start(
        directory: &'a Scratch,
        console: &'a Console,
        variables: &[(&'static str, String)],
    ) -> DebianBoot<'a> {
        let console_start = console.text().len();
        let environment = Agent::new()
            .without("CFN_READY_INIT_LOG")
            .env("HOME", "/root")
            .envs(variables.to_vec());
        DebianBoot {
            directory,
            console,
            console_start,
            sandbox: Sandbox::start("debian-boot", directory, console, "bash", environment),
        }
    }

    pub fn boot_id(&self) -> String {
        self.shell("cat /proc/sys/kernel/random/boot_id")
    }

    /// Waits until the last stage has ended, well or badly.
    #[track_caller]
    pub fn wait_for_cloud_init(&self) {
        self.wait_for("cloud-init.target", "active");
    }

    /// What this boot wrote to the console.
    pub fn console(&self) -> String {
        self.console.text().split_off(self.console_start)
    }

    pub fn is_down(&mut self) -> bool {
        self.sandbox.is_down()
    }

    /// Waits until the host has shut down by itself, as for a reboot. Returns this boot's console.
    #[track_caller]
    pub fn wait_until_down(mut self) -> String {
        eventually("the host goes down", || self.is_down());
        self.console()
    }

    /// Shuts down in good order, as the first half of a reboot. Returns this boot's console.
    #[track_caller]
    pub fn shut_down(self) -> String {
        // The shutdown may end the shell before it exits.
        self.try_shell("systemctl --no-block reboot");
        self.wait_until_down()
    }

    /// Kills every process at once. Unlike a real power cut, it loses no write that was still in the page cache.
    pub fn cut_power(self) {}
}

impl Drop for DebianBoot<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let output = self.directory.read("disk/var/log/cloud-init-output.log");
            eprintln!("--- console\n{}\n--- cloud-init\n{output}", self.console());
        }
    }
}

impl Deref for DebianBoot<'_> {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}
