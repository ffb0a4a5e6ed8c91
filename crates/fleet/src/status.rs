//! Reads a fleet from outside: from the history, and from its supervisor while that runs.

use std::fmt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use loopwarden_core::accounts::Parking;
use loopwarden_core::path::StoredPath;
use loopwarden_core::question::Question;
use loopwarden_core::recovery::Setback;
use loopwarden_core::spend::MaxCost;
use loopwarden_store::{FleetEvent, FleetRow, LockName, Scope, Store};
use serde::{Deserialize, Serialize, Serializer};

use crate::error::logged;
use crate::mission::branch_of;
use crate::task_states::{Stage, TaskState, TaskStates};
use crate::{Delivery, End, PullRequest, Result, SlotStatus, Task, socket};

const MOST_EVENTS: u32 = 5000;

/// What the history keeps of a fleet beside its tasks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StoredFleet {
    pub mission_file: Option<StoredPath>,
    /// `None` while it runs, and after it was killed.
    pub end: Option<End>,
    /// Whether any merged task is. The monitor reads this by its name.
    #[serde(default)]
    pub unproven: bool,
    pub max_cost_usd: Option<f64>,
    pub max_cost_is_default: bool,
    pub max_cost_flag: Option<MaxCost>,
    /// The label and the key of each account of the workers and the judge.
    pub accounts: Vec<(String, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rerun: Option<String>,
    /// A backlog's file, from the top of the repository.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub list: Option<String>,
    /// The user's branches from which a backlog has been run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bases: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery: Option<Delivery>,
}

/// The file that a backlog's tasks last came from, if that is known.
pub fn list_of(store: &Store, fleet: &FleetRow) -> Result<Option<String>> {
    Ok(store.fleet_state::<StoredFleet>(fleet.id)?.list)
}

/// The branches from which a backlog has been run, in that order.
pub fn bases_of(store: &Store, fleet: &FleetRow) -> Result<Vec<String>> {
    Ok(store.fleet_state::<StoredFleet>(fleet.id)?.bases)
}

/// The tasks that a fleet has had, each with the commit that was made for it, unless that was reverted. The branch
/// may have lost some.
pub fn known_tasks(store: &Store, fleet: &FleetRow) -> Result<Vec<(Task, Option<String>)>> {
    let states = TaskStates::load(store, fleet.id)?.all.into_iter();
    let known = states.map(|it| {
        let stands = !it.is_reverted() && it.stage != Stage::Dropped;
        (it.task, it.commit.filter(|_| stands))
    });
    Ok(known.collect())
}

/// What `fleet status --json` prints.
#[derive(Debug, Serialize)]
pub struct FleetStatus {
    pub name: String,
    #[serde(serialize_with = "lossy")]
    pub repository: PathBuf,
    pub mission_file: Option<String>,
    pub branch: String,
    pub state: FleetState,
    pub started_at: Timestamp,
    /// `None` where the runtime reports no cost.
    pub cost_usd: Option<f64>,
    /// What counts against the cap beyond that, for calls that were cut off before their figure.
    pub assumed_usd: f64,
    /// The cap of the latest `fleet run`.
    pub max_cost_usd: Option<f64>,
    /// Nobody set that cap, so it counts only what is paid per token.
    pub max_cost_is_default: bool,
    /// The `--max-cost` of that run.
    pub max_cost_flag: Option<MaxCost>,
    /// `None` unless the supervisor answered.
    pub slots: Option<Vec<SlotStatus>>,
    pub tasks: Vec<TaskStatus>,
    pub parked_accounts: Vec<ParkedAccount>,
    /// For `work`, the command that goes on from here.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rerun: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<PullRequest>,
    /// Why the pull request is missing, or needs a person.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery_problem: Option<String>,
    /// Those that are open or answered, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub questions: Vec<Question>,
    /// The latest 5,000, oldest first.
    pub events: Vec<FleetEvent>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FleetState {
    Running,
    /// Its supervisor lives but does not answer.
    Unresponsive,
    /// Its supervisor vanished without recording an end.
    Lost,
    /// It had ended, and has been given more to do since.
    Reopened,
    #[serde(untagged)]
    Ended(End),
}

#[derive(Debug, Serialize)]
pub struct TaskStatus {
    pub id: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    pub state: TaskPhase,
    /// For `work`, its one commit on the branch.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    pub after: Vec<String>,
    pub attempts: u32,
    pub launches: u32,
    pub cost_usd: Option<f64>,
    pub setback: Option<Setback>,
    pub detail: Option<String>,
    /// What its merge rests on.
    pub evidence: Vec<String>,
    /// Whether it was merged on a check that was green before, with no judge.
    pub unproven: bool,
    /// Where work that is not merged stands.
    pub work_tree: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskPhase {
    Waiting,
    Running,
    /// It has left its slot until its agent's question is answered.
    Asking,
    Merged,
    /// Needs `fleet retry`.
    Failed,
    /// A rerun takes it up again.
    Parked,
    /// It comes after a task that failed, parked or is asking.
    Blocked,
    /// Taken out of the mission, with its worktree still there.
    Dropped,
}

#[derive(Debug, Serialize)]
pub struct ParkedAccount {
    pub account: String,
    /// The one model that is parked, if the account's others are in use.
    pub model: Option<String>,
    pub until: Timestamp,
    /// Whether the provider named that time.
    pub stated: bool,
}

/// One of [`Store::fleets`], as it stands. This changes nothing.
pub fn status(store: &Store, row: &FleetRow, now: Timestamp) -> Result<FleetStatus> {
    read(store, row, store.is_locked(&LockName::fleet(row.id))?, now)
}

pub(crate) fn read(
    store: &Store,
    row: &FleetRow,
    is_running: bool,
    now: Timestamp,
) -> Result<FleetStatus> {
    let slots =
        is_running.then(|| logged("read the slots", socket::slots(store, row.id))).flatten();
    let (stored, states): (StoredFleet, _) =
        (store.fleet_state(row.id)?, TaskStates::load(store, row.id)?);
    let is_all_merged = states.current().all(TaskState::is_merged);
    let state = match stored.end {
        _ if slots.is_some() => FleetState::Running,
        None if is_running => FleetState::Unresponsive,
        None => FleetState::Lost,
        Some(End::Complete) if !is_all_merged => FleetState::Reopened,
        Some(end) => FleetState::Ended(end),
    };
    let (blocked, mut questions) = (states.blocked(), store.questions_of(row.id)?);
    for answer in questions.iter_mut().flat_map(|it| &mut it.answer) {
        answer.text = loopwarden_process::secrets::hide(&answer.text);
    }
    let is_running =
        |id: &String| slots.iter().flatten().any(|slot| slot.task.as_ref() == Some(id));
    let mut tasks = Vec::new();
    for state in &states.all {
        let id = &state.task.id;
        let (phase, setback) = match &state.stage {
            Stage::Merged(_) => (TaskPhase::Merged, None),
            Stage::Dropped => (TaskPhase::Dropped, None),
            Stage::GaveUp(why, detail) if why.is_parked() => {
                (TaskPhase::Parked, Some((*why, detail.clone())))
            }
            Stage::GaveUp(why, detail) => (TaskPhase::Failed, Some((*why, detail.clone()))),
            Stage::Open if is_running(id) => (TaskPhase::Running, None),
            Stage::Open
                if questions.iter().any(|it| Some(it.id) == state.question && it.is_open()) =>
            {
                (TaskPhase::Asking, None)
            }
            Stage::Open if blocked.contains(id.as_str()) => (TaskPhase::Blocked, None),
            Stage::Open => (TaskPhase::Waiting, None),
        };
        let worktree = state.worktree.as_ref().map(|it| &it.path);
        let worktree = worktree.or(state.kept.as_ref().map(|it| &it.0)).filter(|it| it.exists());
        if phase == TaskPhase::Dropped && worktree.is_none() {
            continue;
        }
        let (setback, detail) = setback.unzip();
        tasks.push(TaskStatus {
            id: id.clone(),
            title: state.task.title.clone(),
            state: phase,
            commit: state.commit.clone().filter(|_| state.is_merged()),
            after: state.task.after.clone(),
            attempts: state.recovery.attempts,
            launches: state.launches,
            cost_usd: store.totals(&Scope::of_task(row.id, id))?.usage.cost_usd,
            setback,
            detail,
            evidence: if state.is_merged() { state.evidence.lines() } else { Vec::new() },
            unproven: state.is_merged() && state.evidence.is_unproven,
            work_tree: worktree.map(|path| path.display().to_string()),
        });
    }
    let mut parked_accounts = Vec::new();
    for (account, key) in stored.accounts {
        let parkings = store.parkings(&key)?.into_iter().filter(|(_, it)| it.until > now);
        parked_accounts.extend(parkings.map(|(model, Parking { until, stated })| ParkedAccount {
            account: account.clone(),
            model,
            until,
            stated,
        }));
    }
    let totals = store.totals(&Scope::of_fleet(row.id))?;
    let Delivery { pull_request, problem, .. } = stored.delivery.unwrap_or_default();
    Ok(FleetStatus {
        rerun: stored.rerun,
        pull_request,
        delivery_problem: problem,
        name: row.name.clone(),
        repository: row.repository.clone(),
        mission_file: stored.mission_file.map(|file| file.display().to_string()),
        branch: branch_of(&row.name),
        state,
        started_at: row.started_at,
        cost_usd: totals.usage.cost_usd,
        assumed_usd: totals.spend.assumed_usd,
        max_cost_is_default: stored.max_cost_is_default,
        max_cost_flag: stored.max_cost_flag,
        max_cost_usd: stored.max_cost_usd,
        tasks,
        slots,
        parked_accounts,
        questions,
        events: store.fleet_events(row.id, MOST_EVENTS)?,
    })
}

fn lossy<S: Serializer>(path: &Path, to: S) -> std::result::Result<S::Ok, S::Error> {
    to.serialize_str(&path.to_string_lossy())
}

impl fmt::Display for ParkedAccount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.model.iter().try_for_each(|model| write!(f, "{model} on "))?;
        f.write_str(&self.account)
    }
}

impl fmt::Display for FleetState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            FleetState::Running => f.write_str("running"),
            FleetState::Unresponsive => f.write_str("not answering, so its slots cannot be seen"),
            FleetState::Lost => f.write_str("not running: its supervisor was killed"),
            FleetState::Reopened => f.write_str("not running, with tasks to do"),
            FleetState::Ended(end) => end.fmt(f),
        }
    }
}
