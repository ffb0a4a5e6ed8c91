//! A small sketch of an output, for telling whether two runs said the same in the same order.

use serde::{Deserialize, Serialize};

/// How much of the end of an output is sketched, in bytes.
pub const SKETCHED_BYTES: usize = 4000;
/// Outputs with no more word pairs than this are compared exactly.
const KEPT_PAIRS: usize = 64;

/// The smallest hashes of an output's pairs of neighbouring words, in ascending order.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Likeness(Box<[u32]>);

impl Likeness {
    /// Words with a digit all count as one word, so that counters, times and ids hide no repeat.
    pub fn of(output: &[u8]) -> Likeness {
        let words = words(&output[output.len().saturating_sub(SKETCHED_BYTES)..]);
        // Where most words are figures, the figures are the content.
        let masked = words.iter().filter(|word| word.1).count() * 2 <= words.len();
        let value = |&(hash, has_digit): &(u32, bool)| if has_digit && masked { 0 } else { hash };
        let pair = |pair: &[(u32, bool)]| {
            let both = u64::from(value(&pair[0])) << 32 | u64::from(value(&pair[1]));
            ((both ^ both >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
        };
        let mut pairs: Vec<u32> = words.windows(2).map(pair).collect();
        pairs.sort_unstable();
        pairs.dedup();
        Likeness(pairs[..pairs.len().min(KEPT_PAIRS)].into())
    }

    /// The share of word pairs that the two have in common. `None` if either has none.
    pub fn percent_shared(&self, other: &Likeness) -> Option<u32> {
        // A full sketch knows nothing of hashes beyond its last.
        let reach = |sketch: &Likeness| match sketch.0.len() {
            KEPT_PAIRS.. => sketch.0.last().copied(),
            length => (length > 0).then_some(u32::MAX),
        };
        let reach = reach(self)?.min(reach(other)?);
        let within = |sketch: &Likeness| sketch.0.partition_point(|&hash| hash <= reach);
        let shared = self.0.iter().filter(|hash| other.0.binary_search(hash).is_ok()).count();
        Some((200 * shared / (within(self) + within(other)).max(1)) as u32)
    }
}

/// Each word's hash, and whether it holds a digit.
fn words(text: &[u8]) -> Vec<(u32, bool)> {
    const EMPTY: (u32, bool) = (0x811c_9dc5, false);
    let mut words = Vec::with_capacity(text.len() / 4);
    let mut word = EMPTY;
    for &byte in text.iter().chain(b" ") {
        let separates = byte <= b' ' || matches!(byte, b'"' | b',');
        // Scripts without spaces lie in this range, and each of their characters is a word.
        if (separates || (0xe3..=0xed).contains(&byte)) && word != EMPTY {
            words.push(std::mem::replace(&mut word, EMPTY));
        }
        if !separates {
            let hash = (word.0 ^ u32::from(byte)).wrapping_mul(0x0100_0193);
            word = (hash, word.1 | byte.is_ascii_digit());
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shared(a: &str, b: &str) -> Option<u32> {
        Likeness::of(a.as_bytes()).percent_shared(&Likeness::of(b.as_bytes()))
    }

    #[test]
    fn counters_and_ids_hide_no_repeat() {
        let report =
            |id| format!("Wake {id}: the queue is blocked on review, so nothing was merged");
        assert_eq!(shared(&report("17"), &report("a41c9e2")), Some(100));
    }

    #[test]
    fn order_matters() {
        assert_eq!(shared("one two three four five", "five four three two one"), Some(0));
        assert_eq!(
            shared("設定を更新しました", "たしまし新更を定設").map(|it| it < 50),
            Some(true)
        );
    }

    #[test]
    fn different_figures_are_different_content() {
        assert_eq!(shared("10 20 30 40", "11 21 31 41"), Some(0));
        assert_eq!(shared("", "some words here"), None);
    }
}
