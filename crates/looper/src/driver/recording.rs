//! Records a round in the history as it happens.

use loopwarden_agents::{Activity, ToolEvent};
use loopwarden_core::loop_policy::RoundResult;
use loopwarden_core::record::{Ending, Outcome, Run, RunId, Step, StopReason, Trigger};
use loopwarden_process::clock;
use loopwarden_store::{LogFile, Store};

use super::session::Session;
use crate::desk::{Call, Progress, usage_of};
use crate::exports::Exports;
use crate::review::Review;
use crate::round::RoundOutcome;
use crate::{Event, Result};

const TRANSCRIPT_BYTES: usize = 32 << 20;

pub(super) struct Recording {
    pub id: RunId,
    pub run: Run,
    transcript: LogFile,
}

impl Session<'_> {
    /// Stores a run's start. With no `round` it is the review of work that was found finished.
    pub(super) fn begin_recording(&self, round: Option<u32>) -> Result<Recording> {
        let store = self.context.host.store;
        let mut run = Run { round, ..Run::open(&self.row.job, Trigger::Loop, Some(clock::now())) };
        let id = store.begin_run(&run, self.context.lock)?;
        let transcript =
            LogFile::create(run.transcript.insert(store.transcript_path(id)?), TRANSCRIPT_BYTES);
        store.update_run(id, &run)?;
        Ok(Recording { id, run, transcript })
    }

    pub(super) fn keep_review(&mut self, review: Review) {
        self.exports.write_review(&review);
        if !review.passes() && self.bundle.review.as_ref().is_some_and(|plan| !plan.gates) {
            self.warn(format!("{}; reviewGate is off, so that stops nothing", review.describe()));
        }
        self.latest.review = Some(review);
    }
}

impl Recording {
    /// Takes a round's progress, and passes on what a watcher wants. `spent` is the loop's so far.
    pub fn observer<'a>(
        &'a mut self,
        store: &'a Store,
        exports: &'a Exports,
        spent: f64,
        observe: &'a mut dyn FnMut(Event),
    ) -> impl FnMut(Progress<'_>) + 'a {
        move |progress| match progress {
            Progress::Event(event) => observe(event),
            Progress::Agent(_, Activity::Output(_, bytes)) => self.transcript.write(bytes),
            Progress::Agent(purpose, Activity::Tool(event)) => {
                exports.tool_event(self.run.round, purpose, &event);
                observe(Event::Tool(match event {
                    ToolEvent::Started { name, detail } => Some(format!("{name} {detail}")),
                    ToolEvent::Ended { .. } => None,
                }));
            }
            Progress::Agent(_, Activity::Spent(usage)) => {
                // Stored as it grows, so that a kill does not make it free. The end stores it again.
                self.run.usage = usage;
                let _ = store.update_run(self.id, &self.run);
                usage.cost_usd.into_iter().for_each(|usd| observe(Event::Spent(spent + usd)));
            }
        }
    }

    pub fn end_round(&mut self, outcome: &RoundOutcome) {
        let (turn, turns) = (outcome.deciding_turn(), &outcome.turns);
        let calls: Vec<_> = turns.iter().flat_map(|turn| turn.calls.clone()).collect();
        self.end(
            &outcome.report.result,
            &calls,
            turns.iter().flat_map(|turn| turn.steps()).collect(),
            &turn.attempt.result,
        );
        self.run.refusal.clone_from(&turn.worker().reply.refusal);
        self.run.progress.files_changed = turn.files_changed;
    }

    pub fn end(&mut self, result: &RoundResult, calls: &[Call], steps: Vec<Step>, summary: &str) {
        let run = &mut self.run;
        let deciding = steps.last().map(|step| &step.ending);
        run.outcome = match (result, deciding) {
            (RoundResult::Green, _) => Outcome::Ok,
            (RoundResult::Refused(_), _) => Outcome::Refused,
            (RoundResult::Interrupted, _) => Outcome::Interrupted,
            (_, Some(Ending::Stopped(StopReason::Timeout | StopReason::Idle))) => Outcome::TimedOut,
            _ => Outcome::Failed,
        };
        run.exit_code = deciding.and_then(Ending::exit_code);
        (run.ended_at, run.usage, run.steps, run.summary) =
            (Some(clock::now()), usage_of(calls), steps, Some(summary.to_owned()));
    }

    pub fn store(mut self, store: &Store) -> Result<()> {
        if self.transcript.finish().is_err() {
            self.run.transcript = None;
        }
        Ok(store.update_run(self.id, &self.run)?)
    }
}
