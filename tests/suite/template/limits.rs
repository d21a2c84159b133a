//! No template makes the check crash or run out of memory. The benchmark shows how its time grows.

use fastrand::Rng;
use testbed::{Agent, Scratch, large_templates};

use super::samples::{CDK, ETCD, booting};

#[test]
fn a_template_that_is_built_to_be_costly_is_judged_or_refused_within_512_mib() {
    let files = Scratch::new();
    for (name, template) in large_templates::all(10) {
        let capped = Agent::new().behind(["/usr/bin/prlimit", "--as=536870912"]);
        let path = files.write("stack.json", template);
        let ran = capped
            .spawn(&format!("doctor --template {path}"))
            .wait_up_to(std::time::Duration::from_secs(300));
        assert!(
            [0, 1, 3].contains(&ran.code) && ran.has(" warning"),
            "{name}: {ran}"
        );
    }
}

#[test]
fn a_script_past_a_limit_is_not_checked() {
    for (script, words) in [
        ("f() { f; }\nf".into(), "calls itself"),
        ("(\n".repeat(5000), "nests too deep"),
        (
            format!(":\n{}a\n{}", "{\n".repeat(40), "}\n".repeat(40)),
            "nests too deep",
        ),
        ("echo $($($($($($($($($(a)))))))))".into(), "nests too deep"),
    ] {
        booting(&script).exits(3).says(words).never_says("reaches");
    }
}

#[test]
fn a_template_with_any_part_moved_or_removed_gets_a_finding_or_is_no_template() {
    let samples = [
        ETCD,
        CDK,
        include_str!("../../../packaging/cloudformation/workers.yaml"),
    ];
    let mut judged = 0;
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let mut words: Vec<_> = samples[random.usize(..3)]
            .split_inclusive([' ', '\n'])
            .collect();
        for _ in 0..random.usize(1..4) {
            let (one, other) = (random.usize(..words.len()), random.usize(..words.len()));
            words[one] = if random.bool() { words[other] } else { "" };
        }
        let text = words.concat();
        let is_template = template::document::Document::parse(&text).is_ok();
        assert_eq!(cfn_ready::judge_text(&text) > 0, is_template, "seed {seed}");
        judged += usize::from(is_template);
    }
    assert!(judged > 50, "{judged}");
}

/// The fuzzer has found these.
#[test]
fn a_script_that_would_crash_the_parser_is_not_checked() {
    for script in ["a 9999999999999999999<b", "a ${!${!\n<<n}"] {
        booting(script).exits(3).says("does not parse");
    }
}
