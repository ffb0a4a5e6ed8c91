//! What this machine lends to a loop.

use std::path::PathBuf;
use std::time::Duration;

use jiff::Timestamp;
use loopwarden_agents::{Account, AccountConfig, Environment, Prices, Runtime, accounts_for};
use loopwarden_core::accounts::AccountStatus;
use loopwarden_core::classify::Classifier;
use loopwarden_core::duration::between;
use loopwarden_process::{Interrupt, Supervisor, clock};
use loopwarden_store::Store;

use crate::Result;
use crate::bundle::Settings;

/// A wait reads the wall clock this often, because a sleeping machine stops every timer.
const WAIT_SLICE: Duration = Duration::from_secs(2);

pub struct Host<'a> {
    pub store: &'a Store,
    /// The program that acts as keeper: our own binary, unless we are embedded.
    pub keeper: PathBuf,
    pub interrupt: Interrupt,
    pub classifier: Classifier,
    pub prices: &'a Prices,
    pub accounts: &'a [AccountConfig],
    /// Whether an inherited API key may be billed beside a subscription.
    pub use_api_key: bool,
}

impl Host<'_> {
    pub fn supervisor(&self) -> Supervisor {
        Supervisor::new(self.keeper.clone(), self.interrupt.clone())
    }

    /// A runtime's accounts in the order to try them. There is always at least one.
    pub fn accounts_of(&self, runtime: &dyn Runtime, settings: &Settings) -> Result<Vec<Account>> {
        let (options, inherited) = (settings.agent_options(), Environment::inherited());
        Ok(accounts_for(runtime, &options, self.accounts, &inherited, self.use_api_key)?)
    }

    pub fn statuses(&self, accounts: &[Account]) -> Result<Vec<AccountStatus>> {
        let status = |it: &Account| {
            Ok(AccountStatus { name: it.key.clone(), parking: self.store.parking(&it.key)? })
        };
        accounts.iter().map(status).collect()
    }

    /// Returns early if we are told to stop.
    pub fn sleep_until(&self, until: Timestamp) {
        while clock::now() < until && self.interrupt.received().is_none() {
            self.interrupt.sleep(between(clock::now(), until).min(WAIT_SLICE));
        }
    }
}
