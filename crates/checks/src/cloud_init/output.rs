//! Finding a script's last lines in cloud-init's output log. Pure.

use base::mask_url_secrets;
use base::text::truncate;

pub(super) const OUTPUT_LOG: &str = "/var/log/cloud-init-output.log";
const MAX_LINES: usize = 10;

/// The modules that run commands, whose output may explain their error.
const RUNS_COMMANDS: [&str; 3] = ["script", "bootcmd", "package"];

/// cloud-init writes this line at the start of each stage, and at its end.
fn is_banner(line: &str) -> bool {
    line.starts_with("Cloud-init v. ")
}

/// cloud-init's own log lines, and its tables of network devices.
fn is_cloud_inits_own(line: &str) -> bool {
    line.contains(".py[") && line.contains("]: ") || line.starts_with("ci-info: ")
}

/// The last lines that commands wrote before cloud-init logged this error, which has the form
/// `('MODULE', EXCEPTION)`.
pub(super) fn before_error(log: &str, error: &str) -> Vec<String> {
    let module = error
        .strip_prefix("('")
        .and_then(|rest| rest.split_once('\''))
        .map(|(module, _)| module)
        .filter(|module| RUNS_COMMANDS.iter().any(|word| module.contains(word)));
    let Some(module) = module else {
        return Vec::new();
    };
    log.rfind(&format!("]: Running module {module} "))
        .and_then(|marker| log.get(..marker)?.rsplit_once('\n'))
        .map_or_else(Vec::new, |(before, _)| last_lines(before))
}

/// The last lines that commands wrote in the last stage of this text.
pub(super) fn last_lines(log: &str) -> Vec<String> {
    let mut lines: Vec<_> = log
        .lines()
        .rev()
        .take_while(|line| !is_banner(line))
        // A progress bar rewrites its line, and only the last state was left to be seen.
        .filter_map(|line| line.trim_end().rsplit('\r').next())
        .filter(|line| !line.is_empty() && !is_cloud_inits_own(line))
        .take(MAX_LINES)
        .map(|line| format!("output: {}", truncate(&mask_url_secrets(line), 300)))
        .collect();
    lines.reverse();
    lines
}
