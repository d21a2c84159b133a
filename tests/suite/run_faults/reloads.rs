//! A change of the configuration never makes things worse.

use testbed::Aws;

#[test]
fn a_file_that_is_emptied_leaves_the_previous_plan_in_force() {
    let aws = Aws::start();
    let check = format!("[file.up]\npath = '{}'", aws.disk.path("up"));
    let mut run = aws.spawn(&format!("--config {}", aws.disk.write("c.toml", check)));
    run.wait_for_log("does not exist");
    aws.disk.write("c.toml", "");
    run.wait_for_log("the previous one goes on");
    assert!(aws.effects().is_empty());
    aws.disk.write("up", "");
    run.wait().exits(0).signals(&["SUCCESS accepted"]);
}

#[test]
fn a_file_that_breaks_and_is_repaired_ends_in_success() {
    let aws = Aws::start();
    let config = aws
        .disk
        .write("c.toml", "[file.up]\npath = '/no/such/file'");
    let mut run = aws.spawn(&format!("--config {config} --fail-after 10m"));
    run.wait_for_log("does not exist");
    aws.disk.write("c.toml", "[file.up");
    run.wait_for_log("c.toml:1");
    aws.disk.write("c.toml", "[file.up]\npath = '/'");
    run.wait().exits(0);
    assert_eq!(aws.effects(), ["stack SUCCESS"]);
}

#[test]
fn heartbeats_go_on_while_the_file_that_names_the_hook_is_broken() {
    let aws = Aws::start();
    let text = "[file.up]\npath = '/no/such/file'\n[signal]\nlifecycle-hook = 'launch'\n";
    let mut run = aws.spawn(&format!(
        "--fail-after 10m --config {}",
        aws.disk.write("c.toml", text)
    ));
    let beats = || aws.calls("RecordLifecycleActionHeartbeat").len();
    testbed::eventually("a heartbeat", || beats() > 0);
    aws.disk
        .write("c.toml", text.replace("[signal]", "[signal"));
    run.wait_for_log("c.toml:3");
    let before = beats();
    testbed::eventually("another heartbeat", || beats() > before);
}

#[test]
fn a_broken_file_never_makes_a_dry_run_real() {
    let aws = Aws::start();
    let flags = format!(
        "--stack-from-tags --fail-after 0 --config {}",
        aws.disk.path("c.toml")
    );
    for header in ["[signal", "[signl]"] {
        aws.disk
            .write("c.toml", format!("{header}\ndry-run = true"));
        aws.run(&flags).exits(2).signals(&["FAILURE dry-run"]);
    }
    aws.disk.write(
        "c.toml",
        "[file.up]\npath = '/no/such/file'\n[signal]\ndry-run = true",
    );
    let mut run = aws.spawn(&flags);
    run.wait_for_log("does not exist");
    aws.disk.write("c.toml", "[file.u");
    run.wait().signals(&["FAILURE dry-run"]);
    assert!(aws.effects().is_empty());
}
