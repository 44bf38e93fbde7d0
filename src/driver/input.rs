//! One input stream of a join.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_schema::SchemaRef;
use parking_lot::Mutex;

use crate::{Error, Result, Side};

/// Shared along a chain of joins, so that it outlasts the join that it was given to.
type Hook = Arc<Mutex<dyn FnMut() -> Result<()> + Send>>;

/// A stream of batches. It is read and dropped on the thread that reads the join's output.
pub struct Input {
    schema: SchemaRef,
    /// Dropped at its end, so that it frees what it holds early.
    reader: Option<Box<dyn RecordBatchReader + Send>>,
    rows: Option<u64>,
    hooks: Vec<Hook>,
}

impl Input {
    /// A stream of unknown length.
    pub fn new(reader: impl RecordBatchReader + Send + 'static) -> Self {
        let schema = reader.schema();
        Self { schema, reader: Some(Box::new(reader)), rows: None, hooks: Vec::new() }
    }

    /// Batches that are already in memory.
    pub fn from_batches(schema: SchemaRef, batches: Vec<RecordBatch>) -> Self {
        let rows = batches.iter().map(|batch| batch.num_rows() as u64).sum();
        Self::new(RecordBatchIterator::new(batches.into_iter().map(Ok), schema)).with_rows(rows)
    }

    /// Says about how many rows will come. It only steers the choice of the build side.
    #[must_use]
    pub fn with_rows(mut self, rows: u64) -> Self {
        self.rows = Some(rows);
        self
    }

    /// Has the reading thread call `hook` between its steps of work, also after this input has
    /// ended, and once more when the workers have stopped. An error from it ends the join.
    #[must_use]
    pub fn with_hook(mut self, hook: impl FnMut() -> Result<()> + Send + 'static) -> Self {
        self.hooks.push(Arc::new(Mutex::new(hook)));
        self
    }

    /// The columns of every batch.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub(crate) fn rows(&self) -> Option<u64> {
        self.rows
    }

    pub(super) fn hooks(&self) -> Vec<Hook> {
        self.hooks.clone()
    }

    pub(super) fn with_hooks(self, hooks: Vec<Hook>) -> Self {
        Self { hooks, ..self }
    }

    pub(super) fn run_hooks(&mut self) -> Result<()> {
        self.hooks.iter().try_for_each(|hook| hook.lock()())
    }

    /// The next batch, and how long it took to come.
    pub(super) fn read(&mut self, side: Side) -> (Result<Option<RecordBatch>>, Duration) {
        let start = Instant::now();
        let next = self.reader.as_mut().and_then(Iterator::next);
        if next.is_none() {
            self.reader = None;
        }
        (next.transpose().map_err(|error| Error::from_input(side, error)), start.elapsed())
    }

    /// For when the workers have stopped. The join has its outcome by then, which no hook changes.
    pub(super) fn close(&mut self) {
        self.reader = None;
        self.hooks.drain(..).for_each(|hook| drop(crate::error::contain(&mut *hook.lock())));
    }
}

impl From<RecordBatch> for Input {
    fn from(batch: RecordBatch) -> Self {
        Self::from_batches(batch.schema(), vec![batch])
    }
}
