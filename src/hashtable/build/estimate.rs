//! Picks the most compact buckets that a sample of the keys allows.

use super::fill::PartitionedRows;
use crate::hashtable::bucket::{Geometry, homes_for};
use crate::hashtable::{TableKind, TableStatistics};
use crate::simd::VECTOR_SIZE;

/// What a partition is expected to hold.
#[derive(Clone, Copy)]
pub(super) struct SizeEstimate {
    keys: usize,
    pub repeats: bool,
    overflow_doublings: u32,
}

impl SizeEstimate {
    pub fn first(input: &PartitionedRows) -> Self {
        let (keys, repeats) = sample(input);
        Self { keys, repeats: repeats || !input.segments.is_empty(), overflow_doublings: 0 }
    }

    /// After a try that met a duplicate, or ran out of overflow buckets.
    pub fn corrected(mut self, met_duplicate: bool, was_crowded: bool, statistics: TableStatistics) -> Self {
        self.repeats |= met_duplicate;
        if was_crowded {
            // No partition has more keys than rows.
            self.keys = (self.keys + self.keys / 4).min(statistics.largest_partition);
            self.overflow_doublings += 1;
        }
        self
    }

    pub fn table_kind(self, input: &PartitionedRows) -> TableKind {
        match () {
            () if input.build.key_layout.is_exact() && !input.build.config.needs_rows => TableKind::Set,
            () if self.repeats => TableKind::Runs,
            () if input.entries.wide_rows.is_some() => TableKind::Unique,
            () => TableKind::Inline,
        }
    }

    pub fn geometry(self, input: &PartitionedRows, value_bytes: usize) -> Geometry {
        /// A table of this many buckets stays in L2, so it can spend up to twice the room to overflow less.
        const CACHED_HOMES: usize = 8 * VECTOR_SIZE;
        let (usual, partition_bits) = (homes_for(self.keys, value_bytes) + 2, input.entries.partition_bits);
        let homes = (CACHED_HOMES >> partition_bits).clamp(usual, 2 * usual);
        let overflow = (usual / 9 + 8) << self.overflow_doublings;
        let homes = if cfg!(feature = "stress") && input.build.config.constant_hash { 1 } else { homes };
        Geometry { partition_bits, homes: homes as u32, per_partition: (homes + overflow) as u32 }
    }
}

/// The distinct keys in a partition, going by a sample of hashes, and whether any came twice.
fn sample(input: &PartitionedRows) -> (usize, bool) {
    const SAMPLE: usize = 2 * VECTOR_SIZE;
    let partitions = input.entries.partitions();
    let partition = (0..partitions.min(8)).min_by_key(|&at| input.rows_of(at).len()).unwrap_or(0);
    let rows = input.rows_of(partition).len();
    if input.build.row_count <= 16 * SAMPLE {
        // Sampling would take longer than the spare buckets cost.
        return (input.starts[partitions].div_ceil(partitions), false);
    }
    // All rows of a key are in the sample or out of it, so duplicates do not bias it.
    let share = (rows / SAMPLE).next_power_of_two().min(8);
    let mut hashes = Vec::new();
    input.entries.for_each(input.entries.all_segments(partition), |hash, _| {
        if (hash >> 22) as usize & (share - 1) == 0 && hashes.last() != Some(&hash) {
            hashes.push(hash);
        }
    });
    let sampled = hashes.len();
    hashes.sort_unstable();
    hashes.dedup();
    // Distinct keys spread evenly, so a partition far below the mean shows that others hold duplicates.
    let mean = input.starts[partitions].div_ceil(partitions);
    let repeats = hashes.len() < sampled || hashes.len() * share < mean / 2;
    (if repeats { hashes.len() * share } else { mean }, repeats)
}
