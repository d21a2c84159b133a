//! Checks that cloud-init runs where the plan waits for it, and that user data can start `cfn-signal`.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use base::{Diagnosis, Grade};
use checks::cloud_init::{Requirement, absence};
use host::blocking;
use host::files::read_text;

use crate::check::CheckKind;
use crate::config::Plan;

/// Where cloud-init keeps this instance's scripts and `runcmd`, decoded. Only root may read them.
const SCRIPTS: &str = "/var/lib/cloud/instance/scripts";
const MAX_SCRIPTS: usize = 100;
const SCRIPT_LIMIT: usize = 1024 * 1024;

pub(crate) async fn examine(plan: &Plan) -> Vec<Diagnosis> {
    let needs_cloud_init = plan.checks.iter().any(
        |check| matches!(&check.spec, CheckKind::CloudInit(spec) if spec.requirement == Requirement::Success),
    );
    let poll = blocking::with_path(Path::new(SCRIPTS), move |scripts| {
        let mut diagnoses = interpreted_links(scripts);
        diagnoses.extend(needs_cloud_init.then(cloud_init));
        Ok(diagnoses)
    });
    poll.await.unwrap_or_else(|error| {
        let text = format!("cannot read {SCRIPTS}: {error}");
        vec![Diagnosis::new("user-data", Grade::NotChecked, text)]
    })
}

fn cloud_init() -> Diagnosis {
    match absence() {
        Some(absence) => Diagnosis::new("user-data", Grade::Fault, absence.to_string())
            .fix("leave out --cloud-init, or enable cloud-init"),
        None => Diagnosis::new(
            "user-data",
            Grade::Pass,
            "cloud-init is installed and enabled",
        ),
    }
}

/// The scripts that give Python a `cfn-signal` which is now a binary.
fn interpreted_links(directory: &Path) -> Vec<Diagnosis> {
    let diagnose = |entry: std::fs::DirEntry| {
        let script = read_text(&entry.path(), SCRIPT_LIMIT).ok()?;
        let mut calls = script.lines().filter_map(interpreted_call);
        let (interpreter, link) = calls.find(|(_, link)| is_binary(link))?;
        let text = format!(
            "{} runs `{interpreter} {link}`, which fails with a SyntaxError: that file is a binary",
            entry.path().display()
        );
        let fix = format!("drop `{interpreter}` from that line of the user data");
        Some(Diagnosis::new("user-data", Grade::Fault, text).fix(fix))
    };
    let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
    entries.take(MAX_SCRIPTS).filter_map(diagnose).collect()
}

/// The interpreter and the path in a line such as `python3 -u /usr/local/bin/cfn-signal -e 0`.
fn interpreted_call(line: &str) -> Option<(&str, &str)> {
    let words = line
        .split([' ', '\t', '\'', '"', ';', '('])
        .take_while(|word| !word.starts_with('#'))
        .filter(|word| !word.is_empty() && !word.starts_with('-'));
    let is_python = |word: &str| {
        let name = word.rsplit('/').next().unwrap_or(word);
        name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') == "python"
    };
    let mut pairs = words.clone().zip(words.skip(1));
    pairs.find(|(first, second)| is_python(first) && second.ends_with("/cfn-signal"))
}

fn is_binary(path: &str) -> bool {
    let mut magic = [0; 4];
    Path::new(path).is_file()
        && File::open(path).is_ok_and(|mut file| file.read_exact(&mut magic).is_ok())
        && magic == *b"\x7fELF"
}
