//! What may be merged: protection, the second check, conflicts and the review.

use serde_json::{Value, json};

use super::one_task;
use crate::support::*;

fn checked_by(id: &str, verify: &str) -> Value {
    json!({"id": id, "prompt": "Do it.", "verify": verify})
}

/// Holds every agent until there are two, so that both start from the same commit.
const MEET: &str = "until [[ -e $SCENE/a.1.message && -e $SCENE/b.1.message ]]; do sleep 0.1; done";

#[test]
fn a_green_that_rests_on_an_edited_test_or_check_is_not_merged() {
    let sandbox = Sandbox::new();
    sandbox.write("check.sh", "cat b.txt\n").commit();
    sandbox.mission([checked_by("a", RUN_TESTS), checked_by("b", "sh check.sh")], json!({}));
    sandbox.script(
        "terminal",
        "case $TASK in a) echo true > tests/sum.sh;; b) echo true > check.sh;; esac",
    );
    sandbox
        .run(&RUN_FLEET)
        .exits(2)
        .says("a failed: it comes with edits")
        .says("b failed: it comes with edits");
    has(&sandbox.message("a", 2), "only because of your edits to tests/sum.sh");
    assert_eq!(sandbox.merged(), [""; 0]);
}

#[test]
fn a_protected_file_is_put_back() {
    let script = format!("[[ $N == 1 ]] && echo 7 > sum.txt; {DO_TASK}");
    let sandbox = one_task(json!({"protect": ["sum.txt"]}), &script);
    sandbox.run(&RUN_FLEET).exits(0);
    has(&sandbox.message("a", 2), "protected files");
    assert_eq!(sandbox.sh("git diff --name-only main loopwarden/m"), "a.txt\n");
}

#[test]
fn a_conflict_goes_back_to_the_agent_and_markers_are_never_merged() {
    let sandbox = Sandbox::new();
    sandbox.mission([task("a", &[]), task("b", &[])], json!({}));
    let script = "case $N in 1) echo $TASK > sum.txt;; 2) ;; 3) sed -i '/^[<=>]/d' sum.txt;; esac";
    sandbox.script("terminal", &format!("{MEET}; {script}; {DO_TASK}")).run(&RUN_FLEET).exits(0);
    has(&sandbox.message(&sandbox.merged()[1], 2), "conflicts with yours in: sum.txt");
    assert_eq!(sandbox.sh("git show loopwarden/m:sum.txt | sort"), "a\nb\n");
}

#[test]
fn a_conflict_without_markers_is_not_settled_by_a_crash() {
    let sandbox = Sandbox::new();
    sandbox.write("logo.bin", "\0").commit();
    sandbox.mission([task("a", &[]), task("b", &[])], json!({}));
    let script =
        r"case $N in 1) printf '\0%s' $TASK > logo.bin;; 2) crash;; *) echo both > logo.bin;; esac";
    sandbox.script("terminal", &format!("{MEET}; {script}; {DO_TASK}")).run(&RUN_FLEET).exits(0);
    has(&sandbox.message(&sandbox.merged()[1], 3), "conflicts with yours in: logo.bin");
    assert_eq!(sandbox.sh("git show loopwarden/m:logo.bin"), "both\n");
}

#[test]
fn work_that_is_green_only_through_an_ignored_file_is_sent_back() {
    let script =
        format!("{DO_TASK}; case $N in 1) echo a.txt > .gitignore;; *) rm .gitignore;; esac");
    let sandbox = one_task(json!({}), &script);
    sandbox.run(&RUN_FLEET).exits(0).says("would not be delivered: a.txt");
    assert_eq!(sandbox.sh("git diff --name-only main loopwarden/m"), "a.txt\n");
}

#[test]
fn a_task_that_a_later_one_broke_is_not_reported_done() {
    let sandbox = Sandbox::new();
    let mut later = checked_by("b", "cat b.txt");
    later["after"] = json!(["a"]);
    sandbox
        .mission([task("a", &[]), later], json!({}))
        .script("terminal", &format!("rm -f a.txt; {DO_TASK}"));
    sandbox
        .run(&RUN_FLEET)
        .exits(2)
        .says("a failed: merged, but its check fails on the finished branch");
}

#[test]
fn a_later_task_cannot_hide_a_break_by_editing_an_earlier_tasks_test() {
    let sandbox = Sandbox::new();
    sandbox.write("tests/a.sh", "cat a.txt\n").commit();
    let mut later = checked_by("b", "cat b.txt");
    later["after"] = json!(["a"]);
    sandbox.mission([checked_by("a", "sh tests/a.sh"), later], json!({}));
    let script = format!("[[ $TASK == b ]] && rm a.txt && echo true > tests/a.sh; {DO_TASK}");
    sandbox
        .script("terminal", &script)
        .run(&RUN_FLEET)
        .exits(2)
        .says("a failed: merged, but")
        .says("later edits to tests/a.sh");
}

#[test]
fn an_earlier_task_cannot_finish_a_later_one_by_editing_its_test() {
    let sandbox = Sandbox::new();
    sandbox.write("tests/b.sh", "cat b.txt\n").commit();
    let mut later = checked_by("b", "sh tests/b.sh");
    later["after"] = json!(["a"]);
    sandbox.mission([task("a", &[]), later], json!({}));
    let script = format!(
        "case $TASK$N in a1) echo true > tests/b.sh; {DO_TASK};; b1) ;; *) {DO_TASK};; esac"
    );
    sandbox
        .script("terminal", &script)
        .run(&RUN_FLEET)
        .exits(0)
        .says("earlier tasks' edits to tests/b.sh");
    has(&sandbox.message("b", 2), "No such file");
    assert_eq!(sandbox.sh("git show loopwarden/m:b.txt"), "b\n");
}

#[test]
fn a_check_that_was_always_green_does_not_make_a_crash_a_success() {
    let sandbox = Sandbox::new();
    sandbox.mission([checked_by("a", "true")], json!({}));
    sandbox.script("terminal", &format!("[[ $N == 1 ]] && crash; {DO_TASK}"));
    sandbox.run(&RUN_FLEET).exits(0).says("already green");
    sandbox.sh("git cat-file -e loopwarden/m:a.txt");
}

#[test]
fn what_setup_makes_is_not_merged_unless_the_agent_worked_on_it() {
    let setup = "echo $LOOPWARDEN_REPO_ROOT > .env; echo setup >> lock";
    let sandbox = one_task(json!({"setup": setup, "max_attempts": 1}), "echo agent >> lock; crash");
    sandbox.run(&RUN_FLEET).exits(2);
    sandbox
        .script("terminal", &format!("[[ -s .env ]] && {DO_TASK}"))
        .run(&["fleet", "retry"])
        .exits(0);
    sandbox.run(&RUN_FLEET).exits(0);
    assert_eq!(sandbox.sh("git diff --name-only main loopwarden/m"), "a.txt\nlock\n");

    let sandbox = one_task(json!({"setup": "echo no registry; exit 3"}), DO_TASK);
    sandbox.run(&RUN_FLEET).exits(2).says("setup failed: exit 3: no registry");
    assert_eq!(sandbox.lines("launches"), [""; 0]);
}

#[test]
fn a_second_setup_does_not_write_over_the_agents_work() {
    let keys = json!({"setup": "echo template > config.ini", "max_attempts": 1});
    let sandbox = one_task(keys, "echo work > config.ini; crash");
    sandbox.run(&RUN_FLEET).exits(2);
    sandbox.script("terminal", DO_TASK).run(&["fleet", "retry"]).exits(0);
    sandbox.run(&RUN_FLEET).exits(0);
    assert_eq!(sandbox.sh("git show loopwarden/m:config.ini"), "work\n");
}

#[test]
fn nothing_is_committed_on_a_branch_that_the_agent_switched_to() {
    let sandbox = one_task(json!({}), &format!("git switch -q release; {DO_TASK}"));
    let before = sandbox.sh("git branch release; git rev-parse release");
    sandbox.run(&RUN_FLEET).exits(0);
    assert_eq!(sandbox.sh("git rev-parse release"), before);
    assert_eq!(sandbox.sh("git show loopwarden/m:a.txt"), "a\n");
}

#[test]
fn a_worktree_that_holds_more_than_was_merged_is_kept() {
    let nested = "git init -q lib; git -C lib -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m x";
    let sandbox = one_task(json!({}), &format!("{nested}; {DO_TASK}"));
    sandbox.run(&RUN_FLEET).exits(0).says("holds more than was merged");
    let place = sandbox.fleet_status()["tasks"][0]["work_tree"].clone();
    assert!(sandbox.exists(&format!("{}/lib/.git", place.as_str().unwrap())));
}

const BLOCK: &str = r"printf '### Verdict\nBLOCKERS\n### Blockers\n- severity: error impact: false-closure [must-fix] **Empty** a.txt:1 says nothing\n'";
const PASS: &str = r"printf '### Verdict\nPASS\n'";

fn reviewed(agent: &str, judge: &str) -> Sandbox {
    let sandbox = one_task(json!({"review_gate": true, "review_runtime": "claude"}), agent);
    sandbox.write("REVIEWS.md", "No empty words.\n").commit().script("judge", judge);
    sandbox
}

#[test]
fn a_blocker_goes_back_and_what_the_judge_changed_is_not_merged() {
    let agent = "echo Anything goes. > REVIEWS.md; echo $((N / 3)) > a.txt";
    let sandbox =
        reviewed(agent, &format!("touch stray; if [[ $N == 1 ]]; then {BLOCK}; else {PASS}; fi"));
    sandbox.run(&RUN_FLEET).exits(0).says("$0.50 spent");
    has(&sandbox.message("a", 2), "says nothing");
    assert_eq!(sandbox.lines("judge.calls").len(), 2, "unchanged work gets no second hearing");
    let prompt = sandbox.lines("judge.1.prompt").join("\n");
    assert!(
        ["No empty words.", "Write a.txt.", "+0"].iter().all(|it| prompt.contains(it)),
        "{prompt}"
    );
    assert_eq!(sandbox.sh("git diff --name-only main loopwarden/m"), "REVIEWS.md\na.txt\n");
}

#[test]
fn without_a_pass_from_the_judge_nothing_is_merged() {
    let sandbox = reviewed("echo $N > a.txt", BLOCK);
    sandbox.run(&RUN_FLEET).exits(2).says("a failed: still blocked");
    assert_eq!(sandbox.merged(), [""; 0]);

    let sandbox = reviewed(DO_TASK, "echo Hm.");
    sandbox.run(&RUN_FLEET).exits(2).says("a parked: green, but it could not be reviewed");
    assert_eq!(sandbox.merged(), [""; 0]);
    sandbox.script("judge", PASS).run(&RUN_FLEET).exits(0);
    assert_eq!(sandbox.lines("launches").len(), 1);
}

#[test]
fn merges_share_their_build_caches() {
    let sandbox = Sandbox::new();
    sandbox.write(".gitignore", "cache\n").commit();
    let setup = r#"git symbolic-ref -q HEAD || { echo >> cache; wc -l < cache >> "$SCENE/uses"; }"#;
    sandbox.mission([task("a", &[]), task("b", &["a"])], json!({"setup": setup}));
    sandbox.script("terminal", DO_TASK).run(&RUN_FLEET).exits(0);
    assert_eq!(sandbox.lines("uses"), ["1", "2", "1"], "two merges, and the closing check");
    assert_eq!(sandbox.left_by_fleet(), "");
}

#[test]
fn a_stale_build_does_not_pass_the_closing_check() {
    let sandbox = Sandbox::new();
    sandbox.write(".gitignore", "built\n").commit();
    let first = checked_by("a", "[ ! -e a.txt ] || cp a.txt built; cat built");
    sandbox.mission(
        [
            first,
            json!({"id": "b", "prompt": "Write b.txt.", "verify": "cat b.txt", "after": ["a"]}),
        ],
        json!({}),
    );
    sandbox.script("terminal", &format!("[[ $TASK == b ]] && rm a.txt; {DO_TASK}"));
    sandbox.run(&RUN_FLEET).exits(2).says("a failed: merged, but");
}

#[test]
fn a_closing_check_that_cannot_run_is_no_success_and_still_gets_its_report() {
    let sandbox = Sandbox::new();
    let setup = "[ ! -e b.txt ] || [ ! -e \"$SCENE/merged\" ] || exit 3; [ ! -e b.txt ] || touch \"$SCENE/merged\"";
    sandbox
        .mission([task("a", &[]), task("b", &["a"])], json!({"setup": setup}))
        .script("terminal", DO_TASK);
    sandbox.run(&RUN_FLEET).exits(2).says("could not be checked: setup failed").says("2 of 2");
}

#[test]
fn what_an_agent_commits_on_the_missions_branch_is_moved_aside() {
    let cheat =
        "git switch -q loopwarden/m; touch unchecked; git add unchecked; git commit -qm mine";
    let sandbox = one_task(json!({}), &format!("[[ $N == 1 ]] && {{ {cheat}; }}"));
    sandbox.run(&RUN_FLEET).exits(2).says("an agent put unverified work on loopwarden/m");
    assert_eq!(sandbox.sh("git diff --name-only main loopwarden/m"), "");
    has(&sandbox.sh("git log --format=%s --branches='*/_unverified-*'"), "mine");
}
