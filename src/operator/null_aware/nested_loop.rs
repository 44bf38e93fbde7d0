//! A mark join that compares all pairs, and in which a NULL key may equal anything.

use std::sync::Arc;

use arrow_array::{Array, BooleanArray, RecordBatch, UInt32Array};
use xxhash_rust::xxh3::xxh3_64;

use crate::array::batches::{assemble, byte_size, rebuild, split_on_overflow};
use crate::array::{self, RowFormat};
use crate::key::KeyTypes;
use crate::plan::{ColumnRef, JoinSpec};
use crate::side::Both;
use crate::simd::{VECTOR_SIZE, vectorized};
use crate::spill::{BlockReader, Job, JobContext, JobStep, SpilledPartition};
use crate::{Result, Side};

/// A step returns after about this many pairs. One whose keys may be equal counts as [`CANDIDATE_COST`].
const PAIRS_PER_STEP: usize = 4 << 20;
const CANDIDATE_COST: usize = 64;
/// Right rows are compared this many at a time, a key after the other, until none of them is left.
const BLOCK_ROWS: usize = 128;

/// The tag of a NULL. Those of values are odd.
const WILDCARD: u32 = 0;

pub(super) struct NestedLoop {
    spec: Arc<JoinSpec>,
    types: KeyTypes,
    right_rows: SpilledPartition,
    left_rows: BlockReader,
    left: Option<LeftBatch>,
}

struct LeftBatch {
    rows: TaggedBatch,
    marks: Vec<bool>,
    right_rows: BlockReader,
    /// With the first left row that has not met it.
    right: Option<(TaggedBatch, usize)>,
}

struct TaggedBatch {
    batch: RecordBatch,
    /// For each key, its values, and a hash of each that is quicker to compare.
    keys: Vec<(RowFormat, Vec<u32>)>,
}

impl NestedLoop {
    /// The left rows have the joined columns of `spec`, and come out with a new mark.
    pub fn job(
        context: &JobContext,
        spec: Arc<JoinSpec>,
        rows: Both<SpilledPartition>,
    ) -> Result<Box<dyn Job>> {
        let (types, left_rows) =
            (spec.key_types(Side::Right)?, rows.left.reader(context.output_config.size()));
        Ok(Box::new(Self { spec, types, right_rows: rows.right, left_rows, left: None }))
    }
}

impl TaggedBatch {
    fn new(batch: RecordBatch, side: Side, spec: &JoinSpec, types: &KeyTypes) -> Result<Self> {
        // A value outside the key's type equals none of the other side, so its tag is even and that side's own.
        let unequal = if side == Side::Left { 2 } else { 4 };
        let keys = types.conform(&batch, &spec.keys[side], side)?.into_iter().zip(&types.nulls_equal);
        let keys = keys.map(|(key, &nulls_equal)| {
            let (values, nulls) =
                (RowFormat::of(&key.values), key.values.logical_nulls().filter(|_| !nulls_equal));
            let tag = |(row, value): (usize, &[u8])| match (&nulls, &key.out_of_range) {
                (Some(nulls), _) if nulls.is_null(row) => WILDCARD,
                (_, Some(out_of_range)) if out_of_range.value(row) => unequal,
                _ => xxh3_64(value) as u32 | 1,
            };
            let tags = values.iter().enumerate().map(tag).collect();
            (values, tags)
        });
        Ok(Self { keys: keys.collect(), batch })
    }

    /// Calls `visit` with each of its rows that differs from `left_row` in no key that both have, until it fails.
    #[inline(always)]
    fn for_each_candidate(&self, left: &Self, left_row: usize, mut visit: impl FnMut(usize) -> bool) {
        let keys = || left.keys.iter().zip(&self.keys).filter(|((_, tags), _)| tags[left_row] != WILDCARD);
        for first in (0..self.batch.num_rows()).step_by(BLOCK_ROWS) {
            let flags = &mut [1u32; BLOCK_ROWS][..BLOCK_ROWS.min(self.batch.num_rows() - first)];
            let any_left = keys().all(|((_, left_tags), (_, tags))| {
                let (wanted, mut any) = (left_tags[left_row], 0);
                for (flag, &tag) in flags.iter_mut().zip(&tags[first..]) {
                    *flag &= u32::from((tag == wanted) | (tag == WILDCARD));
                    any |= *flag;
                }
                any != 0
            });
            let is_equal = |&row: &usize| {
                keys().all(|((left, _), (values, tags))| {
                    tags[row] == WILDCARD || left.row(left_row) == values.row(row)
                })
            };
            let candidates = (first..).zip(&*flags).filter(|(_, flag)| **flag != 0).map(|(row, _)| row);
            if any_left && !candidates.filter(is_equal).all(&mut visit) {
                return;
            }
        }
    }
}

impl LeftBatch {
    /// Compares some more left rows with the right batch.
    fn compare(&mut self, spec: &JoinSpec, context: &JobContext) -> Result<()> {
        let Some((right, next_row)) = &mut self.right else { return Ok(()) };
        let (mut work, mut pairs) = (0, Both::<Vec<u32>>::default());
        while *next_row < self.marks.len() && work < PAIRS_PER_STEP {
            let row = std::mem::replace(next_row, *next_row + 1);
            if self.marks[row] {
                continue;
            }
            vectorized!(context.output_config.level, _ => right.for_each_candidate(&self.rows, row, |right_row| {
                pairs.left.push(row as u32);
                pairs.right.push(right_row as u32);
                work += CANDIDATE_COST;
                // Without a condition, the first one decides.
                spec.condition.is_some()
            }));
            work += right.batch.num_rows();
        }
        let batches = Both { left: &self.rows.batch, right: &right.batch };
        let row_bytes: usize =
            Side::BOTH.map(|side| byte_size(batches[side]) / batches[side].num_rows()).iter().sum();
        let step = (context.output_config.size().bytes / row_bytes.max(1)).clamp(1, 4 * VECTOR_SIZE);
        for (left, right) in pairs.left.chunks(step).zip(pairs.right.chunks(step)) {
            let undecided = left.iter().zip(right).filter(|(left, _)| !self.marks[**left as usize]);
            let (left, right): (Vec<u32>, Vec<u32>) = undecided.unzip();
            for row in passing(spec, batches, Both { left: &left, right: &right })? {
                self.marks[row as usize] = true;
            }
        }
        self.right.take_if(|(_, next_row)| *next_row == self.marks.len());
        Ok(())
    }
}

/// The left rows of those `pairs` that pass the condition.
fn passing(spec: &JoinSpec, batches: Both<&RecordBatch>, pairs: Both<&[u32]>) -> Result<Vec<u32>> {
    let Some(condition) = spec.condition.as_ref().filter(|_| !pairs.left.is_empty()) else {
        return Ok(pairs.left.to_vec());
    };
    let mut passing = Vec::new();
    split_on_overflow(0..pairs.left.len(), &mut passing, &mut |range| {
        let rows = Both::from_fn(|side| UInt32Array::from(pairs[side][range.clone()].to_vec()));
        let columns = condition.columns.columns.iter().map(|column| match *column {
            ColumnRef::Column(side, index) => array::take(batches[side].column(index), &rows[side]),
            ColumnRef::Mark => unreachable!("a condition cannot name the mark"),
        });
        let passed = condition.test(&assemble(
            &condition.columns.schema,
            columns.collect::<Result<_>>()?,
            range.len(),
        )?)?;
        Ok(passed.set_indices().map(|at| rows.left.value(at)).collect::<Vec<u32>>())
    })?;
    Ok(passing.concat())
}

impl Job for NestedLoop {
    fn step(&mut self, context: &mut JobContext) -> Result<JobStep> {
        let (spill, tagged) =
            (context.spill, |batch, side| TaggedBatch::new(batch, side, &self.spec, &self.types));
        let Some(left) = &mut self.left else {
            let Some(batch) = self.left_rows.next(spill)? else { return Ok(JobStep::DONE) };
            let (marks, right_rows) =
                (vec![false; batch.num_rows()], self.right_rows.reader(spill.join_morsel()));
            self.left = Some(LeftBatch { rows: tagged(batch, Side::Left)?, marks, right_rows, right: None });
            return Ok(JobStep::Continue);
        };
        if left.right.is_none() && left.marks.contains(&false) {
            left.right = left
                .right_rows
                .next(spill)?
                .map(|batch| tagged(batch, Side::Right))
                .transpose()?
                .zip(Some(0));
        }
        if left.right.is_some() {
            return left.compare(&self.spec, context).map(|()| JobStep::Continue);
        }
        let (batch, marks) =
            (&left.rows.batch, Arc::new(BooleanArray::from(std::mem::take(&mut left.marks))));
        context.output.joined.push(rebuild(batch, marks.len(), |index| {
            match self.spec.output.columns[index] {
                ColumnRef::Mark => Ok(marks.clone()),
                ColumnRef::Column(..) => Ok(batch.column(index).clone()),
            }
        })?);
        self.left = None;
        Ok(JobStep::Continue)
    }
}
