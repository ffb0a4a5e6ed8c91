//! Progress, measured from what a wake changed.

use super::*;

const LONG_AGO: &str =
    "GIT_AUTHOR_DATE=2020-01-01T00:00:00Z GIT_COMMITTER_DATE=2020-01-01T00:00:00Z";

/// The commits and changed files of a wake that runs `script` after `before`.
fn effects(before: &str, script: &str) -> Value {
    let sandbox = Sandbox::new();
    sandbox.config("[jobs.j]\njournal = 'NOTES.md'\nnot_progress = ['logs/']").sh(before);
    sandbox.wake(&[], &format!("set -e; {script}")).exits(0);
    sandbox.last_run(&["commits", "files_changed"])
}

#[test]
fn real_changes_count_wherever_they_end_up() {
    for (before, script, expected) in [
        (":", "echo 1 > sum.txt; git commit -qam a; echo 2 > 'new file'", [1, 2]),
        ("echo 1 > sum.txt", "echo 2 > sum.txt", [0, 1]),
        ("echo 1 > sum.txt", "git checkout -q sum.txt", [0, 1]),
        (":", "rm tests/sum.sh", [0, 1]),
        (":", "git switch -qc pr; echo 1 > sum.txt; git commit -qam a; git switch -q main", [1, 1]),
        (":", "echo 1 > sum.txt; git commit -qa --amend --no-edit", [1, 1]),
        (
            "rm -rf .git; git init -q",
            "git add sum.txt; git -c user.name=t -c user.email=t@example.com commit -qm a",
            [1, 1],
        ),
    ] {
        assert_eq!(effects(before, script), json!(expected), "{script}");
    }
}

#[test]
fn busywork_does_not_count() {
    let upstream = format!(
        "git switch -qc up; echo 1 > sum.txt; {LONG_AGO} git commit -qam old; git switch -q main"
    );
    for (before, script) in [
        (":", "git commit -q --allow-empty -m busy"),
        (":", "git commit -q --amend -m reworded"),
        ("echo 1 > sum.txt; echo 1 > new", "echo 1 > sum.txt; touch new tests/sum.sh; git add new"),
        (":", "date >> NOTES.md; git add NOTES.md; git commit -qm notes; date >> NOTES.md"),
        (":", "mkdir -p logs/a; date > logs/a/wake.log"),
        (&upstream, "git merge -q up"),
    ] {
        assert_eq!(effects(before, script), json!([0, 0]), "{script}");
    }
}

#[test]
fn our_own_redirected_output_is_no_progress() {
    let sandbox = Sandbox::new();
    let log = std::fs::File::create(sandbox.repo.join("wake.log")).unwrap();
    sandbox.wrapping(&[], "echo nothing to do").stdout(log).status().unwrap();
    assert_eq!(sandbox.last_run(&["files_changed"]), json!([0]));
}

#[test]
fn outside_a_repository_progress_is_unmeasured_and_says_so() {
    let sandbox = Sandbox::new();
    sandbox.config(HOURLY).sh("rm -rf .git");
    assert_eq!(sandbox.wake(&[], "echo hi").exits(0).stderr, "");
    assert_eq!(sandbox.last_run(&["commits", "files_changed"]), json!([null, null]));
    sandbox.run(&["check"]).exits(0).says("progress not judged: it runs outside a git repository");
}

#[test]
fn a_shrinking_queue_is_progress_and_a_broken_queue_command_is_no_empty_queue() {
    let sandbox = Sandbox::new();
    sandbox.config(&format!(
        "{HOURLY}no_progress_after = 1\nqueue_command = 'cat $SCENE/queue | wc -l'"
    ));
    sandbox.wake(&[], "echo idle").says("queue's depth is unknown");
    assert_eq!(sandbox.findings(&[]), ["no_progress"]);
    sandbox.sh("seq 2 > $SCENE/queue");
    for script in [
        "echo 1 > $SCENE/queue; echo closed one",
        ": > $SCENE/queue; echo and another",
        "echo idle",
    ] {
        sandbox.wake(&[], script);
        assert_eq!(sandbox.findings(&[]), [""; 0], "{script}");
    }
}

#[test]
fn commits_unpushed_for_a_day_are_a_nudge_until_someone_pushes() {
    let sandbox = Sandbox::new();
    sandbox
        .config("[jobs.j]\nevery = '7d'")
        .sh("git init -q --bare $SCENE/far; git remote add origin $SCENE/far");
    sandbox.wake(&[], WORK);
    assert_eq!(sandbox.findings(&["--now", &hours_later(23)]), [""; 0]);
    assert_eq!(sandbox.findings(&["--now", &hours_later(25)]), ["unpushed"]);
    sandbox.sh("git push -q origin main");
    assert_eq!(sandbox.findings(&["--now", &hours_later(25)]), [""; 0]);
}

#[test]
fn a_commit_with_no_wake_behind_it_is_pointed_out() {
    let sandbox = Sandbox::new();
    sandbox.config(HOURLY).wake(&[], WORK);
    assert_eq!(sandbox.findings(&["--now", &hours_later(3)]), ["missed"]);
    sandbox.sh(WORK);
    assert_eq!(
        sandbox.findings(&["--now", &hours_later(3)]),
        ["missed", "progress_without_heartbeat"]
    );
}

#[test]
fn a_declared_next_start_belongs_to_the_wake_that_wrote_it() {
    let sandbox = Sandbox::new();
    sandbox.wake(&["--every", "1h"], "echo 12h | tee $LOOPWARDEN_NEXT_START_FILE");
    assert_eq!(sandbox.findings(&["--now", &hours_later(12)]), [""; 0]);
    assert_eq!(sandbox.findings(&["--now", &hours_later(14)]), ["missed"]);
    sandbox.wake(&["--every", "1h"], WORK);
    assert_eq!(sandbox.findings(&["--now", &hours_later(3)]), ["missed"]);
}

#[test]
fn an_error_behind_exit_zero_is_a_failure_unless_work_was_done() {
    let sandbox = Sandbox::new();
    sandbox.config(HOURLY);
    for script in ["no-such-agent || true", "echo 'API Error: Connection error.'"] {
        sandbox.wake(&[], script).exits(0);
        assert_eq!(sandbox.findings(&[]), ["failed"], "{script}");
    }
    sandbox.wake(&[], &format!("{WORK}; echo 'error: an optional step'"));
    assert_eq!(sandbox.findings(&[]), [""; 0]);
}

#[test]
fn a_repository_without_commits_and_a_detached_head_are_measured() {
    assert_eq!(effects("rm -rf .git; git init -q", "echo 1 > new"), json!([0, 1]));
    let commit = "echo 1 > sum.txt; git commit -qam a";
    assert_eq!(effects("git switch -q --detach", commit), json!([1, 1]));
}

#[test]
fn a_remote_is_found_in_an_included_file() {
    let sandbox = Sandbox::new();
    sandbox
        .config("[jobs.j]\nevery = '7d'")
        .sh("git config -f .git/more remote.origin.url $SCENE/far; git config include.path more");
    sandbox.wake(&[], WORK);
    assert_eq!(sandbox.findings(&["--now", &hours_later(25)]), ["unpushed"]);
}

#[test]
fn a_commit_that_is_left_only_on_the_remote_is_progress_once() {
    let sandbox = Sandbox::new();
    sandbox.sh(
        "git init -q --bare $SCENE/far; git remote add origin $SCENE/far; git push -q origin main",
    );
    sandbox.wake(
        &[],
        &format!(
            "git switch -qc f; {WORK}; git push -q origin f; git switch -q main; git branch -D f"
        ),
    );
    // Git dates a push to the second.
    let pushed = clock::now().as_second();
    wait_for("the next second", || clock::now().as_second() > pushed);
    sandbox.wake(&[], "echo Nothing to do.");
    assert_eq!(sandbox.history(&["commits"]), json!([[1], [0]]));
}
