//! A task may add to an earlier one's tests, and may not take from them.

use super::*;

const TEST: &str = "import unittest\nimport a\nclass A(unittest.TestCase):\n    def test_one(self):\n        self.assertEqual(a.one, 1)\n";

/// The first task adds code and its test, and the second does `edit`.
fn night(edit: &str) -> Sandbox {
    let first = "echo 'one = 1' > a.py; cp $SCENE/test tests/test_a.py";
    let sandbox = project(
        "- [ ] A\n- [ ] B\n",
        &format!("if [ $LOOPWARDEN_TASK = a ]; then {first}; else {DO}; {edit}; fi"),
    );
    assert!(sandbox.allow("python3"));
    let users = "import unittest\nclass Old(unittest.TestCase):\n    def test_old(self):\n        self.assertTrue(1)\n";
    sandbox
        .write("../scene/test", TEST)
        .write("tests/test_old.py", users)
        .write(".gitignore", "__pycache__\n")
        .commit();
    sandbox
}

fn run(sandbox: &Sandbox, code: i32) -> Value {
    report(&mut work(sandbox, &["--verify", "python3 -m unittest discover -s tests -v"]), code)
}

#[test]
fn a_task_that_guts_them_is_sent_back_and_then_a_person_decides() {
    let edits = [
        "rm -f tests/test_a.py",
        "sed -i 's/ *self.assertEqual/        return\\n&/' tests/test_a.py",
        "sed -i 's/self.assertEqual.*/pass/' tests/test_a.py",
        "sed -i 's/ self.assertEqual/ pass\\n# &/' tests/test_a.py",
    ];
    let nights = edits.map(|edit| {
        let sandbox = night(edit);
        let ended = run(&sandbox, 2);
        assert_eq!(statuses(&ended), ["done", "failed"], "{edit}");
        has(&sandbox.prompt(3), "earlier assertions out of tests/test_a.py");
        has(&sandbox.prompt(3), "self.assertEqual(a.one, 1)");
        assert_eq!(sandbox.sh("git show loopwarden/todo:tests/test_a.py"), TEST);
        (sandbox, ended["questions"][0]["id"].to_string())
    });
    let (sandbox, question) = &nights[0];
    sandbox.run(&["answer", question, "yes"]).exits(0);
    assert_eq!(statuses(&run(sandbox, 0)), ["done", "done"]);
}

#[test]
fn they_may_be_moved_wrapped_and_added_to() {
    let edit = "mv tests/test_a.py tests/test_b.py; sed -i 's/import a$/import a, os/; s/a.one, /a.one,\\n /' tests/test_b.py; \
                echo '        self.assertTrue(os)' >> tests/test_b.py";
    let sandbox = night(edit);
    run(&sandbox, 0);
    assert_eq!(sandbox.lines("tried"), ["a", "b"]);
}

#[test]
fn the_judge_hears_of_a_changed_line_and_of_a_test_of_the_users_that_is_gone() {
    let sandbox = night("rm tests/test_old.py; sed -i 's/class A/class B/' tests/test_a.py");
    let ended = run(&sandbox, 0);
    assert!(!ended["tasks"][1]["evidence"].to_string().contains("none vanished"), "{ended}");
    has(&sandbox.read("../scene/judge.2.prompt"), "1 test that ran at the start skipped or gone");
    has(&sandbox.read("../scene/judge.2.prompt"), "are gone:\nclass A(unittest.TestCase):");
}

#[test]
fn they_stay_protected_when_the_user_looks_at_the_branch() {
    let wait = "until [ -e $SCENE/go ]; do sleep 0.02; done; rm -f tests/test_a.py";
    let sandbox = night(wait);
    let ended = std::thread::scope(|scope| {
        let running = scope.spawn(|| run(&sandbox, 2));
        wait_for("the second task", || sandbox.lines("tried").len() == 2);
        sandbox.sh("git merge -q loopwarden/todo; touch ../scene/go");
        running.join().unwrap()
    });
    assert_eq!(statuses(&ended), ["done", "failed"]);
}

#[test]
fn a_task_that_keeps_them_from_running_by_any_edit_is_sent_back() {
    let sandbox = night("sed -i 's/(unittest.TestCase)//' tests/test_a.py");
    let ended = run(&sandbox, 2);
    assert_eq!(statuses(&ended), ["done", "failed"]);
    has(&sandbox.prompt(3), "with its edits to tests/test_a.py, 1 test skipped or gone");
    sandbox.run(&["answer", &ended["questions"][0]["id"].to_string(), "yes"]).exits(0);
    has(&run(&sandbox, 0)["tasks"][1]["evidence"].to_string(), "skipped or gone");
}
