//! Reads the history job by job, and keeps what is known of a job apart from its runs.

use jiff::Timestamp;
use loopwarden_core::job_policy::alerts::AlertState;
use loopwarden_core::job_policy::shared_causes::SharedCauses;
use loopwarden_core::record::Outcome;
use rusqlite::{OptionalExtension, params};

use crate::row::{Json, Millis};
use crate::runs::{COLUMNS, read_run};
use crate::{LockName, Scope, Store, StoreError, StoredRun};

/// Word for word the condition of the index `launches`, or SQLite will not use it.
const LAUNCHED: &str = "outcome NOT IN ('skipped', 'over_budget')";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobRow {
    pub declared_at: Option<Timestamp>,
    pub muted_until: Option<Timestamp>,
    pub alerts: AlertState,
    /// The time of the facts that last changed `alerts`.
    pub alerts_at: Option<Timestamp>,
}

impl Store {
    /// Every job that has a run, in order. It hops through the index from name to name.
    pub fn job_names(&self) -> Result<Vec<String>, StoreError> {
        let mut statement = self.connection.prepare(
            "WITH RECURSIVE names (name) AS (
                 SELECT min(job) FROM runs
                 UNION ALL
                 SELECT (SELECT min(job) FROM runs WHERE job > name) FROM names WHERE name NOT NULL
             ) SELECT name FROM names WHERE name NOT NULL",
        )?;
        Ok(statement.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    /// A job's latest `limit` runs that had been launched by `until`, oldest first.
    pub fn launches(
        &self,
        job: &str,
        until: Timestamp,
        limit: u32,
    ) -> Result<Vec<StoredRun>, StoreError> {
        let condition = format!("job = ? AND started_at <= ? AND {LAUNCHED}");
        self.latest(&condition, params![job, Millis(until), limit])
    }

    /// A job's last run up to `until`, if it is a wake that was not launched.
    pub fn held_back(&self, job: &str, until: Timestamp) -> Result<Option<StoredRun>, StoreError> {
        let last =
            self.latest("job = ? AND started_at <= ?", params![job, Millis(until), 1])?.pop();
        Ok(last.filter(|it| matches!(it.run.outcome, Outcome::Skipped | Outcome::OverBudget)))
    }

    /// The latest `limit` runs from `since` on, of one job or of all, oldest first.
    pub fn runs_since(
        &self,
        job: Option<&str>,
        since: Timestamp,
        limit: u32,
    ) -> Result<Vec<StoredRun>, StoreError> {
        match job {
            Some(job) => {
                self.latest("job = ? AND started_at >= ?", params![job, Millis(since), limit])
            }
            // Ids follow the order of starts, and spare a sort of the whole table.
            None => self.latest(
                "id IN (SELECT id FROM runs WHERE started_at >= ?1 ORDER BY id DESC LIMIT ?2)",
                params![Millis(since), limit, limit],
            ),
        }
    }

    /// The latest `limit` of a job's runs that began in `span`, oldest first. With a `lock`, only
    /// those of its holders.
    pub fn runs_within(
        &self,
        job: &str,
        span: &std::ops::Range<Timestamp>,
        lock: Option<&LockName>,
        limit: u32,
    ) -> Result<Vec<StoredRun>, StoreError> {
        self.latest(
            "job = ?1 AND started_at >= ?2 AND started_at < ?3 AND (?4 IS NULL OR lock = ?4)",
            params![job, Millis(span.start), Millis(span.end), lock.map(|it| &it.0), limit],
        )
    }

    /// The limit is the last of `values`.
    fn latest(
        &self,
        condition: &str,
        values: impl rusqlite::Params,
    ) -> Result<Vec<StoredRun>, StoreError> {
        let query = format!(
            "SELECT {COLUMNS} FROM runs WHERE {condition} ORDER BY started_at DESC, id DESC LIMIT ?"
        );
        let mut statement = self.connection.prepare_cached(&query)?;
        let mut runs: Vec<_> = statement.query_map(values, read_run)?.collect::<Result<_, _>>()?;
        runs.reverse();
        Ok(runs)
    }

    /// When a job was launched, sorted: each time from `since` to `until`, and `earlier` more.
    pub fn starts(
        &self,
        job: &str,
        since: Timestamp,
        until: Timestamp,
        earlier: usize,
    ) -> Result<Vec<Timestamp>, StoreError> {
        let mut statement = self.connection.prepare_cached(&format!(
            "SELECT started_at FROM runs INDEXED BY launches
             WHERE job = ? AND started_at <= ? AND {LAUNCHED} ORDER BY started_at DESC"
        ))?;
        let mut rows = statement.query(params![job, Millis(until)])?;
        let (mut starts, mut beyond) = (Vec::new(), 0);
        while beyond < earlier
            && let Some(row) = rows.next()?
        {
            let Millis(start) = row.get(0)?;
            beyond += usize::from(start < since);
            starts.push(start);
        }
        starts.reverse();
        Ok(starts)
    }

    /// Shows an open run as lost if its lock is free. Nothing is written.
    pub fn settle(&self, stored: &mut StoredRun) -> Result<(), StoreError> {
        if stored.run.outcome != Outcome::Open {
            return Ok(());
        }
        let query = "SELECT lock FROM runs WHERE id = ?";
        let lock: Option<String> =
            self.connection.query_row(query, [stored.id.0], |row| row.get(0))?;
        if let Some(lock) = lock
            && !self.is_locked(&LockName(lock))?
            // It may have ended in good order since it was read.
            && let Some(mut run) = self.run(stored.id)?
        {
            if run.outcome == Outcome::Open {
                run.outcome = Outcome::Lost;
            }
            stored.run = run;
        }
        Ok(())
    }

    pub fn job(&self, name: &str) -> Result<JobRow, StoreError> {
        let query = "SELECT declared_at, muted_until, alerts, alerts_at FROM jobs WHERE name = ?";
        let row = self.connection.prepare_cached(query)?.query_row([name], |row| {
            let time =
                |column| row.get::<_, Option<Millis>>(column).map(|it| it.map(|time| time.0));
            let alerts = row.get::<_, Option<Json<_>>>(2)?.map(|json| json.0).unwrap_or_default();
            Ok(JobRow { declared_at: time(0)?, muted_until: time(1)?, alerts, alerts_at: time(3)? })
        });
        Ok(row.optional()?.unwrap_or_default())
    }

    /// Gives a job's wakes, its spend and its alerts to another name, which keeps its own. Returns how many runs
    /// have moved. A loop's or a fleet's runs stay, since their name is not the user's to choose.
    pub fn rename_job(&self, old: &str, new: &str) -> Result<usize, StoreError> {
        self.atomically(|| {
            let [from, to] = [old, new].map(|name| Scope::of_job(name).name);
            self.connection
                .execute("UPDATE call_scopes SET scope = ? WHERE scope = ?", [to, from])?;
            // A check may have made a row for the new name since it was declared.
            let (moved, mut row) = (self.job(old)?, self.job(new)?);
            row.alerts.take_over(moved.alerts);
            row.declared_at = row.declared_at.or(moved.declared_at);
            row.muted_until = row.muted_until.max(moved.muted_until);
            self.save_job(new, &row)?;
            self.connection.execute("DELETE FROM jobs WHERE name = ?", [old])?;
            let runs = "UPDATE runs SET job = ? WHERE job = ? AND trigger NOT IN ('loop', 'fleet')";
            Ok(self.connection.execute(runs, [new, old])?)
        })
    }

    pub fn shared_causes(&self) -> Result<SharedCauses, StoreError> {
        let mut statement = self.connection.prepare_cached("SELECT causes FROM shared_causes")?;
        let causes = statement.query_row([], |row| row.get::<_, Json<_>>(0)).optional()?;
        Ok(causes.map(|json| json.0).unwrap_or_default())
    }

    /// Read them and save them within one [`Store::atomically`].
    pub fn save_shared_causes(&self, causes: &SharedCauses) -> Result<(), StoreError> {
        let query = "REPLACE INTO shared_causes (id, causes) VALUES (1, ?)";
        Ok(self.connection.execute(query, [Json(causes)]).map(drop)?)
    }

    /// Read the row and save it within one [`Store::atomically`].
    pub fn save_job(&self, name: &str, row: &JobRow) -> Result<(), StoreError> {
        let [declared_at, muted_until, alerts_at] =
            [row.declared_at, row.muted_until, row.alerts_at].map(|time| time.map(Millis));
        self.connection
            .prepare_cached(
                "REPLACE INTO jobs (name, declared_at, muted_until, alerts, alerts_at) VALUES (?, ?, ?, ?, ?)",
            )?
            .execute(params![name, declared_at, muted_until, Json(&row.alerts), alerts_at])?;
        Ok(())
    }
}
