//! Works through a list of tasks, and delivers them as a pull request.
//!
//! A [`Source`] gives the tasks. A [`Plan`] makes them a mission for the fleet, whose headless workers
//! land one commit each. A [`Publisher`] pushes the branch, and turns red CI and review comments into
//! further tasks. The [`Report`] says how it all stands.

mod delivery;
mod error;
mod follow_up_ids;
mod matching;
mod naming;
mod plan;
mod report;
mod sources;
mod wording;

pub use delivery::Publisher;
pub use error::{Error, Result};
pub use plan::Plan;
pub use report::{Report, Row, Status};
pub use sources::Source;
