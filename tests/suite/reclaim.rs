//! A host's pool: a join takes what it uses, and gives back about what it is asked for, in every phase.

use std::sync::Arc;
use std::task::Waker;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use keyweld::JoinKind::*;
use keyweld::operator::{Build, Lanes, Step};
use keyweld::{Control, Options, Phase, Side, join};

use crate::support::*;

const ROWS: usize = 600_000;

#[test]
fn twelve_small_joins_take_under_a_mebibyte_each() {
    let pool = Pool::new(256 * MIB, 0..0);
    let options = Options { memory_pool: Some(pool.clone()), threads: Some(8), ..on_k(Full) };
    let mut joins: Vec<_> =
        (0..12).map(|_| join(counting(10, 8), counting(10, 8), &options).unwrap()).collect();
    for joined in &mut joins {
        assert_eq!(joined.next_batch().unwrap().unwrap().num_rows(), 10);
    }
    assert!(pool.reserved() < 12 * MIB as usize, "{pool:?}");
}

fn batches(first_key: i64) -> impl Iterator<Item = RecordBatch> {
    (0..ROWS).step_by(20_000).map(move |start| {
        let rows = start..start + 20_000;
        batch([("k", numbers(rows.clone(), |row| (first_key + row) << 30)), ("v", numbers(rows, |row| row))])
    })
}

/// A full join in which `ask` is called once in `phase`. With `spills`, half of the table goes to disk first.
fn run(phase: Phase, spills: bool, ask: impl Fn(&Control, &Pool)) {
    let (pool, schema) = (Pool::unlimited(), batches(0).next().unwrap().schema());
    let options = Options {
        memory_pool: Some(pool.clone() as Arc<_>),
        threads: Some(1),
        build: Some(Side::Right),
        ..on_k(Full)
    };
    let build = Build::new(&schema, &schema, &options).unwrap();
    let (control, mut has_asked) = (build.control(), false);
    let mut at = |now: Phase| {
        if now == phase && !std::mem::replace(&mut has_asked, true) {
            ask(&control, &pool);
        }
    };
    batches(0).for_each(|batch| build.push(batch).unwrap());
    if spills {
        control.reclaim(pool.reserved() / 2).unwrap();
    }
    at(Phase::Build);
    build.seal().unwrap();
    while !matches!(build.work(Waker::noop()).unwrap(), Step::Finished) {
        at(Phase::Seal);
    }
    let mut lane = build.table().unwrap().probe(Lanes::Pooled(1)).unwrap().lane().unwrap();
    let (mut input, mut keys) = (batches(1000), Vec::new());
    loop {
        match lane.pull(Waker::noop()).unwrap() {
            Step::NeedsInput => {
                if keys.len() > ROWS / 8 {
                    at(Phase::Probe);
                }
                match input.next() {
                    Some(batch) => lane.push(batch).unwrap(),
                    None => lane.finish(),
                }
            }
            Step::Output(batch) => {
                keys.extend(batch["k"].as_primitive::<Int64Type>().values().iter().map(|key| key >> 30));
                // Pairs that come this late are those of a restored partition.
                if control.stats().phase == Phase::Drain && batch["v"].null_count() < batch.num_rows() {
                    at(Phase::Drain);
                }
            }
            Step::Finished => break,
            Step::Working | Step::Blocked => {}
        }
    }
    keys.sort_unstable();
    assert!(has_asked && keys.into_iter().eq(0..ROWS as i64 + 1000), "{phase:?}");
}

/// Reclaims `bytes`, and checks that the pool has got back what the answer says.
fn reclaim(control: &Control, pool: &Pool, bytes: usize) -> usize {
    let (before, freed) = (pool.reserved(), control.reclaim(bytes).unwrap());
    assert!((before - pool.reserved()).abs_diff(freed) <= MIB as usize / 4, "{freed} of {before}, {pool:?}");
    freed
}

#[test]
fn a_mebibyte_is_freed_in_every_phase() {
    for phase in [Phase::Build, Phase::Seal, Phase::Probe, Phase::Drain] {
        run(phase, phase == Phase::Drain, |control, pool| {
            assert_eq!(reclaim(control, pool, 1 << 20), 1 << 20)
        });
    }
}

#[test]
fn a_third_of_a_table_is_freed_and_the_rest_stays() {
    for phase in [Phase::Build, Phase::Probe] {
        run(phase, false, |control, pool| {
            let asked = pool.reserved() / 3;
            let freed = reclaim(control, pool, asked);
            assert!((asked * 9 / 10..asked * 3 / 2).contains(&freed), "{phase:?}: {freed} for {asked}");
        });
    }
}

#[test]
fn a_table_that_is_being_made_or_restored_is_freed_too() {
    for phase in [Phase::Seal, Phase::Drain] {
        run(phase, phase == Phase::Drain, |control, pool| {
            reclaim(control, pool, usize::MAX);
            // What is left is the least working memory, and the lists of blocks and of matches.
            assert!(pool.reserved() < 3 * MIB as usize, "{phase:?}: {pool:?}");
        });
    }
}
