//! One round: a fresh agent, the gate, and the review.
//!
//! [`play`] takes a serialisable input to a serialisable outcome and needs no history of the loop,
//! so a round can run on any machine that has the work tree.

mod judging;
mod memory;
mod probes;
mod turn;

use std::path::Path;

use loopwarden_agents::Account;
use loopwarden_core::loop_policy::{Allowance, RoundReport, RoundResult};
use loopwarden_core::refusal::Signal;
use loopwarden_git::{Head, TreeId};
use serde::{Deserialize, Serialize};

pub use judging::{missing_deliverables, result_of_review};
pub use memory::{Attempt, Memory};
pub use probes::Probe;
pub use turn::Turn;

use crate::Result;
use crate::bundle::{Bundle, Settings};
use crate::desk::Desk;
use crate::gate::{Site, Standard};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RoundInput {
    pub bundle: Bundle,
    pub standard: Standard,
    /// The work tree before any agent touched it. The judge sees all that differs from this.
    pub base: Option<TreeId>,
    /// The round's number, what it may spend, who works, and the test-edit strikes so far.
    pub allowance: Allowance,
    pub memory: Memory,
    /// Sections for the prompt that can change from round to round, such as a person's hints.
    pub news: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RoundOutcome {
    /// For the policy.
    pub report: RoundReport,
    /// One, or two in a round of probes.
    pub turns: Vec<Turn>,
    /// Where HEAD stood afterwards.
    pub head: Option<Head>,
    /// For the next round.
    pub memory: Memory,
}

/// What a round runs on. None of it travels.
pub struct Stage<'a> {
    pub site: &'a mut Site,
    pub desk: Desk<'a>,
    /// The worker's account.
    pub account: &'a Account,
    /// The folder for the checks' logs.
    pub logs: &'a Path,
}

impl RoundInput {
    pub fn settings(&self) -> &Settings {
        &self.bundle.settings
    }
}

impl RoundOutcome {
    /// The turn whose work is in the tree, or else the last.
    pub fn deciding_turn(&self) -> &Turn {
        let kept = self.turns.iter().find(|turn| turn.is_kept());
        kept.unwrap_or(&self.turns[self.turns.len() - 1])
    }
}

pub fn play(input: &RoundInput, mut stage: Stage<'_>) -> Result<RoundOutcome> {
    let (turns, result) = match input.allowance.approach.probe && stage.site.snapshots.is_some() {
        true => probes::play(input, &mut stage)?,
        false => {
            let turn = Turn::take(input, &mut stage, None)?;
            let result = turn.result.clone();
            (vec![turn], result)
        }
    };
    let mut memory = input.memory.clone();
    for turn in &turns {
        if !matches!(turn.result, RoundResult::Refused(_)) {
            memory.attempts.push(turn.attempt.clone());
        }
        if turn.is_kept() {
            memory.absorb(turn);
        }
    }
    let report = RoundReport::new(input.allowance.account.clone(), stage.desk.cost(), result);
    let mut outcome = RoundOutcome { report, turns, head: None, memory };
    let turn = outcome.deciding_turn();
    let worker = &turn.worker().reply;
    let has_changes = outcome
        .memory
        .attempts
        .iter()
        .any(|it| it.changed.as_ref().is_some_and(|it| !it.is_empty()));
    let has_output =
        outcome.memory.failure.as_ref().is_some_and(|check| check.headline().is_some());
    (outcome.head, outcome.report) = (
        turn.head.clone(),
        RoundReport {
            overflowed: worker
                .refusal
                .as_ref()
                .is_some_and(|refusal| refusal.signal == Signal::Context),
            hung: worker.hung(),
            worked: turn.files_changed > Some(0) || !turn.worker().tools.is_empty(),
            has_lead: has_changes && has_output && matches!(turn.result, RoundResult::Red(_)),
            ..outcome.report.clone()
        },
    );
    Ok(outcome)
}
