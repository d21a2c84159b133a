//! Holds the interpreter against bash itself, on generated scripts.

use std::collections::BTreeSet;
use std::process::Command;

use fastrand::Rng;

use crate::boot::Boot;
use crate::document::Document;
use crate::evaluate::Parameters;
use crate::resources::Resources;
use crate::script::Budget;

fn boot_of(script: &str) -> Boot {
    let properties = serde_json::json!({"UserData": {"Fn::Base64": script}});
    let resource = serde_json::json!({"Type": "AWS::EC2::Instance", "Properties": properties});
    let template = serde_json::json!({"Resources": {"Node": resource}}).to_string();
    let resources =
        Resources::of(&Document::parse(&template).unwrap(), &Parameters::default()).unwrap();
    Boot::of(&resources.all[0], &resources, &mut { Budget::FULL })
}

/// Each sequence of signals that the interpreter finds, when all goes well and when a step fails.
fn predicted(script: &str) -> [BTreeSet<String>; 2] {
    let (boot, mut sequences) = (boot_of(script), [BTreeSet::new(), BTreeSet::new()]);
    assert_eq!(boot.unread, None, "{script}");
    for path in &boot.paths {
        let line = |index: &usize| {
            let words = boot.calls[*index].words.iter().skip(1);
            words
                .map(|word| word.as_str())
                .collect::<Vec<_>>()
                .join(" ")
                + "\n"
        };
        sequences[usize::from(path.failure.is_some())]
            .insert(path.signals.iter().map(line).collect());
    }
    sequences
}

/// The signals that bash sends when this step fails. A repeat of the same line counts once.
fn observed(script: &str, failing: usize) -> String {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("script");
    std::fs::write(&file, script).unwrap();
    // bash runs this in a process of its own for each program, as it would a real one.
    let programs = format!(
        "command_not_found_handle() {{ set +eE; trap - ERR; case $1 in cfn-signal) shift; echo \"$*\" >>signals;; step{failing}) return 1;; esac; return 0; }}"
    );
    std::fs::write(directory.path().join("programs"), programs).unwrap();
    let mut bash = Command::new("/bin/bash");
    bash.env_clear()
        .env("PATH", "/nonexistent")
        .env("BASH_ENV", "./programs");
    bash.current_dir(&directory).arg(&file).output().unwrap();
    let signals = std::fs::read_to_string(directory.path().join("signals")).unwrap_or_default();
    let mut seen = BTreeSet::new();
    signals
        .split_inclusive('\n')
        .filter(|line| seen.insert(*line))
        .collect()
}

struct Generator {
    random: Rng,
    steps: usize,
    signals: usize,
    /// Here a step fails always or never, so none may be run twice.
    has_called: bool,
}

impl Generator {
    fn step(&mut self) -> String {
        self.steps += 1;
        format!("step{}", self.steps)
    }

    fn signal(&mut self) -> String {
        self.signals += 1;
        let status = self.random.choice(["$?", "$?", "0", "1", "$code"]).unwrap();
        format!("cfn-signal -i {} -e {status}", self.signals)
    }

    fn block(&mut self, depth: usize, may_call: bool) -> String {
        let count = self.random.usize(1..4);
        (0..count)
            .map(|_| self.command(depth, may_call) + "\n")
            .collect()
    }

    fn command(&mut self, depth: usize, may_call: bool) -> String {
        let inner = |this: &mut Self| this.block(depth + 1, may_call);
        match self.random.usize(..if depth < 2 { 22 } else { 13 }) {
            0..=2 => self.step(),
            3 | 4 => self.signal(),
            5 => "echo next".into(),
            6 => "code=$?".into(),
            7 => format!("value=$({})", self.step()),
            8 => format!("{} | tee", self.step()),
            9 => format!("{} || exit", self.step()),
            10 => format!("{} && {}", self.step(), self.signal()),
            11 if may_call && !std::mem::replace(&mut self.has_called, true) => "work".into(),
            11 | 12 => format!("! {} && code=1", self.step()),
            13 => format!(
                "if {}; then\n{}else\n{}fi",
                self.step(),
                inner(self),
                inner(self)
            ),
            14 => format!("if [ $? -ne 0 ]; then\n{}exit 1\nfi", inner(self)),
            15 => format!("(\n{})", inner(self)),
            16 => format!("{{\n{}}} || {{\n{}}}", inner(self), inner(self)),
            17 => format!("for i in 1 2 3; do\n{} && break\ndone", self.step()),
            18 => format!(
                "case $code in\n0) {};;\n*) {};;\nesac",
                inner(self),
                inner(self)
            ),
            19 => format!("[[ $code != 0 && -n $code ]] && {}", self.signal()),
            _ if depth > 0 || !may_call => self.step(),
            _ => self
                .random
                .choice(["set -e", "set +e", "trap - ERR"])
                .unwrap()
                .into(),
        }
    }

    fn script(&mut self) -> String {
        let options = self
            .random
            .choice(["", "set -e", "set -eo pipefail", "set -Ee"])
            .unwrap();
        let trap = match self.random.usize(..4) {
            0 => format!("trap '{}' EXIT", self.signal()),
            1 => format!("trap '{}; exit 1' ERR", self.signal()),
            _ => String::new(),
        };
        let (function, body) = (
            self.block(1, false),
            self.block(0, true) + &self.block(0, true),
        );
        format!(
            "#!/bin/bash\ncode=0\nwork() {{\n{function}}}\n{options}\n{trap}\n{body}{}\n",
            self.signal()
        )
    }
}

#[test]
fn it_finds_the_signals_that_bash_sends_and_no_others() {
    let scripts = std::env::var("CFN_READY_SCRIPTS").map_or(100, |count| count.parse().unwrap());
    for seed in 0..scripts {
        let mut generator = Generator {
            random: Rng::with_seed(seed),
            steps: 0,
            signals: 0,
            has_called: false,
        };
        let script = generator.script();
        let [good, failed] = predicted(&script);
        // There is no step 0, so nothing fails there.
        let real: Vec<_> = (0..=generator.steps)
            .map(|step| observed(&script, step))
            .collect();
        if good.is_empty() {
            // The script fails by itself, as with `exit 1`, and a path has only one failure.
            assert!(failed.contains(&real[0]), "seed {seed}:\n{script}");
            continue;
        }
        assert_eq!(good, [real[0].clone()].into(), "seed {seed}:\n{script}");
        assert_eq!(
            &good | &failed,
            real.into_iter().collect(),
            "seed {seed}:\n{script}"
        );
    }
}

#[test]
fn any_mixture_of_shell_syntax_ends_with_a_path_or_a_reason() {
    let pieces: Vec<_> = "if|then|fi|do|done|while|for|in|case|esac|;;|(|)|{|}|$(|${|$((|))|`|'|\"|\\|<<|<<-|E|\n|\n| | | |;|&&|&|>|<|2>|$?|$A|A=|f|f()|trap|eval|exit|[[|]]|-e|é|~|99999999999999999999|cfn-signal|sh -c"
        .split('|')
        .collect();
    for seed in 0..3000 {
        let mut random = Rng::with_seed(seed);
        let text: String = (0..random.usize(..20))
            .map(|_| *random.choice(&pieces).unwrap())
            .collect();
        let boot = boot_of(&format!("#!/bin/sh\n{text}"));
        assert!(
            !boot.paths.is_empty() || boot.unread.is_some(),
            "seed {seed}: {text}"
        );
    }
}
