//! What a loop tells whoever is watching.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug)]
pub enum Event {
    /// The bundle is accepted and the work tree is ours.
    Started,
    Note(String),
    Warning(String),
    RoundStarted {
        round: u32,
        of: u32,
        agent: String,
    },
    Phase(Phase),
    /// The tool that the agent is using, if any.
    Tool(Option<String>),
    /// The loop's spend so far, the current round included.
    Spent(f64),
    RoundEnded {
        round: u32,
        green: bool,
        line: String,
    },
    Waiting {
        until: Timestamp,
        why: String,
    },
    /// A round is over, and the user asked to confirm the next. The loop goes on when this returns.
    Confirm,
    /// A loop or a batch is over. People are told next.
    Ended(Box<crate::Summary>),
    /// The `AGENT_LOOP_DONE` line, which is due before the slower notifications.
    Done(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Setup,
    Agent,
    Verify,
    FinalVerify,
    OriginalTests,
    VerifySkill,
    Review,
    Paused,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Phase::Setup => "setup",
            Phase::Agent => "agent",
            Phase::Verify => "verify",
            Phase::FinalVerify => "final verify",
            Phase::VerifySkill => "verify skill",
            Phase::Review => "review",
            Phase::Paused => "paused",
            Phase::OriginalTests => "verify with the original tests",
        })
    }
}
