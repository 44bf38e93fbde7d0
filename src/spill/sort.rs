//! Puts joined rows back in order: they are written as sorted runs, and the runs are merged.
//!
//! The order is that of the rows' last one or two columns, which hold row numbers. NULL comes last.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{Array, RecordBatch};

use super::block::{BlockWriter, SpillBlock};
use super::context::SpillContext;
use super::job::{Job, JobContext, JobStep};
use super::partition::{BlockReader, SpilledPartition};
use crate::Result;
use crate::array::batches::{BatchSize, Coalescer, Morsel, byte_size, overhead, rebuild, split_on_overflow};
use crate::array::{Accuracy, Picks};
use crate::memory::BufferPool;

/// A merge holds a block of each run, so blocks are this much smaller than morsels.
const BLOCKS_PER_MORSEL: usize = 16;
/// Enough for one run from each of 64 partitions and from many lanes.
const FAN_IN: usize = 96;

fn block_size(spill: &SpillContext) -> BatchSize {
    BatchSize { rows: spill.morsel().rows, bytes: spill.morsel().bytes.div_ceil(BLOCKS_PER_MORSEL) }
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
fn arrange(
    batches: &[&RecordBatch],
    order: &[(u128, u32, u32)],
    pool: &Arc<BufferPool>,
) -> Result<Vec<RecordBatch>> {
    let mut out = Vec::new();
    split_on_overflow(0..order.len(), &mut out, &mut |range| {
        let picks = order[range.clone()].iter().map(|&(_, batch, row)| Some((batch as usize, row as usize)));
        let picks = Picks::new(picks, batches.len());
        rebuild(batches[0], range.len(), |index| {
            picks.gather(batches[0].column(index).data_type(), |at| batches[at].column(index), pool)
        })
    })?;
    Ok(out)
}

pub(crate) struct SortedRun {
    rows: SpilledPartition,
    /// What its largest block takes once it is read.
    max_block_bytes: usize,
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
    max_block_bytes: usize,
    runs: Vec<SortedRun>,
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
            max_block_bytes: 0,
            runs: Vec::new(),
        }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        let (first_row, mut ready) = (self.rows, Vec::new());
        self.rows += batch.num_rows() as u64;
        let enough = BatchSize { bytes: self.spill.morsel().bytes / 4, ..self.spill.morsel() };
        self.coalescer.feed(Morsel { batch, first_row }, enough, self.spill.pool(), &mut ready)?;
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
            arrange(&[batch], &order, self.spill.pool())?
        };
        if least < std::mem::replace(&mut self.last_key, greatest) {
            self.end_run();
        }
        // With thousands of columns, a block of the usual size would be little but overhead.
        let usual = block_size(&self.spill);
        let size =
            BatchSize { bytes: usual.bytes.max(overhead(batch).min(self.spill.morsel().bytes)), ..usual };
        for batch in sorted {
            let mut rest = Morsel { batch, first_row: 0 };
            while let Some(block) = rest.cut(size, Accuracy::Exact) {
                self.max_block_bytes =
                    self.max_block_bytes.max(byte_size(&block.batch) + overhead(&block.batch));
                self.writer.keep(&block.batch, &mut self.run)?;
            }
        }
        Ok(())
    }

    fn end_run(&mut self) {
        if !self.run.is_empty() {
            let max_block_bytes = std::mem::take(&mut self.max_block_bytes);
            self.runs.push(SortedRun { rows: self.run.drain(..).collect(), max_block_bytes });
        }
    }

    /// All runs that were written since the last call.
    pub fn take_runs(&mut self) -> Result<Vec<SortedRun>> {
        let mut rest = Vec::new();
        self.coalescer.flush(self.spill.pool(), &mut rest)?;
        rest.iter().try_for_each(|morsel| self.write(&morsel.batch))?;
        self.end_run();
        Ok(std::mem::take(&mut self.runs))
    }
}

/// The block of one run that is being merged.
struct RunCursor {
    reader: BlockReader,
    batch: RecordBatch,
    keys: Vec<u128>,
    next: usize,
}

pub(crate) struct Merge {
    spill: Arc<SpillContext>,
    key_columns: usize,
    waiting: VecDeque<SortedRun>,
    /// The most runs in one pass.
    fan_in: usize,
    cursors: Vec<RunCursor>,
    /// Takes the merged rows while there are more runs than one pass can merge.
    longer_run: RunWriter,
}

impl Merge {
    /// It may use `room` bytes beyond the working memory.
    pub fn new(spill: &Arc<SpillContext>, key_columns: usize, runs: Vec<SortedRun>, room: usize) -> Self {
        // A block holds at least one row, however large. Blocks are held, merged into a copy, and handed on.
        let max_block_bytes = runs.iter().map(|run| run.max_block_bytes).max().unwrap_or(0);
        let for_blocks = (room / 3).max(FAN_IN * block_size(spill).bytes);
        Self {
            spill: spill.clone(),
            key_columns,
            waiting: runs.into(),
            fan_in: (for_blocks / max_block_bytes.max(1)).clamp(2, FAN_IN),
            cursors: Vec::new(),
            longer_run: RunWriter::new(spill, key_columns),
        }
    }

    fn cursor(&self, mut reader: BlockReader) -> Result<Option<RunCursor>> {
        let batch = reader.next(&self.spill)?;
        Ok(batch.map(|batch| RunCursor { keys: sort_keys(&batch, self.key_columns), reader, batch, next: 0 }))
    }

    /// Merges about a block's worth of rows. Says whether all have come out.
    fn merge_some(&mut self, out: &mut Vec<RecordBatch>) -> Result<bool> {
        if self.cursors.is_empty() {
            // A writer for each pass has a file for each, so that those of earlier passes can go.
            let mut written =
                std::mem::replace(&mut self.longer_run, RunWriter::new(&self.spill, self.key_columns));
            self.waiting.extend(written.take_runs()?);
            // A pass before the last merges only as many runs as it must.
            let (runs, fan_in) = (self.waiting.len(), self.fan_in);
            let count = if runs <= fan_in { runs } else { (runs - fan_in + 1).min(fan_in) };
            for run in self.waiting.drain(..count).collect::<Vec<_>>() {
                self.cursors.extend(self.cursor(run.rows.reader(block_size(&self.spill)))?);
            }
        }
        // No row that is still on disk comes before the earliest end of the cursors' blocks.
        let Some(bound) = self.cursors.iter().filter_map(|cursor| cursor.keys.last().copied()).min() else {
            return Ok(true);
        };
        let mut order = Vec::new();
        for (cursor, index) in self.cursors.iter_mut().zip(0..) {
            let end = cursor.next + cursor.keys[cursor.next..].partition_point(|&key| key <= bound);
            order.extend(
                (std::mem::replace(&mut cursor.next, end)..end)
                    .map(|row| (cursor.keys[row], index, row as u32)),
            );
        }
        // The standard stable sort finds the sorted stretches and merges them.
        order.sort_by_key(|entry| entry.0);
        let merged = arrange(
            &self.cursors.iter().map(|cursor| &cursor.batch).collect::<Vec<_>>(),
            &order,
            self.spill.pool(),
        )?;
        for cursor in std::mem::take(&mut self.cursors) {
            self.cursors.extend(if cursor.next < cursor.keys.len() {
                Some(cursor)
            } else {
                self.cursor(cursor.reader)?
            });
        }
        if self.waiting.is_empty() {
            out.extend(merged);
        } else {
            merged.into_iter().try_for_each(|batch| self.longer_run.push(batch))?;
        }
        Ok(false)
    }
}

impl Job for Merge {
    fn step(&mut self, context: &mut JobContext) -> Result<JobStep> {
        self.merge_some(&mut context.output.sorted).map(JobStep::done_if)
    }
}
