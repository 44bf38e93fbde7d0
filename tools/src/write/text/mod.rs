//! CSV, TSV and JSON Lines. Each column is formatted on its own, and the cells are then laid out in rows.

mod csv;
mod json;
mod plain;
mod rows;

use std::collections::VecDeque;
use std::io::Write;

use anyhow::Result;
use arrow_array::RecordBatch;
use arrow_schema::Fields;

pub use plain::plain_cells;

use super::Encoder;
use super::destination::Writer;
use crate::format::{Compression, FileLayout, Format};
use crate::resources::{IoResources, byte_size};
use crate::task::Task;

/// A batch, its formatted columns and its rows are in memory together.
const BATCH_GROWTH: usize = 3;
/// Each slice has arrays of its own, whose fixed cost must stay small beside their values.
const MIN_SLICE_BYTES_PER_COLUMN: usize = 512;
const GZIP_LEVEL: u32 = 3;

pub struct TextWriter {
    file: Writer,
    fields: Fields,
    format: Format,
    resources: IoResources,
    /// The slices that are being formatted, each with the memory that it takes.
    tasks: VecDeque<(Task<Vec<u8>>, usize)>,
}

impl TextWriter {
    pub fn new(file: Writer, fields: &Fields, format: Format, resources: &IoResources) -> Result<Self> {
        let header = match format.layout {
            FileLayout::JsonLines => Vec::new(),
            layout => csv::header(fields, layout.separator()),
        };
        // The header waits for the first rows, so that a join that fails at once prints nothing.
        let tasks = VecDeque::from([(resources.pool.spawn(move || compress(header, format.compression)), 0)]);
        Ok(Self { file, fields: fields.clone(), format, resources: resources.clone(), tasks })
    }

    fn must_wait(&self) -> bool {
        let held: usize = self.tasks.iter().map(|(_, bytes)| bytes).sum();
        self.tasks.len() > self.resources.depth() || held > self.resources.buffer_bytes
    }

    fn write_next(&mut self) -> Result<()> {
        let (task, _) = self.tasks.pop_front().expect("a slice is being formatted");
        Ok(self.file.write_all(&task.wait()?)?)
    }

    fn start(&mut self, batch: RecordBatch, bytes: usize) -> Result<()> {
        let (fields, format) = (self.fields.clone(), self.format);
        let task = self.resources.pool.spawn(move || {
            let text = match format.layout {
                FileLayout::JsonLines => json::lines(&fields, &batch)?,
                layout => csv::lines(&fields, &batch, layout.separator())?,
            };
            compress(text, format.compression)
        });
        self.tasks.push_back((task, bytes * BATCH_GROWTH));
        while self.must_wait() || self.tasks.front().is_some_and(|(task, _)| task.is_done()) {
            self.write_next()?;
        }
        Ok(())
    }
}

impl Encoder for TextWriter {
    /// A large batch is formatted in slices, which stay in cache and spread over the threads.
    fn add(&mut self, batch: RecordBatch) -> Result<()> {
        let (rows, bytes) = (batch.num_rows(), byte_size(&batch));
        let slices =
            (bytes / self.resources.chunk_bytes().max(self.fields.len() * MIN_SLICE_BYTES_PER_COLUMN)).max(1);
        let slice_rows = rows.div_ceil(slices).max(1);
        let mut firsts = (0..rows).step_by(slice_rows);
        firsts.try_for_each(|first| {
            self.start(batch.slice(first, slice_rows.min(rows - first)), bytes / slices)
        })
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        (0..self.tasks.len()).try_for_each(|_| self.write_next())
    }
}

/// Gzip and zstd allow a file to be several streams end to end, so each batch is compressed on its own.
fn compress(text: Vec<u8>, compression: Compression) -> Result<Vec<u8>> {
    Ok(match compression {
        Compression::None => text,
        Compression::Zstd => zstd::bulk::compress(&text, zstd::DEFAULT_COMPRESSION_LEVEL)?,
        Compression::Gzip => {
            let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(GZIP_LEVEL));
            member.write_all(&text)?;
            member.finish()?
        }
    })
}
