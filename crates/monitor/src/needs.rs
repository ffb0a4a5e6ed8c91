//! Finds what stands still until a person acts: questions, and tasks that are given up or blocked.

use loopwarden_core::finding::{Finding, Kind};
use loopwarden_core::question::Question;
use loopwarden_core::record::{Outcome, RunId};
use loopwarden_core::recovery::{EventKind, Setback};
use loopwarden_core::text;
use loopwarden_store::{FleetId, FleetRow, LoopStatus, Store, StoreError};
use serde::Deserialize;

/// Enough to hold the last event of a task whose merge is blocked: the other tasks soon queue behind it.
const RECENT_EVENTS: u32 = 500;

/// What it quotes comes last, after the first colon.
pub fn finding_of(question: &Question) -> Finding {
    let task = question.task.as_ref().map(|it| format!(" of task {it}")).unwrap_or_default();
    let (id, command, asked) =
        (question.id, question.command(), text::one_line(&question.ask.text, 400));
    Finding::page(Kind::Question, format!("question {id}{task} waits for `{command}`: {asked}"))
}

/// Where to look for the cause of a `gave_up` finding.
#[derive(Clone, Debug)]
pub struct GivenUp {
    pub fleet: FleetId,
    pub task: String,
    /// Its last launch, unless it had none or that one passed.
    pub run: Option<RunId>,
}

/// A fleet's tasks, as far as they concern a person.
#[derive(Default)]
pub(crate) struct Tasks {
    pub merged: usize,
    pub all: usize,
    pub given_up: Vec<(Finding, GivenUp)>,
    pub blocked: Vec<Finding>,
}

/// The part of the fleet's own record of a task that is read here.
#[derive(Deserialize)]
struct StoredTask {
    task: Named,
    stage: Stage,
}

#[derive(Deserialize)]
struct Named {
    id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Stage {
    Open,
    Merged(serde::de::IgnoredAny),
    GaveUp(Setback, String),
    Dropped,
}

impl Tasks {
    pub fn of(store: &Store, fleet: &FleetRow) -> Result<Tasks, StoreError> {
        let stored: Vec<StoredTask> = store.fleet_tasks(fleet.id)?;
        let has_given_up = stored.iter().any(|it| matches!(it.stage, Stage::GaveUp(..)));
        let launches =
            if has_given_up { store.latest_launches(fleet)? } else { Default::default() };
        let most = if fleet.status == LoopStatus::Running { RECENT_EVENTS } else { 0 };
        let events = store.fleet_events(fleet.id, most)?;
        let mut tasks = Tasks::default();
        for StoredTask { task: Named { id }, stage } in stored {
            match stage {
                Stage::Dropped => continue,
                Stage::Open => {
                    let last = events.iter().rfind(|it| it.task.as_ref() == Some(&id));
                    if let Some(event) = last.filter(|it| it.kind == EventKind::Blocked) {
                        let message = format!("blocked at task {id}: {}", event.text);
                        tasks.blocked.push(Finding::page(Kind::Blocked, message));
                    }
                }
                // A person has seen to it.
                Stage::GaveUp(Setback::Skipped | Setback::Reverted, _) => {}
                Stage::Merged(_) => tasks.merged += 1,
                Stage::GaveUp(setback, detail) => {
                    let until = if setback.is_parked() { " until a rerun" } else { "" };
                    let message = format!("gave up on task {id}{until}; {setback}: {detail}");
                    let run = launches.get(&id).filter(|it| it.1 != Outcome::Ok).map(|it| it.0);
                    let place = GivenUp { fleet: fleet.id, task: id, run };
                    tasks.given_up.push((Finding::page(Kind::GaveUp, message), place));
                }
            }
            tasks.all += 1;
        }
        Ok(tasks)
    }
}
