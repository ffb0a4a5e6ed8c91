//! How runs and judged jobs are shown, in the terminal and on the dashboard alike.

pub mod jobs;
pub mod runs;

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;
use serde_json::Value;

/// RFC 3339, with the offset that `zone` has at that time.
pub fn json_time(time: Option<Timestamp>, zone: &TimeZone) -> Value {
    let written =
        |time: Timestamp| format!("{:.0}", time.display_with_offset(zone.to_offset(time)));
    time.map(written).into()
}

/// Whole seconds as an integer, and others to the millisecond.
pub fn json_seconds(length: Option<Duration>) -> Value {
    match length.map(|length| length.as_millis() as u64) {
        Some(milliseconds) if milliseconds % 1000 == 0 => (milliseconds / 1000).into(),
        milliseconds => milliseconds.map(|it| it as f64 / 1000.0).into(),
    }
}

/// A plain enum's name in JSON, as words.
pub fn words(value: impl Serialize) -> String {
    serde_json::to_value(value).unwrap_or_default().as_str().unwrap_or_default().replace('_', " ")
}

/// A value that may not have been measured, which is then empty.
pub fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

/// A length in its largest unit or two, and never finer than a person cares for.
pub fn roughly(length: Duration) -> String {
    let unit = match length.as_secs() {
        0..60 => 1,
        60..36_000 => 60,
        _ => 3600,
    };
    loopwarden_core::duration::format(Duration::from_secs(length.as_secs() / unit * unit))
}

pub fn ago(time: Timestamp, now: Timestamp) -> String {
    format!("{} ago", roughly(loopwarden_core::duration::between(time, now)))
}
