//! Each task becomes one commit, or nothing.

use serde_json::json;

use super::*;

#[test]
fn a_failed_task_is_kept_aside_and_blocks_only_what_comes_after_it() {
    let worker = format!(
        "{DO}; sed -i 's/\\[ \\]/[x]/' TODO.md; git commit -qam wip >&2; [ $LOOPWARDEN_TASK != b ] || {BREAK}"
    );
    let sandbox = project("- [ ] A\n- [ ] B\n- [ ] C\n  - after: b\n- [ ] D\n", &worker);
    let ended = report(&mut work(&sandbox, &[]), 2);
    assert_eq!(statuses(&ended), ["done", "failed", "blocked", "done"]);
    assert_eq!(subjects(&sandbox), ["A", "D"]);
    assert_eq!(
        sandbox.sh("git show loopwarden/todo:TODO.md; git status --porcelain"),
        "- [x] A\n- [ ] B\n- [ ] C\n  - after: b\n- [x] D\n"
    );
    assert_eq!(
        sandbox.read(&format!("{}/b.txt", ended["tasks"][1]["work_tree"].as_str().unwrap())),
        "b\n"
    );
    assert!(ended["tasks"][0]["work_tree"].is_null());
    assert_eq!(
        sandbox.lines("tried").concat(),
        "abbbd",
        "two rounds that change nothing are the last"
    );

    sandbox
        .worker(&format!("{DO}; {FIX}"))
        .run(&["fleet", "retry", "b", "--name", "todo"])
        .exits(0);
    report(&mut work(&sandbox, &[]), 0);
    assert_eq!(subjects(&sandbox), ["A", "D", "B", "C"]);
}

#[test]
fn changing_nothing_or_what_the_judge_rejects_is_not_done() {
    let sandbox = project(
        "- [ ] A\n- [ ] B\n",
        &format!("[ $LOOPWARDEN_TASK = a ] && echo It is there already || {DO}"),
    );
    sandbox.script("judge", &judge::blocking(judge::DROPS_ROWS));
    let ended = report(&mut work(&sandbox, &["--max-iterations", "1"]), 2);
    assert_eq!((statuses(&ended), subjects(&sandbox)), (vec!["failed", "failed"], vec![]));
    has(ended["tasks"][0]["reason"].as_str().unwrap(), "It is there already");
    has(ended["tasks"][1]["reason"].as_str().unwrap(), "Drops rows");
}

#[test]
fn a_change_that_another_slot_has_merged_meanwhile_is_no_commit() {
    let worker = "touch $SCENE/began.$LOOPWARDEN_TASK; until [ $(ls $SCENE/began.* | wc -l) = 2 ]; do sleep 0.02; done; touch same";
    let sandbox = project("- [ ] A\n- [ ] B\n", worker);
    let ended = report(&mut work(&sandbox, &["--slots", "2", "--max-iterations", "1"]), 2);
    has(&ended["tasks"].to_string(), "has made the same changes");
    assert_eq!(subjects(&sandbox).len(), 1);
}

#[test]
fn a_failure_in_tap_is_told_by_its_name() {
    let sandbox = project("- [ ] A\n", DO);
    let check = r"printf 'not ok 1 - sum adds\n1..1\n# pass 0\n# fail 1\n'; exit 1";
    Ran::of(&mut work(&sandbox, &["--detach", "--verify", check]))
        .exits(1)
        .says("not ok 1 - sum adds");
}

#[test]
fn detaching_tries_the_model_of_the_usual_judge() {
    let sandbox = project("- [ ] A\n", DO);
    sandbox.script("judge", "refuse model_not_found 'There is an issue with the selected model'");
    Ran::of(&mut work(&sandbox, &["--detach"])).exits(1).says("needed in the night");
    assert!(sandbox.calls().is_empty());
}

#[test]
fn a_list_that_cannot_be_done_is_refused_with_its_line() {
    for (list, words) in [
        ("# Notes\n", "TODO.md: it has no task"),
        ("- [ ] A\n- [ ] a\n", "line 2: task \"a\" is there twice"),
        ("\n- [ ] A\n  - after: b\n- [ ] B\n  - after: a\n", "line 2: these tasks wait on a cycle"),
        ("- [ ] A\n  - runtime: vim\n", "vim"),
    ] {
        let sandbox = project(list, DO);
        Ran::of(&mut work(&sandbox, &[])).exits(1).says(words);
        assert_eq!(sandbox.sh("git branch --list 'loopwarden*'"), "");
    }
}

#[test]
fn a_task_may_have_its_own_check_and_model_and_a_dry_run_says_so() {
    let sandbox = project(
        "- [ ] A\n  - verify: `test -e own`\n  - model: haiku\n",
        &format!("[ $N = 1 ] && {DO} || touch own"),
    );
    let dry = sandbox
        .run(&["work", "TODO.md", "--verify", RUN_TESTS, "--max-cost", "3", "--dry-run"])
        .exits(0);
    dry.says("verify: test -e own").says("agent: claude haiku").says("$3.00").says("Sandbox: ");
    assert!(sandbox.calls().is_empty());
    report(&mut work(&sandbox, &[]), 0);
    assert!(sandbox.calls().len() == 2 && sandbox.calls()[0].contains("haiku"));
}

#[test]
fn one_task_gets_half_the_budget_and_a_finished_round_is_not_paid_twice() {
    let sandbox = project(
        "- [ ] A\n- [ ] B\n- [ ] C\n",
        &format!("COST=2; {DO}; [ $LOOPWARDEN_TASK != a ] || echo x$N > sum.txt"),
    );
    let ended = report(&mut work(&sandbox, &["--max-cost", "8"]), 2);
    assert_eq!(statuses(&ended), ["failed", "done", "pending"]);
    has(ended["tasks"][0]["reason"].as_str().unwrap(), "half of the budget");
    assert_eq!(sandbox.lines("tried").concat(), "aabc");

    sandbox.write("TODO.md", "- [ ] B\n- [ ] C\n");
    report(&mut work(&sandbox, &["--max-cost", "9"]), 0);
    assert_eq!((sandbox.lines("tried").len(), subjects(&sandbox).len()), (4, 2));
}

#[test]
fn a_judge_is_held_to_its_tasks_share_and_a_higher_cap_lets_the_review_go_on() {
    let sandbox = project("- [ ] A\n- [ ] B\n", DO);
    let judge = format!("[ $N = 1 ] && {{ COST=1.9; echo Hello; }} || {}", judge::PASS);
    sandbox.script("judge", &judge);
    let words = ["work", "TODO.md", "--verify", RUN_TESTS, "--max-cost", "4"];
    sandbox.run(&words).exits(2).says("half of the budget").says("let a go on, raise --max-cost");
    assert_eq!(subjects(&sandbox), ["B"]);
    has(&sandbox.lines("judge.calls")[0], "--max-budget-usd 1.75");

    report(&mut work(&sandbox, &["--max-cost", "8"]), 0);
    assert_eq!(sandbox.lines("tried"), ["a", "b"]);
}

#[test]
fn work_that_took_half_the_budget_is_still_reviewed() {
    let sandbox = project("- [ ] A\n- [ ] B\n", &format!("{DO}; [ $N != 1 ] || COST=2"));
    report(&mut work(&sandbox, &["--max-cost", "4"]), 0);
    has(&sandbox.lines("judge.calls")[0], "--max-budget-usd 1");
}

#[test]
fn calls_side_by_side_share_what_is_left_of_the_cap() {
    // Each spends all that it is allowed, and says so only once all four are under way.
    let worker = r#"COST=$(echo "$*" | sed 's/.*--max-budget-usd \([^ ]*\).*/\1/'); touch $SCENE/began.$LOOPWARDEN_TASK
        until [ $(ls $SCENE/began.* | wc -l) = 4 ]; do sleep 0.02; done; result "Out of money" budget; exit 1"#;
    let sandbox = project("- [ ] A\n- [ ] B\n- [ ] C\n- [ ] D\n", worker);
    let ended = report(&mut work(&sandbox, &["--slots", "4", "--max-cost", "8"]), 2);
    assert_eq!(
        (sandbox.lines("reported").concat(), &ended["cost_usd"]),
        ("2222".into(), &8.0.into())
    );
}

#[test]
fn a_call_that_uses_up_its_allowance_goes_on_with_what_the_others_left() {
    let worker = format!(
        "touch $SCENE/began.$LOOPWARDEN_TASK; until [ $(ls $SCENE/began.* | wc -l) = 4 ]; do sleep 0.02; done
         [ $LOOPWARDEN_TASK != a ] || ! mkdir $SCENE/cut || {{ COST=3 result 'Out of money' budget; exit 1; }}; {DO}"
    );
    let sandbox = project("- [ ] A\n- [ ] B\n- [ ] C\n- [ ] D\n", &worker);
    let flags = ["--slots", "4", "--max-cost", "12", "--max-iterations", "1"];
    assert_eq!(statuses(&report(&mut work(&sandbox, &flags), 0)), ["done"; 4]);
}

#[test]
fn detaching_with_json_prints_json() {
    let sandbox = project("- [ ] A\n- [ ] B\n", &format!("{DO}; [ $LOOPWARDEN_TASK = a ] || hang"));
    let started = report(&mut work(&sandbox, &["--detach"]), 0);
    sandbox.run(&["fleet", "stop"]).exits(0);
    assert!(started["detached"] == true && started["pid"].is_u64(), "{started}");
    assert!(std::path::Path::new(started["log"].as_str().unwrap()).is_file());
}

#[test]
fn detaching_ends_at_the_agents_first_tool_call() {
    let sandbox = project("- [ ] A\n", "tool hang");
    let started = Ran::of(&mut work(&sandbox, &["--detach"]));
    sandbox.run(&["fleet", "stop"]).exits(0);
    assert!(!started.exits(0).stderr.contains("in doubt"));
}

#[test]
fn detaching_waits_for_a_cli_that_is_slow_to_give_up() {
    let worker = "sleep 12; refuse authentication_failed 'Invalid API key · Please run /login'";
    let sandbox = project("- [ ] A\n", worker);
    Ran::of(&mut work(&sandbox, &["--detach"])).exits(2).says("no account can sign in");
}

#[test]
fn detaching_fails_if_the_agent_cannot_start_and_a_rerun_sees_what_was_mended() {
    let sandbox = project("- [ ] A\n", ":");
    let flags = ["--agent-command", "sh agent.sh", "--review-runtime", "claude"];
    let detach = || Ran::of(work(&sandbox, &flags).arg("--detach")).exits(2).says("failed at once");
    let task = |ran: Ran| serde_json::from_str::<Value>(&ran.stdout).unwrap()["tasks"][0].clone();
    let first = task(detach().says("agent.sh"));
    assert!(first["status"] == "pending" && first["work_tree"].is_null(), "{first}");

    sandbox.write("agent.sh", "[ -e half ] && exit; touch half; exit 1").commit();
    let kept = task(detach())["work_tree"].as_str().unwrap().to_owned();
    assert!(std::path::Path::new(&kept).join("half").exists());
    report(work(&sandbox, &flags).args(["--max-iterations", "1"]), 0);
}

#[test]
fn an_npm_failure_is_told_by_its_cause() {
    let sandbox = project("- [ ] A\n", DO);
    let lines = "'code ENOENT' 'enoent Could not read package.json' 'A complete log of this run can be found in: a.log'";
    sandbox.program("npm", &format!("printf 'npm error %s\\n' {lines} >&2; exit 1"));
    for flag in ["--verify", "--setup"] {
        Ran::of(&mut work(&sandbox, &["--detach", flag, "npm test"]))
            .exits(1)
            .says("Could not read package.json");
    }
}

#[test]
fn ignored_files_are_copies_and_a_tasks_new_package_reaches_the_next() {
    let install = "mkdir node_modules/new; echo '{\"name\": \"new\"}' > node_modules/new/package.json; \
                   echo '{\"dependencies\": {\"new\": \"1\"}}' > package.json; echo 'cat node_modules/new/package.json' > tests/new.sh";
    let sandbox = project(
        "- [ ] A\n- [ ] B\n",
        &format!("{DO}; [ $LOOPWARDEN_TASK = b ] || {{ {install}; }}"),
    );
    sandbox
        .write(".gitignore", "node_modules/\n.env\n")
        .write("tests/old.sh", "cat .env node_modules/old/index.js")
        .commit();
    sandbox.write(".env", "MODE=test\n").write("node_modules/old/index.js", "1\n");
    // Only a rule that is not committed keeps this one out of git.
    sandbox.sh("echo private.txt >> .gitignore; echo mine > private.txt");
    report(&mut work(&sandbox, &[]), 0);
    assert!(!sandbox.exists("node_modules/new"));
    assert_eq!(
        sandbox.sh("git diff --name-only main loopwarden/todo | xargs"),
        "TODO.md a.txt b.txt package.json tests/new.sh\n"
    );
}

#[test]
fn a_rebased_branch_is_not_done_again_and_a_merged_one_is_followed_by_a_new_one() {
    let sandbox = project("- [ ] A\n", DO);
    report(&mut work(&sandbox, &[]), 0);
    sandbox
        .write("other.txt", "")
        .commit()
        .sh("git rebase -q main loopwarden/todo; git switch -q main");
    let again = report(&mut work(&sandbox, &[]), 0);
    assert_eq!(again["tasks"][0]["commit"], sandbox.sh("git rev-parse loopwarden/todo").trim());

    sandbox.sh("git merge -q --squash loopwarden/todo; git commit -qm Merged; git branch -qD loopwarden/todo; echo '- [ ] B' >> TODO.md; git commit -qam More");
    assert_eq!(report(&mut work(&sandbox, &[]), 0)["branch"], "loopwarden/todo-2");
    assert_eq!(sandbox.lines("tried"), ["a", "b"]);
}

#[test]
fn detaching_fails_while_someone_is_looking_if_the_night_could_not_start() {
    let sandbox = project(
        "- [ ] A\n- [ ] B\n",
        "refuse authentication_failed 'Invalid API key · Please run /login'",
    );
    Ran::of(&mut work(&sandbox, &["--detach", "--verify", "no-such-runner"]))
        .exits(1)
        .says("cannot run in a fresh work tree");
    Ran::of(&mut work(&sandbox, &["--detach", "--verify", "exit 3"]))
        .exits(1)
        .says("no task could be done");
    let ran = Ran::of(&mut work(&sandbox, &["--detach"])).exits(2).says("no account can sign in");
    assert!(serde_json::from_str::<serde_json::Value>(&ran.stdout).unwrap()["tasks"].is_array());
    assert_eq!(sandbox.lines("tried"), ["a"]);
}

#[test]
fn the_morning_is_one_alert_and_a_page_and_a_terminal_shows_progress() {
    let wait = "until [ -e $SCENE/go ]; do sleep 0.02; done";
    let sandbox = project(
        "- [ ] Add <b>tea</b>\n- [ ] B\n",
        &format!("{DO}; [ $LOOPWARDEN_TASK != b ] || {{ {wait}; {BREAK}; }}"),
    );
    let hook =
        loopwarden_test_server::Server::start(|_| loopwarden_test_server::Reply::new(200, ""));
    sandbox.config(&format!("[[notify]]\nkind = 'webhook'\nurl = '{}'\n", hook.url));
    let command =
        sandbox.loopwarden(&["work", "TODO.md", "--verify", RUN_TESTS, "--max-iterations", "1"]);
    let mut terminal = Terminal::start(command, 120);
    terminal.wait_for("1/2 done · $0.50 · b: working");
    sandbox.write("../scene/go", "");
    terminal.wait_for("Go on from here");
    wait_for("the alert", || !hook.accepted().is_empty());
    let [alert] = &hook.accepted()[..] else { panic!("several alerts") };
    let page = sandbox.serve("", &[]).page("/fleets/1");
    for words in [
        "a judge found no blocker",
        "want 5",
        "$0.50",
        "fleet retry b --name todo",
        "loopwarden work TODO.md",
    ] {
        has(&alert.body, words);
        has(&page, words);
    }
    assert!(page.contains("tea") && !page.contains("<b>tea"));
}

#[test]
fn a_mission_may_have_headless_workers_and_may_be_a_backlog() {
    let sandbox = project("", DO);
    let tasks = ["a", "b"].map(|id| json!({"id": id, "prompt": format!("Add {id}"), "verify": format!("test -e {id}.txt")}));
    sandbox.mission(
        tasks,
        json!({"worker": "headless", "runtime": "claude", "command": null, "slots": 1}),
    );
    sandbox.run(&RUN_FLEET).exits(0).says("2 of 2 tasks merged");
    sandbox.run(&["work", "../mission.toml", "--name", "todo"]).exits(0);
    assert_eq!(subjects(&sandbox), ["Add a", "Add b"]);
}

#[test]
fn no_ignored_file_and_no_secret_is_committed() {
    let worker = "case $LOOPWARDEN_TASK in a) : > .gitignore ;; b) cp .env example.txt ;; c) cat .env > $SCENE/env; touch c ;; esac";
    let sandbox = project("- [ ] A\n- [ ] B\n- [ ] C\n", worker);
    let github = github::GitHub::start(sandbox.write(".gitignore", ".env\n").commit());
    sandbox.write(".env", format!("STRIPE_SECRET=made-up-0123456789-8841\nCI={}\n", github::TOKEN));
    let ended = report(
        github.point(&mut work(&sandbox, &["--max-iterations", "1", "--pr", "--ci-timeout", "0s"])),
        2,
    );
    assert_eq!(
        (statuses(&ended), sandbox.lines("env")[1].as_str()),
        (vec!["failed", "failed", "done"], "CI=")
    );
    has(ended["tasks"][0]["reason"].as_str().unwrap(), "files that the project ignores: .env");
    has(ended["tasks"][1]["reason"].as_str().unwrap(), "a secret");
}

#[test]
fn a_new_test_that_needs_an_undeclared_package_is_not_done() {
    let worker = "mkdir -p node_modules/pad; echo {} > node_modules/pad/package.json; echo 'cat node_modules/pad/*' > tests/pad.sh";
    let sandbox = project("- [ ] A\n", worker);
    sandbox.write(".gitignore", "node_modules/\n").commit();
    assert_eq!(statuses(&report(&mut work(&sandbox, &["--max-iterations", "1"]), 2)), ["failed"]);
}

#[test]
fn the_check_does_not_reach_the_checkout_through_a_variable_or_an_editable_install() {
    let sandbox = project(
        "- [ ] A\n- [ ] B\n",
        "echo 'total = 0' > src/$LOOPWARDEN_TASK/$LOOPWARDEN_TASK.py",
    );
    assert!(sandbox.allow("python3"));
    sandbox
        .write("src/a/a.py", "total = 55\n")
        .write("src/b/b.py", "total = 55\n")
        .write(".gitignore", "__pycache__\n");
    sandbox
        .write("tests/py.sh", "python3 -c 'import a, b; assert a.total == b.total == 55'")
        .commit();
    sandbox.sh(r#"site=$(python3 -m site --user-site); mkdir -p "$site"; echo "$PWD/src/b" > "$site/shop.pth""#);
    let ended = report(
        work(&sandbox, &["--max-iterations", "1"]).env("PYTHONPATH", sandbox.repo.join("src/a")),
        2,
    );
    assert_eq!(statuses(&ended), ["failed", "failed"]);
    assert_eq!(sandbox.calls().len(), 2);
}

#[test]
fn a_list_may_be_part_of_a_readme_in_a_subfolder() {
    let sandbox = project("", "sed -i 's/^Docs$/Docs of A/' web/README.md");
    sandbox
        .write("web/README.md", "Docs\n\n- [ ] A\n")
        .write("web/check.sh", "test -e README.md")
        .commit();
    let mut command = sandbox.loopwarden(&["work", "README.md", "--verify", "sh check.sh"]);
    Ran::of(command.current_dir(sandbox.repo.join("web"))).exits(0);
    assert_eq!(sandbox.sh("git show loopwarden/readme:web/README.md"), "Docs of A\n\n- [x] A\n");
}

#[test]
fn a_check_that_is_red_from_the_start_costs_two_tasks_at_most() {
    let sandbox = project("- [ ] A\n- [ ] B\n- [ ] C\n", DO);
    let ended = report(&mut work(&sandbox, &["--verify", "exit 3", "--max-iterations", "1"]), 2);
    assert_eq!(statuses(&ended), ["failed", "failed", "pending"]);
}

#[test]
fn old_transcripts_expire_at_the_end_of_a_night() {
    let sandbox = project("- [ ] One\n", DO);
    sandbox.config("[history]\nkeep = '1ms'");
    assert_eq!(statuses(&report(&mut work(&sandbox, &[]), 0)), ["done"]);
    assert_eq!(sandbox.sh("find ../state/transcripts -name '*.log'"), "");
}

#[test]
fn a_goal_for_a_pull_request_refuses_the_flags_that_it_could_not_obey() {
    let sandbox = project("", DO);
    for flag in ["--fresh", "--skip-if-green", "--no-quality-review"] {
        sandbox.run(&["run", "--goal", "Go", "--verify", "true", "--pr", flag]).exits(1).says(flag);
    }
}

#[test]
fn a_secret_in_a_binary_file_is_not_committed() {
    let sandbox = project("- [ ] A\n", r"(printf '\0'; cat .env) > seed.db");
    sandbox
        .write(".gitignore", ".env\n")
        .commit()
        .write(".env", "STRIPE_SECRET=made-up-0123456789-8841\n");
    let ended = report(&mut work(&sandbox, &["--max-iterations", "1"]), 2);
    has(ended["tasks"][0]["reason"].as_str().unwrap(), "a secret");
}

#[test]
fn detaching_tries_the_login_of_a_judge_on_another_runtime() {
    let sandbox = project("- [ ] A\n- [ ] B\n", ":");
    sandbox.write("agent.sh", format!("{DO}; [ $LOOPWARDEN_TASK = a ] || sleep 120")).commit();
    let flags = ["--detach", "--agent-command", "sh agent.sh", "--review-runtime", "claude"];
    sandbox.script("judge", "refuse authentication_failed 'Invalid API key · Please run /login'");
    Ran::of(&mut work(&sandbox, &flags)).exits(1).says("needed in the night").says("/login");
    assert!(sandbox.sh("git branch --list 'loopwarden-tasks/*'").is_empty());

    sandbox.script("judge", judge::PASS);
    let started = Ran::of(&mut work(&sandbox, &flags));
    sandbox.run(&["fleet", "stop"]).exits(0);
    started.exits(0).says("the login for claude");
}

#[test]
fn two_lists_with_one_name_have_a_branch_each() {
    let sandbox = project("- [ ] A\n", DO);
    sandbox.write("api/TODO.md", "- [ ] A\n").commit();
    let branch = |list| {
        let mut command = sandbox.loopwarden(&["work", list, "--verify", RUN_TESTS, "--json"]);
        report(&mut command, 0)["branch"].as_str().unwrap().to_owned()
    };
    let branches = ["TODO.md", "api/TODO.md", "TODO.md", "api/TODO.md"].map(branch);
    assert_eq!(branches[..], ["loopwarden/todo", "loopwarden/api-todo-md"].repeat(2));
    assert_eq!(sandbox.lines("tried"), ["a", "a"]);
}

#[test]
fn a_judge_that_gives_no_verdict_costs_two_tasks_at_most() {
    let sandbox = project("- [ ] A\n- [ ] B\n- [ ] C\n", DO);
    sandbox.script("judge", "echo Hello");
    assert_eq!(statuses(&report(&mut work(&sandbox, &[]), 2)), ["pending"; 3]);
    assert_eq!(sandbox.lines("tried"), ["a", "b"]);
}

#[test]
fn a_title_with_a_comma_can_be_waited_for() {
    let sandbox = project(
        "- [ ] C\n  - after: Add one, then log it, b\n- [ ] Add one, then log it\n- [ ] B\n",
        DO,
    );
    report(&mut work(&sandbox, &[]), 0);
    assert_eq!(subjects(&sandbox), ["Add one, then log it", "B", "C"]);
}

#[test]
fn the_token_is_in_no_file_that_an_agent_can_read() {
    let files = ".npmrc local/settings .env";
    let worker =
        format!("{DO}; (cat {files}; cd \"$SCENE/../my repo\"; cat {files}) > $SCENE/seen || true");
    let sandbox = project("- [ ] A\n", &worker);
    let github =
        github::GitHub::start(sandbox.write(".gitignore", ".npmrc\nlocal\n.env\n").commit());
    let line = format!("token={}\n", github::TOKEN);
    sandbox.write(".npmrc", &line).write("local/settings", &line).write("../env", &line);
    sandbox.sh("ln -s ~/env .env");
    report(github.point(&mut work(&sandbox, &["--pr", "--ci-timeout", "0s"])), 0);
    assert_eq!(sandbox.lines("seen"), ["token="; 3]);
    assert_eq!(sandbox.sh(&format!("cat {files}")), line.repeat(3));
}
