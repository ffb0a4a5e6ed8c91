//! Keeps out of a backlog's commits what must not be published, and what would falsify its list.

use std::path::Path;

use loopwarden_core::text::list;
use loopwarden_gate::TestLosses;
use loopwarden_git::{Change, TreeId};
use loopwarden_process::secrets;
use loopwarden_workspace::Frozen;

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
        &mut self,
        task: &Task,
        changes: &[Change],
        commit: &str,
        tip: &str,
    ) -> Result<Option<(String, &'static str)>> {
        if changes.is_empty() {
            return Ok(Some(("nothing has changed".into(), "")));
        }
        if task.is_repair() {
            let (spec, (from, to)) =
                (self.gate_spec(task, Frozen::default(), None), self.span_of(commit, tip)?);
            let files = list(
                spec.changed_rules(&self.workspace, (&from, &to))?.iter().map(|it| it.display()),
            );
            if !files.is_empty() {
                let finding = format!(
                    "it changes scripts, settings, skips or suppressions that CI may go by, in {files}"
                );
                return Ok(Some((finding, "Put those back as they were, and mend the code.")));
            }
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
            if repository.search(tip, &regex::escape(value))?.is_empty() {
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

    /// The files between which the work in `commit` lies, if the branch stands at `tip`.
    pub fn span_of(&mut self, commit: &str, tip: &str) -> Result<(TreeId, TreeId)> {
        let base = self.repository.fork_point(tip).unwrap_or(tip.to_owned());
        Ok((self.files_at(&base)?, self.files_at(commit)?))
    }

    /// What the work in `commit` takes out of tests. With `since`, only those count that came after that commit.
    pub fn test_losses(
        &mut self,
        task: &Task,
        commit: &str,
        tip: &str,
        since: Option<&str>,
    ) -> Result<Vec<TestLosses>> {
        let (spec, (from, to)) =
            (self.gate_spec(task, Frozen::default(), None), self.span_of(commit, tip)?);
        let since = since.map(|it| self.files_at(it)).transpose()?;
        Ok(spec.test_losses(&self.workspace, (&from, &to), since.as_ref())?)
    }

    /// The files of tests, their runner or the rules that the work in `commit` changes, and that nobody has let it.
    pub fn test_edits(&mut self, task: &Task, commit: &str, tip: &str) -> Result<Vec<String>> {
        let (spec, (from, to)) =
            (self.gate_spec(task, Frozen::default(), None), self.span_of(commit, tip)?);
        let is_allowed = spec.allowed_edits.matcher();
        let changes = spec.test_changes(&self.workspace, &from, &to)?.into_iter();
        let edits =
            changes.filter(|it| it.before.is_some() || !spec.is_test(&self.workspace, &it.path));
        let edits = edits.filter(|it| !is_allowed(&it.path));
        Ok(edits.map(|it| it.path.display().to_string()).collect())
    }
}
