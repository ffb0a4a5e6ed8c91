//! The mission's branch. A person may commit there, but an agent's work gets there only by the gate.

use std::path::PathBuf;
use std::time::Duration;

use loopwarden_core::recovery::EventKind;
use loopwarden_git::Repository;

use crate::fleet::{Fleet, lock};
use crate::landing::STAGING;
use crate::{Error, Result, Task};

impl Fleet<'_> {
    /// Where the branch stands, once any commit that an agent put there has been moved aside.
    pub fn tip(&self) -> Result<String> {
        let (branch, mut known) = (self.mission.branch(), lock(&self.known_tip));
        let gone =
            || Error::Input(format!("the branch {branch} has been deleted; run the mission again"));
        let tip = self.repository.tip_of(&branch)?.ok_or_else(gone)?;
        if let Some(known) = known.as_ref().filter(|known| **known != tip)
            && !self.repository.contains(known, &tip)?
            && self.task_trees().any(|tree| tree.has_made(&tip).unwrap_or(false))
            && self.users_checkout()?.is_none()
        {
            let aside =
                format!("loopwarden-tasks/{}/_unverified-{}", self.mission.name, &tip[..10]);
            if self.repository.tip_of(&aside)?.is_none() {
                self.repository.move_branch(&aside, None, &tip)?;
            }
            self.repository.move_branch(&branch, Some(&tip), known)?;
            let text = format!("an agent put unverified work on {branch}; it was moved to {aside}");
            self.tell(None, EventKind::Warning, text);
            return Ok(known.clone());
        }
        Ok(known.insert(tip).clone())
    }

    /// Moves the branch, but only from `from`.
    pub fn advance(&self, from: &str, to: &str) -> Result<()> {
        let mut known = lock(&self.known_tip);
        self.repository.move_branch(&self.mission.branch(), Some(from), to)?;
        *known = Some(to.to_owned());
        Ok(())
    }

    /// Moving a branch that is checked out would leave that checkout with phantom changes.
    pub fn wait_for_branch(&self, task: &Task) -> Result<bool> {
        let (branch, waiting) =
            (self.mission.branch(), loopwarden_process::clock::Stopwatch::start());
        let mut told = false;
        while let Some(checkout) = self.users_checkout()? {
            let remedy = format!(
                "{branch} is checked out in {}; run `git switch --detach` there",
                checkout.display()
            );
            if waiting.elapsed() > self.mission.limits().max_wait {
                return Err(Error::Input(remedy));
            } else if self.is_halting() {
                return Ok(false);
            } else if !std::mem::replace(&mut told, true) {
                self.tell(
                    Some(&task.id),
                    EventKind::Asking,
                    format!("cannot be merged while {remedy}"),
                );
            }
            self.interrupt.sleep(Duration::from_secs(1));
        }
        Ok(true)
    }

    /// Where a person has the branch checked out. A work tree of our own is made to let go of it.
    fn users_checkout(&self) -> Result<Option<PathBuf>> {
        match self.repository.checkout_of(&self.mission.branch())? {
            Some(place) if place.starts_with(self.directory.join("trees")) => {
                self.linked_at(&place)?.detach()?;
                Ok(None)
            }
            other => Ok(other),
        }
    }

    fn task_trees(&self) -> impl Iterator<Item = Repository> {
        let places =
            std::fs::read_dir(self.directory.join("trees")).into_iter().flatten().flatten();
        places
            .filter(|it| it.file_name() != STAGING)
            .filter_map(|it| self.linked_at(&it.path()).ok())
    }
}
