//! `loopwarden mute` and `unmute`: stop and resume a job's alerts.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use jiff::Timestamp;
use loopwarden_core::{calendar, duration};
use loopwarden_monitor::alerts;
use loopwarden_process::clock;

use crate::home::Home;
use crate::output;

/// Send no alerts about a job. It is still judged
#[derive(clap::Args)]
pub struct Args {
    job: String,
    /// For this long [default: until `unmute`]
    #[arg(long = "for", value_name = "DURATION", value_parser = duration::parse)]
    length: Option<Duration>,
}

/// Send a muted job's alerts again
#[derive(clap::Args)]
pub struct UnmuteArgs {
    job: String,
}

pub fn execute(Args { job, length }: Args, home: &Home) -> Result<ExitCode> {
    let until = length.map(|length| duration::after(clock::now(), length));
    let for_good = duration::before(Timestamp::MAX, Duration::from_hours(48));
    set(&job, Some(until.unwrap_or(for_good)), home)?;
    let until = until.map_or("you unmute it".into(), |time| calendar::minute(time, &clock::zone()));
    output::result(&format!("{job} is muted until {until}."))?;
    Ok(ExitCode::SUCCESS)
}

pub fn unmute(UnmuteArgs { job }: UnmuteArgs, home: &Home) -> Result<ExitCode> {
    output::result(&match set(&job, None, home)? > Some(clock::now()) {
        true => format!("{job} is unmuted. The next check reports whatever changed meanwhile."),
        false => format!("{job} was not muted."),
    })?;
    Ok(ExitCode::SUCCESS)
}

fn set(job: &str, until: Option<Timestamp>, home: &Home) -> Result<Option<Timestamp>> {
    let store = home.store()?;
    if store.runs(job, 1)?.is_empty() && !home.config()?.jobs.contains_key(job) {
        bail!("there is no job named {job:?}; `loopwarden status` lists them");
    }
    Ok(alerts::mute(&store, job, until)?)
}
