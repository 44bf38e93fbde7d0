//! Decides whether the mark of a left row without a match is false or unknown.
//!
//! It is unknown if some right row passes the condition and differs from it in no key that both have. So both
//! sides are grouped by which of their keys are NULL, and each pair of groups is a hash join on the keys that
//! neither lacks. With many keys most groups would be tiny, and their joins slower than comparing all pairs.
//! Such rows form one mixed group, which [`nested_loop`] compares.

mod grouping;
mod nested_loop;

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::new_null_array;
use arrow_schema::DataType;

pub(super) use self::grouping::GroupByNulls;
use self::nested_loop::NestedLoop;
use crate::array::batches::{filter, rebuild};
use crate::plan::{ColumnRef, JoinSpec, JoinedColumns, Keep};
use crate::probe::ProbeScratch;
use crate::side::Both;
use crate::spill::restore::Restore;
use crate::spill::{
    BlockReader, BlockWriter, Job, JobContext, JobOutput, JobStep, SpillBlock, SpillContext, SpilledPartition,
};
use crate::{JoinKind, Result, Side};

/// For each key, whether it is NULL.
type NullPattern = Vec<bool>;

struct NullGroup {
    /// `None` for the mixed group.
    pattern: Option<NullPattern>,
    rows: SpilledPartition,
}

/// Where a left column is among the joined rows of `spec`.
fn place_of_left(spec: &JoinSpec, column: usize) -> usize {
    spec.output
        .place_of(ColumnRef::Column(Side::Left, column))
        .expect("three-valued rows have what is compared")
}

/// Where the left keys are among the joined rows of `spec`.
pub(super) fn left_keys(spec: &JoinSpec) -> Vec<usize> {
    spec.keys.left.iter().map(|&key| place_of_left(spec, key)).collect()
}

/// A mark join on the keys that `is_compared`, whose left rows are joined rows of `main`.
fn second_join(main: &JoinSpec, is_compared: &[bool]) -> Arc<JoinSpec> {
    let moved = |joined: &JoinedColumns, place: &dyn Fn(usize, usize) -> usize| {
        let columns = joined.columns.iter().enumerate().map(|(at, &old)| match old {
            ColumnRef::Column(Side::Left, column) => ColumnRef::Column(Side::Left, place(at, column)),
            other => other,
        });
        Arc::new(JoinedColumns { columns: columns.collect(), schema: joined.schema.clone() })
    };
    let compared = || (0..is_compared.len()).filter(|&key| is_compared[key]);
    let mut condition = main.condition.clone();
    condition
        .iter_mut()
        .for_each(|it| it.columns = moved(&it.columns, &|_, column| place_of_left(main, column)));
    Arc::new(JoinSpec {
        keys: Both {
            left: compared().map(|key| place_of_left(main, main.keys.left[key])).collect(),
            right: compared().map(|key| main.keys.right[key]).collect(),
        },
        schemas: Both { left: main.output.schema.clone(), right: main.schemas.right.clone() },
        nulls_equal: compared().map(|key| main.nulls_equal[key]).collect(),
        policy: JoinKind::Mark.policy(),
        condition,
        output: moved(&main.output, &|at, _| at),
    })
}

/// Takes one group of left rows past each group of right rows. The rows that are left at the end are false.
struct DecideMarks {
    spec: Arc<JoinSpec>,
    pattern: Option<NullPattern>,
    undecided: Vec<SpillBlock>,
    right: Arc<[NullGroup]>,
    writer: BlockWriter,
    state: DecideState,
}

enum DecideState {
    Comparing {
        next_group: usize,
        /// Of the join with the last group. Their rows come back here, so no other lane may run them.
        jobs: Vec<Box<dyn Job>>,
        /// Its own, so that these matches stay out of the metrics.
        scratch: Option<Box<ProbeScratch>>,
    },
    EmittingFalse(BlockReader),
}

impl DecideMarks {
    fn job(
        spill: &Arc<SpillContext>,
        spec: Arc<JoinSpec>,
        left: NullGroup,
        right: Arc<[NullGroup]>,
    ) -> Box<dyn Job> {
        let state = DecideState::Comparing { next_group: 0, jobs: Vec::new(), scratch: None };
        let (undecided, writer) = (left.rows.blocks().to_vec(), BlockWriter::new(spill));
        Box::new(Self { spec, pattern: left.pattern, undecided, right, writer, state })
    }

    /// Takes the rows of a second join, whose mark says that the first one's is unknown.
    fn accept(&mut self, rows: JobOutput, context: &mut JobContext) -> Result<()> {
        let mark = self.spec.output.place_of(ColumnRef::Mark).expect("three-valued rows have a mark");
        for batch in rows.joined {
            let is_unknown = batch.column(mark).as_boolean().values();
            if is_unknown.count_set_bits() < batch.num_rows() {
                self.writer
                    .keep(&filter(&batch, &!is_unknown, context.spill.pool())?, &mut self.undecided)?;
            }
            if self.spec.policy.keep.left == Keep::All {
                let rows = filter(&batch, is_unknown, context.spill.pool())?;
                let unknown = new_null_array(&DataType::Boolean, rows.num_rows());
                let column = |index| Ok(if index == mark { &unknown } else { rows.column(index) }.clone());
                context.output.marked.push(rebuild(&rows, rows.num_rows(), column)?);
            }
        }
        Ok(())
    }
}

impl Job for DecideMarks {
    fn step(&mut self, context: &mut JobContext) -> Result<JobStep> {
        let (next_group, jobs, scratch) = match &mut self.state {
            DecideState::Comparing { next_group, jobs, scratch } => (next_group, jobs, scratch),
            DecideState::EmittingFalse(rows) => {
                let batch = rows.next(context.spill)?;
                let has_ended = batch.is_none();
                context.output.marked.extend(batch);
                return Ok(JobStep::done_if(has_ended));
            }
        };
        if let Some(mut job) = jobs.pop() {
            // Each of these joins has a matched bitmap of its own, so any lane number will do.
            let (scratch, mut rows) =
                (scratch.get_or_insert_with(|| ProbeScratch::new(0)), JobOutput::default());
            let successors = JobContext { scratch, output: &mut rows, ..*context }.run(&mut job)?;
            jobs.extend(successors.unwrap_or_else(|| vec![job]));
            self.accept(rows, context)?;
        } else if let Some(right) = self.right.get(*next_group).filter(|_| !self.undecided.is_empty()) {
            *next_group += 1;
            let is_compared = self.pattern.as_ref().zip(right.pattern.as_ref()).map(|(left, right)| {
                left.iter().zip(right).map(|(left, right)| !left && !right).collect::<Vec<bool>>()
            });
            let mut partitions =
                || Both { left: self.undecided.drain(..).collect(), right: right.rows.clone() };
            match is_compared {
                // The join on all keys has been done.
                Some(keys) if !keys.contains(&false) => {}
                Some(keys) => jobs.push(Restore::job(second_join(&self.spec, &keys), partitions())),
                None => {
                    let spec = second_join(&self.spec, &vec![true; self.spec.nulls_equal.len()]);
                    jobs.push(NestedLoop::job(context, spec, partitions())?);
                }
            }
        } else {
            let rows: SpilledPartition = self.undecided.drain(..).collect();
            self.state = DecideState::EmittingFalse(rows.reader(context.output_config.size()));
        }
        Ok(JobStep::Continue)
    }
}
