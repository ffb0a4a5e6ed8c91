//! Decides what to do for a fleet's task when its agent stops working.
//!
//! The supervisor reports why the agent [`Pause`]d and the [`WorkState`] then;
//! [`Recovery::next`] answers with an [`Action`]. [`Recovery::start`] paces and bounds launches.

#[cfg(test)]
mod tests;

use std::fmt;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::accounts::{AccountStatus, Parking};
use crate::duration::after;
use crate::refusal::{Refusal, Signal};
use crate::refusal_policy::{GiveUp, Next, Patience, Streak};

/// Cooldowns stop doubling here, unless the first is already longer.
const LONGEST_COOLDOWN: Duration = Duration::from_secs(30 * 60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub cooldown: Duration,
    pub max_attempts: u32,
    pub max_nudges: u32,
    pub max_review_cycles: u32,
    pub max_wait: Duration,
    /// Each call is a fresh agent that ends by itself, so there is nobody to nudge.
    pub is_headless: bool,
}

/// Why an agent is not working.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Pause {
    /// It answered and waits for the next message.
    TurnEnded,
    /// It showed no progress for too long.
    Stalled,
    /// It shows a question that only a person may answer.
    Asking,
    /// Nobody answered within the longest wait.
    Unanswered,
    /// It did not take our message.
    TakesNoInput,
    Dead,
    /// `served` says that the provider did some work before it refused.
    Refused {
        refusal: Refusal,
        account: String,
        served: bool,
    },
}

/// What stands between the work and the mission's branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkState {
    Red,
    /// Green, but in conflict with work that was merged since the last look.
    Conflicting,
    /// Green only with edits to existing tests.
    TestsEdited,
    /// Green, and a new review found a blocker.
    Blocked,
    /// The check or the judge could not do its job.
    Unjudged(Setback),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Tell the running agent what is wrong.
    Nudge,
    /// Alert a person and leave the agent as it is.
    CallPerson,
    /// Stop the agent and go to [`Recovery::start`]. A `fresh` one gets a new conversation.
    Relaunch {
        fresh: bool,
    },
    GiveUp(Setback),
}

/// Why a task is out of the running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setback {
    OutOfAttempts,
    TestEdits,
    Review,
    ContextOverflow,
    /// Round after round has changed nothing.
    Stagnant,
    /// It has spent all that one task may.
    OverShare,
    /// Merged, and its check no longer passes on the branch.
    Broken,
    /// A person has undone its commit on the branch.
    Reverted,
    /// By `fleet skip`.
    Skipped,
    LongWait,
    ProviderDown,
    Login,
    Unanswered,
    Environment,
    NoReview,
    /// Our own work on it failed: git, the disk, `setup`, or starting the agent.
    Fault,
}

impl Setback {
    /// Whether the cause lies outside the task, so that a rerun takes it up again unasked.
    pub fn is_parked(self) -> bool {
        use Setback::*;
        !matches!(
            self,
            OutOfAttempts
                | TestEdits
                | Review
                | ContextOverflow
                | Stagnant
                | Broken
                | Reverted
                | Skipped
        )
    }
}

impl fmt::Display for Setback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Setback::OutOfAttempts => "out of attempts",
            Setback::TestEdits => "it comes with edits to existing tests (see allow_test_edits)",
            Setback::ContextOverflow => "the task overflows a fresh conversation; split it",
            Setback::Stagnant => "two rounds in a row changed nothing",
            Setback::OverShare => "it has spent half of the budget, which is all that one task may",
            Setback::Broken => "merged, but its check fails on the finished branch",
            Setback::Reverted => "its commit was reverted on the branch",
            Setback::Skipped => "skipped on request",
            Setback::LongWait => "every account is limited for longer than max_wait",
            Setback::ProviderDown => "the provider kept refusing",
            Setback::Login => "no account can sign in or pay",
            Setback::Unanswered => "nobody answered its question within max_wait",
            Setback::Environment => "the check cannot run",
            Setback::Review => "still blocked after max_review_cycles reviews",
            Setback::NoReview => "green, but it could not be reviewed",
            Setback::Fault => "could not be run",
        })
    }
}

/// The answer to "may an agent start now?"
#[derive(Debug, PartialEq, Eq)]
pub enum Start {
    /// On this account. The attempt has been counted.
    Launch(String),
    CoolDown(Timestamp),
    AwaitReset(Timestamp),
    GiveUp(Setback),
}

/// The kinds of line in a fleet's log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Note,
    Warning,
    Launched,
    Answered,
    Asking,
    /// A merge waits for something that only a person can do.
    Blocked,
    Stalled,
    Died,
    Refused,
    Waiting,
    Nudged,
    Reviewed,
    Conflict,
    Merged,
    GaveUp,
}

/// One task's memory of its troubles. It is saved, so a crash forgets no attempt or cooldown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Recovery {
    pub attempts: u32,
    /// In the current launch.
    pub nudges: u32,
    pub test_edit_strikes: u32,
    blocked_reviews: u32,
    pub not_before: Option<Timestamp>,
    overflowed: bool,
    refusals: Streak,
}

impl Recovery {
    pub fn start(&mut self, accounts: &[AccountStatus], limits: &Limits, now: Timestamp) -> Start {
        if self.attempts >= limits.max_attempts {
            return Start::GiveUp(Setback::OutOfAttempts);
        }
        if let Some(until) = self.not_before.filter(|until| *until > now) {
            return Start::CoolDown(until);
        }
        match self.refusals.choose(accounts, &limits.patience(), now) {
            Next::Use(account) => {
                (self.attempts, self.nudges, self.not_before) = (self.attempts + 1, 0, None);
                Start::Launch(account)
            }
            Next::Wait { until, .. } => Start::AwaitReset(until),
            Next::GiveUp(cause) => Start::GiveUp(cause.into()),
        }
    }

    /// How long to take an account out of use for this refusal, if at all.
    pub fn parking(&self, refusal: &Refusal, limits: &Limits, now: Timestamp) -> Option<Parking> {
        self.refusals.parking(refusal, &limits.patience(), now)
    }

    pub fn next(
        &mut self,
        pause: &Pause,
        work: WorkState,
        accounts: &[AccountStatus],
        limits: &Limits,
        now: Timestamp,
    ) -> Action {
        if matches!(pause, Pause::TurnEnded | Pause::Refused { served: true, .. }) {
            (self.refusals, self.overflowed) = Default::default();
        }
        self.test_edit_strikes += u32::from(work == WorkState::TestsEdited);
        self.blocked_reviews += u32::from(work == WorkState::Blocked);
        match (pause, work) {
            (_, WorkState::TestsEdited) if self.test_edit_strikes > 1 => {
                Action::GiveUp(Setback::TestEdits)
            }
            (_, WorkState::Blocked) if self.blocked_reviews >= limits.max_review_cycles => {
                Action::GiveUp(Setback::Review)
            }
            (_, WorkState::Unjudged(setback)) => self.park(setback),
            (Pause::Refused { refusal, account, .. }, _) => {
                self.refused(refusal, account, accounts, limits, now)
            }
            (Pause::Asking, _) => Action::CallPerson,
            (Pause::Unanswered, _) => self.park(Setback::Unanswered),
            (Pause::Dead | Pause::TakesNoInput, _) => self.relaunch(false, limits, now),
            (Pause::Stalled, _) if limits.is_headless => self.relaunch(true, limits, now),
            // Each of these takes another task's merge, so they are bounded without being counted.
            (_, WorkState::Conflicting) if limits.is_headless => {
                self.refund();
                Action::Relaunch { fresh: true }
            }
            _ if limits.is_headless => Action::Relaunch { fresh: true },
            (_, WorkState::Conflicting) => Action::Nudge,
            _ if self.nudges < limits.max_nudges => {
                self.nudges += 1;
                Action::Nudge
            }
            // An agent that answers and still fails is stuck in its own reasoning.
            _ => self.relaunch(*pause == Pause::TurnEnded, limits, now),
        }
    }

    /// Gives back the attempt of a launch that ended through no fault of the agent's.
    pub fn refund(&mut self) {
        self.attempts = self.attempts.saturating_sub(1);
    }

    /// Forgets what the provider did, for a rerun. Attempts and the cooldown stand.
    pub fn unpark(&mut self) {
        let Recovery { attempts, test_edit_strikes, blocked_reviews, not_before, .. } = *self;
        *self = Recovery {
            attempts,
            test_edit_strikes,
            blocked_reviews,
            not_before,
            ..Recovery::default()
        };
    }

    fn park(&mut self, setback: Setback) -> Action {
        self.refund();
        Action::GiveUp(setback)
    }

    fn relaunch(&mut self, fresh: bool, limits: &Limits, now: Timestamp) -> Action {
        self.not_before = Some(after(now, limits.doubled(self.attempts.saturating_sub(1))));
        Action::Relaunch { fresh }
    }

    fn refused(
        &mut self,
        refusal: &Refusal,
        account: &str,
        accounts: &[AccountStatus],
        limits: &Limits,
        now: Timestamp,
    ) -> Action {
        match refusal.signal {
            Signal::Context if self.overflowed => return Action::GiveUp(Setback::ContextOverflow),
            Signal::Context => {
                self.overflowed = true;
                return self.relaunch(true, limits, now);
            }
            _ => match self.refusals.absorb(refusal, account, accounts, &limits.patience(), now) {
                Some(Next::GiveUp(cause)) => return self.park(cause.into()),
                Some(Next::Wait { until, .. }) => self.not_before = Some(until),
                _ => {}
            },
        }
        self.refund();
        Action::Relaunch { fresh: false }
    }
}

impl From<GiveUp> for Setback {
    fn from(cause: GiveUp) -> Setback {
        match cause {
            GiveUp::Limited { .. } => Setback::LongWait,
            GiveUp::Refused(signal) if signal.needs_a_person() => Setback::Login,
            GiveUp::Refused(_) => Setback::ProviderDown,
        }
    }
}

impl Limits {
    fn patience(&self) -> Patience {
        let usual = Patience::new(self.max_wait, None);
        if self.is_headless {
            usual
        } else {
            Patience { first_pause: self.cooldown, in_terminal: true, ..usual }
        }
    }

    fn doubled(&self, times: u32) -> Duration {
        let doubled = self.cooldown.saturating_mul(1 << times.min(20));
        doubled.min(LONGEST_COOLDOWN.max(self.cooldown))
    }
}
