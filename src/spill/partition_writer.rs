//! Collects the rows of several batches for each partition, so that splitting many ways still gives large blocks.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::block::{BlockWriter, SpillBlock};
use super::codec::{self, EncodedSize};
use super::context::SpillContext;
use super::partition::PartitionBlocks;
use super::partitioner::{BUFFERED_MORSELS, PartitionedBatch};
use crate::Result;
use crate::array::batches::byte_size;
use crate::memory::{KIB, PooledBuffer, Reservation};

/// Larger blocks gain nothing: mapping one costs little beside reading this many bytes.
const AMPLE_BLOCK_BYTES: usize = 256 * KIB;

pub(super) struct PartitionWriter {
    spill: Arc<SpillContext>,
    writer: BlockWriter,
    sharers: usize,
    buffer: Option<WriteBuffer>,
    blocks: PartitionBlocks,
}

/// Encoded rows that wait for more of their partitions.
struct WriteBuffer {
    schema: SchemaRef,
    bytes: PooledBuffer,
    /// Each part's partition, and where it is in `bytes`.
    parts: Vec<(usize, Range<usize>, EncodedSize)>,
    /// The most bytes that one batch has added.
    largest_batch: usize,
    reservation: Reservation,
}

impl PartitionWriter {
    /// `sharers` writers divide one thread's allowance for buffers.
    pub fn new(spill: &Arc<SpillContext>, sharers: usize) -> Self {
        Self {
            spill: spill.clone(),
            writer: BlockWriter::new(spill),
            sharers,
            buffer: None,
            blocks: PartitionBlocks::default(),
        }
    }

    /// Takes the rows of `batch` that go to a partition.
    pub fn add(&mut self, batch: &RecordBatch, partitioned: &PartitionedBatch) -> Result<()> {
        let (partitions, lists): (Vec<_>, Vec<_>) = partitioned.lists().unzip();
        let rows: usize = lists.iter().map(|list| list.len()).sum();
        let expected = (byte_size(batch) / batch.num_rows().max(1) + 1) * rows;
        if let Some(buffer) = &self.buffer {
            let room = buffer.reservation.bytes().saturating_sub(buffer.bytes.len());
            if buffer.schema != *batch.schema_ref() {
                self.drop_buffer()?;
            } else if room < expected.max(buffer.largest_batch) {
                self.write()?;
            }
        }
        if self.buffer.is_none() {
            self.buffer = self.new_buffer(batch, expected, lists.len())?;
        }
        let Some(buffer) = self.buffer.as_mut().filter(|buffer| expected <= buffer.reservation.bytes())
        else {
            let written = self.writer.write_each(batch, &lists)?;
            return list(&self.writer, &mut self.blocks, partitions, written);
        };
        let (first, mut start) = (buffer.bytes.len(), buffer.bytes.len());
        let parts = codec::encode(batch, &lists, &mut buffer.bytes, &self.spill)?;
        for (partition, part) in partitions.into_iter().zip(parts) {
            buffer.parts.push((partition, start..start + part.len, part));
            start += part.len;
        }
        buffer.largest_batch = buffer.largest_batch.max(start - first);
        Ok(())
    }

    /// `None` if batches of `expected` bytes give good blocks by themselves, or no memory can be reserved.
    fn new_buffer(&self, batch: &RecordBatch, expected: usize, blocks: usize) -> Result<Option<WriteBuffer>> {
        let (least, budget) = (2 * expected, &self.spill.budget);
        let allowance = BUFFERED_MORSELS * self.spill.morsel().bytes / self.sharers;
        let wish = allowance.min(blocks * AMPLE_BLOCK_BYTES).min(64 * expected);
        let reservation = (wish > least).then(|| budget.reserve_up_to(wish, least));
        let Some(reservation) = reservation.filter(|reservation| reservation.bytes() > 0) else {
            return Ok(None);
        };
        let bytes = PooledBuffer::with_capacity(budget, reservation.bytes())?;
        Ok(Some(WriteBuffer {
            schema: batch.schema(),
            bytes,
            parts: Vec::new(),
            largest_batch: 0,
            reservation,
        }))
    }

    /// Writes each partition's parts as one block, or as several where that would be more than a morsel.
    fn write(&mut self) -> Result<()> {
        let (Some(buffer), max) = (&mut self.buffer, self.spill.morsel()) else { return Ok(()) };
        buffer.parts.sort_by_key(|(partition, ..)| *partition);
        // A write this small is still in L2 when the kernel copies it.
        let (mut bytes, enough) = (PooledBuffer::default(), max.bytes / 4);
        let (mut partitions, mut blocks) = (Vec::new(), Vec::new());
        let mut parts = buffer.parts.drain(..).peekable();
        while let Some(&(partition, ..)) = parts.peek() {
            let mut block = EncodedSize::default();
            while let Some((_, range, part)) = parts.next_if(|(next, _, part)| {
                let fits =
                    block.rows + part.rows <= max.rows && block.byte_size + part.byte_size <= max.bytes;
                *next == partition && (fits || block.rows == 0)
            }) {
                bytes
                    .extend(self.spill.pool(), part.len, 2 * enough)?
                    .copy_from_slice(&buffer.bytes.bytes()[range]);
                block = EncodedSize {
                    rows: block.rows + part.rows,
                    byte_size: block.byte_size + part.byte_size,
                    len: block.len + part.len,
                };
            }
            partitions.push(partition);
            blocks.push(block);
            if bytes.len() >= enough || parts.peek().is_none() {
                let written = self.writer.write_encoded(&buffer.schema, bytes.bytes(), &blocks)?;
                list(&self.writer, &mut self.blocks, partitions.drain(..), written)?;
                blocks.clear();
                bytes.truncate(0);
            }
        }
        buffer.bytes.truncate(0);
        Ok(())
    }

    fn drop_buffer(&mut self) -> Result<()> {
        self.write().map(|()| self.buffer = None)
    }

    /// All blocks so far. It then holds no memory and no file.
    pub fn finish(&mut self) -> Result<PartitionBlocks> {
        self.drop_buffer()?;
        self.writer = BlockWriter::new(&self.spill);
        Ok(std::mem::take(&mut self.blocks))
    }
}

/// Adds each block that was `written` to the list of its partition.
fn list(
    writer: &BlockWriter,
    lists: &mut PartitionBlocks,
    partitions: impl IntoIterator<Item = usize>,
    written: Vec<SpillBlock>,
) -> Result<()> {
    partitions
        .into_iter()
        .zip(written)
        .try_for_each(|(partition, block)| writer.append(block, lists.list(partition)))
}
