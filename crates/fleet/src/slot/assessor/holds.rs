//! What keeps green work from being merged: the rules of a backlog, and the judge.

use std::sync::atomic::Ordering;

use loopwarden_core::question::Ask;
use loopwarden_core::record::Purpose;
use loopwarden_core::recovery::{EventKind, Setback, WorkState};
use loopwarden_core::text::{self, list};
use loopwarden_gate::review::{Blocker, Review, Work};
use loopwarden_gate::{Evidence, TestLosses};
use loopwarden_git::Change;
use loopwarden_process::secrets;
use loopwarden_runner::{Budget, NoAnswer};

use super::{Assessment, Assessor};
use crate::allowance::Allowance;
use crate::backlog::trailer;
use crate::fleet::Fleet;
use crate::judge::Judge;
use crate::slot::Activity;
use crate::task_states::TaskState;
use crate::{End, Result, Task, message, questions};

/// In characters.
const LONGEST_QUOTE: usize = 2000;

impl Assessor<'_> {
    /// Returns what keeps `commit`, which makes `changes`, off a backlog's branch although it is green.
    pub(super) fn hold_back(
        &mut self,
        task: &Task,
        commit: &str,
        changes: &[Change],
        evidence: &mut Evidence,
    ) -> Result<Option<WorkState>> {
        let tip = &self.fleet.branch.tip()?;
        if let Some((finding, remedy)) = self.worktree.fault_in(task, changes, commit, tip)? {
            (self.feedback, self.finding) = (message::not_done(&finding, remedy), finding);
            return Ok(Some(WorkState::Red));
        }
        let vanished = text::count(evidence.tests_vanished as usize, "test");
        if evidence.tests_vanished > 0 {
            evidence.gaps.push(format!("{vanished} that ran before it skipped or gone"));
        }
        if task.is_reviewers {
            return Ok(None);
        }
        let all = self.worktree.test_losses(task, commit, tip, None)?;
        let has_lost = |all: &[TestLosses]| all.iter().any(|it| !it.assertions.is_empty());
        // If the user's own were taken out, that may be the task, and the judge decides.
        let are_hidden = evidence.tests_vanished > 0 && !has_lost(&all);
        let losses = match all.is_empty() || task.is_repair() {
            true => all,
            false => {
                let first = trailer(&self.fleet.mission.name, "");
                let start = self.fleet.worktrees.repository.commit_before_first(tip, &first)?;
                self.worktree.test_losses(task, commit, tip, Some(&start))?
            }
        };
        let path = |it: &TestLosses| it.path.display().to_string();
        if has_lost(&losses) {
            let tests: Vec<_> =
                losses.iter().filter(|it| !it.assertions.is_empty()).map(path).collect();
            let lines: Vec<_> = losses.into_iter().flat_map(|it| it.assertions).collect();
            let remedy = format!(
                "Have these run as they did, and add yours beside them.\n\n{}",
                text::fenced(&quoted(&lines))
            );
            self.finding = format!("it takes earlier assertions out of {}", list(&tests));
            return Ok(Some(self.send_back(tests, &remedy)));
        }
        if are_hidden && let files @ [_, ..] = &self.worktree.test_edits(task, commit, tip)?[..] {
            self.finding = format!("with its edits to {}, {vanished} skipped or gone", list(files));
            return Ok(Some(
                self.send_back(files.to_vec(), "Have every test run that ran before."),
            ));
        }
        for file in &losses {
            let (path, lines) = (path(file), quoted(&file.lines));
            evidence.gaps.push(format!("it changed lines of the earlier tests in {path}"));
            evidence.doubts.push(format!(
                "{path} must not test less than it did, and these lines are gone:\n{lines}"
            ));
        }
        Ok(None)
    }

    /// Gives the finding to the agent, and has a question about `files` ready for a person.
    fn send_back(&mut self, files: Vec<String>, remedy: &str) -> WorkState {
        let remedy = format!("If this happens again, a person is called. {remedy}");
        self.feedback = message::not_done(&self.finding, &remedy);
        let text =
            format!("The work is green, but {}. Accept that?", text::one_line(&self.finding, 500));
        self.about_edits = Some(Ask { text, ..Ask::test_edits(files) });
        WorkState::TestsEdited
    }

    /// Returns what keeps `commit` from being merged, if the judge finds anything.
    pub(super) fn hold_for_review(
        &mut self,
        state: &mut TaskState,
        commit: &str,
        evidence: &mut Evidence,
    ) -> Result<Option<Assessment>> {
        let was_blocked = state.worktree_mut().reviewed.as_ref().is_some_and(|it| !it.1.is_empty());
        let is_due = self.fleet.mission.review_gate == Some(true)
            || was_blocked
            || !evidence.doubts.is_empty();
        let Some(judge) = self.fleet.judge.as_ref().filter(|_| is_due) else { return Ok(None) };
        let tree = self.worktree.repository.tree_at(commit)?;
        let (reviewed, earlier) = state.worktree_mut().reviewed.clone().unzip();
        // The same files are never paid for twice, nor given a second chance with the judge.
        let (blockers, work) = match earlier.unwrap_or_default() {
            blockers if reviewed.as_ref() == Some(&tree) => {
                evidence.add_pass();
                (blockers, WorkState::Red)
            }
            earlier => {
                let share = self.fleet.spend.share_of(&state.task.id, Purpose::Review)?;
                let review =
                    self.review(judge, &share, &state.task, commit, &earlier, &evidence.doubts)?;
                evidence.add_review(&review);
                self.finding = format!("the check passes, but {}", review.describe());
                if !review.passes() && review.gating().is_empty() {
                    return self.undecided(judge, &share, &review).map(Some);
                }
                judge.failures.store(0, Ordering::Relaxed);
                self.events.add(EventKind::Reviewed, review.describe());
                state.worktree_mut().reviewed = Some((tree, review.gating()));
                self.fleet.tasks.save(state)?;
                (review.gating(), WorkState::Blocked)
            }
        };
        let Some(first) = blockers.first() else { return Ok(None) };
        self.finding =
            format!("the check passes, but the review found: {}", text::one_line(&first.text, 160));
        self.feedback = message::blockers(&blockers);
        Ok(Some(Assessment::NotYet(work)))
    }

    /// One review of the task's own changes.
    fn review(
        &mut self,
        judge: &Judge,
        share: &Budget,
        task: &Task,
        commit: &str,
        earlier: &[Blocker],
        doubts: &[String],
    ) -> Result<Review> {
        let (base, tree) = self.worktree.span_of(commit, &self.fleet.branch.tip()?)?;
        let goal = task.prompt.clone() + &questions::answers(self.fleet.history, &task.id)?;
        let mut work = Work::between(&self.worktree.workspace, &base, &tree, &goal)?;
        work.doubts = doubts.to_vec();
        work.keep_diff_in(&self.worktree.logs);
        let allowance = Allowance::reserve(self.fleet, &task.id)?;
        let budget = share.clone().with_cap(allowance.cap.clone());
        judge.review(&task.id, &budget, &work, earlier, &mut self.worktree, |until| {
            self.slot.show(until.map_or(Activity::Reviewing, |_| Activity::Limited), until)
        })
    }

    /// What follows from a review that neither passed the work nor named a blocker.
    fn undecided(&mut self, judge: &Judge, share: &Budget, review: &Review) -> Result<Assessment> {
        let Fleet { mission, spend, shutdown, events, .. } = self.fleet;
        let setback = match review.opinion {
            Err(NoAnswer::OutOfBudget)
                if shutdown.may_spend() && spend.is_used_up(share, spend.agents)? =>
            {
                self.finding = "the check passes, but its review did not end".into();
                Setback::OverShare
            }
            Err(NoAnswer::Interrupted | NoAnswer::OutOfBudget | NoAnswer::OutOfTime) => {
                return Ok(Assessment::Halted);
            }
            _ => {
                // Each further task would be paid for, and could not be done.
                if judge.failures.fetch_add(1, Ordering::Relaxed) > 0 && mission.backlog.is_some() {
                    let text = "stopping, since the judge has given no verdict twice in a row";
                    events.add(EventKind::Warning, text);
                    shutdown.stop_spending(End::Incomplete);
                }
                Setback::NoReview
            }
        };
        Ok(Assessment::NotYet(WorkState::Unjudged(setback)))
    }
}

fn quoted(lines: &[String]) -> String {
    text::head(&secrets::hide(&lines.join("\n")), LONGEST_QUOTE).into_owned()
}
