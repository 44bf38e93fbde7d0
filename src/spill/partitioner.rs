//! Divides rows among spill partitions by the high bits of a hash that has a seed of its own.

use arrow_array::RecordBatch;
use arrow_schema::Schema;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::codec::is_flat;
use super::context::SpillContext;
use crate::hashtable::partition_of;
use crate::key::{KeyTypes, hash_rows};
use crate::memory::{KIB, PooledBuffer};
use crate::simd::{VECTOR_SIZE, into_starts};
use crate::{Result, Side};

/// A partition writer buffers at most this many morsels.
pub(super) const BUFFERED_MORSELS: usize = 8;
/// Blocks much smaller than this cost more in system calls than in bytes.
const BLOCK_BYTES: usize = 64 * KIB;
const MIN_PARTITIONS: usize = 16;
const MAX_PARTITIONS: usize = 512;
/// For rows whose every block has a fixed cost: an Arrow IPC stream, or a sorted run for a later merge.
const MAX_COSTLY_PARTITIONS: usize = 64;

/// How many ways rows of these schemas are worth splitting. Without a schema the worst is assumed.
pub(crate) fn max_partitions(schemas: [Option<&Schema>; 2], is_ordered: bool) -> usize {
    let is_cheap = |schema: &Schema| schema.fields().iter().all(|field| is_flat(field.data_type()));
    let all_cheap = schemas.into_iter().all(|schema| schema.is_some_and(is_cheap));
    if all_cheap && !is_ordered { MAX_PARTITIONS } else { MAX_COSTLY_PARTITIONS }
}

/// Where rows go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Destination {
    Partition(u16),
    /// They stay in memory, with the caller.
    Memory,
    /// For rows that can match nothing: evenly over all partitions.
    Spread,
}

#[derive(Clone)]
pub(crate) struct Partitioner {
    types: KeyTypes,
    bits: u32,
    seed: u64,
}

/// The rows of a batch, by where they go and otherwise in order.
pub(crate) struct PartitionedBatch {
    staying_rows: PooledBuffer,
    leaving_rows: PooledBuffer,
    /// Where the rows of each partition end in `leaving_rows`.
    ends: Vec<u32>,
}

impl Partitioner {
    /// Splits about `wish` ways, or as many as leave blocks of a useful size. Each round has its own seed.
    pub fn new(spill: &SpillContext, types: KeyTypes, wish: usize, round: usize) -> Self {
        let max =
            (BUFFERED_MORSELS * spill.morsel().bytes / BLOCK_BYTES).clamp(MIN_PARTITIONS, MAX_PARTITIONS);
        // Tests reach further rounds with few rows.
        let max = if spill.stress().table_rows.is_some() { MIN_PARTITIONS } else { max };
        let bits = if types.types.is_empty() { 0 } else { wish.min(max).next_power_of_two().ilog2() };
        Self { types, bits, seed: xxh3_64_with_seed(&round.to_le_bytes(), spill.resources.seed) }
    }

    pub fn partitions(&self) -> usize {
        1 << self.bits
    }

    /// Destinations that send every partition to disk, each on its own.
    pub fn identity(&self) -> Vec<Destination> {
        (0..self.partitions() as u16).map(Destination::Partition).collect()
    }

    /// `destinations` has one for each partition. `unusable` is for rows whose key can match nothing.
    pub fn partition(
        &self,
        spill: &SpillContext,
        batch: &RecordBatch,
        keys: (Side, &[usize]),
        destinations: &[Destination],
        unusable: Destination,
    ) -> Result<PartitionedBatch> {
        /// A power of two, so that indexing needs no check. The last stands for `Memory`.
        const TARGETS: usize = 2 * MAX_PARTITIONS;
        const MEMORY: u16 = TARGETS as u16 - 1;
        let number = |destination| {
            if let Destination::Partition(partition) = destination { partition } else { MEMORY }
        };
        let mut numbers = [MEMORY; TARGETS];
        numbers.iter_mut().zip(destinations).for_each(|(out, &destination)| *out = number(destination));
        let (keys, mask) = (
            self.types.read(batch, keys.1, keys.0)?,
            if spill.stress().constant_hash { 0 } else { u64::MAX },
        );
        let list = |width| spill.pool().filled(width * (keys.rows + 1));
        let (mut staying_rows, mut leaving, mut targets) = (list(4)?, list(4)?, list(2)?);
        let (mut staying, mut left, mut vector) = (0, 0, [0; VECTOR_SIZE]);
        hash_rows(spill.resources.level, &self.types, &keys, self.seed, &mut |first, hashes, usable| {
            for (target, hash) in vector.iter_mut().zip(hashes) {
                *target = numbers[partition_of(hash & mask, self.bits) % TARGETS];
            }
            if usable.contains(&0) {
                let unusable_rows = vector.iter_mut().zip(usable).filter(|(_, usable)| **usable == 0);
                for (row, (target, _)) in unusable_rows.enumerate() {
                    let is_spread = unusable == Destination::Spread;
                    *target = if is_spread { numbers[row % self.partitions()] } else { number(unusable) };
                }
            }
            // Rows that stay are listed apart. Counted like the others, each increment would wait for the one before.
            let (staying_rows, leaving) = (staying_rows.values_mut::<u32>(), leaving.values_mut::<u32>());
            let (targets, mut counts) = (targets.values_mut::<u16>(), (staying, left));
            for (row, &target) in (first as u32..).zip(&vector[..hashes.len()]) {
                (staying_rows[counts.0], leaving[counts.1], targets[counts.1]) = (row, row, target);
                counts = (counts.0 + usize::from(target == MEMORY), counts.1 + usize::from(target != MEMORY));
            }
            (staying, left) = counts;
        });
        staying_rows.truncate(4 * staying);
        let (targets, mut cursors) = (&targets.values::<u16>()[..left], [0; TARGETS]);
        targets.iter().for_each(|&target| cursors[usize::from(target) % TARGETS] += 1);
        into_starts(&mut cursors[..self.partitions()]);
        let mut leaving_rows = spill.pool().filled(4 * left)?;
        let out = leaving_rows.values_mut::<u32>();
        for (&row, &target) in leaving.values::<u32>().iter().zip(targets) {
            let cursor = &mut cursors[usize::from(target) % TARGETS];
            out[*cursor as usize] = row;
            *cursor += 1;
        }
        Ok(PartitionedBatch { staying_rows, leaving_rows, ends: cursors[..self.partitions()].to_vec() })
    }
}

impl PartitionedBatch {
    pub fn staying_rows(&self) -> &[u32] {
        self.staying_rows.values()
    }

    /// Each partition that has rows, and those rows.
    pub fn lists(&self) -> impl Iterator<Item = (usize, &[u32])> {
        let ranges = self
            .ends
            .iter()
            .scan(0, |start, &end| Some(std::mem::replace(start, end as usize)..end as usize));
        ranges
            .map(|range| &self.leaving_rows.values()[range])
            .enumerate()
            .filter(|(_, rows)| !rows.is_empty())
    }
}
