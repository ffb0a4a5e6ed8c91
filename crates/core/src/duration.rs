//! Durations as users write and read them: `90s`, `10m`, `1h30m`, `2d`.

use std::time::Duration;

use jiff::Timestamp;

/// The longest duration accepted. It keeps every deadline far from overflow.
pub const LONGEST: Duration = Duration::from_secs(3650 * 86_400);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum DurationError {
    #[error("{0:?} is not a duration; write a number and a unit, such as 90s, 10m, 1h30m or 2d")]
    Malformed(String),
    #[error("{0:?} is longer than the limit of 3650d")]
    TooLong(String),
}

/// Reads a duration. Letter case and spaces do not matter; a number needs a unit unless it is 0.
pub fn parse(text: &str) -> Result<Duration, DurationError> {
    let malformed = || DurationError::Malformed(text.to_owned());
    let lower = text.trim().to_ascii_lowercase();
    if lower == "0" {
        return Ok(Duration::ZERO);
    }
    let (mut rest, mut seconds) = (lower.as_str(), 0.0);
    loop {
        let (number, after) = split_while(rest, |c| c.is_ascii_digit() || c == '.');
        let (unit, after) = split_while(after, |c| c.is_ascii_alphabetic());
        let scale = match unit {
            "ms" => 0.001,
            "s" | "sec" | "secs" | "second" | "seconds" => 1.0,
            "m" | "min" | "mins" | "minute" | "minutes" => 60.0,
            "h" | "hr" | "hrs" | "hour" | "hours" => 3600.0,
            "d" | "day" | "days" => 86_400.0,
            "w" | "week" | "weeks" => 604_800.0,
            _ => return Err(malformed()),
        };
        seconds += number.parse::<f64>().map_err(|_| malformed())? * scale;
        rest = after;
        if rest.is_empty() {
            break;
        }
    }
    Duration::try_from_secs_f64(seconds)
        .ok()
        .filter(|duration| *duration <= LONGEST)
        .ok_or_else(|| DurationError::TooLong(text.to_owned()))
}

/// [`parse`], for a field of a settings file.
pub fn deserialize<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Duration, D::Error> {
    parse(&<String as serde::Deserialize>::deserialize(deserializer)?)
        .map_err(serde::de::Error::custom)
}

fn split_while(text: &str, keep: impl Fn(char) -> bool) -> (&str, &str) {
    let (head, rest) = text.split_at(text.find(|c| !keep(c)).unwrap_or(text.len()));
    (head, rest.trim_start())
}

/// Writes a duration in its two largest units, in a form that [`parse`] reads.
pub fn format(duration: Duration) -> String {
    let seconds = duration.as_secs();
    let pair = |large: u64, a: &str, small: u64, b: &str| match (seconds % large) / small {
        0 => format!("{}{a}", seconds / large),
        rest => format!("{}{a}{rest}{b}", seconds / large),
    };
    match seconds {
        0 if duration.subsec_millis() > 0 => format!("{}ms", duration.subsec_millis()),
        0..60 => format!("{seconds}s"),
        60..3600 => pair(60, "m", 1, "s"),
        3600..86_400 => pair(3600, "h", 60, "m"),
        _ => pair(86_400, "d", 3600, "h"),
    }
}

/// Writes a duration so that [`parse`] reads back the same, to the millisecond.
pub fn format_exactly(duration: Duration) -> String {
    let short = format(duration);
    if parse(&short) == Ok(duration) { short } else { format!("{}s", duration.as_secs_f64()) }
}

/// The time from `from` to `to`, or zero if `to` is not later.
pub fn between(from: Timestamp, to: Timestamp) -> Duration {
    to.duration_since(from).try_into().unwrap_or_default()
}

/// `time` plus `duration`, stopping at the end of representable time.
pub fn after(time: Timestamp, duration: Duration) -> Timestamp {
    time.checked_add(duration).unwrap_or(Timestamp::MAX)
}

/// `time` minus `duration`, stopping at the start of representable time.
pub fn before(time: Timestamp, duration: Duration) -> Timestamp {
    time.checked_sub(duration).unwrap_or(Timestamp::MIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_people_type() {
        for (text, seconds) in
            [("90s", 90), ("1h30m", 5400), (" 2D ", 172_800), ("1.5 hours", 5400), ("0", 0)]
        {
            assert_eq!(parse(text), Ok(Duration::from_secs(seconds)), "{text}");
        }
    }

    #[test]
    fn refuses_rather_than_guesses() {
        for text in ["", "10", "m", "-5m", "1h30", "1..2s", "soon", "5 µs"] {
            assert_eq!(parse(text), Err(DurationError::Malformed(text.into())));
        }
        assert!(matches!(parse("99999999999999999999999d"), Err(DurationError::TooLong(_))));
    }

    #[test]
    fn writes_the_two_largest_units() {
        let written = [0, 59, 60, 90, 5400, 90_061].map(|s| format(Duration::from_secs(s)));
        assert_eq!(written, ["0s", "59s", "1m", "1m30s", "1h30m", "1d1h"]);
    }
}
