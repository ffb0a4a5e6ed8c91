//! Holds a fleet to its cap, by the ledger.

use std::collections::HashMap;
use std::sync::{Mutex, Once};

use loopwarden_agents::{Agent, Prices};
use loopwarden_core::record::Purpose;
use loopwarden_core::recovery::EventKind;
use loopwarden_runner::{Budget, Cap};
use loopwarden_store::Scope;

use crate::event_log::EventLog;
use crate::history::History;
use crate::shutdown::Shutdown;
use crate::{End, Result};

/// For each task that has a call under way, how far its spending may go.
pub(crate) type Reserved = Mutex<HashMap<String, Cap>>;

pub(crate) struct Spend<'a> {
    /// The whole mission's.
    pub budget: &'a Budget,
    /// Whether each task is held to a share of it, so that one leaves money for the others.
    pub has_shares: bool,
    pub agents: &'a [Agent],
    pub prices: &'a Prices,
    pub history: &'a History,
    pub shutdown: &'a Shutdown,
    pub events: EventLog<'a>,
    pub unpriced_warning: Once,
    pub reserved: Reserved,
}

impl Spend<'_> {
    /// What a task's calls count toward.
    pub fn budget_of(&self, task: &str) -> Budget {
        self.budget.clone().counting_toward(Scope::of_task(self.history.fleet.id, task))
    }

    /// The same for a headless call, within the task's share.
    pub fn share_of(&self, task: &str, purpose: Purpose) -> Result<Budget> {
        let (budget, scope) = (self.budget_of(task), Scope::of_task(self.history.fleet.id, task));
        if !self.has_shares {
            return Ok(budget);
        }
        let spent_usd = self.history.store().totals(&scope)?.spend.total_usd;
        Ok(budget.with_share(&scope, "task", |cap_usd| share(cap_usd, spent_usd, purpose)))
    }

    /// Whether `budget` leaves nothing for any of `agents`.
    pub fn is_used_up(&self, budget: &Budget, agents: &[Agent]) -> Result<bool> {
        let headroom = budget.headroom(&self.history.store(), agents.to_vec(), self.prices)?;
        Ok(headroom.is_some_and(|it| it.left_usd() == 0.0))
    }

    /// Stops the agents if the cap is reached. Call it whenever the ledger has changed.
    pub fn enforce_cap(&self) -> Result<()> {
        if self.is_used_up(self.budget, self.agents)? {
            self.shutdown.stop_spending(End::MaxCost);
        }
        Ok(())
    }

    /// Takes in that an agent on `runtime` did work whose cost is unknown.
    pub fn note_unpriced(&self, runtime: &str) {
        if self.budget.is_strict() {
            return self.shutdown.stop_spending(End::Unpriced);
        }
        // Of a model that was known to have no price, the user heard at the start.
        let was_capped = |it: &Agent| {
            it.runtime.name() == runtime && it.is_metered() && it.can_be_capped(self.prices)
        };
        if self.budget.has_default_cap() && self.agents.iter().any(was_capped) {
            let text = format!(
                "{runtime} did work whose cost is unknown, so the default cap cannot be enforced on it"
            );
            self.unpriced_warning.call_once(|| self.events.add(EventKind::Warning, text));
        }
    }
}

/// How far the spending of a task may go. Finished work would be wasted if its review had no room.
fn share(cap_usd: f64, spent_usd: f64, purpose: Purpose) -> f64 {
    match purpose {
        Purpose::Review => (spent_usd + cap_usd * 0.25).clamp(cap_usd * 0.5, cap_usd * 0.75),
        _ => cap_usd * 0.5,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_review_has_a_quarter_of_the_cap_but_leaves_one_for_the_other_tasks() {
        let spent = [0.0, 3.0, 4.0, 7.0];
        assert_eq!(spent.map(|it| share(8.0, it, Purpose::Implement)), [4.0; 4]);
        assert_eq!(spent.map(|it| share(8.0, it, Purpose::Review)), [4.0, 5.0, 6.0, 6.0]);
    }
}
