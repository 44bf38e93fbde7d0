//! One input stream of a join.

use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::{RecordBatch, RecordBatchIterator, RecordBatchReader};
use arrow_schema::{ArrowError, SchemaRef};
use parking_lot::Mutex;

use super::Lineage;
use super::chain::Upstream;
use crate::{Error, ErrorKind, Result, Side};

/// Shared along a chain of joins, so that it outlasts the join that it was given to.
type Hook = Arc<Mutex<dyn FnMut() -> Result<()> + Send>>;

type Batches = Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>> + Send>;

/// A stream of batches. It is read and dropped on the thread that reads the join's output.
pub struct Input {
    schema: SchemaRef,
    /// Dropped at its end, so that it frees what it holds early.
    reader: Option<Box<dyn RecordBatchReader + Send>>,
    rows: Option<u64>,
    hooks: Vec<Hook>,
    /// The hooks of the joins that feed it. Only the last join of a chain holds these.
    inherited_hooks: Vec<Hook>,
    /// The joins that `reader` takes its batches from.
    upstreams: Vec<Upstream>,
    name: Option<String>,
    /// `None` for a caller's own stream.
    source: Option<Arc<Lineage>>,
}

impl Input {
    /// A stream of unknown length.
    pub fn new(reader: impl RecordBatchReader + Send + 'static) -> Self {
        let schema = reader.schema();
        Self {
            schema,
            reader: Some(Box::new(reader)),
            rows: None,
            hooks: Vec::new(),
            inherited_hooks: Vec::new(),
            upstreams: Vec::new(),
            name: None,
            source: None,
        }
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

    /// Names the input in plans.
    #[must_use]
    pub fn with_name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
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

    pub(crate) fn or_named(self, name: &str) -> Self {
        Self { name: self.name.or_else(|| Some(name.into())), ..self }
    }

    pub(crate) fn with_lineage(self, source: Arc<Lineage>) -> Self {
        Self { source: Some(source), ..self }
    }

    pub(super) fn lineage(&self) -> Arc<Lineage> {
        self.source
            .clone()
            .unwrap_or_else(|| Arc::new(Lineage::Scan { name: self.name.clone(), rows: self.rows }))
    }

    /// The output of a join whose inputs had `hooks`.
    pub(super) fn of_join(schema: SchemaRef, upstream: Upstream, hooks: Vec<Hook>) -> Self {
        let reader = RecordBatchIterator::new(upstream.clone(), schema);
        Self { inherited_hooks: hooks, upstreams: vec![upstream], ..Self::new(reader) }
    }

    /// All its hooks, for the next join of a chain. It keeps only its own.
    pub(super) fn pass_on_hooks(&mut self) -> Vec<Hook> {
        let mut hooks = std::mem::take(&mut self.inherited_hooks);
        hooks.extend_from_slice(&self.hooks);
        hooks
    }

    /// The join that the last read is waiting for.
    pub(super) fn awaited(&self) -> Option<Upstream> {
        self.upstreams.iter().find(|upstream| upstream.is_awaited()).cloned()
    }

    pub(super) fn take_upstreams(&mut self) -> Vec<Upstream> {
        std::mem::take(&mut self.upstreams)
    }

    pub(super) fn run_hooks(&mut self) -> Result<()> {
        self.inherited_hooks.iter().chain(&self.hooks).try_for_each(|hook| hook.lock()())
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
        Upstream::drop_all(self.take_upstreams());
        self.reader = None;
        let hooks = self.inherited_hooks.drain(..).chain(self.hooks.drain(..));
        hooks.for_each(|hook| drop(crate::error::contain(&mut *hook.lock())));
    }
}

/// Inputs made of other inputs, which keep their hooks and their place in a plan.
impl Input {
    fn with_batches(mut self, schema: SchemaRef, change: impl FnOnce(Batches) -> Batches) -> Self {
        let batches = change(Box::new(self.reader.take().into_iter().flatten()));
        Self { reader: Some(Box::new(RecordBatchIterator::new(batches, schema.clone()))), schema, ..self }
    }

    /// Each batch changed into one of `schema`.
    pub(crate) fn map(
        self,
        schema: SchemaRef,
        mut change: impl FnMut(RecordBatch) -> Result<RecordBatch> + Send + 'static,
    ) -> Self {
        let (columns, name) = (self.schema.fields().len(), self.name.clone().unwrap_or_default());
        let failed = move |cause: &dyn Display| {
            Error::new(ErrorKind::Input, format!("the input {name} failed: {cause}"))
        };
        let changed = move |batch: Result<RecordBatch, ArrowError>| match batch.map_err(Error::unwrapped) {
            Ok(batch) if batch.num_columns() == columns => change(batch),
            Ok(batch) => {
                Err(failed(&format!("a batch has {} columns, and its schema {columns}", batch.num_columns())))
            }
            Err(error) => Err(error.unwrap_or_else(|foreign| failed(&foreign))),
        };
        self.with_batches(schema, |batches| Box::new(batches.map(changed).map(|batch| Ok(batch?))))
    }

    /// The same rows, in batches of at most `rows`.
    pub(crate) fn in_slices(self, rows: usize) -> Self {
        let slices = move |batch: Result<RecordBatch, ArrowError>| match batch {
            Ok(batch) => {
                let starts = (0..batch.num_rows()).step_by(rows);
                starts.map(|start| Ok(batch.slice(start, rows.min(batch.num_rows() - start)))).collect()
            }
            Err(error) => vec![Err(error)],
        };
        let schema = self.schema.clone();
        self.with_batches(schema, |batches| Box::new(batches.flat_map(slices)))
    }

    /// One or more inputs of one schema, one after another.
    pub(crate) fn concat(mut inputs: Vec<Self>) -> Self {
        let schema = inputs[0].schema.clone();
        let rows = inputs.iter().try_fold(0, |sum: u64, input| Some(sum.saturating_add(input.rows?)));
        let hooks = inputs.iter_mut().flat_map(|input| std::mem::take(&mut input.hooks)).collect();
        let inherited_hooks = inputs.iter_mut().flat_map(Self::pass_on_hooks).collect();
        let upstreams = inputs.iter_mut().flat_map(Self::take_upstreams).collect();
        let source = Some(Arc::new(Lineage::Union(inputs.iter().map(Self::lineage).collect())));
        let batches = inputs.into_iter().filter_map(|input| input.reader).flatten();
        Self {
            rows,
            hooks,
            inherited_hooks,
            upstreams,
            source,
            ..Self::new(RecordBatchIterator::new(batches, schema))
        }
    }
}

impl From<RecordBatch> for Input {
    fn from(batch: RecordBatch) -> Self {
        Self::from_batches(batch.schema(), vec![batch])
    }
}
