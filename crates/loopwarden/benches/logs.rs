//! What `logs` costs beside ripgrep on the same files, and how that grows from 100 MB to 1 GB.
//! `cargo bench -p loopwarden --bench logs`; it needs ripgrep, GNU time and 1.5 GB of disk.

use std::fs;
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

const BINARY: &str = env!("CARGO_BIN_EXE_loopwarden");
const RUNS: usize = 5;
const PHRASES: &str = "usage limit|rate.limit|too many requests|quota|overloaded|credit balance\
                       |invalid api key|not logged in|cycle (start|end)";
const WORDS: &str = "parser cache queue index ledger cursor worker schema token session stale \
                     nested moved checked traced the and in of so that every row handling";

/// A seeded xorshift generator.
struct Dice(u64, Vec<&'static str>);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 % limit as u64) as usize
    }

    fn words(&mut self, count: usize, joint: &str) -> String {
        let picks: Vec<usize> = (0..count).map(|_| self.below(self.1.len())).collect();
        picks.into_iter().map(|pick| self.1[pick]).collect::<Vec<_>>().join(joint)
    }

    fn event(&mut self) -> String {
        let content = json!([{"type": "text", "text": self.words(30, " ")}]);
        let usage = json!({"input_tokens": self.below(90_000), "output_tokens": self.below(3000)});
        json!({"type": "assistant", "message": {"content": content, "usage": usage}}).to_string()
    }

    /// Prose, diffs, test output and events.
    fn mixed(&mut self) -> String {
        match self.below(12) {
            0 => format!("I {}.", self.words(40, " ")),
            1 => self.event(),
            2..7 => {
                format!("+    {} = {}({})", self.words(2, "_"), self.words(2, "."), self.below(999))
            }
            _ => format!("tests/{}.py::test_{} PASSED", self.words(1, ""), self.words(3, "_")),
        }
    }

    /// One line in five holds a word that the classifier must look at.
    fn suspicious(&mut self) -> String {
        match self.below(5) {
            0 => format!("    return Err(Error::Limit({}))", self.words(2, ", ")),
            _ => self.mixed(),
        }
    }
}

/// Writes hourly runs of 2 to 85 KB, a file a day, and gives their number. One in 500 is refused.
fn generate(
    folder: &Path,
    megabytes: usize,
    line: fn(&mut Dice) -> String,
    default_markers: bool,
) -> usize {
    fs::create_dir(folder).unwrap();
    let mut dice = Dice(0x2545_f491_4f6c_dd1d, WORDS.split_whitespace().collect());
    let lines: Vec<String> = (0..50_000).map(|_| line(&mut dice)).collect();
    let (mut runs, mut written) = (0, 0);
    while written < megabytes * 1_000_000 {
        let mut day = String::new();
        let first = Timestamp::from_second(1_600_041_600 + runs as i64 * 3600).unwrap();
        for start in (0..24).map(|hour| first + SignedDuration::from_hours(hour)) {
            runs += 1;
            let end = start + SignedDuration::from_mins(20);
            let (opening, closing) = match default_markers {
                true => {
                    (format!("===== {start} cycle start"), format!("===== {end} cycle end rc=0"))
                }
                false => (
                    format!("[{start}] Starting iteration {runs}"),
                    format!("[{end}] Iteration {runs} complete"),
                ),
            };
            let full = day.len() + 2000 + dice.below(83_000);
            day += &(opening + "\n");
            while day.len() < full {
                day += &lines[dice.below(lines.len())];
                day.push('\n');
            }
            day += if runs % 500 == 0 { "You've hit your limit · resets 4am\n" } else { "" };
            day += &(closing + "\n");
        }
        written += day.len();
        fs::write(folder.join(format!("{}.log", first.strftime("%F"))), day).unwrap();
    }
    runs
}

/// CPU seconds and peak MiB.
fn cost(scratch: &Path, argv: &[&str]) -> (f64, f64) {
    let figures = scratch.join("cost");
    let mut command = Command::new("/usr/bin/time");
    command.args(["-q", "-f", "%U %S %M", "-o"]).arg(&figures).args(argv);
    let status = command.env("LOOPWARDEN_HOME", scratch).stdout(Stdio::null()).status();
    assert!(status.expect("GNU time is installed").code() < Some(2), "{} failed", argv[0]);
    let figures = fs::read_to_string(figures).unwrap();
    let figures: Vec<f64> = figures.split_whitespace().map(|it| it.parse().unwrap()).collect();
    (figures[0] + figures[1], figures[2] / 1024.0)
}

/// Our median CPU seconds, the median ratio to ripgrep's, and our peak MiB.
fn measure(
    name: &str,
    megabytes: usize,
    line: fn(&mut Dice) -> String,
    default_markers: bool,
) -> [f64; 3] {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("logs");
    let runs = generate(&folder, megabytes, line, default_markers);
    let folder = folder.to_str().unwrap();
    let ours = [BINARY, "logs", folder, "--json", "--stale-after", "0"];

    let output =
        Command::new(BINARY).args(&ours[1..]).env("LOOPWARDEN_HOME", scratch.path()).output();
    let report: Value = serde_json::from_slice(&output.unwrap().stdout).unwrap();
    let cycles = report["cycles"].as_array().unwrap();
    let flagged = cycles.iter().filter(|cycle| cycle["ok"] == false).count();
    assert_eq!((cycles.len(), flagged), (runs, runs / 500), "{name}: runs and refusals");

    let ripgrep = ["rg", "-j1", "-ic", "--no-ignore", PHRASES, folder];
    let pairs: Vec<_> =
        (0..RUNS).map(|_| (cost(scratch.path(), &ours), cost(scratch.path(), &ripgrep))).collect();
    let median = |figures: Vec<f64>| loopwarden_core::health::median(figures).unwrap();
    let cpu = median(pairs.iter().map(|(ours, _)| ours.0).collect());
    let ratio = median(pairs.iter().map(|(ours, theirs)| ours.0 / theirs.0).collect());
    let peak = pairs.iter().map(|(ours, _)| ours.1).fold(0.0, f64::max);
    println!("{name}, {megabytes} MB: {cpu:.2} s of CPU, {ratio:.2}x ripgrep's, {peak:.0} MiB");
    [cpu, ratio, peak]
}

fn main() -> ExitCode {
    let [small, ratio, small_peak] = measure("mixed output", 100, Dice::mixed, true);
    let [large, _, large_peak] = measure("mixed output", 1000, Dice::mixed, true);
    println!("ten times the size takes {:.1} times the CPU", large / small);
    measure("markers found unaided", 100, Dice::mixed, false);
    measure("events only", 100, Dice::event, true);
    measure("error and limit on every fifth line", 100, Dice::suspicious, true);
    println!("goals for mixed output: 1.5x and 32 MiB at 100 MB; 11 times and 64 MiB at 1 GB");
    ExitCode::from(u8::from(
        ratio > 1.5 || small_peak > 32.0 || large / small > 11.0 || large_peak > 64.0,
    ))
}
