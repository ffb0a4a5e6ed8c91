//! Runs an agent until a check is honestly green.
//!
//! A [`Bundle`] says what to do. The [`driver`] asks `core`'s policy what comes next, plays each
//! [`round`], and has the [`gate`] judge the work tree. [`exports`] are the files that it leaves.

pub mod bundle;
pub mod checkpoints;
pub mod driver;
mod ending;
mod error;
mod events;
pub mod exports;
pub mod gate;
mod prompt;
pub mod round;

pub use bundle::Bundle;
pub use ending::Summary;
pub use error::{Error, Result};
pub use events::{Event, Phase};

const MOST_LISTED: usize = 8;

/// `a, b, c and 4 more`, for a message.
pub fn list(items: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    let mut items = items.into_iter();
    let shown: Vec<_> = items.by_ref().take(MOST_LISTED).map(|item| item.to_string()).collect();
    match items.count() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
