//! Measures the silences between a duty's starts.

use std::time::Duration;

use jiff::Timestamp;

use crate::{duration, health};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    pub from: Timestamp,
    pub to: Timestamp,
    /// It ends at now, and is still growing.
    pub open: bool,
}

impl Gap {
    pub fn length(&self) -> Duration {
        duration::between(self.from, self.to)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gaps {
    pub longest: Gap,
    /// The silence since the last start.
    pub current: Gap,
    /// Of the gaps that are over, as is the mean.
    pub median: Option<Duration>,
    pub mean: Option<Duration>,
    /// The number of starts within the window.
    pub starts: usize,
    /// Whether a start is known from before the window. If not, its beginning is unmeasured.
    pub anchored: bool,
}

/// The starts of several triggers as one sorted list.
pub fn union<'a>(triggers: impl IntoIterator<Item = &'a [Timestamp]>) -> Vec<Timestamp> {
    let mut starts: Vec<_> = triggers.into_iter().flatten().copied().collect();
    starts.sort();
    starts.dedup();
    starts
}

/// The gaps that reach into the window that ends at `now`; one that began before it counts whole.
/// `starts` must be sorted. `None` if none of them is at or before `now`.
pub fn measure(starts: &[Timestamp], window: Duration, now: Timestamp) -> Option<Gaps> {
    let starts = &starts[..starts.partition_point(|&start| start <= now)];
    let cutoff = duration::before(now, window);
    let before = starts.partition_point(|&start| start <= cutoff);
    let current = Gap { from: *starts.last()?, to: now, open: true };
    let pairs = starts[before.saturating_sub(1)..].windows(2);
    let closed = pairs.map(|pair| Gap { from: pair[0], to: pair[1], open: false });
    let total: Duration = closed.clone().map(|gap| gap.length()).sum();
    Some(Gaps {
        longest: closed.clone().chain([current]).max_by_key(Gap::length)?,
        current,
        median: health::median_duration(closed.clone().map(|gap| gap.length())),
        mean: u32::try_from(closed.len()).ok().and_then(|count| total.checked_div(count)),
        starts: starts.len() - before,
        anchored: before > 0,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The longest gap of the last 24 hours, given the starts in hours ago.
    fn longest(hours_ago: &[i64]) -> Option<(u64, bool)> {
        let at = |ago: &i64| Timestamp::from_second((100 - ago) * 3600).unwrap();
        let starts: Vec<_> = hours_ago.iter().map(at).collect();
        let gap = measure(&union([&starts[..]]), Duration::from_hours(24), at(&0))?.longest;
        Some((gap.length().as_secs() / 3600, gap.open))
    }

    #[test]
    fn a_gap_that_began_before_the_window_counts_whole() {
        assert_eq!(longest(&[90, 40, 20, 10, 1]), Some((20, false)));
        assert_eq!(longest(&[90, 24, 12, 1]), Some((12, false)));
    }

    #[test]
    fn the_open_gap_counts_however_long_the_job_has_been_dead() {
        assert_eq!(longest(&[50]), Some((50, true)));
        assert_eq!(longest(&[9, 8, -5]), Some((8, true)));
    }

    #[test]
    fn no_start_is_no_measurement() {
        assert_eq!((longest(&[]), longest(&[-1])), (None, None));
    }
}
