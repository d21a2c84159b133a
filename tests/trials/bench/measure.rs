//! Timing whole processes, and printing figures against their targets.

use std::process::{Command, Stdio};
use std::time::Instant;

use testbed::{Agent, Scratch, words};

pub const MIB: f64 = 1024.0 * 1024.0;

/// A command line, and the exit code that shows it did the work.
pub struct Contender {
    pub program: Agent,
    pub line: String,
    pub code: i32,
}

pub struct Cost {
    pub milliseconds: f64,
    pub peak_mib: f64,
}

impl std::fmt::Display for Cost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:.1} ms, {:.1} MiB", self.milliseconds, self.peak_mib)
    }
}

impl Contender {
    pub fn new(program: Agent, line: impl Into<String>) -> Contender {
        Contender {
            program,
            line: line.into(),
            code: 0,
        }
    }

    /// `{run}` in the line is another number each time.
    fn arguments(&self) -> Vec<String> {
        words(&self.line.replace("{run}", &fastrand::u64(..).to_string()))
    }

    fn milliseconds(&self, mut command: Command) -> f64 {
        let began = Instant::now();
        let status = command
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()
            .unwrap();
        let took = began.elapsed();
        assert_eq!(status.code(), Some(self.code), "{command:?}");
        took.as_secs_f64() * 1000.0
    }

    /// One run. It goes through GNU time, since a child of this process would count this process's memory as its own.
    pub fn once(&self) -> Cost {
        let files = Scratch::new();
        let measured = self.program.clone().behind([
            "/usr/bin/time",
            "-q",
            "-f",
            "%M",
            "-o",
            &files.path("peak"),
        ]);
        Cost {
            milliseconds: self.milliseconds(measured.command(&self.arguments())),
            peak_mib: files.read("peak").trim().parse::<f64>().unwrap() / 1024.0,
        }
    }
}

/// Runs the contenders in turn, after a round that warms the caches. Gives the median time and the highest peak.
pub fn race<const N: usize>(rounds: usize, contenders: [Contender; N]) -> [Cost; N] {
    let time = |contender: &Contender| {
        contender.milliseconds(contender.program.command(&contender.arguments()))
    };
    let times: Vec<_> = (0..=rounds)
        .map(|_| contenders.each_ref().map(time))
        .collect();
    std::array::from_fn(|index| Cost {
        milliseconds: median(times[1..].iter().map(|round| round[index])),
        peak_mib: (0..3)
            .map(|_| contenders[index].once().peak_mib)
            .fold(0.0, f64::max),
    })
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<_> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl Target {
    pub fn judge(self, figure: f64, unit: &str) -> String {
        let (words, bound, holds) = match self {
            Target::AtMost(bound) => ("at most", bound, figure <= bound),
            Target::AtLeast(bound) => ("at least", bound, figure >= bound),
        };
        format!(
            "{figure:.2}{unit} ({words} {bound}: {})",
            if holds { "met" } else { "MISSED" }
        )
    }
}

pub fn header() {
    println!("| What | cfn-ready | Peer | Against the target |\n|---|---|---|---|");
}

pub fn row(what: &str, ours: &str, peer: &str, result: &str) {
    println!("| {what} | {ours} | {peer} | {result} |");
}
