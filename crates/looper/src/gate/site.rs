//! A work tree, with the places outside it where its copies and checkpoints are kept.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use loopwarden_git::{Repository, Snapshot, Snapshots};
use loopwarden_process::clock;
use loopwarden_store::{Checkpoint, create_private_dir};

use super::frozen::{self, Frozen, Tampering};
use super::swap::Swap;
use super::vault::Vault;
use crate::exports::is_own_output;
use crate::{Error, Result};

pub struct Site {
    /// Where commands run. It has no link among its folders.
    pub root: PathBuf,
    /// Ours alone, outside the work tree.
    pub(super) directory: PathBuf,
    pub(super) vault: Vault,
    /// `None` outside a git repository.
    pub snapshots: Option<Snapshots>,
    ref_folder: String,
    names: HashSet<String>,
    unrecorded: Vec<Checkpoint>,
}

impl Site {
    /// `ref_folder` is where under `refs/loopwarden` checkpoints go, and `taken` those there already.
    pub fn open(
        root: &Path,
        repository: Option<Repository>,
        directory: PathBuf,
        ref_folder: String,
        taken: &[Checkpoint],
    ) -> Result<Site> {
        create_private_dir(&directory).map_err(Error::io(&directory))?;
        let snapshots =
            repository.map(|it| Snapshots::begin(it, directory.join("index"), is_own_output));
        Ok(Site {
            root: root.to_owned(),
            vault: vault(root, &directory),
            snapshots: snapshots.transpose()?,
            directory,
            ref_folder,
            names: taken.iter().map(|checkpoint| checkpoint.name.clone()).collect(),
            unrecorded: Vec::new(),
        })
    }

    /// Snapshots the work tree and keeps it under `name`, or a variant if that is taken.
    pub fn checkpoint(&mut self, name: &str, round: Option<u32>) -> Result<Option<Snapshot>> {
        let Some(snapshots) = &mut self.snapshots else { return Ok(None) };
        let snapshot = snapshots.take()?;
        let variants = (2..).map(|number| format!("{name}.{number}"));
        let mut names = [name.to_owned()].into_iter().chain(variants);
        let name = names.find(|name| self.names.insert(name.clone())).unwrap_or_default();
        snapshots.repository().pin(&format!("{}/{name}", self.ref_folder), &snapshot.tree)?;
        let tree = snapshot.tree.0.clone();
        self.unrecorded.push(Checkpoint { name, round, tree, taken_at: clock::now() });
        Ok(Some(snapshot))
    }

    /// The checkpoints taken since the last call, for the history.
    pub fn take_checkpoints(&mut self) -> Vec<Checkpoint> {
        std::mem::take(&mut self.unrecorded)
    }

    pub fn ref_folder(&self) -> &str {
        &self.ref_folder
    }

    pub fn freeze(&mut self, inputs: &[PathBuf]) -> Result<Frozen> {
        Frozen::of_inputs(&mut self.vault, &self.root, inputs)
    }

    pub fn protect(&mut self, frozen: &mut Frozen, globs: &[String]) -> Result<()> {
        frozen.protect(&mut self.vault, &self.root, globs)
    }

    pub fn tamperings(&mut self, frozen: &Frozen) -> Result<Vec<Tampering>> {
        frozen.tamperings(&mut self.vault, &self.root)
    }

    /// Puts frozen files back, after a checkpoint named `name` of what stands in their place.
    pub fn undo(
        &mut self,
        tamperings: &[Tampering],
        name: &str,
        round: Option<u32>,
    ) -> Result<Option<Snapshot>> {
        if tamperings.is_empty() {
            return Ok(None);
        }
        let snapshot = self.checkpoint(name, round)?;
        frozen::undo(&mut self.vault, tamperings)?;
        Ok(snapshot)
    }

    /// Where a tampered file's frozen copy is.
    pub fn frozen_copy(&self, tampering: &Tampering) -> Option<PathBuf> {
        self.vault.copy_of(&tampering.frozen)
    }

    /// Brings back the agent's files, if a kill came while the original tests stood in for them.
    pub fn recover(root: &Path, directory: &Path) -> Result<Vec<PathBuf>> {
        Swap::recover(&mut vault(root, directory), directory)
    }

    pub fn needs_recovery(directory: &Path) -> bool {
        Swap::is_pending(directory)
    }
}

fn vault(root: &Path, directory: &Path) -> Vault {
    Vault::new(root, directory.join("copies"))
}
