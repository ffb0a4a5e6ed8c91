//! Carries out what the policy decides, and records each round.

use std::time::Duration;

use jiff::Timestamp;
use loopwarden_agents::{Activity, Caller, Costing, ToolEvent};
use loopwarden_core::accounts::AccountStatus;
use loopwarden_core::duration::between;
use loopwarden_core::loop_policy::{
    self, Action, Allowance, End, Limits, RoundResult, WaitCause, World,
};
use loopwarden_core::record::{Ending, Outcome, Run, RunId, StopReason, Trigger};
use loopwarden_process::clock;
use loopwarden_store::{LogFile, LoopStatus};

use super::session::Session;
use crate::round::{self, Progress, RoundInput, RoundOutcome, Stage};
use crate::{Error, Event, Result};

const TRANSCRIPT_BYTES: usize = 32 << 20;
/// A wait reads the wall clock this often, because a sleeping machine stops every timer.
const WAIT_SLICE: Duration = Duration::from_secs(2);
const GUIDES: &[&str] = &["AGENTS.md"];

impl Session<'_> {
    pub(super) fn play_rounds(&mut self) -> Result<End> {
        let (store, limits) = (self.context.host.store, self.limits()?);
        let mut event = loop_policy::Event::Begun { lost: self.lost.take() };
        let mut finished: Option<(RunId, Run)> = None;
        loop {
            // A round's end, the decision and the next round's start are stored as one.
            let (action, begun) = store.atomically(|| {
                if let Some((id, run)) = finished.take() {
                    store.update_run(id, &run)?;
                }
                let action = self.decide(event, &limits)?;
                let begun = match &action {
                    Action::Round(allowance) => Some(self.begin_run(allowance)?),
                    _ => None,
                };
                self.saved.open_run = begun.as_ref().map(|(id, _)| *id);
                self.save_within(LoopStatus::Running)?;
                Ok::<_, Error>((action, begun))
            })?;
            event = match (action, begun) {
                (Action::End(end), _) => return Ok(end),
                (Action::Round(allowance), Some((id, mut run))) => {
                    let report = self.play(allowance, id, &mut run)?;
                    finished = Some((id, run));
                    loop_policy::Event::RoundEnded(report)
                }
                (Action::Wait { until, cause }, _) => {
                    self.wait(until, cause);
                    loop_policy::Event::Woke
                }
                _ => loop_policy::Event::Woke,
            };
        }
    }

    fn limits(&self) -> Result<Limits> {
        let settings = &self.bundle.settings;
        Ok(Limits {
            max_rounds: settings.max_iterations,
            max_cost_usd: settings.max_cost_usd,
            agent_caps_cost: settings.runtime()?.costing() == Costing::Capped,
            deadline: self.standard.deadline,
            max_wait: settings.max_wait,
            stagnation_threshold: settings.stagnation_threshold,
            max_faults_in_a_row: settings.max_consecutive_transient_agent_errors,
        })
    }

    fn decide(&mut self, event: loop_policy::Event, limits: &Limits) -> Result<Action> {
        let host = self.context.host;
        let status = |key: &String| {
            Ok(AccountStatus { name: key.clone(), parking: host.store.parking(key)? })
        };
        let accounts =
            self.context.accounts.iter().map(|it| status(&it.key)).collect::<Result<Vec<_>>>()?;
        let interrupted = host.interrupt.received().is_some();
        let world = World { limits, accounts: &accounts, interrupted, now: clock::now() };
        let (state, mut actions) =
            loop_policy::next(std::mem::take(&mut self.saved.policy), event, world);
        self.saved.policy = state;
        let last = actions.pop().unwrap_or(Action::End(End::Interrupted));
        for action in actions {
            if let Action::ParkAccount { account, parking } = action {
                host.store.park_account(&account, parking)?;
            }
        }
        Ok(last)
    }

    fn begin_run(&self, allowance: &Allowance) -> Result<(RunId, Run)> {
        let store = self.context.host.store;
        let mut run = Run::open(&self.row.job, Trigger::Loop, Some(clock::now()));
        run.round = Some(allowance.round);
        let id = store.begin_run(&run, self.context.lock)?;
        run.transcript = Some(store.transcript_path(id)?);
        store.update_run(id, &run)?;
        Ok((id, run))
    }

    fn play(
        &mut self,
        allowance: Allowance,
        id: RunId,
        run: &mut Run,
    ) -> Result<loop_policy::RoundReport> {
        let (host, round) = (self.context.host, allowance.round);
        let input = self.input(allowance);
        let account = self.context.accounts.iter().find(|it| it.key == input.allowance.account);
        let account = account.unwrap_or(&self.context.accounts[0]);
        let settings = &input.settings;
        let names =
            [Some(&settings.runtime), settings.model.as_ref()].into_iter().flatten().cloned();
        let agent = names
            .chain(account.name.iter().map(|name| format!("as {name}")))
            .collect::<Vec<_>>()
            .join(" ");
        (self.observe)(Event::RoundStarted { round, of: settings.max_iterations, agent });

        let mut transcript =
            LogFile::create(&run.transcript.clone().unwrap_or_default(), TRANSCRIPT_BYTES);
        let (logs, spent_before) = (self.exports.logs(), self.saved.policy.spend.total_usd);
        let stage = Stage {
            site: &mut self.site,
            caller: Caller {
                supervisor: self.context.supervisor,
                classifier: &host.classifier,
                prices: host.prices,
            },
            interrupt: &host.interrupt,
            account,
            logs: &logs,
        };
        let (observe, exports) = (&mut *self.observe, &mut self.exports);
        let outcome = round::play(&input, stage, &mut |progress| match progress {
            Progress::Phase(phase) => observe(Event::Phase(phase)),
            Progress::Agent(Activity::Output(_, bytes)) => transcript.write(bytes),
            Progress::Agent(Activity::Tool(event)) => {
                exports.tool_event(round, &event);
                observe(Event::Tool(match event {
                    ToolEvent::Started { name, detail } => Some(format!("{name} {detail}")),
                    ToolEvent::Ended { .. } => None,
                }));
            }
            Progress::Agent(Activity::Spent(usage)) => {
                // Stored as it grows, so that a kill does not make it free. The end stores it again.
                run.usage = usage;
                let _ = host.store.update_run(id, run);
                usage
                    .cost_usd
                    .into_iter()
                    .for_each(|usd| observe(Event::Spent(spent_before + usd)));
            }
        })?;
        if transcript.finish().is_err() {
            run.transcript = None;
        }
        complete(run, &outcome);
        self.latest.account = Some(account.label());
        self.remember(&input, outcome)
    }

    fn input(&self, allowance: Allowance) -> RoundInput {
        let request = self.context.request;
        let own = request
            .folder()
            .into_iter()
            .flat_map(|it| ["PERMISSIONS.md", "RESEARCH.md"].map(|name| it.join(name)));
        let guides = GUIDES.iter().map(|name| request.root.join(name)).chain(own);
        RoundInput {
            goal: self.bundle.goal.clone(),
            bundle: request
                .folder()
                .filter(|it| *it != request.root)
                .map(|folder| request.shown(&folder)),
            guides: guides.filter(|path| path.is_file()).map(|path| request.shown(&path)).collect(),
            settings: self.bundle.settings.clone(),
            standard: self.standard.clone(),
            allowance,
            memory: self.saved.memory.clone(),
        }
    }

    fn remember(
        &mut self,
        input: &RoundInput,
        outcome: RoundOutcome,
    ) -> Result<loop_policy::RoundReport> {
        let round = input.allowance.round;
        match &outcome.report.result {
            RoundResult::Refused(_) => {
                let (account, fault) = (self.latest.account.clone(), outcome.reply.fault.clone());
                self.note(format!(
                    "Refused on {} ({}). That costs no round.",
                    account.unwrap_or_default(),
                    fault.unwrap_or_default()
                ));
            }
            result => {
                self.exports.log_round(input, &outcome, self.head.as_ref());
                let (green, line) = (*result == RoundResult::Green, outcome.attempt.line());
                (self.observe)(Event::RoundEnded { round, green, line });
            }
        }
        self.head = outcome.head;
        self.saved.usage += outcome.reply.usage;
        self.saved.memory = outcome.memory;
        self.saved.seen_red |= self.saved.memory.failure.is_some();
        self.latest.fault = outcome.reply.fault;
        self.latest.judgement = outcome.judgement.or(self.latest.judgement.take());
        Ok(outcome.report)
    }

    fn wait(&mut self, until: Timestamp, cause: WaitCause) {
        let why = match cause {
            WaitCause::Refusal(signal) => signal.to_string(),
            WaitCause::AgentFault => "the agent failed".to_owned(),
        };
        (self.observe)(Event::Waiting { until, why });
        let interrupt = &self.context.host.interrupt;
        while clock::now() < until && interrupt.received().is_none() {
            interrupt.sleep(between(clock::now(), until).min(WAIT_SLICE));
        }
    }
}

/// Fills in a run from its round's outcome.
fn complete(run: &mut Run, outcome: &RoundOutcome) {
    let reply = &outcome.reply;
    run.steps = [&reply.step]
        .into_iter()
        .chain(outcome.judgement.iter().flat_map(|it| &it.steps))
        .cloned()
        .collect();
    let deciding = &run.steps.last().unwrap_or(&reply.step).ending;
    run.outcome = match (&outcome.report.result, deciding) {
        (RoundResult::Green, _) => Outcome::Ok,
        (RoundResult::Refused(_), _) => Outcome::Refused,
        (RoundResult::Interrupted, _) => Outcome::Interrupted,
        (_, Ending::Stopped(StopReason::Timeout | StopReason::Idle)) => Outcome::TimedOut,
        _ => Outcome::Failed,
    };
    run.exit_code = deciding.exit_code();
    run.ended_at = Some(clock::now());
    run.refusal = reply.refusal.clone();
    run.usage = reply.usage;
    run.progress.files_changed = outcome.files_changed;
    run.summary = Some(outcome.attempt.result.clone());
}
