//! Git's work and ours, cut short by a kill.

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

const TREE: &str = "../state/fleets/1/trees/a";

/// Has git killed in its next checkout, before it has written the tests.
fn cut_next_checkout_short(sandbox: &Sandbox) {
    sandbox.program("cut-short", r#"mkdir "$SCENE/cut" 2>/dev/null && kill -9 0; cat"#);
    sandbox.sh(
        "git config filter.cut.smudge cut-short; echo 'sum.txt filter=cut' > .git/info/attributes",
    );
}

/// Has the first git whose arguments end in `pattern` kill its caller, and then run `then`.
fn kill_us_at(sandbox: &Sandbox, pattern: &str, then: &str) {
    let git = std::fs::read_link(sandbox.bin.join("git")).unwrap();
    let (git, pattern) = (git.display(), pattern.replace(' ', "?"));
    sandbox.sh("rm ../bin/git");
    let script = format!(
        r#"real() {{ '{git}' "$@"; }}
        case "$*" in *{pattern}) if mkdir "$SCENE/cut" 2>/dev/null; then kill -9 $PPID; {then}; fi;; esac
        exec '{git}' "$@""#
    );
    sandbox.program("git", &script);
}

#[test]
fn a_loop_does_not_work_in_half_a_checkout() {
    let sandbox = Sandbox::new();
    cut_next_checkout_short(sandbox.bundle(json!({})).worker(FIX));
    sandbox.run_loop(&["--worktree"]).exits(1).says("git worktree failed");
    sandbox.run_loop(&["--worktree"]).exits(0);
    assert_eq!(sandbox.sh("git diff --name-status main loopwarden/loop-sum"), "M\tsum.txt\n");
}

#[test]
fn a_task_does_not_work_in_half_a_checkout() {
    let sandbox = Sandbox::new();
    sandbox.mission([task("a", &[])], json!({"stall_after": "10m"}));
    sandbox.script("terminal", "touch draft; git add draft; git commit -qm draft; spin");
    let fleet = in_background(&mut sandbox.loopwarden(&RUN_FLEET));
    wait_for("the agent", || sandbox.scene.join("hanging").exists());
    fleet.stop(Signal::TERM);

    sandbox.sh(&format!("rm -r {TREE}"));
    cut_next_checkout_short(&sandbox);
    sandbox.script("terminal", DO_TASK).mission([task("a", &[])], json!({}));
    sandbox.run(&RUN_FLEET).exits(0);
    assert!(sandbox.scene.join("cut").exists());
    assert_eq!(sandbox.sh("git diff --name-status main loopwarden/m"), "A\ta.txt\nA\tdraft\n");
    assert_eq!(sandbox.left_by_fleet(), "");
}

#[test]
fn a_kill_while_a_merged_tasks_files_are_deleted_leaves_nothing() {
    let sandbox = Sandbox::new();
    sandbox.write(".gitignore", "*.o\n").commit().mission([task("a", &[])], json!({}));
    sandbox.script("terminal", &format!("touch {{1..5000}}.o; {DO_TASK}"));
    let fleet = in_background(&mut sandbox.loopwarden(&RUN_FLEET));
    let is_whole = || {
        [".git", ".gitignore", "a.txt", "sum.txt", "tests"]
            .iter()
            .all(|name| sandbox.exists(&format!("{TREE}/{name}")))
    };
    wait_for("the work", is_whole);
    wait_for("the removal to begin", || !is_whole());
    fleet.stop(Signal::KILL);

    sandbox.run(&RUN_FLEET).exits(0);
    assert_eq!((sandbox.merged(), sandbox.left_by_fleet()), (vec!["a".into()], String::new()));
}

#[test]
fn a_kill_between_the_steps_of_clearing_away_leaves_nothing() {
    for step in ["worktree remove*/a", "update-ref -d*", "for-each-ref*delete*/a/"] {
        let sandbox = Sandbox::new();
        sandbox.script("terminal", DO_TASK).mission([task("a", &[])], json!({}));
        kill_us_at(&sandbox, step, "exit");
        assert_eq!(sandbox.run(&RUN_FLEET).code, None, "not killed at {step}");
        sandbox.run(&RUN_FLEET).exits(0);
        assert_eq!(sandbox.left_by_fleet(), "", "killed at {step}");
    }
}

#[test]
fn a_rerun_waits_for_the_git_that_outlived_the_kill() {
    let own_tree = ["run", BUNDLE, "--worktree"];
    for (args, step) in [
        (RUN_FLEET, "update-ref refs/heads/loopwarden/m*"),
        (RUN_FLEET, "worktree add*"),
        (RUN_FLEET, "commit --no-gpg-sign*"),
        (own_tree, "worktree add*"),
    ] {
        let sandbox = Sandbox::new();
        sandbox.bundle(json!({})).script("terminal", DO_TASK).worker(FIX);
        sandbox.mission([task("a", &[])], json!({}));
        // It is slow, and notes whether the rerun made or moved a work tree meanwhile.
        let slow = r#"before=$(real worktree list); sleep 2
            [ "$before" = "$(real worktree list)" ] || touch "$SCENE/overtaken""#;
        kill_us_at(&sandbox, step, slow);
        assert_eq!(sandbox.run(&args).code, None, "not killed at {step}");
        sandbox.run(&args).exits(0);
        wait_for("every process to end", || sandbox.processes().is_empty());
        assert!(!sandbox.scene.join("overtaken").exists(), "{args:?} killed at {step}");
    }
}
