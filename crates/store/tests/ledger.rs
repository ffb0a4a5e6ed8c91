//! Sums over the ledger, and what the upgrade from schema 4 puts in it.

use jiff::Timestamp;
use loopwarden_core::record::{Outcome, Purpose, Run, Trigger};
use loopwarden_core::spend::Cost;
use loopwarden_core::usage::Usage;
use loopwarden_store::{Figures, LockName, LoopId, NewCall, Scope, Store};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// A run of job `j`, each of whose calls has reported some dollars, and ended if it says so.
fn record(store: &Store, second: i64, outcome: Outcome, calls: &[(f64, bool)]) {
    let run = Run { outcome, ..Run::open("j", Trigger::Wrap, Some(at(second))) };
    let id = store.begin_run(&run, &LockName::job("j")).unwrap();
    store.update_run(id, &run).unwrap();
    for (usd, has_ended) in calls {
        let call = NewCall {
            run: Some(id),
            purpose: Purpose::Wake,
            runtime: None,
            model: None,
            account: None,
            is_metered: *usd >= 2.0,
            started_at: at(second),
        };
        let usage = Usage { cost_usd: Some(*usd), ..Usage::default() };
        let figures =
            Figures { usage, cost: has_ended.then_some(Cost::Known(*usd)), ..Figures::default() };
        store
            .update_call(store.begin_call(&call, &[Scope::of_job("j")]).unwrap(), &figures)
            .unwrap();
    }
    assert_eq!(
        store.run(id).unwrap().unwrap().usage.cost_usd,
        Some(calls.iter().map(|it| it.0).sum())
    );
}

#[test]
fn an_open_call_costs_what_it_reported_until_its_run_is_lost() {
    let directory = tempfile::tempdir().unwrap();
    let (store, job) = (Store::open(directory.path()).unwrap(), Scope::of_job("j"));
    record(&store, 0, Outcome::Ok, &[(3.0, true), (1.0, true)]);
    record(&store, 100, Outcome::Open, &[(0.5, false)]);
    assert_eq!(store.totals(&job).unwrap().spend.total_usd, 4.5);
    store.mark_lost(&LockName::job("j")).unwrap();
    let totals = store.totals(&job).unwrap();
    assert_eq!(
        (totals.spend.total_usd, totals.spend.assumed_usd, totals.usage.cost_usd),
        (8.0, 3.5, Some(4.5))
    );
    assert_eq!(store.metered_totals(&job).unwrap().spend.total_usd, 3.0);
    // Yesterday is not counted, and still shows what is typical.
    assert_eq!(
        [10, 0].map(|earlier| store.spent_since(&job, at(50), earlier).unwrap()),
        [4.0, 0.5]
    );
    store.reset_scope(&job).unwrap();
    assert_eq!(store.totals(&job).unwrap(), Default::default());
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn a_scope_that_is_asked_again_and_again_agrees_with_a_fresh_one(
        steps in prop::collection::vec((0..12usize, 1..4u8, any::<[bool; 2]>()), 80),
    ) {
        let directory = tempfile::tempdir().unwrap();
        let (store, kept) = (Store::open(directory.path()).unwrap(), Scope::of_job("j"));
        for (second, (kind, usd, [has_ended, is_asked])) in (0..).zip(steps) {
            let calls = &[(f64::from(usd), has_ended); 2][..=kind % 2];
            match kind {
                0 => store.reset_scope(&Scope::of_job("j")).unwrap(),
                1 | 2 => _ = store.mark_lost(&LockName::job("j")).unwrap(),
                3 | 4 => record(&store, second, Outcome::Open, calls),
                _ => record(&store, second, Outcome::Ok, calls),
            }
            for totals in [Store::totals, Store::metered_totals].iter().filter(|_| is_asked) {
                let fresh = totals(&store, &Scope::of_job("j")).unwrap();
                prop_assert_eq!(totals(&store, &kept).unwrap(), fresh);
            }
        }
    }
}

#[test]
fn the_upgrade_keeps_spend_limits_and_a_round_that_a_kill_cut_short() {
    let directory = tempfile::tempdir().unwrap();
    let old = rusqlite::Connection::open(directory.path().join("history.db")).unwrap();
    old.execute_batch(concat!(
        include_str!("../src/migrations/001-history.sql"),
        include_str!("../src/migrations/002-monitor.sql"),
        include_str!("../src/migrations/003-fleets.sql"),
        include_str!("../src/migrations/004-pings.sql"),
        r#"PRAGMA user_version = 4;
        INSERT INTO runs (id, job, trigger, started_at, outcome, cost_usd, cost_source, progress, steps) VALUES
            (1, 'l', 'loop', 0, 'failed', 2, 'provider', '{}', '[]'),
            (2, 'l', 'loop', 0, 'lost', 0.5, 'estimated', '{}', '[]'),
            (3, 'j', 'wrap', 0, 'ok', 1, 'provider', '{}', '[]'),
            (4, 'j', 'wrap', 0, 'timed_out', NULL, NULL, '{}', '[{"ending": {"stopped": "timeout"}}]'),
            (5, 'j', 'wrap', 0, 'ok', NULL, NULL, '{}', '[{"ending": {"exited": 0}}]'),
            (6, 'j', 'wrap', 0, 'skipped', NULL, NULL, '{}', 'torn');
        INSERT INTO loops VALUES
            (1, x'', '', 'l', 'running', 0, 0, '{"open_run": 2, "usage": {"cost_usd": 2.0},
                "policy": {"spend": {"total_usd": 2.0, "priced_usd": 2.0, "priced_rounds": 1}}}'),
            (2, x'', '', 'l', 'running', 0, 0, '{}'),
            (3, x'', '', 'l', 'running', 0, 0, 'torn');
        INSERT INTO parked_accounts VALUES ('claude//x', 9000, 1);"#
    ))
    .unwrap();
    drop(old);
    let store = Store::open(directory.path()).unwrap();
    let spent = |scope| {
        let totals = store.totals(&scope).unwrap();
        (totals.spend.total_usd, totals.usage.cost_usd, totals.spend.unpriced_rounds)
    };
    assert_eq!(spent(Scope::of_loop(LoopId(1))), (4.0, Some(2.5), 0));
    assert_eq!(spent(Scope::of_loop(LoopId(2))), (0.0, None, 0));
    assert_eq!(spent(Scope::of_job("j")), (2.0, Some(1.0), 1));
    let parkings = store.parkings("claude//x").unwrap();
    assert!(matches!(parkings[..], [(None, parking)] if parking.until == at(9) && parking.stated));
}
