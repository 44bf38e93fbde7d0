//! Encodes a column with the library's writers, one for each of its leaf columns.

use std::sync::Arc;

use anyhow::Result;
use arrow_array::ArrayRef;
use arrow_schema::{FieldRef, Schema};
use parquet::arrow::arrow_writer::{
    ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, PageStoreFactory, compute_leaves,
};
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{Type, TypePtr};

pub struct LeafWriters {
    field: FieldRef,
    writers: Vec<ArrowColumnWriter>,
}

impl LeafWriters {
    /// `stored` is the Parquet type of `field`.
    pub fn new(
        field: FieldRef,
        stored: TypePtr,
        properties: WriterPropertiesPtr,
        pages: Arc<dyn PageStoreFactory>,
    ) -> Result<Self> {
        // The library makes writers for all columns of a file at once, and each takes much memory.
        // So it is shown a file that has only this column.
        let root = Type::group_type_builder("schema").with_fields(vec![stored]).build()?;
        let file = SerializedFileWriter::new(std::io::sink(), root.into(), properties)?;
        let factory = ArrowRowGroupWriterFactory::new(&file, Schema::new([field.clone()]).into());
        Ok(Self { field, writers: factory.with_page_store_factory(pages).create_column_writers(0)? })
    }

    pub fn write(&mut self, arrays: &[ArrayRef]) -> Result<()> {
        for array in arrays {
            for (leaf, writer) in compute_leaves(&self.field, array)?.iter().zip(&mut self.writers) {
                writer.write(leaf)?;
            }
        }
        Ok(())
    }

    pub fn close(self) -> Result<Vec<ArrowColumnChunk>> {
        Ok(self.writers.into_iter().map(ArrowColumnWriter::close).collect::<Result<_, _>>()?)
    }
}
