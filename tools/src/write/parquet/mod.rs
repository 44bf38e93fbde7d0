//! Parquet. Each column of each row group is encoded by a task of its own.
//!
//! Integers, dates, small decimals and text take the encoder in this folder, which works on whole
//! columns and is several times faster than the library's. Every other type takes the library's.

mod categories;
mod dictionary;
mod hybrid;
mod pages;
mod types;
mod values;

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Field, Schema, SchemaRef};
use bytes::Bytes;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves,
};
use parquet::basic::{Compression, ZstdLevel};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;

use super::Encoder;
use super::destination::Writer;
use crate::pool::Task;
use crate::resources::{Resources, weight};

const ROW_GROUP_ROWS: usize = 128 << 10;
const MOST_ROW_GROUP_BYTES: usize = 128 << 20;

/// Compression inside a Parquet file.
#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
pub enum Codec {
    #[default]
    Snappy,
    Zstd,
    None,
}

impl From<Codec> for Compression {
    fn from(codec: Codec) -> Self {
        match codec {
            Codec::Snappy => Self::SNAPPY,
            Codec::Zstd => Self::ZSTD(ZstdLevel::default()),
            Codec::None => Self::UNCOMPRESSED,
        }
    }
}

/// One column of one row group.
enum Encoded {
    Flat(Bytes, Box<ColumnCloseResult>),
    Leaves(Vec<ArrowColumnChunk>),
}

pub struct ParquetFile {
    writer: SerializedFileWriter<Writer>,
    leaf_writers: ArrowRowGroupWriterFactory,
    schema: SchemaRef,
    codec: Codec,
    resources: Resources,
    /// The row group that is being gathered.
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
    /// The row groups that are being encoded, each with the bytes of its rows.
    groups: VecDeque<(Vec<Task<Encoded>>, usize)>,
}

impl ParquetFile {
    pub fn new(file: Writer, schema: SchemaRef, codec: Codec, resources: &Resources) -> Result<Self> {
        let fields = schema.fields().iter().map(types::stored_column).collect::<Result<Vec<_>>>()?;
        let schema = Arc::new(Schema::new(fields));
        let properties = WriterProperties::builder()
            .set_compression(codec.into())
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_coerce_types(true)
            .build();
        let (writer, leaf_writers) =
            ArrowWriter::try_new(file, schema.clone(), Some(properties))?.into_serialized_writer()?;
        let (resources, batches, groups) = (resources.clone(), Vec::new(), VecDeque::new());
        Ok(Self { writer, leaf_writers, schema, codec, resources, batches, rows: 0, bytes: 0, groups })
    }

    fn start_group(&mut self) -> Result<()> {
        let (batches, leaves) = (std::mem::take(&mut self.batches), self.writer.schema_descr());
        let number = self.writer.flushed_row_groups().len() + self.groups.len();
        let mut leaf_writers =
            self.leaf_writers.create_column_writers(number)?.into_iter().enumerate().peekable();
        let mut tasks = Vec::new();
        for (at, field) in self.schema.fields().iter().enumerate() {
            let is_ours = |(leaf, _): &(usize, _)| leaves.get_column_root_idx(*leaf) == at;
            let (own_leaves, writers): (Vec<usize>, Vec<ArrowColumnWriter>) =
                std::iter::from_fn(|| leaf_writers.next_if(is_ours)).unzip();
            let arrays: Vec<_> = batches
                .iter()
                .map(|batch| types::as_stored(batch.column(at), field))
                .collect::<Result<_>>()?;
            let (field, codec) = (field.clone(), self.codec);
            tasks.push(if values::is_flat(field.data_type()) || categories::is_ordered_text(&field) {
                let column = leaves.column(own_leaves[0]);
                self.resources.pool.spawn(move || {
                    let (bytes, facts) = pages::encode(&arrays, column, codec)?;
                    Ok(Encoded::Flat(bytes, Box::new(facts)))
                })
            } else {
                self.resources.pool.spawn(move || encode_leaves(&field, &arrays, writers))
            });
        }
        self.rows = 0;
        self.groups.push_back((tasks, std::mem::take(&mut self.bytes)));
        Ok(())
    }

    fn write_group(&mut self) -> Result<()> {
        let (tasks, _) = self.groups.pop_front().expect("a row group is under way");
        let mut group = self.writer.next_row_group()?;
        for task in tasks {
            match task.wait()? {
                Encoded::Flat(bytes, facts) => group.append_column(&bytes, *facts)?,
                Encoded::Leaves(leaves) => {
                    leaves.into_iter().try_for_each(|leaf| leaf.append_to_row_group(&mut group))?;
                }
            }
        }
        group.close()?;
        Ok(())
    }

    fn must_wait(&self) -> bool {
        let held = self.bytes + self.groups.iter().map(|(_, bytes)| bytes).sum::<usize>();
        self.groups.len() > self.resources.threads || held > self.resources.buffer_bytes
    }
}

fn encode_leaves(field: &Field, arrays: &[ArrayRef], mut writers: Vec<ArrowColumnWriter>) -> Result<Encoded> {
    for array in arrays {
        for (leaf, writer) in compute_leaves(field, array)?.iter().zip(&mut writers) {
            writer.write(leaf)?;
        }
    }
    Ok(Encoded::Leaves(writers.into_iter().map(ArrowColumnWriter::close).collect::<Result<_, _>>()?))
}

impl Encoder for ParquetFile {
    fn add(&mut self, batch: RecordBatch) -> Result<()> {
        self.rows += batch.num_rows();
        self.bytes += weight(&batch);
        self.batches.push(batch);
        if self.rows >= ROW_GROUP_ROWS
            || self.bytes >= (self.resources.buffer_bytes / 2).min(MOST_ROW_GROUP_BYTES)
        {
            self.start_group()?;
        }
        while self
            .groups
            .front()
            .is_some_and(|(tasks, _)| self.must_wait() || tasks.iter().all(Task::is_done))
        {
            self.write_group()?;
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        if self.rows > 0 {
            self.start_group()?;
        }
        (0..self.groups.len()).try_for_each(|_| self.write_group())?;
        self.writer.close()?;
        Ok(())
    }
}
