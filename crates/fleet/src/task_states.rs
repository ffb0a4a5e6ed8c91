//! The tasks of a fleet and how far each has come. Every change goes to the history at once.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

use loopwarden_core::path::StoredPath;
use loopwarden_core::question::QuestionId;
use loopwarden_core::record::RunId;
use loopwarden_core::recovery::{Recovery, Setback};
use loopwarden_gate::review::Blocker;
use loopwarden_gate::{Baseline, Evidence, Originals};
use loopwarden_git::TreeId;
use loopwarden_store::{FleetId, Scope, Store};
use loopwarden_workspace::{Byproducts, Frozen};
use serde::{Deserialize, Serialize};

use crate::history::History;
use crate::task::check_tasks;
use crate::{Error, Mission, Result, Task, lock};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stage {
    #[default]
    Open,
    /// The branch stood at this commit when the task's check passed there.
    Merged(String),
    GaveUp(Setback, String),
    /// No longer in the mission. Its work and its cost are still remembered.
    Dropped,
}

/// All that is remembered of a task.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct TaskState {
    pub task: Task,
    /// It came from `fleet add`, not from the mission file.
    pub added: bool,
    pub stage: Stage,
    pub recovery: Recovery,
    /// Every launch, those that cost no attempt included.
    pub launches: u32,
    #[serde(rename = "work")]
    pub worktree: Option<WorktreeState>,
    /// A worktree that was left standing after the merge, for what else it holds.
    pub kept: Option<StoredPath>,
    /// The account and the conversation that a relaunch may go on with.
    pub session: Option<(String, String)>,
    /// What its merge rests on.
    pub evidence: Evidence,
    /// A backlog's one commit for it. It is saved before the branch moves, so the branch may lack it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// It gets no slot until this is answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub question: Option<QuestionId>,
}

/// What is remembered of a task's worktree.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct WorktreeState {
    #[serde(rename = "place", with = "loopwarden_core::path::stored")]
    pub path: PathBuf,
    pub branch: String,
    /// Until this is set no agent has been there.
    pub is_ready: bool,
    pub frozen: Frozen,
    pub originals: Option<Originals>,
    pub scripts: Vec<String>,
    pub byproducts: Byproducts,
    /// The ignored files as `setup` or the check made them. Any other keeps the worktree standing.
    pub ignored_byproducts: Vec<IgnoredFile>,
    /// Whether `setup` ran to its end and failed, so that all it made is known.
    pub setup_failed: bool,
    /// Whether the check was red before any agent worked. If not, a green alone proves nothing.
    pub began_red: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub baseline: Option<Baseline>,
    /// Whether its agent was last seen at a question, and so had not finished.
    pub was_asking: bool,
    /// The dialog at which its agent waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dialog: Option<QuestionId>,
    /// The files in conflict with the mission's branch, and the commit that they conflict with.
    #[serde(with = "loopwarden_core::path::stored_list")]
    pub conflicts: Vec<PathBuf>,
    pub conflicts_with: Option<String>,
    /// The files as our last merge into the worktree left them.
    pub caught_up: Option<TreeId>,
    /// The files that a judge last ruled on, and its blockers.
    pub reviewed: Option<(TreeId, Vec<Blocker>)>,
    /// Whether a headless agent has finished a round that has not been judged to the end.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_verdict: bool,
    /// The headless round that has begun and not ended. After a kill it costs no attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round: Option<RunId>,
    /// The commit here of which the branch has got a copy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub squashed: Option<String>,
}

/// An ignored file or large folder as it was at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct IgnoredFile {
    pub path: StoredPath,
    pub bytes: u64,
    pub modified: Option<jiff::Timestamp>,
}

pub(crate) struct TaskStates {
    pub fleet: FleetId,
    pub all: Vec<TaskState>,
}

impl TaskStates {
    pub fn load(store: &Store, fleet: FleetId) -> Result<TaskStates> {
        Ok(TaskStates { fleet, all: store.fleet_tasks(fleet)? })
    }

    pub fn get(&self, id: &str) -> Option<&TaskState> {
        self.all.iter().find(|state| state.task.id == id)
    }

    /// The tasks that are part of the mission.
    pub fn current(&self) -> impl Iterator<Item = &TaskState> {
        self.all.iter().filter(|state| state.stage != Stage::Dropped)
    }

    /// A slot that has not yet heard that its task is skipped cannot undo that, unless the branch had moved.
    pub fn put(&mut self, store: &Store, state: &TaskState) -> Result<()> {
        match self.get(&state.task.id).filter(|it| it.is_skipped() && !state.is_merged()) {
            Some(known) => {
                self.replace(store, &TaskState { stage: known.stage.clone(), ..state.clone() })
            }
            None => self.replace(store, state),
        }
    }

    fn replace(&mut self, store: &Store, state: &TaskState) -> Result<()> {
        store.save_fleet_task(self.fleet, &state.task.id, state)?;
        match self.all.iter_mut().find(|it| it.task.id == state.task.id) {
            Some(known) => *known = state.clone(),
            None => self.all.push(state.clone()),
        }
        Ok(())
    }

    /// Makes the tasks match the mission file, and reopens what was parked. A backlog's commit stays
    /// done, whatever has become of its item.
    pub fn adopt(&mut self, store: &Store, mission: &Mission) -> Result<()> {
        let tasks = &mission.tasks;
        for state in &mut self.all {
            // Its check may have been mended, and the closing check will tell.
            if let (Stage::GaveUp(Setback::Broken, _), Some(commit)) = (&state.stage, &state.commit)
            {
                state.stage = Stage::Merged(commit.clone());
            }
        }
        let known = |task: &Task| self.get(&task.id).cloned().unwrap_or_default();
        let mut states: Vec<TaskState> = tasks.iter().map(known).collect();
        for (state, task) in states.iter_mut().zip(tasks) {
            if state.is_committed() {
                state.task.after.clear();
                state.task.verify.clone_from(&task.verify);
                continue;
            } else if (&state.task.prompt, &state.task.verify) != (&task.prompt, &task.verify) {
                // Under another title it is other work, which must not bring the old onto the branch, nor
                // answer for its cost.
                let is_other = mission.backlog.is_some() && state.task.title() != task.title();
                if is_other && state.launches > 0 {
                    store.reset_scope(&Scope::of_task(self.fleet, &task.id))?;
                }
                if let Some(old) = state.worktree.take_if(|_| is_other) {
                    (state.kept, state.launches) = (Some(StoredPath(old.path)), 0);
                }
                // What was learnt from another check says nothing about this one.
                state.worktree.iter_mut().for_each(|it| (it.began_red, it.reviewed) = (None, None));
                state.reopen();
            } else if state.stage == Stage::Dropped {
                state.reopen();
            }
            (state.task, state.added) = (task.clone(), false);
        }
        let mut others: Vec<TaskState> = self.all.clone();
        others.retain(|state| tasks.iter().all(|task| task.id != state.task.id));
        others.iter_mut().filter(|state| !state.added).for_each(|state| {
            match state.is_committed() {
                true => state.task.after.clear(),
                false => state.stage = Stage::Dropped,
            }
        });
        states.extend(others);
        let current: Vec<_> =
            states.iter().filter(|it| it.stage != Stage::Dropped).map(|it| &it.task).collect();
        check_tasks(&current).map_err(|it| Error::BadAddedTask(it.1))?;
        for state in &mut states {
            if matches!(state.stage, Stage::GaveUp(setback, _) if setback.is_parked()) {
                state.stage = Stage::Open;
                state.recovery.unpark();
            }
        }
        // In the mission's order, which may have changed.
        self.all = states;
        let save = |state: &TaskState| store.save_fleet_task(self.fleet, &state.task.id, state);
        Ok(store.atomically(|| self.all.iter().try_for_each(save))?)
    }

    /// One that is `added` outlasts this run.
    pub fn add(&mut self, store: &Store, task: Task, added: bool) -> Result<()> {
        let all: Vec<_> = self.current().map(|state| &state.task).chain([&task]).collect();
        check_tasks(&all).map_err(|it| Error::BadTask(it.1))?;
        let mut state = TaskState { added, ..self.get(&task.id).cloned().unwrap_or_default() };
        state.task = task;
        state.reopen();
        self.replace(store, &state)
    }

    /// Gives tasks that were given up all their attempts again: those named, or with none named all.
    pub fn retry(&mut self, store: &Store, ids: &[String]) -> Result<Vec<String>> {
        let gave_up = |state: &&TaskState| matches!(state.stage, Stage::GaveUp(..));
        let stuck: Vec<String> =
            self.all.iter().filter(gave_up).map(|it| it.task.id.clone()).collect();
        if stuck.is_empty() {
            return Err(Error::NothingToRetry);
        } else if let Some(id) = ids.iter().find(|id| !stuck.contains(id)) {
            let others = loopwarden_core::text::list(&stuck);
            return Err(Error::NotRetryable { id: id.clone(), others });
        }
        let chosen = if ids.is_empty() { stuck } else { ids.to_vec() };
        for id in &chosen {
            let mut state = self.get(id).cloned().unwrap_or_default();
            state.reopen();
            self.replace(store, &state)?;
        }
        Ok(chosen)
    }

    /// Gives a task up, and keeps its work.
    pub fn skip(&mut self, store: &Store, id: &str) -> Result<()> {
        let unmerged = || self.current().filter(|it| !it.is_merged());
        let Some(state) = unmerged().find(|it| it.task.id == id) else {
            let others = loopwarden_core::text::list(unmerged().map(|it| &it.task.id));
            return Err(Error::NotSkippable { id: id.to_owned(), others });
        };
        let stage = Stage::GaveUp(Setback::Skipped, String::new());
        self.replace(store, &TaskState { stage, ..state.clone() })
    }

    pub fn is_skipped(&self, id: &str) -> bool {
        self.get(id).is_some_and(TaskState::is_skipped)
    }

    /// The tasks that are open, wait for no answer and come after nothing unmerged.
    pub fn startable(&self) -> impl Iterator<Item = &TaskState> {
        let is_merged = |id: &String| self.get(id).is_some_and(TaskState::is_merged);
        self.all.iter().filter(move |state| {
            state.stage == Stage::Open
                && state.question.is_none()
                && state.task.after.iter().all(is_merged)
        })
    }

    /// The open tasks that come, at any remove, after one that was given up or waits for an answer.
    pub fn blocked(&self) -> BTreeSet<&str> {
        let gave_up =
            self.all.iter().filter(|it| matches!(it.stage, Stage::GaveUp(..)) || it.is_asking());
        let mut causes: Vec<&String> = gave_up.map(|state| &state.task.id).collect();
        let mut blocked = BTreeSet::new();
        while let Some(cause) = causes.pop() {
            let next = self
                .all
                .iter()
                .filter(|it| it.stage == Stage::Open && it.task.after.contains(cause));
            causes
                .extend(next.map(|state| &state.task.id).filter(|id| blocked.insert(id.as_str())));
        }
        blocked
    }
}

impl TaskState {
    pub fn is_merged(&self) -> bool {
        matches!(self.stage, Stage::Merged(_))
    }

    pub fn is_asking(&self) -> bool {
        self.stage == Stage::Open && self.question.is_some()
    }

    fn is_skipped(&self) -> bool {
        matches!(self.stage, Stage::GaveUp(Setback::Skipped, _))
    }

    pub fn is_reverted(&self) -> bool {
        matches!(self.stage, Stage::GaveUp(Setback::Reverted, _))
    }

    pub fn is_committed(&self) -> bool {
        self.is_merged() && self.commit.is_some()
    }

    pub fn worktree_mut(&mut self) -> &mut WorktreeState {
        self.worktree.get_or_insert_default()
    }

    pub fn reopen(&mut self) {
        if self.is_reverted() {
            self.commit = None;
        }
        (self.stage, self.recovery, self.session) = (Stage::Open, Recovery::default(), None);
        self.question = None;
        self.worktree.iter_mut().for_each(|it| it.dialog = None);
    }
}

/// The states of a running fleet's tasks, for all its threads.
pub(crate) struct SharedTasks<'a> {
    pub history: &'a History,
    states: Mutex<TaskStates>,
}

impl<'a> SharedTasks<'a> {
    pub fn new(history: &'a History, states: TaskStates) -> SharedTasks<'a> {
        SharedTasks { history, states: Mutex::new(states) }
    }

    pub fn lock(&self) -> MutexGuard<'_, TaskStates> {
        lock(&self.states)
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut TaskStates, &Store) -> T) -> T {
        change(&mut self.lock(), &self.history.store())
    }

    pub fn save(&self, state: &TaskState) -> Result<()> {
        self.change(|states, store| states.put(store, state))
    }

    pub fn merged(&self) -> Vec<TaskState> {
        self.lock().all.iter().filter(|state| state.is_merged()).cloned().collect()
    }
}
