//! Keeps out of a backlog's commits what must not be published, and what would falsify its list.

use std::path::Path;

use loopwarden_core::text::list;
use loopwarden_git::Change;
use loopwarden_process::secrets;
use serde_json::Value;

use super::Worktree;
use crate::task_states::WorktreeState;
use crate::{Result, Task};

/// A shorter one, such as a local database's password, may be an ordinary word.
const SHORTEST_SECRET: usize = 16;

impl Worktree<'_> {
    /// Undoes an agent's edits to the list's file, unless they leave its tasks alone. Says whether it did.
    pub fn put_list_back(&mut self, task: &Task, stored: &WorktreeState) -> Result<bool> {
        let Some((backlog, base)) = self.mission.backlog.as_ref().zip(stored.originals.as_ref())
        else {
            return Ok(false);
        };
        let Some(path) = backlog.path() else { return Ok(false) };
        let now = self.snapshot()?;
        let mut changes = self.workspace.changes(&base.tree, &now)?;
        changes.retain(|it| it.path == Path::new(path));
        let Some(change) = changes.first() else { return Ok(false) };
        if let Some((before, after)) = change.before.as_ref().zip(change.after.as_ref()) {
            let objects = &self.workspace.storage.objects;
            if backlog.allows_edit(&objects.contents(before)?, &objects.contents(after)?, task) {
                return Ok(false);
            }
        }
        self.workspace.revert(&changes, "list-edited", None)?;
        self.snapshot().map(|_| true)
    }

    /// Why `commit`, which makes `changes`, cannot land on `tip`, and what its agent is to do.
    pub fn fault_in(
        &self,
        task: &Task,
        changes: &[Change],
        commit: &str,
        tip: &str,
    ) -> Result<Option<(String, &'static str)>> {
        if changes.is_empty() {
            return Ok(Some(("nothing has changed".into(), "")));
        }
        // Only a repair of CI has files of its own to keep.
        let is_rewired =
            |it: &&Change| !task.protect.is_empty() && self.changes_a_script(it, tip, commit);
        if let Some(manifest) = changes.iter().find(is_rewired) {
            let finding =
                format!("it changes a script of {}, which CI may run", manifest.path.display());
            return Ok(Some((finding, "Put the scripts back as they were, and mend the code.")));
        }
        let is_users = |it: &&Change| {
            it.before.is_none() && self.dependencies.is_some_and(|all| all.users.has(&it.path))
        };
        let users = list(changes.iter().filter(is_users).map(|it| it.path.display()));
        if !users.is_empty() {
            let remedy =
                "Have .gitignore ignore them again, and take them out with `git rm -r --cached`.";
            return Ok(Some((
                format!("it would commit files that the project ignores: {users}"),
                remedy,
            )));
        }
        let (repository, redactor) = (&self.repository, secrets::redactor());
        let mut values = redactor
            .values()
            .iter()
            .filter(|it| it.len() >= SHORTEST_SECRET && !it.contains('\n'))
            .peekable();
        if values.peek().is_none() {
            return Ok(None);
        }
        let patch =
            repository.raw_patch(&repository.tree_at(tip)?, &repository.tree_at(commit)?)?;
        for value in values.filter(|it| memchr::memmem::find(&patch, it.as_bytes()).is_some()) {
            if repository.search(tip, &regex::escape(value), &["."])?.is_empty() {
                let remedy =
                    "Replace the value with a placeholder, or read it from the environment.";
                return Ok(Some((
                    "it would commit a secret from the environment or a .env file".into(),
                    remedy,
                )));
            }
        }
        Ok(None)
    }

    /// Whether `change` is of a `package.json`, one of whose scripts is not as it was.
    fn changes_a_script(&self, change: &Change, before: &str, after: &str) -> bool {
        let scripts = |commit| {
            let text = self.repository.file_at(commit, change.path.to_str()?)?;
            serde_json::from_slice::<Value>(&text).ok()?["scripts"].as_object().cloned()
        };
        change.path.ends_with("package.json") && {
            let now = scripts(after).unwrap_or_default();
            scripts(before).iter().flatten().any(|(name, it)| now.get(name) != Some(it))
        }
    }
}
