//! `demo`, `init` and `doctor`.

use crate::support::*;

#[test]
fn the_demo_needs_no_agent_and_leaves_nothing_behind() {
    let sandbox = Sandbox::new();
    sandbox.sh("rm ../bin/claude; mkdir ../tmp");
    let ran =
        Ran::of(sandbox.loopwarden(&["demo"]).env("TMPDIR", sandbox.root.join("tmp"))).exits(0);
    ran.says("scripted")
        .says("usage limit")
        .says("which were undone")
        .says("Green after 2 rounds")
        .says("$1 + $2")
        .says("2 of 3 tasks done on loopwarden/todo")
        .says("2 of 3 tasks done, for");
    assert_eq!(sandbox.sh("find ../tmp ../state -mindepth 1; git status --porcelain"), "");
}

#[test]
fn init_writes_a_bundle_that_runs_once_it_has_a_goal() {
    let sandbox = Sandbox::new();
    sandbox.worker(FIX).run(&["init", "sum"]).exits(0).says("tests/*.sh");
    sandbox.run_loop(&[]).exits(1).says("placeholder");
    sandbox.run(&["init", "sum", "--goal", "Add up"]).exits(1).says("--force");
    sandbox.run(&["init", "sum", "--goal", "Add up", "--force"]).exits(0);
    let ran = sandbox.commit().run(&["run", "sum"]).exits(0);
    assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
    assert_eq!(
        sandbox.sh("git diff --name-only; git ls-files -o --exclude-standard .cursor/loops"),
        "sum.txt\n"
    );
}

#[test]
fn doctor_calls_no_model_and_fails_on_what_would_stop_a_loop() {
    let sandbox = Sandbox::new();
    sandbox
        .run(&["doctor"])
        .exits(0)
        .says("git version")
        .says("0.0.0 (fake)")
        .says("npm install -g @openai/codex");
    assert_eq!(sandbox.calls().len(), 0);
    sandbox.config("typo = 1").sh("rm ../bin/claude ../bin/git");
    let report: serde_json::Value =
        serde_json::from_str(&sandbox.run(&["doctor", "--json"]).exits(1).stdout).unwrap();
    let problems =
        report["checks"].as_array().unwrap().iter().filter(|it| it["status"] == "problem");
    assert_eq!(problems.map(|it| &it["name"]).collect::<Vec<_>>(), ["git", "config", "agent"]);
}
