//! Tells new content from animation. A spinner or a running timer never counts.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use regex::Regex;

use super::{Meaning, Rules, View};

/// Past this the memory starts over, which can cost one late notice of a stall.
const MOST_REMEMBERED: usize = 20_000;

static TIMER: LazyLock<Regex> = LazyLock::new(|| {
    let clock = r"[0-9]+(:[0-9]{2})+(\.[0-9]+)?";
    let span = r"[0-9]+([.,][0-9]+)? ?(ms|s|secs?|seconds?|m|mins?|minutes?|h|hours?)(?-u:\b)";
    Regex::new(&format!("{clock}|{span}")).expect("a fixed pattern")
});

/// Remembers the lines of one launch.
#[derive(Default)]
pub(crate) struct Novelty {
    hasher: RandomState,
    seen: HashSet<u64>,
    /// The lines of the last look, which need no second thought.
    last: HashSet<u64>,
}

impl Novelty {
    /// The lines of `view` that say something new.
    pub fn absorb<'a>(&mut self, view: &'a View, rules: &Rules) -> Vec<&'a str> {
        if self.seen.len() > MOST_REMEMBERED {
            self.seen.clear();
        }
        let now: Vec<u64> = view.lines.iter().map(|line| self.hasher.hash_one(line)).collect();
        let last = std::mem::replace(&mut self.last, now.iter().copied().collect());
        let changed = view.lines.iter().zip(now).filter(|(_, hash)| !last.contains(hash));
        let lines = changed.map(|(line, _)| line.as_str());
        lines.filter(|line| self.is_news(line, view, rules)).collect()
    }

    fn is_news(&mut self, line: &str, view: &View, rules: &Rules) -> bool {
        if let Some(counter) = rules.find(Meaning::Progress, line) {
            return self.seen.insert(self.hasher.hash_one(counter));
        }
        if rules.find(Meaning::Noise, line).is_some() {
            return false;
        }
        let timeless = TIMER.replace_all(line, "");
        let new_words = self.seen.insert(self.hasher.hash_one(letters(&timeless)));
        let new_numbers = self.seen.insert(self.hasher.hash_one((super::squash(&timeless), ())));
        // A number that changes in place is a counter. Lines that pile up are a list of results.
        let piles_up = || {
            let words = letters(line);
            view.lines
                .iter()
                .any(|other| !other.is_empty() && other != line && letters(other) == words)
        };
        !line.is_empty() && (new_words || (new_numbers && piles_up()))
    }
}

fn letters(text: &str) -> String {
    text.chars().filter(|c| c.is_alphabetic()).collect()
}
