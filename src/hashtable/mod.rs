//! The table of one build side that fits in memory: how it is made, and how keys are found in it.
//!
//! A table keeps the batches that it was made from. Its rows hold a copy of what a match needs, side by
//! side; anything else is fetched from the batches by the row's *ordinal*, its place among them.

mod bloom;
mod bucket;
mod build;
mod chains;
mod direct;
mod lookup;
mod row_layout;
mod search;

use std::sync::Arc;

use arrow_array::RecordBatch;

pub(crate) use bucket::{partition_of, with_value_bytes};
pub(crate) use build::{Progress, TableBuilder, TableConfig};
pub(crate) use lookup::{Lookup, Run, SlotValues};
pub(crate) use row_layout::{FieldEncoding, RowField, RowLayout, SMALL_ROW_BYTES};

use crate::array::raw::StridedRows;
use crate::key::{KeyLayout, KeyTypes, Keys};
use crate::memory::{Block, Charge, Reservation};
use crate::simd::Level;

/// Row numbers are 32 bits wide, and one more stands for padding. A larger build side spills.
pub(crate) const MAX_ROWS: usize = (1 << 31) - 2;

/// What a probe's match marks take for each row.
const MARK_BYTES: usize = 5;

/// A batch that a table keeps.
#[derive(Clone)]
pub(crate) struct BuildBatch {
    pub batch: RecordBatch,
    /// The ordinal of its first row.
    pub first: usize,
    /// Shared by the table and by whatever still scans its batches.
    pub hold: Arc<(Charge, Reservation)>,
}

/// What a lookup's word means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TableKind {
    /// Nothing: only the keys are stored.
    Set,
    /// It is the key's one row.
    Inline,
    /// It is the number of the key's one row.
    Unique,
    /// It is a [`Run`] of all the key's rows, in input order.
    Runs,
}

impl TableKind {
    fn value_bytes(self, layout: &RowLayout) -> usize {
        match self {
            Self::Set => 0,
            Self::Inline => layout.bytes,
            Self::Unique => size_of::<u32>(),
            Self::Runs => size_of::<Run>(),
        }
    }
}

enum Index {
    Buckets(bucket::Buckets, bloom::Bloom),
    Direct(direct::Direct),
}

impl Index {
    /// With the Bloom filter that buckets may get.
    fn bytes(&self) -> usize {
        match self {
            Self::Buckets(buckets, _) => buckets.block.len() / 16 * 17,
            Self::Direct(direct) => direct.cells.len(),
        }
    }
}

/// Rows of one length, followed by a row of zeros that stands for padding.
struct RowBlock {
    block: Block,
    stride: usize,
}

impl RowBlock {
    fn store(&self) -> StridedRows<'_> {
        StridedRows { bytes: self.block.values(), stride: self.stride }
    }
}

/// What building found out about the keys.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct TableStatistics {
    pub partitions: usize,
    pub largest_partition: usize,
    /// Rows whose key can match.
    pub keyed_rows: usize,
    pub distinct: usize,
    pub longest_run: usize,
    pub longest_chain: usize,
}

/// A sealed table. Any number of threads look keys up in it at once.
pub(crate) struct HashTable {
    pub schema: arrow_schema::SchemaRef,
    pub types: KeyTypes,
    pub key_layout: KeyLayout,
    pub layout: RowLayout,
    pub kind: TableKind,
    pub statistics: TableStatistics,
    pub batches: Vec<BuildBatch>,
    pub row_count: usize,
    index: Index,
    rows: RowBlock,
    /// Whether a run holds different keys with one hash, which are then sorted.
    has_collisions: bool,
    pub level: Level,
    prefetch: usize,
    /// Rows point at the bytes of long keys.
    _keys: Vec<Keys>,
    reservation: Reservation,
}

impl HashTable {
    /// The memory that making and probing a table takes at most, on top of its batches.
    pub fn overhead(rows: usize, row_bytes: usize, marks: bool) -> usize {
        // The hash, and the buckets of runs with their overflow and their Bloom filter.
        const INDEX_BYTES: usize = 8 + 48 + 3;
        let number_bytes = if row_bytes > bucket::MAX_VALUE_BYTES { 4 } else { 0 };
        // Rows with duplicate keys are copied once more, into runs.
        rows * (INDEX_BYTES + number_bytes + 2 * row_bytes + usize::from(marks) * MARK_BYTES)
    }

    /// The bytes that dropping the table would free.
    pub fn reserved_bytes(&self) -> usize {
        self.reservation.bytes() + self.batches.iter().map(|batch| batch.hold.1.bytes()).sum::<usize>()
    }

    pub fn index_name(&self) -> &'static str {
        match self.index {
            Index::Buckets(..) => "buckets",
            Index::Direct(_) => "direct",
        }
    }

    pub fn value_bytes(&self) -> usize {
        self.kind.value_bytes(&self.layout)
    }

    /// The rows that a lookup's values are, or lead to.
    #[inline(always)]
    pub fn rows<'a>(&'a self, values: &'a SlotValues) -> StridedRows<'a> {
        match self.kind {
            TableKind::Inline => StridedRows { bytes: values.bytes(), stride: self.layout.bytes },
            _ => self.rows.store(),
        }
    }

    /// The rows, unless they are inline.
    pub fn stored_rows(&self) -> StridedRows<'_> {
        self.rows.store()
    }

    /// Which of `kept` has the row with this ordinal, and where. A larger ordinal is after them all.
    pub fn locate(&self, ordinal: usize) -> (usize, usize) {
        if ordinal >= self.row_count {
            return (self.batches.len(), 0);
        }
        let batch = self.batches.partition_point(|batch| batch.first <= ordinal) - 1;
        (batch, ordinal - self.batches[batch].first)
    }

    /// The number of the row of zeros in [`rows`](Self::rows).
    pub fn padding_row(&self) -> u32 {
        (if self.kind == TableKind::Inline { crate::simd::VECTOR_SIZE } else { self.row_count }) as u32
    }

    /// How many rows ahead to start loading them: none, unless they are likely to miss the cache.
    pub fn row_prefetch(&self) -> usize {
        if self.rows.block.len() > CACHED_BYTES { self.prefetch } else { 0 }
    }

    /// As `row_prefetch`, for rows that a lookup has just found. One that compares keys has read them.
    pub fn prefetch_after_lookup(&self) -> usize {
        if self.key_layout.is_exact() { self.row_prefetch() } else { 0 }
    }
}

/// About what a core's L2 cache holds.
const CACHED_BYTES: usize = crate::memory::MIB;
