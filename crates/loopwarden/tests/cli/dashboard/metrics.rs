//! `/metrics` and the example rules.

use super::{HOURLY, WORK, wake};
use crate::support::*;

const RULES: &str = include_str!("../../../../../docs/prometheus-rules.yml");

fn metrics(sandbox: &Sandbox) -> String {
    let served = sandbox.serve(&format!("{HOURLY}[jobs.new]"), &[]);
    wake(
        sandbox,
        "j",
        &format!(
            r#"{WORK}; echo '{{"type":"result","result":"Done.","num_turns":4,"total_cost_usd":0.5}}'"#
        ),
    );
    wake(sandbox, r#"say "a\b""#, "exit 1");
    served.page("/metrics")
}

#[test]
fn names_are_escaped_and_what_was_not_measured_has_no_sample() {
    let metrics = metrics(&Sandbox::new());
    for line in [
        r#"loopwarden_job_health{name="new",health="not_judged"} 1"#,
        r#"loopwarden_job_health{name="new",health="ok"} 0"#,
        r#"loopwarden_job_finding{name="say \"a\\b\"",kind="failed",severity="page"} 1"#,
        r#"loopwarden_job_today_cost_usd{name="j"} 0.5"#,
    ] {
        has(&metrics, &format!("\n{line}\n"));
    }
    assert!(
        !metrics.contains(r#"cost_usd{name="new""#) && !metrics.contains(r#"success{name="new""#)
    );
    let words = RULES.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    words
        .filter(|word| word.starts_with("loopwarden_"))
        .for_each(|name| has(&metrics, &format!("# TYPE {name} ")));
}

#[test]
#[ignore = "needs promtool; scripts/dashboard-tests runs it"]
fn promtool_accepts_the_metrics_and_the_rules() {
    let sandbox = Sandbox::new();
    assert!(sandbox.allow("promtool"), "install Prometheus, which has promtool");
    sandbox.write("metrics", metrics(&sandbox)).write("rules.yml", RULES);
    has(
        &sandbox
            .sh("promtool check metrics < metrics; promtool check rules --lint-fatal rules.yml"),
        "SUCCESS",
    );
}
