//! A file for each command: its arguments, and `execute`.

pub mod classify;
pub mod demo;
pub mod diff;
pub mod doctor;
pub mod init;
pub mod logs;
pub mod prune;
pub mod restore;
pub mod run;
