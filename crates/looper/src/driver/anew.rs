//! A leg's commit holds no ignored file, so its green must not depend on one that it made.

use std::collections::HashSet;
use std::path::PathBuf;

use super::session::Session;
use crate::exports::is_own_output;
use crate::gate::{Gate, OnTestEdits, Verdict};
use crate::round::missing_deliverables;
use crate::{Event, Result};

impl Session<'_> {
    /// The files and whole folders that git ignores now, from the top of the work tree.
    pub(super) fn ignored(&self) -> Result<Vec<PathBuf>> {
        let Some(snapshots) = &self.site.snapshots else { return Ok(Vec::new()) };
        Ok(snapshots.ignored_paths()?)
    }

    /// Deletes the ignored paths that are not `known`, so it is only for a throwaway checkout.
    /// Returns them if the work is no longer green.
    pub(super) fn missed_once_deleted(&mut self, known: &[PathBuf]) -> Result<Vec<PathBuf>> {
        let Some(snapshots) = &mut self.site.snapshots else { return Ok(Vec::new()) };
        // What a snapshot holds does not count as ignored.
        snapshots.take()?;
        let top = snapshots.repository().top().to_owned();
        let known: HashSet<_> = known.iter().map(PathBuf::as_path).collect();
        let mut new = self.ignored()?;
        new.retain(|path| {
            !path.ancestors().any(|it| known.contains(it)) && !is_own_output(&top.join(path))
        });
        if new.is_empty() {
            return Ok(new);
        }
        for path in new.iter().map(|path| top.join(path)) {
            let _ = std::fs::remove_file(&path).or_else(|_| std::fs::remove_dir_all(&path));
        }
        let observe = &mut *self.observe;
        let mut gate = Gate {
            site: &mut self.site,
            standard: &self.standard,
            supervisor: self.context.supervisor,
            logs: self.exports.logs().join("without-ignored"),
            label: "without-ignored",
            round: None,
            on_phase: &mut |phase| observe(Event::Phase(phase)),
        };
        let verdict = gate.judge(OnTestEdits::Keep)?.verdict;
        let is_green = verdict == Verdict::Green
            && missing_deliverables(&self.bundle.settings, &self.site.root).is_empty();
        Ok(if is_green { Vec::new() } else { new })
    }
}
