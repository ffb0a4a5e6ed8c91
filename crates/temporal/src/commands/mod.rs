//! The command line, with a file for each command.

mod schedule;
mod selection;
mod status;
mod steer;
mod submit;
mod worker;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use loopwarden::internal::{Home, output};

use crate::server;

/// Runs loops on a pool of workers, through Temporal.
#[derive(Parser)]
#[command(
    name = "loopwarden-temporal",
    bin_name = "loopwarden cluster",
    version,
    max_term_width = 100
)]
struct Cli {
    /// Read settings from this file instead of the usual config.toml
    #[arg(long, global = true, value_name = "PATH", display_order = 900)]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    server: server::Args,
}

#[derive(Subcommand)]
enum Command {
    Worker(worker::Args),
    Submit(submit::Args),
    Status(status::Args),
    Resume(steer::Resume),
    Cancel(steer::Cancel),
    Schedule(schedule::Args),
}

pub fn dispatch() -> ExitCode {
    match Cli::try_parse() {
        Ok(cli) => execute(cli).unwrap_or_else(|error| {
            output::error(&error);
            ExitCode::FAILURE
        }),
        Err(usage) => {
            let _ = usage.print();
            ExitCode::from(u8::from(usage.use_stderr()))
        }
    }
}

fn execute(cli: Cli) -> Result<ExitCode> {
    let (settings, home) = (cli.server.settle()?, Home::new(cli.config));
    tokio::runtime::Runtime::new()?.block_on(async {
        let server = &settings.connect().await?;
        match cli.command {
            Command::Worker(args) => worker::execute(args, server, home).await,
            Command::Submit(args) => submit::execute(args, server, &home).await,
            Command::Status(args) => status::execute(args, server, &home).await,
            Command::Resume(args) => steer::resume(args, server).await,
            Command::Cancel(args) => steer::cancel(args, server, &home).await,
            Command::Schedule(args) => schedule::execute(args, server, &home).await,
        }
    })
}
