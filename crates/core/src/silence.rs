//! Judges the silence since a job's last start.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::finding::{Answer, Finding, Kind};
use crate::{calendar, duration, health};

const HOUR: Duration = Duration::from_secs(3600);
/// A job is silent after this many of its intervals, and never in less than an hour.
const INTERVALS: u32 = 3;
/// Habits are learned from this much history before the last start.
const MEMORY: Duration = Duration::from_secs(8 * 7 * 86_400);
/// How far ahead of the clock a start may be before it says that the zone is wrong.
const SKEW: Duration = Duration::from_secs(300);

/// Where the allowed silence comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allowance {
    /// Exactly this long.
    Stated(Duration),
    /// Three times the wait that the job declared.
    Declared(Duration),
    /// Three times its median interval, not counting hours in which it never runs.
    Usual,
}

/// The median time between starts, which must be sorted. It takes three of them.
pub fn usual_interval(starts: &[Timestamp]) -> Option<Duration> {
    health::median_duration(gaps(starts)).filter(|_| starts.len() >= 3)
}

/// `starts` must be sorted. `zone` is the one whose days and hours the job keeps.
pub fn judge(starts: &[Timestamp], allowed: Allowance, now: Timestamp, zone: &TimeZone) -> Answer {
    let Some(&last) = starts.last() else {
        return Answer::NotJudged("no run has a dated start".into());
    };
    let when = calendar::minute(last, zone);
    if duration::between(now, last) > SKEW {
        return Answer::NotJudged(format!("the last start, {when}, is in the future"));
    }
    let (limit, basis) = match (allowed, usual_interval(starts)) {
        (Allowance::Stated(limit), _) => (limit, format!("{} is allowed", duration::format(limit))),
        (Allowance::Declared(wait), _) => {
            (limit_for(wait), format!("it declared a wait of {}", duration::format(wait)))
        }
        (Allowance::Usual, Some(usual)) => {
            (limit_for(usual), format!("it usually starts every {}", duration::format(usual)))
        }
        (Allowance::Usual, None) => {
            return Answer::NotJudged("fewer than 3 dated starts give no usual interval".into());
        }
    };
    let silence = duration::between(last, now);
    if silence <= limit || (allowed == Allowance::Usual && is_resting(starts, limit, now, zone)) {
        return Answer::Pass;
    }
    let silence = duration::format(silence);
    let message = format!("no run has started for {silence} (last start {when}; {basis})");
    Finding::page(Kind::Missed, message).into()
}

fn limit_for(interval: Duration) -> Duration {
    interval.saturating_mul(INTERVALS).max(HOUR)
}

fn gaps(starts: &[Timestamp]) -> impl Iterator<Item = Duration> {
    starts.windows(2).map(|pair| duration::between(pair[0], pair[1]))
}

/// Whether the silence is one of the job's habitual breaks, such as a night or a weekend.
fn is_resting(starts: &[Timestamp], limit: Duration, now: Timestamp, zone: &TimeZone) -> bool {
    let Some(&last) = starts.last() else { return false };
    let starts = &starts[starts.partition_point(|&at| at < duration::before(last, MEMORY))..];
    // A job that has never taken such a break and come back is not taking one now.
    if duration::between(last, now) > MEMORY || gaps(starts).all(|gap| gap < limit.mul_f64(0.9)) {
        return false;
    }
    let week = Week::learn(starts, zone);
    let working_gaps = starts.windows(2).map(|pair| week.working_time(pair[0], pair[1]));
    health::median_duration(working_gaps)
        .is_some_and(|usual| week.working_time(last, now) <= limit_for(usual))
}

/// The days and hours in which a job works. Whatever its history cannot rule out counts as work.
struct Week<'a> {
    days: [bool; 7],
    hours: [bool; 24],
    zone: &'a TimeZone,
}

impl<'a> Week<'a> {
    fn learn(starts: &[Timestamp], zone: &'a TimeZone) -> Week<'a> {
        let mut week = Week { days: [false; 7], hours: [false; 24], zone };
        let mut dates = Vec::new();
        for local in starts.iter().map(|&start| zone.to_datetime(start)) {
            week.days[local.weekday().to_monday_zero_offset() as usize] = true;
            week.hours[local.hour() as usize] = true;
            dates.push(local.date());
        }
        dates.dedup();
        if dates.len() < 3 {
            week.hours = [true; 24];
        }
        let mut passed = [0; 7];
        let every_date = std::iter::successors(dates.first().copied(), |date| date.tomorrow().ok());
        for date in every_date.take_while(|date| Some(date) < dates.last()) {
            passed[date.weekday().to_monday_zero_offset() as usize] += 1;
        }
        // One idle weekend is a habit. One idle Tuesday may have been an outage.
        for (day, needed) in [2, 2, 2, 2, 2, 1, 1].into_iter().enumerate() {
            week.days[day] |= passed[day] < needed;
        }
        week
    }

    fn working_time(&self, mut from: Timestamp, to: Timestamp) -> Duration {
        let mut total = Duration::ZERO;
        while from < to {
            let local = self.zone.to_datetime(from);
            let gone = Duration::from_secs(local.minute() as u64 * 60 + local.second() as u64);
            let next = duration::after(from, HOUR - gone).min(to);
            let day = local.weekday().to_monday_zero_offset() as usize;
            if self.days[day] && self.hours[local.hour() as usize] {
                total += duration::between(from, next);
            }
            from = next;
        }
        total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// An instant, in days and hours from the midnight that began a Monday.
    fn at(day: u64, hour: u64) -> Timestamp {
        duration::after("2026-03-02T00:00:00Z".parse().unwrap(), HOUR * (24 * day + hour) as u32)
    }

    fn is_silent(starts: &[Timestamp], now: Timestamp) -> bool {
        match judge(starts, Allowance::Usual, now, &TimeZone::UTC) {
            Answer::NotJudged(why) => panic!("{why}"),
            answer => answer != Answer::Pass,
        }
    }

    #[test]
    fn office_hours_rest_at_night_and_on_sunday_but_not_on_monday() {
        let weekdays = (0..12).filter(|day| day % 7 < 5);
        let starts: Vec<_> = weekdays.flat_map(|day| (9..18).map(move |h| at(day, h))).collect();
        assert!(!is_silent(&starts, at(13, 15)));
        assert!(!is_silent(&starts, at(14, 10)));
        assert!(is_silent(&starts, at(14, 13)));
        assert!(!is_silent(&starts[..27], at(3, 8)));
    }

    #[test]
    fn one_outage_does_not_excuse_the_next() {
        let starts: Vec<_> = (0..24 * 8).filter(|h| h / 24 != 1).map(|h| at(0, h)).collect();
        assert!(is_silent(&starts, at(8, 4)));
    }

    #[test]
    fn too_little_history_is_not_health() {
        let judged = |starts, now| judge(starts, Allowance::Usual, now, &TimeZone::UTC);
        let starts = [at(1, 0), at(1, 1), at(1, 2)];
        assert!(matches!(judged(&starts[..2], at(9, 0)), Answer::NotJudged(_)));
        assert!(matches!(judged(&starts, at(0, 0)), Answer::NotJudged(_)));
    }
}
