//! Parquet. Row groups are decoded in parallel, each in steps that fit the readers' share of the memory.

mod footer;
mod int96;
mod types;

pub use types::has_dictionary_reader;

use std::collections::HashMap;
use std::io::{BufReader, Read};
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{ArrowError, DataType, FieldRef, Fields, SchemaRef, TimeUnit};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::basic::Type;
use parquet::errors::ParquetError;
use parquet::file::metadata::{FileMetaData, KeyValue, ParquetMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::schema::types::SchemaDescriptor;

use super::input::{Cursor, InputFile};
use super::stream::in_steps;
use super::{DecodeTask, Decoder, Jobs, Source, batch_of, schema_of};
use crate::nested::{convert_leaves, map_leaves};
use crate::resources::IoResources;
use crate::task::contain;

const MAX_BATCH_ROWS: usize = 8192;
/// The memory to allow for each row group that is being decoded, which holds a page and a dictionary of each column.
const BYTES_PER_ROW_GROUP: usize = 16 << 20;

struct ParquetReader {
    input: InputFile,
    /// What the library decodes, from which `fields` are converted.
    metadata: ArrowReaderMetadata,
    fields: Fields,
    /// Why some columns cannot be read. That is an error only if they are wanted.
    refusals: HashMap<usize, String>,
}

pub fn open(input: InputFile, resources: &IoResources) -> Result<Source> {
    let input = input.into_regular(&[])?;
    let footer = Arc::new(footer::read(&input)?);
    let schema = footer.file_metadata().schema_descr_ptr();
    let original = types::original_schema(footer.file_metadata());
    let originals = types::original_types(original.as_ref(), schema.num_columns());
    let (mut int96_units, mut refusals) = (HashMap::new(), HashMap::new());
    for leaf in (0..schema.num_columns()).filter(|&leaf| schema.column(leaf).physical_type() == Type::INT96) {
        let preferred = match originals[leaf] {
            Some(DataType::Timestamp(unit, _)) => Some(unit),
            _ => None,
        };
        let unit = int96::exact_unit(&input, &footer, leaf, preferred, &resources.pool, depth(resources));
        let unit = unit.unwrap_or_else(|error| {
            let column = schema.column(leaf).path().string();
            refusals.insert(schema.get_column_root_idx(leaf), format!("column {column:?}: {error:#}"));
            TimeUnit::Nanosecond
        });
        int96_units.insert(leaf, unit);
    }
    let hint = original.as_ref().map(types::decoded_hint);
    let footer =
        for_decoding(Arc::unwrap_or_clone(footer), types::decoded_schema(&schema, &originals)?, hint);
    let metadata = ArrowReaderMetadata::try_new(Arc::new(footer), ArrowReaderOptions::new())?;
    let mut columns = schema.columns().iter().zip(&originals).enumerate();
    let mut leaf_field = |field: &FieldRef| {
        let (leaf, (column, original)) = columns.next().expect("each leaf field is made from a column");
        types::leaf_field(field, column, original.as_ref(), int96_units.get(&leaf).copied())
    };
    let fields: Fields =
        metadata.schema().fields().iter().map(|field| map_leaves(field, &mut leaf_field)).collect();
    Ok(Source {
        name: input.name.clone(),
        fields: fields.clone(),
        rows: metadata.metadata().file_metadata().num_rows().try_into().ok(),
        decoder: Arc::new(ParquetReader { input, metadata, fields, refusals }),
    })
}

/// `footer` with other Parquet and Arrow schemas, and its true row count. Some writers leave that at zero, and the library would
/// then read no rows.
fn for_decoding(
    footer: ParquetMetaData,
    schema: SchemaDescriptor,
    hint: Option<KeyValue>,
) -> ParquetMetaData {
    let file = footer.file_metadata();
    let rows = footer.row_groups().iter().map(|group| group.num_rows()).fold(0, i64::saturating_add);
    let (entries, orders) = (hint.map(|hint| vec![hint]), file.column_orders().cloned());
    let writer = file.created_by().map(String::from);
    let file = FileMetaData::new(file.version(), rows, writer, entries, Arc::new(schema), orders);
    ParquetMetaData::new(file, footer.into_builder().take_row_groups())
}

/// How many row groups are decoded at once.
fn depth(resources: &IoResources) -> usize {
    (resources.buffer_bytes / BYTES_PER_ROW_GROUP).clamp(1, resources.threads)
}

fn convert(decoded: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let column = |(values, field): (&ArrayRef, &FieldRef)| {
        convert_leaves(values, field.data_type(), &mut types::convert_leaf)
            .with_context(|| format!("column {:?}", field.name()))
    };
    let columns = decoded.columns().iter().zip(schema.fields()).map(column).collect::<Result<_>>()?;
    batch_of(schema.clone(), columns, decoded.num_rows())
}

impl ParquetReader {
    fn row_group(
        &self,
        group: usize,
        mask: &ProjectionMask,
        schema: SchemaRef,
        step_bytes: usize,
    ) -> Result<DecodeTask> {
        let metadata = self.metadata.metadata().row_group(group);
        let wanted = metadata.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf));
        // Values that a dictionary encodes take almost no room in the file, and up to 16 bytes once decoded.
        let decoded_bytes = wanted.map(|(_, column)| {
            let bytes = column.uncompressed_size().max(column.unencoded_byte_array_data_bytes().unwrap_or(0));
            bytes.saturating_add(column.num_values().saturating_mul(16))
        });
        let row_bytes = decoded_bytes.fold(0, i64::saturating_add) / metadata.num_rows().max(1);
        let batches =
            ParquetRecordBatchReaderBuilder::new_with_metadata(self.input.clone(), self.metadata.clone())
                .with_row_groups(vec![group])
                .with_projection(mask.clone())
                .with_batch_size((step_bytes / 2 / row_bytes.max(1) as usize).clamp(1, MAX_BATCH_ROWS))
                .build()?;
        let batches = batches.map(move |batch| {
            convert(&batch?, &schema).map_err(|error| ArrowError::ParquetError(format!("{error:#}")))
        });
        Ok(in_steps(Box::new(batches), step_bytes, self.input.name.clone()))
    }
}

impl Decoder for ParquetReader {
    fn jobs(self: Arc<Self>, wanted: Arc<[usize]>, resources: &IoResources) -> Result<Jobs> {
        if let Some(refusal) = wanted.iter().find_map(|column| self.refusals.get(column)) {
            return Err(anyhow!("cannot read {}: {refusal}", self.input.name));
        }
        let mask = ProjectionMask::roots(self.metadata.parquet_schema(), wanted.iter().copied());
        let (schema, depth) = (schema_of(&self.fields, &wanted), depth(resources));
        let step_bytes = resources.buffer_bytes / (depth + 1);
        let jobs = (0..self.metadata.metadata().num_row_groups()).map(move |group| {
            contain(|| self.row_group(group, &mask, schema.clone(), step_bytes))
                .with_context(|| format!("cannot read {}", self.input.name))
        });
        Ok(Jobs { next: Box::new(jobs), depth })
    }
}

impl Length for InputFile {
    fn len(&self) -> u64 {
        self.size.unwrap_or(0)
    }
}

/// The library's own reader of a `File` moves one shared position, so threads cannot share it.
impl ChunkReader for InputFile {
    type T = BufReader<Cursor>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(BufReader::new(self.at(start)))
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        if start.saturating_add(length as u64) > self.len() {
            return Err(ParquetError::EOF("the file is cut short".into()));
        }
        let mut bytes = vec![0; length];
        self.at(start).read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
