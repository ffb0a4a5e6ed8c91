//! How long the overview takes over a large history, and whether pings are lost under load.
//! `cargo bench -p loopwarden --bench serve`

mod large_history;
#[allow(dead_code, unused_imports, reason = "shared with the tests, which use all of it")]
#[path = "../tests/cli/support/mod.rs"]
mod support;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use large_history::{JOBS, RUNS_EACH, fill};
use loopwarden_store::Store;
use support::{Sandbox, Served};

const PINGS_PER_SECOND: u32 = 500;
const PINGS: u32 = 30 * PINGS_PER_SECOND;
const SENDERS: u32 = 20;

fn timed(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64() * 1000.0
}

/// The median and the 99th percentile.
fn spread(mut times: Vec<f64>) -> (f64, f64) {
    times.sort_by(f64::total_cmp);
    (times[times.len() / 2], times[times.len() * 99 / 100])
}

/// Ten reads a second.
fn reads(served: &Served, path: &str, count: usize) -> (f64, f64) {
    let read = |_| {
        std::thread::sleep(Duration::from_millis(100));
        timed(|| _ = served.page(path))
    };
    spread((0..count).map(read).collect())
}

fn main() -> ExitCode {
    let sandbox = Sandbox::new();
    fill(&sandbox);
    let jobs: String = (0..JOBS).map(|job| format!("[jobs.job-{job}]\nevery = '1h'\n")).collect();
    let served = sandbox.serve(&jobs, &[]);
    let first = timed(|| _ = served.page("/"));
    let judged = first + timed(|| while served.get("/api/pulse").status != 200 {});
    support::has(&served.page("/"), "1000 jobs: 1000 ok");
    println!(
        "{JOBS} jobs of {RUNS_EACH} runs: the first page takes {first:.0} ms, and all are judged after {judged:.0} ms"
    );

    let (quiet, slow) = reads(&served, "/", 100);
    println!("the overview takes {quiet:.1} ms (goal 100), 99th percentile {slow:.1}");
    for path in ["/jobs/job-7", "/runs/500000", "/api/jobs", "/metrics"] {
        println!("{path} takes {:.1} ms", reads(&served, path, 11).0);
    }

    let store = Store::open(&sandbox.state).unwrap();
    let (before, started) = (store.last_run_id().unwrap(), Instant::now());
    let send = |number: u32| {
        // Timed from when it was due, so that a slow server cannot slow its own load.
        let due = started + Duration::from_secs(1) * number / PINGS_PER_SECOND;
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        assert_eq!(served.ping(&format!("job-{}", u64::from(number) % JOBS), ""), 200);
        due.elapsed().as_secs_f64() * 1000.0
    };
    let ((busy, busy_slow), (ping, ping_slow), took) = std::thread::scope(|scope| {
        let reader = scope.spawn(|| reads(&served, "/", 250));
        let sender = |first| {
            scope.spawn(move || {
                (first..PINGS).step_by(SENDERS as usize).map(send).collect::<Vec<_>>()
            })
        };
        let senders: Vec<_> = (0..SENDERS).map(sender).collect();
        let times = senders.into_iter().flat_map(|it| it.join().unwrap()).collect();
        let took = started.elapsed().as_secs_f64();
        (reader.join().unwrap(), spread(times), took)
    });
    if let Ok(status) = std::fs::read_to_string(format!("/proc/{}/status", served.process.0.id())) {
        status
            .lines()
            .filter_map(|line| line.strip_prefix("VmHWM:"))
            .for_each(|it| println!("peak memory {}", it.trim()));
    }
    served.process.stop(rustix::process::Signal::KILL);
    let (lost, rate) =
        (i64::from(PINGS) - (store.last_run_id().unwrap().0 - before.0), f64::from(PINGS) / took);
    println!(
        "{PINGS} pings at {rate:.0} a second (goal 500), {lost} lost; each takes {ping:.1} ms, 99th percentile {ping_slow:.1}"
    );
    println!("meanwhile the overview takes {busy:.1} ms, 99th percentile {busy_slow:.1}");
    ExitCode::from(u8::from(quiet.max(busy) > 100.0 || lost != 0 || rate < 490.0))
}
