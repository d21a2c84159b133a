//! The pure parts, on files in the forms that cloud-init 22.4 and 25.1 write.

use serde_json::{Value, json};

use super::facts::{Document, Files, FinalResult, Runner};
use super::judge::{Progress, failure, judge, progress};
use super::output::before_error;

fn finished(changes: Value) -> Files {
    let done = json!({"start": 1.0, "finished": 2.0, "errors": []});
    let mut status = json!({"stage": null, "datasource": "DataSourceNoCloud"});
    for stage in super::facts::STAGES {
        status[stage] = changes.get(stage).unwrap_or(&done).clone();
    }
    Files {
        result: Document::Read(FinalResult { errors: Vec::new() }),
        status: Document::Read(serde_json::from_value(status).unwrap()),
        ..Files::default()
    }
}

#[test]
fn a_stage_that_was_killed_or_masked_is_a_failure_although_the_result_is_clean() {
    assert_eq!(failure(&finished(json!({})), &Runner::Unknown), None);
    for (stage, words) in [
        (json!({"start": 1.0}), "began, and never finished"),
        (json!({"start": null}), "never ran"),
    ] {
        let files = finished(json!({"modules-config": stage}));
        assert!(failure(&files, &Runner::Unknown).unwrap().ends_with(words));
    }
}

#[test]
fn a_shutdown_excuses_only_the_error_that_it_causes() {
    let with = |error| finished(json!({"modules-final": {"finished": 2.0, "errors": [error]}}));
    let (signalled, failed) = (
        with("sys.exit(1) called"),
        with("('scripts_user', Error())"),
    );
    assert!(failure(&signalled, &Runner::Busy).is_some());
    assert_eq!(failure(&signalled, &Runner::Stopping), None);
    assert_ne!(progress(&signalled, &Runner::Stopping), Progress::Finished);
    assert!(failure(&failed, &Runner::Stopping).is_some());
}

#[test]
fn a_handed_over_result_stands_only_for_the_last_stage() {
    let is_ready = |unit: &str, has_script_result| {
        let progress = Progress::WaitsForAgent(unit.into());
        judge(&Files::default(), progress, has_script_result).is_ready()
    };
    assert!(is_ready("cloud-final.service", true));
    assert!(!is_ready("cloud-final.service", false));
    assert!(!is_ready("cloud-config.service", true));
}

#[test]
fn the_quote_is_the_scripts_output_without_cloud_inits_lines() {
    let log = "earlier stage\n\
        Cloud-init v. 25.1.4 running 'modules:final' at Thu, 01 Jan 2026\n\
        10%\r100%\r\n\
        fetching http://user:secret@mirror/\n\
        2026-01-01 00:00:00,000 - cc_scripts_user.py[WARNING]: Failed to run module scripts_user (scripts in /x)\n\
        2026-01-01 00:00:00,000 - log_util.py[WARNING]: Running module scripts_user (<module>) failed\n\
        Cloud-init v. 25.1.4 finished at Thu, 01 Jan 2026\n";
    let lines = before_error(
        log,
        "('scripts_user', RuntimeError('Runparts: 1 failures'))",
    );
    assert_eq!(lines.len(), 2);
    assert_eq!(lines[0], "output: 100%");
    assert!(lines[1].starts_with("output: fetching") && !lines[1].contains("secret"));
    assert!(before_error(log, "('write_files', OSError('Unknown user'))").is_empty());
}
