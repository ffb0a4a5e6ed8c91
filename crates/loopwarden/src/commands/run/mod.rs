//! `loopwarden run`: runs a loop and reports its end.

mod announce;
mod args;
mod detach;

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use loopwarden_core::duration;
use loopwarden_core::loop_policy::End;
use loopwarden_looper::bundle::Request;
use loopwarden_looper::driver::{self, Choices, Host};
use loopwarden_looper::exports::done_line;
use loopwarden_looper::{Event, Summary, checkpoints};
use loopwarden_process::{Interrupt, clock, own_program};
use loopwarden_store::Store;

pub use args::Args;

use crate::config::Config;
use crate::home::{Home, switched_on};
use crate::output;
use crate::progress::{self, Progress};

pub fn execute(args: Args, home: &Home) -> Result<ExitCode> {
    let request = args.request()?;
    if args.detach && args.started_file.is_none() {
        return detach::start(home);
    }
    let interrupt = Interrupt::on_signals()?;
    let progress = Progress::new(args.verbose || switched_on("AGENT_LOOP_VERBOSE"));
    let result = home.config().and_then(|config| {
        let (store, started_file) = (home.store()?, args.started_file.as_deref());
        let summary =
            drive(&request, args.choices(), &config, &store, &interrupt, progress, started_file)?;
        progress::close(&summary);
        announce::end_of(&summary, &config, &store, home);
        if let Err(error) =
            checkpoints::prune(&store, duration::before(clock::now(), config.history.keep), false)
        {
            output::remark(&format!(
                "warning: old transcripts and checkpoints were not pruned: {error}"
            ));
        }
        Ok(summary)
    });
    let unwanted = args.no_completion_signal
        || switched_on("AGENT_LOOP_NO_COMPLETION_SIGNAL")
        || result
            .as_ref()
            .is_ok_and(|summary| !summary.wants_signal || summary.end == End::Interrupted);
    if !unwanted {
        // The exit code must tell the loop's end even if nobody reads this line.
        let _ = output::result(&done_line(
            &request.name(),
            result.as_ref().map_err(ToString::to_string),
        ));
    }
    Ok(exit_code(&result?, &interrupt))
}

/// Runs the loop, showing its progress.
pub fn drive(
    request: &Request,
    choices: Choices,
    config: &Config,
    store: &Store,
    interrupt: &Interrupt,
    mut progress: Progress,
    started_file: Option<&Path>,
) -> Result<Summary> {
    let host = Host {
        store,
        keeper: own_program()?,
        interrupt: interrupt.clone(),
        classifier: config.classifier()?,
        prices: &config.prices,
        accounts: &config.accounts,
    };
    Ok(driver::run(request, choices, &host, &mut |event| {
        if let (Event::Started, Some(file)) = (&event, started_file) {
            let _ = std::fs::write(file, "");
        }
        progress.show(event);
    })?)
}

pub fn exit_code(summary: &Summary, interrupt: &Interrupt) -> ExitCode {
    ExitCode::from(match interrupt.received() {
        _ if summary.is_complete() => 0,
        Some(signal) if summary.end == End::Interrupted => 128 + signal as u8,
        _ => 2,
    })
}
