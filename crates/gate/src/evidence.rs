//! What a green rests on, in words.

use loopwarden_core::text;
use serde::{Deserialize, Serialize};

use crate::review::Review;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    pub shown: Vec<String>,
    /// What could not be shown.
    pub gaps: Vec<String>,
    /// What only a judge can settle.
    pub doubts: Vec<String>,
    /// Whether the check's passing says nothing of the goal, and no judge has said anything either.
    pub is_unproven: bool,
    /// How many fewer tests pass than ran at the start, where that is among the doubts.
    #[serde(skip)]
    pub tests_vanished: u32,
}

impl Evidence {
    /// Notes that a judge has passed the same work.
    pub fn add_pass(&mut self) {
        self.shown.push("a judge found no blocker".to_owned());
        (self.doubts, self.is_unproven) = (Vec::new(), false);
    }

    /// Takes in the review of the same work.
    pub fn add_review(&mut self, review: &Review) {
        if review.passes() {
            self.add_pass();
        } else {
            self.gaps.push(review.describe());
        }
        let errors = review.opinion.iter().flat_map(|it| &it.blockers);
        let errors = errors.filter(|it| it.is_error && !it.gates());
        self.gaps.extend(
            errors.map(|it| format!("the judge found an error: {}", text::one_line(&it.text, 200))),
        );
        self.gaps.extend(
            review.blindness.as_ref().map(|it| format!("the judge could read no file ({it})")),
        );
    }

    /// Takes in that of one part of the work, such as a batch's loop.
    pub fn add_part(&mut self, name: &str, part: Evidence) {
        let named =
            |all: Vec<String>| (!all.is_empty()).then(|| format!("{name}: {}", all.join(", ")));
        self.shown.extend(named(part.shown));
        self.gaps.extend(named(part.gaps));
        self.doubts.extend(named(part.doubts));
        self.is_unproven |= part.is_unproven;
    }

    /// For people.
    pub fn lines(&self) -> Vec<String> {
        let heading = if self.is_unproven { "Unproven" } else { "No judge has looked at this" };
        let parts = [("Evidence", &self.shown), ("But", &self.gaps), (heading, &self.doubts)];
        let parts = parts.into_iter().filter(|(_, all)| !all.is_empty());
        parts.map(|(heading, all)| format!("{heading}: {}.", all.join("; "))).collect()
    }
}
