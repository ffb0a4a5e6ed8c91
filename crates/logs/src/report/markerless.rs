//! Judges the files in which no run is marked.

use std::collections::HashMap;
use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use loopwarden_core::finding::{Finding, Kind};
use loopwarden_core::{calendar, duration, health};

use super::Criteria;
use crate::flat::Flat;

pub struct FlatEntry {
    pub flat: Flat,
    pub silence: Option<Duration>,
    pub stale: Option<Finding>,
    pub limit: Option<(Finding, u64)>,
    pub login: Option<(Finding, u64)>,
}

impl FlatEntry {
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        let refusals = [&self.limit, &self.login].into_iter().flatten();
        self.stale.iter().chain(refusals.map(|(finding, _)| finding))
    }
}

pub fn judge(
    flats: Vec<Flat>,
    last_start: Option<&Timestamp>,
    criteria: &Criteria,
    now: Timestamp,
    zone: &TimeZone,
) -> Vec<FlatEntry> {
    let limit = criteria.stale_after.filter(|limit| !limit.is_zero());
    let mut newest = HashMap::new();
    for flat in &flats {
        let last: &mut Option<Timestamp> = newest.entry(flat.family).or_default();
        *last = flat.last_activity.max(*last);
    }
    let judge = |flat: Flat| {
        let silence =
            flat.last_activity.filter(|&at| at <= now).map(|at| duration::between(at, now));
        // An old file says nothing against a loop that is alive in another.
        let superseded = |limit| {
            newest[&flat.family] > flat.last_activity
                || last_start.is_some_and(|&at| duration::between(at, now) <= limit)
        };
        let stale = limit
            .zip(flat.last_activity)
            .filter(|&(limit, _)| silence > Some(limit) && !superseded(limit));
        let stale = stale.map(|(limit, last)| {
            let [silence, limit] = [duration::between(last, now), limit].map(duration::format);
            let last = calendar::minute(last, zone);
            Finding::page(
                Kind::Missed,
                format!(
                    "nothing has been logged for {silence} (last line {last}; {limit} is allowed)"
                ),
            )
        });
        let [limit, login] = [false, true].map(|login| {
            let found = flat.refusals.iter().find(|(it, _)| it.signal.needs_a_person() == login);
            found.map(|(refusal, line)| (health::refused(refusal, zone), *line))
        });
        FlatEntry { flat, silence, stale, limit, login }
    };
    flats.into_iter().map(judge).collect()
}
