//! A job's daily spend cap.

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::{Facts, Terms};
use crate::finding::{Answer, Finding, Kind};
use crate::health;
use crate::record::{Ending, Outcome, Run};
use crate::usage::{CostSource, dollars};

/// After this many runs that did work and gave no cost, a cap counts as blind.
const UNPRICED_RUNS: usize = 3;

/// The midnight from which today's spend counts.
pub fn day_start(now: Timestamp, zone: &TimeZone) -> Timestamp {
    now.to_zoned_datetime(zone.clone()).start_of_day().map_or(now, |start| start.timestamp())
}

/// Why no run may be launched, if the cap has been reached. `runs` are today's and some before.
/// A run that was cut off before it could report is charged at least the median.
pub fn refusal(cap_usd: f64, runs: &[Run], since: Timestamp) -> Option<String> {
    let usual =
        health::median(runs.iter().filter_map(|run| run.usage.cost_usd).filter(|&usd| usd > 0.0));
    let charge = |run: &Run| {
        let ending = run.steps.last().map(|step| &step.ending);
        let cut_off = run.outcome == Outcome::Lost
            || matches!(ending, Some(Ending::Stopped(_) | Ending::Signalled(_)));
        let unreported = cut_off && run.usage.cost_source != Some(CostSource::Provider);
        run.usage.cost_usd.unwrap_or(0.0).max(usual.filter(|_| unreported).unwrap_or(0.0))
    };
    let spent: f64 = runs.iter().filter(|run| run.started_at >= Some(since)).map(charge).sum();
    // Sums of cents are not exact.
    (spent + 1e-9 >= cap_usd).then(|| {
        format!("spent {} today, and its daily cap is {}", dollars(spent), dollars(cap_usd))
    })
}

pub(super) fn judge(terms: &Terms, facts: &Facts) -> Answer {
    if let Some(run) = facts.held_back.as_ref().filter(|run| run.outcome == Outcome::OverBudget) {
        let why = run.summary.as_deref().unwrap_or("its daily cap is spent");
        return Finding::page(Kind::SpendCap, format!("launches are stopped: {why}")).into();
    }
    let worked = facts.own.ended().any(|run| run.outcome == Outcome::Ok && !run.left_queue_empty());
    // A script may rightly leave its agent out of a wake that changes nothing.
    let unpriced = facts.own.ended().take_while(|run| run.usage.cost_usd.is_none());
    let has_dried_up =
        unpriced.clone().filter(|run| run.had_effect() == Some(true)).count() >= UNPRICED_RUNS;
    if terms.max_daily_cost_usd.is_some()
        && (has_dried_up || worked && unpriced.count() == facts.own.ended().count())
    {
        let message = "its daily cap cannot be enforced, because its runs give no cost; have the agent print JSON";
        return Finding::page(Kind::SpendCap, message).into();
    }
    Answer::Pass
}
