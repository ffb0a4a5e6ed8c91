//! Looks at, brings back and expires the checkpoints of past loops.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use loopwarden_git::{Repository, Restored, TreeId};
use loopwarden_store::{Checkpoint, LockName, LoopRow, LoopStatus, Store};

use crate::driver::ref_folder;
use crate::driver::saved::Saved;
use crate::driver::work_tree::WorkTree;
use crate::gate::Site;
use crate::{Error, Event, Result};

const BEFORE_RESTORE: &str = "before-restore";

/// One loop's checkpoints.
pub struct Timeline<'a> {
    store: &'a Store,
    tree: WorkTree,
    repository: Repository,
    pub row: LoopRow,
    /// Oldest first, and never empty.
    pub checkpoints: Vec<Checkpoint>,
}

impl<'a> Timeline<'a> {
    /// The latest loop's in the work tree that holds `directory`, or the one with the given id.
    pub fn open(store: &'a Store, directory: &Path, id: Option<i64>) -> Result<Timeline<'a>> {
        let tree = WorkTree::at(directory, store)?;
        let repository = Repository::discover(directory)?;
        for row in tree.loops.iter().filter(|row| id.is_none_or(|id| id == row.id.0)) {
            let checkpoints = store.checkpoints(row.id)?;
            // A loop that never got to a round has nothing to show, and must not hide the last.
            if checkpoints.iter().any(|it| it.round.is_some() || id.is_some()) {
                return Ok(Timeline { store, row: row.clone(), tree, repository, checkpoints });
            }
        }
        let which = id.map_or("no loop has".into(), |id| format!("loop {id} has no"));
        Err(Error::Input(format!(
            "{which} checkpoints in {}; they come from `loopwarden run`, and expire with `prune`",
            tree.top.display()
        )))
    }

    /// The other loops of this work tree, the most recent first.
    pub fn other_loops(&self) -> impl Iterator<Item = &LoopRow> {
        self.tree.loops.iter().filter(|row| row.id != self.row.id)
    }

    /// A checkpoint by its name or its round's number. Round 0 is the start.
    fn position(&self, name: &str) -> Result<usize> {
        let name = match name.parse::<u32>() {
            Ok(0) => "start".to_owned(),
            Ok(round) => format!("round-{round}"),
            Err(_) => name.to_owned(),
        };
        self.checkpoints.iter().position(|checkpoint| checkpoint.name == name).ok_or_else(|| {
            Error::Input(format!(
                "there is no checkpoint {name:?}; `loopwarden diff --list` shows them"
            ))
        })
    }

    /// What a checkpoint or round changed; with no name, what the whole loop did.
    pub fn diff(&self, name: Option<&str>, as_table: bool) -> Result<Vec<u8>> {
        let (from, to) = match name.map(|name| self.position(name)).transpose()? {
            None => {
                let last =
                    self.checkpoints.iter().rposition(|it| !it.name.starts_with(BEFORE_RESTORE));
                (0, last.unwrap_or(0))
            }
            Some(to) => {
                // A round begins before its refused attempts and whatever was undone in it.
                let round = self.checkpoints[to].round;
                let earlier = self.checkpoints[..to]
                    .iter()
                    .rposition(|it| round.is_none() || it.round != round);
                (earlier.unwrap_or(0), to)
            }
        };
        let [from, to] = [from, to].map(|at| TreeId(self.checkpoints[at].tree.clone()));
        Ok(if as_table {
            self.repository.diff_stat(&from, &to)?
        } else {
            self.repository.patch(&from, &to)?
        })
    }

    /// The checkpoint that undoes the latest restore.
    pub fn before_last_restore(&self) -> Result<String> {
        let last = self.checkpoints.iter().rfind(|it| it.name.starts_with(BEFORE_RESTORE));
        last.map(|it| it.name.clone()).ok_or(Error::Input("there is no restore to undo".into()))
    }

    /// Brings the work tree back to a checkpoint, after taking one of how it is now.
    pub fn restore(
        mut self,
        name: &str,
        observe: &mut dyn FnMut(Event),
    ) -> Result<(String, Restored)> {
        let target = self.checkpoints[self.position(name)?].clone();
        let _lock = self.tree.claim(self.store, observe)?;
        let (id, repository) = (self.row.id, Some(self.repository.clone()));
        let directory = self.store.loop_directory(id);
        let mut site = Site::open(
            &self.tree.top,
            repository,
            directory,
            ref_folder(&self.row),
            &self.checkpoints,
        )?;
        let now = site.checkpoint(BEFORE_RESTORE, None)?;
        site.take_checkpoints().iter().try_for_each(|it| self.store.add_checkpoint(id, it))?;
        let restored = match (&site.snapshots, now) {
            (Some(snapshots), Some(now)) => snapshots.restore(&now.tree, &TreeId(target.tree))?,
            _ => Restored::default(),
        };
        // Tests brought back from a round are still an agent's, not the user's own.
        let mut saved: Saved = self.store.loop_state(id)?;
        saved.left_tests = None;
        self.store.save_loop(id, self.row.status, &saved, loopwarden_process::clock::now())?;
        Ok((target.name, restored))
    }
}

/// What `prune` removed, or would remove.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Pruned {
    pub transcripts: usize,
    pub loops: usize,
    pub checkpoints: usize,
}

/// Expires the transcripts and checkpoints of whatever was last active before `cutoff`.
pub fn prune(store: &Store, cutoff: Timestamp, dry_run: bool) -> Result<Pruned> {
    let mut pruned = Pruned::default();
    for (id, path) in store.transcripts_before(cutoff)? {
        pruned.transcripts += 1;
        if !dry_run {
            store.delete_transcript(id, &path)?;
        }
    }
    for row in store.loops_before(cutoff)? {
        let directory: PathBuf = store.loop_directory(row.id);
        if store.is_locked(&LockName::work_tree(&row.work_tree))?
            || Site::needs_recovery(&directory)
        {
            continue;
        }
        // Forgetting an unfinished loop's original tests would let a rerun take its edits for them.
        let saved: Saved = store.loop_state(row.id)?;
        let is_latest =
            store.loops_in(&row.work_tree)?.iter().find(|it| it.key == row.key) == Some(&row);
        let still_needed = is_latest
            && row.status != LoopStatus::Complete
            && row.work_tree.exists()
            && (saved.may_hold_test_edits() || row.status == LoopStatus::Running);
        let checkpoints = store.checkpoints(row.id)?.len();
        pruned.checkpoints += checkpoints;
        pruned.loops += usize::from(!still_needed);
        if dry_run || (still_needed && checkpoints == 0) {
            continue;
        }
        if let Ok(repository) = Repository::discover(&row.work_tree) {
            repository.unpin_all(&ref_folder(&row))?;
            if let Some(originals) =
                saved.originals.filter(|it| still_needed && repository.has(&it.tree))
            {
                repository.pin(&format!("{}/originals", ref_folder(&row)), &originals.tree)?;
            }
        }
        store.delete_checkpoints(row.id)?;
        if !still_needed {
            store.delete_loop(row.id)?;
            if directory.exists() {
                std::fs::remove_dir_all(&directory).map_err(Error::io(&directory))?;
            }
        }
    }
    Ok(pruned)
}
