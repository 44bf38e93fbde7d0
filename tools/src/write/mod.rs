//! Batches as files, encoded in parallel and written in order.

mod access;
mod destination;
mod ipc;
mod merged;
mod parquet;
mod table;
mod text;
mod views;

use std::io::IsTerminal;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow_array::RecordBatch;
use arrow_schema::{DataType, Field, Fields, Schema};

pub use destination::OutputFile;
pub use parquet::Codec;
pub use table::new_table;

use crate::format::{Compression, FileLayout, Format};
use crate::read::JSON_TEXT;
use crate::resources::IoResources;
use crate::task::contain;

/// One file format.
trait Encoder {
    fn add(&mut self, batch: RecordBatch) -> Result<()>;
    fn finish(self: Box<Self>) -> Result<()>;
}

/// Where the rows go, and in which form.
pub struct Target {
    destination: OutputFile,
    /// `None` is a table for people.
    format: Option<Format>,
    codec: Codec,
}

/// A file that is being written. Unless it is finished, nothing of it remains.
pub struct FileWriter {
    destination: OutputFile,
    encoder: Box<dyn Encoder>,
}

impl Target {
    /// Without a `path` the rows go to standard output. `usual` is the layout when nothing names one.
    pub fn open(
        path: Option<&Path>,
        format: Option<Format>,
        usual: FileLayout,
        codec: Codec,
    ) -> Result<Self> {
        let for_people = path.is_none() && format.is_none() && usual == FileLayout::Csv;
        let path = path.unwrap_or(Path::new("-"));
        let format = format.map_or_else(|| Format::of(path, usual.into()), Ok)?;
        let destination = OutputFile::open(path)?;
        let on_terminal = destination.writer().is_terminal();
        ensure!(
            !on_terminal || (format.layout.is_text() && format.compression == Compression::None),
            "this format cannot be shown on a terminal; give -o FILE, or use a pipe"
        );
        Ok(Self { destination, format: (!(for_people && on_terminal)).then_some(format), codec })
    }

    /// As [`OutputFile::guard`].
    pub fn guard<'a>(mut self, inputs: impl IntoIterator<Item = &'a Path>) -> Self {
        self.destination.guard(inputs);
        self
    }

    /// Whether the format stores types, and not only text.
    pub fn is_typed(&self) -> bool {
        self.format.is_some_and(|format| !format.layout.is_text())
    }

    /// Whether rows appear on the terminal while the join runs.
    pub fn scrolls(&self) -> bool {
        self.format.is_some() && self.destination.writer().is_terminal()
    }

    /// Whether the format has one level of columns.
    pub fn is_flat(&self) -> bool {
        self.format.is_none_or(|format| matches!(format.layout, FileLayout::Csv | FileLayout::Tsv))
    }

    pub fn start(self, fields: &Fields, resources: &IoResources) -> Result<FileWriter> {
        let Self { destination, format, codec } = self;
        let (file, stored) = (destination.writer(), Arc::new(Schema::new(stored_fields(fields))));
        let start = || -> Result<Box<dyn Encoder>> {
            let Some(format) = format else { return Ok(Box::new(table::TablePreview::new(file, fields))) };
            Ok(match format.layout {
                FileLayout::Parquet => Box::new(parquet::ParquetWriter::new(file, stored, codec, resources)?),
                // Readers of the file form must seek, which a pipe cannot.
                FileLayout::ArrowFile if destination.is_seekable() => {
                    ipc::file(file, stored, &resources.pool)?
                }
                FileLayout::ArrowFile | FileLayout::ArrowStream => {
                    ipc::stream(file, stored, &resources.pool)?
                }
                _ => Box::new(text::TextWriter::new(file, fields, format, resources)?),
            })
        };
        let encoder = contain(start).with_context(|| destination.failure())?;
        Ok(FileWriter { destination, encoder })
    }
}

impl FileWriter {
    pub fn add(&mut self, batch: RecordBatch) -> Result<()> {
        contain(|| self.encoder.add(batch)).with_context(|| self.destination.failure())
    }

    pub fn finish(self) -> Result<()> {
        contain(|| self.encoder.finish()).with_context(|| self.destination.failure())?;
        self.destination.commit()
    }
}

/// `fields` without the metadata that only means something inside this command.
fn stored_fields(fields: &Fields) -> Fields {
    let stored = |field: &Arc<Field>| {
        if field.metadata().is_empty() && !field.data_type().is_nested() {
            return field.clone();
        }
        let mut stored = Field::clone(field);
        let metadata = stored.metadata_mut();
        metadata.remove(keyweld::UNTYPED);
        if metadata.remove(JSON_TEXT).is_some() {
            metadata.insert("ARROW:extension:name".into(), "arrow.json".into());
            metadata.insert("ARROW:extension:metadata".into(), String::new());
        }
        if let DataType::Struct(children) = field.data_type() {
            stored.set_data_type(DataType::Struct(stored_fields(children)));
        }
        Arc::new(stored)
    };
    fields.iter().map(stored).collect()
}
