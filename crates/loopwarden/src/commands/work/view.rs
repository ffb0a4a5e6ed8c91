//! The morning's table, for the terminal and for the alert.

use std::path::Path;

use loopwarden_backlog::{Report, Row, Status};
use loopwarden_core::question::Question;
use loopwarden_core::text::{count, one_line, shell_word};
use loopwarden_core::usage::dollars;
use loopwarden_fleet::End;
use loopwarden_notify::{Event, Message};
use loopwarden_process::clock;

use crate::commands::fleet::flag_to_reach;
use crate::table;

pub fn morning(report: &Report, end: End, root: &Path, rerun: &str) -> String {
    format!("{}\n\n{}", summary(report, end), advice(report, end, root, rerun).join("\n"))
        .trim_end()
        .to_owned()
}

pub fn summary(report: &Report, end: End) -> String {
    format!("{}\n\n{}", headline(report, end), rows(report))
}

/// A channel may cut a long message, so the table comes last.
pub fn alert(report: &Report, end: End, root: &Path, rerun: &str) -> Message {
    Message {
        event: if end == End::Complete { Event::FleetComplete } else { Event::FleetStopped },
        job: Some(report.name.clone()),
        kinds: Vec::new(),
        title: format!("{}: {}", report.name, headline(report, end)),
        body: format!("{}\n\n{}", advice(report, end, root, rerun).join("\n"), rows(report)),
        at: clock::now(),
        question: None,
    }
    .asking(report.questions.iter().find(|it| it.is_open() && it.task.is_none()))
}

fn headline(report: &Report, end: End) -> String {
    let done = report.tasks.iter().filter(|it| it.status == Status::Done).count();
    let mut cost = match (report.cost_usd.map(dollars), report.max_cost_usd.map(dollars)) {
        (None, _) => "cost not reported".to_owned(),
        (Some(usd), None) => format!("{usd} spent"),
        (Some(usd), Some(cap)) => format!("{usd} of {cap} spent"),
    };
    if report.assumed_usd > 0.0 {
        cost +=
            &format!(", and {} assumed for calls that were cut off", dollars(report.assumed_usd));
    }
    let why = match end {
        End::Complete | End::Incomplete => "",
        End::MaxCost => " It stopped at its budget.",
        End::Unpriced => {
            " It stopped, because the budget cannot be held without the model's price."
        }
        End::MaxDuration => " It stopped at --max-duration.",
        End::Stopped => " It was stopped.",
        End::Interrupted => " It was interrupted.",
    };
    format!(
        "{done} of {} done on {}; {cost}.{why}",
        count(report.tasks.len(), "task"),
        report.branch
    )
}

fn rows(report: &Report) -> String {
    if report.rows().next().is_none() {
        return "Every item of the list is finished.".into();
    }
    let row = |it: &Row| {
        let commit = it.commit.as_ref().map(|it| it[..8].to_owned()).unwrap_or_default();
        vec![
            one_line(&it.title, 50),
            it.status.to_string(),
            commit,
            it.cost_usd.map(dollars).unwrap_or_default(),
        ]
    };
    // The evidence is too long for a column, and a cut could drop its "But".
    let table = table::aligned(&["TASK", "RESULT", "COMMIT", "COST"], report.rows().map(row));
    let detail = |row: &Row| {
        let asked = report.questions.iter().filter(|it| it.task.as_ref() == Some(&row.id));
        let answered = asked.filter_map(|it| {
            let answer = &it.answer.as_ref()?.text;
            Some(format!(
                "\n    Asked: {}\n    Answer: {}",
                one_line(&it.ask.text, 200),
                one_line(answer, 200)
            ))
        });
        row.detail() + &answered.collect::<String>()
    };
    let details = [String::new()].into_iter().chain(report.rows().map(detail));
    let with_detail =
        |(line, detail): (&str, String)| format!("{line}\n    {detail}").trim_end().to_owned();
    table.lines().zip(details).map(with_detail).collect::<Vec<_>>().join("\n")
}

/// What is left for a person to do.
fn advice(report: &Report, end: End, root: &Path, rerun: &str) -> Vec<String> {
    let mut lines: Vec<_> = report
        .pull_request
        .iter()
        .map(|it| format!("Pull request: {} ({})", it.url, it.ci))
        .collect();
    lines.extend(report.questions.iter().filter(|it| it.is_open()).map(Question::in_brief));
    lines.extend(report.problem.iter().map(|it| format!("Left over: {it}.")));
    let idle = "Some review comments led to no change; see whether they needed one.";
    lines.extend(report.has_idle_review.then(|| idle.to_owned()));
    if report.pull_request.is_none() && report.rows().any(|it| it.status == Status::Done) {
        lines.push(format!(
            "Review the work: git{} log -p HEAD..{}",
            flag_to_reach(root, "-C"),
            report.branch
        ));
    }
    for row in report.rows() {
        let kept = row
            .work_tree
            .as_ref()
            .map(|it| format!("The work on {} is kept in {}", row.id, shell_word(it)));
        lines.extend(kept);
    }
    for row in report.tasks.iter().filter(|it| it.status == Status::Failed) {
        let place = flag_to_reach(root, "--repo-root");
        lines.push(match row.commit {
            Some(_) => format!("{} is on the branch: mend that, or correct its verify", row.id),
            None if row.needs_a_higher_cap => format!("To let {} go on, raise --max-cost", row.id),
            None => format!(
                "To try it again, reword it or run: loopwarden fleet retry {} --name {}{place}",
                row.id, report.name
            ),
        });
    }
    let first = if end == End::MaxCost { "raise --max-cost in " } else { "" };
    lines.extend((end != End::Complete).then(|| format!("Go on from here: {first}{rerun}")));
    lines
}
