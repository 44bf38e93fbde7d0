//! Arrow IPC, as a file or as a stream.

mod dictionary_file;

use anyhow::{Context, Result};
use arrow_array::{RecordBatch, RecordBatchWriter};
use arrow_ipc::writer::{FileWriter, StreamWriter};
use arrow_schema::SchemaRef;

use super::Encoder;
use super::destination::Writer;
use super::views::compact_views;
use crate::read::batch_of;
use crate::task::{Task, TaskPool};
use dictionary_file::{DictionaryFile, has_dictionary};

pub(super) fn file(file: Writer, schema: SchemaRef, pool: &TaskPool) -> Result<Box<dyn Encoder>> {
    Ok(match has_dictionary(&schema) {
        true => IpcWriter::start(DictionaryFile::new(file, schema)?, pool),
        false => IpcWriter::start(FileWriter::try_new_buffered(file, &schema)?, pool),
    })
}

pub(super) fn stream(file: Writer, schema: SchemaRef, pool: &TaskPool) -> Result<Box<dyn Encoder>> {
    Ok(IpcWriter::start(StreamWriter::try_new_buffered(file, &schema)?, pool))
}

trait BatchSink: Send {
    fn write(&mut self, batch: &RecordBatch) -> Result<()>;
    fn finish(self: Box<Self>) -> Result<()>;
}

impl<W: RecordBatchWriter + Send> BatchSink for W {
    fn write(&mut self, batch: &RecordBatch) -> Result<()> {
        Ok(RecordBatchWriter::write(self, batch)?)
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(self.close()?)
    }
}

/// Writes one batch while the next is joined.
struct IpcWriter {
    /// The last batch's task, which gives the sink back.
    writing: Option<Task<Box<dyn BatchSink>>>,
    pool: TaskPool,
}

impl IpcWriter {
    fn start(sink: impl BatchSink + 'static, pool: &TaskPool) -> Box<dyn Encoder> {
        let sink: Box<dyn BatchSink> = Box::new(sink);
        Box::new(Self { writing: Some(pool.spawn(|| Ok(sink))), pool: pool.clone() })
    }

    fn wait(&mut self) -> Result<Box<dyn BatchSink>> {
        self.writing.take().context("an earlier write failed")?.wait()
    }
}

impl Encoder for IpcWriter {
    fn add(&mut self, batch: RecordBatch) -> Result<()> {
        let mut sink = self.wait()?;
        self.writing = Some(self.pool.spawn(move || {
            let columns = batch.columns().iter().map(compact_views).collect::<Result<_>>()?;
            sink.write(&batch_of(batch.schema(), columns, batch.num_rows())?)?;
            Ok(sink)
        }));
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        self.wait()?.finish()
    }
}
