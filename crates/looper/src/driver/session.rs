//! One process's time with a loop: its state, and how that begins and is saved.

use loopwarden_agents::Account;
use loopwarden_core::duration::after;
use loopwarden_core::loop_policy::{Cost, RoundReport};
use loopwarden_core::path::StoredPath;
use loopwarden_core::record::RunId;
use loopwarden_git::{Head, Snapshot, TreeId};
use loopwarden_process::Supervisor;
use loopwarden_process::clock::{self, Stopwatch};
use loopwarden_store::{LockName, LoopRow, LoopStatus};

use super::Choices;
use super::rerun::{self, Inheritance};
use super::saved::{Saved, save_frozen};
use crate::bundle::Request;
use crate::exports::Exports;
use crate::gate::{Judgement, Site, Standard};
use crate::review::Review;
use crate::steering::Steering;
use crate::{Bundle, Event, Host, Result, list};

/// What does not change while a loop runs.
pub(super) struct Context<'a> {
    pub request: &'a Request,
    pub choices: Choices,
    pub host: &'a Host<'a>,
    pub supervisor: &'a Supervisor,
    pub lock: &'a LockName,
    /// The worker's.
    pub accounts: Vec<Account>,
    pub steering: Steering,
}

pub(super) struct Session<'a> {
    pub context: Context<'a>,
    pub bundle: Bundle,
    pub row: LoopRow,
    pub saved: Saved,
    pub site: Site,
    pub standard: Standard,
    pub exports: Exports,
    pub observe: &'a mut dyn FnMut(Event),
    inheritance: Inheritance,
    /// What the policy is told first: the spend of a round that a kill cut short, and the review
    /// of work that was found finished.
    pub lost: Option<Cost>,
    pub opening_review: Option<RoundReport>,
    pub head: Option<Head>,
    pub latest: Latest,
    /// What checkpoints leave out, as far as the user has been told.
    left_out: Vec<String>,
    pub started: Stopwatch,
}

/// The latest evidence, for the closing words.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub(crate) struct Latest {
    pub judgement: Option<Judgement>,
    pub review: Option<Review>,
    pub fault: Option<String>,
    pub account: Option<String>,
    /// The record of a review that was no part of a round.
    pub review_run: Option<RunId>,
}

impl<'a> Session<'a> {
    pub fn begin(
        context: Context<'a>,
        bundle: Bundle,
        row: LoopRow,
        mut saved: Saved,
        mut site: Site,
        inheritance: Inheritance,
        observe: &'a mut dyn FnMut(Event),
    ) -> Result<Session<'a>> {
        let (request, store, settings) = (context.request, context.host.store, &bundle.settings);
        let mut frozen = site.freeze(&bundle.inputs)?;
        site.protect(&mut frozen, &settings.protect)?;
        if !settings.protect.is_empty() && frozen.protects_nothing() {
            observe(Event::Warning(format!(
                "protect matches no existing file: {}",
                list(&settings.protect)
            )));
        }
        save_frozen(&store.loop_directory(row.id), &frozen)?;
        let standard = Standard {
            verify: settings.verify.clone(),
            final_verify: settings.final_verify.clone(),
            scripts: bundle.scripts.clone(),
            timeout: settings.verify_timeout,
            deadline: settings.max_duration.map(|limit| after(clock::now(), limit)),
            frozen,
            originals: None,
        };
        saved.root = StoredPath(request.root.clone());
        let folder = request.folder().unwrap_or_else(|| store.loop_directory(row.id));
        let mut session = Session {
            exports: Exports::new(folder, settings, saved.policy.rounds == 0),
            lost: saved.take_lost_round(store)?,
            opening_review: None,
            head: None,
            latest: Latest::default(),
            left_out: Vec::new(),
            started: Stopwatch::start(),
            context,
            bundle,
            row,
            saved,
            site,
            standard,
            observe,
            inheritance,
        };
        let name = if session.site.checkpoints().is_empty() { "start" } else { "resume" };
        if let Some(snapshot) = session.checkpoint(name)? {
            session.start_from(&snapshot.tree)?;
            session
                .tell_of_left_out(snapshot.left_out.iter().map(|path| path.display().to_string()));
        }
        session.saved.left = None;
        session.save(LoopStatus::Running)?;
        (session.observe)(Event::Started);
        Ok(session)
    }

    /// Sets the original tests and the review's base, from the work tree as it is `now`.
    pub fn start_from(&mut self, now: &TreeId) -> Result<()> {
        self.saved.originals = None;
        if !self.bundle.settings.allow_test_edits {
            let originals = rerun::originals(
                &self.site,
                &self.standard,
                now,
                self.inheritance.tests.as_ref(),
                self.observe,
            )?;
            self.saved.originals = Some(originals);
        }
        self.standard.originals.clone_from(&self.saved.originals);
        self.saved.base = Some(self.inheritance.review_base(&self.site, now)?);
        self.saved.kept_trees().try_for_each(|(name, tree)| self.site.pin(name, tree))
    }

    pub fn tell_of_left_out(&mut self, paths: impl Iterator<Item = String>) {
        let news: Vec<_> = paths.filter(|path| !self.left_out.contains(path)).collect();
        if !news.is_empty() {
            self.note(format!(
                "Checkpoints and reviews leave out huge or unreadable files and inner repositories: {}.",
                list(&news)
            ));
        }
        self.left_out.extend(news);
    }

    pub fn note(&mut self, note: String) {
        (self.observe)(Event::Note(note));
    }

    pub fn warn(&mut self, warning: String) {
        (self.observe)(Event::Warning(warning));
    }

    pub fn checkpoint(&mut self, name: &str) -> Result<Option<Snapshot>> {
        let snapshot = self.site.checkpoint(name, None)?;
        self.head = snapshot.as_ref().map(|snapshot| snapshot.head.clone());
        Ok(snapshot)
    }

    pub fn save(&self, status: LoopStatus) -> Result<()> {
        Ok(self.context.host.store.save_loop(self.row.id, status, &self.saved, clock::now())?)
    }
}
