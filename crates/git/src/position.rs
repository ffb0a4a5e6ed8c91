//! Where HEAD and the index stand, so that what an agent did to them can be undone.

use std::fs;
use std::path::{Component, Path, PathBuf};
use std::sync::PoisonError;

use crate::index::IndexCopy;
use crate::repository::{fields, line};
use crate::{Change, GitError, Head, Repository, Snapshots, TreeId};

const HEAD_LOG: &str = "logs/HEAD";

#[derive(Clone, Debug)]
pub struct Position {
    /// The full name of the branch. `None` when detached.
    branch: Option<String>,
    pub commit: Option<String>,
    index: Option<IndexCopy>,
    /// The index's entries, which unlike its bytes survive a `git status`.
    staged: Vec<u8>,
}

impl PartialEq for Position {
    fn eq(&self, other: &Position) -> bool {
        (&self.branch, &self.commit, &self.staged) == (&other.branch, &other.commit, &other.staged)
    }
}

/// The user's index at one moment, and the length of HEAD's log.
pub struct StagedFiles(Option<IndexCopy>, usize);

impl Snapshots {
    /// Whether `git reset`, `git stash` or a checkout of a branch has run since `before`.
    pub fn has_reset(&self, before: &StagedFiles) -> bool {
        let log = self
            .repository()
            .ok()
            .and_then(|it| fs::read(it.own_file(HEAD_LOG)).ok())
            .unwrap_or_default();
        let news = String::from_utf8_lossy(log.get(before.1..).unwrap_or_default());
        news.contains("\treset: ") || news.contains("\tcheckout: moving from")
    }

    /// `tree`, with the files that are changed in submodules as those have committed them.
    pub fn without_submodule_changes(&self, tree: &TreeId) -> Result<TreeId, GitError> {
        let mut changes = Vec::new();
        for (place, submodule) in self.repository()?.submodules()? {
            for path in
                submodule.unsaved()?.into_iter().filter(|it| !submodule.top().join(it).is_dir())
            {
                let committed =
                    submodule.version_at("HEAD", &path).map(|it| self.objects().add_file(&it));
                changes.push(Change {
                    path: place.join(path),
                    before: committed.transpose()?,
                    after: None,
                });
            }
        }
        self.reverted(tree, &changes)
    }

    /// Whether git has written its entry for `path` anew since `before`, as it does when it
    /// overwrites that file. An editor does not. If so, returns the entry.
    pub fn restaged(&self, path: &Path, before: &StagedFiles) -> Result<Option<String>, GitError> {
        let (repository, copy) = (self.repository()?, self.scratch_index("repository"));
        before.0.iter().try_for_each(|index| index.write(&copy))?;
        let entry = |index: &Path| {
            let list = repository.git("ls-files").index(index).env("GIT_LITERAL_PATHSPECS", "1");
            list.args(["--stage", "--debug", "--"]).args([path]).output().map(|it| line(&it))
        };
        let now = entry(&repository.users_index())?;
        // A submodule's index is not watched, so there git is never ruled out.
        let is_inner = path
            .ancestors()
            .skip(1)
            .any(|it| it.parent().is_some() && self.top().join(it).join(".git").exists());
        Ok((is_inner || now != entry(&copy)?).then_some(now))
    }
}

impl StagedFiles {
    /// For a moment that nobody saw. Every entry has changed since.
    pub fn unknown() -> StagedFiles {
        StagedFiles(None, usize::MAX)
    }
}

impl Position {
    pub fn has_same_head(&self, other: &Position) -> bool {
        (&self.branch, &self.commit) == (&other.branch, &other.commit)
    }
}

impl Repository {
    pub fn staged_files(&self) -> Result<StagedFiles, GitError> {
        let logged = self.own_file(HEAD_LOG).metadata().map_or(0, |it| it.len() as usize);
        Ok(StagedFiles(IndexCopy::read(&self.users_index())?, logged))
    }

    pub fn head(&self) -> Result<Head, GitError> {
        if let Some(head) = self.plain_head() {
            return Ok(head);
        }
        let both = self.git("rev-parse").args(["HEAD", "--symbolic-full-name", "HEAD", "--"]);
        let (commit, branch) = match both.output() {
            Ok(output) => {
                let mut lines = fields(&output, b'\n').map(line);
                (lines.next(), lines.next())
            }
            // There is no commit yet.
            Err(_) => (None, self.current_branch()?),
        };
        let branch = branch.and_then(|it| it.strip_prefix("refs/heads/").map(str::to_owned));
        Ok(Head { branch, commit })
    }

    /// A detached HEAD, and a branch that has moved lately, have a file that answers without the cost of running git.
    fn plain_head(&self) -> Option<Head> {
        let read = |file: PathBuf| fs::read_to_string(Some(file).filter(|it| it.is_file())?).ok();
        let object =
            |text: &str| text.strip_suffix('\n').filter(|it| is_object(it)).map(str::to_owned);
        let text = read(self.own_file("HEAD"))?;
        let Some(branch) = text.strip_prefix("ref: refs/heads/").map(str::trim_end) else {
            return Some(Head { commit: Some(object(&text)?), branch: None });
        };
        let is_plain = Path::new(branch).components().all(|it| matches!(it, Component::Normal(_)));
        let tip = read(is_plain.then(|| self.common_file("refs/heads").join(branch))?)?;
        Some(Head { commit: Some(object(&tip)?), branch: Some(branch.to_owned()) })
    }

    pub fn position(&self) -> Result<Position, GitError> {
        Ok(Position {
            branch: self.current_branch()?,
            // Taking a failure for "no commit yet" would have `return_to` delete the branch.
            commit: self.git("rev-parse").args(["-q", "--verify", "HEAD"]).query()?,
            index: IndexCopy::read(&self.users_index())?,
            staged: self.git("ls-files").args(["--stage", "-z"]).output()?,
        })
    }

    /// Puts the branch, HEAD and the index back. Commits made meanwhile stay in the reflog.
    pub fn return_to(&self, position: &Position) -> Result<(), GitError> {
        let now = self.position()?;
        if !now.has_same_head(position) {
            if let Some(branch) = &position.branch {
                self.git("symbolic-ref").args(["HEAD", branch]).output()?;
            }
            let update = self.git("update-ref").args(["-m", "loopwarden: undo"]);
            match (&position.commit, &position.branch) {
                (Some(commit), Some(_)) => update.args(["HEAD", commit]),
                (Some(commit), None) => update.args(["--no-deref", "HEAD", commit]),
                (None, _) => update.args(["-d", "HEAD"]),
            }
            .output()?;
        }
        if now.staged == position.staged {
            return Ok(());
        }
        let index = self.users_index();
        match &position.index {
            None => fs::remove_file(&index).map_err(GitError::io(&index)),
            Some(copy) => copy.write(&index),
        }
    }

    /// The branch that HEAD is on, as `refs/heads/NAME`.
    pub fn current_branch(&self) -> Result<Option<String>, GitError> {
        match self.plain_head() {
            Some(head) => Ok(head.branch.map(|it| format!("refs/heads/{it}"))),
            None => self.git("symbolic-ref").args(["-q", "HEAD"]).query(),
        }
    }

    /// The same, as people write it.
    pub fn current_branch_name(&self) -> Result<Option<String>, GitError> {
        Ok(self.current_branch()?.and_then(|it| Some(it.strip_prefix("refs/heads/")?.to_owned())))
    }

    /// The object that a revision names, if there is one.
    pub fn resolve(&self, revision: &str) -> Option<String> {
        // Git would give a full name back too, without looking for its object.
        if is_object(revision) {
            return Some(revision.to_owned());
        }
        let parse = self.git("rev-parse").args(["-q", "--verify", "--end-of-options", revision]);
        parse.output().ok().map(|output| line(&output))
    }

    pub fn tree_of(&self, revision: &str) -> Option<TreeId> {
        let head = (revision == "HEAD").then(|| self.plain_head()?.commit).flatten();
        let revision = head.as_deref().unwrap_or(revision);
        let mut last = self.last_tree.lock().unwrap_or_else(PoisonError::into_inner);
        if last.as_ref().is_none_or(|it| it.0 != revision || !is_object(revision)) {
            *last = self
                .resolve(&format!("{revision}^{{tree}}"))
                .map(|it| (revision.to_owned(), TreeId(it)));
        }
        last.as_ref().map(|it| it.1.clone())
    }

    pub fn empty_tree(&self) -> Result<TreeId, GitError> {
        Ok(TreeId(line(&self.git("mktree").output()?)))
    }

    /// The commit at which HEAD left `branch`, which may be local or on `origin`.
    pub fn fork_point(&self, branch: &str) -> Option<String> {
        let with = |tip: &str| self.git("merge-base").args(["--", "HEAD", tip]).query();
        with(branch).or_else(|_| with(&format!("origin/{branch}"))).ok()?
    }

    /// A file as a commit has it, if it does.
    pub fn file_at(&self, commit: &str, path: &str) -> Option<Vec<u8>> {
        self.git("cat-file").args(["--", "blob", &format!("{commit}:{path}")]).output().ok()
    }
}

/// Whether `text` is the full name of an object, which always means the same.
fn is_object(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
}
