//! One loop: what it is doing, and each round's failure, model, cost and review.

use askama::Template;
use jiff::Timestamp;
use loopwarden_core::duration;
use loopwarden_core::job_policy::LoopEnd;
use loopwarden_looper::journal::{Round, Story};
use loopwarden_looper::steering::is_running;
use loopwarden_monitor::board::{Sign, Tone};
use loopwarden_monitor::survey;
use loopwarden_monitor::views::roughly;
use loopwarden_store::Store;

use super::overview::Running;
use super::{Frame, Line, Link, moment, or_dash, run_link};
use crate::visit::{Fault, Visit};
use crate::{latest_words, links};

const STREAM_LINES: usize = 25;
const JOURNAL_LINES: usize = 200;

#[derive(Template)]
#[template(path = "loop.html")]
struct LoopPage {
    frame: Frame,
    state: Sign,
    work_tree: String,
    /// Why it ended, and what to do next.
    closing: Option<(String, String)>,
    tiles: [(&'static str, Sign); 4],
    open_run: Link,
    stream: Vec<Line>,
    rounds: Vec<Round>,
    journal: Vec<(String, String)>,
}

pub fn story(visit: &Visit) -> Result<String, Fault> {
    let (story, now) = (visit.story()?, visit.now);
    let (row, state) = (&story.row, Sign::of_loop(end_of(&story)));
    let open_run = story.open_run.filter(|_| story.is_running);
    let transcript = open_run
        .map(|id| visit.store.run(id))
        .transpose()?
        .flatten()
        .and_then(|run| run.transcript);
    let plain = |label: String, detail: String| Sign::new(Tone::Plain, label, detail);
    let round = story.round();
    let elapsed =
        duration::between(row.started_at, if story.is_running { now } else { row.updated_at });
    let line = |(at, text): (Timestamp, String)| {
        (at.to_zoned_datetime(visit.zone.clone()).strftime("%-d %b %H:%M:%S").to_string(), text)
    };
    let page = LoopPage {
        frame: Frame::under(&row.job, format!("Loop {}", row.id.0), visit),
        work_tree: row.work_tree.display().to_string(),
        closing: story.closing().map(|(reason, advice)| (reason.to_owned(), advice.to_owned())),
        tiles: [
            ("Now", plain(story.doing(now).unwrap_or("not running".into()), String::new())),
            (
                "Round",
                plain(
                    or_dash(round.map(|(round, of, _)| format!("{round} of {of}"))),
                    round.map(|it| it.2.to_owned()).unwrap_or_default(),
                ),
            ),
            ("Spend", plain(story.spend(), String::new())),
            (
                "Time",
                plain(roughly(elapsed), format!("begun {}", moment(row.started_at, &visit.zone))),
            ),
        ],
        state,
        open_run: run_link(open_run, "The whole transcript"),
        stream: transcript
            .iter()
            .flat_map(|path| latest_words(path, STREAM_LINES))
            .map(Line::from)
            .collect(),
        rounds: story.rounds().rev().cloned().collect(),
        journal: story.lines().rev().take(JOURNAL_LINES).map(line).collect(),
    };
    Ok(page.render()?)
}

/// `None` while it runs.
pub fn end_of(story: &Story) -> Option<LoopEnd> {
    (!story.is_running).then(|| survey::end_of(story.row.status))
}

pub fn running_loops(store: &Store) -> Result<Vec<Story>, Fault> {
    let mut running = Vec::new();
    for row in store.running_loops()? {
        if is_running(store, &row)? {
            running.push(Story::read(store, row)?);
        }
    }
    running.sort_by_key(|story| story.row.id.0);
    Ok(running)
}

pub(super) fn in_brief(story: &Story, now: Timestamp) -> Running {
    let round =
        story.round().map(|(round, of, agent)| format!("round {round} of {of} · {agent} · "));
    Running {
        name: Link::new(links::story(story.row.id), &story.row.job),
        doing: story.doing(now).unwrap_or_default(),
        figures: round.unwrap_or_default() + &story.spend(),
    }
}
