//! A task as the user wrote it, and what makes a set of tasks one that can be carried out.

use std::collections::HashSet;

use loopwarden_core::text;
use schemars::JsonSchema;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};

const MOST_TASKS: usize = 2000;
const LONGEST_NAME: usize = 64;
pub(crate) const LONGEST_PROMPT: usize = 100_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Task {
    #[serde(deserialize_with = "name")]
    pub id: String,
    /// What is to be done.
    pub prompt: String,
    /// A shell command, run in the task's worktree, that passes once it is done.
    pub verify: String,
    /// The tasks that must be merged first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    /// The task in a line. By default the first of its prompt.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    /// For a headless worker: another runtime than the mission's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub runtime: Option<String>,
    /// Another model than the mission's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// Globs that it may not change, besides the mission's.
    #[serde(skip)]
    pub protect: Vec<String>,
    /// The files whose edits a person has accepted.
    #[serde(skip)]
    pub accepted_edits: Vec<String>,
    /// Fewer launches than the mission gives.
    #[serde(skip)]
    pub max_attempts: Option<u32>,
    /// Whether it does what a reviewer asks, which may be to change tests.
    #[serde(skip)]
    pub is_reviewers: bool,
    /// Whether its agent may find that there is nothing to do.
    #[serde(skip)]
    pub is_optional: bool,
}

impl Task {
    /// Whether it is to mend CI. No other has files of its own to keep.
    pub(crate) fn is_repair(&self) -> bool {
        !self.protect.is_empty()
    }

    pub fn title(&self) -> String {
        let first = || self.prompt.trim().lines().next().unwrap_or_default();
        text::one_line(self.title.as_deref().unwrap_or_else(first), 300)
    }
}

/// Says what is wrong with a set of tasks, each of which must be able to start some day. The
/// error has the place of the task at fault.
pub fn check_tasks(tasks: &[&Task]) -> Result<(), (usize, String)> {
    if tasks.len() > MOST_TASKS {
        return Err((MOST_TASKS, format!("there may be at most {MOST_TASKS} tasks; split them")));
    }
    // Ids name folders, and some file systems ignore case.
    let mut folded = HashSet::new();
    let ids: HashSet<&String> = tasks.iter().map(|task| &task.id).collect();
    for (at, Task { id, prompt, verify, after, .. }) in tasks.iter().enumerate() {
        check_name(id).map_err(|fault| (at, fault))?;
        let fault = match after.iter().find(|other| !ids.contains(other)) {
            _ if !folded.insert(id.to_lowercase()) => {
                "is there twice; give each task its own id".into()
            }
            _ if prompt.trim().is_empty() => "has an empty prompt; say what is to be done".into(),
            _ if prompt.len() > LONGEST_PROMPT => {
                format!(
                    "has a prompt of over {LONGEST_PROMPT} bytes; commit the text and name its file"
                )
            }
            _ if verify.trim().is_empty() => {
                "has an empty `verify`; give a command that fails until the task is done".into()
            }
            Some(other) => format!("comes after {other:?}, which is not a task; correct `after`"),
            None => continue,
        };
        return Err((at, format!("task {id:?} {fault}")));
    }
    let (mut waiting, mut startable) = (tasks.to_vec(), HashSet::new());
    loop {
        let before = waiting.len();
        waiting.retain(|task| {
            !(task.after.iter().all(|it| startable.contains(it)) && startable.insert(&task.id))
        });
        if waiting.is_empty() {
            return Ok(());
        } else if waiting.len() == before {
            let ids = text::list(waiting.iter().map(|task| &task.id));
            let at = tasks.iter().position(|it| it.id == waiting[0].id).unwrap_or_default();
            return Err((
                at,
                format!("these tasks wait on a cycle: {ids}; remove an entry of `after`"),
            ));
        }
    }
}

/// A name goes into branch names, paths and shell commands as it is.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    let suits_git = !name.contains("..") && !name.ends_with('.') && !name.ends_with(".lock");
    let starts_well = name.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && name.chars().all(is_plain) && suits_git && name.len() <= LONGEST_NAME {
        return Ok(());
    }
    Err(format!(
        "{:?} cannot be part of a branch's name; use up to {LONGEST_NAME} letters, digits, - and _, \
         starting with a letter or digit",
        text::head(name, 80)
    ))
}

pub(crate) fn name<'de, D: Deserializer<'de>>(source: D) -> Result<String, D::Error> {
    let name = String::deserialize(source)?;
    check_name(&name).map(|()| name).map_err(D::Error::custom)
}
