//! Turns the logs of any agent loop into runs, and reports on them.
//!
//! [`read`] lists the files (`files`), works out how each family of them marks its runs
//! (`detect`), and streams them (`input`, `lines`) through a splitter (`split`) on all cores.
//! [`Report`] then judges the runs with the checks of `loopwarden_core`.

mod body;
mod cycle;
mod dating;
mod detect;
mod envelope;
mod files;
mod flat;
mod input;
mod lines;
mod markers;
mod pattern;
mod reader;
mod report;
mod split;
mod stamp;
mod times;
mod transcript;
mod wrapper;

pub use dating::DateOrder;
pub use pattern::{Pattern, PatternError};
pub use reader::{Logs, Options, Progress, read, read_stream};
pub use report::{Criteria, Report, Style, Verdict};
pub use times::{TimesError, read_times};
