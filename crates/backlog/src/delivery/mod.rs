//! Pushes the branch, keeps its one pull request up to date, and sees it through CI.

mod body;
mod ci;
mod ci_files;
mod follow_up;

use std::sync::Mutex;
use std::time::Duration;

use loopwarden_core::recovery::EventKind;
use loopwarden_fleet::{Ci, Delivery, Idle, PullRequest, TRAILER, Task};
use loopwarden_git::Repository;
use loopwarden_github::{Draft, Project, Pull};
use loopwarden_store::{LockName, Store};

use crate::{Error, Plan, Report, Result, Status};
use follow_up::FollowUps;

const REMOTE: &str = "origin";

pub struct Publisher {
    project: Project,
    /// The branch that the user is on.
    base: String,
    ci_timeout: Duration,
    /// Whether a pull request may have stood before this run.
    is_rerun: bool,
    follow_ups: Mutex<FollowUps>,
    /// What the user must hear at the start.
    pub warnings: Vec<String>,
}

impl Publisher {
    /// Tries all that delivery will need, and refuses what would fail in the night. Review comments count
    /// if the project's own people or the `allowed` logins wrote them.
    pub fn prepare(
        mut project: Project,
        plan: &Plan,
        repository: &Repository,
        store: &Store,
        ci_timeout: Duration,
        allowed: &[String],
    ) -> Result<Publisher> {
        let base = repository.current_branch_name()?.ok_or(Error::NoBase)?;
        let branch = plan.mission.branch();
        repository.remote_url(REMOTE).ok_or(Error::NoOrigin)?;
        let Some(pushed) = fetched(repository, &base)? else { return Err(Error::Unpushed(base)) };
        if !repository.contains(&pushed, "HEAD")? {
            return Err(Error::Unpushed(base));
        }
        let delivered = fetched(repository, &branch)?;
        // An earlier run may have started from commits that were never meant to be published.
        if let Some(tip) = repository.tip_of(&branch)? {
            let known: Vec<_> = delivered.as_deref().into_iter().chain([&*pushed]).collect();
            if let Some(commit) = repository.commit_before(&tip, &known, TRAILER)? {
                return Err(Error::UnpushedStart { branch, commit });
            }
        }
        let trial = format!("refs/heads/{branch}-trial");
        repository.push(REMOTE, "HEAD", &trial, true).map_err(Error::CannotPush)?;

        // A person is waiting.
        let retries = std::mem::replace(&mut project.client.retries, 1);
        let (mut warnings, mut is_rerun) = (Vec::new(), true);
        match project.check_access().and_then(|default| Ok((default, project.pull_of(&branch)?))) {
            Err(error) if error.is_down() => {
                warnings.push(format!("{error}, so the token has not been tried"))
            }
            Err(error) => return Err(error.into()),
            Ok((default, pull)) => {
                is_rerun = pull.is_some();
                if let Some(open) = pull.as_ref().filter(|it| it.is_open())
                    && let Some(other) = open.base().filter(|it| *it != base)
                {
                    let (url, other) = (open.html_url.clone(), other.to_owned());
                    return Err(Error::OtherBase { url, base: other, current: base });
                }
                repository
                    .tip_of(&branch)?
                    .map(|tip| still_open(pull, repository, &tip))
                    .transpose()?;
                if plan.is_github && default.is_some_and(|it| it != base) {
                    warnings.push(format!("{base} is not the default branch, so merging the pull request closes no issue"));
                }
            }
        }
        project.client.retries = retries;
        let is_running =
            plan.fleet(store).map_or(Ok(false), |it| store.is_locked(&LockName::fleet(it.id)))?;
        if !is_running {
            take_remote_commits(repository, &branch, delivered)?;
        }
        let follow_ups = Mutex::new(FollowUps::new(is_rerun, allowed));
        Ok(Publisher { project, base, ci_timeout, is_rerun, follow_ups, warnings })
    }

    pub fn describe(&self) -> String {
        format!("a draft pull request goes to {}, against {}", self.project.name, self.base)
    }

    /// Returns the tasks that the review or CI call for.
    pub fn deliver(&self, plan: &Plan, idle: &Idle, delivery: &mut Delivery) -> Vec<Task> {
        delivery.problem = None;
        let further = self.try_to_deliver(plan, idle, delivery).unwrap_or_else(|error| {
            delivery.problem = Some(format!("{error}. The work is on {}", idle.status.branch));
            None
        });
        delivery.problem.iter().for_each(|it| (idle.tell)(EventKind::Warning, it.clone()));
        if further.is_some() {
            delivery.problem.get_or_insert_with(|| "the branch has not been delivered yet".into());
        }
        further.into_iter().collect()
    }

    fn try_to_deliver(
        &self,
        plan: &Plan,
        idle: &Idle,
        delivery: &mut Delivery,
    ) -> Result<Option<Task>> {
        let (Idle { repository, tip, tell, .. }, report) =
            (idle, Report::of(&plan.mission, &idle.status));
        // A pull request that stands must learn that its tasks are no longer done.
        let has_done = report.rows().any(|it| it.status == Status::Done);
        let has_news = (has_done || self.is_rerun) && !repository.contains("HEAD", tip)?;
        let found = has_news.then(|| self.project.pull_of(&report.branch)).transpose()?.flatten();
        let found = still_open(found, repository, tip)?;
        if !has_news || !has_done && found.is_none() {
            tell(EventKind::Note, "there is nothing to deliver".into());
            return Ok(None);
        }
        let mut follow_ups =
            self.follow_ups.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        if let Some(pull) = &found {
            delivery.pull_request = Some(PullRequest {
                number: pull.number,
                url: pull.html_url.clone(),
                ci: Ci::Pending,
            });
            if let Some(task) = follow_ups.for_review(&self.project, pull, plan, idle, delivery)? {
                return Ok(Some(task));
            }
        }
        if let Err(error) =
            repository.push(REMOTE, tip, &format!("refs/heads/{}", report.branch), false)
        {
            let has_moved = fetched(repository, &report.branch)?
                .map_or(Ok(false), |it| repository.contains(tip, &it).map(|it| !it))?;
            return Err(if has_moved {
                Error::Diverged(report.branch)
            } else {
                Error::CannotPush(error)
            });
        }
        let (title, body) = body::write(plan, &report, found.as_ref());
        let pull = match &found {
            Some(pull) => self.project.update_pull(pull.number, &title, &body)?,
            None => self.project.open_pull(&Draft {
                head: &report.branch,
                base: &self.base,
                title: &title,
                body: &body,
            })?,
        };
        if found.is_none() && !pull.draft {
            tell(
                EventKind::Warning,
                "this repository has no draft pull requests, so this is an ordinary one".into(),
            );
        }
        let verb = if found.is_some() { "updated" } else { "opened" };
        tell(EventKind::Waiting, format!("{verb} {}; waiting for its checks", pull.html_url));
        let stands = delivery.pull_request.insert(PullRequest {
            number: pull.number,
            url: pull.html_url,
            ci: Ci::Pending,
        });
        let has_settings = [".github/workflows", ".circleci", ".buildkite"]
            .iter()
            .any(|it| repository.resolve(&format!("{tip}:{it}")).is_some());
        let Some(checks) =
            ci::watch(&self.project, tip, has_settings, self.ci_timeout, idle.has_work)?
        else {
            delivery.problem = Some("CI had not finished when the work went on".into());
            return Ok(None);
        };
        stands.ci = ci::verdict(&checks);
        delivery.problem = ci::problem(&checks);
        if delivery.problem.is_none() {
            tell(EventKind::Note, stands.ci.to_string());
        }
        follow_ups.for_ci(&self.project, &checks, plan, idle)
    }
}

/// Where `branch` stands on the remote, with its commits brought here.
fn fetched(repository: &Repository, branch: &str) -> Result<Option<String>> {
    let reference = format!("refs/heads/{branch}");
    let tip = repository.remote_tip(REMOTE, &reference).map_err(Error::CannotPush)?;
    if let Some(tip) = &tip
        && repository.commit_of(tip)?.is_none()
    {
        repository.fetch(REMOTE, &[&reference])?;
    }
    Ok(tip)
}

/// Goes on from what somebody has pushed to the branch, such as a reviewer's suggestion.
fn take_remote_commits(
    repository: &Repository,
    branch: &str,
    remote: Option<String>,
) -> Result<()> {
    let (Some(remote), local) = (remote, repository.tip_of(branch)?) else {
        return Ok(());
    };
    if repository.contains(local.as_deref().unwrap_or("HEAD"), &remote)? {
        return Ok(());
    }
    let Some(local) = local.filter(|_| repository.checkout_of(branch).is_ok_and(|it| it.is_none()))
    else {
        return Err(Error::Diverged(branch.to_owned()));
    };
    // It may have been rebased there.
    match repository.contains(&remote, &local)? || repository.has_work_of(&remote, &local)? {
        true => Ok(repository.move_branch(branch, Some(&local), &remote)?),
        false => Err(Error::Diverged(branch.to_owned())),
    }
}

/// Refuses to go on with work whose pull request has been closed. One of earlier work is no obstacle.
fn still_open(pull: Option<Pull>, repository: &Repository, tip: &str) -> Result<Option<Pull>> {
    match pull {
        Some(pull) if !pull.is_open() => {
            let commit = pull.commit();
            let is_ours = commit.bytes().all(|it| it.is_ascii_hexdigit())
                && repository.contains(tip, commit)?;
            if is_ours && !repository.has_work_of("HEAD", commit)? {
                Err(Error::Closed(pull.html_url))
            } else {
                Ok(None)
            }
        }
        other => Ok(other),
    }
}
