//! A history of a million runs.

use std::time::Duration;

use loopwarden_core::duration;
use loopwarden_core::record::Run;
use loopwarden_process::clock;
use loopwarden_store::{LockName, Store, StoreError};

use crate::support::Sandbox;

pub const JOBS: u64 = 1000;
pub const RUNS_EACH: u64 = 1000;
const RESULT: &str = r#"{"type":"result","num_turns":7,"total_cost_usd":0.25,"usage":{"input_tokens":9000,"output_tokens":700},"result":"$(seq -s ' ' $RANDOM 99999 | head -c 900)"}"#;

/// Copies of one real wake: every job hourly, interleaved as a real history is.
pub fn fill(sandbox: &Sandbox) {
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
