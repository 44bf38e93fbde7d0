//! Divides rows among spill partitions by the high bits of a hash that has a seed of its own.

use arrow_array::RecordBatch;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Piece, Sink, Space};
use crate::key::{KeyTypes, hash_rows};
use crate::memory::KIB;
use crate::table::partition_of;
use crate::{Result, Side};

/// Blocks much smaller than this cost more in system calls than in bytes.
const BLOCK_BYTES: usize = 32 * KIB;

/// Where rows go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Destination {
    Partition(u8),
    /// They stay with the caller.
    Here,
    /// For rows that can match nothing: evenly over all partitions.
    Anywhere,
}

#[derive(Clone)]
pub(crate) struct Router {
    types: KeyTypes,
    bits: u32,
    seed: u64,
}

/// The rows of a batch, by where they go and otherwise in order.
pub(crate) struct Routed {
    rows: Vec<u32>,
    /// Where the rows of each destination end. The last is [`Destination::Here`].
    ends: Vec<usize>,
}

impl Router {
    /// Splits about `wish` ways, or as many as leave blocks of a useful size. Each round has its own seed.
    pub fn new(space: &Space, types: KeyTypes, wish: usize, seed: u64, round: usize) -> Self {
        let most = (space.morsel.bytes / BLOCK_BYTES).clamp(16, 64);
        let bits = if types.types.is_empty() { 0 } else { wish.min(most).next_power_of_two().ilog2() };
        Self { types, bits, seed: xxh3_64_with_seed(&round.to_le_bytes(), seed) }
    }

    pub fn partitions(&self) -> usize {
        1 << self.bits
    }

    /// Each partition for itself.
    pub fn identity(&self) -> Vec<Destination> {
        (0..self.partitions() as u8).map(Destination::Partition).collect()
    }

    /// `destinations` has one for each partition, and may name one more partition than there are.
    pub fn route(
        &self,
        space: &Space,
        batch: &RecordBatch,
        keys: (Side, &[usize]),
        destinations: &[Destination],
        unusable: Destination,
    ) -> Result<Routed> {
        const TARGETS: usize = 128;
        let here = self.partitions() as u8 + 1;
        let number =
            |destination| if let Destination::Partition(partition) = destination { partition } else { here };
        let mut numbers = [here; TARGETS];
        numbers.iter_mut().zip(destinations).for_each(|(out, &destination)| *out = number(destination));
        let (keys, mask) =
            (self.types.read(batch, keys.1, keys.0)?, if space.constant_hash { 0 } else { u64::MAX });
        let (mut targets, mut cursors) = (vec![0u8; keys.rows], [0; TARGETS]);
        hash_rows(space.level, &self.types, &keys, self.seed, &mut |first, hashes, usable| {
            let targets = &mut targets[first..first + hashes.len()];
            for (target, hash) in targets.iter_mut().zip(hashes) {
                *target = numbers[partition_of(hash & mask, self.bits) % TARGETS];
            }
            if usable.contains(&0) {
                for (row, (target, _)) in
                    targets.iter_mut().zip(usable).filter(|(_, usable)| **usable == 0).enumerate()
                {
                    *target = if unusable == Destination::Anywhere {
                        numbers[row % self.partitions()]
                    } else {
                        number(unusable)
                    };
                }
            }
            targets.iter().for_each(|&target| cursors[usize::from(target) % TARGETS] += 1);
        });
        cursors.iter_mut().fold(0, |start, cursor| start + std::mem::replace(cursor, start));
        let mut rows = vec![0; keys.rows];
        for (row, &target) in targets.iter().enumerate() {
            let cursor = &mut cursors[usize::from(target) % TARGETS];
            rows[*cursor] = row as u32;
            *cursor += 1;
        }
        Ok(Routed { rows, ends: cursors[..=here.into()].to_vec() })
    }
}

impl Routed {
    pub fn of(&self, partition: usize) -> &[u32] {
        &self.rows[partition.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[partition]]
    }

    pub fn here(&self) -> &[u32] {
        self.of(self.ends.len() - 1)
    }

    /// The partitions that have rows.
    pub fn filled(&self) -> impl Iterator<Item = usize> + '_ {
        (0..self.ends.len() - 1).filter(|&partition| !self.of(partition).is_empty())
    }

    /// Writes the rows of some partitions, a piece for each.
    pub fn write(
        &self,
        batch: &RecordBatch,
        partitions: impl Iterator<Item = usize>,
        sink: &mut Sink,
    ) -> Result<Vec<(usize, Piece)>> {
        let (partitions, lists): (Vec<_>, Vec<_>) =
            partitions.map(|partition| (partition, self.of(partition))).unzip();
        Ok(partitions.into_iter().zip(sink.write_each(batch, &lists)?).collect())
    }
}
