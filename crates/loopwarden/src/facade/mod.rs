//! The library. Its types are its own, so that the inner crates stay free to change.
#![deny(missing_docs)]

mod reading;
mod running;

pub use reading::{Health, LogReport, Refusal, classify, read_logs};
pub use running::{Event, Loop, Outcome, Stopper, main};

/// Bad input, or a fault of ours. Its text names the cause and the remedy.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<dyn std::error::Error + Send + Sync>);

impl Error {
    fn of(cause: impl Into<anyhow::Error>) -> Error {
        Error(cause.into().into())
    }
}
