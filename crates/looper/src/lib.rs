//! Runs an agent until a check is honestly green.
//!
//! A [`Bundle`] says what to do. The [`driver`] asks `core`'s policy what comes next and plays each
//! [`round`], in which the [`gate`] and the [`review`] judge the work tree. [`exports`] are the
//! files that it leaves, and [`people`] are told at the end.

pub mod batch;
pub mod bundle;
pub mod checkpoints;
pub mod desk;
pub mod driver;
mod ending;
mod error;
mod events;
pub mod exports;
pub mod gate;
mod host;
pub mod journal;
mod lessons;
pub mod own_tree;
pub mod people;
pub mod prompt;
pub mod review;
pub mod round;
pub mod steering;
mod summary;

pub use bundle::Bundle;
pub use error::{Error, Result};
pub use events::{Event, Phase};
pub use host::Host;
pub use summary::{Summary, cost_in_words};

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
