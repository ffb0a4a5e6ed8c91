//! A file for each command: its arguments, and `execute`.

pub mod classify;
pub mod doctor;
