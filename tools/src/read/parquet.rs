//! Parquet. Row groups are decoded side by side, each in steps that fit the memory share.

use std::io::{BufReader, Read};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder,
};
use parquet::errors::ParquetError;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FileMetaData, FooterTail, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};

use super::origin::{Cursor, Origin};
use super::stream::in_steps;
use super::{Decoder, Job, Jobs, Source};
use crate::pool::contain;
use crate::resources::Resources;

const MOST_BATCH_ROWS: usize = 8192;
/// A list takes two, so this is beyond what a join takes.
const MOST_SCHEMA_LEVELS: usize = 128;
/// A row group under way holds a page and a dictionary of each column, so few fit in a small share.
const BYTES_PER_ROW_GROUP: usize = 16 << 20;

struct ParquetFile {
    origin: Origin,
    metadata: ArrowReaderMetadata,
}

pub fn open(origin: Origin) -> Result<Source> {
    let origin = origin.into_regular(&[])?;
    let metadata = with_true_row_count(read_footer(&origin)?);
    let metadata = ArrowReaderMetadata::try_new(Arc::new(metadata), ArrowReaderOptions::new())?;
    Ok(Source {
        name: origin.name.clone(),
        fields: metadata.schema().fields().clone(),
        rows: metadata.metadata().file_metadata().num_rows().try_into().ok(),
        decoder: Arc::new(ParquetFile { origin, metadata }),
    })
}

/// The library recurses through the schema before its depth can be known. So that happens on a stack with
/// room for as many levels as the footer could hold, of which only the part in use takes memory.
fn read_footer(origin: &Origin) -> Result<ParquetMetaData> {
    const STACK_PER_BYTE: usize = 1024;
    let tail = origin.get_bytes(origin.len().saturating_sub(FOOTER_SIZE as u64), FOOTER_SIZE).ok();
    let len =
        tail.and_then(|tail| FooterTail::try_from(&tail[..]).ok()).map_or(0, |tail| tail.metadata_length());
    let read = || {
        let metadata = ParquetMetaDataReader::new().parse_and_finish(origin)?;
        let root = vec![metadata.file_metadata().schema()];
        let mut levels = std::iter::successors(Some(root), |types| {
            let groups = types.iter().filter(|parent| parent.is_group());
            Some(groups.flat_map(|group| group.get_fields()).map(|child| &**child).collect())
        });
        let is_shallow = levels.nth(MOST_SCHEMA_LEVELS).is_none_or(|types| types.is_empty());
        ensure!(is_shallow, "its schema nests more than {MOST_SCHEMA_LEVELS} levels deep");
        Ok(metadata)
    };
    let thread = std::thread::Builder::new().stack_size((len * STACK_PER_BYTE).clamp(8 << 20, 512 << 20));
    std::thread::scope(|scope| thread.spawn_scoped(scope, || contain(read))?.join().expect("it is contained"))
}

/// Some writers leave the footer's row count at zero, and the library would then read no rows.
fn with_true_row_count(metadata: ParquetMetaData) -> ParquetMetaData {
    let (file, groups) = (metadata.file_metadata(), metadata.row_groups());
    let rows = groups.iter().map(|group| group.num_rows()).fold(0, i64::saturating_add);
    let (notes, orders) = (file.key_value_metadata().cloned(), file.column_orders().cloned());
    let writer = file.created_by().map(String::from);
    let file = FileMetaData::new(file.version(), rows, writer, notes, file.schema_descr_ptr(), orders);
    ParquetMetaData::new(file, metadata.into_builder().take_row_groups())
}

impl ParquetFile {
    fn row_group(&self, group: usize, mask: &ProjectionMask, step_bytes: usize) -> Result<Job> {
        let facts = self.metadata.metadata().row_group(group);
        let wanted = facts.columns().iter().enumerate().filter(|(leaf, _)| mask.leaf_included(*leaf));
        // Values that a dictionary encodes take almost no room in the file, and up to 16 bytes once decoded.
        let decoded_bytes = wanted.map(|(_, column)| {
            let bytes = column.uncompressed_size().max(column.unencoded_byte_array_data_bytes().unwrap_or(0));
            bytes.saturating_add(column.num_values().saturating_mul(16))
        });
        let row_bytes = decoded_bytes.fold(0, i64::saturating_add) / facts.num_rows().max(1);
        let batches =
            ParquetRecordBatchReaderBuilder::new_with_metadata(self.origin.clone(), self.metadata.clone())
                .with_row_groups(vec![group])
                .with_projection(mask.clone())
                .with_batch_size((step_bytes / 2 / row_bytes.max(1) as usize).clamp(1, MOST_BATCH_ROWS))
                .build()?;
        Ok(in_steps(Box::new(batches), step_bytes, self.origin.name.clone()))
    }
}

impl Decoder for ParquetFile {
    fn jobs(self: Arc<Self>, wanted: Arc<[usize]>, resources: &Resources) -> Result<Jobs> {
        let mask = ProjectionMask::roots(self.metadata.parquet_schema(), wanted.iter().copied());
        let depth = (resources.buffer_bytes / BYTES_PER_ROW_GROUP).clamp(1, resources.threads);
        let step_bytes = resources.buffer_bytes / (depth + 1);
        let jobs = (0..self.metadata.metadata().num_row_groups()).map(move |group| {
            contain(|| self.row_group(group, &mask, step_bytes))
                .with_context(|| format!("cannot read {}", self.origin.name))
        });
        Ok(Jobs { next: Box::new(jobs), depth })
    }
}

impl Length for Origin {
    fn len(&self) -> u64 {
        self.size.unwrap_or(0)
    }
}

/// The library's own reader of a `File` moves one shared position, so threads cannot share it.
impl ChunkReader for Origin {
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
