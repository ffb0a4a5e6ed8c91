//! What a piece of work's calls count toward in the ledger, and the caps on that.

use loopwarden_agents::{Agent, Prices};
use loopwarden_core::record::{Purpose, RunId};
use loopwarden_core::spend::{DEFAULT_CAP_USD, MaxCost, Totals, left_of};
use loopwarden_core::usage::dollars;
use loopwarden_process::clock;
use loopwarden_store::{CallId, NewCall, Scope, Store};

use crate::Result;

#[derive(Clone, Debug, PartialEq)]
pub struct Cap {
    pub scope: Scope,
    /// The scope in a word, such as "loop" or "batch".
    pub of: &'static str,
    pub usd: f64,
    /// Nobody set it. It counts and binds only metered calls, and lets through those that it cannot price.
    pub is_default: bool,
}

impl Cap {
    pub fn headroom(&self, store: &Store) -> Result<Headroom> {
        let totals = if self.is_default { Store::metered_totals } else { Store::totals };
        let spend = totals(store, &self.scope)?.spend;
        Ok(Headroom {
            cap: self.clone(),
            spent_usd: spend.total_usd,
            typical_usd: spend.typical_round(),
        })
    }
}

/// How a cap stands.
#[derive(Clone, Debug, PartialEq)]
pub struct Headroom {
    pub cap: Cap,
    pub spent_usd: f64,
    /// What a run has cost on average.
    pub typical_usd: f64,
}

impl Headroom {
    pub fn left_usd(&self) -> f64 {
        left_of(self.cap.usd, self.spent_usd)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Budget {
    /// The first is the work's own.
    scopes: Vec<Scope>,
    caps: Vec<Cap>,
}

impl Budget {
    /// One with no cap.
    pub fn new(scope: Scope) -> Budget {
        Budget { scopes: vec![scope], caps: Vec::new() }
    }

    /// For a command that has no reruns and makes a few calls, and so needs no default cap.
    pub fn of_command(max_cost: Option<MaxCost>) -> Budget {
        let scope = Scope::of_command(clock::now());
        Budget::new(scope.clone()).within(scope, "command", max_cost.or(Some(MaxCost::Unlimited)))
    }

    /// Has the calls count toward `scope` too, under the cap that the user set or else the default one.
    pub fn within(mut self, scope: Scope, of: &'static str, max_cost: Option<MaxCost>) -> Budget {
        if !self.scopes.contains(&scope) {
            self.scopes.push(scope.clone());
        }
        let (usd, is_default) =
            (max_cost.map_or(Some(DEFAULT_CAP_USD), MaxCost::usd), max_cost.is_none());
        self.caps.extend(usd.map(|usd| Cap { scope, of, usd, is_default }));
        self
    }

    /// Has the calls count toward `scope` too, with no cap there.
    pub fn counting_toward(self, scope: Scope) -> Budget {
        self.within(scope, "", Some(MaxCost::Unlimited))
    }

    /// Holds the calls within `scope` to a part of each cap. `share` makes that of the cap's dollars.
    pub fn with_share(
        mut self,
        scope: &Scope,
        of: &'static str,
        share: impl Fn(f64) -> f64,
    ) -> Budget {
        let part = |cap: &Cap| Cap { scope: scope.clone(), of, usd: share(cap.usd), ..*cap };
        self.caps.extend(self.caps.iter().map(part).collect::<Vec<_>>());
        self
    }

    /// Holds the calls to `cap` as well, whose scope they count toward already.
    pub fn with_cap(mut self, cap: Option<Cap>) -> Budget {
        self.caps.extend(cap);
        self
    }

    pub fn has_default_cap(&self) -> bool {
        self.caps.iter().any(|cap| cap.is_default)
    }

    /// Whether the user set a cap. Such a cap must hold, so an agent that cannot be priced may not run.
    pub fn is_strict(&self) -> bool {
        self.caps.iter().any(|cap| !cap.is_default)
    }

    /// What the work itself has spent.
    pub fn totals(&self, store: &Store) -> Result<Totals> {
        Ok(store.totals(&self.scopes[0])?)
    }

    /// Of the caps that bind any of `agents`, the one with the least left.
    pub fn headroom(
        &self,
        store: &Store,
        agents: impl IntoIterator<Item = Agent>,
        prices: &Prices,
    ) -> Result<Option<Headroom>> {
        let is_metered = agents.into_iter().any(|it| it.is_metered() && it.can_be_capped(prices));
        let binding = self.caps.iter().filter(|cap| is_metered || !cap.is_default);
        let all = binding.map(|cap| cap.headroom(store)).collect::<Result<Vec<_>>>()?;
        Ok(all.into_iter().min_by(|a, b| a.left_usd().total_cmp(&b.left_usd())))
    }

    /// Enters a call in the ledger. Nothing may be spent before this has succeeded.
    pub fn begin_call(
        &self,
        store: &Store,
        agent: &Agent,
        purpose: Purpose,
        run: Option<RunId>,
    ) -> Result<CallId> {
        let call = NewCall {
            run,
            purpose,
            runtime: Some(agent.runtime.name().to_owned()),
            model: agent.model.clone(),
            account: Some(agent.account.key.clone()),
            is_metered: agent.is_metered(),
            started_at: clock::now(),
        };
        Ok(store.begin_call(&call, &self.scopes)?)
    }

    /// What the user must hear at the start if the default cap is meant for any of `agents`.
    pub fn notices(&self, agents: impl IntoIterator<Item = Agent>, prices: &Prices) -> Vec<String> {
        let Some(cap) = self.caps.iter().find(|cap| cap.is_default) else { return Vec::new() };
        let (of, usd, mut notices) = (cap.of, dollars(cap.usd), Vec::new());
        for agent in agents.into_iter().filter(Agent::is_metered) {
            let notice = match agent.can_be_capped(prices) {
                true => format!(
                    "You pay per token and set no cap, so this {of} stops at {usd}. \
                     --max-cost USD changes that, and --max-cost none lifts it."
                ),
                false => format!(
                    "You pay per token, but the default cap of {usd} cannot be enforced on {}, \
                     whose cost is unknown. It runs without one.",
                    agent.model.as_deref().unwrap_or(agent.runtime.name())
                ),
            };
            if !notices.contains(&notice) {
                notices.push(notice);
            }
        }
        notices
    }
}
