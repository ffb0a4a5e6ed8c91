//! Decides what a rerun takes over: frozen files, original tests, and a round that was cut short.

use loopwarden_core::loop_policy::Cost;
use loopwarden_git::{Snapshot, TreeId};
use loopwarden_store::{LoopRow, LoopStatus, Store};

use super::FrozenChanges;
use super::saved::{Saved, load_frozen};
use crate::gate::{Originals, Site, Standard, Tampering};
use crate::round::Attempt;
use crate::{Error, Event, Result, list};

/// The loop that a request goes on with, if the latest one with its key is unfinished.
pub(super) fn resumable<'a>(loops: &'a [LoopRow], key: &str) -> Option<&'a LoopRow> {
    let unfinished = [LoopStatus::Running, LoopStatus::Interrupted, LoopStatus::Parked];
    loops.iter().find(|row| row.key == key).filter(|row| unfinished.contains(&row.status))
}

/// The loop whose original tests still stand: this one's last go, or else the tree's.
pub(super) fn predecessor(store: &Store, loops: &[LoopRow], key: &str) -> Result<Option<Saved>> {
    for row in loops.iter().find(|row| row.key == key).into_iter().chain(loops.first()) {
        let saved: Saved = store.loop_state(row.id)?;
        if row.status != LoopStatus::Complete && saved.may_hold_test_edits() {
            return Ok(Some(saved));
        }
    }
    Ok(None)
}

/// Deals with frozen files that differ from `row`'s copies. Returns those that need a decision.
pub(super) fn settle_frozen(
    store: &Store,
    row: &LoopRow,
    site: &mut Site,
    choice: Option<FrozenChanges>,
    observe: &mut dyn FnMut(Event),
) -> Result<Vec<Tampering>> {
    let Some(frozen) = load_frozen(&store.loop_directory(row.id))? else { return Ok(Vec::new()) };
    let changed = site.tamperings(&frozen)?;
    // A loop that stopped in order left its frozen files intact, so the change is the user's.
    let choice = choice.or((row.status != LoopStatus::Running).then_some(FrozenChanges::Keep));
    match choice {
        _ if changed.is_empty() => {}
        None => return Ok(changed),
        Some(FrozenChanges::Keep) => observe(Event::Warning(format!(
            "frozen files differ from the last run's, and are taken as they are now: {}",
            list(&changed)
        ))),
        Some(FrozenChanges::Undo) => {
            site.undo(&changed, "before-undo", None)?;
            observe(Event::Note(format!("Put the frozen files back: {}.", list(&changed))));
        }
    }
    Ok(Vec::new())
}

/// The original tests for a run that starts from `now`: the tests as they stand, except that
/// edits which an agent left behind are not taken over.
pub(super) fn originals(
    site: &Site,
    standard: &Standard,
    now: &Snapshot,
    predecessor: Option<&Saved>,
    observe: &mut dyn FnMut(Event),
) -> Result<Originals> {
    let mut originals =
        Originals { tree: now.tree.clone(), ignored_config: standard.ignored_config(site)? };
    let (Some(snapshots), Some(Saved { originals: Some(earlier), left_tests, .. })) =
        (&site.snapshots, predecessor)
    else {
        return Ok(originals);
    };
    if !snapshots.repository().has(&earlier.tree) {
        return Err(Error::Input(
            "the original tests that the last run kept are no longer in this repository; \
             check the tests as they are now, then pass --fresh to accept them"
                .into(),
        ));
    }
    let mut edits = standard.test_changes(site, &earlier.tree, &now.tree)?;
    if let Some(left) = left_tests {
        // A file that is no longer as the agent left it has been in the user's hands.
        edits.retain(|edit| {
            left.iter().any(|(path, entry)| path.0 == edit.path && *entry == edit.after)
        });
    }
    let existing: Vec<_> =
        edits.iter().filter(|edit| edit.before.is_some()).map(|it| it.path.display()).collect();
    if !existing.is_empty() {
        observe(Event::Note(format!(
            "An earlier run edited {}. Green must still hold with the originals \
             (--allow-test-edits or --fresh accepts the edits).",
            list(existing)
        )));
    }
    originals.tree = snapshots.reverted(&now.tree, &edits)?;
    originals.ignored_config.retain(|path| earlier.ignored_config.contains(path));
    Ok(originals)
}

impl Saved {
    /// Closes the account of a round that a kill cut short, and returns what it had spent.
    pub(super) fn take_lost_round(&mut self, store: &Store) -> Result<Option<Cost>> {
        let Some(id) = self.open_run.take() else { return Ok(None) };
        let usage = store.run(id)?.map(|run| run.usage).unwrap_or_default();
        self.usage += usage;
        self.memory.attempts.push(Attempt {
            round: self.policy.rounds,
            result: "cut short when the loop was killed".to_owned(),
            cost_usd: usage.cost_usd,
            ..Attempt::default()
        });
        Ok(Some(Cost::AtLeast(usage.cost_usd.unwrap_or(0.0))))
    }

    /// Notes how the tests stand as the loop stops in order.
    pub(super) fn note_left_tests(
        &mut self,
        site: &Site,
        standard: &Standard,
        now: &TreeId,
    ) -> Result<()> {
        let Some(originals) = &self.originals else { return Ok(()) };
        let edits = standard.test_changes(site, &originals.tree, now)?.into_iter();
        self.left_tests =
            Some(edits.map(|it| (loopwarden_core::path::StoredPath(it.path), it.after)).collect());
        Ok(())
    }
}
