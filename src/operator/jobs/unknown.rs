//! Decides whether the mark of a left row without a match is false or unknown.
//!
//! It is unknown if some right row passes the condition and differs from it in no key that both have. So both
//! sides are grouped by which keys are NULL, and each pair of groups is joined on the keys that neither lacks.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{RecordBatch, new_null_array};
use arrow_schema::DataType;

use super::{Job, JobContext, JobOutput, Outcome, Restore};
use crate::array::batches::{filter, rebuild, select};
use crate::operator::probe;
use crate::plan::{ColumnRef, JoinSpec, JoinedColumns, Keep, null_keys};
use crate::probe::ProbeScratch;
use crate::side::Both;
use crate::spill::{BlockReader, BlockWriter, SpillBlock, SpillContext, SpilledPartition};
use crate::{JoinKind, Result, Side};

/// For each key, whether it is NULL.
pub(in crate::operator) type Pattern = Vec<bool>;

/// Puts rows aside, grouped by their patterns.
pub(in crate::operator) struct PatternWriter {
    spill: Arc<SpillContext>,
    writer: BlockWriter,
    pub groups: BTreeMap<Pattern, Vec<SpillBlock>>,
}

impl PatternWriter {
    pub fn new(spill: &Arc<SpillContext>) -> Self {
        Self { spill: spill.clone(), writer: BlockWriter::new(spill), groups: BTreeMap::new() }
    }

    pub fn write(&mut self, batch: &RecordBatch, keys: &[usize], nulls_equal: &[bool]) -> Result<()> {
        let nulls = null_keys(batch, keys, nulls_equal);
        let (mut rows_by_pattern, mut pattern) = (BTreeMap::<Pattern, Vec<u32>>::new(), Pattern::new());
        for row in 0..batch.num_rows() {
            pattern.clear();
            pattern.extend(nulls.iter().map(|nulls| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row))));
            match rows_by_pattern.get_mut(&pattern) {
                Some(rows) => rows.push(row as u32),
                None => _ = rows_by_pattern.insert(pattern.clone(), vec![row as u32]),
            }
        }
        for (pattern, rows) in rows_by_pattern {
            let piece = self.writer.keep(&select(batch, &rows, &self.spill.buffer_pool)?)?;
            self.groups.entry(pattern).or_default().push(piece);
        }
        Ok(())
    }
}

/// Groups the right rows, and starts a job for each group of left rows.
pub(in crate::operator) struct Group {
    reader: BlockReader,
    right: PatternWriter,
    left: BTreeMap<Pattern, Vec<SpillBlock>>,
}

impl Group {
    pub fn new(
        probe: &probe::ProbeShared,
        right: &SpilledPartition,
        left: BTreeMap<Pattern, Vec<SpillBlock>>,
    ) -> Self {
        Self {
            reader: right.reader(probe.context.morsel()),
            right: PatternWriter::new(&probe.context.spill),
            left,
        }
    }
}

impl Job for Group {
    fn step(&mut self, bench: &mut JobContext) -> Result<Outcome> {
        let (probe, spec) = (bench.probe, &bench.probe.plan.direct);
        if let Some(batch) = self.reader.next(&probe.context.spill)? {
            self.right.write(&batch, &spec.keys.right, &spec.nulls_equal)?;
            return Ok(Outcome::Continue);
        }
        let groups = std::mem::take(&mut self.right.groups).into_iter();
        let mut right: Vec<(Pattern, SpilledPartition)> =
            groups.map(|(pattern, pieces)| (pattern, pieces.into_iter().collect())).collect();
        // Those that lack the most keys decide the most rows, so they come first.
        right.sort_by_key(|(pattern, _)| pattern.iter().filter(|&&is_null| !is_null).count());
        let right: Arc<[_]> = right.into();
        for (pattern, undecided) in std::mem::take(&mut self.left) {
            let writer = BlockWriter::new(&probe.context.spill);
            let (right, jobs, scratch) = (right.clone(), Vec::new(), None);
            bench.spawned.push(Box::new(Decide {
                pattern,
                undecided,
                right,
                next_group: 0,
                jobs,
                scratch,
                writer,
                false_rows: None,
            }));
        }
        Ok(Outcome::Done)
    }
}

/// Takes one group of left rows past each group of right rows.
struct Decide {
    pattern: Pattern,
    undecided: Vec<SpillBlock>,
    right: Arc<[(Pattern, SpilledPartition)]>,
    next_group: usize,
    /// The join with the present right group. Its rows come back here, so no other lane may run it.
    jobs: Vec<Box<dyn Job>>,
    /// Its own, so that these matches stay out of the metrics.
    scratch: Option<Box<ProbeScratch>>,
    writer: BlockWriter,
    false_rows: Option<BlockReader>,
}

/// A mark join on the keys that `is_compared`, whose left rows are rows that `main` has joined.
fn rejoin(main: &JoinSpec, is_compared: &[bool]) -> JoinSpec {
    let place = |column| {
        main.shape.place_of(ColumnRef::Column(Side::Left, column)).expect("joined rows have what is tested")
    };
    let moved = |shape: &JoinedColumns, slot: &dyn Fn(usize, usize) -> usize| {
        let slots = shape.slots.iter().enumerate().map(|(at, &old)| match old {
            ColumnRef::Column(Side::Left, column) => ColumnRef::Column(Side::Left, slot(at, column)),
            other => other,
        });
        Arc::new(JoinedColumns { slots: slots.collect(), schema: shape.schema.clone() })
    };
    let compared = || (0..is_compared.len()).filter(|&key| is_compared[key]);
    let mut condition = main.condition.clone();
    condition
        .iter_mut()
        .for_each(|condition| condition.columns = moved(&condition.columns, &|_, column| place(column)));
    JoinSpec {
        keys: Both {
            left: compared().map(|key| place(main.keys.left[key])).collect(),
            right: compared().map(|key| main.keys.right[key]).collect(),
        },
        schemas: Both { left: main.shape.schema.clone(), right: main.schemas.right.clone() },
        nulls_equal: compared().map(|key| main.nulls_equal[key]).collect(),
        policy: JoinKind::Mark.policy(),
        condition,
        shape: moved(&main.shape, &|at, _| at),
    }
}

impl Decide {
    fn run_join(&mut self, mut job: Box<dyn Job>, main: &JoinSpec, bench: &mut JobContext) -> Result<()> {
        let (probe, mut outbox, mut spawned) = (bench.probe, JobOutput::default(), Vec::new());
        let scratch = self.scratch.get_or_insert_with(|| probe.scratch());
        if !(JobContext { probe, scratch, outbox: &mut outbox, spawned: &mut spawned, share: bench.share })
            .run(&mut job)?
        {
            spawned.push(job);
        }
        self.jobs.extend(spawned);
        let (mark, buffer_pool) = (
            main.shape.place_of(ColumnRef::Mark).expect("three-valued rows have a mark"),
            &probe.context.spill.buffer_pool,
        );
        for batch in outbox.joined {
            let is_unknown = batch.column(mark).as_boolean().values();
            if is_unknown.count_set_bits() < batch.num_rows() {
                self.undecided.push(self.writer.keep(&filter(&batch, &!is_unknown, buffer_pool)?)?);
            }
            if main.policy.keep.left == Keep::All {
                let rows = filter(&batch, is_unknown, buffer_pool)?;
                let column = |index| {
                    if index == mark {
                        new_null_array(&DataType::Boolean, rows.num_rows())
                    } else {
                        rows.column(index).clone()
                    }
                };
                bench.outbox.decided.push(rebuild(&rows, rows.num_rows(), |index| Ok(column(index)))?);
            }
        }
        Ok(())
    }
}

impl Job for Decide {
    fn step(&mut self, bench: &mut JobContext) -> Result<Outcome> {
        let (probe, context) = (bench.probe, &bench.probe.context);
        let main = probe.plan.spec(probe.probe_side.other(), true);
        if let Some(job) = self.jobs.pop() {
            self.run_join(job, main, bench)?;
        } else if let Some((pattern, right)) =
            self.right.get(self.next_group).filter(|_| !self.undecided.is_empty())
        {
            self.next_group += 1;
            let is_compared: Vec<bool> =
                self.pattern.iter().zip(pattern).map(|(left, right)| !left && !right).collect();
            // The join on all keys has been done.
            if is_compared.contains(&false) {
                let piles = Both { left: self.undecided.drain(..).collect(), right: right.clone() };
                self.jobs.push(Restore::job(Arc::new(rejoin(main, &is_compared)), piles));
            }
        } else {
            let new =
                || self.undecided.drain(..).collect::<SpilledPartition>().reader(probe.output_config.size);
            match self.false_rows.get_or_insert_with(new).next(&context.spill)? {
                Some(batch) => bench.outbox.decided.push(batch),
                None => return Ok(Outcome::Done),
            }
        }
        Ok(Outcome::Continue)
    }
}
