//! How runs and judged jobs are shown, where more than one command shows them.

pub mod jobs;

pub use loopwarden_monitor::views::{cell, json_seconds, json_time, runs, words};
