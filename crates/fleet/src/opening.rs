//! Brings the branch and the tasks into line before any agent starts, and says how the fleet begins.

use loopwarden_bundle::preflight;
use loopwarden_core::recovery::EventKind;
use loopwarden_core::text;
use loopwarden_git::Repository;

use crate::backlog::trailer;
use crate::fleet::Fleet;
use crate::task_states::Stage;
use crate::{Result, logins, reverts};

/// Makes the branch at `start`, reopens the tasks that it has lost, and says how the fleet begins.
pub(crate) fn open(fleet: &Fleet, repository: &Repository, start: Option<&str>) -> Result<()> {
    let (Fleet { mission, agents, events, tasks, spend, .. }, branch) = (fleet, &fleet.branch.name);
    // A killed supervisor's git may have made the branch while we waited for the lock.
    if let (Some(start), None) = (start, repository.tip_of(branch)?) {
        fleet.branch.make_at(start)?;
    }
    fleet.worktrees.migrate(tasks)?;
    let tip = fleet.branch.tip()?;
    find_commits(fleet, repository, &tip)?;
    reverts::settle(fleet)?;
    let merged = tasks.merged();
    let commits = merged.iter().filter_map(|it| match &it.stage {
        Stage::Merged(commit) => Some(commit.as_str()),
        _ => None,
    });
    let on_branch = repository.contained(&tip, &commits.collect::<Vec<_>>())?;
    for mut state in merged {
        if matches!(&state.stage, Stage::Merged(commit) if !on_branch.contains(commit)) {
            state.reopen();
            // Its item may have changed or gone since it was done.
            match mission.tasks.iter().find(|it| it.id == state.task.id) {
                Some(task) => state.task = task.clone(),
                None if state.added => {}
                None => state.stage = Stage::Dropped,
            }
            tasks.save(&state)?;
            if state.stage == Stage::Open {
                let text = format!("no longer on {branch}, so it is open again");
                events.of(&state.task.id).add(EventKind::Warning, text);
            }
        }
    }
    let has_new_task =
        tasks.lock().current().any(|it| it.stage == Stage::Open && it.worktree.is_none());
    if has_new_task && fleet.branch.follow_head()? {
        let text = format!(
            "{branch} lacks commits of your HEAD; merge it into that to have new tasks start there"
        );
        events.add(EventKind::Warning, text);
    }
    let states = tasks.lock();
    let open = || states.all.iter().filter(|it| it.stage == Stage::Open).map(|it| &it.task);
    let verb = if states.all.iter().any(|it| it.launches > 0) { "resuming" } else { "starting" };
    let (count, slots) =
        (text::count(open().count(), "open task"), text::count(mission.slots as usize, "slot"));
    let is_terminal = mission.worker == crate::WorkerKind::Terminal;
    let agent = mission.command.first().filter(|_| is_terminal).unwrap_or(&agents.worker.runtime);
    let note = |text| events.add(EventKind::Note, text);
    note(format!("{verb} with {count} and {slots} of {agent}; work lands on {branch}"));
    spend.budget.notices(agents.all.clone(), spend.prices).into_iter().for_each(note);
    agents.confinement.iter().cloned().for_each(note);
    let own_checks = open().filter(|it| !mission.has_only_the_shared_check(it));
    for (task, why) in own_checks.filter_map(|it| Some((it, preflight::weakness(&it.verify)?))) {
        events.of(&task.id).add(EventKind::Warning, format!("verify {why}"));
    }
    if start.is_some() && repository.has_tracked_changes()? {
        events
            .add(EventKind::Warning, "the tasks start from HEAD, without your uncommitted changes");
    }
    repository.skipped_hooks_note()?.into_iter().for_each(|it| events.add(EventKind::Warning, it));
    let warnings = agents.all.iter().flat_map(|agent| agent.account.warnings());
    warnings.collect::<std::collections::BTreeSet<_>>().into_iter().for_each(note);
    spend.enforce_cap()?;
    let has_work = open().next().is_some() && fleet.shutdown.may_spend();
    drop(states);
    if let Some(left_out @ [_, ..]) = fleet.worktrees.dependencies.map(|it| &it.users.too_large[..])
    {
        let paths = text::list(left_out.iter().map(|it| it.display()));
        events.add(EventKind::Warning, format!("too large to copy into each work tree: {paths}"));
    }
    if let Some(verify) =
        mission.final_verify.as_ref().filter(|_| has_work && mission.backlog.is_some())
    {
        preflight::weakness(verify)
            .into_iter()
            .for_each(|why| events.add(EventKind::Warning, format!("verify {why}")));
        let tried = fleet.merge_queue.try_check(verify);
        tried.and(fleet.merge_queue.remove_staging())?;
    }
    if has_work && mission.is_detached {
        logins::try_others(fleet)?;
    }
    Ok(())
}

/// Finds a backlog's commits on the branch: one that got there just before a kill, or that was rebased.
fn find_commits(fleet: &Fleet, repository: &Repository, tip: &str) -> Result<()> {
    let states: Vec<_> =
        fleet.tasks.lock().all.iter().filter(|it| it.commit.is_some()).cloned().collect();
    let commits: Vec<_> = states.iter().filter_map(|it| it.commit.as_deref()).collect();
    let on_branch = repository.contained(tip, &commits)?;
    for mut state in states {
        let found = match state.commit.take() {
            Some(commit) if on_branch.contains(&commit) && state.stage != Stage::Open => {
                continue;
            }
            _ => repository.commit_with(tip, &trailer(&fleet.mission.name, &state.task.id))?,
        };
        if let Some(commit) = &found {
            state.stage = Stage::Merged(commit.clone());
        }
        state.commit = found;
        fleet.tasks.save(&state)?;
    }
    Ok(())
}
