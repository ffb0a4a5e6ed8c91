//! Classifies each message of `data/messages.txt` as a run's whole output.

use jiff::tz::TimeZone;
use loopwarden_core::classify::{Circumstances, Classifier};
use loopwarden_core::record::Stream;

fn confirmed_signal(output: &str) -> String {
    let mut scanner = Classifier::default().scanner();
    scanner.feed(Stream::Stdout, output.replace('⏎', "\n").as_bytes());
    let now = "2026-03-02T09:00:00Z".parse().unwrap();
    let unknown = Circumstances { ending: None, runtime: None, now, zone: TimeZone::UTC };
    match scanner.finish(&unknown).filter(|refusal| refusal.confirmed) {
        Some(refusal) => serde_json::to_value(refusal.signal).unwrap().as_str().unwrap().to_owned(),
        None => "none".to_owned(),
    }
}

#[test]
fn refusals_are_named_and_lookalikes_are_not() {
    let rows = include_str!("data/messages.txt").lines().filter(|row| !row.starts_with('#'));
    let wrong: Vec<String> = rows
        .filter_map(|row| {
            let (accepted, output) = row.split_once(' ').unwrap();
            let got = confirmed_signal(output);
            accepted.split('|').all(|label| label != got).then(|| format!("{got} for {row}"))
        })
        .collect();
    assert!(wrong.is_empty(), "{} wrong:\n{}", wrong.len(), wrong.join("\n"));
}
