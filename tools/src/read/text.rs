//! What CSV and JSON Lines share: chunks become jobs, and a value leads back to its line.

use std::collections::VecDeque;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::ArrayRef;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::Fields;
use encoding_rs::Encoding;
use parking_lot::Mutex;

use super::chunks::{Chunk, Chunks};
use super::input::InputFile;
use super::{DecodeTask, Decoder, Jobs, Source, batch_of, schema_of};
use crate::format::Compression;
use crate::names::alike;
use crate::resources::IoResources;

/// One text format.
pub trait Syntax: Send + Sync + 'static {
    fn next_chunk(&self, chunks: &mut Chunks, size: usize) -> Result<Option<Chunk>>;

    /// The columns `wanted`, and where in the chunk each row starts.
    fn decode(&self, chunk: &Chunk, wanted: &[usize]) -> Result<(Vec<ArrayRef>, Vec<u32>)>;

    /// The bytes of ordinary text that would take as much memory as `chunk` with this many `columns` decoded.
    fn cost(&self, chunk: &Chunk, _columns: usize) -> usize {
        chunk.bytes.len()
    }

    /// Moves past what stands above the first row.
    fn skip_head(&self, _chunks: &mut Chunks) -> Result<()> {
        Ok(())
    }

    /// How many rows were skipped so far because they are blank.
    fn blank_rows(&self) -> u64 {
        0
    }
}

/// A file, and how its bytes become text.
pub struct TextInput {
    pub input: InputFile,
    pub compression: Compression,
    pub encoding: Option<&'static Encoding>,
    pub chunk_bytes: usize,
}

impl TextInput {
    pub fn chunks(&self) -> Result<Chunks> {
        Ok(Chunks::new(&self.input.name, self.input.text(self.compression, self.encoding)?))
    }

    /// `unread` stands at the start of the text.
    pub fn into_source(
        self,
        syntax: impl Syntax,
        unread: Chunks,
        fields: Fields,
        rows: Option<u64>,
    ) -> Source {
        let name = self.input.name.clone();
        let (unread, recent) = (Mutex::new(Some(unread)), Mutex::default());
        let file = TextFile { text: self, syntax: Box::new(syntax), fields: fields.clone(), unread, recent };
        Source { name, fields, rows, decoder: Arc::new(file) }
    }
}

struct TextFile {
    text: TextInput,
    syntax: Box<dyn Syntax>,
    fields: Fields,
    unread: Mutex<Option<Chunks>>,
    /// The last chunks of a pipe, which cannot be read again when the join refuses a value.
    recent: Mutex<VecDeque<Arc<Chunk>>>,
}

impl TextFile {
    fn line_in(&self, chunk: &Chunk, column: usize, value: &str) -> Option<u64> {
        let (columns, starts) = self.syntax.decode(chunk, &[column]).ok()?;
        let values = ArrayFormatter::try_new(&columns[0], &FormatOptions::new()).ok()?;
        let holds = |row: &usize| columns[0].is_valid(*row) && alike(&values.value(*row).to_string(), value);
        (0..starts.len()).find(holds).map(|row| chunk.line_at(starts[row] as usize))
    }
}

impl Decoder for TextFile {
    fn jobs(self: Arc<Self>, wanted: Arc<[usize]>, resources: &IoResources) -> Result<Jobs> {
        let mut chunks = self.unread.lock().take().context("a file is read only once")?;
        self.syntax.skip_head(&mut chunks)?;
        let (schema, depth) = (schema_of(&self.fields, &wanted), resources.depth());
        let mut next = move || {
            let Some(chunk) = self.syntax.next_chunk(&mut chunks, self.text.chunk_bytes)? else {
                return Ok(None);
            };
            let chunk = Arc::new(chunk);
            if self.text.input.size.is_none() {
                let mut recent = self.recent.lock();
                recent.push_back(chunk.clone());
                let mut bytes: usize = recent.iter().map(|chunk| chunk.bytes.len()).sum();
                while recent.len() > 1 && bytes > 4 * depth * self.text.chunk_bytes {
                    bytes -= recent.pop_front().map_or(0, |oldest| oldest.bytes.len());
                }
            }
            let (file, wanted, schema) = (self.clone(), wanted.clone(), schema.clone());
            let input_bytes = self.syntax.cost(&chunk, wanted.len());
            let run = Box::new(move || {
                let (columns, starts) = file.syntax.decode(&chunk, &wanted)?;
                Ok((vec![batch_of(schema, columns, starts.len())?], None))
            });
            Ok(Some(DecodeTask { run, input_bytes }))
        };
        Ok(Jobs { next: Box::new(std::iter::from_fn(move || next().transpose())), depth })
    }

    fn is_text(&self) -> bool {
        true
    }

    fn blank_rows(&self) -> u64 {
        self.syntax.blank_rows()
    }

    fn line_of(&self, column: usize, value: &str) -> Option<u64> {
        if self.text.input.size.is_none() {
            return self.recent.lock().iter().find_map(|chunk| self.line_in(chunk, column, value));
        }
        let mut chunks = self.text.chunks().ok()?;
        self.syntax.skip_head(&mut chunks).ok()?;
        std::iter::from_fn(|| self.syntax.next_chunk(&mut chunks, self.text.chunk_bytes).ok()?)
            .find_map(|chunk| self.line_in(&chunk, column, value))
    }
}

/// The message for text that is not UTF-8.
pub fn not_utf8(name: &str, line: u64) -> anyhow::Error {
    anyhow::anyhow!(
        "{name}, line {line}: the text is not UTF-8; name its encoding, as in --encoding windows-1252"
    )
}
