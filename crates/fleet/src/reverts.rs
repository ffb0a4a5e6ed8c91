//! A backlog's task is not done while its commit stands undone on the branch. Nor is it wanted again, until a
//! person says so.

use loopwarden_core::recovery::{EventKind, Setback};

use crate::Result;
use crate::fleet::Fleet;
use crate::task_states::Stage;

/// Gives up the tasks that a person or a follow-up has undone, and takes back those that have been restored.
pub(crate) fn settle(fleet: &Fleet) -> Result<()> {
    let Fleet { mission, tasks, events, .. } = fleet;
    let mut states = tasks.lock().all.clone();
    states.retain(|it| it.commit.is_some() && (it.is_merged() || it.is_reverted()));
    let Some(backlog) = mission.backlog.as_ref().filter(|_| !states.is_empty()) else {
        return Ok(());
    };
    let commits: Vec<_> = states.iter().filter_map(|it| it.commit.as_deref()).collect();
    // One task of a list may be to take away what another has made.
    let planned = states.iter().filter(|it| !backlog.is_follow_up(&it.task.id));
    let planned = planned.filter_map(|it| it.commit.as_deref()).collect();
    let undone = fleet.worktrees.repository.undone_commits(
        &fleet.branch.tip()?,
        &commits,
        &planned,
        backlog.path(),
    )?;
    for mut state in states {
        let commit = state.commit.clone().unwrap_or_default();
        if undone.contains(&commit) == state.is_reverted() {
            continue;
        }
        let (events, item) =
            (events.of(&state.task.id), mission.tasks.iter().find(|it| it.id == state.task.id));
        if state.is_reverted() {
            events.add(EventKind::Note, "its work is back on the branch");
            state.stage = Stage::Merged(commit);
        } else {
            events.add(EventKind::Warning, Setback::Reverted.to_string());
            state.stage =
                item.map_or(Stage::Dropped, |_| Stage::GaveUp(Setback::Reverted, String::new()));
            item.into_iter().for_each(|it| state.task.clone_from(it));
        }
        tasks.save(&state)?;
    }
    Ok(())
}
