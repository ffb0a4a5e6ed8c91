//! What can stop a loop from running at all. A red check is a result, never an error.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The user's input is wrong. The text names the place and the remedy.
    #[error("{0}")]
    Input(String),
    #[error("a loop is already running in {}; end it with `loopwarden stop`, or run beside it with --worktree", .0.display())]
    AlreadyRunning(PathBuf),
    #[error("cannot use {}: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error(transparent)]
    Git(#[from] loopwarden_git::GitError),
    #[error(transparent)]
    Store(#[from] loopwarden_store::StoreError),
    #[error(transparent)]
    Account(#[from] loopwarden_agents::AccountError),
}

impl Error {
    pub(crate) fn io(path: &Path) -> impl FnOnce(io::Error) -> Error {
        move |source| Error::Io { path: path.to_owned(), source }
    }
}

pub type Result<T> = std::result::Result<T, Error>;
