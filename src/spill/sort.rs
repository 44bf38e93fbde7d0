//! Puts joined rows back in order: they are written as sorted runs, and the runs are merged.
//!
//! The order is that of the rows' last one or two columns, which hold row numbers. NULL comes last.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{Array, ArrayRef, RecordBatch};

use super::{BlockReader, BlockWriter, SpillBlock, SpillContext, SpilledPartition};
use crate::array::batches::{BatchSize, Coalescer, Morsel, rebuild, split_on_overflow};
use crate::{Result, array};

/// A merge holds a block of each run, so blocks are this much smaller than morsels.
const BLOCKS_PER_MORSEL: usize = 16;
/// Enough for one run from each of 64 partitions and from many lanes.
const FAN_IN: usize = 96;

fn block_size(spill: &SpillContext) -> BatchSize {
    BatchSize { rows: spill.morsel.rows, bytes: spill.morsel.bytes.div_ceil(BLOCKS_PER_MORSEL) }
}

fn sort_keys(batch: &RecordBatch, key_columns: usize) -> Vec<u128> {
    let mut keys = vec![0; batch.num_rows()];
    for array in &batch.columns()[batch.num_columns() - key_columns..] {
        let numbers = array.as_primitive::<UInt64Type>();
        keys.iter_mut()
            .zip(numbers.values())
            .for_each(|(key, &number)| *key = *key << 64 | u128::from(number));
        for row in numbers.nulls().map(|nulls| !nulls.inner()).iter().flat_map(|absent| absent.set_indices())
        {
            keys[row] |= u128::from(u64::MAX);
        }
    }
    keys
}

/// The rows that `order` names by key, batch and row, in that order.
fn arrange(batches: &[&RecordBatch], order: &[(u128, u32, u32)]) -> Result<Vec<RecordBatch>> {
    let picks: Vec<(usize, usize)> =
        order.iter().map(|&(_, batch, row)| (batch as usize, row as usize)).collect();
    let mut out = Vec::new();
    split_on_overflow(0..picks.len(), &mut out, &mut |range| {
        rebuild(batches[0], range.len(), |index| {
            let arrays: Vec<ArrayRef> = batches.iter().map(|batch| batch.column(index).clone()).collect();
            Ok(array::interleave(&arrays, &picks[range.clone()])?)
        })
    })?;
    Ok(out)
}

/// Writes runs. One goes on for as long as the batches come in order.
pub(crate) struct RunWriter {
    spill: Arc<SpillContext>,
    key_columns: usize,
    writer: BlockWriter,
    coalescer: Coalescer,
    rows: u64,
    last_key: u128,
    run: Vec<SpillBlock>,
    runs: Vec<SpilledPartition>,
}

impl RunWriter {
    pub fn new(spill: &Arc<SpillContext>, key_columns: usize) -> Self {
        let (writer, coalescer) = (BlockWriter::new(spill), Coalescer::default());
        Self {
            spill: spill.clone(),
            key_columns,
            writer,
            coalescer,
            rows: 0,
            last_key: 0,
            run: Vec::new(),
            runs: Vec::new(),
        }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let (first_row, mut ready) = (self.rows, Vec::new());
        self.rows += batch.num_rows() as u64;
        let enough = BatchSize { bytes: self.spill.morsel.bytes / 4, ..self.spill.morsel };
        self.coalescer.feed(Morsel { batch, first_row }, enough, &mut ready)?;
        ready.iter().try_for_each(|morsel| self.write(&morsel.batch))
    }

    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        let keys = sort_keys(batch, self.key_columns);
        let (Some(&least), Some(&greatest)) = (keys.iter().min(), keys.iter().max()) else { return Ok(()) };
        let sorted = if keys.is_sorted() {
            vec![batch.clone()]
        } else {
            let mut order: Vec<_> = keys.into_iter().zip(0..).map(|(key, row)| (key, 0, row)).collect();
            order.sort_by_key(|entry| entry.0);
            arrange(&[batch], &order)?
        };
        if least < std::mem::replace(&mut self.last_key, greatest) {
            self.end_run();
        }
        for batch in sorted {
            let mut rest = Morsel { batch, first_row: 0 };
            while let Some(block) = rest.cut(block_size(&self.spill)) {
                self.run.push(self.writer.keep(&block.batch)?);
            }
        }
        Ok(())
    }

    fn end_run(&mut self) {
        if !self.run.is_empty() {
            self.runs.push(self.run.drain(..).collect());
        }
    }

    /// All runs that were written since the last call.
    pub fn take_runs(&mut self) -> Result<Vec<SpilledPartition>> {
        let mut rest = Vec::new();
        self.coalescer.flush(&mut rest)?;
        rest.iter().try_for_each(|morsel| self.write(&morsel.batch))?;
        self.end_run();
        Ok(std::mem::take(&mut self.runs))
    }
}

/// The rows of one run that are in memory.
struct Head {
    reader: BlockReader,
    batch: RecordBatch,
    keys: Vec<u128>,
    next: usize,
}

pub(crate) struct Merge {
    spill: Arc<SpillContext>,
    key_columns: usize,
    waiting: VecDeque<SpilledPartition>,
    /// The most runs in one pass.
    fan_in: usize,
    heads: Vec<Head>,
    /// Takes the merged rows while there are more runs than one pass can merge.
    longer_run: RunWriter,
}

impl Merge {
    /// It may use `room` bytes beyond the working memory.
    pub fn new(
        spill: &Arc<SpillContext>,
        key_columns: usize,
        runs: Vec<SpilledPartition>,
        room: usize,
    ) -> Self {
        // A block holds at least one row, however large. Blocks are held, merged into a copy, and handed on.
        let max_row_bytes =
            runs.iter().flat_map(SpilledPartition::pieces).map(|piece| piece.byte_size).max().unwrap_or(0);
        let for_blocks = (room / 3).max(FAN_IN * block_size(spill).bytes);
        Self {
            spill: spill.clone(),
            key_columns,
            waiting: runs.into(),
            fan_in: (for_blocks / max_row_bytes.max(1)).clamp(2, FAN_IN),
            heads: Vec::new(),
            longer_run: RunWriter::new(spill, key_columns),
        }
    }

    fn head(&self, mut reader: BlockReader) -> Result<Option<Head>> {
        let batch = reader.next(&self.spill)?;
        Ok(batch.map(|batch| Head { keys: sort_keys(&batch, self.key_columns), reader, batch, next: 0 }))
    }

    /// Merges about a block's worth of rows. Says whether all have come out.
    pub fn step(&mut self, out: &mut Vec<RecordBatch>) -> Result<bool> {
        if self.heads.is_empty() {
            self.waiting.extend(self.longer_run.take_runs()?);
            // A pass before the last merges only as many runs as it must.
            let (runs, fan_in) = (self.waiting.len(), self.fan_in);
            let count = if runs <= fan_in { runs } else { (runs - fan_in + 1).min(fan_in) };
            for run in self.waiting.drain(..count).collect::<Vec<_>>() {
                self.heads.extend(self.head(run.reader(block_size(&self.spill)))?);
            }
        }
        // No row that is still to be loaded comes before the end of any head.
        let Some(bound) = self.heads.iter().filter_map(|head| head.keys.last().copied()).min() else {
            return Ok(true);
        };
        let mut order = Vec::new();
        for (head, index) in self.heads.iter_mut().zip(0..) {
            let end = head.next + head.keys[head.next..].partition_point(|&key| key <= bound);
            order.extend(
                (std::mem::replace(&mut head.next, end)..end).map(|row| (head.keys[row], index, row as u32)),
            );
        }
        // The standard stable sort finds the sorted stretches and merges them.
        order.sort_by_key(|entry| entry.0);
        let merged = arrange(&self.heads.iter().map(|head| &head.batch).collect::<Vec<_>>(), &order)?;
        for head in std::mem::take(&mut self.heads) {
            self.heads.extend(if head.next < head.keys.len() { Some(head) } else { self.head(head.reader)? });
        }
        if self.waiting.is_empty() {
            out.extend(merged);
        } else {
            merged.into_iter().try_for_each(|batch| self.longer_run.push(batch))?;
        }
        Ok(false)
    }
}
