//! `loopwarden notify test`: proves that alerts get through.

use std::process::ExitCode;

use anyhow::{Result, bail};
use loopwarden_monitor::alerts;
use loopwarden_notify::{Event, Message};
use loopwarden_process::clock;

use crate::home::Home;
use crate::output;

/// Try the channels that alerts go to
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Send a test message to every channel. Exits 1 unless all of them take it
    Test,
}

pub fn execute(Args { action: Action::Test }: Args, home: &Home) -> Result<ExitCode> {
    let message = Message {
        event: Event::Test,
        job: None,
        kinds: Vec::new(),
        title: "Test from loopwarden".into(),
        body: "Alerts will arrive here.".into(),
        at: clock::now(),
    };
    let results = alerts::send_directly(&home.monitor_settings(&home.config()?)?, message);
    if results.is_empty() {
        bail!("there is no channel; add a [[notify]] table to {}", home.config_file()?.display());
    }
    for (channel, result) in &results {
        output::result(&result.as_ref().map_or_else(
            |cause| format!("{channel}: FAILED: {cause}"),
            |()| format!("{channel}: sent"),
        ))?;
    }
    Ok(ExitCode::from(u8::from(results.iter().any(|(_, result)| result.is_err()))))
}
