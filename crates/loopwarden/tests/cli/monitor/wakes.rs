//! What `wrap` does to a command, and what it records.

use rustix::process::Signal;

use super::*;

#[test]
fn input_output_and_the_exit_code_pass_through_untouched() {
    let sandbox = Sandbox::new();
    let stdin = std::fs::File::open(sandbox.repo.join("sum.txt")).unwrap();
    let output = sandbox
        .wrapping(&[], r"cat; printf '\377\033[1m'; echo oops >&2; exit 3")
        .stdin(stdin)
        .output()
        .unwrap();
    assert_eq!(
        (output.status.code(), &output.stdout[..], &output.stderr[..]),
        (Some(3), &b"0\n\xff\x1b[1m"[..], &b"oops\n"[..])
    );
    assert_eq!(
        sandbox.history(&["outcome", "exit_code", "summary", "cost_usd"]),
        json!([["failed", 3, "oops", null]])
    );
    assert!(!sandbox.run(&["show"]).exits(0).says("oops").stdout.contains('\x1b'));
}

#[test]
fn a_timeout_a_124_a_signal_and_a_failed_start_are_told_apart() {
    let sandbox = Sandbox::new();
    sandbox
        .wake(&["--timeout", "1s"], &format!("setsid bash -c '{HANG}' & {HANG}"))
        .exits(124)
        .says("timed out after 1s");
    assert!(sandbox.survivors().is_empty());
    sandbox.wake(&[], "exit 124").exits(124);
    sandbox.wake(&[], "kill -9 $$").exits(137);
    sandbox
        .run(&["wrap", "--job", "j", "--", "no-such-agent"])
        .exits(127)
        .says("not found on PATH");
    let expected = json!([
        ["timed_out", "timeout", null],
        ["failed", "exited", null],
        ["failed", "signalled", 9],
        ["failed", "failed_to_spawn", null]
    ]);
    assert_eq!(sandbox.history(&["outcome", "ending", "signal"]), expected);
}

#[test]
fn children_live_on_only_when_asked_and_then_block_no_later_wake() {
    let sandbox = Sandbox::new();
    let script = "(until [ -e $SCENE/quit ] || [ ! -d $SCENE ]; do sleep 0.05; done) & echo $! > $SCENE/pids";
    sandbox.wake(&[], script).exits(0);
    assert!(sandbox.survivors().is_empty());
    sandbox.wake(&["--keep-children"], script).exits(0);
    sandbox.wake(&[], "true").exits(0);
    assert_eq!(sandbox.survivors().len(), 1);
    sandbox.sh("touch $SCENE/quit");
    wait_for("the child to quit", || sandbox.survivors().is_empty());
}

#[test]
fn an_overlapping_wake_is_skipped_and_a_killed_one_is_lost() {
    let sandbox = Sandbox::new();
    sandbox.config(HOURLY).wake(&[], "exit 1");
    let first = sandbox.start_hanging_wake();
    sandbox.wake(&[], "touch ran").exits(75).says("still going");
    assert!(!sandbox.exists("ran"));
    assert_eq!(sandbox.findings(&[]), ["failed"]);
    first.stop(Signal::KILL);
    assert_eq!(sandbox.findings(&[]), ["lost"]);
    sandbox.wake(&[], WORK).exits(0);
    assert!(sandbox.survivors().is_empty());
    assert_eq!(sandbox.history(&["outcome"]), json!([["failed"], ["lost"], ["skipped"], ["ok"]]));
}

#[test]
fn a_terminated_wrap_stops_its_command_and_is_no_success() {
    let sandbox = Sandbox::new();
    assert_eq!(sandbox.start_hanging_wake().stop(Signal::TERM), Some(143));
    assert!(sandbox.survivors().is_empty());
    assert_eq!(
        (sandbox.last_run(&["outcome"]), sandbox.findings(&[])),
        (json!(["interrupted"]), vec!["lost".into()])
    );
}

#[test]
fn thirty_two_wakes_at_once_on_a_new_history_lose_no_record() {
    let sandbox = Sandbox::new();
    let start = |number: usize| {
        let mut command = sandbox.loopwarden(&[
            "wrap",
            "--job",
            &format!("j{}", number % 24),
            "--",
            "echo",
            "hi",
        ]);
        command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let wakes: Vec<_> = (0..32).map(start).collect();
    let ran = wakes
        .into_iter()
        .map(|wake| wake.wait_with_output().unwrap())
        .filter(|it| it.status.success())
        .count();
    let outcomes = sandbox.history(&["outcome"]);
    let count = |outcome| outcomes.as_array().unwrap().iter().filter(|it| it[0] == outcome).count();
    assert_eq!((count("ok"), count("skipped")), (ran, 32 - ran));
}

#[test]
fn no_fault_of_ours_stops_the_job() {
    let sandbox = Sandbox::new();
    sandbox.config("[jobs.j\n").wake(&[], "echo ran").exits(0).says("ran\n").says("line 1");
    sandbox.config("");
    std::fs::remove_file(sandbox.state.join("history.db")).unwrap();
    std::fs::create_dir(sandbox.state.join("history.db")).unwrap();
    let first = sandbox.start_hanging_wake();
    sandbox.wake(&[], "true").exits(75);
    first.stop(Signal::TERM);
    sandbox.wake(&[], "echo ran; exit 4").exits(4).says("ran\n").says("will not be recorded");
    Ran::of(sandbox.wrapping(&[], "echo ran").env("LOOPWARDEN_HOME", "sum.txt/state"))
        .exits(0)
        .says("ran\n");
}

#[test]
fn a_reader_that_has_gone_does_not_end_the_job() {
    let sandbox = Sandbox::new();
    sandbox.sh(&format!(
        "'{}' wrap --job j -- sh -c 'seq 200000; touch done' | true",
        crate::support::BINARY
    ));
    assert_eq!((sandbox.exists("done"), sandbox.last_run(&["outcome"])), (true, json!(["ok"])));
}

#[test]
fn a_failure_or_a_limit_is_seen_behind_exit_zero() {
    let sandbox = Sandbox::new();
    for (script, kind) in [
        ("echo 'Invalid API key · Please run /login'", "auth"),
        (r#"echo '{"type":"result","subtype":"error_max_turns","num_turns":9}'"#, "failed"),
        ("echo", "ran_empty"),
    ] {
        sandbox.wake(&[], script).exits(0);
        assert_eq!(sandbox.findings(&[]), [kind]);
    }
}

#[test]
fn cost_is_read_from_stdout_alone_and_a_resumed_conversation_is_charged_its_growth() {
    let sandbox = Sandbox::new();
    sandbox.wake(
        &[],
        &format!("printf 'warning: no line end' >&2; {}; {} >&2", costing(0.25), costing(9.0)),
    );
    for (usd, tokens) in [(1.0, 100), (1.5, 150)] {
        let result = json!({"type": "result", "result": "Done.", "session_id": "a".repeat(36),
                            "total_cost_usd": usd, "usage": {"input_tokens": tokens, "output_tokens": tokens}});
        sandbox.wake(&[], &format!("echo '{result}'"));
    }
    let expected = json!([[0.25, 4, null], [1.0, null, 100], [0.5, null, 50]]);
    assert_eq!(sandbox.history(&["cost_usd", "turns", "input_tokens"]), expected);
}

#[test]
fn the_daily_cap_stops_launches_even_beside_a_typo_in_another_job() {
    let sandbox = Sandbox::new();
    // A zone in which it is about noon, so that the day does not end during the test.
    let hour = i32::from(jiff::tz::TimeZone::UTC.to_datetime(clock::now()).hour());
    let job = format!("{HOURLY}max_daily_cost_usd = 1\ntimezone = '{:+03}:00'\n", 12 - hour);
    sandbox.config(&job).wake(&[], &costing(0.6)).exits(0);
    sandbox.wake(&[], &costing(0.6)).exits(0);
    sandbox.config(&format!("{job}[jobs.other]\nevry = 1"));
    sandbox.wake(&[], "touch ran").exits(75).says("spent $1.20 today");
    assert_eq!(
        (sandbox.exists("ran"), sandbox.config(&job).findings(&[])),
        (false, vec!["spend_cap".into()])
    );
}

#[test]
fn a_missing_secret_fails_loudly_and_a_billed_key_is_named_but_never_kept() {
    let sandbox = Sandbox::new();
    sandbox
        .wake(&["--require-env", "HOME,BOT_TOKEN"], "touch ran")
        .exits(78)
        .says("BOT_TOKEN is not set");
    assert_eq!((sandbox.exists("ran"), sandbox.findings(&[])), (false, vec!["failed".into()]));

    let mut wake = sandbox.wrapping(&[], "echo key=$ANTHROPIC_API_KEY made-up-key-123; exit 1");
    let ran = Ran::of(wake.env("ANTHROPIC_API_KEY", "made-up-key-123")).says("key=made-up-key-123");
    has(&ran.stderr, "ANTHROPIC_API_KEY is set");
    sandbox.run(&["show", "--transcript"]).says("key=[hidden]");
    assert_eq!(sandbox.sh("grep -rl made-up-key $LOOPWARDEN_HOME || true"), "");
}

#[test]
fn a_transcript_is_capped_and_expires_while_its_record_stays() {
    let sandbox = Sandbox::new();
    sandbox
        .config("[jobs.j]\nmax_transcript_mb = 1")
        .wake(&[], "echo first; yes | head -c 5000000; echo last");
    let transcript = sandbox.run(&["show", "1", "--transcript"]).stdout;
    assert!(
        transcript.starts_with("first")
            && transcript.ends_with("last\n")
            && transcript.len() < 2_200_000
    );
    sandbox.config("[history]\nkeep = '1ms'").wake(&[], "echo next");
    sandbox.run(&["show", "1"]).exits(0).says("has expired");
}

#[test]
fn history_lists_loop_rounds_too_and_gives_a_spreadsheet_no_formula() {
    let sandbox = Sandbox::new();
    sandbox.bundle(json!({})).worker(crate::support::FIX).run_loop(&[]).exits(0);
    sandbox.wake(&[], "echo '=cmd(1,2)'");
    assert_eq!(sandbox.history(&["trigger", "round"]), json!([["loop", 1], ["wrap", null]]));
    let csv = sandbox.run(&["history", "--job", "j", "--csv"]).stdout;
    assert!(
        csv.starts_with("id,job,") && csv.contains(",\"'=cmd(1,2)\",") && csv.lines().count() == 2,
        "{csv}"
    );
    sandbox.run(&["history"]).says("#1");
    sandbox.run(&["show", "9"]).exits(1).says("no such run");
}

#[test]
fn a_long_wake_keeps_the_machine_awake() {
    let sandbox = Sandbox::new();
    let inhibitor = "#!/bin/sh\necho $$ >> $SCENE/pids; touch $SCENE/awake; exec sleep 120";
    sandbox.write("../bin/systemd-inhibit", inhibitor).sh("chmod +x ../bin/systemd-inhibit");
    sandbox.wake(&["--timeout", "60s"], "until [ -e $SCENE/awake ]; do sleep 0.05; done").exits(0);
    assert_eq!(sandbox.survivors(), [] as [String; 0]);
}

#[test]
fn a_busy_jobs_weekend_is_known_from_more_than_its_recent_starts() {
    use loopwarden_core::record::{Outcome, Run, Trigger};
    use loopwarden_store::{LockName, Store};

    let sandbox = Sandbox::new();
    let store = Store::open(&sandbox.state).unwrap();
    let monday = "2026-03-02T00:00:00Z".parse().unwrap();
    let mut quarters = (0..12 * 96).filter(|quarter| quarter / 96 % 7 < 5);
    let add = |quarter: u64| {
        let at = Some(duration::after(monday, Duration::from_mins(15 * quarter)));
        let run = Run { outcome: Outcome::Ok, ended_at: at, ..Run::open("j", Trigger::Wrap, at) };
        store.update_run(store.begin_run(&run, &LockName::job("j"))?, &run)
    };
    store.atomically(|| quarters.try_for_each(add)).unwrap();
    sandbox.config("[jobs.j]\ntimezone = 'UTC'");
    assert_eq!(sandbox.findings(&["--now", "2026-03-15T12:00:00Z"]), [""; 0]);
    assert_eq!(sandbox.findings(&["--now", "2026-03-16T12:00:00Z"]), ["missed"]);
}

#[test]
fn an_agent_that_died_behind_exit_0_has_failed_even_with_an_empty_queue() {
    let sandbox = Sandbox::new();
    sandbox.config(HOURLY);
    for (script, fails) in [
        ("no-such-agent; true", true),
        ("echo Request timed out", true),
        ("echo Error: Input must be provided >&2; echo wake finished", true),
        (r"printf 'Error: Cannot find module x\n    at load (a.js:1)\n\nNode.js v22.1.0\n'", true),
        ("echo fatal: no upstream >&2; echo Nothing is left to do.", false),
    ] {
        sandbox.wake(&["--queue-command", "echo 0"], script).exits(0);
        assert_eq!(sandbox.findings(&[]) == ["failed"], fails, "{script}");
    }
}

#[test]
fn a_result_behind_a_timestamp_is_charged() {
    let sandbox = Sandbox::new();
    for stamp in ["2026-03-02T10:00:00Z", "Mar 02 10:00:00", "[10:00:00]"] {
        sandbox.wake(&[], &format!("printf '%s ' '{stamp}'; {}", costing(0.5)));
        assert_eq!(sandbox.last_run(&["cost_usd"]), json!([0.5]), "{stamp}");
    }
}

#[test]
fn a_cap_that_is_no_longer_fed_pages() {
    let (sandbox, cap) = (Sandbox::new(), ["--max-daily-cost", "9"]);
    sandbox.config(HOURLY).wake(&cap, &costing(0.5));
    for wakes in 1..=3 {
        sandbox.wake(&cap, WORK);
        assert_eq!(sandbox.findings(&[]) == ["spend_cap"], wakes == 3);
    }
}
