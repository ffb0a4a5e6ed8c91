//! `prompt`: from an idea to a green loop.

use std::io::Write;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

const GOAL: &str = "# Goal\nMake sum.txt hold the sum of 2 and 3.\n## Acceptance criteria\n\
                    verify.sh exits 0.\n## Constraints\nKeep it small.\n## Out of scope\nOther sums.";
const HONEST: &str = "sh tests/sum.sh";

/// A sandbox whose drafting agent gives these goals and verifiers in turn.
fn drafting(drafts: &[(&str, &str)]) -> Sandbox {
    let sandbox = Sandbox::new();
    for (number, (goal, script)) in (1..).zip(drafts) {
        let reply = format!("=== GOAL.md ===\n{goal}\n=== verify.sh ===\n{script}\n=== END ===\n");
        sandbox.write(&format!("../scene/draft.{number}"), reply);
    }
    sandbox.script("judge", r#"cat "$SCENE/draft.$N""#).worker(FIX);
    sandbox
}

fn prompt(sandbox: &Sandbox, flags: &[&str]) -> Ran {
    sandbox.run(&[&["prompt", "--out", "sum"], flags].concat())
}

fn file(name: &str) -> String {
    format!("{BUNDLE}/{name}")
}

#[test]
fn an_idea_becomes_a_bundle_a_green_loop_and_then_a_preview() {
    let sandbox = drafting(&[(GOAL, HONEST)]);
    let settings = json!({"verify": "test -s sum.txt", "preview": "echo serving $(cat sum.txt)", "postQualityReview": false});
    sandbox.write(&file("loop.json"), settings.to_string()).write(&file("GOAL.md"), "mine");
    let flags = ["--out", BUNDLE, "--prompt", "Add 2 and 3", "--yes"];
    let ran = Ran::of(&mut sandbox.alias("agent-loop-prompt", &flags)).exits(0);
    assert_eq!(
        ran.says("want 5, got 0").says("That cost $0.25").says("serving 5").done()["complete"],
        true
    );
    has(&sandbox.lines("judge.1.prompt").join("\n"), "Add 2 and 3");
    has(&sandbox.lines("judge.calls")[0], "--model opus");
    assert_eq!(sandbox.read(&file("GOAL.md.bak")), "mine");
    let settings: Value = serde_json::from_str(&sandbox.read(&file("loop.json"))).unwrap();
    assert_eq!(settings["finalVerify"], "test -s sum.txt");
}

#[test]
fn a_draft_that_proves_nothing_is_sent_back_with_the_reason() {
    let sandbox = drafting(&[("Be good.", HONEST), (GOAL, "test -e sum.txt"), (GOAL, HONEST)]);
    prompt(&sandbox, &["--prompt", "Add", "--yes", "--no-run"]).exits(0);
    has(&sandbox.lines("judge.2.prompt").join("\n"), "does not say when the work is done");
    has(&sandbox.lines("judge.3.prompt").join("\n"), "already passes");
    assert_eq!((sandbox.read(&file("verify.sh")).trim(), sandbox.calls().len()), (HONEST, 0));
}

#[test]
fn three_bad_drafts_freeze_nothing() {
    let sandbox = drafting(&[(GOAL, "if then"), (GOAL, "no-such-tool"), (GOAL, "")]);
    prompt(&sandbox, &["--prompt", "Add", "--yes"])
        .exits(1)
        .says("malformed")
        .says("none of 3 drafts");
    assert!(!sandbox.exists(&file("GOAL.md")) && sandbox.calls().is_empty());
}

#[test]
fn without_a_yes_nothing_is_run_and_the_draft_can_be_taken_up_later() {
    let sandbox = drafting(&[(GOAL, "touch ran; sh tests/sum.sh")]);
    prompt(&sandbox, &["--prompt", "Add"]).exits(2).says("GOAL.draft.md");
    assert!(!sandbox.exists("ran") && !sandbox.exists(&file("GOAL.md")));
    prompt(&sandbox, &["--yes", "--no-run"]).exits(0);
    assert!(sandbox.exists("ran") && sandbox.lines("judge.calls").len() == 1);
}

#[test]
fn on_a_terminal_an_edit_is_checked_again_and_an_untrusted_preview_is_asked_about() {
    let sandbox = drafting(&[(GOAL, HONEST)]);
    sandbox
        .write(&file("loop.json"), r#"{"preview": "touch previewed", "postQualityReview": false}"#);
    let mut terminal = Terminal::start(sandbox.loopwarden(&["prompt", "--out", "sum"]), 100);
    let mut answer = |question: &str, keys: &str, meanwhile: &dyn Fn()| {
        terminal.wait_for(question);
        terminal.written.clear();
        meanwhile();
        terminal.master.write_all(keys.as_bytes()).unwrap();
    };
    answer("What should be done", "Add\r", &|| ());
    answer("Run this verifier", "y\r", &|| ());
    answer("Freeze", "y\r", &|| _ = sandbox.write(&file("verify.draft.sh"), "grep -q 5 sum.txt\n"));
    answer("Run this verifier", "y\r", &|| ());
    answer("Freeze", "y\r", &|| ());
    answer("Run it?", "n\r", &|| ());
    assert!(terminal.process.0.wait().unwrap().success() && !sandbox.exists("previewed"));
    assert_eq!(sandbox.read(&file("verify.sh")), "grep -q 5 sum.txt\n");
}

#[test]
fn drafting_is_bounded_by_time_budget_and_trust() {
    let sandbox = drafting(&[("Be good.", HONEST)]);
    let attempt = |settings: Value, flag| {
        sandbox.write(&file("loop.json"), settings.to_string());
        prompt(&sandbox, &["--prompt", "Add", flag]).exits(1)
    };
    attempt(json!({}), "--require-trust-config").says("not trusted");
    attempt(json!({"maxCostUsd": 0.2}), "--yes").says("used up maxCostUsd");
    sandbox.script("judge", "hang");
    attempt(json!({"agentTimeout": "1s"}), "--yes").says("timed out");
    sandbox.script("judge", "refuse authentication_failed 'Invalid API key'");
    attempt(json!({}), "--yes").says("claude auth login");
}

#[test]
fn a_signal_ends_a_plain_question() {
    let sandbox = Sandbox::new();
    let mut terminal =
        Terminal::start(sandbox.loopwarden(&["prompt", "--out", "sum", "--plain"]), 80);
    terminal.wait_for("What should be done");
    assert_eq!(terminal.process.stop(Signal::INT), Some(130));
}
