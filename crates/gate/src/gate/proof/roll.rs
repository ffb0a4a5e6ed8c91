//! Holds a green to the roll call: a test that failed at the start must be seen to pass.

use loopwarden_core::text::{count, list};

use super::{Proof, Proven, Refusal, Run};
use crate::Check;
use crate::edits::Kind;
use crate::roll_call::{Comparison, RollCall};

impl Proof<'_, '_> {
    /// Whether tests ran, and none is missing or red.
    pub(super) fn originals_pass_in(&self, roll_call: &RollCall) -> bool {
        let (total, found) = (roll_call.total(), roll_call.compare_with(&self.baseline.roll_call));
        total.passed > 0
            && total.failed == 0
            && roll_call.failures().next().is_none()
            && found.shortfall == 0
            && found.silent.is_empty()
    }

    /// `green` has the original tests, and `delivered` are the checks with the agent's.
    pub(super) fn call_the_roll(&mut self, green: Run, delivered: &[Check]) -> Proven {
        let roll_call = self.roll_call.take().unwrap_or(green.findings.roll_call);
        let before = &self.baseline.roll_call;
        let found = roll_call.compare_with(before);
        if !found.silent.is_empty() {
            self.send_canary(&found.silent)?;
        } else if roll_call.is_unread() && self.gate.spec.layout().only_lints() {
        } else if roll_call.is_unread() {
            let gap = "the check's output is from no runner that is known, so its tests are unread";
            self.evidence.gaps.push(gap.into());
        } else if before.is_unread() {
            let passed = count(roll_call.total().passed as usize, "test");
            self.evidence.shown.push(format!("{passed} passed, and none ran at the start"));
        }
        // A check with `||` in it may mean to pass although tests fail, or to run them again.
        let is_lenient = self.gate.spec.texts().any(|it| it.contains("||"));
        let Comparison { turned_green, still_pass, shortfall, .. } = found;
        let missing = count(shortfall as usize, "test");
        let taken_out = match self.edits.kinds().iter().any(|it| *it != Kind::NewTests) {
            true => self.gate.spec.findings(delivered).roll_call.compare_with(before).shortfall,
            false => 0,
        };
        let (fault, is_certain) = match found {
            Comparison { lost, .. } if !lost.is_empty() => (
                format!("tests that failed at the start are now skipped or gone: {}", list(lost)),
                true,
            ),
            Comparison { still_failing: names, .. } if !names.is_empty() => (
                format!("the check passes although tests still fail: {}", list(names)),
                !is_lenient,
            ),
            Comparison { may_lack_failures: true, .. } => (
                format!(
                    "the tests that failed at the start are not seen to pass: {missing} skipped or gone"
                ),
                !is_lenient,
            ),
            Comparison { renamed, .. } if !renamed.is_empty() => (
                format!(
                    "tests that failed at the start have given way to others: {}",
                    list(renamed)
                ),
                false,
            ),
            _ if shortfall > 0 => {
                (format!("of those that passed at the start, {missing} skipped or gone"), false)
            }
            _ if taken_out > 0 => {
                let missing = count(taken_out as usize, "test");
                (
                    format!(
                        "with the agent's edits to tests, {missing} that ran at the start skipped or gone"
                    ),
                    false,
                )
            }
            _ => (String::new(), false),
        };
        if turned_green + still_pass > 0 {
            let vanished = if fault.is_empty() { ", none vanished" } else { "" };
            self.evidence.shown.push(match turned_green {
                0 => format!(
                    "{} passed before and after{vanished}",
                    count(still_pass as usize, "test")
                ),
                _ => format!(
                    "{} went from red to green, {still_pass} still pass{}{vanished}",
                    count(turned_green as usize, "test"),
                    if still_pass == 1 { "es" } else { "" }
                ),
            });
        }
        match () {
            _ if fault.is_empty() => {}
            _ if self.gate.spec.allowed_edits.are_all() => self.evidence.gaps.push(fault),
            _ if is_certain && !self.has_allowed_removals => {
                return Err(Refusal::Objection(fault, None));
            }
            _ => {
                self.evidence.tests_vanished = shortfall.max(taken_out);
                self.evidence.doubts.push(fault);
            }
        }
        Ok(())
    }
}
