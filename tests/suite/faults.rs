//! One fault at each place of a small join. It gives the right rows or a clear error, and leaves nothing.
#![cfg(target_os = "linux")]

use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock};

use arrow_array::{BooleanArray, RecordBatch, RecordBatchIterator};
use arrow_schema::ArrowError;
use fastrand::Rng;
use keyweld::{Control, Error, ErrorKind, Input, Joined, PairCondition, Result, Side};

use crate::model::{Case, for_seeds, pick};
use crate::process::{alone, assert_threads_return_to, own_name, status};
use crate::support::{MIB, Pool, assert_no_trace_in, count, counting, drain, on_k};

/// Springs at one numbered call.
#[derive(Debug)]
struct Trap {
    number: u64,
    calls: AtomicU64,
}

impl Trap {
    fn springs(&self) -> bool {
        self.calls.fetch_add(1, SeqCst) == self.number
    }

    /// As `springs`, but every other trap panics.
    fn springs_or_panics(&self) -> bool {
        let springs = self.springs();
        if springs && self.number % 2 == 1 {
            std::panic::resume_unwind(Box::new("the trap sprang"));
        }
        springs
    }
}

/// Runs `test` in a process of its own, with a spill folder and a check that a join has left nothing.
fn watched(test: impl FnOnce(&Path, &dyn Fn(&Pool))) {
    alone(&own_name(), |folder| {
        let (threads, kibibytes) = (status("Threads"), status("VmData"));
        test(folder, &|pool| {
            assert_eq!(pool.reserved(), 0);
            assert_no_trace_in(folder);
            assert_threads_return_to(threads);
            // The C library keeps some stacks and heaps. Lost blocks would add up over the thousands of joins.
            assert!(status("VmData") < kibibytes + 128 * 1024, "memory is still mapped");
        });
    });
}

/// Runs joins with the traps 0, 1, 2 and so on, until one lies beyond the end of its join.
/// An error must say `cause`, and a join whose trap has sprung may succeed only if it `may_pass`.
fn at_every_place(
    cause: &str,
    may_pass: bool,
    start: impl Fn(&mut Case, &mut Rng, &Arc<Trap>) -> Result<Joined>,
) {
    watched(|folder, assert_nothing_is_left| {
        let mut errors = 0;
        let ran_all = for_seeds(60, |rng| {
            let mut case = Case::random(rng, 24).spilling(rng);
            case.options.spill_dir = Some(folder.into());
            let usual = case.options.clone();
            for number in 0.. {
                let (trap, pool) = (Arc::new(Trap { number, calls: 0.into() }), Pool::unlimited());
                case.options = keyweld::Options { memory_pool: Some(pool.clone()), ..usual.clone() };
                let outcome =
                    start(&mut case, &mut rng.clone(), &trap).and_then(|mut joined| drain(&mut joined));
                assert_nothing_is_left(&pool);
                if outcome.as_ref().is_err_and(|error| error.to_string().contains(cause)) {
                    errors += 1;
                    continue;
                }
                let has_sprung = trap.calls.load(SeqCst) > number;
                assert!(
                    may_pass || !has_sprung || outcome.is_err(),
                    "fault {number} went unnoticed\n{case:?}"
                );
                case.check(outcome);
                if !has_sprung {
                    break;
                }
            }
        });
        assert!(!ran_all || errors > 10, "only {errors} joins failed");
    });
}

#[test]
fn a_spill_write_fails() {
    at_every_place("No space left", false, |case, rng, trap| {
        case.options.stress.fail_spill_write = Some(trap.number);
        case.start(rng)
    });
}

#[test]
fn a_spill_read_fails() {
    at_every_place("damaged", false, |case, rng, trap| {
        case.options.stress.fail_spill_read = Some(trap.number);
        case.start(rng)
    });
}

#[test]
fn an_input_fails() {
    at_every_place("the trap sprang", false, |case, rng, trap| {
        case.start_with(rng, |schema, batches| {
            let (trap, mut batches) = (trap.clone(), batches.into_iter());
            let next = move || match trap.springs_or_panics() {
                true => Some(Err(ArrowError::CsvError("the trap sprang".into()))),
                false => batches.next().map(Ok),
            };
            Input::new(RecordBatchIterator::new(std::iter::from_fn(next), schema))
        })
    });
}

#[derive(Debug)]
struct Trapped(Arc<Trap>, Arc<dyn PairCondition>);

impl PairCondition for Trapped {
    fn columns(&self, side: Side) -> Vec<String> {
        self.1.columns(side)
    }

    fn test(&self, left: &RecordBatch, right: &RecordBatch) -> Result<BooleanArray> {
        match self.0.springs_or_panics() {
            true => Err(Error::new(ErrorKind::Input, "the trap sprang")),
            false => self.1.test(left, right),
        }
    }
}

#[test]
fn a_callback_fails() {
    at_every_place("the trap sprang", false, |case, rng, trap| {
        case.options.callback = Some(Arc::new(Trapped(trap.clone(), Case::callback())));
        case.start(rng)
    });
}

/// Has `act` done to the join at the trap's step.
fn at_a_step(
    case: &Case,
    rng: &mut Rng,
    trap: &Arc<Trap>,
    act: fn(&Control) -> Result<()>,
) -> Result<Joined> {
    let control = Arc::new(OnceLock::new());
    let joined = case.start_with(rng, |schema, batches| {
        let (trap, control, mut calls) = (trap.clone(), control.clone(), 0u32);
        Input::from_batches(schema, batches).with_hook(move || {
            // Later steps are ever more alike.
            calls += 1;
            let counts = calls % (1 + calls / 16).next_power_of_two() == 0;
            control.get().filter(|_| counts && trap.springs()).map_or(Ok(()), act)
        })
    })?;
    control.get_or_init(|| joined.control());
    Ok(joined)
}

#[test]
fn the_join_is_cancelled() {
    at_every_place("cancelled", true, |case, rng, trap| {
        at_a_step(case, rng, trap, |control| {
            control.cancel();
            Ok(())
        })
    });
}

#[test]
fn the_host_reclaims_memory() {
    for_seeds(300, |rng| {
        let mut case = Case::random(rng, 60);
        case.options.stress.table_rows = pick(rng, &[None, None, Some(15)]);
        case.options.stress.morsel_rows = Some(pick(rng, &[2, 8]));
        let trap = Arc::new(Trap { number: rng.u64(..40), calls: 0.into() });
        case.verify(at_a_step(&case, rng, &trap, |control| control.reclaim(usize::MAX).map(drop)));
    });
}

#[test]
fn a_reservation_is_refused() {
    watched(|folder, assert_nothing_is_left| {
        let mut spills = 0;
        let ran_all = for_seeds(40, |rng| {
            let (mut case, refusals) = (Case::random(rng, 30), pick(rng, &[1, usize::MAX]));
            case.options.spill_dir = Some(folder.into());
            for number in 0.. {
                let pool = Pool::new(u64::MAX, number..number.saturating_add(refusals));
                case.options.memory_pool = Some(pool.clone());
                match case.start(&mut rng.clone()) {
                    // Only the least working memory cannot be done without.
                    Err(error) => assert_eq!(error.kind(), ErrorKind::Memory, "{error}"),
                    started => spills += case.verify(started).spill_rounds.min(1),
                }
                assert_nothing_is_left(&pool);
                if pool.requests.load(SeqCst) <= number {
                    break;
                }
            }
        });
        assert!(!ran_all || spills > 10, "only {spills} joins spilled");
    });
}

#[test]
fn random_joins_on_many_threads_compete_for_one_pool() {
    watched(|folder, assert_nothing_is_left| {
        let (pool, finished) = (Pool::new(6 * MIB, 0..0), AtomicU64::new(0));
        let run = |thread: u64| {
            for_seeds(100, |rng| {
                let rng = &mut Rng::with_seed(rng.u64(..) ^ thread);
                let mut case = Case::random(rng, 60);
                (case.options.memory_pool, case.options.spill_dir) =
                    (Some(pool.clone() as _), Some(folder.into()));
                match case.start(rng) {
                    // The others hold all, and a join does not wait for its least working memory.
                    Err(error) if error.kind() == ErrorKind::Memory => {}
                    started => _ = (case.verify(started), finished.fetch_add(1, SeqCst)),
                }
            })
        };
        std::thread::scope(|scope| (0..8).for_each(|thread| drop(scope.spawn(move || run(thread)))));
        assert_nothing_is_left(&pool);
        assert!(finished.into_inner() > 0);
    });
}

#[test]
fn many_joins_share_one_pool() {
    let pool = Pool::new(48 * MIB, 0..0);
    let options = keyweld::Options {
        memory_pool: Some(pool.clone()),
        threads: Some(2),
        ..on_k(keyweld::JoinKind::Full)
    };
    // All start before any fills the pool with its table.
    let joins: Vec<_> = (0..6)
        .map(|_| {
            keyweld::join(
                counting(100_000, 64),
                counting(90_000, 64),
                &keyweld::Options { memory_limit: Some(24 * MIB), ..options.clone() },
            )
            .unwrap()
        })
        .collect();
    let spilled: u64 = std::thread::scope(|scope| {
        let read = |mut joined: Joined| {
            assert_eq!(count(&mut joined).unwrap(), 100_000);
            joined.stats().spilled_bytes
        };
        let threads: Vec<_> = joins.into_iter().map(|joined| scope.spawn(move || read(joined))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    });
    assert!(spilled > 0 && pool.reserved() == 0, "{spilled} bytes spilled, {pool:?}");
}
