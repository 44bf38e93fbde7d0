//! Cuts text into chunks of whole rows, which any thread can decode.

use std::io::{self, Read};

use anyhow::{Result, anyhow, ensure};

use super::encoding::Malformed;
use super::input::Reader;

/// Bounds the memory that a quote which is never closed can take.
const MAX_ROW_BYTES: usize = 256 << 20;

/// Whole rows. The last one has its line end too.
pub struct Chunk {
    pub bytes: Vec<u8>,
    first_line: u64,
    newline: u8,
}

impl Chunk {
    /// The line of the byte at `position`.
    pub fn line_at(&self, position: usize) -> u64 {
        self.first_line + memchr::memchr_iter(self.newline, &self.bytes[..position]).count() as u64
    }
}

pub struct Chunks {
    name: String,
    reader: Option<Reader>,
    /// Read, but not yet in a chunk.
    ahead: Vec<u8>,
    line: u64,
}

impl Chunks {
    pub fn new(name: &str, reader: Reader) -> Self {
        Self { name: name.into(), reader: Some(reader), ahead: Vec::new(), line: 1 }
    }

    /// At least the next `size` bytes, and whether they are all that is left.
    pub fn peek(&mut self, size: usize) -> Result<(&[u8], bool)> {
        let missing = size.saturating_sub(self.ahead.len());
        if let Some(reader) = &mut self.reader {
            self.ahead.reserve(missing);
            let read = reader.take(missing as u64).read_to_end(&mut self.ahead);
            if read.map_err(|error| self.read_error(error))? < missing {
                self.reader = None;
            }
        }
        Ok((&self.ahead, self.reader.is_none()))
    }

    fn read_error(&self, error: io::Error) -> anyhow::Error {
        if !error.get_ref().is_some_and(|cause| cause.is::<Malformed>()) {
            return anyhow::Error::from(error).context(format!("cannot read {}", self.name));
        }
        // This may come before the header has told which line end the file has.
        let newline = if self.ahead.contains(&b'\n') { b'\n' } else { b'\r' };
        let line = self.line + memchr::memchr_iter(newline, &self.ahead).count() as u64;
        anyhow!("{}, line {line}: {error}", self.name)
    }

    /// Takes `length` bytes that `peek` has shown.
    pub fn take(&mut self, length: usize, newline: u8) -> Chunk {
        let rest = self.ahead.split_off(length);
        let chunk = Chunk { bytes: std::mem::replace(&mut self.ahead, rest), first_line: self.line, newline };
        self.line = chunk.line_at(length);
        chunk
    }

    /// About `size` bytes. `whole_rows` says how many of some bytes are whole rows.
    pub fn next(
        &mut self,
        mut size: usize,
        newline: u8,
        whole_rows: impl Fn(&[u8]) -> usize,
    ) -> Result<Option<Chunk>> {
        loop {
            let (bytes, ended) = self.peek(size)?;
            let length = whole_rows(&bytes[..size.min(bytes.len())]);
            if length > 0 {
                return Ok(Some(self.take(length, newline)));
            }
            if ended && bytes.len() <= size {
                if bytes.is_empty() {
                    return Ok(None);
                }
                self.ahead.push(newline);
                return Ok(Some(self.take(self.ahead.len(), newline)));
            }
            ensure!(
                size < MAX_ROW_BYTES,
                "{}, line {}: this row is longer than the limit of 256 MiB; is a quote never closed?",
                self.name,
                self.line
            );
            // Small steps, since what is read beyond a long row adds to its memory.
            size = (size + size.div_ceil(8)).min(MAX_ROW_BYTES);
        }
    }
}
