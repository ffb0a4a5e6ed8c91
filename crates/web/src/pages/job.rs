//! One job: its findings, its charts and its runs.

use askama::Template;
use jiff::tz::TimeZone;
use loopwarden_core::health;
use loopwarden_core::record::{Run, RunId};
use loopwarden_core::text::count;
use loopwarden_looper::journal::Story;
use loopwarden_monitor::Settings;
use loopwarden_monitor::board::{Activity, Card, Sign, Tone, latest_runs};
use loopwarden_monitor::survey::Judged;
use loopwarden_monitor::views::{jobs, roughly, runs, words};
use loopwarden_store::{Store, StoreError};

use super::overview::{gap_of, health_of, spend_of};
use super::{Frame, Link, Pager, Problem, moment, or_dash, run_link, sign_of, story};
use crate::charts::{Chart, Lanes};
use crate::visit::{Fault, Visit};
use crate::{fleet_signs, links};

const RUNS_PER_PAGE: usize = 25;
const LAST_PAGE: usize = 400;
const CHARTED_RUNS: usize = 60;
const MOST_LOOPS: usize = 10;
const SPANS: [u16; 4] = [7, 14, 30, 90];

#[derive(Template)]
#[template(path = "job.html")]
struct JobPage {
    frame: Frame,
    health: Sign,
    warnings: Vec<String>,
    problems: Vec<Problem>,
    notes: Vec<String>,
    tiles: [(&'static str, Sign); 4],
    work: Vec<(Link, Sign)>,
    spans: Vec<Link>,
    charts: Charts,
    runs: Vec<Row>,
    pager: Pager,
}

pub(super) struct Charts {
    activity: Activity,
    pub of_days: [Chart; 3],
    pub of_runs: [Chart; 2],
    pub lanes: Lanes,
}

struct Row {
    started: Link,
    outcome: Sign,
    trigger: String,
    took: String,
    cost: String,
    effects: String,
    summary: String,
}

impl Charts {
    pub fn has_usage(&self) -> bool {
        self.of_runs.iter().any(|chart| !chart.bars.is_empty())
    }

    pub fn read(
        store: &Store,
        settings: &Settings,
        card: &Card,
        days: u16,
        zone: &TimeZone,
    ) -> Result<Charts, StoreError> {
        // Its sources were read then, and a later end would show a gap that may not be one.
        let activity = Activity::read(store, settings, &card.job, days, card.as_of)?;
        let runs = latest_runs(store, &card.job, CHARTED_RUNS)?;
        Ok(Charts {
            of_days: Chart::of_days(&activity.days),
            of_runs: Chart::of_runs(&runs.iter().map(|(_, run)| run).collect::<Vec<_>>(), zone),
            lanes: Lanes::of(&activity, card.as_of, zone),
            activity,
        })
    }
}

type Runs = Vec<(Option<RunId>, Run)>;

/// The page of runs that was asked for, newest first, and whether older ones follow.
pub fn runs_page(visit: &Visit, job: &Judged) -> Result<(Runs, bool), Fault> {
    let page = visit.query.page.unwrap_or(1);
    if !(1..=LAST_PAGE).contains(&page) {
        return Err(Fault::BadRequest(format!(
            "page is a number from 1 to {LAST_PAGE}; `loopwarden history` has every run."
        )));
    }
    let runs = latest_runs(&visit.store, job, page * RUNS_PER_PAGE + 1)?;
    let has_more = runs.len() > page * RUNS_PER_PAGE && page < LAST_PAGE;
    Ok((
        runs.into_iter().rev().skip((page - 1) * RUNS_PER_PAGE).take(RUNS_PER_PAGE).collect(),
        has_more,
    ))
}

pub fn job(visit: &Visit) -> Result<String, Fault> {
    let snapshot = visit.glimpse()?;
    let (card, days) = (visit.card(&snapshot)?, visit.days()?);
    let charts = Charts::read(&visit.store, &visit.board.settings(), &card, days, &visit.zone)?;
    let mut work = Vec::new();
    for row in visit.store.loops_of(&card.job.name)?.into_iter().take(MOST_LOOPS) {
        let story = Story::read(&visit.store, row)?;
        let link = Link::new(links::story(story.row.id), format!("Loop {}", story.row.id.0));
        let detail = format!(
            "begun {} · {}",
            moment(story.row.started_at, &visit.zone),
            story::in_brief(&story, visit.now).figures
        );
        work.push((link, Sign { detail, ..Sign::of_loop(story::end_of(&story)) }));
    }
    for row in visit.store.fleets()?.iter().filter(|row| row.name == card.job.name) {
        let fleet = loopwarden_fleet::status(&visit.store, row, visit.now)?;
        let detail = format!("{} · {}", fleet_signs::merged(&fleet), fleet_signs::spend(&fleet));
        work.push((
            Link::new(links::fleet(row.id), format!("Fleet {}", row.name)),
            Sign { detail, ..fleet_signs::of_fleet(&fleet) },
        ));
    }
    let ((runs, has_more), page) = (runs_page(visit, &card.job)?, visit.query.page.unwrap_or(1));
    let turn = |to: usize, exists: bool, text| {
        let href =
            links::query(&[("days", &days.to_string()), ("page", &to.to_string())]) + "#runs";
        Link::new(if exists { href } else { String::new() }, text)
    };
    let turns = vec![turn(page - 1, page > 1, "Newer"), turn(page + 1, has_more, "Older")];
    let span = |span: u16| {
        Link::new(
            if span == days { String::new() } else { format!("?days={span}") },
            format!("{span} days"),
        )
    };
    let page = JobPage {
        frame: Frame::new(&card.job.name, visit.notice),
        health: health_of(&card),
        warnings: snapshot.faults,
        problems: Problem::all_of(&card).map(|it| Problem { job: Link::default(), ..it }).collect(),
        notes: jobs::notes(&card.job),
        tiles: [
            ("Heartbeat", card.heartbeat(visit.now)),
            ("Progress", card.progress(visit.now)),
            ("Longest gap", gap_of(charts.activity.longest_gap)),
            ("Spend", spend_of(&charts.activity.days)),
        ],
        work,
        spans: SPANS.into_iter().map(span).collect(),
        charts,
        runs: runs.iter().map(|(id, run)| Row::of(*id, run, &visit.zone)).collect(),
        pager: if page > 1 || has_more {
            Pager { place: format!("Page {page}"), links: turns }
        } else {
            Pager::default()
        },
    };
    Ok(page.render()?)
}

impl Row {
    fn of(id: Option<RunId>, run: &Run, zone: &TimeZone) -> Row {
        let counts = [(run.progress.commits, "commit"), (run.progress.files_changed, "file")];
        let effects: Vec<_> = counts
            .iter()
            .filter_map(|(number, noun)| {
                number.filter(|it| *it > 0).map(|it| count(it as usize, noun))
            })
            .collect();
        Row {
            started: run_link(id, or_dash(run.started_at.map(|at| moment(at, zone)))),
            outcome: sign_of(run),
            trigger: run.round.map_or_else(|| words(run.trigger), |round| format!("round {round}")),
            took: or_dash(health::elapsed(run).map(roughly)),
            cost: or_dash(runs::cost(run)),
            effects: or_dash(run.had_effect().map(|had| match (had, effects.is_empty()) {
                (false, _) => "none".to_owned(),
                (true, true) => "shorter queue".to_owned(),
                (true, false) => effects.join(", "),
            })),
            summary: run.summary.clone().unwrap_or_default(),
        }
    }
}
