//! What keeps a backlog from being started or delivered.

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{name}{}: {cause}", line.map(|it| format!(", line {it}")).unwrap_or_default())]
    BadSource { name: String, line: Option<usize>, cause: String },
    #[error("there is no check; add --verify with a command that passes when the project is sound")]
    NoCheck,
    #[error("--name: {0}")]
    BadName(String),
    #[error("you are on no branch, so the pull request would have no base; switch to one")]
    NoBase,
    #[error("there is no remote named origin to push to; add one, or leave out --pr")]
    NoOrigin,
    #[error(
        "{0} has unpushed commits, which would go into the pull request; run `git push origin {0}` first"
    )]
    Unpushed(String),
    #[error(
        "{branch} holds {commit:.10}, which is no task's, which origin lacks and which would go into the pull request. Use another --name, or run `git push origin {branch}` if it may be published"
    )]
    UnpushedStart { branch: String, commit: String },
    #[error(
        "{url} stands against {base}, and you are on {current}; switch to {base}, or use another --name"
    )]
    OtherBase { url: String, base: String, current: String },
    #[error(
        "{branch} builds on {base}, and you have left that; switch to it, or use another --name"
    )]
    OtherStart { branch: String, base: String },
    #[error("origin does not take a push: {0}")]
    CannotPush(loopwarden_git::GitError),
    #[error(
        "origin's {0} has commits that this one lacks, and nothing is forced over them. Run `git switch {0} && git pull --no-rebase origin {0} && git switch -`, or use another --name"
    )]
    Diverged(String),
    #[error("{0} has been closed or merged; pull what was merged, or use another --name")]
    Closed(String),
    #[error(transparent)]
    GitHub(#[from] loopwarden_github::Error),
    #[error(transparent)]
    Fleet(#[from] loopwarden_fleet::Error),
    #[error(transparent)]
    Git(#[from] loopwarden_git::GitError),
    #[error(transparent)]
    Store(#[from] loopwarden_store::StoreError),
}

impl Error {
    /// Whether the same command may work later.
    pub fn is_outage(&self) -> bool {
        matches!(self, Error::GitHub(error) if error.is_down())
    }
}

pub type Result<T> = std::result::Result<T, Error>;
