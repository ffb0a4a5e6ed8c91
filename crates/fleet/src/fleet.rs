//! The parts of a running fleet that its slots work with.

use loopwarden_core::classify::Classifier;
use loopwarden_runner::SharedHost;

use crate::Mission;
use crate::agents::Agents;
use crate::branch::Branch;
use crate::event_log::EventLog;
use crate::history::History;
use crate::judge::Judge;
use crate::merge_queue::MergeQueue;
use crate::screen::Rules;
use crate::shutdown::Shutdown;
use crate::spend::Spend;
use crate::task_states::SharedTasks;
use crate::worktree::Worktrees;

/// Each part holds only the others that it uses, and none of them sees this.
pub(crate) struct Fleet<'a> {
    pub mission: &'a Mission,
    pub agents: &'a Agents,
    pub rules: Rules,
    pub classifier: &'a Classifier,
    pub host: &'a SharedHost<'a>,

    pub history: &'a History,
    pub events: EventLog<'a>,
    pub shutdown: &'a Shutdown,
    pub tasks: &'a SharedTasks<'a>,
    pub spend: &'a Spend<'a>,
    pub branch: &'a Branch<'a>,
    pub worktrees: &'a Worktrees<'a>,
    pub merge_queue: MergeQueue<'a>,
    pub judge: Option<Judge<'a>>,
    pub is_starting: &'a (dyn Fn() -> bool + Sync),
}
