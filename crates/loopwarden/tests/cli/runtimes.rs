//! Checking and choosing runtimes from the command line.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::*;

fn install(sandbox: &Sandbox, program: &str, script: &str) {
    let path = sandbox.bin.join(program);
    let _ = std::fs::remove_file(&path);
    std::fs::write(&path, format!("#!/bin/bash\n{script}\n")).unwrap();
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
}

#[test]
fn agent_check_fails_until_the_runtime_is_installed_and_has_a_login() {
    let sandbox = Sandbox::new();
    let check = || sandbox.alias("agent-check", &["pi"]);
    Ran::of(&mut check()).exits(1).says("npm install -g");
    install(&sandbox, "pi", "echo 1.10.0");
    Ran::of(&mut check()).exits(1).says("none was found").says("OPENROUTER_API_KEY");
    let ran = Ran::of(check().env("OPENROUTER_API_KEY", "hunter2")).exits(0).says("not tried");
    assert!(!ran.stdout.contains("hunter2"));
    sandbox.write("../.pi/agent/auth.json", "{}");
    Ran::of(&mut check()).exits(1);
    sandbox.write("../.pi/agent/auth.json", r#"{"openrouter": {"key": "made-up"}}"#);
    Ran::of(&mut check()).exits(0).says("auth.json");
    sandbox.run(&["doctor", "pie"]).exits(1).says("opencode, pi");
}

#[test]
fn a_program_that_is_too_old_or_only_has_the_name_is_a_problem() {
    let sandbox = Sandbox::new();
    install(&sandbox, "muse", "echo MusE 4.2");
    sandbox.run(&["doctor", "muse"]).exits(1).says("another program");
    for (version, code) in [("2.1.99", 1), ("2.1.169", 0), ("2.10.0", 0)] {
        install(&sandbox, "claude", &format!("echo '{version} (Claude Code)'"));
        sandbox.run(&["doctor", "claude"]).exits(code);
    }
}

#[test]
fn the_install_check_needs_no_agent() {
    let sandbox = Sandbox::new();
    sandbox.sh("rm ../bin/claude");
    let ran =
        Ran::of(&mut sandbox.alias("agent-loop-doctor", &["--install-check", "--json"])).exits(0);
    assert_eq!(serde_json::from_str::<serde_json::Value>(&ran.stdout).unwrap()["ok"], true);
    Ran::of(&mut sandbox.alias("agent-loop-doctor", &[])).exits(1);
}

#[test]
fn agent_loopers_timeout_variables_bound_their_runtimes() {
    for (runtime, program, variable) in [
        ("cursor", "cursor-agent", "AGENT_LOOP_CURSOR_TIMEOUT_MS"),
        ("muse", "muse", "AGENT_LOOP_MUSE_TIMEOUT_MS"),
    ] {
        let sandbox = Sandbox::new();
        install(&sandbox, program, "exec sleep 30");
        sandbox.bundle(json!({"runtime": runtime, "maxIterations": 1}));
        let run = |value| Ran::of(sandbox.loopwarden(&["run", BUNDLE]).env(variable, value));
        for wrong in ["soon", "0", "-5"] {
            run(wrong).exits(1).says(variable);
        }
        run("1000").exits(2).says("timed out after 1s");
    }
}

#[test]
fn a_cap_parks_the_loop_when_the_cli_turns_out_not_to_know_the_price() {
    let sandbox = Sandbox::new();
    let message = json!({"type": "message_end", "message": {
        "role": "assistant", "stopReason": "toolUse", "usage": {"input": 900, "cost": {"total": 0}},
    }});
    install(&sandbox, "pi", &format!("echo '{message}'; exec sleep 30"));
    sandbox.bundle(json!({"runtime": "pi", "maxCostUsd": 5}));
    let ran = sandbox.run_loop(&[]).exits(2).says("no known price");
    assert_eq!(ran.done()["iterations"], 1);
}
