//! The library, through the example program that `cargo test` builds.

use std::path::Path;

use serde_json::json;

use crate::support::{BINARY, FIX, Ran, Sandbox};

fn embed(sandbox: &Sandbox, args: &[&str]) -> Ran {
    let example = Path::new(BINARY).with_file_name("examples/embed");
    assert!(example.exists(), "build it first: cargo build --example embed");
    Ran::of(sandbox.command(example).args(args))
}

#[test]
fn another_program_runs_a_bundle_and_can_stop_it() {
    let sandbox = Sandbox::new();
    sandbox.bundle(json!({})).worker(&format!("echo 1$N > sum.txt; [ $N -lt 3 ] || {FIX}"));
    embed(&sandbox, &["run", "sum"]).exits(2).says("round 2: red").says("Some(0.5)");
    embed(&sandbox, &["run", "sum"]).exits(0).says("round 3: green").says("Some(0.75)");
    sandbox.run(&["history", "--job", "my repo/sum"]).says("green");
    embed(&sandbox, &["run", "nothing"]).exits(1).says("nothing");
}

#[test]
fn another_program_reads_logs_and_classifies() {
    let sandbox = Sandbox::new();
    let limit = "You've hit your limit · resets 3am (UTC)";
    sandbox.write(
        "a.log",
        format!(
            "[2026-03-02 05:00:00] run started\n{limit}\n[2026-03-02 05:00:09] run finished rc=1\n"
        ),
    );
    embed(&sandbox, &["logs", "a.log"]).exits(2).says("limit");
    embed(&sandbox, &["logs", "b.log"]).exits(1).says("b.log");
    embed(&sandbox, &["classify", limit]).exits(2).says("usage_limit");
    embed(&sandbox, &["classify", "2 tests failed"]).exits(0).says("none");
}
