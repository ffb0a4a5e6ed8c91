//! `report`.

use super::{HOSTILE, HOURLY, is_inert, wake};
use crate::support::*;

#[track_caller]
fn stands_alone(page: &str) {
    assert!(
        !["<script", "<link", " src=\"", "href=\"/", "href=\"?", "href=\"http"]
            .iter()
            .any(|it| page.contains(it)),
        "{page}"
    );
    has(page, "--ground:");
}

#[test]
fn the_history_becomes_one_file() {
    let sandbox = Sandbox::new();
    wake(sandbox.config(HOURLY), "j", &format!("echo \"{HOSTILE}\"; exit 1"));
    sandbox.run(&["report"]).exits(0).says("loopwarden-report.html");
    let page = sandbox.read("loopwarden-report.html");
    has(&page, "1 job needs you now");
    is_inert(&page);
    stands_alone(&page);
    sandbox.run(&["report", "--out", "no/such/folder"]).exits(1).says("cannot write");
}

#[test]
fn logs_need_no_history_and_are_never_overwritten() {
    let sandbox = Sandbox::new();
    sandbox.sh(
        r#"for h in $(seq 40 -1 1); do
            echo "===== $(date -d "$h hours ago" '+%F %T') cycle start ====="; echo "Closed item $h."
            echo "===== $(date -d "$h hours ago" '+%F %T') cycle end rc=$((h == 1 || h == 39)) ====="
        done > agent.log; echo words > notes.log"#,
    );
    let page = sandbox.run(&["report", "agent.log", "notes.log", "-o", "-"]).exits(0).stdout;
    for words in ["2 jobs: 1 paging, 1 not judged", "40 starts", "2 failed, hatched"] {
        has(&page, words);
    }
    stands_alone(&page);
    sandbox.run(&["report", "none.log"]).exits(1).says("cannot read none.log");
    sandbox.run(&["report", "agent.log", "-o", "./agent.log"]).exits(1).says("would overwrite");
    assert_eq!(sandbox.sh("ls $LOOPWARDEN_HOME"), "");
}
