//! Keeps agents on their tasks.
//!
//! A [`Mission`] lists tasks. [`run`] gives each a slot: an agent CLI, in a terminal or headless,
//! in a worktree of its own.
//!
//! `core`'s recovery policy says what to do when the agent pauses, and the gate says
//! when the work may be merged. [`status`] reads a fleet from outside, and [`control`] steers it.

mod agents;
mod allowance;
mod backlog;
mod branch;
mod cleanup;
pub mod control;
mod delivery;
mod error;
mod event_log;
mod fleet;
mod history;
mod judge;
mod logins;
mod merge_queue;
mod message;
mod mission;
mod opening;
pub mod plan;
mod questions;
mod reverts;
mod scheduler;
mod screen;
mod shutdown;
mod slot;
mod socket;
mod spend;
mod start;

mod status;
mod task;
mod task_states;
mod worktree;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use backlog::{Backlog, TRAILER};
pub use delivery::{Ci, Delivery, PullRequest};
pub use error::{Error, Result};
pub use mission::{Mission, WorkerKind, branch_of};
pub use scheduler::{Deliver, Idle};
pub use shutdown::End;
pub use slot::{Activity, SlotStatus};
pub use socket::{Attachment, Input, Keyboard};
pub use start::{Observer, dry_run, run};
pub use status::{
    FleetState, FleetStatus, ParkedAccount, TaskPhase, TaskStatus, bases_of, known_tasks, list_of,
    status,
};
pub use task::{Task, check_name, check_tasks};

/// A thread that panicked has parked its own task. The others go on.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
