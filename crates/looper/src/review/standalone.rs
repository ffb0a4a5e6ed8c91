//! Reviews outside a loop: of a bundle's work as it stands, or of what a job's wakes committed.

use std::path::Path;

use loopwarden_git::{Repository, TreeId};

use super::copy::ReadingCopy;
use super::prompt::{Brief, for_judge};
use super::risk::Risk;
use super::{Review, ReviewPlan, Work, review};
use crate::bundle::{Profile, Request, Settings, agent_choice};
use crate::desk::Seat;
use crate::driver::saved::Saved;
use crate::driver::work_tree::WorkTree;
use crate::exports::Exports;
use crate::gate::Site;
use crate::{Bundle, Error, Event, Host, Result};

/// The work tree at `root` with a snapshot of its files, which is `None` outside git.
pub(super) fn as_it_stands(
    root: &Path,
    tree: &WorkTree,
    host: &Host<'_>,
) -> Result<(Site, Option<TreeId>)> {
    let name = loopwarden_core::hash::short_hash(loopwarden_core::path::to_bytes(&tree.top));
    let (repository, directory) =
        (tree.repository.as_ref().ok().cloned(), host.store.directory().join("reviews").join(name));
    let mut site = Site::open(root, repository, directory, String::new())?;
    let snapshot = site.snapshots.as_mut().map(|it| it.take()).transpose()?;
    Ok((site, snapshot.map(|it| it.tree)))
}

/// A bundle's review, ready to be run or shown.
pub struct Prepared {
    pub bundle: Bundle,
    pub plan: ReviewPlan,
    pub risk: (Risk, String),
    /// In words, what the work is measured from.
    pub base: String,
    pub work: Work,
    files: Option<TreeId>,
}

impl Prepared {
    pub fn new(request: &Request, host: &Host<'_>) -> Result<Prepared> {
        let (bundle, tree) = (request.load()?, WorkTree::at(&request.root, host.store)?);
        let last_run = tree.loops.iter().find(|row| row.key == request.key());
        let saved: Option<Saved> = last_run.map(|row| host.store.loop_state(row.id)).transpose()?;
        let (branch, repository) = (&bundle.profile.default_branch, tree.repository.as_ref().ok());
        let (mut site, files) = as_it_stands(&request.root, &tree, host)?;
        // A last run that changed nothing must not hide the work of those before it.
        let begun = saved
            .and_then(|saved| saved.base)
            .filter(|base| Some(base) != files.as_ref())
            .filter(|base| repository.is_some_and(|it| it.has(base)));
        let (base, words) = match (begun, repository) {
            (Some(base), _) => (Some(base), "the start of the loop's last run".to_owned()),
            (None, None) => (None, "nothing, since this is no git repository".to_owned()),
            (None, Some(repository)) => match repository.fork_point(branch) {
                Some(commit) => (repository.tree_of(&commit), format!("where HEAD left {branch}")),
                None => (
                    Some(repository.tree_of("HEAD").map_or_else(|| repository.empty_tree(), Ok)?),
                    format!("HEAD, since there is no {branch}"),
                ),
            },
        };
        let rules = crate::bundle::read_text(
            &request.root.join(&bundle.profile.reviews_file),
            &bundle.profile.reviews_file,
        )?;
        let rules = rules.unwrap_or_default();
        let work = Work::since(&mut site, base.as_ref(), &bundle.goal)?;
        Ok(Prepared {
            risk: bundle.risk(&rules),
            plan: bundle.review_plan(rules)?,
            base: words,
            work,
            files,
            bundle,
        })
    }

    pub fn prompt(&self) -> String {
        for_judge(&self.work, &self.plan.rules, Brief::Everything)
    }

    /// Runs the review, and writes it into the bundle.
    pub fn run(
        mut self,
        request: &Request,
        host: &Host<'_>,
        observe: &mut dyn FnMut(Event),
    ) -> Result<Review> {
        let settings = &self.bundle.settings;
        agent_choice::check(&self.plan.judge, settings.max_cost_usd.is_some(), host.prices)?;
        let exports = Exports::in_place(request.folder().unwrap_or_default(), settings);
        self.work.keep_diff_in(&exports.logs());
        let mut copy = ReadingCopy::of(&request.root, "HEAD", self.files.as_ref(), host)?;
        let review = copy.with_desk(settings, host, observe, |site, desk| {
            review(&self.plan, &self.work, &[], site, desk)
        })?;
        exports.write_review(&review);
        exports.trouble().into_iter().map(Event::Warning).for_each(observe);
        Ok(review)
    }
}

/// The judge that a user named, or else the usual one of a runtime that is installed.
pub fn named_judge(
    runtime: Option<&str>,
    model: Option<String>,
    capped: bool,
    host: &Host<'_>,
) -> Result<Seat> {
    let runtime = runtime
        .map_or_else(|| agent_choice::first_installed(model.as_deref()).map(|it| it.name()), Ok)?;
    let judge = crate::bundle::judge_seat(runtime, model, None)?;
    agent_choice::check(&judge, capped, host.prices)?;
    Ok(judge)
}

/// What a scheduled job's wakes committed in one work tree.
pub struct Commits<'a> {
    pub job: &'a str,
    pub root: &'a Path,
    /// The revisions before the first of them and after the last.
    pub from: &'a str,
    pub to: &'a str,
}

impl Commits<'_> {
    pub fn review(
        &self,
        judge: Seat,
        settings: &Settings,
        host: &Host<'_>,
        observe: &mut dyn FnMut(Event),
    ) -> Result<Review> {
        let repository = Repository::discover(self.root)?;
        let to = repository.tree_of(self.to).ok_or_else(|| {
            Error::Input(format!("commit {} is no longer in {}", self.to, self.root.display()))
        })?;
        let from: TreeId =
            repository.tree_of(self.from).map_or_else(|| repository.empty_tree(), Ok)?;
        // The job's agent could have edited the rules, so they are read from before its commits.
        let rules = repository
            .file_at(self.from, &Profile::read(repository.top(), &mut Vec::new())?.reviews_file);
        let plan = ReviewPlan::gate(
            judge,
            String::from_utf8_lossy(&rules.unwrap_or_default()).into_owned(),
        );
        let goal = format!(
            "Not stated. These are the recent commits of the scheduled job {:?}, which nobody has read. \
             Judge whether they are real, sound work, or churn that only looks like it.",
            self.job
        );
        let mut copy = ReadingCopy::of(repository.top(), self.to, None, host)?;
        let work = Work::between(&copy.site, &from, &to, &goal)?;
        copy.with_desk(settings, host, observe, |site, desk| review(&plan, &work, &[], site, desk))
    }
}
