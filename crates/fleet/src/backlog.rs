//! What a mission needs to know when its tasks are somebody's list, and its branch is for review.
//!
//! Each task then lands as one commit, a judge reads every one, and worktrees get the user's ignored files.

use std::fmt;

use crate::Task;

/// The last line of each task's commit starts so.
pub const TRAILER: &str = "Loopwarden-Task:";

pub trait Backlog: fmt::Debug + Send + Sync {
    /// The list's path from the top of the repository, if it is a file there.
    fn path(&self) -> Option<&str>;
    /// The list with `task` marked as done, if it holds that task.
    fn ticked(&self, list: &[u8], task: &Task) -> Option<Vec<u8>>;
    /// Whether `task`'s agent may change the list's file so, as where the list is part of a README.
    fn allows_edit(&self, before: &[u8], after: &[u8], task: &Task) -> bool;
    /// Whether a task answers CI or a review, and so is none of the list's.
    fn is_follow_up(&self, id: &str) -> bool;
    fn commit_message(&self, task: &Task) -> String;
    /// The command that goes on from where this run ends.
    fn rerun(&self) -> String;
    /// The variables that no agent and no check may see, whatever the sandbox allows.
    fn withheld(&self) -> &[&str];
}

pub(crate) fn trailer(mission: &str, task: &str) -> String {
    format!("{TRAILER} {mission}/{task}")
}
