//! A file for each command: its arguments, and `execute`.

pub mod doctor;
