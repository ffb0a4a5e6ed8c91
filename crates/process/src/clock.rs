//! The one door to the system's clocks.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use jiff::tz::TimeZone;

pub fn now() -> Timestamp {
    Timestamp::now()
}

/// The machine's time zone, or UTC if it has none.
pub fn zone() -> TimeZone {
    TimeZone::try_system().unwrap_or(TimeZone::UTC)
}

/// A start on the wall clock, and the awake time since.
#[derive(Clone, Copy, Debug)]
pub struct Stopwatch {
    started_at: Timestamp,
    instant: Instant,
}

impl Stopwatch {
    pub fn start() -> Stopwatch {
        Stopwatch { started_at: now(), instant: Instant::now() }
    }

    /// Neither a sleeping machine nor a corrected clock adds to this.
    pub fn elapsed(&self) -> Duration {
        self.instant.elapsed()
    }

    pub fn started_at(&self) -> Timestamp {
        self.started_at
    }
}
