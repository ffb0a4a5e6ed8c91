//! Keeps interactive agents on their tasks.
//!
//! A [`Mission`] lists tasks. [`run`] gives each a slot: an agent CLI in a terminal, in a work tree
//! of its own. `core`'s recovery policy says what to do when the agent pauses, and the loop's gate
//! says when the work may be merged. [`status`] reads a fleet from outside, and [`control`] steers it.

mod board;
mod branch;
mod clearing;
pub mod control;
mod error;
mod fleet;
mod landing;
mod message;
mod mission;
pub mod plan;
mod scheduler;
mod screen;
mod slot;
mod status;
mod workplace;

pub use error::{Error, Result};
pub use fleet::{Audience, End};
pub use mission::{Mission, Task};
pub use scheduler::{rehearse, run};
pub use status::{
    Activity, FleetState, FleetStatus, ParkedAccount, SlotStatus, TaskState, TaskStatus, status,
};
