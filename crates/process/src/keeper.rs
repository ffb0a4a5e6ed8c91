//! The keeper's entry point: the program run again, to own one step's process tree.

use std::process::ExitCode;

/// The first argument that makes the program a keeper.
pub const ARG: &str = "__keeper";

/// Call this before anything else when the first argument is [`ARG`].
pub fn main() -> ExitCode {
    match crate::platform::keep() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{ARG} is started by loopwarden itself, and failed: {error}");
            ExitCode::FAILURE
        }
    }
}
