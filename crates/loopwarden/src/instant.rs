//! Reads the `--now` of the commands that can judge as of another instant.

use jiff::Timestamp;
use jiff::civil::DateTime;
use loopwarden_process::clock;

/// A time with an offset, or a local one.
pub fn parse(text: &str) -> Result<Timestamp, String> {
    let local = || clock::zone().to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let instant = text.parse().ok().or_else(local);
    instant.ok_or_else(|| "write a time such as 2026-03-02T18:43:00+09:00".to_owned())
}
