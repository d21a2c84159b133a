//! Units that wait for the agent, as `run` and `doctor` name them.

use testbed::{Aws, Image, eventually};

use super::DAEMON;

const USER_DATA: &str = "After=multi-user.target | [Service] | Type=oneshot | StandardOutput=journal+console | ExecStart=";

/// The deadline is the default 15 minutes, so only a diagnosis ends these in time.
fn is_diagnosed(image: &Image, words: &str) {
    let boot = image.power_on();
    eventually("the diagnosis", || boot.console().contains("not ready"));
    assert!(
        boot.console().contains(words)
            && boot
                .console()
                .contains("cannot start before cfn-ready ends"),
        "{}",
        boot.console()
    );
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_unit_that_is_ordered_after_the_agent_is_diagnosed_at_once() {
    let (aws, image) = (Aws::start(), Image::new());
    image
        .with_agent(&aws, "units = ['app']")
        .enabled("app", &format!("After=between.service | {DAEMON}"));
    image.enabled("between", &format!("After=cfn-ready.service | {DAEMON}"));
    is_diagnosed(
        &image,
        "ordered after between.service, and that after cfn-ready.service",
    );
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn a_unit_that_is_ordered_after_the_user_data_that_runs_the_agent_is_diagnosed_at_once() {
    let image = Image::new();
    image.enabled(
        "cloud-final",
        &format!("{USER_DATA}/usr/bin/cfn-ready check --unit ecs --timeout 15m"),
    );
    image.enabled(
        "ecs",
        &format!("After=cloud-final.service multi-user.target | {DAEMON}"),
    );
    is_diagnosed(&image, "ordered after cloud-final.service");
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn user_data_that_blocks_in_systemctl_start_is_seen_to_wait_for_the_agent() {
    let (aws, image) = (Aws::start(), Image::new());
    image.with_agent(&aws, "units = ['ecs']").enabled(
        "cloud-final",
        &format!("{USER_DATA}/usr/bin/systemctl start cfn-ready"),
    );
    image.enabled(
        "ecs",
        &format!("After=cloud-final.service multi-user.target | {DAEMON}"),
    );
    is_diagnosed(&image, "--no-block");
}

#[test]
#[ignore = "needs root and systemd: run `make test`"]
fn doctor_names_units_that_are_missing_or_behind_the_agent_and_an_agent_that_is_not_enabled() {
    let (aws, image) = (Aws::start(), Image::new());
    image
        .enabled("docker", DAEMON)
        .unit("app", &format!("After=cfn-ready.service | {DAEMON}"));
    let boot = image.boot();
    let doctor = |flags: &str| {
        boot.agent()
            .envs(aws.variables())
            .json(&format!("doctor {flags}"))
    };
    doctor("--unit docker")
        .exits(1)
        .finds("agent", "broken", "not enabled")
        .says("systemctl enable cfn-ready.service");
    boot.shell("systemctl enable cfn-ready");
    doctor("--unit docker")
        .exits(0)
        .finds("agent", "ready", "is enabled");
    doctor("--unit dockre")
        .exits(1)
        .finds("units", "broken", "not found")
        .says("did you mean docker.service?");
    doctor("--unit app").exits(1).finds(
        "units",
        "broken",
        "app.service is ordered after cfn-ready.service",
    );
}
