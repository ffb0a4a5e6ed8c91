//! `loopwarden show`: opens one run, with its transcript.

use std::process::ExitCode;

use anyhow::{Context, Result};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use loopwarden_core::record::{Run, RunId};
use loopwarden_core::{calendar, duration, health, text};
use loopwarden_process::clock;
use loopwarden_store::StoredRun;
use serde_json::json;

use crate::home::Home;
use crate::output;
use crate::views::{runs, words};

/// Show one run and its transcript
#[derive(clap::Args)]
pub struct Args {
    /// The run's id, from `loopwarden history` [default: the latest run]
    id: Option<i64>,
    /// Show this job's latest run
    #[arg(long, value_name = "NAME", conflicts_with = "id")]
    job: Option<String>,
    /// Print JSON, with the transcript's path in place of its text
    #[arg(long)]
    json: bool,
    /// Print only the transcript
    #[arg(long, conflicts_with = "json")]
    transcript: bool,
}

pub fn execute(args: Args, home: &Home) -> Result<ExitCode> {
    let (store, zone) = (home.store()?, clock::zone());
    let found = match args.id.map(RunId) {
        Some(id) => store.run(id)?.map(|run| StoredRun { id, run }),
        None => store.runs_since(args.job.as_deref(), Timestamp::UNIX_EPOCH, 1)?.pop(),
    };
    let mut stored = found.context("there is no such run; `loopwarden history` lists them")?;
    store.settle(&mut stored)?;
    if args.json {
        let mut report = runs::as_json(&stored, &zone);
        report["steps"] = json!(stored.run.steps);
        output::result(&report.to_string())?;
        return Ok(ExitCode::SUCCESS);
    }
    let transcript =
        stored.run.transcript.as_ref().context("this run has no transcript, or it has expired");
    let transcript = transcript.and_then(|path| {
        std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
    });
    if args.transcript {
        output::data(&transcript?)?;
        return Ok(ExitCode::SUCCESS);
    }
    output::result(&format!(
        "Run {} of {}\n{}",
        stored.id,
        stored.run.job,
        facts(&stored.run, &zone)
    ))?;
    match transcript {
        Ok(bytes) => output::result(String::from_utf8_lossy(&bytes).trim_end())?,
        Err(error) => output::result(&format!("({error:#})"))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// A line for each thing that was measured.
fn facts(run: &Run, zone: &TimeZone) -> String {
    let (wake, minute) = (run.wake.as_deref(), |time| calendar::minute(time, zone));
    let counted =
        |number: Option<u32>, noun| number.map(|number| text::count(number as usize, noun));
    let list = |parts: &[Option<String>]| {
        Some(parts.iter().flatten().cloned().collect::<Vec<_>>().join(", "))
    };
    let tokens = run.usage.tokens.map(|it| {
        format!(
            "{} in, {} out, {} cache read, {} cache write",
            it.input, it.output, it.cache_read, it.cache_write
        )
    });
    let queue =
        wake.and_then(|it| Some(format!("queue {} to {}", it.queue_before?, it.queue_after?)));
    let journal = wake.and_then(|it| Some(format!("journal +{} bytes", it.journal_growth?)));
    let steps = run.steps.iter().map(|step| {
        ("step", Some(format!("{} ({}): {}", words(step.kind), step.ending, step.command)))
    });
    let facts = [
        ("round", run.round.map(|round| round.to_string())),
        ("started", run.started_at.map(minute)),
        ("took", health::elapsed(run).map(duration::format)),
        (
            "outcome",
            list(&[
                Some(runs::outcome(run)),
                run.exit_code.map(|code| format!("exit code {code}")),
            ]),
        ),
        ("summary", run.summary.clone()),
        ("refusal", run.refusal.as_ref().map(|refusal| health::refused(refusal, zone).message)),
        (
            "cost",
            list(&[
                runs::cost(run).or(Some("not measured".into())),
                counted(run.usage.turns, "turn"),
            ]),
        ),
        ("tokens", tokens),
        (
            "effects",
            list(&[
                counted(run.progress.commits, "commit"),
                counted(run.progress.files_changed, "changed file"),
                queue,
                journal,
            ]),
        ),
        ("next start", wake.and_then(|it| it.next_start).map(minute)),
        ("directory", wake.map(|it| it.directory.display().to_string())),
        ("transcript", run.transcript.as_ref().map(|path| path.display().to_string())),
    ];
    let line = |(label, value): (&str, Option<String>)| {
        value
            .filter(|value| !value.is_empty())
            .map(|value| format!("  {label:<11} {}\n", text::one_line(&value, 600)))
    };
    facts.into_iter().chain(steps).filter_map(line).collect()
}
