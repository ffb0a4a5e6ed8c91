//! Clears away what a merged task leaves. Each step can be taken again after a kill.

use loopwarden_core::path::StoredPath;
use loopwarden_core::recovery::EventKind;

use crate::Result;
use crate::board::{Card, Stage, Work};
use crate::fleet::{Fleet, lock};
use crate::workplace::Workplace;

impl Fleet<'_> {
    /// Removes a merged task's work tree, unless something in it was not merged. `place` is `None`
    /// if its folder has already gone.
    pub fn clear_away(&self, card: &mut Card, place: Option<Workplace>) -> Result<()> {
        let (Stage::Merged(merged), Some(work)) = (&card.stage, &card.work) else { return Ok(()) };
        if place.map_or(Ok(false), |mut place| place.holds_more_than(merged, work))? {
            let text =
                format!("{} is kept, since it holds more than was merged", work.place.display());
            self.tell(Some(&card.task.id), EventKind::Warning, text);
            card.kept = Some(StoredPath(work.place.clone()));
        } else {
            self.remove(&card.task.id, work, merged)?;
        }
        card.work = None;
        self.save(card)
    }

    /// The work tree. Its branch and checkpoints go too, unless someone has gone on with them.
    fn remove(&self, id: &str, work: &Work, merged: &str) -> Result<()> {
        let (repository, _turn) = (&self.repository, lock(&self.work_trees));
        repository.unlink_work_tree(&work.place)?;
        if let Some(tip) = repository.tip_of(&work.branch)? {
            if !repository.contains(merged, &tip)?
                || repository.checkout_of(&work.branch)?.is_some()
            {
                return Ok(());
            }
            repository.delete_branch(&work.branch, &tip)?;
        }
        repository.unpin_all(&self.ref_folder(id))?;
        _ = std::fs::remove_dir_all(self.directory.join("sites").join(id));
        Ok(())
    }

    /// Finishes what a kill or a fault cut short. A failure here costs disk space and no more.
    pub fn tidy(&self) {
        let cards = self.books().board.cards.clone();
        for mut card in cards {
            let (Stage::Merged(_), Some(work)) = (&card.stage, &card.work) else { continue };
            let (id, folder) = (card.task.id.clone(), work.place.clone());
            let open = || Workplace::at(self, self.linked_at(&folder)?, &id);
            let place = folder.exists().then(open).transpose();
            if let Err(error) = place.and_then(|place| self.clear_away(&mut card, place)) {
                let text = format!("its work tree could not be cleared away: {error}");
                self.tell(Some(&id), EventKind::Warning, text);
            }
        }
        _ = self.remove_staging();
    }
}
