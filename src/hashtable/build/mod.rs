//! Makes a table in rounds of small tasks, which any number of threads can run.
//!
//! [`statistics`] learns what the rows look like and picks the layouts. Numbers of small range then go to
//! [`rank`]. All other keys go to [`scatter`], which partitions the rows, and to [`fill`], which makes
//! each partition's buckets, helped by [`skew`] and followed by [`collisions`].

mod collisions;
mod entries;
mod estimate;
mod fill;
mod rank;
mod scatter;
mod skew;
mod statistics;

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use parking_lot::Mutex;

use super::{
    BuildBatch, HashTable, Index, MARK_BYTES, RowBlock, RowLayout, TableConfig, TableKind, TableStatistics,
};
use crate::Result;
use crate::array::RowSelectionMut;
use crate::key::{EncodedKeys, KeyLayout, KeyScratch, Keys};
use crate::memory::{Block, KIB, Reservation};
use crate::simd::VECTOR_SIZE;

/// Tasks that do not depend on each other.
trait Round: Send + Sync {
    fn tasks(&self) -> usize;

    /// The most tasks that may run at once.
    fn width(&self) -> usize {
        usize::MAX
    }

    fn run(&self, task: usize) -> Result<()>;

    /// Called once, when all tasks have run.
    fn finish(self: Arc<Self>) -> Result<AfterRound>;
}

enum AfterRound {
    Round(Arc<dyn Round>),
    Table(Box<HashTable>),
}

fn into_inner<T>(round: Arc<T>) -> T {
    Arc::into_inner(round).expect("every task has let go of the round")
}

/// The batches, their keys and the layouts that the statistics chose. All later rounds work from it.
struct BuildInput {
    config: TableConfig,
    batches: Vec<BuildBatch>,
    /// One for each of `batches`.
    keys: Vec<Keys>,
    row_count: usize,
    key_layout: KeyLayout,
    layout: RowLayout,
    reservation: Reservation,
}

/// Consecutive batches of about `rows` rows in all, for each task.
fn group(batches: impl Iterator<Item = usize>, rows: usize) -> Vec<Range<usize>> {
    let (mut groups, mut in_last) = (Vec::<Range<usize>>::new(), usize::MAX);
    for (at, batch_rows) in batches.enumerate() {
        if in_last >= rows {
            groups.push(at..at);
            in_last = 0;
        }
        in_last += batch_rows;
        groups.last_mut().expect("one was just pushed").end += 1;
    }
    groups
}

/// Enough rows to hide a task's overhead, and few enough to keep all threads busy.
fn rows_per_task(rows: usize, threads: usize) -> usize {
    (rows / (4 * threads)).clamp(8 * VECTOR_SIZE, 96 * VECTOR_SIZE)
}

/// `rows` rows, `step` at a time.
fn steps(rows: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..rows).step_by(step).map(move |first| first..rows.min(first + step))
}

impl BuildInput {
    fn groups(&self, min_rows: usize) -> Vec<Range<usize>> {
        let rows = rows_per_task(self.row_count, self.config.threads).max(min_rows);
        group(self.keys.iter().map(|keys| keys.rows), rows)
    }

    /// Room for every row and the padding row, if `is_needed`.
    fn rows(&self, is_needed: bool) -> Result<RowBlock> {
        let stride = if is_needed { self.layout.bytes } else { 0 };
        Ok(RowBlock { block: Block::zeroed(&self.config.budget, (self.row_count + 1) * stride)?, stride })
    }

    /// Rows are written a column at a time, so only as many at once as L1 holds.
    fn rows_per_step(&self) -> usize {
        (24 * KIB / self.layout.bytes.max(1)).next_multiple_of(64).clamp(64, VECTOR_SIZE)
    }

    /// Calls `visit` with the keys of each vector of some batches.
    fn for_each_vector(&self, batches: Range<usize>, visit: &mut dyn FnMut(&EncodedKeys)) {
        let mut scratch = KeyScratch::default();
        for keys in &self.keys[batches] {
            for range in steps(keys.rows, VECTOR_SIZE) {
                visit(&self.key_layout.encode(self.config.level, keys, range, &mut scratch));
            }
        }
    }

    fn writer(&self, index: usize) -> impl Fn(Range<usize>, &mut RowSelectionMut) + '_ {
        let BuildBatch { batch, first, .. } = &self.batches[index];
        let writer = self.layout.writer(batch, index, *first, &self.config.fetched);
        move |range, rows| writer.write(range, rows)
    }

    fn into_table(
        mut self,
        index: Index,
        rows: RowBlock,
        kind: TableKind,
        statistics: TableStatistics,
    ) -> Box<HashTable> {
        let index_bytes = index.bytes();
        let marks = if self.config.marks { MARK_BYTES * self.row_count } else { 0 };
        if self.key_layout.has_long_texts() {
            let converted = self.reservation.bytes().saturating_sub(HashTable::overhead(
                self.row_count,
                self.layout.bytes,
                self.config.marks,
            ));
            // Rows point at the keys that were converted, so those stay.
            self.reservation.shrink_to(index_bytes + rows.block.len() + marks + converted);
        } else {
            self.keys.clear();
            self.reservation.shrink_to(index_bytes + rows.block.len() + marks);
        }
        debug_assert!(
            statistics.distinct <= statistics.keyed_rows && statistics.keyed_rows <= self.row_count
        );
        debug_assert!(
            rows.block.len() == (self.row_count + 1) * rows.stride,
            "a padding row follows the rows"
        );
        debug_assert!(kind != TableKind::Inline || self.layout.bytes <= super::bucket::MAX_VALUE_BYTES);
        debug_assert!(kind == TableKind::Runs || kind == TableKind::Set || statistics.longest_run <= 1);
        let has_ordinals = self.layout.ordinal.is_some();
        Box::new(HashTable {
            batch_at: if has_ordinals { super::batch_index(&self.batches) } else { Vec::new() },
            schema: self.config.schema,
            types: self.config.types,
            key_layout: self.key_layout,
            layout: self.layout,
            kind,
            statistics,
            batches: self.batches,
            row_count: self.row_count,
            index,
            rows,
            has_collisions: false,
            level: self.config.level,
            prefetch: self.config.prefetch,
            _keys: self.keys,
            reservation: self.reservation,
        })
    }
}

/// The answer to one call of [`TableBuilder::work`].
pub(crate) enum BuildProgress {
    Working,
    /// Other threads have the remaining tasks, or have finished the table.
    Blocked,
    /// Given to one caller only.
    Built(Box<HashTable>),
}

pub(crate) struct TableBuilder(Mutex<Schedule>);

struct Schedule {
    /// `None` between rounds and after the last.
    round: Option<Arc<dyn Round>>,
    next_task: usize,
    running: usize,
}

impl TableBuilder {
    /// `reservation` should cover the [`TableConfig::cost`] of `batches`.
    pub fn new(config: TableConfig, batches: Vec<RecordBatch>, reservation: Reservation) -> Self {
        let round: Arc<dyn Round> =
            Arc::new(statistics::CollectStatistics::new(config, batches, reservation));
        Self(Mutex::new(Schedule { round: Some(round), next_task: 0, running: 0 }))
    }

    /// Runs all tasks on the calling thread.
    pub fn finish(self) -> Result<Box<HashTable>> {
        loop {
            if let BuildProgress::Built(table) = self.work()? {
                return Ok(table);
            }
        }
    }

    /// Runs one task, if there is one. After an error the builder is of no further use.
    pub fn work(&self) -> Result<BuildProgress> {
        let mut schedule = self.0.lock();
        let Some(round) = schedule.round.clone() else { return Ok(BuildProgress::Blocked) };
        let (task, tasks) = (schedule.next_task, round.tasks());
        if task < tasks && schedule.running < round.width() {
            schedule.next_task += 1;
            schedule.running += 1;
            drop(schedule);
            round.run(task)?;
            schedule = self.0.lock();
            schedule.running -= 1;
        } else if schedule.running > 0 {
            drop(round);
            return Ok(BuildProgress::Blocked);
        }
        drop(round);
        if schedule.running > 0 || schedule.next_task < tasks {
            return Ok(BuildProgress::Working);
        }
        let round = schedule.round.take().expect("only the last task ends a round");
        drop(schedule);
        match round.finish()? {
            AfterRound::Table(table) => Ok(BuildProgress::Built(table)),
            AfterRound::Round(round) => {
                *self.0.lock() = Schedule { round: Some(round), next_task: 0, running: 0 };
                Ok(BuildProgress::Working)
            }
        }
    }
}
