//! Cuts, joins and rearranges whole batches.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow_buffer::BooleanBuffer;
use arrow_schema::SchemaRef;

use crate::Result;
use crate::array::{self, Accuracy};
use crate::memory::BufferPool;

/// Calls `make` for all of `range` or, where the result would overflow its offsets or codes, for each half in turn.
pub(crate) fn split_on_overflow<T>(
    range: Range<usize>,
    out: &mut Vec<T>,
    make: &mut dyn FnMut(Range<usize>) -> Result<T>,
) -> Result<()> {
    match make(range.clone()) {
        Err(error) if range.len() > 1 && error.is_batch_too_large() => {
            let middle = range.start + range.len() / 2;
            split_on_overflow(range.start..middle, out, make)?;
            split_on_overflow(middle..range.end, out, make)
        }
        made => made.map(|made| out.push(made)),
    }
}

/// A batch that may have no columns.
pub(crate) fn assemble(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// A batch of the same schema, with each column made by `make` from its index.
pub(crate) fn rebuild(
    like: &RecordBatch,
    rows: usize,
    make: impl FnMut(usize) -> Result<ArrayRef>,
) -> Result<RecordBatch> {
    assemble(like.schema_ref(), (0..like.num_columns()).map(make).collect::<Result<_>>()?, rows)
}

/// The bytes that the rows refer to.
pub(crate) fn byte_size(batch: &RecordBatch) -> usize {
    byte_size_with(batch, Accuracy::Exact)
}

pub(crate) fn byte_size_with(batch: &RecordBatch, accuracy: Accuracy) -> usize {
    batch.columns().iter().map(|array| array::byte_size_with(array, accuracy)).sum()
}

/// About what an array and its buffers take in allocations of their own.
pub(crate) const COLUMN_OVERHEAD: usize = 512;

/// What Arrow's own objects take. It is most of a batch of few rows.
pub(crate) fn overhead(batch: &RecordBatch) -> usize {
    COLUMN_OVERHEAD * batch.num_columns().max(1)
}

/// Whether its buffers are much larger than its rows, as those of a slice, a view or a dictionary may be.
pub(crate) fn has_slack(batch: &RecordBatch) -> bool {
    let buffers: usize = batch.columns().iter().map(|array| array.get_buffer_memory_size()).sum();
    buffers > 2 * byte_size(batch) + overhead(batch)
}

/// A copy that keeps no other memory alive.
pub(crate) fn compact(batch: &RecordBatch, pool: &Arc<BufferPool>) -> Result<RecordBatch> {
    rebuild(batch, batch.num_rows(), |index| array::compact_with(batch.column(index), pool))
}

/// Some rows, each at most once and in order.
pub(crate) fn select(batch: &RecordBatch, rows: &[u32], pool: &Arc<BufferPool>) -> Result<RecordBatch> {
    if rows.len() == batch.num_rows() {
        return Ok(batch.clone());
    }
    let rows = UInt32Array::from(rows.to_vec());
    rebuild(batch, rows.len(), |index| array::take_with(batch.column(index), &rows, pool))
}

pub(crate) fn filter(
    batch: &RecordBatch,
    keep: &BooleanBuffer,
    pool: &Arc<BufferPool>,
) -> Result<RecordBatch> {
    select(batch, &keep.set_indices_u32().collect::<Vec<_>>(), pool)
}

/// The batches end to end, in as few as their types allow.
pub(crate) fn concat(batches: &[RecordBatch], pool: &Arc<BufferPool>) -> Result<Vec<RecordBatch>> {
    if batches.len() <= 1 {
        return Ok(batches.to_vec());
    }
    let mut out = Vec::new();
    split_on_overflow(0..batches.len(), &mut out, &mut |range| {
        let batches = &batches[range];
        rebuild(&batches[0], batches.iter().map(RecordBatch::num_rows).sum(), |index| {
            array::concat(&batches.iter().map(|batch| batch.column(index).clone()).collect::<Vec<_>>(), pool)
        })
    })?;
    Ok(out)
}

/// A bound on a batch. One row is always within it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BatchSize {
    pub rows: usize,
    pub bytes: usize,
}

/// A batch, and the number that its first row has in its input.
#[derive(Clone)]
pub(crate) struct Morsel {
    pub batch: RecordBatch,
    pub first_row: u64,
}

impl Morsel {
    pub fn rows(&self) -> usize {
        self.batch.num_rows()
    }

    /// Removes the first rows, at most `size`. It cuts evenly, so that the last morsel is not a tiny one.
    pub fn cut(&mut self, size: BatchSize, accuracy: Accuracy) -> Option<Self> {
        let all = self.rows();
        // Whole vectors of rows are quicker to work through.
        let even = all.div_ceil(all.div_ceil(size.rows).max(1));
        let mut rows = even.next_multiple_of(64).min(size.rows).min(all);
        if rows == 0 {
            return None;
        }
        let batch = loop {
            let batch = if rows == all { self.batch.clone() } else { self.batch.slice(0, rows) };
            match byte_size_with(&batch, accuracy).div_ceil(size.bytes) {
                parts if parts > 1 && rows > 1 => rows = rows.div_ceil(parts),
                _ => break batch,
            }
        };
        let rest =
            Self { batch: self.batch.slice(rows, all - rows), first_row: self.first_row + rows as u64 };
        Some(Self { batch, first_row: std::mem::replace(self, rest).first_row })
    }
}

/// Gathers small morsels that follow each other into larger ones.
#[derive(Default)]
pub(crate) struct Coalescer {
    waiting: Vec<RecordBatch>,
    first_row: u64,
    rows: usize,
    bytes: usize,
}

impl Coalescer {
    /// Returns the groups of morsels that are complete, in order: those with the rows or the bytes of `enough`.
    pub fn push(&mut self, morsel: Morsel, enough: BatchSize) -> Vec<Self> {
        let bytes =
            if morsel.rows() < enough.rows { byte_size(&morsel.batch) + overhead(&morsel.batch) } else { 0 };
        let is_enough = |rows, bytes| rows >= enough.rows || bytes >= enough.bytes;
        let follows = morsel.first_row == self.first_row + self.rows as u64;
        let mut ready = Vec::new();
        if !self.waiting.is_empty() && (!follows || is_enough(morsel.rows(), bytes)) {
            ready.push(std::mem::take(self));
        }
        if self.waiting.is_empty() {
            self.first_row = morsel.first_row;
        }
        self.rows += morsel.rows();
        self.bytes += bytes;
        self.waiting.push(morsel.batch);
        if is_enough(self.rows, self.bytes) {
            ready.push(std::mem::take(self));
        }
        ready
    }

    /// Copies the rows together. It is not part of `push`, so that a caller can do it outside its lock.
    pub fn into_morsels(self, pool: &Arc<BufferPool>) -> Result<impl Iterator<Item = Morsel> + use<>> {
        Ok(concat(&self.waiting, pool)?.into_iter().scan(self.first_row, |next_row, batch| {
            let first_row = std::mem::replace(next_row, *next_row + batch.num_rows() as u64);
            Some(Morsel { batch, first_row })
        }))
    }

    pub fn is_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// `push` and `into_morsels` in one.
    pub fn feed(
        &mut self,
        morsel: Morsel,
        enough: BatchSize,
        pool: &Arc<BufferPool>,
        out: &mut impl Extend<Morsel>,
    ) -> Result<()> {
        self.push(morsel, enough).into_iter().try_for_each(|mut ready| ready.flush(pool, out))
    }

    pub fn flush(&mut self, pool: &Arc<BufferPool>, out: &mut impl Extend<Morsel>) -> Result<()> {
        std::mem::take(self).into_morsels(pool).map(|morsels| out.extend(morsels))
    }
}
