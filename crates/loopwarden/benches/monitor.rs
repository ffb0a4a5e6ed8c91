//! What `wrap` adds to a command, and how long `check` takes over a large history.
//! `cargo bench -p loopwarden --bench monitor`

#[allow(dead_code, unused_imports, reason = "shared with the tests, which use all of it")]
#[path = "../tests/cli/support/mod.rs"]
mod support;

use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use loopwarden_core::record::Run;
use loopwarden_core::{duration, health};
use loopwarden_process::clock;
use loopwarden_store::{LockName, Store, StoreError};
use support::{Ran, Sandbox};

const JOBS: u64 = 1000;
const RUNS_EACH: u64 = 1000;
const RESULT: &str = r#"{"type":"result","num_turns":7,"total_cost_usd":0.25,"usage":{"input_tokens":9000,"output_tokens":700},"result":"$(seq -s ' ' $RANDOM 99999 | head -c 900)"}"#;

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

/// Copies of one real wake: every job hourly, interleaved as a real history is.
fn fill(sandbox: &Sandbox) {
    let agent = format!("echo $RANDOM > sum.txt; cat <<END\n{RESULT}\nEND");
    sandbox.run(&["wrap", "--job", "job-0", "--", "bash", "-c", &agent]).exits(0);
    let store = Store::open(&sandbox.state).unwrap();
    let (model, now) = (store.runs("job-0", 1).unwrap().remove(0).run, clock::now());
    for hours_ago in (0..RUNS_EACH).rev() {
        let started_at = Some(duration::before(now, Duration::from_hours(hours_ago)));
        let transcript = model.transcript.clone().filter(|_| hours_ago < 29 * 24);
        let add = |job| -> Result<(), StoreError> {
            let job = format!("job-{job}");
            let run = Run {
                job,
                started_at,
                ended_at: started_at,
                transcript: transcript.clone(),
                ..model.clone()
            };
            store.update_run(store.begin_run(&run, &LockName::job(&run.job))?, &run)
        };
        store.atomically(|| (0..JOBS).try_for_each(add)).unwrap();
    }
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
