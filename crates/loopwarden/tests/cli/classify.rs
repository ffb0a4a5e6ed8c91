//! `classify` as a script or a person calls it.

use std::fs::File;

use serde_json::{Value, json};

use crate::support::{Ran, Sandbox};

fn classify(sandbox: &Sandbox, output: &str, flags: &[&str]) -> Ran {
    sandbox.write("output", output);
    let mut command = sandbox.loopwarden(&["classify", "--now", "2026-03-02T18:43:00+09:00"]);
    let input = File::open(sandbox.repo.join("output")).unwrap();
    Ran::of(command.args(flags).env("TZ", "Asia/Tokyo").stdin(input))
}

#[test]
fn a_limit_is_given_with_its_reset_in_the_local_zone() {
    let (sandbox, banner) = (Sandbox::new(), "You've hit your limit · resets 11am (UTC)");
    let answer: Value =
        serde_json::from_str(&classify(&sandbox, banner, &["--json"]).exits(0).stdout).unwrap();
    let reset = "2026-03-02T20:00:00+09:00";
    assert_eq!(
        answer,
        json!({"signal": "usage_limit", "confirmed": true, "resets_at": reset, "evidence": banner})
    );
    classify(&sandbox, banner, &[]).says("usage limit").says("(in 1h17m)");
    classify(&sandbox, "Fixed it.", &[]).exits(0).says("no refusal");
}

#[test]
fn a_rule_in_the_settings_is_used_and_a_broken_one_is_named() {
    let sandbox = Sandbox::new();
    sandbox.config("[[classify.rules]]\npattern = '^gateway: no seats'\nsignal = 'credit'\n");
    classify(&sandbox, "Gateway: no seats left", &[]).says("out of credit");
    sandbox.config("[[classify.rules]]\npattern = '('\nsignal = 'credit'\n");
    classify(&sandbox, "", &[]).exits(1).says("classify rule 1");
}
