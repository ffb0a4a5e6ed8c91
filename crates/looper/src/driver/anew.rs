//! A leg's commit holds less than its checkout does: no ignored file, no empty folder, and line
//! ends as git stores them. So a green counts only if a new checkout of that commit is green too.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use loopwarden_core::record::{Ending, StopReason};
use loopwarden_git::Repository;

use super::session::Session;
use crate::exports::is_own_output;
use crate::gate::{Frozen, Gate, OnTestEdits, Site, Standard, Verdict};
use crate::round::missing_deliverables;
use crate::{Error, Event, Result, list};

pub(super) enum Anew {
    Green,
    Interrupted,
    /// With the cause.
    NotGreen(String),
}

impl Session<'_> {
    /// The files and whole folders that git ignores now, from the top of the work tree.
    pub(super) fn ignored(&self) -> Result<Vec<PathBuf>> {
        let Some(snapshots) = &self.site.snapshots else { return Ok(Vec::new()) };
        Ok(snapshots.ignored_paths()?)
    }

    /// Runs `setup` and the check in a new checkout of `commit`. `known` is what `setup` ignores.
    pub(super) fn check_anew(
        &mut self,
        repository: &Repository,
        commit: &str,
        known: &[PathBuf],
    ) -> Result<Anew> {
        let folder = self.context.host.store.loop_directory(self.row.id).join("anew");
        let top = folder.join("files").join(repository.top().file_name().unwrap_or_default());
        repository.copy_at(commit, None, &top)?;
        let root = top.join(self.site.root.strip_prefix(repository.top()).unwrap_or(Path::new("")));
        let root = root.canonicalize().map_err(Error::io(&root))?;
        let mut site = Site::open(&root, None, folder.join("site"), String::new())?;

        let setup = self.bundle.settings.setup.clone();
        let timeout = self.standard.timeout;
        let setup = setup.map(|command| self.run_setup(&command, &root, timeout));
        let cause = match setup.as_ref().filter(|it| !it.ending.is_success()) {
            Some(it) if it.ending == Ending::Stopped(StopReason::Interrupted) => {
                return Ok(Anew::Interrupted);
            }
            Some(failed) => format!("setup failed: {}", failed.account),
            None => {
                // The frozen files and the original tests have been held to already.
                let (frozen, standard) = (Frozen::default(), self.standard.clone());
                let observe = &mut *self.observe;
                let mut gate = Gate {
                    site: &mut site,
                    standard: &Standard { frozen, originals: None, deadline: None, ..standard },
                    supervisor: self.context.supervisor,
                    logs: self.exports.logs().join("anew"),
                    label: "anew",
                    round: None,
                    on_phase: &mut |phase| observe(Event::Phase(phase)),
                };
                let judgement = gate.judge(OnTestEdits::Keep)?;
                let missing = missing_deliverables(&self.bundle.settings, &root);
                match judgement.verdict {
                    Verdict::Green if missing.is_empty() => return Ok(Anew::Green),
                    Verdict::Green => format!("it lacks {}", list(missing)),
                    Verdict::Interrupted => return Ok(Anew::Interrupted),
                    _ => judgement.describe(),
                }
            }
        };
        let known: HashSet<_> = known.iter().map(PathBuf::as_path).collect();
        let mut new = self.ignored()?;
        new.retain(|path| {
            !path.ancestors().any(|it| known.contains(it))
                && !is_own_output(&repository.top().join(path))
        });
        let suspects = match new.is_empty() {
            true => String::new(),
            false => format!(": {}", list(new.iter().map(|path| path.display()))),
        };
        Ok(Anew::NotGreen(format!(
            "the work is not green in a new checkout ({cause}). It may need an empty folder, or \
             files that git ignores (stop ignoring them, or have setup make them){suspects}"
        )))
    }
}
