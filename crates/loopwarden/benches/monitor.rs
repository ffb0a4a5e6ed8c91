//! What `wrap` adds to a command, and how long `check` takes over a large history.
//! `cargo bench -p loopwarden --bench monitor`

mod large_history;
#[allow(dead_code, unused_imports, reason = "shared with the tests, which use all of it")]
#[path = "../tests/cli/support/mod.rs"]
mod support;

use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use large_history::{JOBS, RUNS_EACH, fill};
use loopwarden_core::health;
use support::{Ran, Sandbox};

fn median_ms(runs: usize, command: &mut Command) -> f64 {
    let once = |_| {
        let started = Instant::now();
        assert!(command.stdout(Stdio::null()).status().unwrap().success(), "{command:?}");
        started.elapsed().as_secs_f64() * 1000.0
    };
    health::median((0..runs).map(once)).unwrap()
}

fn wrap_overhead(sandbox: &Sandbox) -> f64 {
    let script = ["sh", "-c", "echo $$ > sum.txt; echo Closed an item."];
    let bare = median_ms(101, sandbox.command(sandbox.bin.join("sh")).args(&script[1..]));
    median_ms(101, sandbox.loopwarden(&["wrap", "--job", "job-0", "--"]).args(script)) - bare
}

fn main() -> ExitCode {
    let sandbox = Sandbox::new();
    for file in 0..200 {
        sandbox.write(&format!("src/f{file}.txt"), file.to_string());
    }
    sandbox.commit().sh(
        "git init -q --bare $SCENE/far; git remote add origin $SCENE/far; git push -q origin main",
    );
    let small = wrap_overhead(&sandbox);
    println!("wrap adds {small:.1} ms in a repository of 200 files (goal 30)");

    std::fs::remove_dir_all(&sandbox.state).unwrap();
    fill(&sandbox);
    let mut slowest = 0.0_f64;
    let channel = "[[notify]]\nkind = 'command'\ncommand = 'true'\n";
    for (terms, keys) in [
        ("an interval", "every = '1h'"),
        ("a cron schedule and max_gap", "schedule = '0 * * * *'\nmax_gap = '3h'"),
        ("only their history", ""),
    ] {
        let jobs: String = (0..JOBS).map(|job| format!("[jobs.job-{job}]\n{keys}\n")).collect();
        sandbox.config(&format!("{channel}{jobs}"));
        Ran::of(&mut sandbox.loopwarden(&["check"])).says("1000 jobs: 1000 ok");
        let took = median_ms(5, &mut sandbox.loopwarden(&["check"]));
        println!(
            "check takes {took:.0} ms for {JOBS} jobs of {RUNS_EACH} runs, judged by {terms} (goal 1000)"
        );
        slowest = slowest.max(took);
    }
    let large = wrap_overhead(&sandbox);
    println!("wrap adds {large:.1} ms beside that history and its 1,000 declared jobs");
    ExitCode::from(u8::from(small > 30.0 || slowest > 1000.0))
}
