//! Runs a file's jobs ahead of the join, and hands over their batches in order.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use arrow_array::{ArrayRef, NullArray, RecordBatch, RecordBatchReader};
use arrow_schema::{ArrowError, Schema, SchemaRef};
use keyweld::ErrorKind;

use super::{Column, Decoded, Job, Jobs, Source, batch_of};
use crate::pool::{Task, contain};
use crate::report;
use crate::resources::{Resources, weight};

type Watcher = Box<dyn FnMut(&RecordBatch) + Send>;

/// The rows of one file. Nothing is decoded until the first batch is asked for.
pub struct Batches {
    shape: Arc<Shape>,
    resources: Resources,
    jobs: Option<Jobs>,
    tasks: VecDeque<Task<Decoded>>,
    ready: std::vec::IntoIter<RecordBatch>,
    watcher: Watcher,
}

/// The way from the decoded columns to those that the join sees.
struct Shape {
    source: Source,
    columns: Vec<Column>,
    wanted: Arc<[usize]>,
    schema: SchemaRef,
}

impl Batches {
    pub fn new(source: &Source, columns: &[Column], resources: &Resources) -> Self {
        let mut wanted: Vec<usize> = columns.iter().filter_map(|column| column.from).collect();
        wanted.sort_unstable();
        wanted.dedup();
        let schema =
            Arc::new(Schema::new(columns.iter().map(|column| column.field.clone()).collect::<Vec<_>>()));
        Self {
            shape: Arc::new(Shape {
                source: source.clone(),
                columns: columns.into(),
                wanted: wanted.into(),
                schema,
            }),
            resources: resources.clone(),
            jobs: None,
            tasks: VecDeque::new(),
            ready: Vec::new().into_iter(),
            watcher: Box::new(|_| {}),
        }
    }

    /// Shows every batch to `watcher` on its way to the join.
    pub fn watched_by(self, watcher: impl FnMut(&RecordBatch) + Send + 'static) -> Self {
        Self { watcher: Box::new(watcher), ..self }
    }

    pub fn into_input(self) -> keyweld::Input {
        let Source { name, rows, .. } = self.shape.source.clone();
        rows.into_iter().fold(keyweld::Input::new(self).with_name(name), keyweld::Input::with_rows)
    }

    pub fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.ready.find(|batch| batch.num_rows() > 0) {
                (self.watcher)(&batch);
                return Ok(Some(batch));
            }
            self.start_jobs()?;
            let Some(task) = self.tasks.pop_front() else { return Ok(None) };
            let (batches, rest) = task.wait()?;
            self.ready = batches.into_iter();
            match rest {
                Some(job) => self.tasks.push_front(self.shape.start(Ok(job), &self.resources)),
                None => self.start_jobs()?,
            }
        }
    }

    fn start_jobs(&mut self) -> Result<()> {
        let Shape { source, wanted, .. } = &*self.shape;
        let jobs = match &mut self.jobs {
            Some(jobs) => jobs,
            none => none.insert(source.decoder.clone().jobs(wanted.clone(), &self.resources)?),
        };
        while self.tasks.len() < jobs.depth
            && let Some(job) = jobs.next.next()
        {
            if job.is_err() {
                jobs.next = Box::new(std::iter::empty());
            }
            self.tasks.push_back(self.shape.start(job, &self.resources));
        }
        Ok(())
    }
}

impl Shape {
    /// A failure waits its turn like any job, so that the first fault in the file is the one reported.
    fn start(self: &Arc<Self>, job: Result<Job>, resources: &Resources) -> Task<Decoded> {
        let shape = self.clone();
        resources.pool.spawn(move || {
            let (batches, rest) = job?.0()?;
            Ok((batches.iter().map(|batch| shape.apply(batch)).collect::<Result<_>>()?, rest))
        })
    }

    fn apply(&self, decoded: &RecordBatch) -> Result<RecordBatch> {
        let rows = decoded.num_rows();
        let make = |column: &Column| -> Result<ArrayRef> {
            let Some(from) = column.from else { return Ok(Arc::new(NullArray::new(rows))) };
            let values = decoded.column(self.wanted.partition_point(|&at| at < from));
            column.convert(values).map_err(|error| {
                match error.downcast_ref().and_then(keyweld::Error::bad_value) {
                    Some(bad) => anyhow!("{}: {error}", self.source.place_of(from, &bad.value)),
                    None => anyhow!("{}, column {:?}: {error}", self.source.name, column.field.name()),
                }
            })
        };
        batch_of(self.schema.clone(), self.columns.iter().map(make).collect::<Result<_>>()?, rows)
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let failed = |error| keyweld::Error::new(ErrorKind::Input, format!("{error:#}")).into();
        let next = self.next_batch().map_err(failed).transpose()?;
        Some(next.inspect(|batch| report::advance(batch.num_rows() as u64)))
    }
}

impl RecordBatchReader for Batches {
    fn schema(&self) -> SchemaRef {
        self.shape.schema.clone()
    }
}

/// A job that reads about `step_bytes` of `batches`, and leaves the rest to the next one.
pub(super) fn in_steps(
    mut batches: Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>> + Send>,
    step_bytes: usize,
    name: String,
) -> Job {
    // Keeps a step short where its rows weigh nothing.
    const MOST_BATCHES: usize = 256;
    Job(Box::new(move || {
        let (mut step, mut bytes) = (Vec::new(), 0);
        while bytes < step_bytes && step.len() < MOST_BATCHES {
            let next = contain(|| Ok(batches.next().transpose()?));
            let Some(batch) = next.with_context(|| format!("cannot read {name}"))? else {
                return Ok((step, None));
            };
            bytes += weight(&batch);
            step.push(batch);
        }
        Ok((step, Some(in_steps(batches, step_bytes, name))))
    }))
}
