//! Writes the pull request's title and body.

use std::collections::BTreeSet;

use loopwarden_core::text::count;
use loopwarden_core::usage::dollars;
use loopwarden_github::Pull;

use crate::follow_up_ids::is_follow_up;
use crate::plan::subject_of;
use crate::wording::{as_code, defused};
use crate::{Plan, Report, Row, Status};

/// GitHub takes 65,536 characters. The rest is for what people add.
const LONGEST_BODY: usize = 55_000;
/// What people write outside these lines is kept. GitHub does not show them.
const MARKS: [&str; 2] = ["[//]: # (loopwarden: start)", "[//]: # (loopwarden: end)"];

pub(super) fn write(plan: &Plan, report: &Report, standing: Option<&Pull>) -> (String, String) {
    let (done, others): (Vec<_>, Vec<_>) = report.rows().partition(|it| it.status == Status::Done);
    let ending = format!(" from {}", defused(&plan.source, 100));
    let own: Vec<_> = done.iter().filter(|it| !is_follow_up(&it.id)).collect();
    let title = match &own[..] {
        [only] => subject_of(&only.title),
        _ => count(own.len(), "task") + &ending,
    };
    let is_ours = |old: &&String| {
        old.is_empty()
            || old.ends_with(&ending)
            || done.iter().any(|it| subject_of(&it.title) == **old)
    };
    let title = standing.map(|it| &it.title).filter(|it| !is_ours(it)).cloned().unwrap_or(title);

    // An issue that asks for more now has two tasks.
    let issue_of = |row: &&Row| plan.listed_as.get(&row.id).unwrap_or(&row.id).parse::<u64>().ok();
    let mut issues: BTreeSet<_> =
        done.iter().filter(|_| plan.is_github).filter_map(issue_of).collect();
    others.iter().filter_map(issue_of).for_each(|it| _ = issues.remove(&it));
    let closing: String = issues.iter().map(|it| format!("\nCloses #{it}")).collect();
    let cost = report.cost_usd.map_or("an unknown cost".into(), dollars);
    let mut text = format!(
        "{} of {} done, for {cost}. Each is one commit that passed the project's check and a review by a model.\n",
        own.len(),
        count(report.rows().filter(|it| !is_follow_up(&it.id)).count(), "task"),
    );
    // What failed must not be crowded out.
    let room = LONGEST_BODY.saturating_sub(closing.len());
    let not_done =
        table("Not done", ["Result", "Why"], &others, room / 2) + &questions(report, room / 4);
    text += &table("Done", ["Commit", "Evidence"], &done, room - not_done.len().min(room));
    let ours = format!("{}\n\n{text}{not_done}{closing}\n\n{}", MARKS[0], MARKS[1]);

    let old = standing.and_then(|it| it.body.as_deref()).unwrap_or_default();
    let (before, rest) = old.split_once(MARKS[0]).unwrap_or((old, ""));
    let after = rest.rsplit_once(MARKS[1]).map_or("", |it| it.1);
    (title, format!("{}\n\n{ours}{after}", before.trim_end()).trim_start().to_owned())
}

fn table(heading: &str, [result, detail]: [&str; 2], rows: &[&Row], room: usize) -> String {
    if rows.is_empty() {
        return String::new();
    }
    let mut text =
        format!("\n## {heading}\n\n| Task | {result} | Cost | {detail} |\n|---|---|---|---|\n");
    for (at, row) in rows.iter().enumerate() {
        if text.len() > room {
            return text + &format!("\nAnd {} more.\n", rows.len() - at);
        }
        let result = row.commit.as_ref().map_or(row.status.to_string(), |it| it[..10].to_owned());
        let (title, cost) =
            (as_code(&row.title, 120), row.cost_usd.map_or("unknown".into(), dollars));
        let detail = match row.status {
            Status::Pending if row.reason.is_none() => {
                "The budget or the time ran out, or the work was stopped".into()
            }
            _ => as_code(&row.detail(), 500),
        };
        text += &format!("| {title} | {result} | {cost} | {detail} |\n");
    }
    text
}

fn questions(report: &Report, room: usize) -> String {
    let mut rows = String::new();
    for question in &report.questions {
        let Some(task) = report.rows().find(|it| Some(&it.id) == question.task.as_ref()) else {
            continue;
        };
        if rows.len() > room {
            rows += "\nAnd more.\n";
            break;
        }
        let answer =
            question.answer.as_ref().map_or("none yet".into(), |it| as_code(&it.text, 500));
        rows += &format!(
            "| {} | {} | {answer} |\n",
            as_code(&task.title, 120),
            as_code(&question.ask.with_choices(), 500)
        );
    }
    match rows.is_empty() {
        true => rows,
        false => format!("\n## Questions\n\n| Task | Question | Answer |\n|---|---|---|\n{rows}"),
    }
}
