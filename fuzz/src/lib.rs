//! What the fuzz targets share: a fixed clock, and a log's whole way from bytes to report.

use std::io::Cursor;
use std::path::Path;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use loopwarden_core::classify::Classifier;
use loopwarden_logs::{Criteria, Options, Report, Style, read_stream};

pub fn now() -> Timestamp {
    Timestamp::from_second(1_780_000_000).unwrap()
}

/// A zone with clock changes.
pub fn zone() -> TimeZone {
    TimeZone::posix("EST5EDT,M3.2.0,M11.1.0").unwrap()
}

pub fn report_on(log: Vec<u8>) {
    let options = Options::new(Classifier::default(), now(), zone());
    let logs = read_stream(Path::new("-"), Cursor::new(log), &options).unwrap();
    let report = Report::new(logs, &options, &Criteria::default(), zone());
    let mut text = Vec::new();
    report.write_text(&mut text, Style { colour: false, all: true }).unwrap();
    report.write_json(&mut Vec::new()).unwrap();
    let is_harmful = |c: char| c.is_control() && c != '\n' && c != '\t';
    assert!(!String::from_utf8(text).unwrap().contains(is_harmful));
}
