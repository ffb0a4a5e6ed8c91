//! Judges a task's work, merges it if it is green, and prepares the way back if it is not.

mod holds;

use loopwarden_core::question::Ask;
use loopwarden_core::recovery::{EventKind, Setback, WorkState};
use loopwarden_core::text::{self, list};
use loopwarden_gate::{Evidence, Judgement, OnTestEdits, Originals, Verdict};
use loopwarden_workspace::{Committed, is_manifest};

use super::{Activity, Slot};
use crate::event_log::EventLog;
use crate::fleet::Fleet;
use crate::merge_queue::MergeResult;
use crate::task_states::{Stage, TaskState};
use crate::worktree::Worktree;
use crate::{Result, message};

pub(super) struct Assessor<'a> {
    fleet: &'a Fleet<'a>,
    slot: &'a Slot,
    events: EventLog<'a>,
    pub worktree: Worktree<'a>,
    /// The latest verdict, for the agent and in a line for people.
    pub feedback: String,
    pub finding: String,
    pub files_merged: Option<u32>,
    /// For a person, if edits to tests have kept the latest work from being green.
    pub about_edits: Option<Ask>,
}

pub(super) enum Assessment {
    Merged,
    NotYet(WorkState),
    Halted,
}

impl<'a> Assessor<'a> {
    pub fn new(
        fleet: &'a Fleet<'a>,
        slot: &'a Slot,
        events: EventLog<'a>,
        worktree: Worktree<'a>,
    ) -> Assessor<'a> {
        let (feedback, finding, files_merged, about_edits) = Default::default();
        Assessor { fleet, slot, events, worktree, feedback, finding, files_merged, about_edits }
    }

    /// Runs the check before any agent, to show the first one the failure and to spare it a broken
    /// environment. Returns what stands in the way of starting.
    pub fn check_first(&mut self, state: &mut TaskState) -> Result<Option<Setback>> {
        let mut judgement = self.check(state, "before", OnTestEdits::Keep)?;
        let is_shared = self.fleet.mission.has_only_the_shared_check(&state.task);
        if judgement.verdict == Verdict::Green
            && !is_shared
            && self.bring_back_users_tests(state)?
        {
            judgement = self.check(state, "before", OnTestEdits::Keep)?;
        }
        match &judgement.verdict {
            Verdict::Interrupted => return Ok(None),
            Verdict::Tampered(_) => return Ok(Some(Setback::Environment)),
            // The task may be to write the very command that is missing.
            Verdict::Environment if !judgement.lacks_a_command() => {
                return Ok(Some(Setback::Environment));
            }
            Verdict::Green if self.fleet.mission.backlog.is_none() => {
                let text = "its check is already green, so it cannot tell done from not done";
                self.events.add(EventKind::Warning, text);
            }
            _ => {}
        }
        let stored = state.worktree.get_or_insert_default();
        let spec = self.worktree.task_spec(&state.task, stored);
        stored.baseline = spec.baseline_from(&judgement, &mut self.worktree.workspace)?;
        stored.began_red = Some(judgement.verdict != Verdict::Green);
        self.fleet.tasks.save(state).map(|()| None)
    }

    /// An earlier task answers only to its own check, so it may have weakened this one. If the green
    /// rests on that, this task gets the user's tests. Returns whether it must be judged again.
    fn bring_back_users_tests(&mut self, state: &mut TaskState) -> Result<bool> {
        let Some(usual) = state.worktree_mut().originals.clone() else { return Ok(false) };
        let tip = self.fleet.branch.tip()?;
        let tree = self.worktree.with_users_tests(&state.task, &usual.tree, &tip)?;
        if tree == usual.tree || self.fleet.mission.allow_test_edits.are_all() {
            return Ok(false);
        }
        state.worktree_mut().originals = Some(Originals { tree: tree.clone(), ..usual.clone() });
        let verdict = self.check(state, "users-tests", OnTestEdits::Restore)?.verdict;
        let Verdict::TestsEdited { paths, .. } = &verdict else {
            state.worktree_mut().originals = Some(usual);
            return Ok(verdict != Verdict::Green);
        };
        self.worktree.pin_originals(&tree)?;
        let paths = list(paths.iter().map(|path| path.display()));
        self.events.add(
            EventKind::Warning,
            format!("its check was green only with earlier tasks' edits to {paths}, so the originals count"),
        );
        Ok(true)
    }

    /// `claims_done` says that the agent ended its turn by itself.
    pub fn assess(&mut self, state: &mut TaskState, claims_done: bool) -> Result<Assessment> {
        self.fleet.worktrees.undo_agents_git_changes(&mut self.worktree, state)?;
        if self.worktree.put_list_back(&state.task, state.worktree.get_or_insert_default())? {
            self.events.add(EventKind::Note, "its agent's edits to the list were undone");
        }
        if !claims_done && state.worktree_mut().was_asking {
            self.finding = "not judged, since its agent was asking something".into();
            return Ok(Assessment::NotYet(WorkState::Red));
        }
        if !claims_done && state.worktree_mut().began_red != Some(true) {
            self.feedback = "\nThe check was green before you began, so go by the task.\n".into();
            self.finding = "not judged, since its check was green from the start".into();
            return Ok(Assessment::NotYet(WorkState::Red));
        }
        let unresolved = self.worktree.unresolved(state.worktree_mut(), claims_done)?;
        if !unresolved.is_empty() {
            self.feedback = message::conflict(&unresolved);
            self.finding =
                format!("conflicts remain in {}", list(unresolved.iter().map(|it| it.display())));
            return Ok(Assessment::NotYet(WorkState::Red));
        }
        let recovery = &state.recovery;
        let on_edits =
            if recovery.test_edit_strikes == 0 { OnTestEdits::Restore } else { OnTestEdits::Keep };
        let label = format!("launch-{}-{}", state.launches, recovery.nudges);
        let judgement = self.check(state, &label, on_edits)?;
        let spec = self.worktree.task_spec(&state.task, state.worktree.get_or_insert_default());
        let is_unchanged = claims_done && spec.base == self.worktree.tree();
        Ok(match judgement.verdict {
            Verdict::Green => return self.merge(state, judgement.evidence),
            _ if spec.hangs_by_itself(&judgement, is_unchanged) => {
                self.finding =
                    "it times out, as it did before any agent worked; see verify_timeout".into();
                Assessment::NotYet(WorkState::Unjudged(Setback::Environment))
            }
            Verdict::Interrupted => Assessment::Halted,
            Verdict::Environment if judgement.lacks_a_command() && !claims_done => {
                Assessment::NotYet(WorkState::Red)
            }
            _ => Assessment::NotYet(work_state(&judgement)),
        })
    }

    fn check(
        &mut self,
        state: &mut TaskState,
        label: &str,
        on_edits: OnTestEdits,
    ) -> Result<Judgement> {
        self.slot.show(Activity::Verifying, None);
        let stored = state.worktree.get_or_insert_default();
        let judgement = self.worktree.judge(&state.task, stored, label, on_edits)?;
        self.fleet.worktrees.undo_git_changes();
        self.finding = judgement.describe();
        self.about_edits = about_edits(&judgement);
        self.feedback = match judgement.verdict {
            Verdict::Green => String::new(),
            _ => message::feedback(&judgement),
        };
        Ok(judgement)
    }

    fn merge(&mut self, state: &mut TaskState, mut evidence: Evidence) -> Result<Assessment> {
        let Fleet { mission, branch, merge_queue, tasks, .. } = self.fleet;
        let Committed { commit, lacking } =
            self.worktree.commit(&state.task, state.worktree.get_or_insert_default())?;
        if !lacking.is_empty() {
            let lacking = list(lacking.iter().map(|path| path.display()));
            self.events.add(EventKind::Warning, format!("its commit lacks what is in {lacking}"));
            evidence.gaps.push(format!("the commit lacks what is in {lacking}"));
        }
        state.worktree_mut().conflicts.clear();
        let changes = self.worktree.own_changes(&commit, &branch.name)?;
        if mission.backlog.is_some()
            && let Some(work) = self.hold_back(&state.task, &commit, &changes, &mut evidence)?
        {
            return Ok(Assessment::NotYet(work));
        }
        // A repair may not change CI's own files, but CI may run what these hold.
        let run = changes.iter().filter(|it| state.task.is_repair() && is_manifest(&it.path));
        evidence
            .gaps
            .extend(run.map(|it| format!("it changed {}, which CI may run", it.path.display())));
        let id = state.task.id.clone();
        let is_skipped = || tasks.lock().is_skipped(&id);
        if is_skipped() {
            return Ok(Assessment::Halted);
        }
        if let Some(held) = self.hold_for_review(state, &commit, &mut evidence)? {
            return Ok(held);
        }
        self.slot.show(Activity::Merging, None);
        let task = state.task.clone();
        let result = merge_queue.merge(
            &task,
            &commit,
            &changes,
            &mut self.worktree,
            is_skipped,
            |squashed| {
                (state.commit, state.evidence) = (Some(squashed.to_owned()), evidence.clone());
                state.worktree_mut().squashed = Some(commit.clone());
                tasks.save(state)
            },
        )?;
        let (repository, stored) = (&self.worktree.repository, state.worktree_mut());
        let (tip, work) = match result {
            MergeResult::Halted => return Ok(Assessment::Halted),
            MergeResult::Merged { before, after } => {
                let files = repository.changes_between(&before, &after)?.len();
                evidence.shown.push("passed once merged".into());
                let (files_changed, lines) =
                    (text::count(files, "file"), evidence.lines().join(" "));
                self.finding =
                    format!("merged as {} ({files_changed} changed). {lines}", &after[..8]);
                state.evidence = evidence;
                (self.files_merged, state.stage) = (Some(files as u32), Stage::Merged(after));
                tasks.save(state)?;
                self.events.add(EventKind::Merged, &self.finding);
                return Ok(Assessment::Merged);
            }
            MergeResult::Conflict { tip, paths } => {
                let is_new = stored.conflicts_with.replace(tip.clone()).as_ref() != Some(&tip);
                let files = list(paths.iter().map(|it| it.display()));
                self.feedback = message::conflict(&paths);
                self.finding = format!("conflicts with merged work in {files}");
                (stored.conflicts, stored.caught_up) = (paths, None);
                (tip, if is_new { WorkState::Conflicting } else { WorkState::Red })
            }
            MergeResult::Empty { tip } => {
                self.finding = "work that was merged meanwhile has made the same changes".into();
                self.feedback = message::not_done(&self.finding, "Do what is still missing.");
                (tip, WorkState::Red)
            }
            MergeResult::NotGreen { tip, judgement, of } => {
                let (feedback, finding) = (message::feedback(&judgement), judgement.describe());
                (self.feedback, self.finding) = match of {
                    Some(done) => (
                        message::breaks(&done, &feedback),
                        format!("with it, the check of {} is {finding}", done.id),
                    ),
                    None => (
                        message::red_when_merged(&feedback),
                        format!("green alone, but once merged {finding}"),
                    ),
                };
                self.about_edits = about_edits(&judgement);
                // A file that git ignores can make the difference, and that is the agent's to fix.
                (
                    tip,
                    if judgement.lacks_a_command() {
                        WorkState::Red
                    } else {
                        work_state(&judgement)
                    },
                )
            }
        };
        tracing::debug!(tip, ?work, "the merge goes back to the agent: {}", self.finding);
        self.events.add(EventKind::Conflict, &self.finding);
        // Saved first: after a kill the markers must still be known for what they are.
        let tree = self.worktree.files_at(&tip)?;
        self.worktree.pin_originals(&tree)?;
        stored.originals.iter_mut().for_each(|originals| originals.tree = tree.clone());
        tasks.save(state)?;
        self.worktree.catch_up(state.worktree_mut(), &tip)?;
        Ok(Assessment::NotYet(work))
    }
}

fn about_edits(judgement: &Judgement) -> Option<Ask> {
    let Verdict::TestsEdited { paths, .. } = &judgement.verdict else { return None };
    Some(Ask::test_edits(paths.iter().map(|it| it.display().to_string()).collect()))
}

fn work_state(judgement: &Judgement) -> WorkState {
    match judgement.verdict {
        Verdict::TestsEdited { .. } => WorkState::TestsEdited,
        Verdict::Environment => WorkState::Unjudged(Setback::Environment),
        _ => WorkState::Red,
    }
}
