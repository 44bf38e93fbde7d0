//! JSON Lines. A first pass finds every field and what it holds; the second fills the columns.

mod flat;
mod infer;
mod line;
mod number;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use arrow_array::builder::{BooleanBuilder, Int64Builder, StringBuilder};
use arrow_array::{ArrayRef, NullArray};
use arrow_schema::{DataType, Field, Fields};

use super::chunks::{Chunk, Chunks};
use super::input::InputFile;
use super::text::{Syntax, TextInput};
use super::{ReadOptions, Source};
use crate::format::Format;
use crate::names;
use crate::resources::IoResources;
use crate::task::Task;
use infer::{FieldStatistics, InferredSchema};
use line::FieldNames;
pub(super) use number::stored_type;

const MAX_NARROW_FIELDS: usize = 32;
const MIN_CHUNK_BYTES_PER_FIELD: usize = 256;
/// About what the first pass keeps of each field that a chunk has.
const INFERRED_BYTES_PER_FIELD: usize = 512;

/// Field metadata key of a column that holds JSON values as they were written, because no Arrow type
/// would give them back. For numbers its value is the type that holds them exactly, and else it is empty.
pub const JSON_TEXT: &str = "keyweld.json_text";

pub fn is_json_text(field: &Field) -> bool {
    field.metadata().contains_key(JSON_TEXT)
}

struct JsonLines {
    name: String,
    fields: Fields,
    names: FieldNames,
}

pub fn open(
    input: InputFile,
    format: Format,
    keys: &[String],
    options: &ReadOptions,
    resources: &IoResources,
) -> Result<Source> {
    let (input, chunk_bytes) = (input.into_regular(&[])?, resources.chunk_bytes());
    let name = input.name.clone();
    let text = TextInput { input, compression: format.compression, encoding: options.encoding, chunk_bytes };
    let mut inferred = infer_schema(&text, resources)?;
    for key in keys {
        // A file without rows names no fields, and joins as an empty table.
        if inferred.rows == 0 {
            inferred.add_field(key)?;
        }
        let at = names::find(&inferred.names.all, key, &name)?;
        inferred.values[at].check_key().with_context(|| format!("{name}: {key:?} cannot be a key"))?;
    }
    let field = |(name, values): (&String, &FieldStatistics)| match values.plain_type() {
        Some(data_type) => Field::new(name, data_type, true),
        None => {
            let exact = values.number_type().map(|exact| exact.to_string()).unwrap_or_default();
            Field::new(name, DataType::Utf8, true).with_metadata(HashMap::from([(JSON_TEXT.into(), exact)]))
        }
    };
    let fields: Fields = inferred.names.all.iter().zip(&inferred.values).map(field).collect();
    let (chunks, syntax) =
        (text.chunks()?, JsonLines { name, fields: fields.clone(), names: inferred.names });
    Ok(text.into_source(syntax, chunks, fields, Some(inferred.rows)))
}

fn infer_schema(text: &TextInput, resources: &IoResources) -> Result<InferredSchema> {
    let (mut chunks, mut all) = (text.chunks()?, InferredSchema::default());
    let mut tasks: VecDeque<Task<InferredSchema>> = VecDeque::new();
    loop {
        let depth = resources.buffer_bytes / (all.values.len().max(1) * INFERRED_BYTES_PER_FIELD);
        while tasks.len() < depth.clamp(1, resources.depth())
            && let Some(chunk) = next_chunk(&mut chunks, text.chunk_bytes)?
        {
            let name = text.input.name.clone();
            tasks.push_back(resources.pool.spawn(move || InferredSchema::of(&chunk, &name)));
        }
        let Some(task) = tasks.pop_front() else { return Ok(all) };
        all.merge(task.wait()?).with_context(|| text.input.name.clone())?;
    }
}

fn next_chunk(chunks: &mut Chunks, size: usize) -> Result<Option<Chunk>> {
    chunks.next(size, b'\n', |bytes| memchr::memrchr(b'\n', bytes).map_or(0, |last| last + 1))
}

/// The lines of `chunk`, unless so many are blank that they cannot all be rows.
fn max_rows(chunk: &Chunk) -> usize {
    memchr::memchr_iter(b'\n', &chunk.bytes).count().min(chunk.bytes.len() / "{}\n".len())
}

impl Syntax for JsonLines {
    fn next_chunk(&self, chunks: &mut Chunks, size: usize) -> Result<Option<Chunk>> {
        let fields = self.fields.len();
        if fields <= MAX_NARROW_FIELDS {
            return next_chunk(chunks, size);
        }
        // An array has a fixed cost, which a batch of few rows would pay too often. And a row takes room in every
        // column, also in those that it does not name, so short lines must not be many.
        let size = size.max(fields * MIN_CHUNK_BYTES_PER_FIELD);
        let max_lines = size / (4 * fields);
        chunks.next(size, b'\n', |bytes| {
            memchr::memchr_iter(b'\n', bytes).take(max_lines).last().map_or(0, |last| last + 1)
        })
    }

    fn cost(&self, chunk: &Chunk, columns: usize) -> usize {
        // A value takes as much memory as two bytes of text do, and an array as much as 32 values.
        let values = if columns > MAX_NARROW_FIELDS { columns * (max_rows(chunk) + 32) } else { 0 };
        chunk.bytes.len().max(2 * values)
    }

    fn decode(&self, chunk: &Chunk, wanted: &[usize]) -> Result<(Vec<ArrayRef>, Vec<u32>)> {
        let rows = max_rows(chunk);
        let mut builders: Vec<JsonColumnBuilder> =
            wanted.iter().map(|&at| JsonColumnBuilder::new(&self.fields[at], rows)).collect();
        let (mut row, mut starts) = (vec![None; self.fields.len()], Vec::new());
        line::for_each(chunk, &self.name, |line| {
            let mut expected = 0;
            for (name, value) in line.members {
                let at = self.names.find(name, expected).context("the file changed while it was read")?;
                row[at] = Some(*value).filter(|&value| value != "null");
                expected = at + 1;
            }
            starts.push(line.start as u32);
            wanted.iter().zip(&mut builders).try_for_each(|(&at, builder)| builder.add(row[at].take()))
        })?;
        Ok((builders.into_iter().map(|builder| builder.finish(starts.len())).collect(), starts))
    }
}

enum JsonColumnBuilder {
    Null,
    Boolean(BooleanBuilder),
    Integer(Int64Builder),
    String(StringBuilder),
    AsWritten(StringBuilder),
}

impl JsonColumnBuilder {
    fn new(field: &Field, rows: usize) -> Self {
        match field.data_type() {
            DataType::Null => Self::Null,
            DataType::Boolean => Self::Boolean(BooleanBuilder::with_capacity(rows)),
            DataType::Int64 => Self::Integer(Int64Builder::with_capacity(rows)),
            _ if is_json_text(field) => Self::AsWritten(StringBuilder::with_capacity(rows, 0)),
            _ => Self::String(StringBuilder::with_capacity(rows, 0)),
        }
    }

    fn add(&mut self, json: Option<&str>) -> Result<()> {
        match self {
            Self::Null if json.is_some() => bail!("the file changed while it was read"),
            Self::Null => {}
            Self::Boolean(column) => column.append_option(json.map(str::parse).transpose()?),
            Self::Integer(column) => column.append_option(json.map(str::parse).transpose()?),
            Self::String(column) => column.append_option(json.map(line::string_value).transpose()?),
            Self::AsWritten(column) => column.append_option(json),
        }
        Ok(())
    }

    fn finish(self, rows: usize) -> ArrayRef {
        match self {
            Self::Null => Arc::new(NullArray::new(rows)),
            Self::Boolean(mut column) => Arc::new(column.finish()),
            Self::Integer(mut column) => Arc::new(column.finish()),
            Self::String(mut column) | Self::AsWritten(mut column) => Arc::new(column.finish()),
        }
    }
}
