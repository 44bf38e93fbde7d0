//! A block: some rows that were put aside, on disk or in memory.
//!
//! A long list of blocks is itself written to disk, and one *index block* stands for it. So the lists in memory
//! grow only with the logarithm of the bytes that are spilled.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use bytemuck::{Pod, Zeroable};

use super::codec::{self, EncodedSize};
use super::context::SpillContext;
use super::files::{Extent, SpillFile};
use crate::Result;
use crate::array::batches::{byte_size, overhead};
use crate::hashtable::BuildBatch;
use crate::memory::{Charge, PooledBuffer, Reservation};

/// How many blocks an index block lists.
const INDEX_ENTRIES: usize = 64;
/// A list's `Vec` may be half empty.
const LISTED_BYTES: usize = 2 * size_of::<SpillBlock>();

/// Clones share the rows.
#[derive(Clone)]
pub(crate) struct SpillBlock {
    pub rows: usize,
    /// About what the rows take in a batch.
    pub bytes: usize,
    pub(super) location: Location,
}

#[derive(Clone)]
pub(super) enum Location {
    Memory(
        Box<RecordBatch>,
        #[expect(dead_code, reason = "it pays for the batch")] Arc<(Charge, Reservation)>,
    ),
    /// At level 0 the extent holds rows. Above, it is an index of blocks of the level below, in the same file.
    Disk { file: Arc<BlockFile>, extent: Extent, level: u8 },
}

/// A file, and the schema of some of its blocks.
pub(super) struct BlockFile {
    pub file: Arc<SpillFile>,
    pub schema: SchemaRef,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct IndexEntry {
    rows: usize,
    bytes: usize,
    extent: Extent,
}

impl From<&BuildBatch> for SpillBlock {
    fn from(BuildBatch { batch, memory, .. }: &BuildBatch) -> Self {
        let location = Location::Memory(Box::new(batch.clone()), memory.clone());
        Self { rows: batch.num_rows(), bytes: byte_size(batch), location }
    }
}

impl SpillBlock {
    /// The blocks that it stands for, if it is an index block.
    pub(super) fn listed_blocks(&self, spill: &SpillContext) -> Result<Option<Vec<Self>>> {
        let &Location::Disk { ref file, extent, level: level @ 1.. } = &self.location else {
            return Ok(None);
        };
        let mut entries = Vec::<IndexEntry>::new();
        spill.files.read(&file.file, &[extent], spill.pool(), |bytes| {
            entries = bytemuck::pod_collect_to_vec(bytes);
            Ok(())
        })?;
        let block = |IndexEntry { rows, bytes, extent }| Self {
            rows,
            bytes,
            location: Location::Disk { file: file.clone(), extent, level: level - 1 },
        };
        Ok(Some(entries.into_iter().map(block).collect()))
    }
}

/// Writes blocks, all to one file.
pub(crate) struct BlockWriter {
    spill: Arc<SpillContext>,
    file: Option<Arc<BlockFile>>,
}

impl BlockWriter {
    pub fn new(spill: &Arc<SpillContext>) -> Self {
        Self { spill: spill.clone(), file: None }
    }

    /// Puts a batch at the end of `list`: in memory if that leaves room for tables, else on disk.
    pub fn keep(&mut self, batch: &RecordBatch, list: &mut Vec<SpillBlock>) -> Result<()> {
        let (spill, bytes) = (&self.spill, byte_size(batch));
        let has_room = spill.stress().table_rows.is_none() && spill.budget.room() > spill.budget.limit() / 3;
        let (mut reservation, held) = (spill.budget.reservation(), bytes + overhead(batch));
        if !((has_room || !spill.resources.spill) && reservation.try_grow(held)) {
            return self.write(batch, list);
        }
        let location =
            Location::Memory(Box::new(batch.clone()), Arc::new((spill.budget.charge(held), reservation)));
        list.push(SpillBlock { rows: batch.num_rows(), bytes, location });
        Ok(())
    }

    /// Writes a batch to disk, and puts it at the end of `list`.
    pub fn write(&mut self, batch: &RecordBatch, list: &mut Vec<SpillBlock>) -> Result<()> {
        let rows: Vec<u32> = (0..batch.num_rows() as u32).collect();
        self.write_each(batch, &[&rows])?.into_iter().try_for_each(|block| self.append(block, list))
    }

    /// A block for each list of rows, in one write.
    pub(super) fn write_each(&mut self, batch: &RecordBatch, lists: &[&[u32]]) -> Result<Vec<SpillBlock>> {
        if lists.is_empty() {
            return Ok(Vec::new());
        }
        if !self.spill.resources.spill {
            return Err(self.spill.does_not_fit(byte_size(batch)));
        }
        let mut bytes = PooledBuffer::default();
        let sizes = codec::encode(batch, lists, &mut bytes, &self.spill)?;
        self.write_encoded(batch.schema_ref(), bytes.bytes(), &sizes)
    }

    /// A block for each of `sizes`. They lie end to end in `bytes`, as [`codec::encode`] made them from `schema`.
    pub(super) fn write_encoded(
        &mut self,
        schema: &SchemaRef,
        bytes: &[u8],
        sizes: &[EncodedSize],
    ) -> Result<Vec<SpillBlock>> {
        let files = &self.spill.files;
        let file = match self.file.take() {
            Some(last) if last.schema == *schema => last,
            Some(last) => Arc::new(BlockFile { file: last.file.clone(), schema: schema.clone() }),
            None => Arc::new(BlockFile { file: files.file()?, schema: schema.clone() }),
        };
        let file = self.file.insert(file);
        let extents = files.write(&file.file, bytes, sizes.iter().map(|size| size.len))?;
        files.count_block_list(&file.file, sizes.len() * LISTED_BYTES, 0);
        let block = |(size, extent): (&EncodedSize, _)| SpillBlock {
            rows: size.rows,
            bytes: size.byte_size,
            location: Location::Disk { file: file.clone(), extent, level: 0 },
        };
        Ok(sizes.iter().zip(extents).map(block).collect())
    }

    /// Puts `block` at the end of `list`. If that then ends in enough blocks of one level, an index replaces them.
    pub(super) fn append(&self, block: SpillBlock, list: &mut Vec<SpillBlock>) -> Result<()> {
        list.push(block);
        let count = self.spill.stress().scale(INDEX_ENTRIES).max(3);
        while let Some(start) = list.len().checked_sub(count)
            && let Location::Disk { file, level, .. } = list[start].location.clone()
        {
            let entry = |block: &SpillBlock| match &block.location {
                Location::Disk { file: own, extent, level: at }
                    if Arc::ptr_eq(own, &file) && *at == level =>
                {
                    Some(IndexEntry { rows: block.rows, bytes: block.bytes, extent: *extent })
                }
                _ => None,
            };
            let Some(entries) = list[start..].iter().map(entry).collect::<Option<Vec<_>>>() else { break };
            let (files, index) = (&self.spill.files, bytemuck::cast_slice(&entries));
            let extent = files.write(&file.file, index, [index.len()].into_iter())?[0];
            files.count_block_list(&file.file, LISTED_BYTES, count * LISTED_BYTES);
            let (rows, bytes) =
                list.drain(start..).fold((0, 0), |sum, it| (sum.0 + it.rows, sum.1 + it.bytes));
            list.push(SpillBlock {
                rows,
                bytes,
                location: Location::Disk { file, extent, level: level + 1 },
            });
        }
        Ok(())
    }
}
