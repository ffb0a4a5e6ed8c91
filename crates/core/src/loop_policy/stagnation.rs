//! Sees when a loop's failures have stopped changing, or go round in a circle.

use serde::{Deserialize, Serialize};

const LONGEST_CYCLE: usize = 4;

/// Stands for a failure's substance. Failures that differ only in noise have the same one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Fingerprint(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stagnation {
    /// How many different failures take turns; 1 when it is always the same.
    pub period: usize,
    pub rounds: usize,
}

pub(super) fn equal_in_a_row(failures: &[Fingerprint]) -> u32 {
    failures.iter().rev().take_while(|failure| Some(*failure) == failures.last()).count() as u32
}

pub(super) fn find(failures: &[Fingerprint], threshold: u32) -> Option<Stagnation> {
    let threshold = Some(threshold as usize).filter(|threshold| *threshold > 0)?;
    (1..=LONGEST_CYCLE).find_map(|period| {
        // A cycle must have gone round twice, and never ends a loop sooner than a standstill would.
        let rounds = if period == 1 { threshold } else { (2 * period).max(threshold + 1) };
        let recent = &failures[failures.len().checked_sub(rounds)?..];
        let repeats = recent.iter().zip(&recent[period..]).all(|(a, b)| a == b);
        repeats.then_some(Stagnation { period, rounds })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn period(failures: &str, threshold: u32) -> Option<usize> {
        let failures: Vec<_> = failures.bytes().map(|b| Fingerprint(b.into())).collect();
        find(&failures, threshold).map(|stagnation| stagnation.period)
    }

    #[test]
    fn standstills_and_cycles_are_found() {
        assert_eq!(["XAAA", "XABAB", "ABCABC"].map(|it| period(it, 3)), [1, 2, 3].map(Some));
    }

    #[test]
    fn movement_is_not_stagnation() {
        for failures in ["", "AA", "AAB", "ABA", "ABAC", "ABCAB", "AABB"] {
            assert_eq!(period(failures, 3), None, "{failures}");
        }
    }

    #[test]
    fn the_threshold_also_governs_cycles() {
        assert_eq!([period("AAAAAA", 0), period("ABAB", 6)], [None, None]);
        assert_eq!(period("ABABABA", 6), Some(2));
    }
}
