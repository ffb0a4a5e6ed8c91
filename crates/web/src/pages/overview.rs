//! Is anything wrong? Then what is running, and then every job.

use askama::Template;
use jiff::Timestamp;
use loopwarden_core::text::count;
use loopwarden_core::usage::dollars;
use loopwarden_monitor::board::{Board, Card, Recent, Sign, Snapshot, Standing, Tone};
use loopwarden_monitor::views::{jobs, roughly, words};
use loopwarden_process::clock;
use loopwarden_store::Store;

use super::job::Charts;
use super::{Frame, Link, Pager, Problem, fleet, moment, or_dash, run_link, story};
use crate::charts::Chart;
use crate::links;
use crate::visit::{Fault, Query, Visit};

const JOBS_PER_PAGE: usize = 50;
const MOST_PROBLEMS: usize = 8;
/// A report has the charts of this many jobs, the worst first.
const MOST_CHARTED: usize = 20;

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    frame: Frame,
    verdict: Sign,
    is_empty: bool,
    warnings: Vec<String>,
    tallies: Vec<Tally>,
    problems: Vec<Problem>,
    more_problems: usize,
    running: Vec<Running>,
    days: usize,
    charts: [Chart; 3],
    query: Query,
    has_search: bool,
    rows: Vec<Row>,
    pager: Pager,
    unwatched: Vec<Link>,
    details: Vec<(String, Charts)>,
}

struct Tally {
    tone: Tone,
    number: usize,
    label: &'static str,
    href: String,
    is_chosen: bool,
}

/// A loop or a fleet at work.
pub(super) struct Running {
    pub name: Link,
    pub doing: String,
    pub figures: String,
}

struct Row {
    name: Link,
    health: Sign,
    heartbeat: Sign,
    progress: Sign,
    strip: Vec<(String, Link)>,
    strip_in_words: String,
    gap: Sign,
    spend: Sign,
}

pub fn overview(visit: &Visit) -> Result<String, Fault> {
    let snapshot = visit.glimpse()?;
    Ok(Overview::new(&snapshot, &visit.store, Frame::new("", visit.notice), visit.query.clone())?
        .render()?)
}

/// The overview as one file that needs no server, with each job's charts below it.
pub fn report(board: &Board) -> Result<String, Box<dyn std::error::Error + Send + Sync>> {
    let store = board.store()?;
    let snapshot = board.judge_all(&store)?;
    let frame = Frame { is_file: true, is_live: false, ..Frame::new("", None) };
    let mut page = Overview::new(&snapshot, &store, frame, Query::default())?;
    for card in snapshot.cards.iter().take(MOST_CHARTED) {
        page.details.push((
            card.job.name.clone(),
            Charts::read(&store, &board.settings(), card, board.days(), &clock::zone())?,
        ));
    }
    Ok(page.render()?)
}

impl Overview {
    fn new(
        snapshot: &Snapshot,
        store: &Store,
        mut frame: Frame,
        query: Query,
    ) -> Result<Overview, Fault> {
        let (verdict, now) = (snapshot.verdict(), snapshot.now);
        frame.title.clone_from(&verdict.label);
        let (per_page, most_problems) =
            if frame.is_file { (usize::MAX, usize::MAX) } else { (JOBS_PER_PAGE, MOST_PROBLEMS) };
        let judged = snapshot.cards.iter().filter(|card| card.standing != Standing::Pending);
        let mut problems: Vec<_> = judged.flat_map(|card| Problem::all_of(card)).collect();
        problems.sort_by_key(|it| {
            [Tone::Page, Tone::Nudge, Tone::NotJudged].iter().position(|tone| *tone == it.tone)
        });
        let more_problems = problems.drain(problems.len().min(most_problems)..).count();

        let backlog = store.backlog()?.into_iter();
        let backlog = backlog.map(|(channel, alerts)| {
            format!("{} for {channel} not delivered yet.", count(alerts as usize, "alert"))
        });
        let tally = |(health, label)| {
            let tone = Tone::from(health);
            let is_chosen = query.health == tone.to_string();
            let href = links::query(&[
                ("health", &if is_chosen { String::new() } else { tone.to_string() }),
                ("q", &query.q),
            ]);
            Tally { tone, number: snapshot.count(health), label, href: href + "#jobs", is_chosen }
        };
        let wanted = query.q.trim().to_lowercase();
        let chosen: Vec<_> = (snapshot.cards.iter())
            .filter(|card| {
                query.health.is_empty()
                    || Tone::from(card.job.report.health()).to_string() == query.health
            })
            .filter(|card| card.job.name.to_lowercase().contains(&wanted))
            .collect();
        let pages = chosen.len().div_ceil(per_page).max(1);
        let page = query.page.unwrap_or(1).clamp(1, pages);
        let href = |page: &str| {
            links::query(&[("health", &query.health), ("q", &query.q), ("page", page)]) + "#jobs"
        };
        let mut running: Vec<_> =
            story::running_loops(store)?.iter().map(|it| story::in_brief(it, now)).collect();
        for row in fleet::running_fleets(store)? {
            running.push(fleet::in_brief(store, &row)?);
        }
        let unwatched = snapshot.unwatched.iter().filter(|card| card.days.total().runs > 0);
        Ok(Overview {
            frame,
            verdict,
            is_empty: snapshot.cards.is_empty(),
            warnings: snapshot.faults.iter().cloned().chain(backlog).collect(),
            tallies: jobs::HEALTHS.into_iter().map(tally).collect(),
            problems,
            more_problems,
            running,
            days: snapshot.days.len(),
            charts: Chart::of_days(&snapshot.days),
            has_search: snapshot.cards.len() > 10 || !wanted.is_empty(),
            rows: chosen
                .iter()
                .skip((page - 1) * per_page)
                .take(per_page)
                .map(|card| Row::of(card, now))
                .collect(),
            pager: Pager::new(page, pages, href),
            unwatched: unwatched
                .take(JOBS_PER_PAGE)
                .map(|card| Link::new(links::job(&card.job.name), &card.job.name))
                .collect(),
            details: Vec::new(),
            query,
        })
    }
}

impl Row {
    fn of(card: &Card, now: Timestamp) -> Row {
        let (job, zone) = (&card.job, clock::zone());
        let mark = |run: &Recent| {
            let idle = if run.had_effect == Some(false) { ", changed nothing" } else { "" };
            let tip = format!(
                "{}: {}{idle}",
                or_dash(run.started_at.map(|at| moment(at, &zone))),
                run.outcome
            );
            (words(run.mark).replace(' ', "_"), run_link(run.id, tip))
        };
        let mut outcomes = std::collections::BTreeMap::<&str, usize>::new();
        card.strip.iter().for_each(|run| *outcomes.entry(&run.outcome).or_default() += 1);
        let outcomes: Vec<_> =
            outcomes.iter().map(|(outcome, number)| format!("{number} {outcome}")).collect();
        Row {
            name: Link::new(links::job(&job.name), &job.name),
            health: health_of(card),
            heartbeat: card.heartbeat(now),
            progress: card.progress(now),
            strip: card.strip.iter().map(mark).collect(),
            strip_in_words: outcomes.join(", "),
            gap: gap_of(card.longest_gap),
            spend: spend_of(&card.days),
        }
    }
}

pub(super) fn health_of(card: &Card) -> Sign {
    let health = card.job.report.health();
    let label = jobs::HEALTHS.iter().find(|it| it.0 == health).map_or("", |it| it.1);
    match card.standing {
        Standing::Unwatched => Sign::new(Tone::Plain, "no longer watched", ""),
        _ => Sign::new(
            health.into(),
            label,
            if card.job.muted_until.is_some() { "muted" } else { "" },
        ),
    }
}

pub(super) fn gap_of(gap: Option<loopwarden_core::gaps::Gap>) -> Sign {
    let detail = gap
        .map(|it| if it.open { "still open".to_owned() } else { moment(it.from, &clock::zone()) });
    Sign::new(Tone::Plain, or_dash(gap.map(|it| roughly(it.length()))), detail.unwrap_or_default())
}

pub(super) fn spend_of(days: &loopwarden_monitor::board::Days) -> Sign {
    let (total, today) = (days.total().cost_usd, days.last().and_then(|day| day.cost_usd));
    let detail = today
        .map(|usd| format!("{} today", dollars(usd)))
        .or(total.is_none().then(|| "not measured".into()));
    Sign::new(Tone::Plain, or_dash(total.map(dollars)), detail.unwrap_or_default())
}
