//! `loopwarden doctor`: checks this machine's set-up without spending anything.

use std::process::ExitCode;

use crate::home::Home;
use crate::output;

/// Check the settings and the state directory, without spending anything
#[derive(clap::Args)]
pub struct Args {}

pub fn execute(_: Args, home: &Home) -> anyhow::Result<ExitCode> {
    home.config()?;
    let store = home.store()?;
    let mark = if output::wants_colour(&std::io::stdout()) { "✓" } else { "ok" };
    output::result(&format!("{mark} state directory {}", store.directory().display()))?;
    Ok(ExitCode::SUCCESS)
}
