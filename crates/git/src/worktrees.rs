//! Branches, and the linked work trees that stand on them.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use loopwarden_core::path;

use crate::removal::remove_stale;
use crate::repository::{fields, line, paths_in};
use crate::{GitError, Repository, TreeId};

impl Repository {
    /// The commit that `revision` names, if it names one.
    pub fn commit_of(&self, revision: &str) -> Result<Option<String>, GitError> {
        let query = format!("{revision}^{{commit}}\n");
        let answer = self.git("cat-file").args(["--batch-check=%(objectname)"]);
        Ok(Some(line(&answer.feed(query.as_bytes())?)).filter(|answer| !answer.contains(' ')))
    }

    pub fn tip_of(&self, branch: &str) -> Result<Option<String>, GitError> {
        self.commit_of(&format!("refs/heads/{branch}"))
    }

    pub fn tree_at(&self, commit: &str) -> Result<TreeId, GitError> {
        let query = format!("{commit}^{{tree}}");
        Ok(TreeId(line(&self.git("rev-parse").args(["--verify", &query]).output()?)))
    }

    /// Whether `commit` is `tip` or one of its ancestors. One that git has lost is neither.
    pub fn contains(&self, tip: &str, commit: &str) -> Result<bool, GitError> {
        match self.git("rev-list").args(["-1", commit, "--not", tip, "--"]).output() {
            Err(_) if self.commit_of(commit)?.is_none() => Ok(false),
            beyond => Ok(beyond?.is_empty()),
        }
    }

    /// Those of `commits`, each a full name, that `tip` contains. It takes one walk for them all.
    pub fn contained(&self, tip: &str, commits: &[&str]) -> Result<HashSet<String>, GitError> {
        if commits.is_empty() {
            return Ok(HashSet::new());
        }
        let check = self.git("cat-file").args(["--batch-check=%(objectname)"]);
        let known = check.feed((commits.join("\n") + "\n").as_bytes())?;
        let mut known: HashSet<_> =
            fields(&known, b'\n').map(line).filter(|it| !it.contains(' ')).collect();
        let walk: String = known.iter().flat_map(|it| [it, "\n"]).chain(["^", tip, "\n"]).collect();
        for beyond in fields(&self.git("rev-list").args(["--stdin"]).feed(walk.as_bytes())?, b'\n')
        {
            known.remove(&line(beyond));
        }
        Ok(known)
    }

    /// The newest of `tip` and its first parents whose message has no line that starts with `words`.
    pub fn last_commit_without(&self, tip: &str, words: &str) -> Result<String, GitError> {
        let pattern = format!("--grep=^{words}");
        let query = ["-1", "--first-parent", "--invert-grep", &pattern, tip, "--"];
        Ok(line(&self.git("rev-list").args(query).output()?))
    }

    /// The parent of the oldest commit of `tip` whose message has a line that starts with `words`, or else `tip`.
    pub fn commit_before_first(&self, tip: &str, words: &str) -> Result<String, GitError> {
        let pattern = format!("--grep=^{}", words.replace('.', "\\."));
        let query = ["--topo-order", "--basic-regexp", &pattern, tip, "--"];
        let found = self.git("rev-list").args(query).output()?;
        let first = fields(&found, b'\n').map(line).last();
        Ok(first.and_then(|it| self.resolve(&format!("{it}^"))).unwrap_or(tip.to_owned()))
    }

    /// The newest commit of `tip` whose message ends in the line `trailer`.
    pub fn commit_with(&self, tip: &str, trailer: &str) -> Result<Option<String>, GitError> {
        let pattern = format!("--grep=^{}$", trailer.replace('.', "\\."));
        let found =
            self.git("rev-list").args(["-1", "--basic-regexp", &pattern, tip, "--"]).output()?;
        Ok(Some(line(&found)).filter(|it| !it.is_empty()))
    }

    /// The path of each file of `commit`.
    pub fn paths_at(&self, commit: &str) -> Result<Vec<PathBuf>, GitError> {
        let list = self.git("ls-tree").args(["-r", "-z", "--name-only", commit]).output()?;
        Ok(paths_in(&list).collect())
    }

    /// A commit of `tip` that none of `known` has, and that comes before every commit with a line that
    /// starts with `words`.
    pub fn commit_before(
        &self,
        tip: &str,
        known: &[&str],
        words: &str,
    ) -> Result<Option<String>, GitError> {
        let pattern = format!("--grep=^{words}");
        let list = |flags: &[&str], tip: &str| {
            let list = self.git("rev-list").args(flags).args([&pattern, tip, "--not"]);
            list.args(known).args(["--"]).output()
        };
        for commit in fields(&list(&["--no-merges", "--invert-grep"], tip)?, b'\n').map(line) {
            if list(&["-1"], &commit)?.is_empty() {
                return Ok(Some(commit));
            }
        }
        Ok(None)
    }

    /// What the extended regular expression `pattern` matches in the files of `commit`.
    pub fn search(&self, commit: &str, pattern: &str) -> Result<Vec<String>, GitError> {
        // On stdin, since it may be a secret.
        let flags = ["-ahoE", "--no-line-number", "--no-column", "--no-color", "-f", "-"];
        let grep = self.git("grep").args(flags).args([commit, "--", "."]);
        match grep.feed(pattern.as_bytes()) {
            Err(GitError::Failed { kind: crate::FailureKind::AnsweredNo, .. }) => Ok(Vec::new()),
            found => Ok(crate::repository::fields(&found?, b'\n').map(line).collect()),
        }
    }

    /// The ignored files, and the folders that hold nothing else. None of them lies within another.
    pub fn ignored(&self) -> Result<Vec<PathBuf>, GitError> {
        let flags = ["-z", "--others", "--ignored", "--exclude-standard", "--directory"];
        let listing = self.git("ls-files").args(flags).output()?;
        let paths = crate::repository::fields(&listing, 0).map(loopwarden_core::path::from_bytes);
        let mut paths: Vec<PathBuf> = paths.map(|it| it.components().collect()).collect();
        paths.sort();
        paths.dedup_by(|inner, outer| inner.starts_with(outer));
        Ok(paths)
    }

    /// Whether `commit` was made in this work tree, as far as its reflog says.
    pub fn has_made(&self, commit: &str) -> Result<bool, GitError> {
        let log =
            self.git("log").args(["--walk-reflogs", "--format=%H %gs", "HEAD", "--"]).output()?;
        let ways = ["commit", "merge", "cherry-pick", "revert", "rebase", "am"];
        Ok(fields(&log, b'\n').map(line).any(|entry| {
            entry.strip_prefix(commit).is_some_and(|how| {
                ways.iter().any(|way| how.trim_start().starts_with(way))
                    && !how.contains("Fast-forward")
                    && !how.contains("(start)")
                    && !how.contains("(finish)")
            })
        }))
    }

    /// Moves a branch, but only from `from`. With `None` it must not exist yet.
    pub fn move_branch(&self, branch: &str, from: Option<&str>, to: &str) -> Result<(), GitError> {
        let reference = format!("refs/heads/{branch}");
        self.git("update-ref").args([&reference, to, from.unwrap_or("")]).output().map(drop)
    }

    /// Deletes a branch, but only while it stands at `at`.
    pub fn delete_branch(&self, branch: &str, at: &str) -> Result<(), GitError> {
        self.git("update-ref").args(["-d", &format!("refs/heads/{branch}"), at]).output().map(drop)
    }

    /// The work tree that has `branch` checked out.
    pub fn checkout_of(&self, branch: &str) -> Result<Option<PathBuf>, GitError> {
        let query = ["--format=%(worktreepath)", &format!("refs/heads/{branch}")];
        let answer = self.git("for-each-ref").args(query).output()?;
        Ok(fields(&answer, b'\n').next().map(path::from_bytes))
    }

    /// Makes a work tree at `commit`, on `branch` or detached. The branch is moved there.
    pub fn link_work_tree(
        &self,
        place: &Path,
        branch: Option<&str>,
        commit: &str,
    ) -> Result<Repository, GitError> {
        let head = branch.map_or(vec!["--detach"], |branch| vec!["--no-track", "-B", branch]);
        self.git("worktree")
            .args(["add", "--quiet"])
            .args(head)
            .args([place])
            .args([commit])
            .output()?;
        let linked = self.work_tree_at(place)?;
        linked.complete().map(|()| linked)
    }

    /// Adds what git leaves out of a checkout: submodules, and new files outside a sparse one's
    /// patterns. It is for a work tree of ours, after its files have been changed.
    pub fn complete(&self) -> Result<(), GitError> {
        self.source().map_or(Ok(()), |source| self.complete_from(source))
    }

    pub(crate) fn complete_from(&self, source: &Repository) -> Result<(), GitError> {
        self.widen_sparse_checkout(source)?;
        self.check_out_submodules(source)
    }

    /// Removes the locks of a git that was killed. Call it only on a linked work tree of our own,
    /// with nothing running there.
    pub fn clear_stale_locks(&self) {
        for name in ["index.lock", "HEAD.lock"] {
            remove_stale(&self.own_file(name));
        }
    }

    pub fn has_tracked_changes(&self) -> Result<bool, GitError> {
        Ok(!self.git("status").args(["--porcelain", "--untracked-files=no"]).output()?.is_empty())
    }

    pub(crate) fn status(&self) -> Result<Vec<u8>, GitError> {
        let flags = ["--porcelain", "-z", "--no-renames", "--untracked-files=all"];
        self.git("status").args(flags).output()
    }

    /// The paths that differ from HEAD, and the repositories nested here that hold something of
    /// their own. Ignored files are not listed.
    pub fn unsaved(&self) -> Result<Vec<PathBuf>, GitError> {
        let status = self.status()?;
        let mut paths: Vec<_> =
            fields(&status, 0).filter_map(|entry| entry.get(3..).map(path::from_bytes)).collect();
        // Git is silent about files in the folder of a submodule that is not checked out.
        for (place, commit) in self.gitlinks()? {
            if self.has_files_in(&place) && !self.is_untouched_submodule(&place, &commit)? {
                paths.push(place);
            }
        }
        Ok(paths)
    }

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
}
