//! One process's time with a loop: its state, how that is saved, and how it begins and closes.

use loopwarden_agents::{Account, Environment, accounts_for};
use loopwarden_core::duration::after;
use loopwarden_core::loop_policy::{Cost, End};
use loopwarden_core::path::StoredPath;
use loopwarden_git::{Head, Snapshot};
use loopwarden_process::Supervisor;
use loopwarden_process::clock::{self, Stopwatch};
use loopwarden_store::{LockName, LoopRow, LoopStatus};

use super::saved::{Saved, save_frozen};
use super::{Choices, Host, rerun};
use crate::bundle::{Request, Settings};
use crate::ending::Facts;
use crate::exports::Exports;
use crate::gate::{Judgement, Site, Standard};
use crate::{Bundle, Event, Result, Summary, list};

/// What does not change while a loop runs.
pub(super) struct Context<'a> {
    pub request: &'a Request,
    pub choices: Choices,
    pub host: &'a Host<'a>,
    pub supervisor: &'a Supervisor,
    pub lock: &'a LockName,
    pub accounts: Vec<Account>,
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
    /// The loop whose original tests are still to be taken over.
    pub predecessor: Option<Saved>,
    /// What a round that a kill cut short had spent, until the policy has been told.
    pub lost: Option<Cost>,
    pub head: Option<Head>,
    pub latest: Latest,
    started: Stopwatch,
}

/// The latest evidence, for the closing words.
#[derive(Default)]
pub(crate) struct Latest {
    pub judgement: Option<Judgement>,
    pub fault: Option<String>,
    pub account: Option<String>,
}

pub(super) fn accounts(
    settings: &Settings,
    choices: Choices,
    host: &Host<'_>,
    observe: &mut dyn FnMut(Event),
) -> Result<Vec<Account>> {
    let (runtime, options, inherited) =
        (settings.runtime()?, settings.agent_options(), Environment::inherited());
    let accounts = accounts_for(runtime, &options, host.accounts, &inherited, choices.use_api_key)?;
    if let Some(key) = accounts.iter().find_map(|account| account.dropped_key) {
        observe(Event::Warning(format!(
            "{key} is set and would be billed in place of your subscription, so the agent does \
             not get it; pass --use-api-key to use it"
        )));
    }
    if choices.retry_accounts {
        accounts.iter().try_for_each(|account| host.store.release_account(&account.key))?;
    }
    Ok(accounts)
}

impl<'a> Session<'a> {
    pub fn begin(
        context: Context<'a>,
        bundle: Bundle,
        row: LoopRow,
        mut saved: Saved,
        mut site: Site,
        predecessor: Option<Saved>,
        observe: &'a mut dyn FnMut(Event),
    ) -> Result<Session<'a>> {
        let (request, store, settings) = (context.request, context.host.store, &bundle.settings);
        let mut frozen = site.freeze(&request.inputs())?;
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
        let exports = Exports::new(folder, settings, saved.policy.rounds == 0);
        let mut session = Session {
            lost: saved.take_lost_round(store)?,
            head: None,
            latest: Latest::default(),
            started: Stopwatch::start(),
            context,
            bundle,
            row,
            saved,
            site,
            standard,
            exports,
            observe,
            predecessor,
        };
        let name = if session.saved.policy.rounds == 0 { "start" } else { "resume" };
        if let Some(snapshot) = session.checkpoint(name)? {
            session.hold_tests_to(&snapshot)?;
            if !snapshot.left_out.is_empty() {
                session.note(format!(
                    "Checkpoints leave out files over 10 MiB or unreadable: {}.",
                    list(snapshot.left_out.iter().map(|path| path.display()))
                ));
            }
        }
        session.saved.left_tests = None;
        session.save(LoopStatus::Running)?;
        (session.observe)(Event::Started);
        Ok(session)
    }

    /// Sets the original tests, from the work tree as it is `now`.
    pub fn hold_tests_to(&mut self, now: &Snapshot) -> Result<()> {
        self.saved.originals = None;
        if let (Some(snapshots), false) =
            (&self.site.snapshots, self.bundle.settings.allow_test_edits)
        {
            let originals = rerun::originals(
                &self.site,
                &self.standard,
                now,
                self.predecessor.as_ref(),
                self.observe,
            )?;
            snapshots
                .repository()
                .pin(&format!("{}/originals", self.site.ref_folder()), &originals.tree)?;
            self.saved.originals = Some(originals);
        }
        self.standard.originals = self.saved.originals.clone();
        Ok(())
    }

    pub fn note(&mut self, note: String) {
        (self.observe)(Event::Note(note));
    }

    pub fn checkpoint(&mut self, name: &str) -> Result<Option<Snapshot>> {
        let snapshot = self.site.checkpoint(name, None)?;
        self.head = snapshot.as_ref().map(|snapshot| snapshot.head.clone());
        Ok(snapshot)
    }

    pub fn save(&mut self, status: LoopStatus) -> Result<()> {
        let store = self.context.host.store;
        store.atomically(|| self.save_within(status))
    }

    /// Saves within the caller's transaction.
    pub fn save_within(&mut self, status: LoopStatus) -> Result<()> {
        let store = self.context.host.store;
        for checkpoint in self.site.take_checkpoints() {
            store.add_checkpoint(self.row.id, &checkpoint)?;
        }
        Ok(store.save_loop(self.row.id, status, &self.saved, clock::now())?)
    }

    pub fn close(mut self, end: End) -> Result<Summary> {
        let tamperings = self.site.tamperings(&self.standard.frozen)?;
        if !tamperings.is_empty() {
            // No agent has run since they were last checked, so this may be the user's edit.
            (self.observe)(Event::Warning(format!(
                "frozen files changed while no agent ran: {}",
                list(&tamperings)
            )));
        }
        let mut changes = None;
        if let Some(last) = self.checkpoint("end")? {
            self.saved.note_left_tests(&self.site, &self.standard, &last.tree)?;
            self.save(LoopStatus::Running)?;
            let first = self.context.host.store.checkpoints(self.row.id)?.into_iter().next();
            if let (Some(snapshots), Some(first)) = (&self.site.snapshots, first) {
                let stat = snapshots
                    .repository()
                    .diff_stat(&loopwarden_git::TreeId(first.tree), &last.tree)?;
                changes = Some(String::from_utf8_lossy(&stat).into_owned());
            }
        }
        self.save(match end {
            End::Green | End::AlreadyGreen => LoopStatus::Complete,
            End::OutOfRounds | End::Stagnant(_) => LoopStatus::Incomplete,
            End::Interrupted => LoopStatus::Interrupted,
            End::AgentMissing | End::Parked(_) => LoopStatus::Parked,
        })?;
        let facts = Facts {
            request: self.context.request,
            settings: &self.bundle.settings,
            saved: &self.saved,
            latest: &self.latest,
            exports: &self.exports,
            elapsed: self.started.elapsed(),
            changes,
        };
        let mut summary = facts.summarise(end);
        summary.report =
            self.exports.close(&summary, &facts).map(|path| facts.request.shown(&path));
        if let Some(trouble) = self.exports.trouble() {
            (self.observe)(Event::Warning(trouble));
        }
        Ok(summary)
    }
}
