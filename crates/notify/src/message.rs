//! What is sent, in the same terms for every channel.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A webhook and a command receive exactly this, as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub event: Event,
    pub job: Option<String>,
    /// The kinds of the findings that it is about.
    pub kinds: Vec<String>,
    pub title: String,
    /// Not called `text`: chat services read a field of that name as markup.
    pub body: String,
    /// When it arose, which is before its delivery if it had to be retried.
    pub at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Problem,
    Reminder,
    Resolved,
    Digest,
    LoopComplete,
    /// A loop parked, or ended without its check passing.
    LoopStopped,
    FleetComplete,
    /// A fleet ended with tasks that are not merged.
    FleetStopped,
    Test,
}

impl Event {
    /// Whether it may arrive without a sound.
    pub(crate) fn is_quiet(self) -> bool {
        matches!(self, Event::Resolved | Event::Digest)
    }
}

impl Message {
    pub(crate) fn text(&self) -> String {
        format!("{}\n{}", self.title, self.body).trim().to_owned()
    }
}
