//! Turns a chunk of CSV rows into columns of text.

use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use arrow_array::ArrayRef;
use arrow_buffer::{BooleanBufferBuilder, NullBuffer};

use super::Csv;
use super::scan::{Index, unquote};
use crate::cells::{CellsBuilder, WIDE_COPY, append};
use crate::read::chunks::Chunk;
use crate::read::text::not_utf8;
use crate::report::excerpt;

/// Columns are filled in turn from this many rows, whose text stays in the nearest cache meanwhile.
const STRIPE_ROWS: usize = 128;

pub fn columns(csv: &Csv, chunk: &Chunk, wanted: &[usize]) -> Result<(Vec<ArrayRef>, Vec<u32>)> {
    let index = csv.dialect.index(&chunk.bytes);
    let rows = data_rows(csv, chunk, &index)?;
    let sizes = column_sizes(&index, &rows, csv.names.len());
    let new_column = |&at: &usize| Column {
        at,
        is_last: at + 1 == csv.names.len(),
        cells: CellsBuilder::with_capacity(rows.len(), sizes[at] as usize - rows.len()),
        null_rows: Vec::new(),
    };
    let mut columns: Vec<Column> = wanted.iter().map(new_column).collect();
    for stripe in rows.chunks(STRIPE_ROWS) {
        for column in &mut columns {
            column.add(&chunk.bytes, &index, stripe).map_err(|field| {
                anyhow!(
                    "{}, line {}, column {:?}: text follows the closing quote in {}; a quote inside quotes \
                     is written twice",
                    csv.name,
                    chunk.line_at(field.start),
                    csv.names[column.at],
                    excerpt(&String::from_utf8_lossy(&chunk.bytes[field]))
                )
            })?;
        }
    }
    let columns = columns.into_iter().map(Column::finish).collect::<Option<_>>().ok_or_else(|| {
        let position = str::from_utf8(&chunk.bytes).map_or_else(|error| error.valid_up_to(), |_| 0);
        not_utf8(&csv.name, chunk.line_at(position))
    })?;
    Ok((columns, rows.iter().map(|&first| index.starts[first as usize]).collect()))
}

/// The first field of each row that is not blank.
fn data_rows(csv: &Csv, chunk: &Chunk, index: &Index) -> Result<Vec<u32>> {
    let width = csv.names.len();
    let start_of = |field: u32| index.starts[field as usize] as usize;
    let mut rows = Vec::with_capacity(index.rows.len());
    for row in index.rows.windows(2) {
        let (fields, text) =
            ((row[1] - row[0]) as usize, &chunk.bytes[start_of(row[0])..start_of(row[1]) - 1]);
        // A spreadsheet saves a blank row as its separators.
        let is_filler = |&byte: &u8| {
            byte == csv.dialect.separator || byte == b'\r' || (fields != width && byte.is_ascii_whitespace())
        };
        if width > 1 && text.iter().all(is_filler) {
            continue;
        }
        if fields != width {
            bail!(
                "{}, line {}: this row has {fields} field{}, but the header has {width}: {}",
                csv.name,
                chunk.line_at(start_of(row[0])),
                if fields == 1 { "" } else { "s" },
                excerpt(&String::from_utf8_lossy(text))
            );
        }
        rows.push(row[0]);
    }
    let last_field = index.starts[index.starts.len() - 1] as usize;
    ensure!(
        last_field == chunk.bytes.len(),
        "{}, line {}: a quote opens here and is never closed",
        csv.name,
        chunk.line_at(last_field)
    );
    Ok(rows)
}

/// The bytes of each column, with one for each field's end.
fn column_sizes(index: &Index, rows: &[u32], width: usize) -> Vec<u32> {
    let mut sizes = vec![0; width];
    for &first in rows {
        let starts = &index.starts[first as usize..][..=width];
        for ((size, start), next) in sizes.iter_mut().zip(starts).zip(&starts[1..]) {
            *size += next - start;
        }
    }
    sizes
}

struct Column {
    at: usize,
    is_last: bool,
    cells: CellsBuilder,
    null_rows: Vec<u32>,
}

impl Column {
    /// Fails with a field whose quotes are wrong.
    fn add(&mut self, bytes: &[u8], index: &Index, rows: &[u32]) -> Result<(), std::ops::Range<usize>> {
        let (starts, cells) = (&index.starts[self.at..], &mut self.cells);
        for &first in rows {
            let (start, mut end) = (starts[first as usize] as usize, starts[first as usize + 1] as usize - 1);
            if self.is_last && end > start && bytes[end - 1] == b'\r' {
                end -= 1;
            }
            if start == end {
                self.null_rows.push(cells.rows() as u32);
            } else if bytes[start] != b'"' {
                append::<WIDE_COPY>(&mut cells.bytes, bytes, start..end);
            } else if !index.has_inner_quotes && bytes[end - 1] == b'"' {
                append::<WIDE_COPY>(&mut cells.bytes, bytes, start + 1..end - 1);
            } else {
                unquote(&bytes[start..end], &mut cells.bytes).ok_or(start..end)?;
            }
            cells.end_cell();
        }
        Ok(())
    }

    fn finish(self) -> Option<ArrayRef> {
        let nulls = (!self.null_rows.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(self.cells.rows());
            valid.append_n(self.cells.rows(), true);
            self.null_rows.iter().for_each(|&row| valid.set_bit(row as usize, false));
            NullBuffer::new(valid.finish())
        });
        Some(Arc::new(self.cells.finish().into_strings(nulls)?))
    }
}
