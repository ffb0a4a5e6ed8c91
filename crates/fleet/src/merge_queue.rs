//! Merges verified work onto the mission's branch, one task at a time, and verifies it again there.
//!
//! The branch moves only as the last step, and only from the commit that the merge was built on.
//! Work that the branch already holds merges to no new commit, so a crash cannot merge it twice.
//! A backlog's commit is a copy, so it is recorded before the branch moves.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;

use loopwarden_core::recovery::{EventKind, Setback};
use loopwarden_core::text::list;
use loopwarden_gate::{Judgement, OnTestEdits, Verdict};
use loopwarden_git::{Change, Merge};
use loopwarden_process::clock::Stopwatch;
use loopwarden_workspace::{Frozen, IgnoredFiles, Scratch, is_manifest};

use crate::backlog::trailer;
use crate::branch::Branch;
use crate::event_log::EventLog;
use crate::shutdown::Shutdown;
use crate::task_states::{SharedTasks, Stage, TaskState};
use crate::worktree::{MERGE_WORDS, Worktree, Worktrees};
use crate::{Backlog, Error, Mission, Result, Task, lock, questions};

pub(crate) struct MergeQueue<'a> {
    pub mission: &'a Mission,
    pub branch: &'a Branch<'a>,
    pub worktrees: &'a Worktrees<'a>,
    pub shutdown: &'a Shutdown,
    pub tasks: &'a SharedTasks<'a>,
    pub events: EventLog<'a>,
    /// Where merges are tried. Whoever holds it has the turn.
    pub staging: Mutex<Scratch>,
    /// The latest commit that has passed in this run.
    pub last_merged: Mutex<Option<String>>,
}

pub(crate) enum MergeResult {
    /// Where the branch stood, and where it stands now.
    Merged {
        before: String,
        after: String,
    },
    /// With the branch at `tip`.
    Conflict {
        tip: String,
        paths: Vec<PathBuf>,
    },
    /// The branch at `tip` has all that a backlog's task changes.
    Empty {
        tip: String,
    },
    NotGreen {
        tip: String,
        judgement: Judgement,
        /// The merged task whose check it was, unless it was the task's own.
        of: Option<Box<Task>>,
    },
    Halted,
}

impl MergeQueue<'_> {
    /// `commit` is the work in `worktree`, and makes `changes`. `on_commit` hears of a backlog's commit before the branch has it.
    pub fn merge(
        &self,
        task: &Task,
        commit: &str,
        changes: &[Change],
        worktree: &mut Worktree,
        is_skipped: impl Fn() -> bool,
        mut on_commit: impl FnMut(&str) -> Result<()>,
    ) -> Result<MergeResult> {
        let scratch = lock(&self.staging);
        let (packages, mut done) = (self.new_packages(changes, worktree)?, self.to_keep_green());
        while !self.shutdown.is_halting() && !is_skipped() {
            let tip = self.branch.tip()?;
            tracing::debug!(task = task.id, commit, tip, "trying a merge");
            let mut staging = self.worktrees.staging(&scratch, &tip)?;
            staging.set_task(task);
            let result = self.try_merge(&mut staging, task, commit, &tip, packages.as_ref(), &done);
            worktree.steps.append(&mut staging.steps);
            drop(staging);
            let mut result = result?;
            if let MergeResult::NotGreen { of: Some(other), .. } = &result
                && !self.passes_at(&scratch, &tip, other)?
            {
                // It was broken before, which the closing check will report.
                done.retain(|it| it.id != other.id);
                continue;
            }
            let MergeResult::Merged { after, .. } = &mut result else { return Ok(result) };
            if let Some(backlog) = &self.mission.backlog {
                *after = self.squash(&**backlog, task, after, &tip)?;
                on_commit(after)?;
            }
            // Someone may have committed there meanwhile.
            if self.wait_for_branch(task)? && self.branch.tip()? == tip && !is_skipped() {
                if let Some((dependencies, packages)) = self.worktrees.dependencies.zip(packages) {
                    dependencies.keep(&packages)?;
                    self.worktrees.remove_staging(&scratch)?;
                }
                tracing::debug!(task = task.id, after, "the merge is green, so the branch moves");
                self.branch.advance(&tip, after)?;
                *lock(&self.last_merged) = Some(after.clone());
                return Ok(result);
            }
        }
        Ok(MergeResult::Halted)
    }

    /// The packages in `worktree`, if its work changes which are needed.
    fn new_packages(
        &self,
        changes: &[Change],
        worktree: &Worktree,
    ) -> Result<Option<IgnoredFiles>> {
        let Some(dependencies) = self.worktrees.dependencies else { return Ok(None) };
        let has_new = changes.iter().any(|it| is_manifest(&it.path));
        has_new.then(|| dependencies.packages_in(&worktree.repository)).transpose()
    }

    /// One commit on `tip` with the files of `merged`, and the task ticked in its list.
    fn squash(
        &self,
        backlog: &dyn Backlog,
        task: &Task,
        merged: &str,
        tip: &str,
    ) -> Result<String> {
        let repository = self.worktrees.repository;
        let mut tree = repository.tree_at(merged)?;
        if let Some(path) = backlog.path()
            && let Some(list) =
                repository.file_at(merged, path).and_then(|it| backlog.ticked(&it, task))
        {
            tree = repository.with_contents(&tree, path, &list)?;
        }
        let message = format!(
            "{}\n\n{}\n",
            backlog.commit_message(task),
            trailer(&self.mission.name, &task.id)
        );
        Ok(repository.make_commit(&tree, tip, &message)?)
    }

    /// Runs a backlog's check once in a fresh worktree, so that one that cannot run is found at the start.
    pub fn try_check(&self, verify: &str) -> Result<()> {
        let mut staging = self.worktrees.staging(&lock(&self.staging), &self.branch.tip()?)?;
        staging.set_up()?;
        let spec = staging.gate_spec(
            &Task { verify: verify.to_owned(), ..Task::default() },
            Frozen::default(),
            None,
        );
        let judgement = staging.gate(&spec, "start", OnTestEdits::Keep)?;
        match judgement.verdict {
            Verdict::Interrupted => {}
            Verdict::Green => {
                self.events.add(EventKind::Note, "the check passes in a fresh work tree")
            }
            Verdict::Environment => return Err(Error::CheckCannotRun(judgement.describe())),
            _ if self.mission.must_start_green => {
                return Err(Error::RedAtTheStart(judgement.describe()));
            }
            _ => {
                let text = format!(
                    "no task is done until the check passes, and in a fresh work tree it is {}",
                    judgement.describe()
                );
                self.events.add(EventKind::Warning, text);
            }
        }
        Ok(())
    }

    fn try_merge(
        &self,
        staging: &mut Worktree,
        task: &Task,
        commit: &str,
        tip: &str,
        packages: Option<&IgnoredFiles>,
        done: &[Task],
    ) -> Result<MergeResult> {
        let (mut frozen, tip) = (Frozen::default(), tip.to_owned());
        let protected = self.mission.protected_from(task);
        staging.workspace.protect(&mut frozen, &protected)?;
        staging.scripts = staging.scripts_of(task);
        let tests = staging.files_at(&tip)?;
        let originals = staging.originals(tests)?;
        let mut keys = HashSet::from([staging.key_of_check(task)]);
        let earlier: Vec<_> = (done.iter().filter(|it| keys.insert(staging.key_of_check(it))))
            .map(|it| {
                (Some(it), staging.own_check(it, Some(originals.clone()), &task.accepted_edits))
            })
            .collect();
        let merged =
            match staging.repository.merge(commit, &format!("{MERGE_WORDS} {}", task.id))? {
                Merge::Made(merged) => merged,
                Merge::Conflicts(paths) => return Ok(MergeResult::Conflict { tip, paths }),
            };
        let tree_at = |commit| staging.repository.tree_at(commit);
        if self.mission.backlog.is_some() && tree_at(&merged)? == tree_at(&tip)? {
            return Ok(MergeResult::Empty { tip });
        }
        // What `setup` builds is no agent's work, but it must not cover up what the merge brought.
        if staging.needs_set_up() && staging.workspace.tamperings(&frozen)?.is_empty() {
            packages.iter().try_for_each(|it| it.copy_to(&staging.repository, true))?;
            staging.set_up()?;
            staging.workspace.protect(&mut frozen, &protected)?;
        }
        let own = (None, staging.gate_spec(task, frozen, Some(originals)));
        for (of, spec) in [own].into_iter().chain(earlier) {
            let owner = of.unwrap_or(task);
            staging.set_task(owner);
            let judgement = staging.gate(&spec, &owner.id, OnTestEdits::Keep)?;
            match judgement.verdict {
                Verdict::Green => {}
                Verdict::Interrupted => return Ok(MergeResult::Halted),
                _ => {
                    return Ok(MergeResult::NotGreen {
                        tip,
                        judgement,
                        of: of.cloned().map(Box::new),
                    });
                }
            }
        }
        Ok(MergeResult::Merged { before: tip, after: merged })
    }

    /// A backlog's done tasks whose own checks a merge must pass too: a commit that may have been pushed
    /// cannot be taken off the branch again.
    fn to_keep_green(&self) -> Vec<Task> {
        let states = self.tasks.lock();
        let done = states.all.iter().filter(|it| it.is_committed()).map(|it| &it.task);
        done.filter(|it| self.mission.has_a_lasting_check(it)).cloned().collect()
    }

    fn passes_at(&self, scratch: &Scratch, commit: &str, task: &Task) -> Result<bool> {
        let mut staging = self.worktrees.staging(scratch, commit)?;
        staging.set_task(task);
        staging.set_up()?;
        let spec = staging.own_check(task, None, &[]);
        Ok(staging.gate(&spec, &task.id, OnTestEdits::Keep)?.verdict == Verdict::Green)
    }

    /// Moving a branch that is checked out would leave that checkout with phantom changes. Returns
    /// false if the fleet halts meanwhile.
    fn wait_for_branch(&self, task: &Task) -> Result<bool> {
        let (waiting, mut told) = (Stopwatch::start(), false);
        while let Some(checkout) = self.branch.users_checkout()? {
            let error = Error::BranchCheckedOut { branch: self.branch.name.clone(), checkout };
            if waiting.elapsed() > self.mission.max_wait {
                return Err(error);
            } else if self.shutdown.is_halting() {
                return Ok(false);
            } else if !std::mem::replace(&mut told, true) {
                let text = format!("cannot be merged while {error}");
                self.events.of(&task.id).add(EventKind::Blocked, text);
            }
            self.shutdown.interrupt.sleep(Duration::from_secs(1));
        }
        Ok(true)
    }

    pub fn remove_staging(&self) -> Result<()> {
        self.worktrees.remove_staging(&lock(&self.staging))
    }

    /// Runs each merged task's check on the finished branch, since later work may have broken it.
    /// Returns whether it got through them all.
    pub fn check_branch(&self) -> Result<bool> {
        let (tip, mut merged) = (self.branch.tip()?, self.tasks.merged());
        // Since an earlier run, a person may have changed a backlog's check or committed on its branch.
        let is_news = merged.iter().any(TaskState::is_committed)
            && lock(&self.last_merged).as_ref() != Some(&tip);
        merged.retain(|it| self.mission.has_a_lasting_check(&it.task));
        let has_just_passed = merged.iter().all(|it| it.stage == Stage::Merged(tip.clone()));
        if !is_news && merged.len() < 2 && has_just_passed {
            return Ok(true);
        }
        tracing::debug!(tip, tasks = merged.len(), "checking the finished branch");
        // Merges share their ignored files, to build faster. A stale one must not pass this check.
        self.remove_staging()?;
        let mut staging = self.worktrees.staging(&lock(&self.staging), &tip)?;
        staging.set_up()?;
        let accepted = questions::all_accepted_edits(self.tasks.history)?;
        let mut judgements: HashMap<_, Judgement> = HashMap::new();
        for mut state in merged {
            let (task, Stage::Merged(passed_at)) = (&state.task, &state.stage) else { continue };
            let key = staging.key_of_check(task);
            if !judgements.contains_key(&key) {
                // Later tasks may have weakened its tests.
                let tests = staging.files_at(passed_at)?;
                let spec = staging.own_check(task, Some(staging.originals(tests)?), &accepted);
                staging.set_task(task);
                let judgement = staging.gate(&spec, &task.id, OnTestEdits::Keep)?;
                judgements.insert(key.clone(), judgement);
            }
            let failure = match &judgements[&key].verdict {
                Verdict::Interrupted => return Ok(false),
                Verdict::Green => None,
                Verdict::TestsEdited { paths, .. } => Some(format!(
                    "green only with later edits to {} (see allow_test_edits)",
                    list(paths.iter().map(|path| path.display()))
                )),
                _ => Some(judgements[&key].describe()),
            };
            state.stage = failure.map_or(Stage::Merged(tip.clone()), |failure| {
                let text = format!("{}: {failure}", Setback::Broken);
                self.events.of(&task.id).add(EventKind::GaveUp, text);
                Stage::GaveUp(Setback::Broken, failure)
            });
            self.tasks.save(&state)?;
        }
        let Some(verify) = self.mission.final_verify.clone().filter(|_| is_news) else {
            return Ok(true);
        };
        let spec = staging.own_check(&Task { verify, ..Task::default() }, None, &[]);
        let judgement = staging.gate(&spec, "end", OnTestEdits::Keep)?;
        match judgement.verdict {
            Verdict::Green => Ok(true),
            Verdict::Interrupted => Ok(false),
            _ => Err(Error::RedAtTheEnd {
                branch: self.branch.name.clone(),
                verdict: judgement.describe(),
            }),
        }
    }
}
