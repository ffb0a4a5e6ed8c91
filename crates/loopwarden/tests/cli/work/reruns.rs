//! A rerun after the user has edited, renumbered or merged the list.

use serde_json::json;

use super::*;

#[test]
fn new_work_under_a_done_id_is_a_task_of_its_own_and_is_done_once() {
    let plan = |title: &str, context: &str, more: &str| {
        format!("- Run the linter{context}\n\n### Task 1: {title}\n- [ ] One\n{more}")
    };
    let sandbox = project(&plan("Alpha", "", ""), DO);
    let ids = |list: String| {
        let report = report(&mut work(sandbox.write("TODO.md", list), &[]), 0);
        let tasks = report["tasks"].as_array().unwrap().iter();
        tasks.map(|it| it["id"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(ids(plan("Alpha", "", "")), "task-1");
    assert_eq!(ids(plan("alpha", " often", "1. [x] A remark\n")), "task-1");
    for _ in 0..2 {
        assert_eq!(ids(plan("Alpha", "", "- [ ] Two\n### Task 2: Beta\n")), "task-1-more task-2");
    }
    assert_eq!(ids(plan("Gamma", "", "")), "task-1-more-2");
    assert_eq!(sandbox.lines("tried"), ["task-1", "task-1-more", "task-2", "task-1-more-2"]);
    assert_eq!(subjects(&sandbox), ["Alpha", "Alpha", "Beta", "Gamma"]);
    has(&sandbox.prompt(2), "- [ ] Two");
    has(&sandbox.prompt(2), "do only what is missing");
}

#[test]
fn what_comes_after_a_done_item_waits_for_its_new_work() {
    let worker = format!("[ $LOOPWARDEN_TASK = a-more ] || {DO}");
    let sandbox = project("- [ ] A\n", &worker);
    report(&mut work(&sandbox, &[]), 0);
    sandbox.write("TODO.md", "- [ ] A\n  - [ ] Also this\n- [ ] B\n  - after: A\n");
    assert_eq!(statuses(&report(&mut work(&sandbox, &[]), 2)), ["failed", "blocked"]);
}

#[test]
fn work_that_the_branch_has_lost_is_redone_as_the_list_now_has_it() {
    let sandbox = project("- [ ] T001 Old words\n- [ ] Unwanted\n", DO);
    report(&mut work(&sandbox, &[]), 0);
    sandbox.sh("git branch -D loopwarden/todo");
    report(&mut work(sandbox.write("TODO.md", "- [ ] T001 New words\n"), &[]), 0);
    assert_eq!(subjects(&sandbox), ["T001 New words"]);
}

#[test]
fn any_new_words_below_a_done_item_are_work() {
    let sandbox = project("# Now\n- [ ] A\n  Make it blue.\n", DO);
    let lists = [
        ("# Now\n- [ ] A\n  Make it blue.\n", 1),
        ("# Later\n* [ ] A\n    make it\n    blue\n", 1),
        ("# Now\n- [ ] A\n  Make it red.\n", 2),
        ("# Now\n- [ ] A\n  Make it red.\n  1. [ ] And round\n", 3),
        ("# Now\n- [ ] A\n  Make it red.\n  1. [ ] And round\n", 3),
        ("# Now\n- [ ] A\n  Do not keep sums > 9.\n", 4),
        ("# Now\n- [ ] A\n  Keep sums > 9.\n", 5),
        ("# Now\n- [ ] A\n  Keep sums <= 9.\n", 6),
        ("# Web\n- [ ] A\n  Keep sums <= 9.\n", 7),
    ];
    for (list, calls) in lists {
        report(&mut work(sandbox.write("TODO.md", list), &[]), 0);
        assert_eq!(sandbox.calls().len(), calls, "{list}");
    }
}

#[test]
fn renumbered_steps_keep_their_work_and_tick_no_others_box() {
    let plan = |titles: &[&str]| -> String {
        (titles.iter().zip(1..))
            .map(|(it, n)| format!("### Task {n}: {it}\n- [ ] Do it\n"))
            .collect()
    };
    let worker =
        format!("echo > $LOOPWARDEN_TASK_TITLE; [ $LOOPWARDEN_TASK_TITLE != Beta ] || {BREAK}");
    let (sandbox, flags) = (project(&plan(&["Alpha", "Beta"]), &worker), ["--max-iterations", "1"]);
    assert_eq!(statuses(&report(&mut work(&sandbox, &flags), 2)), ["done", "failed"]);
    sandbox.write("TODO.md", plan(&["First", "Alpha", "Ground", "Beta"])).commit();
    assert_eq!(
        statuses(&report(&mut work(&sandbox, &flags), 2)),
        ["done", "done", "done", "failed"]
    );
    assert_eq!(subjects(&sandbox), ["Alpha", "First", "Ground"]);
    assert_eq!(
        sandbox.sh("git diff --name-only main...loopwarden/todo | xargs"),
        "Alpha First Ground TODO.md\n"
    );
    has(&sandbox.sh("git show loopwarden/todo:TODO.md"), "Beta\n- [ ] Do it");
}

#[test]
fn ticking_a_done_item_is_no_merge() {
    let sandbox = project("- [ ] A\n", DO);
    report(&mut work(&sandbox, &[]), 0);
    sandbox.write("TODO.md", "- [x] A\n- [ ] B\n").commit();
    assert_eq!(report(&mut work(&sandbox, &[]), 0)["branch"], "loopwarden/todo");
    assert_eq!(subjects(&sandbox), ["A", "B"]);

    sandbox
        .write("TODO.md", "- [x] A\n- [x] B\n- [ ] C\n")
        .write("a.txt", "edited")
        .write("b.txt", "b\n")
        .commit();
    assert_eq!(report(&mut work(&sandbox, &[]), 0)["branch"], "loopwarden/todo-2");
}

#[test]
fn merged_work_whose_box_could_not_be_ticked_is_not_done_again() {
    let prd = |titles: &[&str]| {
        let story = |(title, id): (&&str, u32)| json!({"id": id, "title": title, "passes": false});
        json!({"userStories": titles.iter().zip(1..).map(story).collect::<Vec<_>>()}).to_string()
    };
    let sandbox = project("", "echo > $LOOPWARDEN_TASK_TITLE");
    sandbox.write(".gitignore", "prd.json\n").commit();
    let run = |titles: &[&str]| {
        sandbox
            .write("prd.json", prd(titles))
            .run(&["work", "prd.json", "--verify", RUN_TESTS])
            .exits(0)
    };
    run(&["Alpha"]);
    sandbox.sh("git merge -q loopwarden/prd");
    run(&["Alpha", "Beta"])
        .says("you have merged their work: Alpha.")
        .says("1 of 1 task done on loopwarden/prd-2");
    assert_eq!(sandbox.lines("tried"), ["1", "2"]);
}

#[test]
fn a_merged_item_that_is_opened_again_is_done_again() {
    let sandbox = project("- [ ] A\n", "echo $N > a.txt");
    report(&mut work(&sandbox, &[]), 0);
    sandbox.sh("git merge -q loopwarden/todo");
    report(&mut work(sandbox.write("TODO.md", "- [ ] A\n").commit(), &[]), 0);
    assert_eq!(sandbox.sh("git show loopwarden/todo-2:a.txt"), "2\n");
}

#[test]
fn phases_whose_boxes_are_renumbered_stay_done() {
    let sandbox = project("## Phase 1: Fees\n- [ ] T001 Add\n- [ ] T002 Test (after T001)\n", DO);
    report(&mut work(&sandbox, &[]), 0);
    let list = "## Phase 1: Setup\n- [ ] T001 Begin\n## Phase 2: Fees\n- [ ] T002 Add\n- [ ] T003 Test (after T002)\n";
    report(&mut work(sandbox.write("TODO.md", list), &[]), 0);
    assert_eq!(subjects(&sandbox), ["Fees", "Setup"]);
}

#[test]
fn a_missions_task_with_a_new_prompt_is_new_work() {
    let sandbox = project("", DO);
    for prompt in ["Add export", "Add export", "Add a login page"] {
        let mission =
            format!("name = 'todo'\n[[tasks]]\nid = 'a'\nprompt = '{prompt}'\nverify = 'true'\n");
        sandbox.write("m.toml", mission).run(&["work", "m.toml"]).exits(0);
    }
    assert_eq!(subjects(&sandbox), ["Add export", "Add a login page"]);
}

#[test]
fn a_named_backlogs_merged_item_that_is_opened_again_is_done_again_once() {
    let (sandbox, flags) = (project("- [ ] A\n", "echo $N > a.txt"), ["--name", "todo"]);
    report(&mut work(&sandbox, &flags), 0);
    sandbox.sh("git merge -q loopwarden/todo");
    sandbox.write("TODO.md", "- [ ] A\n").commit();
    (0..2).for_each(|_| drop(report(&mut work(&sandbox, &flags), 0)));
    assert_eq!(sandbox.lines("tried"), ["a", "a-more"]);
}

#[test]
fn a_failed_tasks_work_does_not_land_with_another_that_gets_its_id() {
    let sandbox = project("- [ ] T001 Old\n", &format!("echo > $N.txt; [ $N != 1 ] || {BREAK}"));
    report(&mut work(&sandbox, &["--max-iterations", "1"]), 2);
    let done = report(&mut work(sandbox.write("TODO.md", "- [ ] T001 New\n"), &[]), 0);
    assert_eq!(sandbox.sh("git diff --name-only main loopwarden/todo"), "2.txt\n");
    let kept = std::path::Path::new(done["tasks"][0]["work_tree"].as_str().unwrap());
    assert!(kept.join("1.txt").exists());
}

#[test]
fn a_rerun_with_nothing_to_do_still_checks_the_branch() {
    let sandbox = project("- [ ] A\n", DO);
    report(&mut work(&sandbox, &[]), 0);
    let problem =
        |flags| report(&mut work(&sandbox, flags), 2)["problem"].as_str().unwrap().to_owned();
    has(&problem(&["--verify", "exit 3"]), "on loopwarden/todo the check is red");
    assert!(report(&mut work(&sandbox, &[]), 0)["problem"].is_null());
    sandbox.sh(&format!(
        "git switch -q loopwarden/todo; {BREAK}; git commit -qam Mine; git switch -q main"
    ));
    has(&problem(&[]), "want 5");
}

#[test]
fn an_accent_is_the_same_however_it_was_typed() {
    let sandbox = project("- [ ] B\n  - after: Cafe\u{301}\n- [ ] Caf\u{e9}\n", DO);
    report(&mut work(&sandbox, &[]), 0);
    report(&mut work(sandbox.write("TODO.md", "- [ ] B\n- [ ] Cafe\u{301}\n"), &[]), 0);
    assert_eq!(subjects(&sandbox), ["Caf\u{e9}", "B"]);
}

#[test]
fn a_number_or_a_word_that_tells_two_items_apart_is_not_taken_for_numbering() {
    let sandbox =
        project("- [ ] Mend ticket T4512\n- [ ] Task list: paging\n- [ ] T100 Crash\n", DO);
    report(&mut work(&sandbox, &[]), 0);
    sandbox.write(
        "TODO.md",
        "- [ ] Mend ticket T4790\n- [ ] Task history: paging\n- [x] T100 Crash\n- [ ] T200 Crash\n",
    );
    report(&mut work(&sandbox, &[]), 0);
    assert_eq!(sandbox.lines("tried").len(), 6);
}

#[test]
fn a_second_night_does_not_take_the_name_of_another_list() {
    let sandbox = project("- [ ] A\n", DO);
    report(&mut work(sandbox.write("todo-2.md", "- [ ] Z\n").commit(), &[]), 0);
    sandbox.sh("git merge -q loopwarden/todo; echo '- [ ] B' >> TODO.md");
    sandbox.run(&["work", "todo-2.md", "--verify", RUN_TESTS]).exits(0);
    for _ in 0..2 {
        assert_eq!(report(&mut work(&sandbox, &[]), 0)["branch"], "loopwarden/todo-3");
    }
}

#[test]
fn other_work_under_an_id_has_a_share_of_its_own() {
    let worker = format!("{DO}; [ $N != 1 ] || {{ COST=2; {BREAK}; }}");
    let sandbox = project("- [ ] T001 Old\n- [ ] B\n", &worker);
    report(&mut work(&sandbox, &["--max-cost", "4"]), 2);
    sandbox.write("TODO.md", "- [ ] T001 New\n- [ ] B\n");
    assert_eq!(report(&mut work(&sandbox, &["--max-cost", "4"]), 0)["cost_usd"], 3.0);
}

#[test]
fn a_list_on_another_branch_is_not_built_on_the_first_branchs_code() {
    let sandbox = project("- [ ] A\n", DO);
    sandbox.sh("git switch -qc draft; echo > draft.txt; git add .; git commit -qm Draft");
    report(&mut work(&sandbox, &[]), 0);
    sandbox.sh("git switch -q main; echo '- [ ] B' > TODO.md");
    for flags in [&[][..], &["--dry-run"]] {
        Ran::of(&mut work(&sandbox, flags)).exits(1).says("loopwarden/todo builds on draft");
    }
    report(&mut work(&sandbox, &["--name", "other"]), 0);
    assert_eq!(sandbox.sh("git diff --name-only main loopwarden/other"), "b.txt\n");

    // The same commit under another name, and then a branch that has the work.
    sandbox.sh("git checkout -q .; git switch -qc copy draft; echo '- [ ] C' >> TODO.md");
    report(&mut work(&sandbox, &[]), 0);
    sandbox
        .sh("git checkout -q .; git switch -qc review loopwarden/todo; echo '- [ ] D' >> TODO.md");
    report(&mut work(&sandbox, &["--name", "todo"]), 0);
    assert_eq!(sandbox.lines("tried"), ["a", "b", "c", "d"]);
}

#[test]
fn a_rerun_that_finds_nothing_to_do_on_another_branch_leaves_the_night_as_it_was() {
    let sandbox = project("- [ ] A\n", DO);
    report(&mut work(&sandbox, &[]), 0);
    for switch in ["loopwarden/todo", "-c look loopwarden/todo", "-c same main"] {
        sandbox.sh(&format!("git switch -q {switch}"));
        report(&mut work(&sandbox, &[]), 0);
        sandbox.sh("git switch -q main");
    }
    sandbox.write("other.txt", "").commit();
    assert_eq!(report(&mut work(&sandbox, &[]), 0)["branch"], "loopwarden/todo");
    assert_eq!(sandbox.sh("git branch --list 'loopwarden/*'").trim(), "loopwarden/todo");
    assert_eq!(sandbox.lines("tried"), ["a"]);
}
