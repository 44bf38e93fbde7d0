//! Files as streams of batches, decoded in parallel and delivered in order.

mod chunks;
mod column;
mod csv;
mod encoding;
mod input;
mod ipc;
mod json;
mod parquet;
mod stream;
mod text;

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow_schema::{FieldRef, Fields, Schema};
use encoding_rs::Encoding;

pub use column::{Column, Conversion, STRICT, is_text, number_type};
#[cfg(feature = "fuzzed")]
pub use csv::fuzzed;
pub use json::{JSON_TEXT, is_json_text};
pub use parquet::has_dictionary_reader;
pub use stream::Scan;

use crate::format::{FileLayout, Format};
use crate::names;
use crate::resources::IoResources;
use crate::task::contain;
use input::InputFile;

/// What the user said about one file.
#[derive(Clone, Default)]
pub struct ReadOptions {
    pub format: Option<Format>,
    /// The format if the file's name does not tell.
    pub unnamed_format: Option<Format>,
    pub encoding: Option<&'static Encoding>,
    pub separator: Option<u8>,
}

/// An open file whose columns are known.
#[derive(Clone)]
pub struct Source {
    /// The file's name, for messages.
    pub name: String,
    pub fields: Fields,
    /// About how many rows it has.
    pub rows: Option<u64>,
    decoder: Arc<dyn Decoder>,
}

/// The rows that a job decoded, and the job that continues its part of the file, if any is left.
type Decoded = (Vec<RecordBatch>, Option<DecodeTask>);

/// Decodes a part of a file, on any thread.
struct DecodeTask {
    run: Box<dyn FnOnce() -> Result<Decoded> + Send>,
    /// The bytes that were read for it and wait in memory.
    input_bytes: usize,
}

/// The parts of a file, in order.
struct Jobs {
    next: Box<dyn Iterator<Item = Result<DecodeTask>> + Send>,
    /// How many may run or wait at once.
    depth: usize,
}

/// One file format.
trait Decoder: Send + Sync {
    /// Starts the one pass over the file. Batches hold the columns `wanted`, which are in ascending order.
    fn jobs(self: Arc<Self>, wanted: Arc<[usize]>, resources: &IoResources) -> Result<Jobs>;

    /// The first line that has `value` in `column`, in formats that have lines.
    fn line_of(&self, _column: usize, _value: &str) -> Option<u64> {
        None
    }

    /// Text is checked to its end, also where the join needs only a part of it.
    fn is_text(&self) -> bool {
        false
    }

    /// How many rows were skipped so far because they are blank.
    fn blank_rows(&self) -> u64 {
        0
    }
}

impl Source {
    /// Opens `path`, or standard input for `-`. The names `keys` tell the header from the rows above it.
    pub fn open(
        path: &Path,
        keys: &[String],
        options: &ReadOptions,
        resources: &IoResources,
    ) -> Result<Self> {
        let otherwise = options.unnamed_format.unwrap_or(FileLayout::Csv.into());
        let format = options.format.map_or_else(|| Format::of(path, otherwise), Ok)?;
        let input = InputFile::open(path)?;
        let name = input.name.clone();
        let source = match format.layout {
            FileLayout::Csv | FileLayout::Tsv => csv::open(input, format, keys, options, resources),
            FileLayout::JsonLines => json::open(input, format, keys, options, resources),
            FileLayout::Parquet => contain(|| parquet::open(input, resources))
                .with_context(|| format!("cannot read {name} as Parquet")),
            FileLayout::ArrowFile | FileLayout::ArrowStream => {
                contain(|| ipc::open(input)).with_context(|| format!("cannot read {name} as Arrow IPC"))
            }
        }?;
        Ok(Self { fields: names::unique_fields(&source.fields), ..source })
    }

    /// Every column as it is in the file.
    pub fn columns(&self) -> Vec<Column> {
        self.fields
            .iter()
            .enumerate()
            .map(|(at, field)| Column::new(at, field, self.decoder.is_text()))
            .collect()
    }

    /// Where `value` stands in the file, for a message.
    pub fn location_of(&self, column: usize, value: &str) -> String {
        match self.decoder.line_of(column, value) {
            Some(line) => format!("{}, line {line}", self.name),
            None => self.name.clone(),
        }
    }
}

/// A batch that keeps its row count also when it has no columns.
pub fn batch_of(schema: Arc<Schema>, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema, columns, &options)?)
}

fn schema_of(fields: &Fields, wanted: &[usize]) -> Arc<Schema> {
    Arc::new(Schema::new(wanted.iter().map(|&at| fields[at].clone()).collect::<Vec<FieldRef>>()))
}
