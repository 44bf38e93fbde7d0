//! Parquet. The columns of a row group are encoded in parallel.
//!
//! Integers, dates, small decimals and text take the encoder in this folder, which works on whole
//! columns and is several times faster than the library's. Every other type takes the library's.

mod categories;
mod codes;
mod column;
mod dictionary;
mod hybrid;
mod leaves;
mod page_file;
mod pages;
mod types;
mod values;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{Fields, Schema, SchemaRef};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, ArrowSchemaConverter, encode_arrow_schema};
use parquet::basic::{Compression, ZstdLevel};
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{DEFAULT_PAGE_SIZE, EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;

use super::Encoder;
use super::destination::Writer;
use crate::resources::{IoResources, byte_size};
use crate::task::Task;
use codes::CodeWidths;
use column::{ChunkWriter, EncodedChunk, StoredColumn};
use page_file::PageFile;

/// The rows that are collected in memory and then encoded are a *part*. Normally a row group is one part.
const PART_ROWS: usize = 128 << 10;
const MAX_PART_BYTES: usize = 128 << 20;
/// Each column of each row group keeps its entry for the footer in memory, so smaller groups would save nothing.
const MIN_PART_BYTES_PER_COLUMN: usize = 1 << 10;
/// The columns of a part are shared out among at most this many tasks.
const MAX_TASKS: usize = 256;
/// The library writes and reads at most 32,768 row groups. So after half of them the groups grow.
const SINGLE_PART_GROUPS: usize = 16_384;
const GROUPS_PER_DOUBLING: usize = 512;
const MIN_PAGE_BYTES: usize = 16 << 10;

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

pub struct ParquetWriter {
    writer: SerializedFileWriter<Writer>,
    columns: Vec<Arc<StoredColumn>>,
    resources: IoResources,
    /// The part that is being collected.
    batches: Vec<RecordBatch>,
    rows: usize,
    bytes: usize,
    /// The row groups that are being encoded, each with the bytes of its rows.
    groups: VecDeque<(Vec<Task<Vec<EncodedChunk>>>, usize)>,
    /// The row group after those, if it has several parts.
    large_group: Option<LargeGroup>,
}

/// A row group that is larger than memory allows. Its pages wait in a temporary file.
struct LargeGroup {
    tasks: Vec<Task<Vec<ChunkWriter>>>,
    parts_left: usize,
}

impl ParquetWriter {
    pub fn new(file: Writer, schema: SchemaRef, codec: Codec, resources: &IoResources) -> Result<Self> {
        let declared: Fields = schema.fields().iter().map(types::declared_column).collect::<Result<_>>()?;
        let leaves =
            ArrowSchemaConverter::new().with_coerce_types(true).convert(&Schema::new(declared.clone()))?;
        // In a large row group every leaf holds a page and a dictionary at the same time.
        let page_bytes = resources.buffer_bytes / (4 * leaves.num_columns().max(1));
        let page_bytes = page_bytes.clamp(MIN_PAGE_BYTES, DEFAULT_PAGE_SIZE);
        let properties = WriterProperties::builder()
            .set_compression(codec.into())
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_coerce_types(true)
            .set_data_page_size_limit(page_bytes)
            .set_dictionary_page_size_limit(page_bytes)
            .build();
        let properties = Arc::new(properties);
        let mut first_leaves: Vec<usize> = (0..leaves.num_columns()).collect();
        first_leaves.dedup_by_key(|leaf| leaves.get_column_root_idx(*leaf));
        let columns = declared.iter().zip(first_leaves).map(|(declared, leaf)| {
            Ok(Arc::new(StoredColumn {
                declared: declared.clone(),
                field: types::stored_column(declared),
                parquet_type: leaves.get_column_root_ptr(leaf),
                first_leaf: leaves.column(leaf),
                codec,
                code_widths: CodeWidths::new(declared)?.into(),
                properties: properties.clone(),
            }))
        });
        Ok(Self {
            columns: columns.collect::<Result<_>>()?,
            writer: SerializedFileWriter::new(file, leaves.root_schema_ptr(), properties)?,
            resources: resources.clone(),
            batches: Vec::new(),
            rows: 0,
            bytes: 0,
            groups: VecDeque::new(),
            large_group: None,
        })
    }

    /// The columns that each task encodes.
    fn column_ranges(&self) -> impl Iterator<Item = Range<usize>> + use<> {
        let (count, step) = (self.columns.len(), self.columns.len().div_ceil(MAX_TASKS).max(1));
        (0..count).step_by(step).map(move |first| first..count.min(first + step))
    }

    /// Starts to encode the rows that were collected.
    fn start_part(&mut self) -> Result<()> {
        let (batches, bytes) = (std::mem::take(&mut self.batches), std::mem::take(&mut self.bytes));
        self.rows = 0;
        let arrays = |range: Range<usize>| -> Vec<Vec<ArrayRef>> {
            range.map(|at| batches.iter().map(|batch| batch.column(at).clone()).collect()).collect()
        };
        let (pool, number) =
            (&self.resources.pool, self.writer.flushed_row_groups().len() + self.groups.len());
        let Some(large_number) = number.checked_sub(SINGLE_PART_GROUPS) else {
            let start = |range: Range<usize>| {
                let (columns, arrays) = (self.columns[range.clone()].to_vec(), arrays(range));
                let encode =
                    |(column, arrays): (_, Vec<_>)| ChunkWriter::new(column, None)?.write(&arrays)?.close();
                pool.spawn(move || columns.into_iter().zip(arrays).map(encode).collect())
            };
            self.groups.push_back((self.column_ranges().map(start).collect(), bytes));
            return Ok(());
        };
        let LargeGroup { tasks, parts_left } =
            self.large_group.take().map_or_else(|| self.start_large_group(large_number), Ok)?;
        let resume = |(task, range): (Task<Vec<ChunkWriter>>, _)| {
            let chunks = task.wait()?.into_iter().zip(arrays(range));
            Ok(pool.spawn(move || chunks.map(|(chunk, arrays)| chunk.write(&arrays)).collect()))
        };
        let tasks = tasks.into_iter().zip(self.column_ranges()).map(resume).collect::<Result<_>>()?;
        self.large_group = Some(LargeGroup { tasks, parts_left: parts_left - 1 });
        if parts_left == 1 { self.end_large_group() } else { Ok(()) }
    }

    /// `number` large groups came before this one.
    fn start_large_group(&self, number: usize) -> Result<LargeGroup> {
        let failure = || format!("cannot make a temporary file in {}", std::env::temp_dir().display());
        let pages = PageFile::new().with_context(failure)?;
        let start = |range: Range<usize>| {
            let (columns, pages) = (self.columns[range].to_vec(), pages.clone());
            let chunks = columns.into_iter().map(move |column| ChunkWriter::new(column, Some(pages.clone())));
            self.resources.pool.spawn(|| chunks.collect())
        };
        let parts_left = 2 << (number / GROUPS_PER_DOUBLING);
        Ok(LargeGroup { tasks: self.column_ranges().map(start).collect(), parts_left })
    }

    fn end_large_group(&mut self) -> Result<()> {
        let Some(group) = self.large_group.take() else { return Ok(()) };
        let close = |task: Task<Vec<ChunkWriter>>| {
            let chunks = task.wait()?.into_iter();
            Ok(self.resources.pool.spawn(|| chunks.map(ChunkWriter::close).collect()))
        };
        let tasks = group.tasks.into_iter().map(close).collect::<Result<_>>()?;
        self.groups.push_back((tasks, 0));
        Ok(())
    }

    fn write_group(&mut self) -> Result<()> {
        let (tasks, _) = self.groups.pop_front().expect("a row group is being encoded");
        let mut group = self.writer.next_row_group()?;
        for task in tasks {
            task.wait()?.into_iter().try_for_each(|chunk| chunk.append_to(&mut group))?;
        }
        group.close()?;
        Ok(())
    }

    fn part_is_full(&self) -> bool {
        let share = (self.resources.buffer_bytes / 2).min(MAX_PART_BYTES);
        self.rows >= PART_ROWS || self.bytes >= share.max(self.columns.len() * MIN_PART_BYTES_PER_COLUMN)
    }

    fn must_wait(&self) -> bool {
        let held = self.bytes + self.groups.iter().map(|(_, bytes)| bytes).sum::<usize>();
        self.groups.len() > self.resources.threads || held > self.resources.buffer_bytes
    }
}

impl Encoder for ParquetWriter {
    fn add(&mut self, batch: RecordBatch) -> Result<()> {
        self.rows += batch.num_rows();
        self.bytes += byte_size(&batch);
        self.batches.push(batch);
        if self.part_is_full() {
            self.start_part()?;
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
            self.start_part()?;
        }
        self.end_large_group()?;
        (0..self.groups.len()).try_for_each(|_| self.write_group())?;
        let fields = self.columns.iter().map(|column| column.code_widths.lock().widen(&column.declared));
        let schema = encode_arrow_schema(&Schema::new(fields.collect::<Fields>()));
        self.writer.append_key_value_metadata(KeyValue::new(ARROW_SCHEMA_META_KEY.into(), schema));
        self.writer.close()?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::types::Int8Type;
    use arrow_array::{DictionaryArray, Int64Array};
    use arrow_schema::Field;
    use arrow_select::concat::concat_batches;
    use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

    use super::*;

    #[test]
    fn more_parts_than_a_file_has_row_groups_are_written() {
        const ROWS: usize = 33_001;
        let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..ROWS as i64));
        let sizes: DictionaryArray<Int8Type> = (0..ROWS).map(|row| ["S", "M", "L"][row % 3]).collect();
        let sizes: ArrayRef = Arc::new(sizes);
        let fields = [("id", &ids), ("size", &sizes)].map(|(name, values)| {
            Field::new(name, values.data_type().clone(), true).with_dict_is_ordered(true)
        });
        let rows = RecordBatch::try_new(Schema::new(fields.to_vec()).into(), vec![ids, sizes]).unwrap();
        let resources = IoResources::take_from(&mut keyweld::Options::default()).unwrap();
        let file = Arc::new(tempfile::tempfile().unwrap());
        let mut writer = ParquetWriter::new(file.clone(), rows.schema(), Codec::None, &resources).unwrap();
        for row in 0..ROWS {
            writer.add(rows.slice(row, 1)).unwrap();
            writer.start_part().unwrap();
        }
        Box::new(writer).finish().unwrap();
        let reader = ParquetRecordBatchReaderBuilder::try_new(file.try_clone().unwrap()).unwrap();
        assert!(reader.metadata().num_row_groups() > SINGLE_PART_GROUPS);
        let found: Vec<RecordBatch> = reader.build().unwrap().map(Result::unwrap).collect();
        assert!(concat_batches(&rows.schema(), &found).unwrap() == rows);
    }
}
