//! Adds up what a loop has spent, erring high where a figure is missing.

use serde::{Deserialize, Serialize};

/// Less than this is rounding, not money.
const CRUMB_USD: f64 = 0.000_001;

/// What one call to an agent cost.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Cost {
    Known(f64),
    /// The call was cut off before its final figure.
    AtLeast(f64),
    /// A call did its work and gave no figure. The sum is what other calls reported.
    Unknown(f64),
}

impl std::iter::Sum for Cost {
    /// A sum is no surer than its least sure part.
    fn sum<I: Iterator<Item = Cost>>(costs: I) -> Cost {
        costs.fold(Cost::Known(0.0), |total, cost| match (total, cost) {
            (Cost::Known(a), Cost::Known(b)) => Cost::Known(a + b),
            (Cost::Known(a) | Cost::AtLeast(a), Cost::Known(b) | Cost::AtLeast(b)) => {
                Cost::AtLeast(a + b)
            }
            (Cost::Unknown(a), other) | (other, Cost::Unknown(a)) => {
                Cost::Unknown(a + other.seen())
            }
        })
    }
}

impl Cost {
    /// The part that is known.
    pub fn seen(self) -> f64 {
        let (Cost::Known(usd) | Cost::AtLeast(usd) | Cost::Unknown(usd)) = self;
        usd
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spend {
    /// What counts against the cap.
    pub total_usd: f64,
    /// The part of the total that stands in for calls that were cut off.
    pub assumed_usd: f64,
    pub unpriced_rounds: u32,
    priced_rounds: u32,
    priced_usd: f64,
}

impl Spend {
    pub(super) fn charge(&mut self, cost: Cost) {
        match cost {
            Cost::Known(usd) => {
                self.total_usd += usd;
                if usd > 0.0 {
                    self.priced_usd += usd;
                    self.priced_rounds += 1;
                }
            }
            Cost::AtLeast(seen) => {
                let assumed = (self.typical_round() - seen).max(0.0);
                self.total_usd += seen + assumed;
                self.assumed_usd += assumed;
            }
            Cost::Unknown(seen) => {
                self.total_usd += seen;
                self.unpriced_rounds += 1;
            }
        }
    }

    /// A refused call costs what it reports, and says nothing about a typical round.
    pub(super) fn charge_refused(&mut self, cost: Cost) {
        self.total_usd += cost.seen();
    }

    pub fn typical_round(&self) -> f64 {
        self.priced_usd / f64::from(self.priced_rounds.max(1))
    }

    pub(super) fn left_of(&self, cap: f64) -> f64 {
        Some(cap - self.total_usd).filter(|left| *left >= CRUMB_USD).unwrap_or(0.0)
    }
}
