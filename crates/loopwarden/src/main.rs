//! The `loopwarden` binary: reads the command line and hands over to one command.

mod ask;
mod cli;
mod commands;
mod config;
mod home;
mod instant;
mod output;
mod progress;
mod table;
mod views;

use std::process::ExitCode;

use loopwarden_process::keeper;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args_os().collect();
    if arguments.get(1).is_some_and(|first| first == keeper::ARG) {
        return keeper::main();
    }
    cli::dispatch(arguments)
}
