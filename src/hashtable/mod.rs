//! The table of one build side that fits in memory: how it is made, and how keys are found in it.
//!
//! A table keeps the batches that it was made from. Its rows hold a copy of what a match needs, side by
//! side; anything else is fetched from the batches by the row's *ordinal*, its place among them.

mod bloom;
mod bucket;
mod build;
mod chains;
mod config;
mod direct;
mod lookup;
mod row_layout;
mod search;
#[cfg(test)]
pub(crate) mod tests;

use std::sync::Arc;

use arrow_array::RecordBatch;

pub(crate) use bloom::BloomFilter;
pub(crate) use bucket::{partition_of, with_value_bytes};
pub(crate) use build::{BuildProgress, TableBuilder};
pub(crate) use config::{TableConfig, TableResources};
pub(crate) use lookup::{Lookup, Run, SlotValues};
pub(crate) use row_layout::{FieldEncoding, RowField, RowLayout, SMALL_ROW_BYTES};

use crate::array::StridedRows;
use crate::key::{KeyLayout, KeyTypes, Keys};
use crate::memory::{Block, Charge, Reservation};
use crate::simd::{Level, VECTOR_SIZE};
use crate::stats::Stats;

/// Row numbers are 32 bits wide, and one more stands for padding. A larger build side spills.
pub(crate) const MAX_ROWS: usize = (1 << 31) - 2;

/// What a probe takes for each row to note which have matched.
const MARK_BYTES: usize = 5;

/// A batch that a table keeps.
#[derive(Clone)]
pub(crate) struct BuildBatch {
    pub batch: RecordBatch,
    /// The ordinal of its first row.
    pub first: usize,
    /// It pays for the batch, for as long as the table or a scan of its rows has it.
    pub memory: Arc<(Charge, Reservation)>,
}

/// What the value is that a lookup finds beside a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TableKind {
    /// Nothing: only the keys are stored.
    Set,
    /// The key's one row.
    Inline,
    /// The number of the key's one row.
    Unique,
    /// A [`Run`] of all the key's rows, in input order.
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
    Buckets(bucket::Buckets, bloom::BucketFilter),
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
    /// The batch that has the first row of each vector of ordinals. Empty if rows have no ordinals.
    batch_at: Vec<u32>,
    index: Index,
    rows: RowBlock,
    /// Whether a run holds different keys with one hash, which are then sorted.
    has_collisions: bool,
    pub level: Level,
    prefetch: usize,
    /// They own the bytes of long keys, which rows point at.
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
        self.reservation.bytes() + self.batches.iter().map(|batch| batch.memory.1.bytes()).sum::<usize>()
    }

    /// Frees the index and the rows. What they had reserved stays reserved.
    pub fn into_batches(self) -> (Vec<BuildBatch>, Reservation) {
        (self.batches, self.reservation)
    }

    /// Adds this table to the metrics of its join, which may have made others.
    pub fn add_to(&self, stats: &mut Stats) {
        let own = self.statistics;
        if stats.index.is_empty() || own.partitions > stats.partitions || stats.distinct_keys == 0 {
            stats.index = if matches!(self.index, Index::Direct(_)) { "direct" } else { "buckets" };
            (stats.key_layout, stats.partitions) = (self.key_layout.name(), own.partitions);
            stats.partition_skew =
                (own.largest_partition * own.partitions) as f64 / own.keyed_rows.max(1) as f64;
        }
        stats.distinct_keys += own.distinct as u64;
        stats.duplicate_rows += (own.keyed_rows - own.distinct) as u64;
        stats.most_rows_per_key = stats.most_rows_per_key.max(own.longest_run as u64);
        stats.longest_chain = stats.longest_chain.max(own.longest_chain as u64);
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

    /// Which of `batches` has the row with this ordinal, and where.
    #[inline]
    pub fn locate(&self, ordinal: usize) -> (usize, usize) {
        debug_assert!(ordinal < self.row_count);
        let mut batch = self.batch_at[ordinal / VECTOR_SIZE] as usize;
        while self.batches.get(batch + 1).is_some_and(|next| next.first <= ordinal) {
            batch += 1;
        }
        (batch, ordinal - self.batches[batch].first)
    }

    /// The number of the row of zeros in [`rows`](Self::rows).
    pub fn padding_row(&self) -> u32 {
        (if self.kind == TableKind::Inline { VECTOR_SIZE } else { self.row_count }) as u32
    }

    /// How many rows ahead to start loading them: none, unless they are likely to miss the cache.
    pub fn row_prefetch(&self) -> usize {
        if self.rows.block.len() > CACHED_BYTES { self.prefetch } else { 0 }
    }

    /// As `row_prefetch`, for rows that a lookup has just found. If it compared keys, they are in cache already.
    pub fn prefetch_after_lookup(&self) -> usize {
        if self.key_layout.is_exact() { self.row_prefetch() } else { 0 }
    }
}

fn batch_index(batches: &[BuildBatch]) -> Vec<u32> {
    let mut index = Vec::new();
    for (at, BuildBatch { batch, first, .. }) in batches.iter().enumerate() {
        index.resize((first + batch.num_rows()).div_ceil(VECTOR_SIZE), at as u32);
    }
    index
}

/// About what a core's L2 cache holds.
const CACHED_BYTES: usize = crate::memory::MIB;
