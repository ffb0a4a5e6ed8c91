//! Under the name `loopguard`: that tool's flags, findings, exit codes and JSON.

use serde_json::{Value, json};

use crate::logs::{NOW, WORK, cycle, end, healthy, parsed, start};
use crate::support::{Ran, Sandbox};

fn loopguard(sandbox: &Sandbox, log: &str, flags: &[&str]) -> Ran {
    sandbox.write("logs/a.log", log);
    Ran::of(sandbox.alias("loopguard", &["logs"]).args(flags).args(NOW))
}

fn keys(object: &Value) -> String {
    object.as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ")
}

#[test]
fn the_json_has_loopguards_keys_in_its_order() {
    let sandbox = Sandbox::new();
    let report = parsed(loopguard(&sandbox, &healthy(11..12), &["--json", "absent"]).exits(0));
    let top = "version cycles suggestion stale declared_interval files_without_cycles flat \
               cycles_excluded_by_since unmatched_end_markers catalogue";
    let each =
        "source started ended rc problems notes unfinished abandoned duration_s output_chars ok";
    assert!(keys(&report).starts_with(top) && keys(&report["cycles"][0]).starts_with(each));
    let flat = parsed(loopguard(&sandbox, "2026-03-02 11:00:00 woke\n", &["--json"]).exits(2));
    assert_eq!(keys(&flat), "version cycles flat files_without_cycles catalogue");
    assert_eq!(flat["flat"][0]["silence_s"], json!(3600.0));
}

#[test]
fn each_fault_of_a_run_is_a_finding_and_talk_of_one_is_not() {
    let sandbox = Sandbox::new();
    let after_work = |line: &str| cycle(11, &format!("{}\n{line}", WORK[0]), 0);
    for (log, code, words) in [
        (cycle(11, WORK[0], 124), 1, "killed by a timeout"),
        (cycle(11, "Done.", 0), 1, "only 5 characters"),
        (cycle(10, WORK[0], 0) + &cycle(11, WORK[0], 0), 1, "100% the same"),
        (start(10) + &healthy(11..12), 1, "killed before it could finish"),
        (healthy(7..10) + &start(11), 1, "killed or hung"),
        (start(11), 0, "still running"),
        (start(10) + &healthy(11..12) + &end(11, 0), 1, "two loops"),
        (healthy(1..4), 1, "no run has started for 9h"),
        (after_work("You've hit your limit · resets 4pm"), 1, "resets 2026-03-02 16:00"),
        (after_work("The fixture says `usage limit reached`."), 1, "- unconfirmed: "),
        (after_work("The usage limit was not hit."), 0, "ignored 1 line"),
        (after_work("src/limits.rs:429: rate limit exceeded"), 0, "Healthy"),
    ] {
        loopguard(&sandbox, &log, &["--stale", "240"]).exits(code).says(words);
    }
}

#[test]
fn an_empty_window_is_a_finding_and_bad_usage_is_not() {
    let (sandbox, old) = (Sandbox::new(), healthy(1..2).replace("03-02", "02-20"));
    let report = parsed(loopguard(&sandbox, &old, &["--json", "--since=2"]).exits(1));
    assert_eq!(report["cycles_excluded_by_since"], 1);
    loopguard(&sandbox, &old, &["--since", "0"]).exits(2);
    loopguard(&sandbox, &old, &["--start-re", "begin"]).exits(2).says("no group named ts");
}

#[test]
fn the_interval_file_is_judged_in_every_state() {
    let sandbox = Sandbox::new();
    let (finished, open) = (healthy(10..12), healthy(10..11) + &start(11));
    for (log, content, seconds, is_finding) in [
        (&finished, "45\n", json!(2700.0), false),
        (&finished, "45 minutes", json!(null), true),
        (&open, "", json!(null), false),
        (&finished, "45 2026-03-02T20:00:03+09:00", json!(2700.0), false),
        (&open, "45 2026-03-02 10:00:00", json!(2700.0), false),
        (&finished, "45 2026-03-02 10:00:00", json!(null), true),
        (&open, "45 2026-03-02 09:00:00", json!(null), true),
    ] {
        sandbox.write("next", content);
        let ran = loopguard(&sandbox, log, &["--json", "--next-interval-file", "next"]);
        let declared = &parsed(ran.exits(is_finding.into()))["declared_interval"];
        assert_eq!(
            (&declared["seconds"], &declared["is_finding"]),
            (&seconds, &is_finding.into()),
            "{content}"
        );
    }
}

#[test]
fn a_guess_at_the_markers_is_only_printed_and_it_works() {
    let sandbox = Sandbox::new();
    let run = |n, code| {
        format!(
            "[2026-03-02 1{n}:00:00] INFO run {n} begin\n{}\n[2026-03-02 1{n}:04:00] INFO run {n} finished exit={code}\n",
            WORK[n]
        )
    };
    let log = run(0, 0) + &run(1, 7);
    let guess = loopguard(&sandbox, &log, &[])
        .exits(2)
        .says("duration, timeouts, thin output, repeats")
        .stderr;
    let options: Vec<&str> =
        guess.lines().last().unwrap().split('\'').map(str::trim).take(4).collect();
    let report = parsed(loopguard(&sandbox, &log, &[&options[..], &["--json"]].concat()).exits(1));
    assert_eq!(
        (&report["cycles"][1]["rc"], &report["cycles"][1]["duration_s"]),
        (&json!(7), &json!(240.0))
    );
}
