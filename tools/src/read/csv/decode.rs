//! Turns a chunk of CSV rows into columns of text.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Result, bail, ensure};
use arrow_array::ArrayRef;
use arrow_buffer::{BooleanBufferBuilder, NullBuffer};

use super::Csv;
use super::header::broken_quote;
use super::scan::{Dialect, FieldIndex, MAX_COLUMNS, unquote};
use crate::cells::{CellsBuilder, WIDE_COPY, append};
use crate::read::chunks::Chunk;
use crate::read::text::not_utf8;
use crate::report::excerpt;

/// Columns are filled in turn from this many rows, whose text stays in the L1 cache meanwhile.
const STRIPE_ROWS: usize = 128;

pub fn columns(csv: &Csv, chunk: &Chunk, wanted: &[usize]) -> Result<(Vec<ArrayRef>, Vec<u32>)> {
    let index = csv.dialect.index(&chunk.bytes);
    let rows = data_rows(csv, chunk, &index)?;
    let sizes = column_sizes(&index, &rows, csv.names.len());
    let new_column = |&at: &usize| TextColumnBuilder {
        at,
        is_last: at + 1 == csv.names.len(),
        cells: CellsBuilder::with_capacity(rows.len(), sizes[at] as usize - rows.len()),
        null_rows: Vec::new(),
    };
    let mut columns: Vec<TextColumnBuilder> = wanted.iter().map(new_column).collect();
    for stripe in rows.chunks(STRIPE_ROWS) {
        for column in &mut columns {
            column.add(csv.dialect, &chunk.bytes, &index, stripe);
        }
    }
    let columns =
        columns.into_iter().map(TextColumnBuilder::finish).collect::<Option<_>>().ok_or_else(|| {
            let position = str::from_utf8(&chunk.bytes).map_or_else(|error| error.valid_up_to(), |_| 0);
            not_utf8(&csv.name, chunk.line_at(position))
        })?;
    Ok((columns, rows.iter().map(|&first| index.starts[first as usize]).collect()))
}

/// Checks the structure of every row, and gives the first field of each that is not blank.
fn data_rows(csv: &Csv, chunk: &Chunk, index: &FieldIndex) -> Result<Vec<u32>> {
    let (width, dialect) = (csv.names.len(), csv.dialect);
    let start_of = |field: u32| index.starts[field as usize] as usize;
    let mut rows = Vec::with_capacity(index.rows.len());
    for row in index.rows.windows(2) {
        let (fields, text) =
            ((row[1] - row[0]) as usize, &chunk.bytes[start_of(row[0])..start_of(row[1]) - 1]);
        ensure!(
            fields <= MAX_COLUMNS,
            "{}, line {}: this row has more than {MAX_COLUMNS} fields, but the header has {width}",
            csv.name,
            chunk.line_at(start_of(row[0]))
        );
        // A spreadsheet saves a blank row as its separators.
        let is_filler = |&byte: &u8| {
            byte == dialect.separator
                || byte == dialect.other_newline()
                || (byte == b' ' && dialect.skips_space)
                || (fields != width && byte.is_ascii_whitespace())
        };
        if width > 1 && text.iter().all(is_filler) {
            continue;
        }
        if text.first() == Some(&dialect.other_newline()) && text.iter().any(|&byte| byte != text[0]) {
            let line = chunk.line_at(start_of(row[0]));
            bail!("{}, line {line}: the line end before this row is not of the header's kind", csv.name);
        }
        if index.may_have_broken_quotes {
            check_quotes(csv, chunk, &index.starts[row[0] as usize..=row[1] as usize])?;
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
    csv.blank_rows.fetch_add((index.rows.len() - 1 - rows.len()) as u64, Ordering::Relaxed);
    Ok(rows)
}

/// `starts` has those of one row's fields, and that of the next row.
fn check_quotes(csv: &Csv, chunk: &Chunk, starts: &[u32]) -> Result<()> {
    let is_broken = |field: &[u8]| field.starts_with(b"\"") && unquote(field, |_| {}).is_none();
    match csv.dialect.fields(&chunk.bytes, starts).enumerate().find(|(_, field)| is_broken(field)) {
        None => Ok(()),
        Some((at, field)) => {
            let column = csv.names.get(at).map(|name| format!(", column {name:?}")).unwrap_or_default();
            let line = chunk.line_at(starts[at] as usize);
            Err(broken_quote(&format!("{}, line {line}{column}", csv.name), &String::from_utf8_lossy(field)))
        }
    }
}

/// The bytes of each column, with one for each field's end.
fn column_sizes(index: &FieldIndex, rows: &[u32], width: usize) -> Vec<u32> {
    let mut sizes = vec![0; width];
    for &first in rows {
        let starts = &index.starts[first as usize..][..=width];
        for ((size, start), next) in sizes.iter_mut().zip(starts).zip(&starts[1..]) {
            *size += next - start;
        }
    }
    sizes
}

struct TextColumnBuilder {
    at: usize,
    is_last: bool,
    cells: CellsBuilder,
    null_rows: Vec<u32>,
}

impl TextColumnBuilder {
    /// The rows' quotes must have been checked.
    fn add(&mut self, dialect: Dialect, bytes: &[u8], index: &FieldIndex, rows: &[u32]) {
        let (starts, cells) = (&index.starts[self.at..], &mut self.cells);
        for &first in rows {
            let field = starts[first as usize] as usize..starts[first as usize + 1] as usize - 1;
            let Range { start, end } = dialect.trim(bytes, field, self.at == 0, self.is_last);
            if start == end {
                self.null_rows.push(cells.rows() as u32);
            } else if bytes[start] != b'"' {
                append::<WIDE_COPY>(&mut cells.bytes, bytes, start..end);
            } else if !index.has_inner_quotes {
                append::<WIDE_COPY>(&mut cells.bytes, bytes, start + 1..end - 1);
            } else {
                unquote(&bytes[start..end], |part| cells.bytes.extend_from_slice(part))
                    .expect("the quotes were checked");
            }
            cells.end_cell();
        }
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
