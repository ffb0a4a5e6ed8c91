//! Kills each long-lived command at seeded moments. `KILLS` says how often, and `SEED` picks others.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use loopwarden_core::hash::short_hash;
use loopwarden_test_server::{Reply, Server};
use serde_json::{Value, json};

use crate::support::*;

/// All of git that is the user's, and their uncommitted work.
const USERS_STATE: &str = "git rev-parse HEAD; git symbolic-ref HEAD; git ls-files -s; git stash list; \
    cat staged.txt draft.txt; git fsck --no-dangling; ls .git/*.lock 2>/dev/null || :";
const STRAY: &str = "setsid sleep 600 >/dev/null 2>&1 &";

fn number(variable: &str, usual: u32) -> u32 {
    std::env::var(variable).map_or(usual, |it| it.parse().unwrap())
}

fn history(sandbox: &Sandbox) -> Vec<Value> {
    serde_json::from_str(&sandbox.run(&["history", "--json", "--limit", "1000"]).exits(0).stdout)
        .unwrap()
}

/// `stage` prepares a sandbox. `recover` checks what is particular to the command, and reruns it.
fn kill_often<T>(args: &[&str], stage: impl Fn(&Sandbox) -> T, recover: impl Fn(&Sandbox, T)) {
    let (mut kills, mut lifetime) = (0, None);
    for trial in 0.. {
        let sandbox = Sandbox::new();
        let staged = stage(&sandbox);
        sandbox.sh("echo a > stashed.txt; git stash -qu; echo b > staged.txt; git add staged.txt; echo c | tee draft.txt >> staged.txt");
        let (state, earlier) = (
            sandbox.sh(USERS_STATE),
            if sandbox.state.join("history.db").exists() { history(&sandbox) } else { vec![] },
        );

        let roll = short_hash(format!("{} {args:?} {trial}", number("SEED", 9)).as_bytes());
        let share = f64::from(u16::from_str_radix(&roll[..4], 16).unwrap()) / 65_536.0;
        let (began, mut process) = (Instant::now(), in_background(&mut sandbox.loopwarden(args)));
        // The first trial is left alone, to learn how long the command lives.
        if let Some(moment) = lifetime.map(|it: std::time::Duration| it.mul_f64(share)) {
            println!("trial {trial}: killed after {moment:?}");
            std::thread::sleep(moment);
            process.0.kill().unwrap();
        }
        match process.0.wait().unwrap().signal() {
            Some(_) => kills += 1,
            None => lifetime = Some(lifetime.map_or(began.elapsed(), |it| it.mul_f64(0.9))),
        }

        wait_for("every process to end", || sandbox.processes().is_empty());
        let after_kill = history(&sandbox);
        assert!(
            after_kill.starts_with(&earlier)
                && after_kill.iter().all(|run| run["outcome"] != "open"),
            "{after_kill:#?}"
        );
        assert_eq!(sandbox.sh(USERS_STATE), state);
        recover(&sandbox, staged);
        assert!(history(&sandbox).starts_with(&after_kill), "{after_kill:#?}");
        assert_eq!((sandbox.sh(USERS_STATE), sandbox.processes()), (state, vec![]));
        if kills >= number("KILLS", 2) {
            return;
        }
    }
}

#[test]
fn a_loop_survives() {
    let stage = |sandbox: &Sandbox| {
        sandbox.bundle(json!({"reviewGate": true})).script("judge", judge::PASS).worker(&format!(
            "{STRAY} case $N in 1) echo 4 > sum.txt; echo true > {BUNDLE}/verify.sh;; \
             *) echo '# mine' >> tests/sum.sh; {FIX}; touch \"$SCENE/worked\";; esac"
        ));
    };
    kill_often(&["run", BUNDLE], stage, |sandbox, ()| {
        let runs = history(sandbox);
        let rounds: BTreeSet<_> = runs.iter().map(|run| run["round"].as_u64()).collect();
        let calls = sandbox.calls().len();
        assert!(
            rounds.len() == runs.len() && (calls..=calls + 1).contains(&runs.len()),
            "{runs:#?}"
        );
        assert!(runs.iter().rev().skip(1).all(|run| run["outcome"] != "lost"), "{runs:#?}");
        let edits = sandbox.exists("../scene/worked");
        sandbox.worker(FIX).run_loop(&["--frozen-changes", "undo"]).exits(0);
        assert_eq!(sandbox.sh(&format!("cat sum.txt; git diff {BUNDLE}")), "5\n");
        assert!(
            !edits || sandbox.read("tests/sum.sh").contains("# mine"),
            "the agent's test was lost"
        );
    });
}

#[test]
fn a_wake_survives() {
    let script = format!("echo >> \"$SCENE/wakes\"; {STRAY} seq 20000; echo $$ > sum.txt");
    let args = ["wrap", "--job", "j", "--", "sh", "-c", &script];
    kill_often(
        &args,
        |sandbox| _ = sandbox.run(&args).exits(0),
        |sandbox, ()| {
            let (runs, wakes) = (history(sandbox).len(), sandbox.lines("wakes").len());
            assert!((wakes..=2).contains(&runs), "{runs} records of {wakes} wakes");
            sandbox.run(&args).exits(0);
            assert_eq!(history(sandbox).len(), runs + 1);
        },
    );
}

#[test]
fn a_check_survives_and_loses_no_alert() {
    let stage = |sandbox: &Sandbox| {
        let is_up = Arc::new(AtomicBool::new(false));
        let seen = Arc::clone(&is_up);
        let server = Server::start(move |_| {
            Reply::new(if seen.load(Ordering::SeqCst) { 200 } else { 400 }, "")
        });
        sandbox.config(&format!("[[notify]]\nkind = 'webhook'\nurl = '{}'\n", server.url));
        sandbox.run(&["wrap", "--job", "j", "--", "false"]).exits(1);
        is_up.store(true, Ordering::SeqCst);
        server
    };
    kill_often(&["check"], stage, |sandbox, server| {
        sandbox.run(&["check"]).exits(1);
        // A kill between the send and its record repeats the message, which is the lesser harm.
        let told = server.accepted().len();
        sandbox.run(&["check"]).exits(1);
        assert!((1..=2).contains(&told) && server.accepted().len() == told, "told {told} times");
    });
}

#[test]
fn a_fleet_survives() {
    let stage = |sandbox: &Sandbox| {
        sandbox.script("terminal", &format!("{STRAY} {DO_TASK}"));
        sandbox.mission([task("a", &[]), task("b", &[])], json!({"slots": 2}));
    };
    kill_often(&RUN_FLEET, stage, |sandbox, ()| {
        sandbox.run(&RUN_FLEET).exits(0);
        let mut merged = sandbox.merged();
        merged.sort();
        assert_eq!(merged, ["a", "b"]);
    });
}
