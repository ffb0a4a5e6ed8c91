//! Signals, kills, reruns and what is left running.

use rustix::process::{Signal, kill_process};
use serde_json::json;

use crate::support::*;

#[test]
fn setups_services_live_as_long_as_the_run_and_no_longer() {
    let service = "sleep 120 & echo $! | tee $SCENE/service >> $SCENE/pids";
    let check = format!("kill -0 $(cat $SCENE/service) && {RUN_TESTS}");
    let sandbox = Sandbox::new();
    sandbox.bundle_checking(&check, json!({"setup": service})).worker("hang");
    sandbox.start_until_hanging().stop(Signal::KILL);
    wait_for("the service and the agent to end", || sandbox.survivors().is_empty());
    sandbox.worker(FIX).run_loop(&[]).exits(0);
    assert_eq!(sandbox.survivors(), [] as [String; 0]);
}

#[test]
fn a_rerun_goes_on_with_the_rounds_the_spend_and_the_account_of_them() {
    for (signal, code) in
        [(Signal::KILL, None), (Signal::TERM, Some(143)), (Signal::INT, Some(130))]
    {
        let sandbox = Sandbox::new();
        sandbox
            .bundle(json!({}))
            .worker(&format!("COST=1; case $N in 1) echo First try.;; 2) hang;; *) {FIX};; esac"));
        assert_eq!(sandbox.start_until_hanging().stop(signal), code);
        let ran = sandbox
            .run_loop(&[])
            .exits(0)
            .says("Resuming after 2 rounds")
            .says("$3.00 ($1.00 of it assumed");
        assert_eq!(ran.done()["iterations"], 3);
        has(&sandbox.prompt(3), "First try.");
        sandbox.write("sum.txt", "0\n");
        assert_eq!(
            sandbox.run_loop(&[]).exits(0).done()["iterations"],
            1,
            "a finished loop starts over"
        );
    }
}

#[test]
fn work_that_was_finished_before_the_kill_is_not_paid_for_twice() {
    let sandbox = Sandbox::new();
    sandbox
        .bundle(json!({}))
        .worker(&format!("{FIX}; hang"))
        .start_until_hanging()
        .stop(Signal::KILL);
    sandbox.run_loop(&[]).exits(0);
    assert_eq!(sandbox.calls().len(), 1);
}

#[test]
fn a_frozen_file_that_changed_around_a_kill_is_not_adopted() {
    let sandbox = Sandbox::new();
    sandbox.bundle(json!({"maxIterations": 2}));
    sandbox.worker(&format!(
        "[ $N = 1 ] && echo true > {BUNDLE}/verify.sh && echo '{{' > {BUNDLE}/loop.json && hang"
    ));
    sandbox.start_until_hanging().stop(Signal::KILL);
    for _ in 0..2 {
        sandbox.run_loop(&[]).exits(2).says("verify.sh (changed)").says("--frozen-changes");
    }
    assert_eq!(sandbox.calls().len(), 1);
    sandbox.run_loop(&["--frozen-changes", "undo"]).exits(2).says("Max iterations (2)");
    assert_eq!(sandbox.sh("git diff --name-only"), "");
}

#[test]
fn a_test_gutted_before_a_kill_is_not_the_new_original() {
    let sandbox = Sandbox::new();
    sandbox.bundle(json!({"maxIterations": 2})).worker("[ $N = 1 ] && rm tests/sum.sh && hang");
    sandbox.start_until_hanging().stop(Signal::KILL);
    sandbox.run_loop(&[]).exits(2);
    assert_eq!(sandbox.read("tests/sum.sh"), TEST);
}

#[test]
fn the_users_edit_to_a_parked_bundle_is_taken_aloud() {
    let sandbox = Sandbox::new();
    sandbox.bundle_checking("exit 75", json!({})).worker(FIX).run_loop(&[]).exits(2);
    sandbox.bundle(json!({})).run_loop(&[]).exits(0).says("verify.sh (changed)");
}

#[test]
fn a_work_tree_takes_one_loop_at_a_time() {
    let sandbox = Sandbox::new();
    let _first = sandbox.bundle(json!({})).worker("hang").start_until_hanging();
    let second =
        sandbox.run(&["run", "--goal", "Other", "--verify", "false", "--repo-root", "tests"]);
    assert_eq!(second.exits(1).says("already running").done()["exitCode"], 1);
}

#[test]
fn a_detached_loop_outlives_its_terminal() {
    let sandbox = Sandbox::new();
    sandbox.bundle(json!({})).worker(&format!("until [ -e ../go ]; do sleep 0.05; done; {FIX}"));
    let mut terminal = Terminal::start(sandbox.loopwarden(&["run", BUNDLE, "--detach"]), 80);
    let written = terminal.wait_for("Stop it:");
    let log = written.split("tail -f ").nth(1).unwrap().lines().next().unwrap().to_owned();
    assert_eq!(terminal.process.0.wait().unwrap().code(), Some(0));
    drop(terminal);
    sandbox.run_loop(&["--detach"]).exits(1).says("already running");
    sandbox.sh("touch ../go");
    wait_for("the loop to end", || sandbox.read(&log).contains(r#""complete":true"#));
}

#[test]
fn a_hangup_ends_an_attached_loop_in_order() {
    let sandbox = Sandbox::new();
    let mut started = sandbox.bundle(json!({})).worker("hang").start_until_hanging();
    kill_process(parse_pid(&started.0.id().to_string()), Signal::HUP).unwrap();
    assert_eq!((started.0.wait().unwrap().code(), sandbox.survivors().len()), (Some(129), 0));
    has(&sandbox.read(&format!("{BUNDLE}/run-report.md")), "# Interrupted");
}

#[test]
fn the_machine_is_kept_awake_while_the_loop_runs() {
    let sandbox = Sandbox::new();
    for program in ["systemd-inhibit", "caffeinate"] {
        sandbox.write(
            &format!("../bin/{program}"),
            "#!/bin/sh\necho $$ >> $SCENE/pids; touch $SCENE/awake; exec sleep 120",
        );
    }
    sandbox.sh("chmod +x ../bin/systemd-inhibit ../bin/caffeinate");
    sandbox.bundle(json!({"agentTimeout": "30s", "maxIterations": 1}));
    sandbox
        .worker(&format!("until [ -e $SCENE/awake ]; do sleep 0.05; done; {FIX}"))
        .run_loop(&[])
        .exits(0);
    assert_eq!(sandbox.survivors(), [] as [String; 0]);
}
