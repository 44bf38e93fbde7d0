//! Collects the rows of several batches for each partition, so that splitting many ways still gives large blocks.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::codec::{self, Part};
use super::partitioner::PartitionedBatch;
use super::{BlockWriter, PartitionBlocks, SpillContext};
use crate::Result;
use crate::array::batches::byte_size;
use crate::memory::{KIB, PooledBuffer, Reservation};

/// It waits with at most this many morsels, in memory that it reserves if it can.
pub(super) const SPOOLED_MORSELS: usize = 8;
/// Mapping a block costs little beside reading this many bytes.
const AMPLE_BLOCK_BYTES: usize = 256 * KIB;

pub(crate) struct PartitionWriter {
    spill: Arc<SpillContext>,
    writer: BlockWriter,
    max_bytes: usize,
    waiting: Option<Waiting>,
    pieces: PartitionBlocks,
}

struct Waiting {
    schema: SchemaRef,
    bytes: PooledBuffer,
    /// Each part's partition, and where it is in `bytes`.
    parts: Vec<(usize, Range<usize>, Part)>,
    /// The most bytes that one batch has added.
    largest_batch: usize,
    reservation: Reservation,
}

impl PartitionWriter {
    /// One of `sharers` that divide a thread's allowance.
    pub fn new(spill: &Arc<SpillContext>, sharers: usize) -> Self {
        let max_bytes = SPOOLED_MORSELS * spill.morsel.bytes / sharers;
        Self {
            spill: spill.clone(),
            writer: BlockWriter::new(spill),
            max_bytes,
            waiting: None,
            pieces: PartitionBlocks::default(),
        }
    }

    /// Takes the rows of `batch` that go to a partition.
    pub fn add(&mut self, batch: &RecordBatch, routed: &PartitionedBatch) -> Result<()> {
        let (partitions, lists): (Vec<_>, Vec<_>) = routed.lists().unzip();
        let rows: usize = lists.iter().map(|list| list.len()).sum();
        let expected = (byte_size(batch) / batch.num_rows().max(1) + 1) * rows;
        if let Some(waiting) = &self.waiting {
            let room = waiting.reservation.bytes().saturating_sub(waiting.bytes.len());
            if waiting.schema != *batch.schema_ref() {
                self.stop_waiting()?;
            } else if room < expected.max(waiting.largest_batch) {
                self.write()?;
            }
        }
        if self.waiting.is_none() {
            self.waiting = self.start_waiting(batch, expected, lists.len())?;
        }
        let Some(waiting) = self.waiting.as_mut().filter(|waiting| expected <= waiting.reservation.bytes())
        else {
            self.pieces.add(partitions, self.writer.write_each(batch, &lists)?);
            return Ok(());
        };
        let (first, mut start) = (waiting.bytes.len(), waiting.bytes.len());
        let parts = codec::encode(batch, &lists, &mut waiting.bytes, &self.spill)?;
        for (partition, part) in partitions.into_iter().zip(parts) {
            waiting.parts.push((partition, start..start + part.len, part));
            start += part.len;
        }
        waiting.largest_batch = waiting.largest_batch.max(start - first);
        Ok(())
    }

    /// `None` if batches of `expected` bytes give good blocks by themselves, or there is no memory to wait in.
    fn start_waiting(&self, batch: &RecordBatch, expected: usize, blocks: usize) -> Result<Option<Waiting>> {
        let (least, budget) = (2 * expected, &self.spill.budget);
        let wish = self.max_bytes.min(blocks * AMPLE_BLOCK_BYTES).min(64 * expected);
        let reservation = (wish > least).then(|| budget.reserve_up_to(wish, least));
        let Some(reservation) = reservation.filter(|reservation| reservation.bytes() > 0) else {
            return Ok(None);
        };
        let bytes = PooledBuffer::with_capacity(budget, reservation.bytes())?;
        Ok(Some(Waiting { schema: batch.schema(), bytes, parts: Vec::new(), largest_batch: 0, reservation }))
    }

    /// Writes each partition's parts as one block, or as several where that would be more than a morsel.
    fn write(&mut self) -> Result<()> {
        let (Some(waiting), most) = (&mut self.waiting, self.spill.morsel) else { return Ok(()) };
        waiting.parts.sort_by_key(|(partition, ..)| *partition);
        // A write this small is still in L2 when the kernel copies it.
        let (mut bytes, enough) = (PooledBuffer::default(), most.bytes / 4);
        let (mut partitions, mut blocks) = (Vec::new(), Vec::new());
        let mut parts = waiting.parts.drain(..).peekable();
        while let Some(&(partition, ..)) = parts.peek() {
            let mut block = Part::default();
            while let Some((_, range, part)) = parts.next_if(|(next, _, part)| {
                let fits =
                    block.rows + part.rows <= most.rows && block.byte_size + part.byte_size <= most.bytes;
                *next == partition && (fits || block.rows == 0)
            }) {
                bytes
                    .extend(&self.spill.buffer_pool, part.len, 2 * enough)?
                    .copy_from_slice(&waiting.bytes.bytes()[range]);
                block = Part {
                    rows: block.rows + part.rows,
                    byte_size: block.byte_size + part.byte_size,
                    len: block.len + part.len,
                };
            }
            partitions.push(partition);
            blocks.push(block);
            if bytes.len() >= enough || parts.peek().is_none() {
                let pieces = self.writer.write_blocks(&waiting.schema, bytes.bytes(), &blocks)?;
                self.pieces.add(partitions.drain(..), pieces);
                blocks.clear();
                bytes.truncate(0);
            }
        }
        waiting.bytes.truncate(0);
        Ok(())
    }

    fn stop_waiting(&mut self) -> Result<()> {
        self.write().map(|()| self.waiting = None)
    }

    /// All pieces so far. It then holds no memory and no file.
    pub fn take_pieces(&mut self) -> Result<PartitionBlocks> {
        self.stop_waiting()?;
        self.writer = BlockWriter::new(&self.spill);
        Ok(std::mem::take(&mut self.pieces))
    }
}
