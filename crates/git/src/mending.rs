//! Mends a work tree of ours in which git was cut short while it wrote files. What it had not
//! written yet would pass for an agent's deletions. Nothing that a person may have made is deleted.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use loopwarden_core::path;

use crate::removal::remove_empty_folders;
use crate::repository::{Call, fields, path_list};
use crate::{Entry, GitError, Repository, blocking_ancestor};

/// What git writes into a work tree's lock for as long as it is checking the files out.
const BEING_MADE: &str = "initializing";
/// Beside the index. It names HEAD and the other commit for as long as a merge may be half done.
const MERGE_NOTE: &str = "loopwarden-merging";

impl Repository {
    /// Afterwards the work tree at `place` is whole, or it is gone and git has forgotten it.
    /// Nothing may be running there.
    pub fn mend_work_tree(&self, place: &Path, warn: &dyn Fn(String)) -> Result<(), GitError> {
        if is_half_made(place) {
            let kept = keep_beside(place, warn);
            fs::rename(place, &kept).map_err(GitError::io(place))?;
            _ = fs::remove_file(kept.join(".git"));
        }
        // Git makes the folder before it writes `.git`.
        if !place.exists() || fs::remove_dir(place).is_ok() {
            return self.unlink_work_tree(place);
        }
        self.work_tree_at(place).map_or(Ok(()), |tree| tree.take_back_merge(warn))
    }

    /// Runs a `git merge` of `commit`, so that it can be taken back if it is cut short.
    pub(crate) fn noted_merge(&self, merge: Call, commit: &str) -> Result<(), GitError> {
        let note = self.own_file(MERGE_NOTE);
        fs::write(&note, format!("{} {commit}", self.head_id()?)).map_err(GitError::io(&note))?;
        let result = merge.output().map(drop);
        if result.as_ref().err().is_none_or(|error| error.spares_files() || self.is_merging()) {
            fs::remove_file(&note).map_err(GitError::io(&note))?;
        }
        result
    }

    fn take_back_merge(&self, warn: &dyn Fn(String)) -> Result<(), GitError> {
        let note = self.own_file(MERGE_NOTE);
        let Ok(commits) = fs::read_to_string(&note) else { return Ok(()) };
        self.clear_stale_locks();
        // Git moves HEAD, or leaves a merge open, only after it has written every file.
        if let Some((old, new)) = commits.split_once(' ')
            && self.head_id()? == old
            && !self.is_merging()
        {
            self.take_back(old, new, warn)?;
        }
        fs::remove_file(&note).map_err(GitError::io(&note))
    }

    /// Makes the paths in which the two commits differ as `old` has them.
    fn take_back(&self, old: &str, new: &str, warn: &dyn Fn(String)) -> Result<(), GitError> {
        let changes = self.changes(&self.tree_at(old)?, &self.tree_at(new)?)?;
        let (unlike_old, unlike_new) = (self.files_unlike(old)?, self.files_unlike(new)?);
        let (top, mut kept) = (self.top(), None);
        // Backwards, so that a new folder is gone before the file that it replaced comes up.
        for change in changes.iter().rev() {
            let file = top.join(&change.path);
            let is = |entry: &Option<Entry>, unlike: &HashSet<PathBuf>| {
                entry.is_some() && !unlike.contains(&change.path)
            };
            let Ok(found) = file.symlink_metadata() else { continue };
            if is(&change.before, &unlike_old) || blocking_ancestor(top, &change.path).is_some() {
                continue;
            }
            if found.is_dir() {
                _ = fs::remove_dir(&file);
                continue;
            }
            if !is(&change.after, &unlike_new) {
                let folder = kept.get_or_insert_with(|| keep_beside(top, warn));
                let copy = folder.join(&change.path);
                let made = copy.parent().map_or(Ok(()), fs::create_dir_all);
                made.and_then(|()| fs::rename(&file, &copy)).map_err(GitError::io(&copy))?;
            } else {
                fs::remove_file(&file).map_err(GitError::io(&file))?;
            }
            remove_empty_folders(top, &change.path);
        }
        let paths: HashSet<_> = changes.into_iter().map(|change| change.path).collect();
        self.unstage(&paths)?;
        let missing = self.git("ls-files").args(["--deleted", "-z"]).output()?;
        let missing = fields(&missing, 0).map(path::from_bytes).filter(|it| paths.contains(it));
        let checkout = self.git("checkout-index").args(["--index", "-z", "--stdin"]);
        checkout.feed(&path_list(missing)).map(drop)
    }

    /// The files of `commit` that are missing or different here.
    fn files_unlike(&self, commit: &str) -> Result<HashSet<PathBuf>, GitError> {
        let index = self.own_file("loopwarden-mending");
        _ = fs::remove_file(index.with_extension("lock"));
        self.git("read-tree").index(&index).args([commit]).output()?;
        let listing = self.git("ls-files").index(&index).args(["--modified", "-z"]).output()?;
        _ = fs::remove_file(index);
        Ok(fields(&listing, 0).map(path::from_bytes).collect())
    }
}

/// It reads the files itself, since git cannot open a work tree that was cut short early.
fn is_half_made(place: &Path) -> bool {
    let Ok(link) = fs::read(place.join(".git")) else { return false };
    let Some(git_dir) = link.trim_ascii().strip_prefix(b"gitdir: ") else { return link.is_empty() };
    let lock = place.join(path::from_bytes(git_dir)).join("locked");
    fs::read_to_string(lock).is_ok_and(|reason| reason.trim() == BEING_MADE)
}

/// Names a new folder for what a person may have changed since the kill, and says so.
fn keep_beside(place: &Path, warn: &dyn Fn(String)) -> PathBuf {
    let named = |number: u32| {
        let mut name = place.as_os_str().to_owned();
        name.push(format!("+kept-{number}"));
        PathBuf::from(name)
    };
    let kept = (1..).map(named).find(|it| !it.exists()).unwrap_or_default();
    warn(format!(
        "git was cut short in the work tree, so its files are written anew. What stood there is in \
         {}; delete that unless you changed something in it",
        kept.display()
    ));
    kept
}
