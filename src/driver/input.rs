//! One input stream of a join.

use std::time::{Duration, Instant};

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_schema::SchemaRef;

use crate::{Error, Result, Side};

type Hook = Box<dyn FnMut() -> Result<()> + Send>;

/// A stream of batches. It is read and dropped on the thread that reads the join's output.
pub struct Input {
    schema: SchemaRef,
    /// Dropped at its end, so that it frees what it holds early.
    reader: Option<Box<dyn RecordBatchReader + Send>>,
    rows: Option<u64>,
    hooks: Vec<Hook>,
    waited: Duration,
}

impl Input {
    /// A stream of unknown length.
    pub fn new(reader: impl RecordBatchReader + Send + 'static) -> Self {
        let schema = reader.schema();
        Self { schema, reader: Some(Box::new(reader)), rows: None, hooks: Vec::new(), waited: Duration::ZERO }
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
        self.hooks.push(Box::new(hook));
        self
    }

    /// The columns of every batch.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub(crate) fn rows(&self) -> Option<u64> {
        self.rows
    }

    pub(super) fn waited(&self) -> Duration {
        self.waited
    }

    pub(super) fn run_hooks(&mut self) -> Result<()> {
        self.hooks.iter_mut().try_for_each(|hook| hook())
    }

    pub(super) fn read(&mut self, side: Side) -> Result<Option<RecordBatch>> {
        let start = Instant::now();
        let next = self.reader.as_mut().and_then(Iterator::next);
        if next.is_none() {
            self.close();
        }
        self.waited += start.elapsed();
        next.transpose().map_err(|error| Error::from_input(side, error))
    }

    pub(super) fn close(&mut self) {
        self.reader = None;
    }
}

impl From<RecordBatch> for Input {
    fn from(batch: RecordBatch) -> Self {
        Self::from_batches(batch.schema(), vec![batch])
    }
}
