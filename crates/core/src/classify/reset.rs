//! Reads when a limit lifts, from the ways that providers say it.

use std::time::Duration;

use jiff::civil::{Date, Time};
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use regex::bytes::Captures;

use crate::calendar::{self, hour_of_day};
use crate::duration;
use crate::lazy_regex;

/// A reset that passed more recently than this is in the past, and not tomorrow's.
const JUST_PASSED: SignedDuration = SignedDuration::from_hours(1);
/// No limit lasts longer, so a later time is a misreading.
const FARTHEST: Duration = Duration::from_secs(400 * 86_400);
/// "Retrying in 4 seconds" is the CLI's own backoff. It waits this long only when told to.
const LONGEST_BACKOFF: Duration = Duration::from_secs(300);

lazy_regex! {
    EPOCH = r"(?i)(?:reached\||reset(?:s?_?at)?(?:_?ms)?\W{1,6})(\d{13}|\d{10})\b";
    SECONDS = r"(?i)(?:resets?_(?:in|after)_seconds|retry[-_]after(?:_seconds)?)\W{1,6}(\d{1,9})(?:[^\w:.-]|$)";
    CUE = concat!(
        r"(?i)\b(?:(retrying)|resets?|resetting|again|retry ?(?:delay)?|wait|access|available|until|ends",
        r"|renews?|refresh(?:es)?|automatically|resumes?|lifts?|back)\b\W{1,4}",
        r"(?:(?:in|after|for|at|on|by|about|approximately|around)\W{1,3}){0,2}|(?:将在|将于) ?",
    );
    AMOUNT = concat!(
        r"(?i)^(\d{1,9}(?:\.\d+)?|an?\b|one\b) ?(ms|milliseconds?|weeks?|days?|hours?|hrs?|minutes?",
        r"|mins?|seconds?|secs?|[dhms])(?:,? (?:and )?)?",
    );
    DAY = concat!(
        r"(?i)^(?:(?<weekday>mon|tue|wed|thu|fri|sat|sun)[a-z]*\b,? ?)?(?:(?<relative>today|tomorrow)",
        r"|(?<y>\d{4})[-/](?<m>\d\d?)[-/](?<d>\d\d?)T?|(?<a>\d\d?)/(?<b>\d\d?)/(?<c>\d{4})",
        r"|(?:(?<month>[a-z]{3,9})\.? (?<day>\d\d?)(?:st|nd|rd|th)?\b",
        r"|(?<day2>\d\d?)(?:st|nd|rd|th)? (?<month2>[a-z]{3,9}))(?:,? (?<year>\d{4})\b)?)?,? ?(?:at )?",
    );
    CLOCK = concat!(
        r"(?i)^(?:(?<named>midnight|noon)|(?<h>\d\d?)(?::(?<min>\d\d)(?::(?<s>\d\d)(?:\.\d+)?)?)?",
        r"(?:(?: |\xe2\x80\xaf)?(?<half>[ap])\.?m\b\.?)?)",
    );
    ZONE = r"^ ?\(?(?:([A-Z][A-Za-z]+(?:/[\w+-]+)+)|(?:UTC|GMT)?([+-])(\d\d?):?(\d\d)?|([A-Z]{1,4}))\b";
}

/// When a limit lifts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reset {
    pub at: Timestamp,
    /// It was stated as a wait from now.
    pub relative: bool,
}

/// The reset that `message` states, as read at `now`. `zone` serves where it names none.
pub fn find(message: &str, now: Timestamp, zone: &TimeZone) -> Option<Reset> {
    let text = message.split_whitespace().collect::<Vec<_>>().join(" ");
    let text = text.as_bytes();
    let exact = |at| Reset { at, relative: false };
    let after = |wait| Reset { at: duration::after(now, wait), relative: true };
    let epoch = EPOCH.captures(text).and_then(|found| from_epoch(parse(found.get(1))?));
    let stated = CUE.captures_iter(text).filter_map(|cue| {
        let rest = &text[cue.get_match().end()..];
        match wait(rest) {
            Some(wait) if cue.get(1).is_some() && wait < LONGEST_BACKOFF => None,
            Some(wait) => Some(after(wait)),
            None => moment(rest, now, zone).map(exact),
        }
    });
    let seconds = std::iter::once_with(|| parse(SECONDS.captures(text)?.get(1)));
    let seconds = seconds.flatten().map(|seconds| after(Duration::from_secs(seconds)));
    let plausible = |reset: &Reset| !reset.relative || duration::between(now, reset.at) <= FARTHEST;
    epoch.map(exact).into_iter().chain(stated).chain(seconds).find(plausible)
}

/// Unix time, in seconds or in milliseconds.
pub(super) fn from_epoch(number: i64) -> Option<Timestamp> {
    let seconds = if number >= 100_000_000_000 { number / 1000 } else { number };
    Timestamp::from_second(seconds).ok().filter(|_| seconds > 0)
}

fn parse<T: std::str::FromStr>(found: Option<regex::bytes::Match>) -> Option<T> {
    str::from_utf8(found?.as_bytes()).ok()?.parse().ok()
}

/// `2 days 17 hours`, `8h44m7s`, `an hour`; rounded up to the second.
fn wait(mut text: &[u8]) -> Option<Duration> {
    let mut total = None;
    while let Some(found) = AMOUNT.captures(text) {
        // "5 months" and "3 may" only begin like a unit.
        if text.get(found.get(2)?.end()).is_some_and(u8::is_ascii_alphabetic) {
            break;
        }
        let unit = match found[2].to_ascii_lowercase().as_slice() {
            [b'm', b's'] | [b'm', b'i', b'l', ..] => 0.001,
            [b's', ..] => 1.0,
            [b'm', ..] => 60.0,
            [b'h', ..] => 3600.0,
            [b'd', ..] => 86_400.0,
            _ => 604_800.0,
        };
        let amount = match parse::<f64>(found.get(1)) {
            Some(amount) => amount,
            None if found[2].len() > 2 => 1.0,
            None => break,
        };
        *total.get_or_insert(0.0) += amount * unit;
        text = &text[found.get_match().end()..];
    }
    Duration::try_from_secs_f64(f64::ceil(total?)).ok()
}

/// A day, a time of day or both, taken as its first occurrence that is not long past.
fn moment(text: &[u8], now: Timestamp, zone: &TimeZone) -> Option<Timestamp> {
    let named_month = |day: &Captures| {
        day.name("month").or(day.name("month2")).map(|name| calendar::month(name.as_bytes()))
    };
    let day = DAY.captures(text).filter(|day| named_month(day) != Some(None));
    let rest = &text[day.as_ref().map_or(0, |day| day.get_match().end())..];
    let clock =
        CLOCK.captures(rest).and_then(|clock| Some((time(&clock)?, clock.get_match().end())));
    let after_clock = clock.map(|(_, end)| &rest[end..]);
    let past_tomorrow = after_clock.and_then(|it| it.strip_prefix(b" tomorrow"));
    let day = if past_tomorrow.is_some() { DAY.captures(b"tomorrow") } else { day };
    let zone = match past_tomorrow.or(after_clock).and_then(|it| ZONE.captures(it)) {
        Some(named) => named_zone(&named, zone)?,
        None => zone.clone(),
    };
    let today = zone.to_datetime(now).date();
    let dates = match day.as_ref().and_then(|day| dates(day, today)) {
        Some(dates) => dates,
        None => days_from(today.yesterday().ok()?, 3).filter(|_| clock.is_some()).collect(),
    };
    let time = clock.map_or(Time::midnight(), |(time, _)| time);
    // An hour that a clock change repeats has two readings.
    let readings = dates.iter().flat_map(|date| {
        let reading = zone.to_ambiguous_timestamp(date.to_datetime(time));
        [reading.compatible(), reading.later()]
    });
    let readings: Vec<Timestamp> = readings.flatten().collect();
    let due = readings.iter().filter(|at| now.duration_since(**at) < JUST_PASSED).min();
    // "Dec 28" read on the 29th has passed; it does not mean next year.
    let past = readings.iter().filter(|at| **at <= now).max();
    let far = |at: &&Timestamp| duration::between(now, **at) > FARTHEST / 2;
    due.filter(|at| !far(at)).or(past).or(due).copied()
}

fn time(clock: &Captures) -> Option<Time> {
    if let Some(named) = clock.name("named") {
        let noon = named.as_bytes().eq_ignore_ascii_case(b"noon");
        return Time::new(if noon { 12 } else { 0 }, 0, 0, 0).ok();
    }
    let (minute, half) = (parse(clock.name("min")), clock.name("half"));
    if minute.is_none() && half.is_none() {
        return None;
    }
    let hour = hour_of_day(parse(clock.name("h"))?, half.map(|half| half.as_bytes()[0]))?;
    Time::new(hour, minute.unwrap_or(0), parse(clock.name("s")).unwrap_or(0), 0).ok()
}

/// The dates that the words can mean, or `None` if they name no day.
fn dates(day: &Captures, today: Date) -> Option<Vec<Date>> {
    let valid = |dates: &[(i16, i8, i8)]| {
        Some(dates.iter().filter_map(|&(y, m, d)| Date::new(y, m, d).ok()).collect())
    };
    if let Some(year) = parse(day.name("y")) {
        return valid(&[(year, parse(day.name("m"))?, parse(day.name("d"))?)]);
    }
    if let Some(year) = parse(day.name("c")) {
        let (a, b) = (parse(day.name("a"))?, parse(day.name("b"))?);
        return valid(&[(year, a, b), (year, b, a)]);
    }
    if let Some(name) = day.name("month").or(day.name("month2")) {
        let month = calendar::month(name.as_bytes())?;
        let number = parse(day.name("day").or(day.name("day2")))?;
        return match parse(day.name("year")) {
            Some(year) => valid(&[(year, month, number)]),
            None => valid(&[-1, 0, 1].map(|shift| (today.year() + shift, month, number))),
        };
    }
    if let Some(word) = day.name("relative") {
        let is_today = word.as_bytes().eq_ignore_ascii_case(b"today");
        return Some(days_from(today, 2).skip(usize::from(!is_today)).take(1).collect());
    }
    let weekday = calendar::weekday(day.name("weekday")?.as_bytes())?;
    Some(days_from(today.yesterday().ok()?, 9).filter(|date| date.weekday() == weekday).collect())
}

fn days_from(first: Date, count: usize) -> impl Iterator<Item = Date> {
    std::iter::successors(Some(first), |date| date.tomorrow().ok()).take(count)
}

/// `None` for a zone that is named and unknown: a wrong wait is worse than none.
fn named_zone(named: &Captures, local: &TimeZone) -> Option<TimeZone> {
    if let Some(name) = named.get(1) {
        return TimeZone::get(str::from_utf8(name.as_bytes()).ok()?).ok();
    }
    if let Some(sign) = named.get(2) {
        let minutes = parse::<i32>(named.get(3))? * 60 + parse(named.get(4)).unwrap_or(0);
        let minutes = if sign.as_bytes() == b"-" { -minutes } else { minutes };
        return Offset::from_seconds(minutes * 60).ok().map(TimeZone::fixed);
    }
    match &named[5] {
        b"PT" => TimeZone::get("America/Los_Angeles").ok(),
        b"ET" => TimeZone::get("America/New_York").ok(),
        name => Some(calendar::zone_offset(name).map_or_else(|| local.clone(), TimeZone::fixed)),
    }
}
