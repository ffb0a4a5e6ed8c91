//! Keeps the runs that pings report. They happen elsewhere, so they hold no lock.

use jiff::Timestamp;
use loopwarden_core::record::RunId;
use rusqlite::params;

use crate::row::Millis;
use crate::{Store, StoreError};

/// A start that has had no finish.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenPing {
    pub run: RunId,
    pub ping_id: Option<String>,
    pub started_at: Timestamp,
}

impl Store {
    pub fn begin_ping(
        &self,
        job: &str,
        ping_id: Option<&str>,
        at: Timestamp,
    ) -> Result<RunId, StoreError> {
        self.connection
            .prepare_cached(
                "INSERT INTO runs (job, trigger, started_at, outcome, progress, steps, ping_id)
                 VALUES (?, 'ping', ?, 'open', '{}', '[]', ?)",
            )?
            .execute(params![job, Millis(at), ping_id])?;
        Ok(RunId(self.connection.last_insert_rowid()))
    }

    /// Whether one of the job's latest runs was started with that id, and has ended in that way
    /// since `since`.
    pub fn has_finished_ping(
        &self,
        job: &str,
        ping_id: &str,
        exit_code: Option<i32>,
        since: Timestamp,
    ) -> Result<bool, StoreError> {
        let mut statement = self.connection.prepare_cached(
            "SELECT 1 FROM (SELECT ping_id, exit_code, ended_at FROM runs
                            WHERE job = ? ORDER BY started_at DESC LIMIT 100)
             WHERE ping_id = ? AND exit_code IS ? AND ended_at >= ?",
        )?;
        Ok(statement.exists(params![job, ping_id, exit_code, Millis(since)])?)
    }

    /// Oldest first.
    pub fn open_pings(&self, job: &str) -> Result<Vec<OpenPing>, StoreError> {
        let mut statement = self.connection.prepare_cached(
            "SELECT id, ping_id, started_at FROM runs INDEXED BY open_pings
             WHERE job = ? AND outcome = 'open' AND trigger = 'ping' ORDER BY id",
        )?;
        let rows = statement.query_map([job], |row| {
            let started_at = row.get::<_, Millis>(2)?.0;
            Ok(OpenPing { run: RunId(row.get(0)?), ping_id: row.get(1)?, started_at })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}
