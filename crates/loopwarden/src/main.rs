//! The `loopwarden` binary: reads the command line and hands over to one command.

mod cli;
mod commands;
mod config;
mod home;
mod instant;
mod output;

use std::process::ExitCode;

fn main() -> ExitCode {
    cli::dispatch(std::env::args_os().collect())
}
