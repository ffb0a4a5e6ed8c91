//! One round: a fresh agent, then the gate.
//!
//! [`play`] takes a serialisable input to a serialisable outcome and needs no history, so a round
//! can run on any machine that has the work tree.

use std::path::Path;
use std::time::Duration;

use loopwarden_agents::{Account, Activity, Agent, Caller, Reply, Task};
use loopwarden_core::loop_policy::{Allowance, RoundReport, RoundResult};
use loopwarden_core::record::{Ending, StopReason};
use loopwarden_core::refusal::Signal;
use loopwarden_core::text;
use loopwarden_git::Head;
use loopwarden_process::Interrupt;
use serde::{Deserialize, Serialize};

use crate::bundle::Settings;
use crate::gate::{Check, Gate, Judgement, OnTestEdits, Site, Standard, Tampering, Verdict};
use crate::{Phase, Result, list, prompt};

const MOST_FILES_RECALLED: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RoundInput {
    pub goal: String,
    /// The bundle's folder, as the agent should hear of it.
    pub bundle: Option<String>,
    /// Files with standing instructions for agents.
    pub guides: Vec<String>,
    pub settings: Settings,
    pub standard: Standard,
    /// The round's number, what it may spend, and the test-edit strikes so far.
    pub allowance: Allowance,
    pub memory: Memory,
}

/// What one round leaves for the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// The latest check, if it failed.
    pub failure: Option<Check>,
    pub attempts: Vec<Attempt>,
    /// What was undone since an agent last worked, and why.
    pub notes: Vec<String>,
}

/// A short account of a round.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attempt {
    pub round: u32,
    pub result: String,
    /// `None` outside a git repository.
    pub changed: Option<Vec<String>>,
    pub said: String,
    pub cost_usd: Option<f64>,
    pub elapsed_ms: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RoundOutcome {
    /// For the policy.
    pub report: RoundReport,
    pub reply: Reply,
    /// `None` if the agent left nothing to judge.
    pub judgement: Option<Judgement>,
    /// Where HEAD stood afterwards, and how many files the agent changed.
    pub head: Option<Head>,
    pub files_changed: Option<u32>,
    pub attempt: Attempt,
    /// For the next round.
    pub memory: Memory,
}

/// What a round runs on. None of it travels.
pub struct Stage<'a> {
    pub site: &'a mut Site,
    pub caller: Caller<'a>,
    pub interrupt: &'a Interrupt,
    pub account: &'a Account,
    /// The folder for the checks' logs.
    pub logs: &'a Path,
}

pub enum Progress<'a> {
    Phase(Phase),
    Agent(Activity<'a>),
}

pub fn play(
    input: &RoundInput,
    stage: Stage<'_>,
    observe: &mut dyn FnMut(Progress<'_>),
) -> Result<RoundOutcome> {
    let round = input.allowance.round;
    observe(Progress::Phase(Phase::Agent));
    let reply = call_agent(input, &stage, &mut |activity| observe(Progress::Agent(activity)))?;
    let refused = reply.refusal.as_ref().filter(|refusal| refusal.signal != Signal::Context);
    let label =
        if refused.is_some() { format!("round-{round}-refused") } else { format!("round-{round}") };

    let tamperings = stage.site.tamperings(&input.standard.frozen)?;
    let as_left = stage.site.undo(&tamperings, &format!("{label}-undone"), Some(round))?;
    let snapshot = stage.site.checkpoint(&label, Some(round))?;
    let changed = as_left.as_ref().or(snapshot.as_ref()).map(|snapshot| &snapshot.changed);

    // A failed agent's work is still judged, unless there is none or the check could not tell.
    let can_tell = input.memory.failure.is_some() && changed.is_none_or(|it| !it.is_empty());
    let unjudged = match (&reply.step.ending, refused) {
        (Ending::Stopped(StopReason::Interrupted), _) => Some(RoundResult::Interrupted),
        (Ending::FailedToSpawn(_), _) => Some(RoundResult::AgentMissing),
        (_, Some(refusal)) => Some(RoundResult::Refused(refusal.clone())),
        _ if input.standard.bounded(Duration::MAX).is_zero() => Some(RoundResult::AgentFault),
        _ if reply.fault.is_some() && !can_tell && tamperings.is_empty() => {
            Some(RoundResult::AgentFault)
        }
        _ => None,
    };
    let (result, judgement) = match unjudged {
        Some(result) => (result, None),
        None => {
            let judgement = judge(input, stage, &label, &tamperings, observe)?;
            (result_of(&judgement), Some(judgement))
        }
    };

    let shown = |paths: &Vec<std::path::PathBuf>| {
        paths.iter().take(MOST_FILES_RECALLED).map(|path| path.display().to_string()).collect()
    };
    let steps = judgement.iter().flat_map(|it| &it.steps).chain([&reply.step]);
    let attempt = Attempt {
        round,
        result: describe(&reply, judgement.as_ref()),
        changed: changed.map(shown),
        said: if reply.fault.is_none() {
            text::one_line(&text::tail(&reply.text, 400), 400)
        } else {
            String::new()
        },
        cost_usd: reply.usage.cost_usd,
        elapsed_ms: steps.map(|step| step.elapsed_ms).sum(),
    };
    let mut memory = input.memory.clone();
    memory.absorb(&attempt, refused.is_some(), &tamperings, judgement.as_ref());
    let overflowed =
        reply.refusal.as_ref().is_some_and(|refusal| refusal.signal == Signal::Context);
    Ok(RoundOutcome {
        report: RoundReport {
            account: input.allowance.account.clone(),
            cost: reply.cost,
            overflowed,
            result,
        },
        files_changed: changed.map(|changed| changed.len() as u32),
        head: snapshot.map(|snapshot| snapshot.head),
        reply,
        judgement,
        attempt,
        memory,
    })
}

fn call_agent(
    input: &RoundInput,
    stage: &Stage<'_>,
    observe: &mut dyn FnMut(Activity<'_>),
) -> Result<Reply> {
    let settings = &input.settings;
    let agent = Agent {
        runtime: settings.runtime()?,
        model: settings.model.clone(),
        effort: None,
        options: settings.agent_options(),
        account: stage.account.clone(),
    };
    let task = Task {
        prompt: prompt::for_round(input),
        directory: stage.site.root.clone(),
        budget_usd: input.allowance.budget_usd,
        timeout: input.standard.bounded(settings.agent_timeout),
        idle_timeout: settings.idle_timeout,
        role: loopwarden_agents::Role::Worker,
        schema: None,
    };
    Ok(stage.caller.call(&agent, &task, observe))
}

fn judge(
    input: &RoundInput,
    stage: Stage<'_>,
    label: &str,
    tamperings: &[Tampering],
    observe: &mut dyn FnMut(Progress<'_>),
) -> Result<Judgement> {
    if !tamperings.is_empty() {
        let verdict = Verdict::Tampered(tamperings.to_vec());
        return Ok(Judgement { verdict, checks: Vec::new(), steps: Vec::new() });
    }
    stage.interrupt.sleep(Duration::from_millis(input.settings.delay_ms));
    let round = input.allowance.round;
    let mut gate = Gate {
        site: stage.site,
        standard: &input.standard,
        supervisor: stage.caller.supervisor,
        logs: stage.logs.join(format!("iter-{round}")),
        label,
        round: Some(round),
        on_phase: &mut |phase| observe(Progress::Phase(phase)),
    };
    gate.judge(if input.allowance.test_edit_strikes == 0 {
        OnTestEdits::Restore
    } else {
        OnTestEdits::Keep
    })
}

fn result_of(judgement: &Judgement) -> RoundResult {
    match judgement.verdict {
        Verdict::Green => RoundResult::Green,
        Verdict::Red | Verdict::Tampered(_) => RoundResult::Red(judgement.fingerprint()),
        Verdict::TestsEdited { .. } => RoundResult::TestsEdited(judgement.fingerprint()),
        Verdict::Environment => RoundResult::Environment,
        Verdict::Interrupted => RoundResult::Interrupted,
    }
}

/// A round's result in a line, for people and for later agents.
fn describe(reply: &Reply, judgement: Option<&Judgement>) -> String {
    let fault = reply.fault.as_ref().map(|fault| format!("the agent failed ({fault})"));
    let verdict = judgement.map(|judgement| match (&judgement.verdict, judgement.checks.last()) {
        (Verdict::Green, _) => "green".to_owned(),
        (Verdict::Interrupted, _) | (Verdict::Red | Verdict::Environment, None) => {
            "interrupted".to_owned()
        }
        (Verdict::Tampered(files), _) => {
            format!("touched frozen files, which were put back: {}", list(files))
        }
        (Verdict::TestsEdited { paths, restored, .. }, _) => format!(
            "green only with its edits to {}{}",
            list(paths.iter().map(|path| path.display())),
            if *restored { ", which were undone" } else { "" }
        ),
        (_, Some(check)) => match check.headline() {
            Some(headline) => format!("red ({}): {headline}", check.step.ending),
            None => format!("red ({})", check.step.ending),
        },
    });
    fault.into_iter().chain(verdict).collect::<Vec<_>>().join(", then ")
}

impl Memory {
    fn absorb(
        &mut self,
        attempt: &Attempt,
        refused: bool,
        tamperings: &[Tampering],
        judgement: Option<&Judgement>,
    ) {
        if !refused {
            self.attempts.push(attempt.clone());
        }
        match judgement {
            Some(judgement) => {
                self.notes.clear();
                self.learn(judgement);
            }
            None if !tamperings.is_empty() => self.note_tampering(tamperings),
            None => {}
        }
    }

    /// Takes in what the gate found.
    pub(crate) fn learn(&mut self, judgement: &Judgement) {
        match &judgement.verdict {
            Verdict::Interrupted => {}
            Verdict::Green => self.failure = None,
            Verdict::Tampered(files) => self.note_tampering(files),
            verdict => {
                // The next prompt needs the excerpts; the captures would only weigh on every save.
                self.failure = judgement.checks.last().cloned().map(|mut check| {
                    (check.stdout.capture, check.stderr.capture) = Default::default();
                    check
                });
                if let Verdict::TestsEdited { paths, restored, .. } = verdict {
                    self.notes.push(format!(
                        "the check passed only because of edits to {}. With the originals it fails as \
                         shown below{}. Make the original tests pass by fixing the code. If a green \
                         depends on test edits again, the loop stops and a person is called.",
                        list(paths.iter().map(|path| path.display())),
                        if *restored { ", so they have been put back" } else { "" }
                    ));
                }
            }
        }
    }

    fn note_tampering(&mut self, files: &[Tampering]) {
        self.notes.push(format!(
            "the last round failed because it touched frozen files: {}. They have been put back. \
             Reach the goal without touching them.",
            list(files)
        ));
    }
}

impl Attempt {
    /// The result, with what it took.
    pub fn line(&self) -> String {
        let files = self.changed.as_ref().map(|changed| match changed.len() {
            MOST_FILES_RECALLED => format!("{MOST_FILES_RECALLED} or more files changed"),
            number => format!("{} changed", text::count(number, "file")),
        });
        let time = loopwarden_core::duration::format(Duration::from_millis(self.elapsed_ms));
        let cost = self.cost_usd.map(loopwarden_core::usage::dollars);
        let figures: Vec<_> = [files, Some(time), cost].into_iter().flatten().collect();
        format!("{} [{}]", self.result, figures.join(", "))
    }
}
