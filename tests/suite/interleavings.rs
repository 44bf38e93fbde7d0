//! Drives the operator as a host would, in a random order of pushes, pulls, reclaims, drops and a cancel.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Wake, Waker};

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use fastrand::Rng;
use keyweld::operator::{Build, Lane, Lanes, Probe, Step};
use keyweld::{Control, ErrorKind, Result, Side};

use crate::model::{Case, for_seeds, one_in, pick};
use crate::support::{Pool, assert_no_trace_in};

/// Set while a lane waits for its waker.
#[derive(Default)]
struct Asleep(AtomicBool);

impl Wake for Asleep {
    fn wake(self: Arc<Self>) {
        self.0.store(false, SeqCst);
    }
}

struct Host<'a> {
    case: &'a Case,
    rng: &'a mut Rng,
    /// Memory is reclaimed once in this many steps.
    patience: u32,
    drops_lanes: bool,
    /// The join is cancelled when this many steps have passed.
    steps_to_cancel: i64,
    has_lost_rows: bool,
    /// Whether a probe row must leave by its own lane.
    is_separate: bool,
    /// The lane that each probe row went into.
    owners: Vec<usize>,
    /// The output of each lane.
    outputs: Vec<Vec<RecordBatch>>,
}

fn row_numbers(batch: &RecordBatch, side: Side) -> Vec<Option<u64>> {
    let column = batch.column_by_name(&format!("{side}_row"));
    column.map_or(vec![None; batch.num_rows()], |column| column.as_primitive::<UInt64Type>().iter().collect())
}

impl Host<'_> {
    fn build_side(&self) -> Side {
        self.case.options.build.unwrap_or(Side::Right)
    }

    /// The batches of the build side or of the other, each with the number of its first row.
    fn batches(&mut self, of_build: bool) -> Vec<(RecordBatch, u64)> {
        let table =
            if (self.build_side() == Side::Left) == of_build { &self.case.left } else { &self.case.right };
        let number = |next: &mut u64, batch: RecordBatch| {
            let first = std::mem::replace(next, *next + batch.num_rows() as u64);
            Some((batch, first))
        };
        table.batches(self.rng).into_iter().scan(0, number).collect()
    }

    fn meddle(&mut self, control: &Control) -> Result<()> {
        self.steps_to_cancel -= 1;
        if self.steps_to_cancel == 0 {
            control.cancel();
        } else if one_in(self.rng, self.patience) {
            control.reclaim(pick(self.rng, &[1, 300, 1000, 3000, usize::MAX]))?;
        }
        Ok(())
    }

    fn build(&mut self, lanes: Lanes) -> Result<Probe> {
        let (options, [left, right]) =
            (&self.case.options, [&self.case.left, &self.case.right].map(|table| table.whole().schema()));
        let is_reusable = self.case.may_reuse() && self.rng.bool();
        let build =
            if is_reusable { Build::reusable(&right, options)? } else { Build::new(&left, &right, options)? };
        let mut batches = self.batches(true);
        if self.rng.bool() {
            self.rng.shuffle(&mut batches);
        }
        for (batch, first_row) in batches {
            build.push_at(batch, first_row)?;
            assert!(matches!(build.work(Waker::noop())?, Step::Blocked | Step::Working));
            self.meddle(&build.control())?;
        }
        build.seal()?;
        while !matches!(build.work(Waker::noop())?, Step::Finished) {
            self.meddle(&build.control())?;
        }
        if is_reusable {
            build.table()?.probe_with(&left, options, lanes)
        } else {
            build.table()?.probe(lanes)
        }
    }

    fn run(&mut self) -> Result<()> {
        let (declared, helpers) = (pick(self.rng, &[1, 1, 2, 2, 3, 3, 4, 4, 40, 64]), self.rng.usize(..3));
        let probe =
            self.build(if self.is_separate { Lanes::Separate(declared) } else { Lanes::Pooled(declared) })?;
        let mut input = self.batches(false).into_iter();
        self.outputs = vec![Vec::new(); declared + helpers];
        // A lane is opened when it first gets a turn. With a long stay, lanes run one after another.
        let mut lanes: Vec<(usize, Option<Lane>, Arc<Asleep>)> =
            (0..declared + helpers).map(|id| (id, None, Arc::default())).collect();
        let (stay, mut taking, mut at) = (pick(self.rng, &[1, 1, 10, 10_000]), declared, 0);
        while !lanes.is_empty() {
            let awake: Vec<usize> = (0..lanes.len()).filter(|&at| !lanes[at].2.0.load(SeqCst)).collect();
            assert!(!awake.is_empty(), "every lane waits, and nothing will wake it\n{:?}", self.case);
            if !awake.contains(&at) || one_in(self.rng, stay) {
                at = pick(self.rng, &awake);
            }
            self.meddle(&probe.control())?;
            let (id, lane, asleep) = &mut lanes[at];
            let lane = match lane {
                Some(lane) => lane,
                None => lane.insert(if *id < declared { probe.lane()? } else { probe.helper() }),
            };
            if self.drops_lanes && one_in(self.rng, 30) {
                self.has_lost_rows = true;
                lanes.remove(at);
                continue;
            }
            asleep.0.store(true, SeqCst);
            let step = lane.pull(&Waker::from(asleep.clone()))?;
            asleep.0.fetch_and(matches!(step, Step::Blocked), SeqCst);
            match step {
                Step::NeedsInput => {
                    match (taking == 1 || !one_in(self.rng, 8)).then(|| input.next()).flatten() {
                        Some((batch, first_row)) => {
                            self.owners.extend(vec![*id; batch.num_rows()]);
                            lane.push_at(batch, first_row)?;
                        }
                        None => {
                            taking -= 1;
                            lane.finish();
                        }
                    }
                }
                Step::Output(batch) => self.outputs[*id].push(batch),
                Step::Blocked => assert!(*id >= declared, "a declared lane waits for another"),
                Step::Working => {}
                Step::Finished => drop(lanes.remove(at)),
            }
        }
        Ok(())
    }

    fn check_lanes(&self) {
        let (case, builds_left) = (self.case, self.build_side() == Side::Left);
        for (lane, batches) in self.outputs.iter().enumerate() {
            let numbers = |side| batches.iter().flat_map(move |batch| row_numbers(batch, side));
            // Rows that are sorted into the build side's order belong to no lane.
            if self.is_separate && !(builds_left && case.options.ordered) {
                let mut probe_rows = numbers(if builds_left { Side::Right } else { Side::Left }).flatten();
                assert!(
                    probe_rows.all(|row| self.owners[row as usize] == lane),
                    "a row changed lanes\n{case:?}"
                );
            }
            let order = numbers(Side::Left).map(|left| left.unwrap_or(u64::MAX)).zip(numbers(Side::Right));
            assert!(!case.options.ordered || order.is_sorted(), "lane {lane} is out of order\n{case:?}");
        }
    }
}

#[test]
fn any_order_of_calls_gives_the_oracles_rows() {
    let folder = tempfile::tempdir().unwrap();
    for_seeds(1500, |rng| {
        let (case, pool) = (Case::random(rng, 60), Pool::unlimited());
        let mut case = if one_in(rng, 3) { case.spilling(rng) } else { case };
        let options = &mut case.options;
        (options.row_numbers, options.select) = (true, None);
        (options.memory_pool, options.spill_dir) = (Some(pool.clone() as _), Some(folder.path().into()));
        let (patience, drops_lanes, is_separate) =
            (pick(rng, &[3, 20, 60, u32::MAX]), one_in(rng, 5), rng.bool());
        let steps_to_cancel = if one_in(rng, 6) { rng.i64(1..100) } else { i64::MAX };
        let (owners, outputs) = Default::default();
        let mut host = Host {
            case: &case,
            rng,
            patience,
            drops_lanes,
            steps_to_cancel,
            has_lost_rows: false,
            is_separate,
            owners,
            outputs,
        };
        let outcome = host.run();
        host.check_lanes();
        assert_eq!(pool.reserved(), 0, "{case:?}");
        assert_no_trace_in(folder.path());
        match (host.has_lost_rows, outcome.map(|()| host.outputs.concat())) {
            (_, Err(error)) if host.steps_to_cancel <= 0 && error.kind() == ErrorKind::Cancelled => {}
            (false, outcome) => {
                case.options.ordered = false;
                case.check(outcome);
            }
            (true, Err(error)) => {
                assert!(matches!(error.kind(), ErrorKind::State | ErrorKind::Data), "{error}")
            }
            (true, Ok(_)) => {}
        }
    });
}
