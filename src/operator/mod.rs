//! The join as a state machine that owns no thread. A host drives it from its own.
#![allow(unused, missing_docs)]

use std::task::Waker;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;

use crate::{Options, Result, Side, Stats};

/// The answer to one call that did a bounded amount of work.
pub enum Step {
    /// Push a batch into this lane, or finish it.
    NeedsInput,
    /// The next rows of the result.
    Output(RecordBatch),
    /// Work was done and more remains: call again.
    Working,
    /// Nothing can be done until other threads get further. The waker is woken then.
    Blocked,
    /// Nothing more will come from this call.
    Finished,
}

/// Cancels, reclaims and reports, from any thread. It keeps no table or thread alive.
#[derive(Clone)]
pub struct Control;
impl Control {
    /// Ends the join with `ErrorKind::Cancelled`.
    pub fn cancel(&self) {
        todo!()
    }
    /// Spills on the calling thread until about `bytes` are free. Returns the bytes freed so far.
    pub fn reclaim(&self, bytes: usize) -> Result<usize> {
        todo!()
    }
    pub fn stats(&self) -> Stats {
        todo!()
    }
}

/// A table in the making. Clones are handles to the same one.
#[derive(Clone)]
pub struct Build;
impl Build {
    /// For one join, whose build side is `options.build` (default right). Stores only what that join needs.
    pub fn new(left: &SchemaRef, right: &SchemaRef, options: &Options) -> Result<Self> {
        todo!()
    }
    /// For a right side that any number of joins will probe. Takes keys (`on` or `right_on`), `nulls_equal` and resources.
    pub fn reusable(right: &SchemaRef, options: &Options) -> Result<Self> {
        todo!()
    }
    pub fn side(&self) -> Side {
        todo!()
    }
    /// The join's output schema; `None` for a reusable table.
    pub fn output_schema(&self) -> Option<SchemaRef> {
        todo!()
    }
    pub fn control(&self) -> Control {
        todo!()
    }
    /// Adds rows, from any number of threads at once. They are numbered in order of arrival.
    pub fn push(&self, batch: RecordBatch) -> Result<()> {
        todo!()
    }
    /// As `push`, with the host's own number for the first row (for `ordered` and `row_numbers`).
    pub fn push_at(&self, batch: RecordBatch, first_row: u64) -> Result<()> {
        todo!()
    }
    /// Says that every push has returned.
    pub fn seal(&self) -> Result<()> {
        todo!()
    }
    /// Runs one pending task, from any number of threads: `Working`, `Blocked` (also before `seal`) or `Finished`.
    pub fn work(&self, waker: &Waker) -> Result<Step> {
        todo!()
    }
    /// The table, once `work` has said `Finished`.
    pub fn table(&self) -> Result<Table> {
        todo!()
    }
}

/// A sealed table. Clones share it.
#[derive(Clone)]
pub struct Table;
impl Table {
    pub fn control(&self) -> Control {
        todo!()
    }
    /// Starts the one join that `Build::new` planned. That join frees the table as early as it can.
    pub fn probe(&self, lanes: Lanes) -> Result<Probe> {
        todo!()
    }
    /// Starts a whole join against a reusable table. Keys default to the table's names.
    pub fn probe_with(&self, left: &SchemaRef, options: &Options, lanes: Lanes) -> Result<Probe> {
        todo!()
    }
}

/// How many lanes will feed a probe, and by which of them a row may leave.
#[derive(Clone, Copy, Debug)]
pub enum Lanes {
    /// A probe row leaves by the lane that it came in, also after a spill. `ordered` holds for each lane.
    Separate(usize),
    /// Spilled rows leave by any lane, so each spilled partition is restored only once.
    Pooled(usize),
}

/// One pass over a table. Clones are handles to the same one.
#[derive(Clone)]
pub struct Probe;
impl Probe {
    pub fn schema(&self) -> SchemaRef {
        todo!()
    }
    pub fn control(&self) -> Control {
        todo!()
    }
    /// The next of the declared lanes. The last one to end also returns the rows that wait for the end of the probe.
    pub fn lane(&self) -> Result<Lane> {
        todo!()
    }
    /// An optional lane without input, which shares the work that follows the last lane's end. `Blocked` until then.
    pub fn helper(&self) -> Lane {
        todo!()
    }
}

/// One input and output of a probe. It is `Send`, and used by one thread at a time.
pub struct Lane;
impl Lane {
    /// Gives the lane a batch, when it is new or has said `NeedsInput`.
    pub fn push(&mut self, batch: RecordBatch) -> Result<()> {
        todo!()
    }
    pub fn push_at(&mut self, batch: RecordBatch, first_row: u64) -> Result<()> {
        todo!()
    }
    /// Says that no more input will come. Pull until `Finished`.
    pub fn finish(&mut self) {
        todo!()
    }
    /// A declared lane never says `Blocked`.
    pub fn pull(&mut self, waker: &Waker) -> Result<Step> {
        todo!()
    }
}
