//! Work trees whose making or removal was cut short.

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
        sandbox.sh("mv ../bin/git ../bin/real-git");
        let pattern = step.replace(' ', "?");
        sandbox.program(
            "git",
            &format!(
                r#"case "$*" in *{pattern}) mkdir "$SCENE/cut" && kill -9 $PPID && exit;; esac
                exec "$(readlink "$HOME/bin/real-git")" "$@""#
            ),
        );
        assert_eq!(sandbox.run(&RUN_FLEET).code, None, "not killed at {step}");
        sandbox.run(&RUN_FLEET).exits(0);
        assert_eq!(sandbox.left_by_fleet(), "", "killed at {step}");
    }
}
