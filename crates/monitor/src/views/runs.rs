//! A run in words and in JSON.

use jiff::tz::TimeZone;
use loopwarden_core::record::{Ending, Run};
use loopwarden_core::usage::{CostSource, dollars};
use loopwarden_core::{calendar, duration, health, text};
use loopwarden_store::StoredRun;
use serde_json::{Value, json};

use super::{json_seconds, json_time, words};

/// Flat, so that it is also a CSV row. What was not measured is null.
pub fn as_json(StoredRun { id, run }: &StoredRun, zone: &TimeZone) -> Value {
    let (wake, tokens) = (run.wake.as_deref(), run.usage.tokens);
    let ending = run.steps.last().map(|step| &step.ending);
    json!({
        "id": id,
        "job": run.job,
        "trigger": run.trigger,
        "round": run.round,
        "started_at": json_time(run.started_at, zone),
        "ended_at": json_time(run.ended_at, zone),
        "duration_s": json_seconds(health::elapsed(run)),
        "outcome": run.outcome,
        "exit_code": run.exit_code,
        "ending": ending.map(|ending| match ending {
            Ending::Exited(_) => json!("exited"),
            Ending::Signalled(_) => json!("signalled"),
            Ending::Stopped(reason) => json!(reason),
            Ending::FailedToSpawn(_) => json!("failed_to_spawn"),
        }),
        "signal": ending.and_then(|ending| if let Ending::Signalled(signal) = ending { Some(signal) } else { None }),
        "refusal": run.refusal.as_ref().filter(|refusal| refusal.confirmed).map(|refusal| refusal.signal),
        "cost_usd": run.usage.cost_usd,
        "cost_source": run.usage.cost_source,
        "turns": run.usage.turns,
        "input_tokens": tokens.map(|it| it.input),
        "output_tokens": tokens.map(|it| it.output),
        "cache_read_tokens": tokens.map(|it| it.cache_read),
        "cache_write_tokens": tokens.map(|it| it.cache_write),
        "commits": run.progress.commits,
        "files_changed": run.progress.files_changed,
        "queue_before": wake.and_then(|it| it.queue_before),
        "queue_after": wake.and_then(|it| it.queue_after),
        "journal_growth": wake.and_then(|it| it.journal_growth),
        "next_start": json_time(wake.and_then(|it| it.next_start), zone),
        "summary": run.summary,
        "transcript": run.transcript.as_ref().map(|path| path.to_string_lossy()),
    })
}

/// The outcome, or the refusal that it stands for.
pub fn outcome(run: &Run) -> String {
    let refusal = run.refusal.as_ref().filter(|refusal| refusal.confirmed);
    refusal.map_or_else(|| words(run.outcome), |refusal| refusal.signal.to_string())
}

/// An estimate starts with `~`.
pub fn cost(run: &Run) -> Option<String> {
    let mark = if run.usage.cost_source == Some(CostSource::Estimated) { "~" } else { "" };
    run.usage.cost_usd.map(|usd| format!("{mark}{}", dollars(usd)))
}

/// A label and a value for each thing that was measured.
pub fn facts(run: &Run, zone: &TimeZone) -> Vec<(&'static str, String)> {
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
    let facts = [
        ("round", run.round.map(|round| round.to_string())),
        ("started", run.started_at.map(minute)),
        ("took", health::elapsed(run).map(duration::format)),
        (
            "outcome",
            list(&[Some(outcome(run)), run.exit_code.map(|code| format!("exit code {code}"))]),
        ),
        ("summary", run.summary.clone()),
        ("refusal", run.refusal.as_ref().map(|refusal| health::refused(refusal, zone).message)),
        (
            "cost",
            list(&[cost(run).or(Some("not measured".into())), counted(run.usage.turns, "turn")]),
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
    let given =
        |(label, value): (_, Option<String>)| Some((label, value.filter(|it| !it.is_empty())?));
    facts.into_iter().filter_map(given).collect()
}
