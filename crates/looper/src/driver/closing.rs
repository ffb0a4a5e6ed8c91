//! What comes after the last round: the final checkpoint, the saved end, and the report.

use loopwarden_core::loop_policy::End;
use loopwarden_core::text;
use loopwarden_git::TreeId;
use loopwarden_store::LoopStatus;

use super::session::Session;
use crate::bundle::read_text;
use crate::ending::Facts;
use crate::steering::Order;
use crate::{Result, Summary, lessons, list};

impl Session<'_> {
    pub(super) fn close(mut self, end: End) -> Result<Summary> {
        let was_asked =
            [Order::Stop, Order::StopAfterRound].iter().any(|it| self.context.steering.stands(*it));
        let end = if end == End::Interrupted && was_asked { End::Stopped } else { end };
        let tamperings = self.site.tamperings(&self.standard.frozen)?;
        if !tamperings.is_empty() {
            // No agent has run since they were last checked, so this may be the user's edit.
            self.warn(format!("frozen files changed while no agent ran: {}", list(&tamperings)));
        }
        let snapshot = self.checkpoint("end")?;
        let (last, left_out) = snapshot.map(|it| (it.tree, it.left_out)).unzip();
        let changes = last.as_ref().map(|last| self.leave(last)).transpose()?;
        self.save(match end {
            End::Green | End::AlreadyGreen => LoopStatus::Complete,
            End::OutOfRounds | End::Stagnant(_) | End::ReviewGate => LoopStatus::Incomplete,
            End::Interrupted | End::Stopped => LoopStatus::Interrupted,
            End::AgentMissing | End::Parked(_) => LoopStatus::Parked,
        })?;
        if end == End::Green {
            self.write_lessons();
        }
        let is_over =
            !matches!(end, End::Interrupted | End::Stopped | End::AgentMissing | End::Parked(_));
        for (_, hint) in self.context.steering.hints().into_iter().filter(|_| is_over) {
            self.warn(format!("no round got the hint {:?}", text::one_line(&hint, 80)));
        }
        let committed = last
            .filter(|_| end == End::Green && self.context.choices.commit_when_green)
            .is_some_and(|it| self.commit(&it));
        let facts = Facts {
            request: self.context.request,
            settings: &self.bundle.settings,
            saved: &self.saved,
            latest: &self.latest,
            exports: &self.exports,
            elapsed: self.started.elapsed(),
            changes,
        };
        let mut summary = facts.summarise(end);
        if let Some(branch) =
            self.head.as_ref().and_then(|head| head.branch.as_ref()).filter(|_| committed)
        {
            summary.advice = format!(
                "The work is committed. Read it with `git diff ...{branch}`, then `git merge {branch}`."
            );
            if let Some(left_out) = left_out.filter(|it| !it.is_empty()) {
                summary.advice += &format!(
                    " The commit lacks {}, which only {} holds.",
                    list(left_out.iter().map(|path| path.display())),
                    self.site.root.display()
                );
            }
        }
        summary.orders = self.context.steering.standing();
        summary.report =
            self.exports.close(&summary, &facts).map(|path| facts.request.shown(&path));
        if let Some(trouble) = self.exports.trouble() {
            self.warn(trouble);
        }
        Ok(summary)
    }

    /// Notes how the files stand as the loop stops in order. Returns what it changed, as a table.
    fn leave(&mut self, last: &TreeId) -> Result<String> {
        let originals = self.saved.originals.as_ref().map(|originals| &originals.tree);
        let edits =
            originals.map(|it| self.standard.test_changes(&self.site, it, last)).transpose()?;
        (self.saved.left, self.saved.left_test_edits) =
            (Some(last.clone()), edits.is_some_and(|it| !it.is_empty()));
        let (Some(snapshots), Some(first)) =
            (&self.site.snapshots, self.site.checkpoints().first())
        else {
            return Ok(String::new());
        };
        Ok(String::from_utf8_lossy(&snapshots.repository().diff_stat(&first.tree, last)?)
            .into_owned())
    }

    fn write_lessons(&self) {
        let Some(file) = self.context.request.folder().map(|folder| folder.join(lessons::FILE))
        else {
            return;
        };
        if let (true, Ok(known)) = (
            self.bundle.settings.lessons && !self.saved.lessons.is_empty(),
            read_text(&file, lessons::FILE),
        ) {
            let merged = lessons::merged(
                &known.unwrap_or_default(),
                &self.bundle.settings.verify,
                &self.saved.lessons,
            );
            self.exports.write(lessons::FILE, &merged);
        }
    }

    pub(super) fn commit_message(&self) -> String {
        let mut lines = self.bundle.goal.lines().filter(|line| !line.trim().is_empty());
        let subject =
            lines.clone().find(|line| !line.starts_with('#')).or(lines.next()).unwrap_or_default();
        format!("{}\n\nChecked by: {}\n", text::one_line(subject, 72), self.bundle.settings.verify)
    }

    /// Says whether it worked. The loop is green either way.
    fn commit(&mut self, tree: &TreeId) -> bool {
        self.commit_work(tree, &self.commit_message())
            .inspect_err(|error| self.warn(format!("the work was not committed: {error}")))
            .is_ok()
    }

    /// The user's copy of the bundle is left out: where it is uncommitted, git would refuse the merge.
    fn commit_work(&self, tree: &TreeId, message: &str) -> Result<()> {
        let Some(snapshots) = &self.site.snapshots else { return Ok(()) };
        let repository = snapshots.repository();
        let [head, base] = [repository.tree_of("HEAD"), self.saved.base.clone()]
            .map(|from| repository.changes(from.as_ref().unwrap_or(tree), tree));
        let (mut copied, work) = (head?, base?);
        let folder = self.context.request.folder().filter(|it| *it != self.site.root);
        copied.retain(|change| {
            let path = repository.top().join(&change.path);
            let in_bundle = folder.as_ref().is_some_and(|folder| path.starts_with(folder));
            self.bundle.inputs.contains(&path)
                || in_bundle && work.iter().all(|it| it.path != change.path)
        });
        Ok(repository.commit_snapshot(&snapshots.reverted(tree, &copied)?, message)?)
    }
}
