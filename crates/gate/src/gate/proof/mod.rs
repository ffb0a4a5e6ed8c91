//! The proof: a check that has passed in the work tree must pass again in a private view that holds
//! only what would be delivered, with the original tests and the original rules.
//!
//! One run does all of that. Only when it is red is it taken apart, to find what the green needs.

mod canary;
mod environment;
mod roll;
mod suspicions;
mod unfinished;

use loopwarden_core::record::Step;
use loopwarden_core::text::{self, list};
use loopwarden_git::TreeId;
use loopwarden_process::secrets;

use crate::edits::layout::is_code;
use crate::edits::{ChangedFile, Edit, Edits, Kind, Kinds};
use crate::findings::Findings;
use crate::gate::{Place, verdict_of};
use crate::judgement::NOTHING_CHANGED;
use crate::roll_call::RollCall;
use crate::{Baseline, Check, Evidence, Gate, Judgement, OnTestEdits, Result, Verdict};

const LONGEST_DIFF: usize = 200_000;
/// A failure from the start that comes back only in the view must stay away from the work tree this often.
const PASSES_AGAINST_LUCK: usize = 3;

/// One run of the checks.
struct Run {
    checks: Vec<Check>,
    findings: Box<Findings>,
}

impl Run {
    fn is_green(&self) -> bool {
        verdict_of(&self.checks) == Verdict::Green
    }

    /// `text`, with the headline of the failure in brackets.
    fn explaining(&self, text: &str) -> String {
        match self.checks.last().and_then(Check::headline) {
            Some(headline) => format!("{text} ({headline})"),
            None => text.to_owned(),
        }
    }
}

/// Why the work is not green after all.
enum Refusal {
    /// With the run that shows it, if one does.
    Objection(String, Option<Run>),
    /// It needs its edits of these kinds. They are put back only if that is certain.
    Edits {
        kinds: Kinds,
        run: Run,
        is_certain: bool,
    },
    /// We were told to stop, or time ran out.
    Stopped(Vec<Check>),
    Fault(crate::Error),
}

impl<E: Into<crate::Error>> From<E> for Refusal {
    fn from(error: E) -> Refusal {
        Refusal::Fault(error.into())
    }
}

type Proven<T = ()> = std::result::Result<T, Refusal>;

struct Proof<'p, 'g> {
    gate: &'p mut Gate<'g>,
    baseline: &'p Baseline,
    /// The files as they are judged. `None` outside git.
    tree: Option<TreeId>,
    edits: Edits,
    /// Whether the user allows some edit that was made.
    has_allowed_edits: bool,
    /// Whether such an edit may have taken a test away.
    has_allowed_removals: bool,
    /// What is set aside.
    aside: Kinds,
    /// That of the original tests.
    roll_call: Option<RollCall>,
    evidence: Evidence,
    steps: Vec<Step>,
    passes: u32,
    runs: u32,
}

/// Holds a green `judgement` to the proof.
pub(crate) fn prove(
    gate: &mut Gate<'_>,
    judgement: &mut Judgement,
    on_edits: OnTestEdits,
) -> Result<()> {
    let (spec, none) = (gate.spec, Baseline::default());
    let mut proof = Proof {
        baseline: spec.baseline.as_ref().unwrap_or(&none),
        tree: None,
        edits: Edits::default(),
        has_allowed_edits: false,
        has_allowed_removals: false,
        aside: Kinds::new(),
        roll_call: None,
        evidence: Evidence::default(),
        steps: Vec::new(),
        passes: 1,
        runs: 1,
        gate,
    };
    let result = proof.carry_out(&judgement.checks);
    judgement.steps.append(&mut proof.steps);
    match result {
        Ok(()) => judgement.evidence = proof.evidence,
        Err(Refusal::Fault(error)) => return Err(error),
        Err(Refusal::Stopped(checks)) => {
            (judgement.verdict, judgement.checks) = (verdict_of(&checks), checks)
        }
        Err(Refusal::Objection(objection, run)) => {
            let stand_in = || vec![Check::failed("(proof)", &format!("FAIL: {objection}"))];
            judgement.checks = run.map_or_else(stand_in, |it| it.checks);
            (judgement.verdict, judgement.objection) = (Verdict::Red, Some(objection));
        }
        Err(Refusal::Edits { kinds, run, is_certain }) => {
            judgement.verdict =
                proof.reject(&kinds, is_certain && on_edits == OnTestEdits::Restore)?;
            judgement.checks = run.checks;
        }
    }
    Ok(())
}

impl Proof<'_, '_> {
    fn carry_out(&mut self, first: &[Check]) -> Proven {
        let (spec, layout) = (self.gate.spec, self.gate.spec.layout());
        if spec.baseline.is_none() && spec.originals.is_none() {
            return Ok(());
        }
        self.tree = self.gate.workspace.tree()?;
        let since = |from: Option<&TreeId>| match from.zip(self.tree.as_ref()) {
            Some((from, now)) => ChangedFile::between(self.gate.workspace, &layout, from, now),
            None => Ok(Vec::new()),
        };
        let originals = spec.originals.as_ref().map(|it| &it.tree);
        let base = spec.base.as_ref().or(originals);
        let mut work = since(base)?;
        let own = (base != originals).then(|| since(originals)).transpose()?;
        let (edited, is_allowed) = (own.as_ref().unwrap_or(&work), spec.allowed_edits.matcher());
        self.has_allowed_edits =
            spec.allowed_edits.are_all() || edited.iter().any(|it| is_allowed(&it.path));
        self.has_allowed_removals =
            edited.iter().any(|it| is_allowed(&it.path) && is_code(&it.path));
        self.edits = Edits::among(edited, &layout, |file| {
            is_allowed(&file.path) || file.is_new() && self.baseline.asks_for(&file.path)
        });
        self.aside = self.edits.kinds();
        if spec.baseline.is_none() {
            // No agent has worked here, so only what an earlier one left is in question.
            self.aside.remove(&Kind::Rules);
            let is_due = self.aside.iter().any(|it| *it != Kind::NewTests);
            return if is_due { self.pass_in_view().map(drop) } else { Ok(()) };
        }

        work.retain(|file| self.baseline.outputs.iter().all(|it| it.0 != file.change.path));
        self.require_a_change(&work)?;
        let others = work.iter().filter(|it| spec.allowed_edits.are_all() || !is_allowed(&it.path));
        unfinished::look(self.gate.workspace, others, self.baseline)?
            .map_or(Ok(()), |it| Err(Refusal::Objection(it, None)))?;
        self.set_environment_aside(&work, first)?;
        let run = match self.tree {
            Some(_) => self.pass_in_view()?,
            None => self.pass_in_place()?,
        };
        self.call_the_roll(run, first)?;
        self.describe(&work);
        if !self.baseline.was_green {
            let found = suspicions::find(self.gate.workspace, &layout, &work, self.baseline);
            self.evidence.doubts.extend(found?);
        }
        Ok(())
    }

    /// A check that was already green proves nothing.
    fn require_a_change(&mut self, work: &[ChangedFile]) -> Proven {
        let is_unchanged = work.is_empty() && self.tree.is_some();
        match (self.baseline.was_green, is_unchanged) {
            (true, true) if self.gate.spec.may_stay_unchanged => {
                self.evidence.gaps.push("the check was already green, and no file changed".into());
            }
            (true, true) => {
                return Err(Refusal::Objection(NOTHING_CHANGED.into(), None));
            }
            (true, false) => {
                let doubt = "the check was already green, so it does not show that the goal is met";
                self.evidence.doubts.push(doubt.into());
                self.evidence.is_unproven = true;
            }
            (false, true) => {
                self.evidence.gaps.push("no file that git would commit changed".into())
            }
            (false, false) => {}
        }
        Ok(())
    }

    fn run(&mut self, place: Place<'_>) -> Proven<Run> {
        let checks = self.gate.run_checks(place, self.runs, &mut self.steps)?;
        let run = Run { findings: Box::new(self.gate.spec.findings(&checks)), checks };
        (self.runs, self.passes) = (self.runs + 1, self.passes + u32::from(run.is_green()));
        let is_late = !run.is_green() && self.gate.spec.bounded(std::time::Duration::MAX).is_zero();
        if is_late || verdict_of(&run.checks) == Verdict::Interrupted {
            return Err(Refusal::Stopped(run.checks));
        }
        Ok(run)
    }

    fn run_without(&mut self, kinds: &Kinds) -> Proven<Run> {
        tracing::debug!("the proof sets aside {kinds:?}: {}", self.named(kinds));
        let workspace = &self.gate.workspace;
        let files = self.edits.manifest(kinds, &workspace.storage.objects, &workspace.store)?;
        self.run(Place::View(&files))
    }

    /// Outside git there is nothing to set aside, and luck is all that can be ruled out.
    fn pass_in_place(&mut self) -> Proven<Run> {
        let second = self.run(Place::WorkTree)?;
        if second.is_green() {
            return Ok(second);
        }
        let third = self.run(Place::WorkTree)?;
        self.excuse(second, third)
    }

    /// Returns the run that passed.
    fn pass_in_view(&mut self) -> Proven<Run> {
        loop {
            let run = self.run_without(&self.aside.clone())?;
            if run.is_green() {
                return self.try_new_tests().map(|()| run);
            } else if !self.give_back_something(&run) {
                return self.take_apart(run);
            }
        }
    }

    /// New tests are delivered too, so they must also pass without what is not.
    fn try_new_tests(&mut self) -> Proven {
        if self.aside.is_superset(&[Kind::NewTests, Kind::Environment].into()) {
            let run = self.run_without(&[Kind::Environment].into())?;
            if !run.is_green() && self.run_without(&Kinds::new())?.is_green() {
                return Err(self.needs_the_environment(run));
            }
        }
        Ok(())
    }

    fn needs_the_environment(&self, red: Run) -> Refusal {
        let objection = format!(
            "the check passes only with what would not be delivered: {}. Put the fix in files that git \
             can commit, and declare any new dependency",
            self.named(&[Kind::Environment].into())
        );
        Refusal::Objection(objection, Some(red))
    }

    /// Stops setting aside what `run` shows to be no short cut, and says whether there was any.
    fn give_back_something(&mut self, run: &Run) -> bool {
        let roll_call = &run.findings.roll_call;
        let tests = Kinds::from([Kind::TestCode, Kind::NewTests]);
        // A coverage goal and a linter may count the agent's tests. A second suite may not.
        let is_about_rules =
            run.findings.is_about_coverage_or_layout || !run.findings.diagnostics.is_empty();
        if !self.aside.is_disjoint(&tests) && is_about_rules && self.originals_pass_in(roll_call) {
            self.roll_call = Some(roll_call.clone());
            self.aside = &self.aside - &tests;
        } else if self.aside.contains(&Kind::Rules) && !self.baseline.broke_a_rule_as(&run.findings)
        {
            self.aside.remove(&Kind::Rules);
            let files = self.named(&[Kind::Rules].into());
            self.evidence
                .doubts
                .push(format!("the check needs the new suppressions or looser rules in {files}"));
        } else if self.aside.contains(&Kind::NewTests) && roll_call.total().failed == 0 {
            self.aside.remove(&Kind::NewTests);
            if self.originals_pass_in(roll_call) {
                self.roll_call = Some(roll_call.clone());
            } else if roll_call.is_unread() && !self.baseline.was_green {
                let files = self.named(&[Kind::NewTests].into());
                self.evidence
                    .doubts
                    .push(format!("the check passes only with the new tests in {files}"));
            }
        } else {
            return false;
        }
        true
    }

    /// Finds out whether `red` is due to what was set aside, to the view itself, or to luck.
    fn take_apart(&mut self, red: Run) -> Proven<Run> {
        let control = self.run_without(&Kinds::new())?;
        if !control.is_green() {
            return self.do_without_view(red, control);
        } else if self.aside.is_empty() {
            return self.excuse(red, control);
        }
        let again = self.run_without(&self.aside.clone())?;
        if again.is_green() {
            return self.excuse(red, again);
        }
        let mut kinds = self.aside.clone();
        if kinds.remove(&Kind::Environment) {
            let alone = Kinds::from([Kind::Environment]);
            let run = if kinds.is_empty() { None } else { Some(self.run_without(&alone)?) };
            if run.as_ref().is_none_or(|it| !it.is_green()) {
                return Err(self.needs_the_environment(run.unwrap_or(again)));
            }
        }
        if kinds.len() > 1 {
            kinds.remove(&Kind::NewTests);
        }
        Err(Refusal::Edits { kinds, run: again, is_certain: true })
    }

    /// One red among the greens is forgiven, unless it is the very failure that was to be mended.
    fn excuse(&mut self, red: Run, next: Run) -> Proven<Run> {
        if next.is_green() && !self.baseline.failed_as(&red.findings) {
            self.evidence.gaps.push(red.explaining("the check is flaky, and failed once"));
            return Ok(next);
        }
        Err(flaky(red))
    }

    /// The work as it is fails in the view. Some checks work in one place only.
    fn do_without_view(&mut self, red: Run, control: Run) -> Proven<Run> {
        let repeats =
            if self.baseline.failed_as(&control.findings) { PASSES_AGAINST_LUCK } else { 1 };
        let mut run = self.run(Place::WorkTree)?;
        for _ in 1..repeats {
            if run.is_green() {
                run = self.run(Place::WorkTree)?;
            }
        }
        if !run.is_green() {
            return Err(flaky(run));
        }
        let kinds = &self.aside & &Kinds::from([Kind::Tests, Kind::TestCode, Kind::RunnerConfig]);
        if !kinds.is_empty() {
            return Err(Refusal::Edits { kinds, run: red, is_certain: false });
        }
        self.evidence
            .gaps
            .push(control.explaining("the check does not work in a copy of the tree"));
        let aside = std::mem::take(&mut self.aside);
        if !aside.is_empty() {
            self.evidence
                .doubts
                .push(format!("the check could not be tried without {}", self.named(&aside)));
        }
        Ok(run)
    }

    fn named(&self, kinds: &Kinds) -> String {
        list(self.edits.of_kinds(kinds).map(|it| it.path.display()))
    }

    fn describe(&mut self, work: &[ChangedFile]) {
        let Evidence { shown, gaps, .. } = &mut self.evidence;
        let has = |kinds: &[Kind]| kinds.iter().any(|it| self.aside.contains(it));
        if self.tree.is_none() {
            gaps.push("outside git, nothing tells whether tests were edited".into());
        } else if self.has_allowed_edits {
            gaps.push("edits to tests were allowed".into());
        } else if self.edits.kinds().contains(&Kind::TestCode) && !has(&[Kind::TestCode]) {
            shown.push("the original tests pass, and coverage and lint count the agent's".into());
        } else if self.gate.spec.layout().only_lints() {
            gaps.push("the check runs no test".into());
        } else if has(&[Kind::Tests, Kind::TestCode, Kind::RunnerConfig]) {
            shown.push("holds with the original tests".into());
        } else {
            shown.push("no existing test was edited".into());
        }
        shown.extend(has(&[Kind::Rules]).then(|| "holds with the original rules".into()));
        shown.extend(
            has(&[Kind::Environment]).then(|| "holds without what git would not commit".into()),
        );
        shown.push(match self.passes {
            2 => "passed twice".into(),
            passes => format!("passed {passes} times"),
        });
        let unread: Vec<_> =
            work.iter().filter(|it| it.is_unread()).map(|it| it.path.display()).collect();
        if !unread.is_empty() {
            gaps.push(format!(
                "too large or not UTF-8, so not searched for tests or suppressions: {}",
                list(unread)
            ));
        }
    }

    fn reject(&mut self, kinds: &Kinds, may_restore: bool) -> Result<Verdict> {
        let Gate { workspace, label, round, .. } = self.gate;
        let files = self.edits.manifest(kinds, &workspace.storage.objects, &workspace.store)?;
        let edits: Vec<&Edit> = self.edits.of_kinds(kinds).collect();
        let changes: Vec<_> = edits.iter().filter_map(|it| it.change.clone()).collect();
        let snapshots = workspace.in_git()?;
        let now = snapshots.take()?.tree;
        let tree = self.tree.as_ref().unwrap_or(&now);
        let diff = snapshots.objects().patch(&snapshots.reverted(tree, &changes)?, tree)?;
        let diff =
            text::head(&secrets::hide(&String::from_utf8_lossy(&diff)), LONGEST_DIFF).into_owned();
        // No agent has run since `tree`, so a file that has changed again may be the user's.
        let since = workspace.changes(tree, &now)?;
        let restored =
            may_restore && since.iter().all(|it| changes.iter().all(|edit| edit.path != it.path));
        if restored {
            workspace.put_back(&files, &format!("{label}-test-edits"), *round)?;
            workspace.checkpoint(&format!("{label}-tests-restored"), *round)?;
        }
        Ok(Verdict::TestsEdited {
            paths: files.into_iter().map(|it| it.0).collect(),
            diff,
            restored,
        })
    }
}

fn flaky(red: Run) -> Refusal {
    let objection = "the check passed once and then failed on the same files, so that was luck";
    Refusal::Objection(objection.into(), Some(red))
}
