//! Runs the operator on Keyweld's own workers: streams in, a stream out.
#![allow(unused, missing_docs)]

mod input;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{ArrowError, SchemaRef};

pub use input::Input;

use crate::operator::Control;
use crate::{Options, Result, Stats};

/// Checks the options and returns the lazy result. No row is read until it is.
pub fn join(left: impl Into<Input>, right: impl Into<Input>, options: &Options) -> Result<Joined> {
    todo!()
}

/// Reads `right` and builds a table that many joins can probe.
pub fn build(right: impl Into<Input>, options: &Options) -> Result<BuiltTable> {
    todo!()
}

/// A lazy stream of output batches. It is `Send`. Dropping it stops the join.
pub struct Joined;
impl Joined {
    pub fn stats(&self) -> Stats {
        todo!()
    }
    pub fn control(&self) -> Control {
        todo!()
    }
    /// `next`, with Keyweld's own error type.
    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        todo!()
    }
}
impl Iterator for Joined {
    type Item = Result<RecordBatch, ArrowError>;
    fn next(&mut self) -> Option<Self::Item> {
        todo!()
    }
}
impl RecordBatchReader for Joined {
    fn schema(&self) -> SchemaRef {
        todo!()
    }
}
impl From<Joined> for Input {
    fn from(joined: Joined) -> Self {
        todo!()
    }
}

/// A reusable table. Clones share it, and any threads may probe it at once.
#[derive(Clone)]
pub struct BuiltTable;
impl BuiltTable {
    /// A whole join. Keys, `nulls_equal` and resources that `options` leaves out are the table's.
    pub fn probe(&self, left: impl Into<Input>, options: &Options) -> Result<Joined> {
        todo!()
    }
    pub fn stats(&self) -> Stats {
        todo!()
    }
}

/// Keeps the last table for as long as its comparison values stay the same. It is `Sync`.
pub struct TableCache;
impl TableCache {
    pub fn new(options: Options) -> Self {
        todo!()
    }
    /// The last table if `values` (named, as text) are the last ones; else a new one from `right()`.
    pub fn get(
        &self,
        values: &[(String, String)],
        right: impl FnOnce() -> Result<Input>,
    ) -> Result<BuiltTable> {
        todo!()
    }
}
