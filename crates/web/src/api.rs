//! What the pages show, as JSON.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use loopwarden_core::gaps::Gap;
use loopwarden_core::record::RunId;
use loopwarden_monitor::board::{Activity, Card, Mark, Standing};
use loopwarden_monitor::views::{jobs, json_seconds, json_time, runs};
use loopwarden_store::StoredRun;
use serde_json::{Value, json};

use crate::evidence;
use crate::pages::{end_of, running_fleets, running_loops, runs_page};
use crate::visit::{Fault, Visit};

pub fn pulse(visit: &Visit) -> Result<Value, Fault> {
    let snapshot = visit.snapshot()?;
    let (days, total) = (&snapshot.days, snapshot.days.total());
    let runs = snapshot.cards.iter().chain(&snapshot.unwatched).flat_map(|card| &card.strip);
    let launched = runs.filter(|run| run.mark != Mark::NotLaunched);
    Ok(json!({
        "window_days": days.len(),
        "days": days.iter().map(|day| day.start.strftime("%F").to_string()).collect::<Vec<_>>(),
        "wakings": days.iter().map(|day| day.runs).collect::<Vec<_>>(),
        "commits": days.iter().map(|day| day.commits.unwrap_or(0)).collect::<Vec<_>>(),
        "totals": { "wakings": total.runs, "git_commits": total.commits.unwrap_or(0) },
        "latest_waking": json_time(launched.filter_map(|run| run.started_at).max(), &TimeZone::UTC),
        "generated_at": json_time(Some(snapshot.now), &TimeZone::UTC),
    }))
}

pub fn jobs(visit: &Visit) -> Result<Value, Fault> {
    let snapshot = visit.snapshot()?;
    Ok(json!({
        "health": snapshot.health(),
        "faults": snapshot.faults,
        "days": snapshot.days,
        "running_loops": running_loops(&visit.store)?.iter().map(|it| it.row.id).collect::<Vec<_>>(),
        "running_fleets": running_fleets(&visit.store)?.iter().map(|row| row.id).collect::<Vec<_>>(),
        "jobs": snapshot.cards.iter().map(|card| summary(card, visit.now)).collect::<Vec<_>>(),
    }))
}

pub fn job(visit: &Visit) -> Result<Value, Fault> {
    let card = visit.card(&visit.snapshot()?)?;
    let (job, mut value) = (&card.job, summary(&card, visit.now));
    let activity =
        Activity::read(&visit.store, &visit.board.settings(), job, visit.days()?, card.as_of)?;
    let lanes = activity
        .lanes
        .iter()
        .map(|it| json!({ "name": it.name, "starts": it.starts, "fault": it.fault }));
    let (runs, has_more) = runs_page(visit, job)?;
    let runs = runs.into_iter().map(|(id, run)| {
        let mut value = runs::as_json(&StoredRun { id: id.unwrap_or(RunId(0)), run }, &job.zone);
        (value["id"], value["job"]) = (json!(id), json!(job.name));
        value
    });
    value["cost_usd"] = json!(activity.days.total().cost_usd);
    value["longest_gap"] = gap(activity.longest_gap, &job.zone);
    value["days"] = json!(activity.days);
    value["lanes"] = lanes.collect();
    value["loops"] = visit.store.loops_of(&job.name)?.iter().map(|row| row.id.0).collect();
    value["fleets"] = visit
        .store
        .fleets()?
        .iter()
        .filter(|row| row.name == job.name)
        .map(|row| row.id.0)
        .collect();
    value["runs"] = runs.collect();
    value["has_more_runs"] = has_more.into();
    Ok(value)
}

fn summary(card: &Card, now: Timestamp) -> Value {
    let mut value = jobs::one_as_json(&card.job);
    value["watched"] = json!(card.standing != Standing::Unwatched);
    value["judged_at"] = json_time(Some(card.as_of), &card.job.zone);
    value["heartbeat"] = json!(card.heartbeat(now));
    value["progress"] = json!(card.progress(now));
    value["longest_gap"] = gap(card.longest_gap, &card.job.zone);
    value["cost_usd"] = json!(card.days.total().cost_usd);
    value["recent"] = json!(card.strip);
    value
}

fn gap(gap: Option<Gap>, zone: &TimeZone) -> Value {
    let time = |time| json_time(Some(time), zone);
    gap.map(|it| json!({ "from": time(it.from), "to": time(it.to), "length_s": json_seconds(Some(it.length())), "open": it.open })).into()
}

pub fn run(visit: &Visit) -> Result<Value, Fault> {
    let stored = visit.run()?;
    let mut value = runs::as_json(&stored, &visit.zone);
    value["steps"] = json!(stored.run.steps);
    value["findings"] = json!(evidence::findings(visit, &stored.run));
    value["loop"] = json!(evidence::story(visit, &stored)?.map(|story| story.row.id));
    Ok(value)
}

pub fn transcript(visit: &Visit) -> Result<Value, Fault> {
    Ok(page(evidence::transcript(&visit.run()?.run, visit.query.page.unwrap_or(1))))
}

pub fn diff(visit: &Visit) -> Result<Value, Fault> {
    let stored = visit.run()?;
    let story = evidence::story(visit, &stored)?;
    Ok(page(evidence::diff(visit, &stored.run, story.as_ref(), visit.query.page.unwrap_or(1))))
}

fn page(page: Result<crate::paging::Page, String>) -> Value {
    page.map_or_else(
        |reason| json!({ "page": 0, "pages": 0, "text": null, "reason": reason }),
        |page| json!(page),
    )
}

pub fn story(visit: &Visit) -> Result<Value, Fault> {
    let story = visit.story()?;
    Ok(json!({
        "id": story.row.id,
        "job": story.row.job,
        "work_tree": story.row.work_tree.to_string_lossy(),
        "state": end_of(&story).map_or(json!("running"), |end| json!(end)),
        "doing": story.doing(visit.now),
        "started_at": json_time(Some(story.row.started_at), &visit.zone),
        "cost_usd": story.spent_usd,
        "max_cost_usd": story.max_cost_usd(),
        "open_run": story.open_run,
        "rounds": story.rounds().collect::<Vec<_>>(),
        "journal": story.lines().map(|(at, text)| json!({ "at": at, "text": text })).collect::<Vec<_>>(),
    }))
}

pub fn fleet(visit: &Visit) -> Result<Value, Fault> {
    Ok(json!(visit.fleet()?))
}
