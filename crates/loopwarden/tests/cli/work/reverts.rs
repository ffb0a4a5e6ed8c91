//! A task whose commit has been undone is not done.

use super::github::{GitHub, issue, written};
use super::*;

#[test]
fn a_reverted_task_closes_no_issue_and_is_redone_only_on_request() {
    let sandbox = project("", DO);
    let github = GitHub::start(&sandbox);
    github.state().issues = vec![issue(1, "One", "", true)];
    let run = || {
        let words = ["work", "github:todo", "--verify", RUN_TESTS, "--pr", "--ci-timeout", "0s"];
        Ran::of(github.point(&mut sandbox.loopwarden(&words)))
    };
    let revert = || {
        sandbox.sh("git switch -q loopwarden/todo; git revert --no-edit HEAD; git push -q origin HEAD; git switch -q main")
    };
    run().exits(0);
    (0..2).for_each(|_| drop(revert()));
    run().exits(0);
    revert();
    run().exits(2).says("its commit was reverted").says("fleet retry 1");
    assert!(!github.body().contains("Closes") && sandbox.lines("tried") == ["1"]);

    sandbox.run(&["fleet", "retry", "1", "--name", "todo"]).exits(0);
    (0..2).for_each(|_| drop(run().exits(0)));
    assert!(github.body().contains("Closes #1") && sandbox.lines("tried") == ["1", "1"]);
}

#[test]
fn merged_work_that_was_reverted_is_not_passed_over() {
    let sandbox = project("", DO);
    sandbox.write(".gitignore", "TODO.md\n").sh("git rm -q TODO.md");
    report(&mut work(sandbox.commit().write("TODO.md", "- [ ] A\n- [ ] B\n"), &[]), 0);
    sandbox.sh("git merge -q loopwarden/todo; git revert --no-edit HEAD");
    report(&mut work(&sandbox, &[]), 0);
    assert_eq!(sandbox.lines("tried"), ["a", "b", "b"]);
}

#[test]
fn a_revert_is_known_after_a_rebase_and_so_is_its_own_revert() {
    let sandbox =
        project("- [ ] A\n- [ ] B\n", &format!("{DO}; printf '\\0' > $LOOPWARDEN_TASK.bin"));
    report(&mut work(&sandbox, &[]), 0);
    let after = |script: &str, code| {
        sandbox.sh(&format!("git switch -q loopwarden/todo; {script}; git switch -q main"));
        statuses(&report(&mut work(&sandbox, &[]), code)).join(" ")
    };
    sandbox.write("other", "").commit();
    assert_eq!(after("git revert --no-edit HEAD; git rebase -q main", 2), "done failed");
    assert_eq!(after("git revert -n HEAD; git commit -qm Back", 0), "done done");
    assert_eq!(
        after("git mv a.txt moved.txt; git mv a.bin moved.bin; git commit -qm Move", 0),
        "done done"
    );
    assert_eq!(sandbox.lines("tried"), ["a", "b"]);
}

#[test]
fn a_task_that_a_review_round_undoes_is_open_in_the_list_and_not_done() {
    let worker =
        format!("case $LOOPWARDEN_TASK in review-*) git revert --no-edit HEAD ;; *) {DO} ;; esac");
    let sandbox = project("- [ ] A\n- [ ] B\n", &worker);
    let (github, flags) = (GitHub::start(&sandbox), ["--ci-timeout", "0s"]);
    delivery::deliver(&sandbox, &github, &flags, 0);
    github.state().comments = vec![("issues/7/comments", written(1, "Please revert B", true))];
    assert_eq!(statuses(&delivery::deliver(&sandbox, &github, &flags, 2)), ["done", "failed"]);
    has(&github.body(), "its commit was reverted");
    assert_eq!(sandbox.sh("git show loopwarden/todo:TODO.md"), "- [x] A\n- [ ] B\n");
}

#[test]
fn a_task_of_the_list_may_take_away_what_another_made() {
    let sandbox = project("- [ ] A\n- [ ] B\n", &format!("[ $N = 1 ] && {DO} || rm a.txt"));
    (0..2).for_each(|_| drop(report(&mut work(&sandbox, &[]), 0)));
    assert_eq!(subjects(&sandbox), ["A", "B"]);
}

#[test]
fn a_night_whose_merge_was_reverted_is_not_passed_over() {
    let sandbox = project("", DO);
    sandbox.write(".gitignore", "TODO.md\n").sh("git rm -q TODO.md");
    report(&mut work(sandbox.commit().write("TODO.md", "- [ ] A\n"), &[]), 0);
    sandbox.sh("git merge -q --no-ff --no-edit loopwarden/todo; git revert -m1 --no-edit HEAD");
    assert_eq!(statuses(&report(&mut work(&sandbox, &[]), 0)), ["done"]);
    assert_eq!(sandbox.lines("tried"), ["a", "a"]);
}

#[test]
fn merged_work_that_has_moved_is_passed_over() {
    let sandbox = project("", DO);
    sandbox.write(".gitignore", "TODO.md\n").sh("git rm -q TODO.md");
    report(&mut work(sandbox.commit().write("TODO.md", "- [ ] A\n"), &[]), 0);
    sandbox.sh("git merge -q loopwarden/todo; git mv a.txt moved.txt; git commit -qm Move");
    report(&mut work(&sandbox, &[]), 0);
    assert_eq!(sandbox.lines("tried"), ["a"]);
}

#[test]
fn a_task_that_was_reverted_before_a_squash_is_not_passed_over() {
    let sandbox = project("", DO);
    sandbox.write(".gitignore", "TODO.md\n").sh("git rm -q TODO.md");
    report(&mut work(sandbox.commit().write("TODO.md", "- [ ] A\n- [ ] B\n"), &[]), 0);
    sandbox.sh("git switch -q loopwarden/todo; git revert --no-edit HEAD; git switch -q main");
    report(&mut work(&sandbox, &[]), 2);
    sandbox.sh("git merge -q --squash loopwarden/todo; git commit -qm Night");
    report(&mut work(&sandbox, &[]), 0);
    assert_eq!(sandbox.lines("tried"), ["a", "b", "b"]);
}
