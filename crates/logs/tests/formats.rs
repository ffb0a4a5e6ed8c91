//! Each log in `formats/` is read unaided. Its name lists how its runs turned out.

use std::io::Cursor;
use std::path::Path;

use jiff::tz::TimeZone;
use loopwarden_core::classify::Classifier;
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
