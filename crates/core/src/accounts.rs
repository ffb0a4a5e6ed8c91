//! Chooses the account to work on, given which are at their usage limit.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::duration::after;

/// Our clock and the provider's may differ a little.
const MARGIN: Duration = Duration::from_secs(2);
/// How long other accounts are preferred to one whose limit named no reset.
const UNSTATED_REST: Duration = Duration::from_secs(3600);

/// An account's time out of use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Parking {
    pub until: Timestamp,
    /// Whether the provider named the time. A guess is never waited for.
    pub stated: bool,
}

impl Parking {
    /// The parking for a usage limit. `at_least` spaces out retries when the reset has passed.
    pub fn for_limit(resets_at: Option<Timestamp>, at_least: Duration, now: Timestamp) -> Parking {
        match resets_at {
            Some(reset) if reset > now => Parking { until: after(reset, MARGIN), stated: true },
            Some(_) => Parking { until: after(now, at_least), stated: true },
            None => Parking { until: after(now, UNSTATED_REST), stated: false },
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AccountStatus {
    pub name: String,
    pub parking: Option<Parking>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Choice<'a> {
    Use(&'a str),
    /// All are limited, and this is the first to return.
    WaitUntil(Timestamp),
    /// All are limited, and none said until when.
    NoneLeft,
}

/// Picks the first free account. Failing that, one parked on a guess gets a try, unless it is
/// among those that have `refused` us already.
pub fn choose<'a>(accounts: &'a [AccountStatus], refused: &[String], now: Timestamp) -> Choice<'a> {
    let parking = |account: &AccountStatus| account.parking.filter(|parking| parking.until > now);
    let free = accounts.iter().find(|account| parking(account).is_none());
    let worth_a_try = accounts.iter().find(|account| {
        parking(account).is_some_and(|parking| !parking.stated) && !refused.contains(&account.name)
    });
    if let Some(account) = free.or(worth_a_try) {
        return Choice::Use(&account.name);
    }
    let resets = accounts.iter().filter_map(parking).filter(|parking| parking.stated);
    resets.map(|parking| parking.until).min().map_or(Choice::NoneLeft, Choice::WaitUntil)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn parked(name: &str, until: i64, stated: bool) -> AccountStatus {
        AccountStatus { name: name.into(), parking: Some(Parking { until: at(until), stated }) }
    }

    #[test]
    fn accounts_are_tried_in_order_and_the_earliest_reset_is_waited_for() {
        let accounts = [parked("a", 300, true), parked("b", 200, true)];
        assert_eq!(choose(&accounts, &[], at(100)), Choice::WaitUntil(at(200)));
        assert_eq!(choose(&accounts, &[], at(200)), Choice::Use("b"));
        assert_eq!(choose(&accounts, &[], at(300)), Choice::Use("a"));
    }

    #[test]
    fn a_guessed_reset_gets_one_try_and_no_wait() {
        let accounts = [parked("a", 300, false)];
        assert_eq!(choose(&accounts, &[], at(100)), Choice::Use("a"));
        assert_eq!(choose(&accounts, &["a".into()], at(100)), Choice::NoneLeft);
    }
}
