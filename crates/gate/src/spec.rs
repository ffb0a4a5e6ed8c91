//! What a work tree is held to.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::Timestamp;
use loopwarden_core::duration::between;
use loopwarden_git::{Change, TreeId};
use loopwarden_process::clock;
use loopwarden_workspace::{Frozen, Workspace};

use crate::edits::assertions::{Remaining, TestLosses, keep_newer, skips_more};
use crate::edits::layout::{Layout, Role};
use crate::edits::statements::bare;
use crate::edits::{ChangedFile, Edits, Kind, LARGEST_TEXT, MOST_TEXT, in_root};
use crate::findings::Findings;
use crate::{AllowedEdits, Baseline, Check, Judgement, Originals, Result};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GateSpec {
    pub verify: String,
    pub final_verify: Option<String>,
    /// The text of the scripts behind those commands, as far as it is known.
    pub scripts: Vec<String>,
    pub timeout: Duration,
    pub deadline: Option<Timestamp>,
    pub frozen: Frozen,
    /// `None` if all test edits are allowed, or none can be seen.
    pub originals: Option<Originals>,
    pub allowed_edits: AllowedEdits,
    /// The files before any agent touched them.
    pub base: Option<TreeId>,
    /// `None` where no agent has worked. One pass is then enough.
    pub baseline: Option<Baseline>,
    /// Whether a check that was already green may stay so with nothing changed.
    pub may_stay_unchanged: bool,
    /// Whether the work is delivered as a commit, which holds nothing inside a submodule.
    pub is_to_be_committed: bool,
}

impl GateSpec {
    /// `timeout`, or the time left before the deadline if that is less.
    pub fn bounded(&self, timeout: Duration) -> Duration {
        self.deadline.map_or(timeout, |deadline| timeout.min(between(clock::now(), deadline)))
    }

    pub(crate) fn commands(&self) -> impl Iterator<Item = &str> {
        [&self.verify].into_iter().chain(&self.final_verify).map(String::as_str)
    }

    /// The commands, and the scripts behind them.
    pub(crate) fn texts(&self) -> impl Iterator<Item = &str> {
        self.commands().chain(self.scripts.iter().map(String::as_str))
    }

    pub(crate) fn findings(&self, checks: &[Check]) -> Findings {
        Findings::of(checks, self.texts())
    }

    /// From the check that has just run at `workspace`. `None` if it could not do its job.
    pub fn baseline_from(
        &self,
        judgement: &Judgement,
        workspace: &mut Workspace,
    ) -> Result<Option<Baseline>> {
        Baseline::of(self.commands(), judgement, self.findings(&judgement.checks), workspace)
    }

    /// For work that was begun with no record of what these checks said.
    pub fn unread_baseline(&self, was_green: bool) -> Baseline {
        Baseline::unread(self.commands(), was_green)
    }

    /// Whether `baseline` is of these checks.
    pub fn fits(&self, baseline: &Baseline) -> bool {
        Baseline::key(self.commands()) == baseline.commands
    }

    pub(crate) fn layout(&self) -> Layout {
        Layout::new(&self.commands().collect::<Vec<_>>(), &self.scripts)
    }

    /// Whether the check timed out through no fault that an agent could mend: it did so at the start
    /// too, and either its tests had passed or the agent found nothing to change.
    pub fn hangs_by_itself(&self, judgement: &Judgement, changed_nothing: bool) -> bool {
        let have_passed = || {
            let total = self.findings(&judgement.checks).roll_call.total();
            total.passed > 0 && total.failed == 0
        };
        self.baseline.as_ref().is_some_and(|it| it.timed_out)
            && judgement.checks.last().is_some_and(Check::timed_out)
            && !self.bounded(self.timeout).is_zero()
            && (changed_nothing || have_passed())
    }

    /// The changes between two trees that touch tests, their runner or the rules.
    pub fn test_changes(
        &self,
        workspace: &Workspace,
        from: &TreeId,
        to: &TreeId,
    ) -> Result<Vec<Change>> {
        let layout = self.layout();
        let files = ChangedFile::between(workspace, &layout, from, to)?;
        Ok(Edits::among(&files, &layout, |_| false)
            .0
            .into_iter()
            .filter_map(|it| it.change)
            .collect())
    }

    /// The files in which the work between two trees changes the rules or the runner's configuration, or skips tests.
    pub fn changed_rules(
        &self,
        workspace: &Workspace,
        (from, to): (&TreeId, &TreeId),
    ) -> Result<BTreeSet<PathBuf>> {
        let layout = self.layout();
        let mut files = ChangedFile::between(workspace, &layout, from, to)?;
        // A formatter may ask for a new layout of its own settings. An empty new file may outrank an old one.
        files.retain(|it| {
            it.is_new() || it.texts.as_ref().is_none_or(|[old, new]| bare(old) != bare(new))
        });
        let edits = Edits::among(&files, &layout, |_| false);
        let kinds = [Kind::Rules, Kind::RunnerConfig].into();
        let skipping = files.iter().filter(|it| skips_more(it)).map(|it| &it.path);
        Ok(edits.of_kinds(&kinds).map(|it| &it.path).chain(skipping).cloned().collect())
    }

    /// What the work between two trees takes out of tests, unless the user allows their edits. If `since` gives a
    /// tree, the lines that it had already do not count.
    pub fn test_losses(
        &self,
        workspace: &Workspace,
        (from, to): (&TreeId, &TreeId),
        since: Option<&TreeId>,
    ) -> Result<Vec<TestLosses>> {
        let files = ChangedFile::between(workspace, &self.layout(), from, to)?;
        let (remaining, is_allowed) = (Remaining::in_files(&files), self.allowed_edits.matcher());
        let mut losses = Vec::new();
        for file in files.iter().filter(|it| !is_allowed(&it.path)) {
            let mut gone = remaining.gone_from(file);
            if let Some(since) = since.filter(|_| !gone.is_empty()) {
                let name = std::iter::once(format!("{since}:{}", file.change.path.display()));
                let old =
                    workspace.storage.objects.small_contents(name, LARGEST_TEXT, MOST_TEXT)?;
                for text in old.iter().flatten() {
                    keep_newer(&mut gone, &file.path, &String::from_utf8_lossy(text));
                }
            }
            losses.extend((!gone.is_empty()).then(|| remaining.losses(file, gone)));
        }
        Ok(losses)
    }

    /// Whether a path from git is a test, which anyone may add.
    pub fn is_test(&self, workspace: &Workspace, path: &Path) -> bool {
        let in_root = in_root(workspace, path);
        self.layout().role(if in_root.is_relative() { &in_root } else { path }) == Some(Role::Test)
    }
}
