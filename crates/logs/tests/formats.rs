//! Each log in `formats/` is read unaided. Its name lists how its runs turned out.

use std::io::Cursor;
use std::path::Path;

use jiff::tz::TimeZone;
use loopwarden_core::classify::Classifier;
use loopwarden_core::record::Outcome;
use loopwarden_logs::{Options, read_stream};

#[test]
fn wrappers_formats_are_read_without_options() {
    let options =
        Options::new(Classifier::default(), "2026-06-01T00:00:00Z".parse().unwrap(), TimeZone::UTC);
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats");
    let files: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    let misread = |file: &std::path::PathBuf| {
        let name = file.file_name().unwrap().to_str().unwrap();
        let logs = read_stream(Path::new("-"), Cursor::new(std::fs::read(file).unwrap()), &options);
        let outcome =
            |run: loopwarden_core::record::Run| serde_json::to_string(&run.outcome).unwrap();
        let outcomes: Vec<String> = logs.unwrap().runs("job").into_iter().map(outcome).collect();
        let outcomes = outcomes.join("-").replace('"', "");
        (name.split('.').nth(1) != Some(&outcomes)).then(|| format!("{name} read as {outcomes}"))
    };
    let wrong: Vec<String> = files.iter().filter_map(misread).collect();
    assert!(wrong.is_empty() && !files.is_empty(), "{wrong:#?}");
}

#[test]
fn an_end_marker_may_give_its_verdict_in_many_ways() {
    let options =
        Options::new(Classifier::default(), "2026-06-01T00:00:00Z".parse().unwrap(), TimeZone::UTC);
    for (good, bad) in [
        ("END agent 0", "END agent 1"),
        ("END run 1", "END run 1 FAILED"),
        ("Agent finished: log the error", "Agent finished: error"),
        ("Agent finished, status 0", "Agent finished, status 1"),
        ("Agent finished (code 0)", "Agent finished (code 2)"),
        ("Agent exited with code [0]", "Agent exited with code [1]"),
        ("Agent finished ret=0", "Agent finished ret=1"),
        ("Agent finished: OK", "Agent finished: FAIL"),
        ("Agent finished without error", "Agent finished: ERROR"),
        ("✅ Agent finished", "❌ Agent finished"),
        ("Agent finished successfully", "Agent finished unsuccessfully"),
        ("Agent finished success=true", "Agent finished success=false"),
        ("Agent exited normally", "Agent exited on signal 9"),
        ("Agent finished, failed: none", "Agent finished, failed: 2"),
        ("Agent finished, status 200", "Agent finished, status 200, push failed"),
    ] {
        let run = |(hour, end)| {
            format!(
                "[2026-03-02 1{hour}:00:00] Starting agent\nTidied up.\n[2026-03-02 1{hour}:04:00] {end}\n"
            )
        };
        let log: String = [good, good, bad, good].into_iter().enumerate().map(run).collect();
        let runs = read_stream(Path::new("-"), Cursor::new(log), &options).unwrap().runs("job");
        let outcomes: Vec<_> = runs.iter().map(|run| run.outcome).collect();
        assert_eq!(outcomes, [Outcome::Ok, Outcome::Ok, Outcome::Failed, Outcome::Ok], "{bad}");
    }
}
