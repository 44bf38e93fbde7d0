//! Rows on disk: the files, how rows are divided among them, and how they come back.

mod build_buffer;
mod codec;
mod files;
mod partition;
mod partition_writer;
mod partitioner;
mod sort;
mod victims;

use std::sync::Arc;

pub(crate) use build_buffer::{BufferedRows, BuildBuffer, SpilledBuild};
pub(crate) use files::{DiskUse, SpillFiles};
pub(crate) use partition::{BlockReader, BlockWriter, PartitionBlocks, SpillBlock, SpilledPartition};
pub(crate) use partition_writer::PartitionWriter;
pub(crate) use partitioner::{Destination, Partitioner, max_partitions};
pub(crate) use sort::{Merge, RunWriter};

use crate::array::batches::BatchSize;
use crate::memory::{Budget, BufferPool};
use crate::simd::Level;

/// What all of a join's spilling shares.
pub(crate) struct SpillContext {
    pub store: SpillFiles,
    pub budget: Arc<Budget>,
    pub buffer_pool: Arc<BufferPool>,
    /// The most that one thread writes or reads at once.
    pub morsel: BatchSize,
    pub level: Level,
    /// For tests: a table of more rows does not fit, and nothing else is kept in memory.
    pub table_rows: Option<usize>,
    /// For tests: all rows go to one partition.
    pub constant_hash: bool,
}

impl SpillContext {
    /// A table of more rows does not fit, whatever the memory.
    pub fn max_table_rows(&self) -> usize {
        self.table_rows.unwrap_or(crate::hashtable::MAX_ROWS)
    }
}
