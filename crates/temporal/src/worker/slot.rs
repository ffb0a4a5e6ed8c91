//! A folder for one checkout at a time. Its lock is free only when all its processes are dead.

use std::path::PathBuf;

use anyhow::{Context, Result};
use loopwarden_git::remove_checkout;
use loopwarden_store::{Lock, LockName, Store, create_private_dir};

pub struct Slot {
    pub folder: PathBuf,
    pub lock: Lock,
}

impl Slot {
    /// The first free one, emptied of whatever a killed worker left in it.
    pub fn take(store: &Store) -> Result<Slot> {
        for number in 0.. {
            let folder = store.directory().join("checkouts").join(number.to_string());
            let name = LockName::work_tree(&folder);
            if store.is_locked(&name)? {
                continue;
            }
            // A folder that cannot be emptied is passed over, so that it stops no other loop.
            if let Some(lock) = store.lock(name)?.filter(|_| remove_checkout(&folder).is_ok()) {
                create_private_dir(&folder)
                    .with_context(|| format!("cannot use {}", folder.display()))?;
                return Ok(Slot { folder, lock });
            }
        }
        anyhow::bail!("no folder is free for a checkout")
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        _ = remove_checkout(&self.folder);
    }
}
