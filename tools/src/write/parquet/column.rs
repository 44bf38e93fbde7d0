//! One column of one row group, on its way from Arrow arrays to Parquet pages.

use std::sync::Arc;

use anyhow::Result;
use arrow_array::ArrayRef;
use arrow_schema::FieldRef;
use bytes::Bytes;
use parking_lot::Mutex;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, InMemoryPageStoreFactory};
use parquet::column::writer::ColumnCloseResult;
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::SerializedRowGroupWriter;
use parquet::schema::types::{ColumnDescPtr, TypePtr};

use super::codes::CodeWidths;
use super::leaves::LeafWriters;
use super::page_file::PageFile;
use super::{Codec, categories, pages, types, values};
use crate::write::destination::Writer;

/// How a column of the file is stored.
pub struct StoredColumn {
    /// The Arrow field that stands for `parquet_type`.
    pub declared: FieldRef,
    /// The Arrow field in which the encoders take the values.
    pub field: FieldRef,
    pub parquet_type: TypePtr,
    pub first_leaf: ColumnDescPtr,
    pub codec: Codec,
    pub code_widths: Mutex<CodeWidths>,
    pub properties: WriterPropertiesPtr,
}

pub struct ChunkWriter {
    column: Arc<StoredColumn>,
    state: ChunkState,
}

enum ChunkState {
    /// The encoder for flat columns takes all arrays at once.
    Flat(Vec<ArrayRef>),
    Leaves(LeafWriters),
}

pub enum EncodedChunk {
    Flat(Bytes, Box<ColumnCloseResult>),
    Leaves(Vec<ArrowColumnChunk>),
}

impl ChunkWriter {
    /// With a `page_file` the rows do not stay in memory, but for the codes of an ordered dictionary.
    pub fn new(column: Arc<StoredColumn>, page_file: Option<PageFile>) -> Result<Self> {
        let StoredColumn { field, parquet_type, properties, .. } = &*column;
        let leaves = |pages| LeafWriters::new(field.clone(), parquet_type.clone(), properties.clone(), pages);
        let state = match page_file {
            _ if categories::is_ordered_text(field) => ChunkState::Flat(Vec::new()),
            Some(file) => ChunkState::Leaves(leaves(Arc::new(file))?),
            None if values::is_flat(field.data_type()) => ChunkState::Flat(Vec::new()),
            None => ChunkState::Leaves(leaves(Arc::new(InMemoryPageStoreFactory))?),
        };
        Ok(Self { column, state })
    }

    pub fn write(mut self, arrays: &[ArrayRef]) -> Result<Self> {
        let stored =
            arrays.iter().map(|array| types::as_stored(array, &self.column.declared, &self.column.field));
        let stored = stored.collect::<Result<Vec<_>>>()?;
        stored.iter().try_for_each(|array| self.column.code_widths.lock().add(array))?;
        match &mut self.state {
            ChunkState::Flat(all) => all.extend(stored),
            ChunkState::Leaves(writers) => writers.write(&stored)?,
        }
        Ok(self)
    }

    pub fn close(self) -> Result<EncodedChunk> {
        Ok(match self.state {
            ChunkState::Flat(arrays) => {
                let (bytes, metadata) =
                    pages::encode(&arrays, self.column.first_leaf.clone(), self.column.codec)?;
                EncodedChunk::Flat(bytes, Box::new(metadata))
            }
            ChunkState::Leaves(writers) => EncodedChunk::Leaves(writers.close()?),
        })
    }
}

impl EncodedChunk {
    pub fn append_to(self, group: &mut SerializedRowGroupWriter<Writer>) -> Result<()> {
        Ok(match self {
            Self::Flat(bytes, metadata) => group.append_column(&bytes, *metadata),
            Self::Leaves(leaves) => leaves.into_iter().try_for_each(|leaf| leaf.append_to_row_group(group)),
        }?)
    }
}
