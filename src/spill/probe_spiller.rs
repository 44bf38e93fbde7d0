//! Sends one lane's probe rows of spilled partitions to disk.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::RecordBatch;

use super::contents::SpilledBuild;
use super::context::SpillContext;
use super::partition::PartitionBlocks;
use super::partition_writer::PartitionWriter;
use super::partitioner::Destination;
use crate::array::batches::{Coalescer, Morsel, select};
use crate::{Result, Side};

pub(crate) struct ProbeSpiller {
    spill: Arc<SpillContext>,
    /// A small morsel that is split many ways would give tiny blocks.
    coalescer: Coalescer,
    rows: u64,
    ready: VecDeque<Morsel>,
    writer: PartitionWriter,
}

impl ProbeSpiller {
    /// `sharers` lanes divide one thread's allowance for buffers.
    pub fn new(spill: &Arc<SpillContext>, sharers: usize) -> Self {
        let (writer, coalescer) = (PartitionWriter::new(spill, sharers), Coalescer::default());
        Self { spill: spill.clone(), coalescer, rows: 0, ready: VecDeque::new(), writer }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let morsel = Morsel { first_row: self.rows, batch };
        self.rows += morsel.rows() as u64;
        self.coalescer.feed(morsel, self.spill.min_morsel(true), self.spill.pool(), &mut self.ready)
    }

    /// Says that no more rows will come, so that those that wait for more become ready.
    pub fn flush(&mut self) -> Result<()> {
        self.coalescer.flush(self.spill.pool(), &mut self.ready)
    }

    /// Whether [`next`](Self::next) has rows to work on.
    pub fn is_ready(&self) -> bool {
        !self.ready.is_empty()
    }

    /// Whether it holds rows that it has neither written nor returned.
    pub fn has_pending_rows(&self) -> bool {
        self.is_ready() || self.coalescer.is_waiting()
    }

    /// Writes the next ready rows of partitions that are on disk, and returns the others.
    pub fn next(&mut self, build: &SpilledBuild, keys: (Side, &[usize])) -> Result<Option<RecordBatch>> {
        let Some(Morsel { batch, .. }) = self.ready.pop_front() else { return Ok(None) };
        // A row without a key finds nothing in any table, so the one in memory will do.
        let rows = build.partitioner.partition(
            &self.spill,
            &batch,
            keys,
            &build.destinations,
            Destination::Memory,
        )?;
        self.writer.add(&batch, &rows)?;
        select(&batch, rows.staying_rows(), self.spill.pool()).map(Some)
    }

    /// All rows that it has written.
    pub fn finish(&mut self) -> Result<PartitionBlocks> {
        self.writer.finish()
    }
}
