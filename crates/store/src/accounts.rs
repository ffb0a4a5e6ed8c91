//! Remembers which accounts are at their usage limit, for every process on this machine.

use loopwarden_core::accounts::Parking;
use rusqlite::{OptionalExtension, params};

use crate::row::Millis;
use crate::{Store, StoreError};

impl Store {
    pub fn park_account(&self, account: &str, parking: Parking) -> Result<(), StoreError> {
        self.connection.execute(
            "INSERT OR REPLACE INTO parked_accounts (account, until, stated) VALUES (?, ?, ?)",
            params![account, Millis(parking.until), parking.stated],
        )?;
        Ok(())
    }

    pub fn release_account(&self, account: &str) -> Result<(), StoreError> {
        self.connection.execute("DELETE FROM parked_accounts WHERE account = ?", [account])?;
        Ok(())
    }

    /// The account's latest parking, which may have run out.
    pub fn parking(&self, account: &str) -> Result<Option<Parking>, StoreError> {
        let mut statement = self
            .connection
            .prepare_cached("SELECT until, stated FROM parked_accounts WHERE account = ?")?;
        let parking = statement.query_row([account], |row| {
            Ok(Parking { until: row.get::<_, Millis>(0)?.0, stated: row.get(1)? })
        });
        Ok(parking.optional()?)
    }
}
