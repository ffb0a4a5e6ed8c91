//! Compares, reads, combines and pins stored trees.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};

use loopwarden_core::path;
use serde::{Deserialize, Serialize};

use crate::repository::{fields, line};
use crate::{GitError, Repository, Snapshots};

/// Our refs point at trees, so they stay out of `git log --all` and need no author.
const NAMESPACE: &str = "refs/loopwarden";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct TreeId(pub String);

impl fmt::Display for TreeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A file or a symbolic link in a tree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    mode: String,
    blob: String,
}

impl Entry {
    pub fn is_symlink(&self) -> bool {
        self.mode == "120000"
    }

    pub fn is_executable(&self) -> bool {
        self.mode == "100755"
    }
}

/// A path that differs between two trees. `None` means that it is absent on that side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub path: PathBuf,
    pub before: Option<Entry>,
    pub after: Option<Entry>,
}

impl Repository {
    pub fn changes(&self, from: &TreeId, to: &TreeId) -> Result<Vec<Change>, GitError> {
        let raw = self
            .git("diff-tree")
            .args(["-r", "-z", "--no-renames", "--ignore-submodules=all", &from.0, &to.0])
            .output()?;
        let entry = |mode: &str, blob: &str| {
            (mode != "000000").then(|| Entry { mode: mode.to_owned(), blob: blob.to_owned() })
        };
        let (mut records, mut changes) = (fields(&raw, 0), Vec::new());
        while let (Some(header), Some(name)) = (records.next(), records.next()) {
            let header = line(&header[1..]);
            if let [old_mode, new_mode, old, new, _] = header.split(' ').collect::<Vec<_>>()[..] {
                let (before, after) = (entry(old_mode, old), entry(new_mode, new));
                changes.push(Change { path: path::from_bytes(name), before, after });
            }
        }
        Ok(changes)
    }

    /// The unified diff between two trees.
    pub fn patch(&self, from: &TreeId, to: &TreeId) -> Result<Vec<u8>, GitError> {
        self.diff(from, to, &["--patch", "--binary"])
    }

    /// The same for a reader, with binary files only named.
    pub fn readable_patch(&self, from: &TreeId, to: &TreeId) -> Result<Vec<u8>, GitError> {
        self.diff(from, to, &["--patch"])
    }

    /// The same as a table of files and line counts.
    pub fn diff_stat(&self, from: &TreeId, to: &TreeId) -> Result<Vec<u8>, GitError> {
        self.diff(from, to, &["--stat=100", "--stat-count=200"])
    }

    fn diff(&self, from: &TreeId, to: &TreeId, format: &[&str]) -> Result<Vec<u8>, GitError> {
        let plain = ["-r", "--no-ext-diff", "--no-textconv", "--no-color", &from.0, &to.0];
        // A new `.gitattributes` must not make changed files look binary. Git knows this from 2.40.
        self.git("diff-tree").env("GIT_ATTR_SOURCE", &from.0).args(format).args(plain).output()
    }

    /// An entry's bytes as a checkout would write them at `path`; for a link, its target.
    pub fn contents(&self, entry: &Entry, path: &Path) -> Result<Vec<u8>, GitError> {
        if entry.is_symlink() {
            return self.git("cat-file").args(["blob", &entry.blob]).output();
        }
        let mut at = OsString::from("--path=");
        at.push(path);
        self.git("cat-file").args(["--filters".into(), at, entry.blob.clone().into()]).output()
    }

    pub fn has(&self, tree: &TreeId) -> bool {
        self.git("cat-file").args(["-e", &tree.0]).output().is_ok()
    }

    /// Keeps a tree from git's garbage collection, under `refs/loopwarden/NAME`.
    pub fn pin(&self, name: &str, tree: &TreeId) -> Result<(), GitError> {
        let reference = format!("{NAMESPACE}/{name}");
        self.git("update-ref").args([&reference, &tree.0]).output().map(drop)
    }

    /// Deletes every ref in the folder `refs/loopwarden/FOLDER`.
    pub fn unpin_all(&self, folder: &str) -> Result<(), GitError> {
        let pattern = format!("{NAMESPACE}/{folder}/");
        let orders =
            self.git("for-each-ref").args(["--format=delete %(refname)", &pattern]).output()?;
        if !orders.is_empty() {
            self.git("update-ref").args(["--stdin"]).feed(&orders)?;
        }
        Ok(())
    }
}

impl Snapshots {
    /// `tree`, with each of `changes` put back to how it was before.
    pub fn reverted(&self, tree: &TreeId, changes: &[Change]) -> Result<TreeId, GitError> {
        if changes.is_empty() {
            return Ok(tree.clone());
        }
        let index = self.load_scratch(tree)?;
        let mut orders = Vec::new();
        // Removals go first: one may clear the way for a file that comes back.
        let (additions, others): (Vec<_>, Vec<_>) =
            changes.iter().partition(|it| it.before.is_none());
        for change in additions.into_iter().chain(others) {
            match &change.before {
                Some(Entry { mode, blob }) => orders.extend(format!("{mode} {blob}\t").bytes()),
                None => orders.extend(format!("0 {}\t", "0".repeat(tree.0.len())).bytes()),
            }
            orders.extend(path::to_bytes(&change.path));
            orders.push(0);
        }
        let git = |subcommand| self.repository.git(subcommand).index(&index);
        git("update-index").args(["--replace", "-z", "--index-info"]).feed(&orders)?;
        Ok(TreeId(line(&git("write-tree").output()?)))
    }

    /// `now`, with the exact bytes of each file that going to `target` would replace. A snapshot
    /// holds files as git's filters and line-end rules leave them, which can lose content.
    pub fn exact_where_unlike(&self, now: &TreeId, target: &TreeId) -> Result<TreeId, GitError> {
        let mut changes = self.repository.changes(now, target)?;
        changes.retain(|it| it.before.as_ref().is_some_and(|entry| !entry.is_symlink()));
        for batch in changes.chunks_mut(100) {
            let hash = self.repository.git("hash-object").args(["-w", "--no-filters", "--"]);
            let blobs = hash.args(batch.iter().map(|change| &change.path)).output()?;
            for (entry, blob) in
                batch.iter_mut().flat_map(|it| &mut it.before).zip(fields(&blobs, b'\n'))
            {
                entry.blob = line(blob);
            }
        }
        self.reverted(now, &changes)
    }

    pub(crate) fn load_scratch(&self, tree: &TreeId) -> Result<PathBuf, GitError> {
        let index = self.scratch_index();
        self.repository.load_index(&index, &tree.0)?;
        Ok(index)
    }
}
