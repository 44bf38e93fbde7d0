//! A sealed build side: the part that is in memory, and the part that is on disk.

use std::sync::Arc;

use arrow_buffer::ScalarBuffer;

use super::block::SpillBlock;
use super::partition::SpilledPartition;
use super::partitioner::{Destination, Partitioner};
use crate::hashtable::HashTable;

#[derive(Clone)]
pub(crate) struct TableContents {
    pub resident: Arc<HashTable>,
    /// The number in the input of the first row of each batch of `resident`.
    pub(super) first_rows: Arc<[u64]>,
    /// The rows in the table when it was sealed. A probe notes its matches by their ordinals.
    pub sealed_rows: usize,
    /// Once rows have been evicted from the sealed table: the sealed ordinal of each row of `resident`.
    pub ordinals: Option<ScalarBuffer<u32>>,
    pub spilled: Option<Arc<SpilledBuild>>,
}

/// The build rows that are on disk.
#[derive(Clone)]
pub(crate) struct SpilledBuild {
    pub(super) partitioner: Partitioner,
    /// Where the probe rows of each partition go.
    pub(super) destinations: Vec<Destination>,
    /// The partitions that went to disk before the seal, each with its number.
    pub(super) partitions: Vec<(usize, SpilledPartition)>,
    pub(super) evictions: Vec<Eviction>,
}

/// Partitions that a host reclaimed from the sealed table. Earlier probe rows have met them already.
#[derive(Clone)]
pub(super) struct Eviction {
    /// The one partition that later probe rows of all of them go to.
    pub partition: usize,
    pub rows: SpilledPartition,
    /// The sealed ordinal of each row, unless they are the whole sealed table.
    pub ordinals: Option<ScalarBuffer<u32>>,
}

impl SpilledBuild {
    pub fn partition_count(&self) -> usize {
        self.partitions.len()
    }
}

impl TableContents {
    pub fn new(table: Box<HashTable>, first_rows: Arc<[u64]>, spilled: Option<Arc<SpilledBuild>>) -> Self {
        Self { sealed_rows: table.row_count, resident: table.into(), first_rows, ordinals: None, spilled }
    }

    pub fn has_spilled(&self) -> bool {
        self.spilled.is_some()
    }

    pub fn all_rows(&self) -> SpilledPartition {
        let on_disk = self.spilled.iter().flat_map(|spilled| {
            let evicted = spilled.evictions.iter().map(|eviction| &eviction.rows);
            spilled.partitions.iter().map(|(_, rows)| rows).chain(evicted).flat_map(SpilledPartition::blocks)
        });
        self.resident.batches.iter().map(SpillBlock::from).chain(on_disk.cloned()).collect()
    }
}
