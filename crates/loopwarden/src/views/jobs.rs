//! Judged jobs as `check` and `status` give them.

use std::process::ExitCode;

use anyhow::{Result, bail};
use jiff::Timestamp;
use loopwarden_core::job_policy::{Health, Unjudged};
use loopwarden_core::text::count;
use loopwarden_core::{calendar, duration};
use loopwarden_monitor::config::check_name;
use loopwarden_monitor::survey::{Judged, Survey};
use serde_json::{Value, json};

use super::{json_seconds, json_time, words};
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

pub fn as_json(jobs: &[Judged]) -> Value {
    let one = |Judged { name, zone, report, muted_until, .. }: &Judged| {
        let (vital, notes): (Vec<_>, Vec<_>) =
            report.unjudged.iter().partition(|it| it.check.is_vital());
        json!({
            "name": name,
            "health": report.health(),
            "muted": muted_until.is_some(),
            "last_start": json_time(report.last_start, zone),
            "next_due": json_time(report.next_due, zone),
            "max_gap_s": json_seconds(report.gaps.map(|gaps| gaps.longest.length())),
            "findings": report.findings,
            "not_judged": vital,
            "notes": notes,
        })
    };
    json!({ "jobs": jobs.iter().map(one).collect::<Vec<_>>() })
}

/// One line on all the jobs.
pub fn verdict(jobs: &[Judged]) -> String {
    if jobs.is_empty() {
        return "No job to judge. Run one with `loopwarden wrap --job NAME -- COMMAND`, or declare it in config.toml.".into();
    }
    let tally = [
        (Health::Page, "paging"),
        (Health::Nudge, "to look at"),
        (Health::NotJudged, "not judged"),
        (Health::Ok, "ok"),
    ];
    let tally = tally.into_iter().filter_map(|(health, label)| {
        let number = jobs.iter().filter(|job| job.report.health() == health).count();
        (number > 0).then(|| format!("{number} {label}"))
    });
    format!("{}: {}.", count(jobs.len(), "job"), tally.collect::<Vec<_>>().join(", "))
}

/// The job's health in a word, and whether it is muted.
pub fn state(job: &Judged) -> String {
    let health = match job.report.health() {
        Health::Page => "PAGE".to_owned(),
        health => words(health),
    };
    match job.muted_until {
        None => health,
        Some(until) if until > duration::before(Timestamp::MAX, duration::LONGEST) => {
            format!("{health}, muted")
        }
        Some(until) => format!("{health}, muted until {}", calendar::minute(until, &job.zone)),
    }
}

/// A line for each finding, then for each vital check that could not be judged.
pub fn problems(job: &Judged) -> Vec<String> {
    let findings = job.report.findings.iter().map(|it| match words(it.kind) {
        label if it.message.starts_with(&label) => it.message.clone(),
        label => format!("{label}: {}", it.message),
    });
    let vital = job.report.unjudged.iter().filter(|it| it.check.is_vital());
    findings.chain(vital.map(|it| not_judged(&[it]))).collect()
}

/// The other checks that could not be judged, with those that share a reason together.
pub fn notes(job: &Judged) -> Vec<String> {
    let minor: Vec<_> = job.report.unjudged.iter().filter(|it| !it.check.is_vital()).collect();
    minor.chunk_by(|a, b| a.reason == b.reason).map(not_judged).collect()
}

fn not_judged(alike: &[&Unjudged]) -> String {
    let checks: Vec<_> = alike.iter().map(|it| words(it.check)).collect();
    format!("{} not judged: {}", checks.join(", "), alike[0].reason)
}
