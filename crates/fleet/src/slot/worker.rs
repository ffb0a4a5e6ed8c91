//! Sees one task through: does what the recovery policy says until it is merged or given up.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use loopwarden_agents::{Account, Agent};
use loopwarden_control::Message;
use loopwarden_core::accounts::AccountStatus;
use loopwarden_core::question::{Ask, Kind, accepted_edits};
use loopwarden_core::record::Outcome;
use loopwarden_core::recovery::{Action, EventKind, Limits, Pause, Setback, Start, WorkState};
use loopwarden_core::refusal::Refusal;
use loopwarden_core::{duration, text};
use loopwarden_process::clock;
use loopwarden_runner::{AccountPool, asked_in};

use super::assessor::{Assessment, Assessor};

use super::{Activity, Slot};
use crate::event_log::{EventLog, time_until};
use crate::fleet::Fleet;
use crate::task_states::{Stage, TaskState};
use crate::{End, Result, WorkerKind, cleanup, questions};

/// Waits are taken in slices, because the machine may sleep and another process may free an account.
const WAIT_SLICE: Duration = Duration::from_secs(2);
/// Git can fail for a moment, as when another git holds a lock.
const GIT_RETRIES: u32 = 2;

pub(super) struct Worker<'a> {
    pub fleet: &'a Fleet<'a>,
    pub slot: &'a Slot,
    pub events: EventLog<'a>,
    pub state: &'a mut TaskState,
    pub assessor: Assessor<'a>,
    /// Headless rounds in a row that have changed nothing.
    pub idle_rounds: u32,
}

/// How a launch ended.
pub(super) enum LaunchEnd {
    Merged,
    Halted,
    Relaunch,
    /// Its agent has asked, and the slot is free for other tasks until the answer comes.
    Asked,
    GaveUp(Setback),
}

/// Whatever goes wrong here parks this task and no other.
pub(crate) fn work(fleet: &Fleet, slot: &Slot, mut state: TaskState) {
    let id = state.task.id.clone();
    let events = fleet.events.of(&id);
    if let Some((setback, detail)) = work_with_retries(fleet, slot, events, &mut state) {
        events.add(EventKind::GaveUp, format!("{setback}: {detail}"));
        state.stage = Stage::GaveUp(setback, text::one_line(&detail, 500));
        // Every other task would meet the same.
        let is_the_providers =
            matches!(setback, Setback::Login | Setback::LongWait | Setback::ProviderDown);
        if is_the_providers && fleet.mission.backlog.is_some() && fleet.agents.has_one_worker() {
            fleet.shutdown.stop_spending(End::Incomplete);
        }
        if is_stuck_on_red(fleet, &state) {
            fleet.events.add(
                EventKind::Warning,
                "stopping, since the check was red from the start and two tasks have failed on it",
            );
            fleet.shutdown.stop_spending(End::Incomplete);
        }
        if let Err(error) = fleet.tasks.save(&state) {
            fleet.events.add(EventKind::Warning, format!("stopping: {error}"));
            fleet.shutdown.halt(End::Incomplete);
        }
    }
    let unsent = slot.inbox(&id).waiting();
    if state.stage != Stage::Open && !unsent.is_empty() {
        let messages = text::count(unsent.len(), "message");
        events.add(
            EventKind::Warning,
            format!("it ended with {messages} from `fleet send` not typed"),
        );
        unsent.into_iter().for_each(Message::take);
    }
}

/// Whether `latest` is at least the second task of a backlog to fail while its check has never passed.
fn is_stuck_on_red(fleet: &Fleet, latest: &TaskState) -> bool {
    let failed_on_red = |it: &TaskState| {
        let began_red = it.worktree.as_ref().is_some_and(|it| it.began_red == Some(true));
        matches!(it.stage, Stage::GaveUp(setback, _) if setback != Setback::Skipped)
            && began_red
            && fleet.mission.has_only_the_shared_check(&it.task)
    };
    failed_on_red(latest) && fleet.tasks.lock().all.iter().any(failed_on_red)
}

/// Returns the setback, if the task is given up.
fn work_with_retries(
    fleet: &Fleet,
    slot: &Slot,
    events: EventLog,
    state: &mut TaskState,
) -> Option<(Setback, String)> {
    let mut retries = 0;
    loop {
        let result = catch_unwind(AssertUnwindSafe(|| {
            let assessor = Assessor::new(
                fleet,
                slot,
                events,
                fleet.worktrees.open(state, fleet.tasks, slot.number)?,
            );
            Worker { fleet, slot, events, state, assessor, idle_rounds: 0 }.run()
        }));
        let (is_from_git, fault) = match result {
            Ok(Ok(gave_up)) => return gave_up,
            Ok(Err(error)) => (error.is_from_git(), error.to_string()),
            Err(_) => (false, "a fault in loopwarden itself; please report it".into()),
        };
        if fleet.shutdown.is_halting() || state.stage != Stage::Open {
            tracing::warn!(task = state.task.id, "left to the cleanup or the rerun: {fault}");
            return None;
        } else if !is_from_git || retries == GIT_RETRIES {
            return Some((Setback::Fault, fault));
        }
        events.add(EventKind::Note, format!("trying again: {fault}"));
        retries += 1;
        fleet.shutdown.interrupt.sleep(Duration::from_secs(1));
    }
}

impl Worker<'_> {
    fn run(mut self) -> Result<Option<(Setback, String)>> {
        let Fleet { tasks, worktrees, agents, .. } = self.fleet;
        if let Some(run) = self.state.worktree_mut().round.take() {
            let asked = asked_in(&self.fleet.history.store(), run)?;
            match asked {
                Some(ask) => return self.wait_for_answer(&ask).map(|_| None),
                None => self.state.recovery.refund(),
            }
        }
        tasks.save(self.state)?;
        let asked = questions::of_task(self.fleet.history, &self.state.task.id)?;
        self.state.task.accepted_edits = accepted_edits(&asked).cloned().collect();
        let claims_done = self.state.worktree_mut().awaits_verdict;
        let mut end = match self.state.worktree_mut().began_red {
            None => self
                .assessor
                .check_first(self.state)?
                .map_or(LaunchEnd::Relaunch, LaunchEnd::GaveUp),
            // The work may have been finished just before the last supervisor ended.
            Some(_) => match self.assessor.assess(self.state, claims_done)? {
                Assessment::Merged => LaunchEnd::Merged,
                Assessment::NotYet(WorkState::Unjudged(setback)) => LaunchEnd::GaveUp(setback),
                _ => LaunchEnd::Relaunch,
            },
        };
        while let LaunchEnd::Relaunch = end {
            end = self.launch_when_due()?;
        }
        let Assessor { worktree, finding, about_edits, .. } = self.assessor;
        match end {
            LaunchEnd::Merged => {
                cleanup::after_merge(self.state, Some(worktree), worktrees, tasks, self.events)
                    .map(|()| None)
            }
            LaunchEnd::GaveUp(Setback::Login) => {
                let remedy = agents.worker_of(&self.state.task).0.runtime()?.login().remedy;
                Ok(Some((Setback::Login, format!("{finding}; {remedy}"))))
            }
            LaunchEnd::GaveUp(setback) => {
                if let Some(ask) = about_edits.filter(|_| setback == Setback::TestEdits) {
                    questions::ask(tasks, self.events, self.state, &ask)?;
                }
                Ok(Some((setback, finding)))
            }
            // The user will now mend their checkout, and this tree would lack that.
            LaunchEnd::Halted if (self.fleet.is_starting)() => {
                cleanup::if_untouched(self.state, worktree, worktrees, tasks).map(|()| None)
            }
            LaunchEnd::Halted | LaunchEnd::Relaunch | LaunchEnd::Asked => {
                tasks.save(self.state).map(|()| None)
            }
        }
    }

    fn accounts(&self) -> Result<Vec<AccountStatus>> {
        let Fleet { agents, history, .. } = self.fleet;
        let (spec, pool) = agents.worker_of(&self.state.task);
        Ok(pool.statuses(&history.store(), spec)?)
    }

    /// Sits out the cooldown and any limit, and launches on the account that is free.
    fn launch_when_due(&mut self) -> Result<LaunchEnd> {
        let (Fleet { mission, agents, shutdown, tasks, .. }, mut told) = (self.fleet, None);
        // The last agent ended at a dialog. Another would be paid to get there again, or to pass it by.
        let dialog = self.state.worktree_mut().dialog;
        let dialog =
            dialog.map(|id| self.fleet.history.store().question(id)).transpose()?.flatten();
        if let Some(open) = dialog.filter(|it| it.is_open() && it.ask.kind != Kind::Password) {
            self.state.question = Some(open.id);
            return Ok(LaunchEnd::Asked);
        }
        while shutdown.may_spend() && !self.slot.is_stopped() {
            let (accounts, now) = (self.accounts()?, clock::now());
            let start =
                self.state.recovery.start(&accounts, &mission.limits(&self.state.task), now);
            tracing::debug!(task = self.state.task.id, ?start, "recovery policy");
            let (activity, cause, until) = match start {
                Start::Launch(key) => {
                    let (spec, pool) = agents.worker_of(&self.state.task);
                    return match mission.worker {
                        WorkerKind::Terminal => self.launch(pool.agent(spec, &key)),
                        WorkerKind::Headless => self.play_round(spec, &pool.agent(spec, &key)),
                    };
                }
                Start::GiveUp(setback) => return Ok(LaunchEnd::GaveUp(setback)),
                Start::CoolDown(until) => (Activity::CoolingDown, "cooling down", until),
                Start::AwaitReset(until) => {
                    (Activity::Limited, "every account is limited; waiting", until)
                }
            };
            if told.replace(until) != Some(until) {
                tasks.save(self.state)?;
                self.slot.show(activity, Some(until));
                self.events.add(EventKind::Waiting, format!("{cause} for {}", time_until(until)));
            }
            shutdown.interrupt.sleep(duration::between(now, until).min(WAIT_SLICE));
        }
        Ok(LaunchEnd::Halted)
    }

    /// Puts the agent's question to a person. That costs no attempt, and the work is not judged before an agent
    /// has had the answer.
    pub fn wait_for_answer(&mut self, ask: &Ask) -> Result<LaunchEnd> {
        self.state.recovery.refund();
        let stored = self.state.worktree_mut();
        (stored.was_asking, stored.awaits_verdict, stored.round) = (true, false, None);
        self.assessor.finding = format!("its agent asks: {}", text::one_line(&ask.text, 200));
        questions::ask(self.fleet.tasks, self.events, self.state, ask).map(|()| LaunchEnd::Asked)
    }

    /// Says that an attempt begins.
    pub fn announce(&self, account: &Account, is_resumed: bool) {
        let text = format!(
            "attempt {} of {} in slot {}{}{}",
            self.state.recovery.attempts,
            self.limits().max_attempts,
            self.slot.number,
            account.name.as_ref().map(|_| format!(" on {}", account.label())).unwrap_or_default(),
            if is_resumed { ", resuming its conversation" } else { "" },
        );
        self.events.add(EventKind::Launched, text);
    }

    pub fn limits(&self) -> Limits {
        self.fleet.mission.limits(&self.state.task)
    }

    /// Asks the recovery policy what follows a pause.
    pub fn decide(&mut self, pause: &Pause, work: WorkState) -> Result<Action> {
        let (accounts, limits) = (self.accounts()?, self.limits());
        let action = self.state.recovery.next(pause, work, &accounts, &limits, clock::now());
        tracing::debug!(task = self.state.task.id, ?pause, ?work, ?action, "recovery policy");
        self.state.worktree_mut().round = None;
        self.state.session.take_if(|_| action == Action::Relaunch { fresh: true });
        self.fleet.tasks.save(self.state).map(|()| action)
    }

    /// The outcome and the summary for a launch's run. One that was cut short costs no attempt.
    pub fn conclude(&mut self, end: &Result<LaunchEnd>, failure: Outcome) -> (Outcome, String) {
        let (outcome, summary) = match end {
            Err(error) => (failure, error.to_string()),
            Ok(LaunchEnd::Halted) => (Outcome::Interrupted, "interrupted".to_owned()),
            Ok(LaunchEnd::Merged) => (Outcome::Ok, self.assessor.finding.clone()),
            Ok(_) => (failure, self.assessor.finding.clone()),
        };
        self.state.worktree_mut().round = None;
        if matches!(end, Ok(LaunchEnd::Halted) | Err(_)) {
            self.state.recovery.refund();
        }
        (outcome, format!("{}: {summary}", self.state.task.id))
    }

    /// Parks the account or the model if the refusal calls for that, and describes the refusal.
    pub fn park(&self, agent: &Agent, refusal: &Refusal) -> Result<String> {
        let (limits, mut parked) = (self.limits(), String::new());
        if let Some(parking) = self.state.recovery.parking(refusal, &limits, clock::now()) {
            AccountPool::park(&self.fleet.history.store(), agent, refusal, parking)?;
            let model = refusal.model.as_ref().map(|it| format!("{it} ")).unwrap_or_default();
            parked = format!(", {model}parked for {}", time_until(parking.until));
        }
        Ok(format!("{} on {}{parked}: {}", refusal.signal, agent.account.label(), refusal.evidence))
    }
}
