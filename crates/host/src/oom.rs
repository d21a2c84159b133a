//! Keeps the agent's protection from the OOM killer from passing to the programs that it runs.

use rustix::fs::{Mode, OFlags, open};
use tokio::process::Command;

/// Gives the command the kernel's default OOM score, where it would inherit another from the agent.
pub fn reset_score(command: &mut Command) -> &mut Command {
    // A hook rules out the faster `posix_spawn`, so there is none unless it is needed.
    if !std::fs::read("/proc/self/oom_score_adj").is_ok_and(|score| score != b"0\n") {
        return command;
    }
    let reset = || {
        // If the kernel refuses, the command still runs.
        let _ = open(c"/proc/self/oom_score_adj", OFlags::WRONLY, Mode::empty())
            .and_then(|file| rustix::io::write(file, b"0"));
        Ok(())
    };
    // SAFETY: the hook runs between fork and exec. It makes three system calls, and neither
    // allocates nor locks. Writing the score from the parent would race with the command's own children.
    #[allow(unsafe_code)]
    unsafe {
        command.pre_exec(reset)
    }
}
