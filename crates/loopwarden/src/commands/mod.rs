//! A file for each command: its arguments, and `execute`.

pub mod batch;
pub mod check;
pub mod classify;
pub mod demo;
pub mod diff;
pub mod doctor;
pub mod export;
pub mod gaps;
pub mod history;
pub mod init;
pub mod logs;
pub mod meta_review;
pub mod mute;
pub mod notify;
pub mod prompt;
pub mod prune;
pub mod restore;
pub mod review;
pub mod review_preview;
pub mod run;
pub mod schedule;
pub mod setup;
pub mod show;
pub mod status;
pub mod steer;
pub mod wrap;
