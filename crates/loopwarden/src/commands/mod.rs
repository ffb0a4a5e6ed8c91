//! A file for each command: its arguments, and `execute`.

pub mod check;
pub mod classify;
pub mod demo;
pub mod diff;
pub mod doctor;
pub mod gaps;
pub mod history;
pub mod init;
pub mod logs;
pub mod mute;
pub mod notify;
pub mod prompt;
pub mod prune;
pub mod restore;
pub mod run;
pub mod schedule;
pub mod setup;
pub mod show;
pub mod status;
pub mod wrap;
