//! Rows that were put aside, on disk or in memory: how they get there, and how they are read again.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use super::SpillContext;
use super::codec::{self, Decoder, Part};
use super::files::{Extent, SpillFile, span};
use crate::array::batches::{BatchSize, byte_size, concat};
use crate::hashtable::BuildBatch;
use crate::memory::{Charge, PooledBuffer, Reservation, show_size};
use crate::{Error, ErrorKind, Result};

/// The rows of one block or batch. Clones share them.
#[derive(Clone)]
pub(crate) struct SpillBlock {
    pub rows: usize,
    /// About what the rows count_fitting in a batch.
    pub byte_size: usize,
    place: Place,
}

#[derive(Clone)]
enum Place {
    Memory(
        Box<RecordBatch>,
        #[expect(dead_code, reason = "it pays for the batch")] Arc<(Charge, Reservation)>,
    ),
    Disk(Arc<Target>, Extent),
}

struct Target {
    file: Arc<SpillFile>,
    schema: SchemaRef,
}

impl From<&BuildBatch> for SpillBlock {
    fn from(BuildBatch { batch, hold, .. }: &BuildBatch) -> Self {
        Self {
            rows: batch.num_rows(),
            byte_size: byte_size(batch),
            place: Place::Memory(Box::new(batch.clone()), hold.clone()),
        }
    }
}

/// Writes pieces, all to one file.
pub(crate) struct BlockWriter {
    spill: Arc<SpillContext>,
    target: Option<Arc<Target>>,
}

impl BlockWriter {
    pub fn new(spill: &Arc<SpillContext>) -> Self {
        Self { spill: spill.clone(), target: None }
    }

    /// Puts a batch aside: in memory if that leaves room for tables, else on disk.
    pub fn keep(&mut self, batch: &RecordBatch) -> Result<SpillBlock> {
        let (spill, byte_size) = (&self.spill, byte_size(batch));
        let has_room = spill.table_rows.is_none() && spill.budget.room() > spill.budget.limit() / 3;
        let mut reservation = spill.budget.reservation();
        if (has_room || !spill.store.is_allowed) && reservation.try_grow(byte_size) {
            let hold = Arc::new((spill.budget.charge(byte_size), reservation));
            return Ok(SpillBlock {
                rows: batch.num_rows(),
                byte_size,
                place: Place::Memory(Box::new(batch.clone()), hold),
            });
        }
        self.write(batch)
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<SpillBlock> {
        let rows: Vec<u32> = (0..batch.num_rows() as u32).collect();
        Ok(self.write_each(batch, &[&rows])?.remove(0))
    }

    /// A piece for each list of rows, in one write.
    pub(super) fn write_each(&mut self, batch: &RecordBatch, lists: &[&[u32]]) -> Result<Vec<SpillBlock>> {
        let (spill, mut bytes) = (&*self.spill, PooledBuffer::default());
        if lists.is_empty() {
            return Ok(Vec::new());
        }
        if !spill.store.is_allowed {
            return Err(does_not_fit(spill, spill.budget.limit() - spill.budget.room() + byte_size(batch)));
        }
        let blocks = codec::encode(batch, lists, &mut bytes, spill)?;
        self.write_blocks(batch.schema_ref(), bytes.bytes(), &blocks)
    }

    /// A piece for each of `blocks`, which lie end to end in `bytes`.
    pub(super) fn write_blocks(
        &mut self,
        schema: &SchemaRef,
        bytes: &[u8],
        blocks: &[Part],
    ) -> Result<Vec<SpillBlock>> {
        let store = &self.spill.store;
        let target = match self.target.take() {
            Some(target) if target.schema == *schema => target,
            Some(target) => Arc::new(Target { file: target.file.clone(), schema: schema.clone() }),
            None => Arc::new(Target { file: store.file()?, schema: schema.clone() }),
        };
        let target = self.target.insert(target);
        let extents = store.write(&target.file, bytes, blocks.iter().map(|block| block.len))?;
        let piece = |(&Part { rows, byte_size, .. }, extent)| SpillBlock {
            rows,
            byte_size,
            place: Place::Disk(target.clone(), extent),
        };
        Ok(blocks.iter().zip(extents).map(piece).collect())
    }
}

/// The error of a join that needs at least `needed` bytes and may not spill.
pub(super) fn does_not_fit(spill: &SpillContext, needed: usize) -> Error {
    let (limit, needed) = (show_size(spill.budget.limit()), show_size(needed));
    let limit = match spill.budget.has_host() {
        true => format!("what the host's memory pool grants (limit {limit})"),
        false => format!("its memory limit of {limit}"),
    };
    let message = format!(
        "the join needs at least {needed}, which does not fit in {limit}, and spilling is turned off"
    );
    Error::new(ErrorKind::Memory, message)
}

/// For each partition, its pieces in order.
#[derive(Default)]
pub(crate) struct PartitionBlocks(Vec<Vec<SpillBlock>>);

impl PartitionBlocks {
    pub fn of(&self, partition: usize) -> &[SpillBlock] {
        self.0.get(partition).map_or(&[], Vec::as_slice)
    }

    pub fn take(&mut self, partition: usize) -> SpilledPartition {
        self.0.get_mut(partition).map(std::mem::take).into_iter().flatten().collect()
    }

    fn list(&mut self, partition: usize) -> &mut Vec<SpillBlock> {
        self.0.resize_with(self.0.len().max(partition + 1), Vec::new);
        &mut self.0[partition]
    }

    pub(super) fn add(&mut self, partitions: impl IntoIterator<Item = usize>, pieces: Vec<SpillBlock>) {
        partitions.into_iter().zip(pieces).for_each(|(partition, piece)| self.list(partition).push(piece));
    }

    pub fn append(&mut self, later: Self) {
        for (partition, mut pieces) in later.0.into_iter().enumerate() {
            let list = self.list(partition);
            list.reserve_exact(pieces.len());
            list.append(&mut pieces);
        }
    }
}

/// Pieces of one schema, in order.
#[derive(Clone, Default)]
pub(crate) struct SpilledPartition {
    pieces: Arc<[SpillBlock]>,
    pub rows: usize,
    pub byte_size: usize,
}

impl FromIterator<SpillBlock> for SpilledPartition {
    fn from_iter<I: IntoIterator<Item = SpillBlock>>(pieces: I) -> Self {
        let pieces: Arc<[SpillBlock]> = pieces.into_iter().collect();
        let (rows, byte_size) = pieces
            .iter()
            .fold((0, 0), |(rows, byte_size), piece| (rows + piece.rows, byte_size + piece.byte_size));
        Self { pieces, rows, byte_size }
    }
}

impl SpilledPartition {
    /// Pieces in the order of their files, so that neighbours are read through one window.
    pub fn in_file_order<'a>(pieces: impl Iterator<Item = &'a SpillBlock>) -> Self {
        let mut pieces: Vec<SpillBlock> = pieces.cloned().collect();
        pieces.sort_by_key(|piece| match &piece.place {
            Place::Memory(..) => None,
            Place::Disk(target, extent) => Some((Arc::as_ptr(&target.file), extent.offset)),
        });
        pieces.into_iter().collect()
    }

    pub fn pieces(&self) -> &[SpillBlock] {
        &self.pieces
    }

    /// Reads the rows in batches of at most `size`, or of one piece.
    pub fn reader(&self, size: BatchSize) -> BlockReader {
        BlockReader { pieces: self.pieces.clone(), next: 0, size, ready: VecDeque::new() }
    }
}

pub(crate) struct BlockReader {
    pieces: Arc<[SpillBlock]>,
    next: usize,
    size: BatchSize,
    ready: VecDeque<RecordBatch>,
}

impl BlockReader {
    pub fn next(&mut self, spill: &SpillContext) -> Result<Option<RecordBatch>> {
        if self.ready.is_empty() && self.next < self.pieces.len() {
            let (group, is_first) = (self.group_at(self.next), self.next == 0);
            // The disk works on the next group while this one is joined.
            let later = self.group_at(self.next + group.len());
            for pieces in [group, later].into_iter().skip(usize::from(!is_first)) {
                windows(pieces).iter().for_each(|(target, blocks)| target.file.start_reading(blocks));
            }
            (self.ready, self.next) = (load(group, spill)?.into(), self.next + group.len());
        }
        Ok(self.ready.pop_front())
    }

    /// The pieces from `first` on that are loaded together.
    fn group_at(&self, first: usize) -> &[SpillBlock] {
        let (pieces, mut rows, mut byte_size) = (&self.pieces[first..], 0, 0);
        let group = pieces.iter().take_while(|piece| {
            let is_first = rows == 0;
            (rows, byte_size) = (rows + piece.rows, byte_size + piece.byte_size);
            let is_alike = std::mem::discriminant(&piece.place) == std::mem::discriminant(&pieces[0].place);
            is_alike && (is_first || (rows <= self.size.rows && byte_size <= self.size.bytes))
        });
        &pieces[..group.count()]
    }
}

/// The blocks of those pieces that are on disk, in stretches that lie end to end.
fn windows(pieces: &[SpillBlock]) -> Vec<(&Target, Vec<Extent>)> {
    let mut windows = Vec::<(&Target, Vec<Extent>)>::new();
    for piece in pieces {
        let Place::Disk(target, extent) = &piece.place else { continue };
        let follows = |(last, blocks): &&mut (&Target, Vec<Extent>)| {
            Arc::ptr_eq(&target.file, &last.file) && blocks.last().map(Extent::end) == Some(extent.offset)
        };
        match windows.last_mut().filter(follows) {
            Some((_, blocks)) => blocks.push(*extent),
            None => windows.push((target, vec![*extent])),
        }
    }
    windows
}

/// The pieces are all in memory, or all on disk.
fn load(pieces: &[SpillBlock], spill: &SpillContext) -> Result<Vec<RecordBatch>> {
    let windows = windows(pieces);
    let Some((first, _)) = windows.first() else {
        let held = pieces.iter().filter_map(|piece| match &piece.place {
            Place::Memory(batch, _) => Some(RecordBatch::clone(batch)),
            Place::Disk(..) => None,
        });
        return concat(&held.collect::<Vec<_>>());
    };
    let mut decoder = Decoder::new(&first.schema, pieces.iter().map(|piece| piece.rows).sum(), spill);
    for (target, blocks) in &windows {
        let _mapped = spill.budget.charge(span(blocks).1);
        spill.store.read(&target.file, blocks, &spill.buffer_pool, |block| decoder.add(block))?;
    }
    decoder.finish()
}
