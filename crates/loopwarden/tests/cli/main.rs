//! Drives the binary as a user would, with real processes, git and SQLite.
#![cfg(unix)]

mod bad_input;
mod checkpoints;
mod crashes;
mod first_steps;
mod honest_green;
mod limits;
mod monitor;
mod rounds;
mod support;
