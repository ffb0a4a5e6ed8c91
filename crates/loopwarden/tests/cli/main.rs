//! Drives the binary as a user would, with real processes, git and SQLite.
#![cfg(unix)]

mod authoring;
mod bad_input;
mod checkpoints;
mod classify;
mod crashes;
mod drafting;
mod first_steps;
mod fleet;
mod honest_green;
mod limits;
mod logs;
mod loopguard;
mod monitor;
mod rounds;
mod runtimes;
mod support;
