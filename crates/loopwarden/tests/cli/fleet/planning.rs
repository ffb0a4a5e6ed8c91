//! `fleet plan`.

use std::io::Write;

use serde_json::json;

use crate::support::*;

fn draft(after: &str) -> String {
    let tasks = [task("a", &[]), task("b", &[after])];
    format!(
        "echo 'Here it is: {}'",
        json!({"name": "m", "permissions": "all", "setup": "touch ran", "tasks": tasks})
    )
}

#[test]
fn a_draft_is_checked_shown_and_saved_only_once_confirmed() {
    let sandbox = Sandbox::new();
    sandbox.script(
        "judge",
        &format!("if [[ $N == 1 ]]; then {}; else {}; fi", draft("z"), draft("a")),
    );
    let shown =
        sandbox.run(&["fleet", "plan", "Write two files"]).exits(0).says("Not saved").stdout;
    has(&sandbox.lines("judge.2.prompt").join("\n"), "\"z\", which is not a task");
    assert!(
        !sandbox.exists("mission.toml")
            && !shown.contains("permissions")
            && !shown.contains("setup")
    );

    let mut terminal =
        Terminal::start(sandbox.loopwarden(&["fleet", "plan", "Write two files"]), 80);
    terminal.wait_for("[y/N]");
    terminal.master.write_all(b"y\r").unwrap();
    terminal.wait_for("Saved");
    assert_eq!(sandbox.read("mission.toml"), shown);
    sandbox.run(&["fleet", "plan", "More", "--yes"]).exits(1).says("mission.toml exists");
}

#[test]
fn a_draft_that_stays_unusable_is_an_error() {
    let sandbox = Sandbox::new();
    sandbox.script("judge", "echo I would rather not.");
    sandbox.run(&["fleet", "plan", "Do it", "--yes"]).exits(1).says("no JSON object");
    assert_eq!(sandbox.lines("judge.calls").len(), 2);
}
