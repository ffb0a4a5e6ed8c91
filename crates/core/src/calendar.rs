//! Dates as people write them: the English names of months, days and zones.

use jiff::Timestamp;
use jiff::civil::Weekday;
use jiff::tz::{Offset, TimeZone};

/// An instant for people: `2026-03-02 18:43`, on the clocks of `zone`.
pub fn minute(time: Timestamp, zone: &TimeZone) -> String {
    zone.to_datetime(time).strftime("%Y-%m-%d %H:%M").to_string()
}

/// The position of the name that `word` spells or abbreviates to three letters or more.
fn position(names: &str, word: &[u8]) -> Option<i8> {
    let abbreviates = |name: &str| {
        name.as_bytes().get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word))
    };
    let found = (1..).zip(names.split(' ')).find(|(_, name)| abbreviates(name));
    found.map(|(number, _)| number).filter(|_| word.len() >= 3)
}

/// 1 for `Jan` or `January`.
pub fn month(word: &[u8]) -> Option<i8> {
    let names = "january february march april may june july august september october november \
                 december";
    position(names, word)
}

pub fn weekday(word: &[u8]) -> Option<Weekday> {
    let number = position("monday tuesday wednesday thursday friday saturday sunday", word)?;
    Weekday::from_monday_one_offset(number).ok()
}

/// The hour on a 24-hour clock. `half` is the first letter of AM or PM, if either was written.
pub fn hour_of_day(hour: i8, half: Option<u8>) -> Option<i8> {
    match half.map(|letter| letter.to_ascii_lowercase()) {
        None => Some(hour),
        Some(_) if !(0..=12).contains(&hour) => None,
        Some(b'p') => Some(hour % 12 + 12),
        Some(_) => Some(hour % 12),
    }
}

/// The offset of a zone abbreviation that has only one common meaning. CST and IST have several.
pub fn zone_offset(abbreviation: &[u8]) -> Option<Offset> {
    let hours = match abbreviation {
        b"Z" | b"UTC" | b"GMT" | b"WET" => 0,
        b"CET" | b"WEST" | b"BST" => 1,
        b"CEST" | b"EET" | b"SAST" => 2,
        b"EEST" | b"MSK" => 3,
        b"HKT" | b"SGT" | b"AWST" => 8,
        b"JST" | b"KST" => 9,
        b"AEST" => 10,
        b"AEDT" => 11,
        b"NZST" => 12,
        b"NZDT" => 13,
        b"EDT" => -4,
        b"EST" | b"CDT" => -5,
        b"MDT" => -6,
        b"MST" | b"PDT" => -7,
        b"PST" => -8,
        b"HST" => -10,
        _ => return None,
    };
    Offset::from_hours(hours).ok()
}
