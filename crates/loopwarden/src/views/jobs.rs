//! The choice of jobs that `check` and `status` share, and their exit code.

use std::process::ExitCode;

use anyhow::{Result, bail};
use jiff::Timestamp;
use loopwarden_core::job_policy::Health;
use loopwarden_monitor::config::check_name;
use loopwarden_monitor::survey::{Judged, Survey};
pub use loopwarden_monitor::views::jobs::{as_json, notes, problems, state, verdict};

use crate::instant;

/// Which jobs to judge, as of when, and in which form.
#[derive(clap::Args)]
pub struct Selection {
    /// Only this job; may be repeated
    #[arg(long = "job", value_name = "NAME", value_parser = check_name)]
    jobs: Vec<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Judge as of this instant. Nothing is stored or sent
    #[arg(long, value_name = "TIME", value_parser = instant::parse)]
    pub now: Option<Timestamp>,
}

impl Selection {
    pub fn judge(&self, mut survey: Survey<'_>) -> Result<Vec<Judged>> {
        let jobs = survey.jobs(&self.jobs)?;
        match self.jobs.iter().find(|name| jobs.iter().all(|job| job.name != **name)) {
            Some(name) => {
                bail!("no job named {name:?} is being watched; `loopwarden status` lists them")
            }
            None => Ok(jobs),
        }
    }
}

/// With no job at all, nothing could be judged.
pub fn exit_code(jobs: &[Judged]) -> ExitCode {
    ExitCode::from(match jobs.iter().map(|job| job.report.health()).max() {
        Some(Health::Ok) => 0,
        Some(Health::Nudge | Health::Page) => 1,
        Some(Health::NotJudged) | None => 2,
    })
}
