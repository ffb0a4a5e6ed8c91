//! Templates, project files, the `setup` wizard and the preflight.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::*;

const PROFILE: &str = ".cursor/agent-loop.repo.json";

fn json_in(sandbox: &Sandbox, path: &str) -> Value {
    serde_json::from_str(&sandbox.read(path)).unwrap()
}

/// Runs `setup` with these lines as its input.
fn setup(sandbox: &Sandbox, flags: &[&str], input: &str) -> Ran {
    sandbox.write("../input", input);
    let input = std::fs::File::open(sandbox.root.join("input")).unwrap();
    Ran::of(sandbox.loopwarden(&[&["setup"], flags].concat()).stdin(input))
}

#[test]
fn a_goal_without_a_finish_line_is_refused_before_anything_is_spent() {
    let sandbox = Sandbox::new();
    sandbox.bundle(json!({})).write(&format!("{BUNDLE}/GOAL.md"), "Make it nice.");
    sandbox.run_loop(&[]).exits(1).says("sum/GOAL.md does not say when the work is done");
    assert_eq!(sandbox.calls().len(), 0);
    sandbox.run(&["run", "--goal", "Be nice", "--verify", "true"]).says("verify cannot fail");
}

#[test]
fn every_template_passes_the_preflight_and_is_never_green_unfinished() {
    for (template, code) in [("plain", 0), ("reverse", 0), ("metric", 2), ("visual", 2)] {
        let sandbox = Sandbox::new();
        sandbox.allow("dirname");
        sandbox.run(&["init", "sum", "--goal", "Add up", "--template", template]).exits(0);
        let ran = sandbox.commit().worker(FIX).run_loop(&[]).exits(code);
        assert!(!ran.stderr.contains("warning: GOAL") && !ran.stderr.contains("warning: verify"));
        assert_eq!(sandbox.calls().is_empty(), code == 2, "{template}");
        let mode = json_in(&sandbox, &format!("{BUNDLE}/loop.json"))["mode"].clone();
        assert_eq!(mode == "reverse", template == "reverse");
    }
}

#[test]
fn the_metric_verifier_needs_both_the_tests_and_the_figure() {
    let sandbox = Sandbox::new();
    assert!(sandbox.allow("awk"));
    sandbox
        .run(&["init", "sum", "--template", "metric", "--verify", "test -e ok && true"])
        .exits(0);
    let path = format!("{BUNDLE}/verify.sh");
    let script = sandbox.read(&path).replace("{ :; }", "{ cat figure; }");
    sandbox.write(&path, script.replace("target=\n", "target=9.5\n"));
    let passes = |figure: &str| {
        let mut command = sandbox.write("figure", figure).command(sandbox.bin.join("bash"));
        Ran::of(command.arg(&path)).code == Some(0)
    };
    assert!(!passes("1"));
    sandbox.write("ok", "");
    assert_eq!(["9.5", "10", "", "fast"].map(passes), [true, false, false, false]);
}

#[test]
fn the_skill_goes_where_agents_look_and_replaces_no_ones_own() {
    let sandbox = Sandbox::new();
    sandbox.run(&["init", "first", "--no-skill"]).exits(0);
    assert!(!sandbox.exists(".agents"));
    sandbox.write(".cursor/skills/loopwarden/SKILL.md", "mine").run(&["init", "--force"]).exits(0);
    let skill = sandbox.read(".agents/skills/loopwarden/SKILL.md");
    assert_eq!(sandbox.read(".claude/skills/loopwarden/SKILL.md"), skill);
    assert_eq!(sandbox.read(".cursor/skills/loopwarden/SKILL.md"), "mine");
    assert!(skill.starts_with("---\nname: loopwarden\ndescription: "));
}

#[test]
fn agent_loop_init_writes_a_project_whose_example_runs_and_loses_nothing() {
    let sandbox = Sandbox::new();
    sandbox.sh("git branch -m trunk");
    sandbox.write(".gitignore", "build").write("REVIEWS.md", "mine");
    let init = |flags: &[&str]| Ran::of(&mut sandbox.alias("agent-loop-init", flags)).exits(0);
    init(&[]).says("kept      REVIEWS.md").says("GOAL.template.md");
    assert_eq!(json_in(&sandbox, PROFILE)["defaultBranch"], "trunk");
    init(&["--force"]).says("REVIEWS.md.bak");
    assert_eq!(sandbox.read("REVIEWS.md.bak"), "mine");
    let ignored = sandbox.read(".gitignore");
    assert!(ignored.starts_with("build\n\n# agent-loop runtime artifacts\n"));
    assert_eq!(ignored.matches('#').count(), 1);

    let ran = sandbox.commit().worker(FIX).run(&["run", "example-fix"]).exits(0);
    assert!(!ran.stderr.contains("warning"), "{}", ran.stderr);
}

#[test]
fn answers_go_to_the_bundle_and_the_shared_ones_to_the_profile() {
    let sandbox = Sandbox::new();
    sandbox.write(
        PROFILE,
        "{\n  // ours\n  \"defaults\": {\"model\": \"haiku\", \"delayMs\": 5},\n}\n",
    );
    let answers = json!({
        "runtime": "claude", "model": null, "verify": "make check", "allowTestEdits": true,
        "profile": {"hitlProvider": "file"},
    });
    sandbox.write("a.json", answers.to_string());
    Ran::of(&mut sandbox.alias("agent-loop-setup", &["--out", BUNDLE, "--answers", "a.json"]))
        .exits(0);
    let profile = sandbox.read(PROFILE);
    assert_eq!(
        serde_json::from_str::<Value>(&profile.replace("// ours", "").replace(",\n}", "}"))
            .unwrap(),
        json!({"defaults": {"delayMs": 5, "runtime": "claude"}, "hitlProvider": "file"})
    );
    has(&profile, "// ours");
    assert_eq!(
        json_in(&sandbox, &format!("{BUNDLE}/loop.json")),
        json!({"runtime": "claude", "verify": "make check", "allowTestEdits": true})
    );
}

#[test]
fn a_wrong_answer_is_named_and_nothing_is_written() {
    let sandbox = Sandbox::new();
    for (answers, cause) in [
        ("{\n\"maxIterations\": \"many\"}", "maxIterations must be"),
        (r#"{"runtime": "pi", "model": "sonnet"}"#, "does not suit pi"),
        (r#"{"profile": 3}"#, "profile must be an object"),
        ("[]", "one JSON object"),
    ] {
        sandbox.write("../a.json", answers);
        setup(&sandbox, &["--out", "sum", "--answers", "../a.json"], "")
            .exits(1)
            .says(cause)
            .says("a.json");
    }
    sandbox.write("../a.json", r#"{"verify": "make"}"#);
    setup(&sandbox, &["--answers", "../a.json"], "").exits(1).says("--out");
    setup(&sandbox, &[], "claude\n").exits(1).says("nothing was written");
    assert!(!sandbox.exists(".cursor"));
}

#[test]
fn the_plain_wizard_asks_again_after_a_wrong_answer_and_enter_keeps_what_is_set() {
    let sandbox = Sandbox::new();
    let input = "gpt\ncodex\nsonnet\n\nnone\nalways\n2\n\n0\n5\n$2.50\nfile\n\n";
    setup(&sandbox, &["--plain", "--out", "sum"], input).exits(0).says("not on the list");
    let wanted = json!({
        "runtime": "codex", "model": "gpt-5.6-luna", "reviewGate": false, "postQualityReview": true,
        "reviewRuntime": "claude", "reviewModel": "opus", "maxIterations": 5, "maxCostUsd": 2.5,
        "hitlOnFailure": true, "hitlProvider": "file",
    });
    assert_eq!(json_in(&sandbox, PROFILE)["defaults"], wanted);
    assert!(sandbox.exists(&format!("{BUNDLE}/verify.sh")));

    setup(&sandbox, &["--out", "sum"], &"\n".repeat(10)).exits(0);
    assert_eq!(json_in(&sandbox, PROFILE)["defaults"], wanted);
    assert_eq!(
        json_in(&sandbox, &format!("{BUNDLE}/loop.json"))["verify"],
        format!("bash {BUNDLE}/verify.sh")
    );
}

#[test]
fn the_wizard_keeps_a_command_runtime_and_takes_no_cap_for_it() {
    let sandbox = Sandbox::new();
    let defaults =
        json!({"runtime": "command", "agentCommand": ["cat"], "postQualityReview": false});
    sandbox.write(PROFILE, json!({"defaults": defaults}).to_string());
    setup(&sandbox, &[], "\n\n\n\n\n5\n\n\n").exits(0).says("reports no cost");
    let defaults = &json_in(&sandbox, PROFILE)["defaults"];
    assert_eq!([&defaults["runtime"], &defaults["maxCostUsd"]], [&json!("command"), &Value::Null]);
}

#[test]
fn on_a_terminal_the_wizard_has_menus() {
    let sandbox = Sandbox::new();
    let mut terminal = Terminal::start(sandbox.loopwarden(&["setup"]), 100);
    for (question, keys) in [
        ("not on PATH", "\x1b[B\r"),
        ("Its model", "\r"),
        ("A stronger model", "\r"),
        ("send the worker back", "off\r"),
        ("The most rounds", "3\r"),
        ("The most to spend", "\r"),
        ("the report is enough", "\r"),
    ] {
        terminal.wait_for(question);
        terminal.master.write_all(keys.as_bytes()).unwrap();
    }
    terminal.wait_for("Wrote:");
    let defaults = &json_in(&sandbox, PROFILE)["defaults"];
    assert_eq!([&defaults["runtime"], &defaults["maxIterations"]], [&json!("codex"), &json!(3)]);
}
