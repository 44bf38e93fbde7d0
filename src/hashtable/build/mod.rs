//! Makes a table in rounds of small tasks, which any number of threads can run.
//!
//! [`survey`] learns what the rows look like and picks the layouts. Numbers of small range then go to
//! [`rank`]. All other keys go to [`scatter`], which partitions the rows, and to [`fill`], which makes
//! each partition's buckets, helped by [`skew`] and followed by [`collisions`].

mod collisions;
mod entries;
mod fill;
mod guess;
mod rank;
mod scatter;
mod skew;
mod survey;

use std::ops::Range;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use parking_lot::Mutex;

use super::{Census, HashTable, Index, Kept, MARK_BYTES, RowLayout, Rows, Store};
use crate::array::raw::PickedMut;
use crate::key::{Encoded, KeyLayout, KeyScratch, KeyTypes, Keys};
use crate::memory::{Block, Budget, KIB, Reservation};
use crate::simd::{Level, STAGE};
use crate::{Result, Side};

/// What a table is to be made of, and for.
#[derive(Clone)]
pub(crate) struct Request {
    pub side: Side,
    pub schema: SchemaRef,
    pub keys: Vec<usize>,
    pub types: KeyTypes,
    /// The columns that a match may fetch.
    pub fetched: Vec<usize>,
    /// Those of them that are worth a copy in each row.
    pub copied: Vec<usize>,
    /// Whether rows will be marked, which takes their ordinals.
    pub marks: bool,
    /// Whether anything but the presence of a key matters.
    pub needs_rows: bool,
    pub budget: Arc<Budget>,
    pub level: Level,
    pub threads: usize,
    pub partitions: Option<usize>,
    pub prefetch: usize,
    pub seed: u64,
    pub constant_hash: bool,
}

impl Request {
    /// The most memory that `rows` rows take in a table, with their batches, which weigh `weight`.
    pub fn cost(&self, rows: usize, weight: usize) -> usize {
        let in_place = |(key, &column): (usize, &usize)| {
            self.types.reads_in_place(key, self.schema.field(column).data_type())
        };
        let converted_keys = if self.keys.iter().enumerate().all(in_place) { 0 } else { weight + 16 * rows };
        weight + converted_keys + HashTable::overhead(rows, self.most_row_bytes(), self.marks)
    }

    fn most_row_bytes(&self) -> usize {
        let ordinals = self.marks || self.copied.len() < self.fetched.len();
        self.types.most_row_bytes() + RowLayout::most_bytes(&self.schema, &self.copied, ordinals)
    }
}

/// Tasks that do not depend on each other.
trait Round: Send + Sync {
    fn tasks(&self) -> usize;

    /// The most tasks that may run at once.
    fn width(&self) -> usize {
        usize::MAX
    }

    fn run(&self, task: usize) -> Result<()>;

    /// Called once, when all tasks have run.
    fn finish(self: Arc<Self>) -> Result<Next>;
}

enum Next {
    Round(Arc<dyn Round>),
    Table(Box<HashTable>),
}

fn sole<T>(round: Arc<T>) -> T {
    Arc::into_inner(round).expect("every task has let go of the round")
}

/// What the survey found, which all later rounds work from.
struct Surveyed {
    request: Request,
    kept: Vec<Kept>,
    /// One for each of `kept`.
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
    (rows / (4 * threads)).clamp(8 * STAGE, 96 * STAGE)
}

/// `rows` rows, `step` at a time.
fn steps(rows: usize, step: usize) -> impl Iterator<Item = Range<usize>> {
    (0..rows).step_by(step).map(move |first| first..rows.min(first + step))
}

impl Surveyed {
    fn groups(&self, least_rows: usize) -> Vec<Range<usize>> {
        let rows = rows_per_task(self.row_count, self.request.threads).max(least_rows);
        group(self.keys.iter().map(|keys| keys.rows), rows)
    }

    /// Room for every row and the padding row, if `is_needed`.
    fn rows(&self, is_needed: bool) -> Result<Rows> {
        let stride = if is_needed { self.layout.bytes } else { 0 };
        Ok(Rows { block: Block::zeroed(&self.request.budget, (self.row_count + 1) * stride)?, stride })
    }

    /// Rows are written a column at a time, so only as many at once as L1 holds.
    fn rows_per_step(&self) -> usize {
        (24 * KIB / self.layout.bytes.max(1)).next_multiple_of(64).clamp(64, STAGE)
    }

    /// Calls `visit` with the keys of each stage of some batches.
    fn for_each_stage(&self, batches: Range<usize>, visit: &mut dyn FnMut(&Encoded)) {
        let mut scratch = KeyScratch::default();
        for keys in &self.keys[batches] {
            for range in steps(keys.rows, STAGE) {
                visit(&self.key_layout.encode(self.request.level, keys, range, &mut scratch));
            }
        }
    }

    fn writer(&self, batch: usize) -> impl Fn(Range<usize>, &mut PickedMut) + '_ {
        let Kept { batch, first, .. } = &self.kept[batch];
        let writer = self.layout.writer(batch, *first, &self.request.fetched);
        move |range, rows| writer.write(range, rows)
    }

    fn into_table(mut self, index: Index, rows: Rows, store: Store, census: Census) -> Box<HashTable> {
        let index_bytes = index.bytes();
        let marks = if self.request.marks { MARK_BYTES * self.row_count } else { 0 };
        if self.key_layout.has_long_texts() {
            let converted = self.reservation.bytes().saturating_sub(HashTable::overhead(
                self.row_count,
                self.layout.bytes,
                self.request.marks,
            ));
            self.reservation.shrink_to(index_bytes + rows.block.len() + marks + converted);
        } else {
            self.keys.clear();
            self.reservation.shrink_to(index_bytes + rows.block.len() + marks);
        }
        Box::new(HashTable {
            schema: self.request.schema,
            types: self.request.types,
            key_layout: self.key_layout,
            layout: self.layout,
            store,
            census,
            kept: self.kept,
            row_count: self.row_count,
            index,
            rows,
            has_collisions: false,
            level: self.request.level,
            prefetch: self.request.prefetch,
            _keys: self.keys,
            reservation: self.reservation,
        })
    }
}

/// The answer to one call of [`TableBuilder::work`].
pub(crate) enum Progress {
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
    /// `reservation` should cover the [`Request::cost`] of `batches`.
    pub fn new(request: Request, batches: Vec<RecordBatch>, reservation: Reservation) -> Self {
        let round: Arc<dyn Round> = Arc::new(survey::Survey::new(request, batches, reservation));
        Self(Mutex::new(Schedule { round: Some(round), next_task: 0, running: 0 }))
    }

    /// Runs one task, if there is one. After an error the builder is of no further use.
    pub fn work(&self) -> Result<Progress> {
        let mut schedule = self.0.lock();
        let Some(round) = schedule.round.clone() else { return Ok(Progress::Blocked) };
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
            return Ok(Progress::Blocked);
        }
        drop(round);
        if schedule.running > 0 || schedule.next_task < tasks {
            return Ok(Progress::Working);
        }
        let round = schedule.round.take().expect("only the last task ends a round");
        drop(schedule);
        match round.finish()? {
            Next::Table(table) => Ok(Progress::Built(table)),
            Next::Round(round) => {
                *self.0.lock() = Schedule { round: Some(round), next_task: 0, running: 0 };
                Ok(Progress::Working)
            }
        }
    }
}
