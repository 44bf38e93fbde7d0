//! Runs a file's jobs ahead of the join, and hands over their batches in order.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use arrow_array::{ArrayRef, NullArray, RecordBatch, RecordBatchIterator};
use arrow_schema::{ArrowError, Schema, SchemaRef};
use keyweld::{ErrorKind, Input};
use parking_lot::Mutex;

use super::{Column, DecodeTask, Decoded, Jobs, Source, batch_of};
use crate::report;
use crate::resources::{IoResources, byte_size};
use crate::task::{Task, contain};

/// The one pass over a file. Nothing is decoded until the first batch is asked for.
#[derive(Clone)]
pub struct Scan {
    projection: Arc<ColumnMapping>,
    progress: Arc<Mutex<ReadAhead>>,
}

/// Makes the columns that the join sees from those that are decoded.
struct ColumnMapping {
    source: Source,
    columns: Vec<Column>,
    wanted: Arc<[usize]>,
    schema: SchemaRef,
}

struct ReadAhead {
    resources: IoResources,
    jobs: Option<Jobs>,
    /// Each with the bytes of input that it holds.
    tasks: VecDeque<(Task<Decoded>, usize)>,
    ready: std::vec::IntoIter<RecordBatch>,
}

impl Scan {
    pub fn new(source: &Source, columns: &[Column], resources: &IoResources) -> Self {
        let mut wanted: Vec<usize> = columns.iter().filter_map(|column| column.from).collect();
        wanted.sort_unstable();
        wanted.dedup();
        let schema = Arc::new(Schema::new(Vec::from_iter(columns.iter().map(|column| column.field.clone()))));
        let projection =
            ColumnMapping { source: source.clone(), columns: columns.into(), wanted: wanted.into(), schema };
        let (tasks, ready) = Default::default();
        let progress = ReadAhead { resources: resources.clone(), jobs: None, tasks, ready };
        Self { projection: Arc::new(projection), progress: Arc::new(Mutex::new(progress)) }
    }

    pub fn source(&self) -> &Source {
        &self.projection.source
    }

    pub fn next_batch(&self) -> Result<Option<RecordBatch>> {
        self.progress.lock().next_batch(&self.projection)
    }

    /// The rows as a join's input. `inspect` sees each batch first.
    pub fn input(&self, mut inspect: impl FnMut(&RecordBatch) + Send + 'static) -> Input {
        let scan = self.clone();
        let batches = std::iter::from_fn(move || {
            let failed = |error| keyweld::Error::new(ErrorKind::Input, format!("{error:#}")).into();
            let next = scan.next_batch().map_err(failed).transpose()?;
            Some(next.inspect(|batch| {
                inspect(batch);
                report::advance(batch.num_rows() as u64);
            }))
        });
        let input = Input::new(RecordBatchIterator::new(batches, self.projection.schema.clone()));
        self.source().rows.into_iter().fold(input.with_name(&self.source().name), Input::with_rows)
    }

    /// Checks the text that the join did not need, and reports the rows that were skipped.
    pub fn finish(&self) -> Result<()> {
        let Source { name, decoder, .. } = self.source();
        while decoder.is_text() && self.next_batch()?.is_some() {}
        match decoder.blank_rows() {
            0 => {}
            1 => report::note(&format!("{name}: skipped 1 blank row, in which every field is empty")),
            rows => {
                report::note(&format!("{name}: skipped {rows} blank rows, in which every field is empty"))
            }
        }
        Ok(())
    }
}

impl ReadAhead {
    fn next_batch(&mut self, projection: &Arc<ColumnMapping>) -> Result<Option<RecordBatch>> {
        loop {
            if let Some(batch) = self.ready.find(|batch| batch.num_rows() > 0) {
                return Ok(Some(batch));
            }
            self.start_jobs(projection, 0)?;
            let Some((task, bytes)) = self.tasks.pop_front() else { return Ok(None) };
            let (batches, rest) = task.wait()?;
            self.ready = batches.into_iter();
            match rest {
                Some(job) => self.tasks.push_front(projection.start(Ok(job), &self.resources)),
                None => self.start_jobs(projection, bytes)?,
            }
        }
    }

    /// `held` bytes are in use beside the tasks. A very long row keeps further jobs from starting.
    fn start_jobs(&mut self, projection: &Arc<ColumnMapping>, mut held: usize) -> Result<()> {
        let ColumnMapping { source, wanted, .. } = &**projection;
        let jobs = match &mut self.jobs {
            Some(jobs) => jobs,
            none => none.insert(source.decoder.clone().jobs(wanted.clone(), &self.resources)?),
        };
        held += self.tasks.iter().map(|(_, bytes)| bytes).sum::<usize>();
        while self.tasks.len() < jobs.depth
            && held <= jobs.depth * self.resources.chunk_bytes()
            && let Some(job) = jobs.next.next()
        {
            if job.is_err() {
                jobs.next = Box::new(std::iter::empty());
            }
            let (task, bytes) = projection.start(job, &self.resources);
            held += bytes;
            self.tasks.push_back((task, bytes));
        }
        Ok(())
    }
}

impl ColumnMapping {
    /// A failure waits its turn like any job, so that the first fault in the file is the one reported.
    fn start(self: &Arc<Self>, job: Result<DecodeTask>, resources: &IoResources) -> (Task<Decoded>, usize) {
        let (projection, bytes) = (self.clone(), job.as_ref().map_or(0, |job| job.input_bytes));
        let task = resources.pool.spawn(move || {
            let (batches, rest) = (job?.run)()?;
            Ok((batches.iter().map(|batch| projection.apply(batch)).collect::<Result<_>>()?, rest))
        });
        (task, bytes)
    }

    fn apply(&self, decoded: &RecordBatch) -> Result<RecordBatch> {
        let rows = decoded.num_rows();
        let make = |column: &Column| -> Result<ArrayRef> {
            let Some(from) = column.from else { return Ok(Arc::new(NullArray::new(rows))) };
            let values = decoded.column(self.wanted.partition_point(|&at| at < from));
            column.convert(values).map_err(|error| {
                match error.downcast_ref().and_then(keyweld::Error::bad_value) {
                    Some(bad) => anyhow!("{}: {error}", self.source.location_of(from, &bad.value)),
                    None => anyhow!("{}, column {:?}: {error}", self.source.name, column.field.name()),
                }
            })
        };
        batch_of(self.schema.clone(), self.columns.iter().map(make).collect::<Result<_>>()?, rows)
    }
}

/// A job that reads about `step_bytes` of `batches`, and leaves the rest to the next one.
pub(super) fn in_steps(
    mut batches: Box<dyn Iterator<Item = Result<RecordBatch, ArrowError>> + Send>,
    step_bytes: usize,
    name: String,
) -> DecodeTask {
    // Batches without columns have no bytes, and would make one step of the whole file.
    const MAX_BATCHES: usize = 256;
    let run = Box::new(move || {
        let (mut step, mut bytes) = (Vec::new(), 0);
        while bytes < step_bytes && step.len() < MAX_BATCHES {
            let next = contain(|| Ok(batches.next().transpose()?));
            let Some(batch) = next.with_context(|| format!("cannot read {name}"))? else {
                return Ok((step, None));
            };
            bytes += byte_size(&batch);
            step.push(batch);
        }
        Ok((step, Some(in_steps(batches, step_bytes, name))))
    });
    DecodeTask { run, input_bytes: 0 }
}
