//! The template check: beside cfn-lint, and as templates grow.

use testbed::{Agent, Scratch, large_templates, repository, tool};

use crate::measure::{Contender, Target, header, race, row};

pub fn beside_cfn_lint() {
    let (files, mut paths) = (Scratch::new(), Vec::new());
    for directory in ["tests/cases/templates/graded", "packaging/cloudformation"] {
        for entry in std::fs::read_dir(repository().join(directory))
            .unwrap()
            .flatten()
        {
            let name = format!("all/{}", entry.file_name().display());
            paths.push(files.write(&name, std::fs::read(entry.path()).unwrap()));
        }
    }
    let ours = Contender::new(
        Agent::new(),
        format!("doctor --fail-on never --template {}", files.path("all")),
    );
    let line = format!("--non-zero-exit-code none -- {}", paths.join(" "));
    let [ours, peer] = race(
        5,
        [
            ours,
            Contender::new(Agent::new().through([tool("cfn-lint/bin/cfn-lint")]), line),
        ],
    );
    let result =
        Target::AtLeast(50.0).judge(peer.milliseconds / ours.milliseconds, " times faster");
    header();
    row(
        &format!("{} templates", paths.len()),
        &ours.to_string(),
        &format!("cfn-lint: {peer}"),
        &result,
    );

    let capped = |name: &str, template: String| {
        let line = format!(
            "doctor --fail-on never --template {}",
            files.write(name, template)
        );
        Contender::new(
            Agent::new().behind(["/usr/bin/prlimit", "--as=536870912"]),
            line,
        )
    };
    for ((name, small), (_, large)) in large_templates::all(1)
        .into_iter()
        .zip(large_templates::all(10))
    {
        let large = capped("large.json", large);
        let ran = large.program.run(&large.line);
        let is_refused = [
            "past the limit",
            "MiB of values",
            "nests too deep",
            "calls itself",
        ]
        .iter()
        .any(|it| ran.has(it));
        let [large, small] = race(3, [large, capped("small.json", small)]);
        let result = if is_refused {
            "refused at a limit".into()
        } else {
            Target::AtMost(15.0).judge(large.milliseconds / small.milliseconds, " times as long")
        };
        row(
            name,
            &large.to_string(),
            &format!("a tenth of it: {small}"),
            &result,
        );
    }
}
