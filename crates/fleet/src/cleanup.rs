//! Removes the worktrees that hold nobody's work. Each step can be taken again after a kill.

use loopwarden_core::path::StoredPath;
use loopwarden_core::recovery::EventKind;

use crate::Result;
use crate::event_log::EventLog;
use crate::task_states::{SharedTasks, Stage, TaskState};
use crate::worktree::{Worktree, Worktrees};

/// Removes a merged task's worktree, unless something in it was not merged. `worktree` is `None` if
/// its folder has already gone.
pub(crate) fn after_merge(
    state: &mut TaskState,
    worktree: Option<Worktree>,
    worktrees: &Worktrees,
    tasks: &SharedTasks,
    events: EventLog,
) -> Result<()> {
    let (Stage::Merged(merged), Some(stored)) = (&state.stage, &state.worktree) else {
        return Ok(());
    };
    let merged = stored.squashed.as_ref().unwrap_or(merged);
    if worktree.map_or(Ok(false), |mut it| it.holds_more_than(merged, stored))? {
        let text =
            format!("{} is kept, since it holds more than was merged", stored.path.display());
        events.of(&state.task.id).add(EventKind::Warning, text);
        state.kept = Some(StoredPath(stored.path.clone()));
    } else {
        worktrees.remove(&state.task.id, stored, merged)?;
    }
    state.worktree = None;
    tasks.save(state)
}

/// Removes an open task's worktree if the branch has all that is in it.
pub(crate) fn if_untouched(
    state: &mut TaskState,
    mut worktree: Worktree,
    worktrees: &Worktrees,
    tasks: &SharedTasks,
) -> Result<()> {
    let (tip, stored) = (worktrees.branch.tip()?, state.worktree.get_or_insert_default());
    if !worktree.holds_more_than(&tip, stored)? {
        drop(worktree);
        worktrees.remove(&state.task.id, stored, &tip)?;
        state.worktree = None;
    }
    tasks.save(state)
}

/// Finishes what a kill or a fault cut short. A failure here costs disk space and no more.
pub(crate) fn leftovers(worktrees: &Worktrees, tasks: &SharedTasks, events: EventLog) {
    for mut state in tasks.merged() {
        let Some(path) = state.worktree.as_ref().map(|it| &it.path) else { continue };
        let found = path.exists().then(|| worktrees.at(path, &state.task.id)).transpose();
        if let Err(error) =
            found.and_then(|it| after_merge(&mut state, it, worktrees, tasks, events))
        {
            let text = format!("its worktree could not be removed: {error}");
            events.of(&state.task.id).add(EventKind::Warning, text);
        }
    }
}
