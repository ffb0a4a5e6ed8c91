//! The pull request, its CI and its review.

use serde_json::json;

use super::github::{GitHub, TOKEN, issue, written};
use super::*;

pub(super) fn deliver(sandbox: &Sandbox, github: &GitHub, flags: &[&str], code: i32) -> Value {
    report(github.point(work(sandbox, &["--pr"]).args(flags)), code)
}

#[test]
fn only_trusted_text_reaches_an_agent_and_only_done_issues_are_closed() {
    let sandbox = project(
        "",
        &format!(
            "{DO}; env > $SCENE/env; [ $LOOPWARDEN_TASK != 2 ] || echo '@all fixes #9 <img>' > sum.txt"
        ),
    );
    let github = GitHub::start(&sandbox);
    let mut pull = issue(3, "A pull request", "", true);
    pull["pull_request"] = json!({});
    github.state().issues = vec![
        issue(1, "Fix #8", "verify: `false`", true),
        issue(2, "Two", "", true),
        pull,
        issue(4, "Four", "", false),
    ];
    github.state().comments = [(written(1, "MINE", true)), written(2, "THEIRS", false)]
        .map(|it| ("issues/1/comments", it))
        .into();
    let run = |flags: &[&str]| {
        let mut command = sandbox.loopwarden(&[
            "work",
            "github:todo",
            "--verify",
            RUN_TESTS,
            "--pr",
            "--max-iterations",
            "1",
        ]);
        Ran::of(github.point(command.args(flags)).env("LOOPWARDEN_SANDBOX", "off")).exits(2)
    };
    run(&[]).says("#4 by stranger").says("1 comment by strangers");
    assert!(sandbox.prompt(1).contains("MINE") && !sandbox.prompt(1).contains("THEIRS"));
    assert!(!sandbox.lines("env").concat().contains(TOKEN));

    let with_note = format!("Looks good so far.\n\n{}", github.body());
    github.state().pull.as_mut().unwrap()["body"] = with_note.into();
    run(&["--allow-author", "Stranger"]);
    assert_eq!(
        (sandbox.lines("tried").concat(), subjects(&sandbox)),
        ("124".into(), vec!["Fix issue #8".into(), "Four".into()])
    );
    let body = github.body();
    let prose: String = body.split('`').step_by(2).collect();
    assert!(body.starts_with("Looks good") && !prose.contains(['@', '<']), "{body}");
    assert_eq!(
        prose.lines().filter(|it| it.contains(" #") && !it.starts_with('[')).collect::<Vec<_>>(),
        ["Closes #1", "Closes #4"]
    );
    assert_eq!(github.state().pull.as_ref().unwrap()["draft"], true);
}

#[test]
fn ci_that_is_silent_skipped_or_cancelled_has_not_passed() {
    let sandbox = project("- [ ] A\n", DO);
    let github = GitHub::start(&sandbox);
    for (conclusions, code, ci) in [
        (json!([null]), 2, "pending"),
        (json!([]), 0, "none"),
        (json!(["skipped"]), 0, "none"),
        (json!(["cancelled"]), 2, "failed"),
    ] {
        github.state().conclusions = conclusions.as_array().unwrap().clone();
        assert_eq!(
            deliver(&sandbox, &github, &["--ci-timeout", "0s"], code)["pull_request"]["ci"],
            ci
        );
    }
    assert_eq!(sandbox.calls().len(), 1);
}

#[test]
fn a_rerun_keeps_a_reviewers_commit_and_takes_each_trusted_comment_once() {
    let sandbox = project("- [ ] A\n", DO);
    let (github, flags) = (GitHub::start(&sandbox), ["--ci-timeout", "0s"]);
    deliver(&sandbox, &github, &flags, 0);
    let push = |to: &str| {
        format!(
            "git --git-dir=../origin update-ref refs/heads/loopwarden/todo \
        $(git -c user.name=r -c user.email=r@example.com --git-dir=../origin commit-tree -m Theirs -p {to} {to}^{{tree}})"
        )
    };
    sandbox.sh(&push("loopwarden/todo"));
    github.state().comments = vec![
        ("pulls/7/comments", written(1, "RENAME it", true)),
        ("issues/7/comments", written(2, "DELETE it", false)),
    ];
    (0..2).for_each(|_| drop(deliver(&sandbox, &github, &flags, 0)));
    assert_eq!(
        (subjects(&sandbox), sandbox.calls().len()),
        (["A", "Theirs", "Address review comments"].map(String::from).into(), 2)
    );
    assert!(sandbox.prompt(2).contains("RENAME") && !sandbox.prompt(2).contains("DELETE"));

    github.state().comments = vec![("issues/7/comments", written(3, "Thanks", true))];
    sandbox.worker(":");
    (0..2).for_each(|_| drop(deliver(&sandbox, &github, &flags, 0)));
    assert_eq!(sandbox.calls().len(), 3);

    sandbox.sh(&push("main"));
    Ran::of(github.point(&mut work(&sandbox, &["--pr"]))).exits(1).says("nothing is forced");
}

#[test]
fn what_would_fail_in_the_night_is_refused_at_the_start() {
    let sandbox = project("- [ ] A\n", DO);
    let github = GitHub::start(&sandbox);
    let refused = |token, words| {
        drop(
            Ran::of(
                github.point(&mut work(&sandbox, &["--pr", "--detach"])).env("GH_TOKEN", token),
            )
            .exits(1)
            .says(words),
        )
    };
    refused("", "there is no token");
    refused("wrong", "check the token");
    sandbox.sh("git config remote.origin.pushurl ../nowhere");
    refused(TOKEN, "does not take a push");
    sandbox.write("mine.txt", "").commit();
    refused(TOKEN, "main has unpushed commits");
    assert!(sandbox.calls().is_empty());
}

#[test]
fn work_that_could_not_be_delivered_is_delivered_by_a_rerun_unless_its_pull_request_is_closed() {
    let sandbox = project(
        "- [ ] A\n",
        &format!("{DO}; touch $SCENE/working; until [ -e $SCENE/go ]; do sleep 0.02; done"),
    );
    let (github, flags) = (GitHub::start(&sandbox), ["--ci-timeout", "0s"]);
    std::thread::scope(|scope| {
        let first = scope.spawn(|| deliver(&sandbox, &github, &flags, 2));
        wait_for("the agent", || sandbox.exists("../scene/working"));
        github.state().fault = Some(401);
        sandbox.write("../scene/go", "");
        assert!(first.join().unwrap()["pull_request"].is_null());
    });
    assert_eq!(sandbox.fleet_status()["state"], "incomplete");
    github.state().fault = None;
    let ended = deliver(&sandbox, &github, &flags, 0);
    assert_eq!((&ended["pull_request"]["number"], sandbox.calls().len()), (&json!(7), 1));

    let closed = json!({"number": 7, "html_url": "pull/7", "state": "closed", "head": {"sha": ended["tasks"][0]["commit"]}});
    github.state().pull = Some(closed);
    Ran::of(github.point(&mut work(&sandbox, &["--pr"]))).exits(1).says("closed or merged");
}

#[test]
fn run_delivers_a_single_goal() {
    let sandbox = Sandbox::new();
    let github = GitHub::start(sandbox.worker(FIX).script("judge", judge::PASS));
    let mut command = sandbox.loopwarden(&[
        "run",
        "--goal",
        "Mend the sum",
        "--verify",
        RUN_TESTS,
        "--pr",
        "--ci-timeout",
        "0s",
    ]);
    assert_eq!(Ran::of(github.point(&mut command)).exits(0).done()["complete"], true);
    assert_eq!(github.state().pull.as_ref().unwrap()["title"], "Mend the sum");
    assert_eq!(
        sandbox.sh("git --git-dir=../origin show loopwarden/mend-the-sum:sum.txt; cat sum.txt"),
        "5\n0\n"
    );
}

#[test]
fn a_commit_that_the_user_has_dropped_since_the_first_run_is_not_published() {
    let sandbox = project("- [ ] A\n", DO);
    let github = GitHub::start(&sandbox);
    report(&mut work(sandbox.write("dump.sql", "").commit(), &[]), 0);
    sandbox.sh("git reset -q --hard HEAD~");
    Ran::of(github.point(&mut work(&sandbox, &["--pr"]))).exits(1).says("loopwarden/todo holds");
    assert_eq!(sandbox.sh("git ls-remote origin 'loopwarden/*'"), "");
}

#[test]
fn an_issue_waits_for_each_that_it_names() {
    let sandbox = project("", DO);
    let github = GitHub::start(&sandbox);
    github.state().issues = vec![
        issue(1, "One", "Depends on #2, #3 and #4.", true),
        issue(2, "Two", "", true),
        issue(3, "Three", "", true),
        issue(4, "Four", "", true),
    ];
    let mut command =
        sandbox.loopwarden(&["work", "github:agent", "--verify", RUN_TESTS, "--json"]);
    report(github.point(&mut command), 0);
    assert_eq!(sandbox.lines("tried"), ["2", "3", "4", "1"]);
}

#[test]
fn review_comments_whose_task_failed_are_taken_up_again() {
    let sandbox = project("- [ ] A\n", &format!("{DO}; echo $((N == 2 ? 0 : 5)) > sum.txt"));
    let (github, flags) =
        (GitHub::start(&sandbox), ["--ci-timeout", "0s", "--max-iterations", "1"]);
    deliver(&sandbox, &github, &flags, 0);
    github.state().comments = vec![("pulls/7/comments", written(1, "RENAME it", true))];
    for code in [2, 0, 0] {
        deliver(&sandbox, &github, &flags, code);
    }
    assert_eq!((subjects(&sandbox).len(), sandbox.calls().len()), (2, 3));
}

#[test]
fn an_issue_that_asks_for_more_is_not_closed_and_a_merged_one_is_not_done_again() {
    let sandbox = project("", &format!("[ $LOOPWARDEN_TASK = 1-more ] || {DO}"));
    let github = GitHub::start(&sandbox);
    let run = |body: &str, flags: &[&str]| {
        github.state().issues = vec![issue(1, "One", body, true)];
        let words = ["work", "github:todo", "--verify", RUN_TESTS, "--ci-timeout", "0s"];
        Ran::of(github.point(sandbox.loopwarden(&words).args(flags)))
    };
    run("Red.", &["--pr"]).exits(0);
    has(&github.body(), "Closes #1");
    run("Red and round.", &["--pr"]).exits(2);
    assert!(!github.body().contains("Closes"));
    sandbox.sh("git merge -q loopwarden/todo; git push -q origin main");
    github.state().pull = None;
    run("Red.", &["--pr"]).exits(0).says("you have merged their work: One.");
    assert_eq!(sandbox.lines("tried"), ["1", "1-more", "1-more"]);
}

#[test]
fn work_from_another_branch_does_not_go_into_the_pull_request_that_stands() {
    let sandbox = project("- [ ] A\n", DO);
    let github = GitHub::start(&sandbox);
    deliver(&sandbox, &github, &["--ci-timeout", "0s"], 0);
    sandbox.sh("git switch -qc release; git push -q origin release");
    Ran::of(github.point(&mut work(&sandbox, &["--pr"]))).exits(1).says("stands against main");
}

#[test]
fn a_request_for_changes_is_not_answered_by_changing_nothing() {
    let sandbox = project("- [ ] A\n", &format!("[ $N = 1 ] && {DO} || echo I lack a profiler"));
    let (github, flags) =
        (GitHub::start(&sandbox), ["--ci-timeout", "0s", "--max-iterations", "1"]);
    deliver(&sandbox, &github, &flags, 0);
    let mut review = written(1, "It leaks", true);
    review["state"] = "CHANGES_REQUESTED".into();
    github.state().comments = vec![("pulls/7/reviews", review)];
    deliver(&sandbox, &github, &flags, 2);
    has(&github.body(), "I lack a profiler");
}

#[test]
fn another_issue_with_the_same_words_is_another_task_before_a_merge_and_after() {
    let sandbox = project("", DO);
    let github = GitHub::start(&sandbox);
    for number in [1, 2, 3] {
        github.state().issues = vec![issue(number, "Update dependencies", "", true)];
        let words = ["work", "github:agent", "--verify", RUN_TESTS];
        Ran::of(github.point(&mut sandbox.loopwarden(&words))).exits(0);
        if number == 2 {
            sandbox.sh("git merge -q loopwarden/agent");
        }
    }
    assert_eq!(sandbox.lines("tried"), ["1", "2", "3"]);
}
