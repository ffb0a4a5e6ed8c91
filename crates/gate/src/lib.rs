//! Says whether a work tree is honestly green, and on what evidence.
//!
//! It knows nothing of loops or fleets, so it can judge any workspace. Green means that the frozen
//! files are intact, that the checks pass, and that they pass again in the proof run. The [`review`]
//! then has a second model read the work.

mod baseline;
mod check;
mod digest;
mod edits;
mod error;
mod evidence;
mod findings;
mod gate;
mod judgement;
mod noise;
pub mod review;
mod roll_call;
mod spec;

pub use baseline::Baseline;
pub use check::{Check, Class, Output};
pub use edits::assertions::TestLosses;
pub use edits::layout::scripts_behind;
pub use edits::{AllowedEdits, Originals};
pub use error::{Error, Result};
pub use evidence::Evidence;
pub use gate::{Gate, OnTestEdits};
pub use judgement::{Judgement, Verdict};
pub use spec::GateSpec;
