//! Our own time and memory for each task of a backlog, and how they grow with its length.
//! `cargo bench -p loopwarden --bench backlog`; `TASKS` sets the shorter length. It needs Linux.

#[allow(dead_code, unused_imports, reason = "shared with the tests, which use all of it")]
#[path = "../tests/cli/support/mod.rs"]
mod support;

use std::process::{ExitCode, Stdio};
use std::time::{Duration, Instant};

use support::{Sandbox, number};

/// In seconds for each task, in MiB, and for ten times the tasks.
const GOALS: (f64, f64, f64) = (0.5, 64.0, 11.0);
/// It answers at once, as the worker and as the judge, so that nearly all the time is ours. It reports a
/// cost, so that the cap is at work.
const CLAUDE: &str = r#"if grep -q '### Verdict'; then text='### Verdict\nPASS\n### Blockers\n- none'
    else text=Done; echo "$LOOPWARDEN_TASK" > latest; fi
    printf '{"type":"result","subtype":"success","is_error":false,"result":"%s","total_cost_usd":0.01}\n' "$text""#;

/// The seconds that it takes, and the supervisor's peak memory in MiB.
fn measure(tasks: u32) -> (f64, f64) {
    let sandbox = Sandbox::new();
    sandbox
        .write("TODO.md", (0..tasks).map(|it| format!("- [ ] Task {it}\n")).collect::<String>())
        .commit();
    sandbox.program("claude", CLAUDE);
    let mut command = sandbox.loopwarden(&[
        "work",
        "TODO.md",
        "--verify",
        "test -e sum.txt",
        "--max-cost",
        "1000",
    ]);
    let (started, mut peak) = (Instant::now(), 0.0);
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    while child.try_wait().unwrap().is_none() {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap_or_default();
        let kib = status
            .lines()
            .find_map(|it| it.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse().ok());
        peak = kib.map_or(peak, |it: f64| it / 1024.0);
        std::thread::sleep(Duration::from_millis(20));
    }
    assert!(child.wait().unwrap().success());
    let seconds = started.elapsed().as_secs_f64();
    println!(
        "{tasks} tasks: {:.3} s each (goal {}), {peak:.0} MiB (goal {})",
        seconds / f64::from(tasks),
        GOALS.0,
        GOALS.1
    );
    (seconds, peak)
}

fn main() -> ExitCode {
    let tasks = number("TASKS", 200);
    let [(short, peak), (long, _)] = [tasks, tasks * 10].map(measure);
    println!("ten times the tasks: {:.2}x the time (goal {})", long / short, GOALS.2);
    ExitCode::from(u8::from(
        short / f64::from(tasks) > GOALS.0 || peak > GOALS.1 || long / short > GOALS.2,
    ))
}
