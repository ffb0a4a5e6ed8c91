//! The worker that calls a fresh agent for each round, as a loop does.

use loopwarden_agents::{Agent, Reply, ToolEvent};
use loopwarden_control::Message;
use loopwarden_core::record::{Ending, Outcome, Purpose, StopReason};
use loopwarden_core::recovery::{Action, EventKind, Pause, Setback, WorkState};
use loopwarden_core::refusal_policy::Patience;
use loopwarden_core::spend::Cost;
use loopwarden_core::text;
use loopwarden_runner::{
    AgentRunner, AgentSpec, Budget, CallLimits, Progress, Question, RunRecorder,
};
use loopwarden_sandbox::Grants;
use loopwarden_store::create_private_dir;

use super::Activity;
use super::assessor::Assessment;
use super::worker::{LaunchEnd, Worker};
use crate::allowance::Allowance;
use crate::error::logged;
use crate::fleet::Fleet;
use crate::task_states::Stage;
use crate::{End, Error, Result, message, questions};

const MOST_IDLE_ROUNDS: u32 = 2;
/// The latest tool calls stand in for a screen.
const TOOLS_SHOWN: usize = 12;

impl Worker<'_> {
    pub fn play_round(&mut self, spec: &AgentSpec, agent: &Agent) -> Result<LaunchEnd> {
        let (Fleet { history, spend, tasks, shutdown, .. }, id) =
            (self.fleet, self.state.task.id.clone());
        let budget = spend.share_of(&id, Purpose::Implement)?;
        let allowance = Allowance::reserve(self.fleet, &id)?;
        if spend.is_used_up(&budget, std::slice::from_ref(agent))? {
            self.state.recovery.refund();
            spend.enforce_cap()?;
            return Ok(if shutdown.may_spend() {
                LaunchEnd::GaveUp(Setback::OverShare)
            } else {
                LaunchEnd::Halted
            });
        }
        self.state.launches += 1;
        let (mut recorder, mut outcome) =
            (history.begin_run(id, Some(self.state.launches))?, Outcome::Failed);
        let stored = self.state.worktree_mut();
        (stored.round, stored.awaits_verdict) = (Some(recorder.id), false);
        tasks.save(self.state)?;
        self.announce(&agent.account, false);
        let before = self.assessor.worktree.tree();
        self.assessor.worktree.workspace.begin_turn()?;
        let reply = self.call(spec, agent, &budget.with_cap(allowance.cap.clone()), &mut recorder);
        let is_cut_short = allowance.is_used_up(&history.store())?;
        drop(allowance);
        self.assessor.worktree.workspace.end_turn()?;
        self.assessor.worktree.repository.clear_stale_locks();

        let claims_done = reply.as_ref().is_ok_and(|it| it.fault.is_none());
        let mut end =
            reply.and_then(|reply| self.after_call(agent, reply, is_cut_short, &mut outcome));
        if matches!(end, Ok(LaunchEnd::Relaunch)) && outcome == Outcome::Failed {
            self.idle_rounds =
                if before == self.assessor.worktree.tree() && (claims_done || !is_cut_short) {
                    self.idle_rounds + 1
                } else {
                    0
                };
            let is_needless = self.state.task.is_optional
                && claims_done
                && self.idle_rounds == self.state.launches;
            if is_needless {
                self.events.add(EventKind::Note, "its agent found nothing to change");
                self.state.stage = Stage::Dropped;
                end = Ok(LaunchEnd::Halted);
            } else if self.idle_rounds >= MOST_IDLE_ROUNDS {
                end = Ok(LaunchEnd::GaveUp(Setback::Stagnant));
            }
        }
        let (outcome, summary) = self.conclude(&end, outcome);
        recorder.run.progress.files_changed = self.assessor.files_merged;
        self.assessor.worktree.keep_diff(before.as_ref(), &recorder.run, outcome);
        recorder.end(outcome, std::mem::take(&mut self.assessor.worktree.steps), &summary);
        recorder.finish(&history.store())?;
        end
    }

    fn call(
        &mut self,
        spec: &AgentSpec,
        agent: &Agent,
        budget: &Budget,
        recorder: &mut RunRecorder,
    ) -> Result<Reply> {
        let (&Fleet { mission, host, spend, .. }, worktree) = (self.fleet, &self.assessor.worktree);
        let (task, notes) = (&self.state.task, self.slot.inbox(&self.state.task.id).waiting());
        let mut prompt =
            message::opening(mission, task, self.state.launches > 1, Some(&self.assessor.feedback));
        prompt += &questions::answers(self.fleet.history, &task.id)?;
        prompt.extend(notes.iter().map(|it| format!("\n{}", message::from_user(&it.text))));
        create_private_dir(&worktree.logs).map_err(Error::io(&worktree.logs))?;
        self.slot.show(Activity::Working, None);
        self.slot.lock().status.account.clone_from(&agent.account.name);

        let mut observe = |progress| match progress {
            Progress::Spent => drop(logged("compare the spend with the cap", spend.enforce_cap())),
            Progress::Warning(text) => self.events.add(EventKind::Warning, text),
            Progress::Tool(_, ToolEvent::Started { name, detail, .. }) => {
                let screen = &mut self.slot.lock().status.screen;
                screen.push(text::one_line(&format!("{name} {detail}"), 120));
                screen.drain(..screen.len().saturating_sub(TOOLS_SHOWN));
            }
            _ => {}
        };
        // A connection of its own, since a call takes minutes and the other slots go on.
        let (store, usual) =
            (host.open_store()?, CallLimits::new(Patience::new(mission.max_wait, None)));
        let supervisor = worktree.supervisor.stopped_by(&self.slot.lock().stop);
        let mut runner = AgentRunner {
            host: &host.with(&store),
            supervisor: &supervisor,
            limits: &CallLimits { timeout: mission.turn_timeout.min(usual.timeout), ..usual },
            budget,
            recorder: Some(recorder),
            observe: &mut observe,
            calls: Vec::new(),
        };
        let question = Question {
            purpose: Purpose::Implement,
            agent: spec,
            prompt: &prompt,
            schema: None,
            directory: &worktree.workspace.root,
            grants: Some(&Grants::reading(&worktree.logs)),
        };
        let reply = runner.call(question, agent)?;
        if reply.fault.is_none() {
            notes.into_iter().for_each(Message::take);
            if matches!(reply.cost, Cost::Unknown(_)) {
                spend.note_unpriced(&spec.runtime);
            }
        }
        Ok(reply)
    }

    fn after_call(
        &mut self,
        agent: &Agent,
        reply: Reply,
        is_cut_short: bool,
        outcome: &mut Outcome,
    ) -> Result<LaunchEnd> {
        let claims_done = reply.fault.is_none();
        self.assessor.worktree.steps.push(reply.step.clone());
        if let Some(ask) = reply.question() {
            let end = self.wait_for_answer(&ask)?;
            self.fleet
                .worktrees
                .undo_agents_git_changes(&mut self.assessor.worktree, self.state)?;
            return Ok(end);
        }
        self.state.worktree_mut().was_asking &= !claims_done;
        // If the verdict is cut short, a rerun gives it without paying for the round again.
        self.state.worktree_mut().awaits_verdict = claims_done;
        self.fleet.tasks.save(self.state)?;
        if self.fleet.shutdown.is_halting()
            || reply.step.ending == Ending::Stopped(StopReason::Interrupted)
        {
            self.fleet
                .worktrees
                .undo_agents_git_changes(&mut self.assessor.worktree, self.state)?;
            return Ok(LaunchEnd::Halted);
        }
        let mut trouble = reply.denial.as_ref().map(ToString::to_string).or(reply.fault.clone());
        let (pause, kind) = match &reply.refusal {
            _ if claims_done => (Pause::TurnEnded, EventKind::Nudged),
            Some(refusal) => {
                (trouble, *outcome) = (Some(self.park(agent, refusal)?), Outcome::Refused);
                let (account, served) =
                    (agent.account.key.clone(), reply.usage.cost_usd > Some(0.0));
                (Pause::Refused { refusal: refusal.clone(), account, served }, EventKind::Refused)
            }
            None if reply.hung() => {
                *outcome = Outcome::TimedOut;
                (Pause::Stalled, EventKind::Stalled)
            }
            None => (Pause::Dead, EventKind::Died),
        };
        trouble.iter().for_each(|it| self.events.add(kind, it));
        let has_crashed = !is_cut_short && matches!(pause, Pause::Dead);
        if has_crashed && (self.fleet.is_starting)() && self.slot.lock().status.screen.is_empty() {
            self.fleet.events.add(EventKind::Warning, "stopping, since the agent failed at once");
            self.fleet.shutdown.stop_spending(End::Incomplete);
            self.fleet
                .worktrees
                .undo_agents_git_changes(&mut self.assessor.worktree, self.state)?;
            return Ok(LaunchEnd::Halted);
        }
        let (feedback, before) = (self.assessor.feedback.clone(), self.assessor.worktree.tree());
        let work = match self.assessor.assess(self.state, claims_done)? {
            Assessment::Merged => return Ok(LaunchEnd::Merged),
            Assessment::Halted => return Ok(LaunchEnd::Halted),
            Assessment::NotYet(work) => work,
        };
        self.state.worktree_mut().awaits_verdict =
            matches!(work, WorkState::Unjudged(_)) && claims_done;
        match trouble.filter(|_| work == WorkState::Red) {
            // What was wrong before this call is still what the next one must hear.
            Some(trouble) if self.state.worktree_mut().began_red != Some(true) => {
                (self.assessor.finding, self.assessor.feedback) = (trouble, feedback);
            }
            Some(trouble) => self.assessor.finding = trouble,
            None if work == WorkState::Red && before == self.assessor.worktree.tree() => {
                self.assessor.finding +=
                    &format!(". The agent said: {}", text::one_line(&reply.text, 300));
            }
            None => {}
        }
        if is_cut_short && !claims_done {
            self.state.recovery.refund();
        }
        if let Action::GiveUp(setback) = self.decide(&pause, work)? {
            return Ok(LaunchEnd::GaveUp(setback));
        } else if claims_done && work != WorkState::Conflicting {
            self.events.add(kind, format!("not done: {}", self.assessor.finding));
        }
        Ok(LaunchEnd::Relaunch)
    }
}
