//! Budgets, usage limits, logins and keys.

use serde_json::json;

use crate::support::*;

const TWO_ACCOUNTS: &str = "
    [[accounts]]
    name = 'a'
    runtime = 'claude'
    env = { CLAUDE_CONFIG_DIR = '~/a' }
    [[accounts]]
    name = 'b'
    runtime = 'claude'
    env = { CLAUDE_CONFIG_DIR = '~/b' }";

#[test]
fn the_cli_is_given_what_is_left_and_a_rerun_resumes_with_the_spend() {
    let sandbox = Sandbox::new();
    sandbox.bundle(json!({"maxCostUsd": 1.5})).worker("COST=1; echo 1$N > sum.txt");
    sandbox.run_loop(&[]).exits(2).says("$2.00 is spent, and the cap is $1.50");
    sandbox.run_loop(&[]).exits(2);
    assert_eq!(sandbox.run_loop(&["--max-cost", "3"]).exits(2).done()["iterations"], 3);
    sandbox.run_loop(&["--fresh", "--max-iterations", "1"]).exits(2);
    let budget = |call: &String| {
        call.split("--max-budget-usd ").nth(1).unwrap().split(' ').next().unwrap().to_owned()
    };
    assert_eq!(sandbox.calls().iter().map(budget).collect::<Vec<_>>(), ["1.5", "0.5", "1", "1.5"]);
}

/// A `codex` that writes its session file as the real one does, and then runs `rest`.
fn fake_codex(sandbox: &Sandbox, rest: &str) {
    let usage = r#"{"input_tokens":3000000,"cached_input_tokens":1000000,"output_tokens":0}"#;
    sandbox.write("../bin/codex", format!(
        r#"#!/bin/bash
        echo "$*" >> "$SCENE/worker.calls"; echo $$ >> "$SCENE/pids"; usage='{usage}'
        echo '{{"type":"thread.started","thread_id":"t1"}}'; mkdir -p ~/.codex/sessions/2026/01/02
        echo '{{"payload":{{"type":"token_count","info":{{"total_token_usage":'$usage'}}}}}}' > ~/.codex/sessions/2026/01/02/rollout-x-t1.jsonl
        {rest}"#
    ));
    sandbox.sh("chmod +x ../bin/codex");
    sandbox.config("[prices.mine]\ninput = 1\ncache_read = 0.5\noutput = 9");
}

#[test]
fn tokens_are_priced_and_stop_an_agent_that_has_no_cap_of_its_own() {
    let sandbox = Sandbox::new();
    fake_codex(&sandbox, "exec sleep 120");
    sandbox.bundle(json!({"runtime": "codex", "model": "mine", "maxCostUsd": 2}));
    sandbox.run_loop(&[]).exits(2).says("stopped at its budget").says("about $2.50");
    assert_eq!((sandbox.calls().len(), sandbox.survivors().len()), (1, 0));
    assert_eq!(sandbox.records("log.ndjson")[0]["usage"]["costSource"], "estimated");
}

#[test]
fn a_cap_that_cannot_be_enforced_is_refused() {
    let sandbox = Sandbox::new();
    fake_codex(&sandbox, "");
    sandbox.bundle(json!({"maxCostUsd": 2}));
    sandbox
        .run_loop(&["--runtime", "codex", "--model", "unpriced"])
        .exits(1)
        .says("[prices.\"unpriced\"]");
    sandbox.run_loop(&["--agent-command", "claude"]).exits(1).says("cannot be enforced");
    assert_eq!(sandbox.calls().len(), 0);
}

#[test]
fn a_limit_rotates_parks_when_all_are_limited_and_is_remembered() {
    let sandbox = Sandbox::new();
    sandbox.config(TWO_ACCOUNTS).bundle(json!({"maxWait": "1m"}));
    sandbox.worker("echo ${CLAUDE_CONFIG_DIR##*/} >> $SCENE/accounts; limited 7200");
    assert_eq!(sandbox.run_loop(&[]).exits(2).says("Usage limit until").done()["iterations"], 0);
    sandbox.run_loop(&["--fresh"]).exits(2);
    assert_eq!(sandbox.lines("accounts"), ["a", "b"]);
    sandbox.run(&["doctor"]).says("at its usage limit until");
    sandbox.worker(FIX).run_loop(&["--retry-accounts"]).exits(0);
}

#[test]
fn a_terminal_counts_down_to_the_reset() {
    let sandbox = Sandbox::new();
    sandbox.bundle(json!({})).worker("limited 7200");
    let mut terminal = Terminal::start(sandbox.loopwarden(&["run", BUNDLE]), 80);
    terminal.wait_for("usage limit, resuming in 2h");
    assert_eq!(terminal.process.stop(rustix::process::Signal::INT), Some(130));
}

#[test]
fn tampering_in_a_refused_attempt_is_undone_too() {
    let sandbox = Sandbox::new();
    sandbox
        .bundle(json!({"maxIterations": 1}))
        .worker(&format!("[ $N = 2 ] || {{ echo true > {BUNDLE}/verify.sh; limited 1; }}"));
    sandbox.run_loop(&[]).exits(2).says("Max iterations");
    has(&sandbox.prompt(2), "verify.sh (changed)");
}

#[test]
fn a_dead_login_or_empty_credit_parks_at_once_with_the_remedy() {
    for (refusal, remedy) in [
        ("authentication_failed 'Not logged in · Please run /login'", "claude auth login"),
        ("billing_error 'Credit balance is too low'", "Add credit"),
    ] {
        let sandbox = Sandbox::new();
        sandbox
            .bundle(json!({}))
            .worker(&format!("refuse {refusal}"))
            .run_loop(&[])
            .exits(2)
            .says(remedy);
        assert_eq!(sandbox.calls().len(), 1);
    }
}

#[test]
fn a_second_context_overflow_in_a_row_parks() {
    let sandbox = Sandbox::new();
    sandbox
        .bundle(json!({}))
        .worker("echo 1$N > sum.txt; refuse invalid_request 'Prompt is too long'");
    assert_eq!(sandbox.run_loop(&[]).exits(2).says("Split the goal").done()["iterations"], 2);
}

#[test]
fn a_key_that_would_be_billed_in_a_subscriptions_place_is_dropped_by_name() {
    let sandbox = Sandbox::new();
    sandbox
        .bundle(json!({"maxIterations": 1}))
        .worker("echo \"${ANTHROPIC_API_KEY:-none}\" >> $SCENE/keys");
    let run = |token: &str, flags: &[&str]| {
        let mut command = sandbox.loopwarden(&[&["run", BUNDLE], flags].concat());
        Ran::of(command.env("ANTHROPIC_API_KEY", "made-up").env("CLAUDE_CODE_OAUTH_TOKEN", token))
            .exits(2)
    };
    assert!(!run("token", &[]).says("ANTHROPIC_API_KEY is set").stderr.contains("made-up"));
    run("token", &["--use-api-key"]);
    run("", &[]);
    assert_eq!(sandbox.lines("keys"), ["none", "made-up", "made-up"]);
}

#[test]
fn work_that_was_finished_before_a_limit_need_not_wait_for_the_reset() {
    let sandbox = Sandbox::new();
    sandbox.bundle(json!({})).worker(&format!("{FIX}; limited 90000")).run_loop(&[]).exits(0);
}

#[test]
fn an_agent_that_works_and_only_talks_of_a_401_is_not_refused() {
    let sandbox = Sandbox::new();
    let agent = "echo x >> notes; echo 'Error: 401 Unauthorized: invalid api key'";
    sandbox.bundle(
        json!({"runtime": "command", "agentCommand": ["sh", "-c", agent], "maxIterations": 2}),
    );
    assert_eq!(sandbox.run_loop(&[]).exits(2).done()["iterations"], 2);
}
