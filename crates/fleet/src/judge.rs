//! Has a judge read a task's green work. Each review is a run in the history.

use std::sync::atomic::AtomicU32;

use loopwarden_core::record::Outcome;
use loopwarden_core::recovery::EventKind;
use loopwarden_core::spend::Cost;
use loopwarden_gate::review::{Blocker, Review, ReviewPlan, Work, review};

use loopwarden_runner::{AgentRunner, Budget, CallLimits, Progress, SharedHost};

use crate::Result;
use crate::error::logged;
use crate::event_log::{EventLog, time_until};
use crate::history::History;
use crate::spend::Spend;
use crate::worktree::Worktree;

pub(crate) struct Judge<'a> {
    pub plan: &'a ReviewPlan,
    pub host: &'a SharedHost<'a>,

    pub limits: CallLimits,
    pub history: &'a History,
    pub spend: &'a Spend<'a>,
    pub events: EventLog<'a>,
    /// The reviews in a row that have come to no verdict.
    pub failures: AtomicU32,
}

impl Judge<'_> {
    /// `on_wait` gets the end of each wait for the provider, and `None` once the judge works again.
    pub fn review(
        &self,
        task: &str,
        budget: &Budget,
        work: &Work,
        earlier: &[Blocker],
        worktree: &mut Worktree,
        on_wait: impl Fn(Option<jiff::Timestamp>),
    ) -> Result<Review> {
        // A connection of its own, since a review takes minutes and the other slots go on.
        let (store, events) = (self.host.open_store()?, self.events.of(task));
        let mut recorder = self.history.begin_run(format!("{task}: review"), None)?;
        let mut observe = |progress| match progress {
            Progress::Spent => {
                on_wait(None);
                logged("compare the spend with the cap", self.spend.enforce_cap());
            }
            Progress::Note(text) => events.add(EventKind::Refused, format!("the judge: {text}")),
            Progress::Warning(text) => events.add(EventKind::Warning, text),
            Progress::Waiting { until, signal } => {
                on_wait(Some(until));
                let text = format!("the judge waits for {}: {signal}", time_until(until));
                events.add(EventKind::Waiting, text);
            }
            Progress::Phase(_) | Progress::Tool(..) => on_wait(None),
        };
        let mut runner = AgentRunner {
            host: &self.host.with(&store),
            supervisor: &worktree.supervisor,
            limits: &self.limits,
            budget,
            recorder: Some(&mut recorder),
            observe: &mut observe,
            calls: Vec::new(),
        };
        let review = review(self.plan, work, earlier, &mut worktree.workspace, &mut runner);
        if matches!(runner.cost(), Cost::Unknown(_)) {
            self.spend.note_unpriced(&self.plan.judge.runtime);
        }
        let steps = runner.calls.into_iter().map(|call| call.reply.step).collect();
        let summary = review.as_ref().map_or_else(ToString::to_string, Review::describe);
        let outcome =
            if review.as_ref().is_ok_and(Review::passes) { Outcome::Ok } else { Outcome::Failed };
        recorder.end(outcome, steps, &format!("{task}: {summary}"));
        recorder.finish(&store)?;
        self.spend.enforce_cap()?;
        let review = review?;
        if let Some(document) = review.document() {
            logged("write review.md", std::fs::write(worktree.logs.join("review.md"), document));
        }
        Ok(review)
    }
}
