//! `loopwarden work`: from a list to a branch, and on to a pull request.

mod delivery;
mod earlier_tests;
pub mod github;
mod own_checks;
mod questions;
mod repairs;
mod reruns;
mod reverts;
mod soak;
mod tasks;

use std::process::Command;

use serde_json::Value;

use crate::support::*;

const DO: &str = "echo $LOOPWARDEN_TASK > $LOOPWARDEN_TASK.txt";
const BREAK: &str = "echo 0 > sum.txt";

/// A project whose check is green, with `list` as its `TODO.md`.
fn project(list: &str, worker: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("TODO.md", list).write("sum.txt", "5\n").commit().script("judge", judge::PASS);
    sandbox.worker(&format!("echo $LOOPWARDEN_TASK >> $SCENE/tried\n{worker}"));
    sandbox
}

fn work(sandbox: &Sandbox, flags: &[&str]) -> Command {
    sandbox.loopwarden(&[&["work", "TODO.md", "--verify", RUN_TESTS, "--json"], flags].concat())
}

fn report(command: &mut Command, code: i32) -> Value {
    serde_json::from_str(&Ran::of(command).exits(code).stdout).unwrap()
}

fn statuses(report: &Value) -> Vec<&str> {
    report["tasks"].as_array().unwrap().iter().map(|it| it["status"].as_str().unwrap()).collect()
}

fn subjects(sandbox: &Sandbox) -> Vec<String> {
    sandbox
        .sh("git log --reverse --format=%s main..loopwarden/todo")
        .lines()
        .map(str::to_owned)
        .collect()
}
