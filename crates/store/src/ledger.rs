//! The ledger: a row for each call to an agent, written before it starts and updated as its cost is
//! learned. Every cap and every total is a sum over a [`Scope`] of it.

use std::sync::{Arc, Mutex, PoisonError};

use jiff::Timestamp;
use loopwarden_core::record::{Outcome, Purpose, RunId};
use loopwarden_core::spend::{Charge, Cost, Totals};
use loopwarden_core::usage::Usage;
use rusqlite::{OptionalExtension, Row, params};

use crate::row::{Json, Millis, Word};
use crate::{FleetId, LoopId, Store, StoreError};

/// Something that calls count toward. A call may count toward several.
#[derive(Clone)]
pub struct Scope {
    pub(crate) name: String,
    /// Its first calls, as far as they can no longer change. Long work asks for its total at every step,
    /// and would otherwise read them all each time.
    settled: Arc<Mutex<Vec<LedgerRow>>>,
}

impl PartialEq for Scope {
    fn eq(&self, other: &Scope) -> bool {
        self.name == other.name
    }
}

impl std::fmt::Debug for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl Scope {
    fn new(name: String) -> Scope {
        Scope { name, settled: Arc::default() }
    }

    pub fn of_loop(id: LoopId) -> Scope {
        Scope::new(format!("loop:{}", id.0))
    }

    pub fn of_batch(key: &str) -> Scope {
        Scope::new(format!("batch:{key}"))
    }

    /// Those loops of a batch that have no cap of their own.
    pub fn of_uncapped_in_batch(key: &str) -> Scope {
        Scope::new(format!("uncapped:{key}"))
    }

    pub fn of_fleet(id: FleetId) -> Scope {
        Scope::new(format!("fleet:{}", id.0))
    }

    pub fn of_task(fleet: FleetId, task: &str) -> Scope {
        Scope::new(format!("task:{}:{task}", fleet.0))
    }

    pub fn of_job(name: &str) -> Scope {
        Scope::new(format!("job:{name}"))
    }

    /// One command that has no reruns, such as a review on request.
    pub fn of_command(started_at: Timestamp) -> Scope {
        Scope::new(format!("command:{}:{}", std::process::id(), started_at.as_nanosecond()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallId(i64);

/// What is known of a call before it starts.
#[derive(Clone, Debug, PartialEq)]
pub struct NewCall {
    pub run: Option<RunId>,
    pub purpose: Purpose,
    /// These three are `None` for a wrapped command, which may start any agent or none.
    pub runtime: Option<String>,
    pub model: Option<String>,
    pub account: Option<String>,
    pub is_metered: bool,
    pub started_at: Timestamp,
}

/// What has been learned of its cost.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures {
    pub usage: Usage,
    /// `None` while the figure may still be short. If it stays so, the call counts as cut off.
    pub cost: Option<Cost>,
    pub billed_usd: Option<f64>,
    pub used_tools: bool,
}

/// A row of the ledger.
#[derive(Clone, Debug, PartialEq)]
pub struct LedgerRow {
    id: CallId,
    pub call: NewCall,
    pub figures: Figures,
    /// How its run stands.
    outcome: Option<Outcome>,
    changed_files: bool,
}

impl LedgerRow {
    fn is_settled(&self) -> bool {
        self.outcome.map_or(self.figures.cost.is_some(), |it| it != Outcome::Open)
    }
}

const ROWS: &str = "SELECT run_id, purpose, runtime, model, account, is_metered, calls.started_at, state, \
    calls.cost_usd, calls.cost_source, calls.turns, calls.tokens, billed_usd, used_tools, outcome, \
    progress ->> '$.files_changed', calls.id FROM calls LEFT JOIN runs ON runs.id = run_id";

impl Store {
    pub fn begin_call(&self, call: &NewCall, scopes: &[Scope]) -> Result<CallId, StoreError> {
        self.atomically(|| {
            self.connection
                .prepare_cached(
                    "INSERT INTO calls (run_id, purpose, runtime, model, account, is_metered, started_at, state)
                     VALUES (?, ?, ?, ?, ?, ?, ?, 'open')",
                )?
                .execute(params![call.run.map(|run| run.0), Word(call.purpose), call.runtime, call.model, call.account, call.is_metered, Millis(call.started_at)])?;
            let id = self.connection.last_insert_rowid();
            let mut insert = self.connection.prepare_cached("INSERT INTO call_scopes VALUES (?, ?)")?;
            scopes.iter().try_for_each(|scope| insert.execute(params![scope.name, id]).map(drop))?;
            Ok(CallId(id))
        })
    }

    /// Its run's record follows, so that the history of a killed run shows its cost too.
    pub fn update_call(&self, id: CallId, figures: &Figures) -> Result<(), StoreError> {
        let Usage { cost_usd, cost_source, turns, tokens } = figures.usage;
        let state = match figures.cost {
            None => "open",
            Some(Cost::Known(_)) => "known",
            Some(Cost::AtLeast(_)) => "cut_off",
            Some(Cost::Unknown(_)) => "unknown",
        };
        self.atomically(|| {
            let run: Option<i64> = self.connection
                .prepare_cached(
                    "UPDATE calls SET state = ?, cost_usd = ?, cost_source = ?, turns = ?, tokens = ?,
                     billed_usd = ?, used_tools = ? WHERE id = ? RETURNING run_id",
                )?
                .query_row(params![state, cost_usd, cost_source.map(Word), turns, tokens.map(Json), figures.billed_usd, figures.used_tools, id.0], |row| row.get(0))?;
            let Some(run) = run else { return Ok(()) };
            let Usage { cost_usd, cost_source, turns, tokens } = self.usage_of_run(RunId(run))?;
            self.connection
                .prepare_cached("UPDATE runs SET cost_usd = ?, cost_source = ?, turns = ?, tokens = ? WHERE id = ?")?
                .execute(params![cost_usd, cost_source.map(Word), turns, tokens.map(Json), run])?;
            Ok(())
        })
    }

    pub fn calls_of_run(&self, run: RunId) -> Result<Vec<LedgerRow>, StoreError> {
        let query = format!("{ROWS} WHERE run_id = ? ORDER BY calls.id");
        let mut statement = self.connection.prepare_cached(&query)?;
        Ok(statement.query_map([run.0], read_row)?.collect::<Result<_, _>>()?)
    }

    pub fn usage_of_run(&self, run: RunId) -> Result<Usage, StoreError> {
        Ok(add_up(Totals::default(), &self.calls_of_run(run)?).usage)
    }

    pub fn totals(&self, scope: &Scope) -> Result<Totals, StoreError> {
        self.totals_where(scope, |_| true)
    }

    /// The same, of the calls that are paid per token. An opening balance may hold any, and counts.
    pub fn metered_totals(&self, scope: &Scope) -> Result<Totals, StoreError> {
        self.totals_where(scope, |row| row.call.is_metered)
    }

    fn totals_where(
        &self,
        scope: &Scope,
        counts: fn(&&LedgerRow) -> bool,
    ) -> Result<Totals, StoreError> {
        let mut rows = scope.settled.lock().unwrap_or_else(PoisonError::into_inner);
        let last = rows.last().map(|row| row.id.0);
        let latest = self.latest_calls(scope, |row| Some(row.id.0) >= last)?;
        // If the last one that we know is not as it was, the scope has been started again.
        if rows.pop().is_none_or(|last| latest.first() == Some(&last)) {
            rows.extend(latest);
        } else {
            rows.clear();
            rows.extend(self.latest_calls(scope, |_| true)?);
        }
        let opening = self.opening_balance(scope);
        let totals = opening.map(|it| add_up(it, rows.iter().filter(counts)));
        let settled = rows.iter().take_while(|row| row.is_settled()).count();
        rows.truncate(settled);
        totals
    }

    /// The dollars of the calls that began at `since` or later. The `earlier` calls before them
    /// only show what is typical.
    pub fn spent_since(
        &self,
        scope: &Scope,
        since: Timestamp,
        earlier: usize,
    ) -> Result<f64, StoreError> {
        let mut before = 0;
        let rows = self.latest_calls(scope, |row| {
            before += usize::from(row.call.started_at < since);
            before <= earlier
        })?;
        let (old, new): (Vec<_>, Vec<_>) =
            rows.into_iter().partition(|row| row.call.started_at < since);
        let mut totals = add_up(Totals::default(), &old);
        totals.spend.total_usd = 0.0;
        Ok(add_up(totals, &new).spend.total_usd)
    }

    /// Says what a scope has spent on other machines.
    pub fn set_opening_balance(&self, scope: &Scope, totals: &Totals) -> Result<(), StoreError> {
        let insert = "INSERT OR REPLACE INTO opening_balances VALUES (?, ?)";
        self.connection.execute(insert, params![scope.name, Json(totals)])?;
        Ok(())
    }

    /// Starts a scope again from nothing. Its calls stay in the ledger.
    pub fn reset_scope(&self, scope: &Scope) -> Result<(), StoreError> {
        self.atomically(|| {
            self.connection.execute("DELETE FROM call_scopes WHERE scope = ?", [&scope.name])?;
            self.connection
                .execute("DELETE FROM opening_balances WHERE scope = ?", [&scope.name])?;
            Ok(())
        })
    }

    fn opening_balance(&self, scope: &Scope) -> Result<Totals, StoreError> {
        let mut statement = self
            .connection
            .prepare_cached("SELECT totals FROM opening_balances WHERE scope = ?")?;
        let totals = statement.query_row([&scope.name], |row| row.get::<_, Json<Totals>>(0));
        Ok(totals.optional()?.map(|json| json.0).unwrap_or_default())
    }

    /// A scope's calls, oldest first, going back from the latest for as long as `wanted`.
    fn latest_calls(
        &self,
        scope: &Scope,
        mut wanted: impl FnMut(&LedgerRow) -> bool,
    ) -> Result<Vec<LedgerRow>, StoreError> {
        let query = format!(
            "{ROWS} JOIN call_scopes ON call_id = calls.id WHERE scope = ? ORDER BY call_id DESC"
        );
        let mut statement = self.connection.prepare_cached(&query)?;
        let rows = statement.query_map([&scope.name], read_row)?;
        let rows = rows.take_while(|row| row.as_ref().map_or(true, &mut wanted));
        let mut rows: Vec<_> = rows.collect::<Result<_, _>>()?;
        rows.reverse();
        Ok(rows)
    }
}

/// Charges `rows` run by run.
fn add_up<'a>(mut totals: Totals, rows: impl IntoIterator<Item = &'a LedgerRow>) -> Totals {
    // A fleet's runs overlap, so the calls of one need not be neighbours.
    let mut rows: Vec<_> = rows.into_iter().collect();
    rows.sort_by_key(|row| row.call.run);
    for calls in rows.chunk_by(|a, b| a.call.run.is_some() && a.call.run == b.call.run) {
        let cost = |row: &&LedgerRow| {
            row.figures.cost.unwrap_or(Cost::AtLeast(row.figures.usage.cost_usd.unwrap_or(0.0)))
        };
        totals.spend.add(Charge {
            cost: calls.iter().map(cost).sum(),
            worked: calls.iter().any(|row| row.figures.used_tools || row.changed_files),
            is_partial: match calls[0].outcome {
                Some(outcome) => matches!(outcome, Outcome::Open | Outcome::Refused),
                None => calls[0].figures.cost.is_none(),
            },
        });
        calls.iter().for_each(|row| totals.usage += row.figures.usage);
    }
    totals
}

fn read_row(row: &Row<'_>) -> rusqlite::Result<LedgerRow> {
    let usage = crate::runs::read_usage(row, 8)?;
    let seen = usage.cost_usd.unwrap_or(0.0);
    Ok(LedgerRow {
        id: CallId(row.get(16)?),
        call: NewCall {
            run: row.get::<_, Option<i64>>(0)?.map(RunId),
            purpose: row.get::<_, Word<_>>(1)?.0,
            runtime: row.get(2)?,
            model: row.get(3)?,
            account: row.get(4)?,
            is_metered: row.get(5)?,
            started_at: row.get::<_, Millis>(6)?.0,
        },
        figures: Figures {
            usage,
            cost: match row.get_ref(7)?.as_str()? {
                "known" => Some(Cost::Known(seen)),
                "cut_off" => Some(Cost::AtLeast(seen)),
                "unknown" => Some(Cost::Unknown(seen)),
                _ => None,
            },
            billed_usd: row.get(12)?,
            used_tools: row.get(13)?,
        },
        outcome: row.get::<_, Option<Word<_>>>(14)?.map(|word| word.0),
        changed_files: row.get::<_, Option<u32>>(15)? > Some(0),
    })
}
