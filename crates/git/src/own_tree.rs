//! A work tree and a branch of a loop's own.

use std::ffi::OsStr;
use std::path::Path;

use crate::repository::line;
use crate::{GitError, Repository, TreeId};

impl Repository {
    /// Checks `branch` out in a new work tree at `directory`, making it from HEAD if need be.
    pub fn add_work_tree(&self, directory: &Path, branch: &str) -> Result<(), GitError> {
        // --force takes over the record of a work tree whose folder was deleted by hand.
        let add = self.git("worktree").args(["add", "--quiet", "--force"]);
        match self.resolve(&format!("refs/heads/{branch}")) {
            Some(_) => add.args([directory.as_os_str(), OsStr::new(branch)]),
            None => add.args(["-b", branch]).args([directory.as_os_str(), OsStr::new("HEAD")]),
        }
        .output()
        .map(drop)
    }

    /// Checks `commit` out in a throwaway repository that borrows this one's objects. The snapshot
    /// `files` is laid over it, uncommitted.
    pub fn copy_at(
        &self,
        commit: &str,
        files: Option<&TreeId>,
        directory: &Path,
    ) -> Result<(), GitError> {
        let mut clone = crate::repository::bare_git();
        clone
            .args(["clone", "--quiet", "--shared", "--no-checkout", "--template=", "--"])
            .arg(self.top())
            .arg(directory);
        crate::repository::finish(clone, "clone", b"")?;
        // Git ignores --shared when the source is shallow.
        let objects = self.git("rev-parse").args(["--git-path", "objects"]).output()?;
        let objects = self.top().join(line(&objects));
        let alternates = directory.join(".git/objects/info/alternates");
        if !alternates.exists() {
            std::fs::write(&alternates, format!("{}\n", objects.display()))
                .map_err(GitError::io(&alternates))?;
        }
        let (copy, commit) = (Repository::discover(directory)?, self.resolve(commit));
        if let Some(tree) = files.map(|tree| &tree.0).or(commit.as_ref()) {
            copy.git("read-tree").args(["--reset", "-u", tree]).output()?;
        }
        commit.map_or(Ok(()), |commit| {
            copy.git("update-ref").args(["--no-deref", "HEAD", &commit]).output().map(drop)
        })
    }

    /// Moves the current branch and its files on to `commit`. It does nothing if the branch has
    /// work that `commit` lacks, and only warns if git will not begin.
    pub fn fast_forward(&self, commit: &str, warn: &dyn Fn(String)) -> Result<(), GitError> {
        let head = self.head_id()?;
        if head == commit || !self.contains(commit, &head)? {
            return Ok(());
        }
        let flags = ["--quiet", "--ff-only", "--no-autostash", "--no-verify-signatures", commit];
        match self.noted_merge(self.git("merge").args(flags), commit) {
            Err(error) if !self.is_half_merged() => {
                warn(format!("the loop's branch was not brought up to date: {error}"));
                Ok(())
            }
            result => result,
        }
    }

    /// Commits `tree` on the current branch, unless that holds it already.
    pub fn commit_snapshot(&self, tree: &TreeId, message: &str) -> Result<(), GitError> {
        if self.tree_of("HEAD").as_ref() == Some(tree) {
            return Ok(());
        }
        let commit = self.make_commit(tree, "HEAD", message)?;
        self.git("update-ref").args(["-m", "loopwarden: green", "HEAD", &commit]).output()?;
        self.git("read-tree").args(["--reset", &tree.0]).output().map(drop)
    }
}
