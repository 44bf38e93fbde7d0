//! Lists of blocks, and how their rows are read again.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::RecordBatch;

use super::block::{BlockFile, Location, SpillBlock};
use super::codec::BlockDecoder;
use super::context::SpillContext;
use super::files::{Extent, span};
use crate::Result;
use crate::array::batches::{BatchSize, concat};

/// For each partition, its blocks in order.
#[derive(Default)]
pub(crate) struct PartitionBlocks(Vec<Vec<SpillBlock>>);

impl PartitionBlocks {
    pub fn of(&self, partition: usize) -> &[SpillBlock] {
        self.0.get(partition).map_or(&[], Vec::as_slice)
    }

    pub fn partition(&self, partition: usize) -> SpilledPartition {
        self.of(partition).iter().cloned().collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(Vec::is_empty)
    }

    pub(super) fn take(&mut self, partition: usize) -> SpilledPartition {
        std::mem::take(self.list(partition)).into_iter().collect()
    }

    pub(super) fn list(&mut self, partition: usize) -> &mut Vec<SpillBlock> {
        self.0.resize_with(self.0.len().max(partition + 1), Vec::new);
        &mut self.0[partition]
    }

    pub fn append(&mut self, later: Self) {
        for (partition, mut blocks) in later.0.into_iter().enumerate() {
            let list = self.list(partition);
            list.reserve_exact(blocks.len());
            list.append(&mut blocks);
        }
    }
}

/// Blocks of one schema, in order. Sorted runs and other rows that wait are kept in the same way.
#[derive(Clone, Default)]
pub(crate) struct SpilledPartition {
    blocks: Arc<[SpillBlock]>,
    pub rows: usize,
    /// About what the rows take in batches.
    pub bytes: usize,
}

impl FromIterator<SpillBlock> for SpilledPartition {
    fn from_iter<I: IntoIterator<Item = SpillBlock>>(blocks: I) -> Self {
        let blocks: Arc<[SpillBlock]> = blocks.into_iter().collect();
        let (rows, bytes) =
            blocks.iter().fold((0, 0), |sum, block| (sum.0 + block.rows, sum.1 + block.bytes));
        Self { blocks, rows, bytes }
    }
}

impl SpilledPartition {
    /// Blocks in the order of their files, so that neighbours are read through one mapping.
    pub(super) fn in_file_order<'a>(blocks: impl Iterator<Item = &'a SpillBlock>) -> Self {
        let mut blocks: Vec<SpillBlock> = blocks.cloned().collect();
        blocks.sort_by_key(|block| match &block.location {
            Location::Memory(..) => None,
            Location::Disk { file, extent, .. } => Some((Arc::as_ptr(&file.file), extent.offset)),
        });
        blocks.into_iter().collect()
    }

    pub fn blocks(&self) -> &[SpillBlock] {
        &self.blocks
    }

    /// The longest start of it whose rows and bytes `fit`, but at least one block; and the rest.
    pub(super) fn split(
        &self,
        spill: &SpillContext,
        fit: impl Fn(usize, usize) -> bool,
    ) -> Result<(Self, Self)> {
        let mut rest = BlockQueue(self.blocks.iter().cloned().collect());
        let start = rest.pop_while(spill, |_, rows, bytes| fit(rows, bytes))?;
        Ok((start.into_iter().collect(), rest.0.into_iter().collect()))
    }

    /// Reads the rows in batches of at most `size`, or of one block.
    pub fn reader(&self, size: BatchSize) -> BlockReader {
        let unread = BlockQueue(self.blocks.iter().cloned().collect());
        BlockReader { unread, size, next: Vec::new(), ready: VecDeque::new() }
    }
}

struct BlockQueue(VecDeque<SpillBlock>);

impl BlockQueue {
    /// Removes the first block of rows, and more for as long as `goes_on` for them with their rows and bytes.
    /// Index blocks are replaced by what they list on the way.
    fn pop_while(
        &mut self,
        spill: &SpillContext,
        goes_on: impl Fn([&SpillBlock; 2], usize, usize) -> bool,
    ) -> Result<Vec<SpillBlock>> {
        let (mut popped, mut rows, mut bytes) = (Vec::<SpillBlock>::new(), 0, 0);
        while let Some(block) = self.0.pop_front() {
            if let Some(listed) = block.listed_blocks(spill)? {
                listed.into_iter().rev().for_each(|block| self.0.push_front(block));
                continue;
            }
            (rows, bytes) = (rows + block.rows, bytes + block.bytes);
            if popped.first().is_some_and(|first| !goes_on([first, &block], rows, bytes)) {
                self.0.push_front(block);
                break;
            }
            popped.push(block);
        }
        Ok(popped)
    }
}

pub(crate) struct BlockReader {
    unread: BlockQueue,
    size: BatchSize,
    /// The blocks of the next batch, which the disk is reading ahead.
    next: Vec<SpillBlock>,
    ready: VecDeque<RecordBatch>,
}

impl BlockReader {
    pub fn next(&mut self, spill: &SpillContext) -> Result<Option<RecordBatch>> {
        if self.ready.is_empty() {
            if self.next.is_empty() {
                self.next = self.read_ahead(spill)?;
            }
            let later = self.read_ahead(spill)?;
            self.ready = load(&std::mem::replace(&mut self.next, later), spill)?.into();
        }
        Ok(self.ready.pop_front())
    }

    /// The rows that it has not returned yet, unless some of them are decoded already.
    pub(super) fn rest(&self) -> Option<SpilledPartition> {
        self.ready.is_empty().then(|| self.next.iter().chain(&self.unread.0).cloned().collect())
    }

    /// Picks the blocks of one more batch, all in memory or all on disk, and has the disk start on them.
    fn read_ahead(&mut self, spill: &SpillContext) -> Result<Vec<SpillBlock>> {
        let size = self.size;
        let blocks = self.unread.pop_while(spill, |blocks, rows, bytes| {
            let [first, last] = blocks.map(|block| std::mem::discriminant(&block.location));
            first == last && rows <= size.rows && bytes <= size.bytes
        })?;
        adjacent(&blocks).iter().for_each(|(file, extents)| file.file.start_reading(extents));
        Ok(blocks)
    }
}

/// The blocks that are on disk, in stretches that lie end to end.
fn adjacent(blocks: &[SpillBlock]) -> Vec<(&BlockFile, Vec<Extent>)> {
    let mut stretches = Vec::<(&BlockFile, Vec<Extent>)>::new();
    for block in blocks {
        let Location::Disk { file, extent, .. } = &block.location else { continue };
        let follows = |(last, extents): &&mut (&BlockFile, Vec<Extent>)| {
            Arc::ptr_eq(&file.file, &last.file) && extents.last().map(Extent::end) == Some(extent.offset)
        };
        match stretches.last_mut().filter(follows) {
            Some((_, extents)) => extents.push(*extent),
            None => stretches.push((file, vec![*extent])),
        }
    }
    stretches
}

/// The blocks are all in memory or all on disk, and none is an index.
fn load(blocks: &[SpillBlock], spill: &SpillContext) -> Result<Vec<RecordBatch>> {
    let stretches = adjacent(blocks);
    let Some((first, _)) = stretches.first() else {
        let batches = blocks.iter().filter_map(|block| match &block.location {
            Location::Memory(batch, _) => Some(RecordBatch::clone(batch)),
            Location::Disk { .. } => None,
        });
        return concat(&batches.collect::<Vec<_>>(), spill.pool());
    };
    let mut decoder = BlockDecoder::new(&first.schema, blocks.iter().map(|block| block.rows).sum(), spill);
    for (file, extents) in &stretches {
        assert!(file.schema == first.schema, "the blocks of a partition have one schema");
        let _mapped = spill.budget.charge(span(extents).1);
        // SAFETY: `BlockWriter` wrote each of these extents from `codec::encode` of the schema that was just
        // compared, and `read` passes a block on only if its checksum is the one taken then.
        spill.files.read(&file.file, extents, spill.pool(), |block| unsafe { decoder.add(block) })?;
    }
    decoder.finish()
}
