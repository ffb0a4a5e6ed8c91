//! A folder for one checkout at a time. Its lock is free only when all its processes are dead.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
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
            if let Some(lock) = store.lock(name)?.filter(|_| clear(&folder)) {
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
        clear(&self.folder);
    }
}

fn clear(folder: &Path) -> bool {
    if std::fs::remove_dir_all(folder).is_err() {
        make_writable(folder);
        let _ = std::fs::remove_dir_all(folder);
    }
    folder.symlink_metadata().is_err()
}

/// Some tools, such as Go, leave read-only folders.
fn make_writable(folder: &Path) {
    if !folder.symlink_metadata().is_ok_and(|it| it.is_dir()) {
        return;
    }
    #[cfg(unix)]
    let _ = std::fs::set_permissions(folder, std::os::unix::fs::PermissionsExt::from_mode(0o700));
    std::fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .for_each(|it| make_writable(&it.path()));
}
