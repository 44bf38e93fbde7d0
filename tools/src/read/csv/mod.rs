//! CSV and TSV.

mod decode;
#[cfg(any(test, feature = "fuzzed"))]
pub mod fuzzed;
mod header;
mod scan;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use arrow_array::ArrayRef;
use arrow_schema::{DataType, Field};

use super::chunks::{Chunk, Chunks};
use super::input::InputFile;
use super::text::{Syntax, TextInput};
use super::{ReadOptions, Source};
use crate::format::{Compression, Format};
use crate::resources::IoResources;
use scan::Dialect;

/// About how much compression shrinks a table. It only steers the choice of the build side.
const COMPRESSION_RATIO: u64 = 4;

struct Csv {
    name: String,
    dialect: Dialect,
    names: Vec<String>,
    head_bytes: usize,
    blank_rows: AtomicU64,
}

pub fn open(
    input: InputFile,
    format: Format,
    keys: &[String],
    options: &ReadOptions,
    resources: &IoResources,
) -> Result<Source> {
    let (name, size) = (input.name.clone(), input.size);
    let chunk_bytes = resources.chunk_bytes();
    let text = TextInput { input, compression: format.compression, encoding: options.encoding, chunk_bytes };
    let mut chunks = text.chunks()?;
    let usual = [format.layout.separator(), b',', b';', b'\t', b'|'];
    let separators = if options.separator.is_some() { options.separator.as_slice() } else { &usual };
    let header = header::find(&mut chunks, &name, keys, separators)?;

    let (sample, ended) = chunks.peek(header.end + chunk_bytes)?;
    let sample = &sample[header.end..];
    let lines = memchr::memchr_iter(header.dialect.newline, sample).count() as u64;
    let size = size
        .map(|size| if format.compression == Compression::None { size } else { size * COMPRESSION_RATIO });
    let rows =
        if ended { Some(lines) } else { size.map(|size| size / (sample.len() as u64 / (lines + 1)).max(1)) };

    let untyped = HashMap::from([(keyweld::UNTYPED.to_owned(), "true".to_owned())]);
    let field = |name| Field::new(name, DataType::Utf8, true).with_metadata(untyped.clone());
    let fields = header.names.iter().map(field).collect();
    let csv = Csv {
        name,
        dialect: header.dialect,
        names: header.names,
        head_bytes: header.end,
        blank_rows: header.blank_rows.into(),
    };
    Ok(text.into_source(csv, chunks, fields, rows))
}

impl Syntax for Csv {
    fn next_chunk(&self, chunks: &mut Chunks, size: usize) -> Result<Option<Chunk>> {
        chunks.next(size, self.dialect.newline, |bytes| self.dialect.whole_rows(bytes))
    }

    fn decode(&self, chunk: &Chunk, wanted: &[usize]) -> Result<(Vec<ArrayRef>, Vec<u32>)> {
        decode::columns(self, chunk, wanted)
    }

    fn blank_rows(&self) -> u64 {
        self.blank_rows.load(Ordering::Relaxed)
    }

    fn skip_head(&self, chunks: &mut Chunks) -> Result<()> {
        chunks.peek(self.head_bytes)?;
        chunks.take(self.head_bytes, self.dialect.newline);
        Ok(())
    }
}
