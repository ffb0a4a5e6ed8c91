//! Keeps messages until a channel has taken them, and remembers services that ask for a pause.

use jiff::Timestamp;
use rusqlite::{OptionalExtension, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::row::{Json, Millis};
use crate::{Store, StoreError};

/// A message's place in the outbox.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueuedId(i64);

impl Store {
    pub fn enqueue(
        &self,
        channel: &str,
        message: &impl Serialize,
        now: Timestamp,
    ) -> Result<(), StoreError> {
        self.connection
            .prepare_cached("INSERT INTO outbox (channel, message, queued_at) VALUES (?, ?, ?)")?
            .execute(params![channel, Json(message), Millis(now)])?;
        Ok(())
    }

    /// What waits for a channel, oldest first.
    pub fn queued<T: DeserializeOwned>(
        &self,
        channel: &str,
    ) -> Result<Vec<(QueuedId, T)>, StoreError> {
        let query = "SELECT id, message FROM outbox WHERE channel = ? ORDER BY id";
        let mut statement = self.connection.prepare_cached(query)?;
        let rows = statement
            .query_map([channel], |row| Ok((QueuedId(row.get(0)?), row.get::<_, Json<T>>(1)?.0)))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// Each channel for which messages wait, and how many.
    pub fn backlog(&self) -> Result<Vec<(String, u32)>, StoreError> {
        let mut statement =
            self.connection.prepare("SELECT channel, count(*) FROM outbox GROUP BY channel")?;
        Ok(statement
            .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
            .collect::<Result<_, _>>()?)
    }

    pub fn dequeue(&self, id: QueuedId) -> Result<(), StoreError> {
        self.connection.prepare_cached("DELETE FROM outbox WHERE id = ?")?.execute([id.0])?;
        Ok(())
    }

    /// Gives up on messages from before `cutoff`, and says how many there were.
    pub fn drop_queued_before(&self, cutoff: Timestamp) -> Result<usize, StoreError> {
        Ok(self.connection.execute("DELETE FROM outbox WHERE queued_at < ?", [Millis(cutoff)])?)
    }

    pub fn hold_off(&self, key: &str, until: Timestamp, cause: &str) -> Result<(), StoreError> {
        let query = "REPLACE INTO holds (key, until, cause) VALUES (?, ?, ?)";
        self.connection.execute(query, params![key, Millis(until), cause])?;
        Ok(())
    }

    /// Until when a service is to be left alone, and why, if that is later than `now`.
    pub fn hold(
        &self,
        key: &str,
        now: Timestamp,
    ) -> Result<Option<(Timestamp, String)>, StoreError> {
        let query = "SELECT until, cause FROM holds WHERE key = ? AND until > ?";
        let read = |row: &rusqlite::Row<'_>| Ok((row.get::<_, Millis>(0)?.0, row.get(1)?));
        Ok(self.connection.query_row(query, params![key, Millis(now)], read).optional()?)
    }
}
