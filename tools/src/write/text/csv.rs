//! Values as CSV fields, quoted only where needed.

use anyhow::Result;
use arrow_array::{Array, RecordBatch, StringArray};
use arrow_buffer::NullBuffer;
use arrow_schema::Fields;
use fearless_simd::{Level, Simd, SimdBase, SimdMask, dispatch, u8x64};

use super::plain_cells;
use super::rows::{PrefixedColumn, lay_out};
use crate::cells::{Cells, CellsBuilder, WIDE_COPY, append};

pub fn header(fields: &Fields, separator: u8) -> Vec<u8> {
    let names = StringArray::from_iter_values(fields.iter().map(|field| field.name()));
    let names = quote(Cells::from(&names), None, separator);
    let mut names = Vec::from_iter((0..fields.len()).map(|at| names.get(at).to_vec()));
    // A space after every separator would be read back as part of the separator.
    if names.len() > 1 && names[1..].iter().all(|name| name.starts_with(b" ")) {
        names[1] = [b"\"", &names[1][..], b"\""].concat();
    }
    let mut line = names.join(&separator);
    line.push(b'\n');
    line
}

pub fn lines(fields: &Fields, batch: &RecordBatch, separator: u8) -> Result<Vec<u8>> {
    let mut parts = Vec::with_capacity(fields.len());
    for (field, values) in fields.iter().zip(batch.columns()) {
        let cells = quote(plain_cells(field, values)?, values.logical_nulls().as_ref(), separator);
        parts.push(PrefixedColumn {
            before: if parts.is_empty() { Vec::new() } else { vec![separator] },
            cells,
        });
    }
    Ok(lay_out(&parts, b"\n", batch.num_rows(), |_| true).bytes)
}

/// Quotes empty text, which would read as NULL, and text with a separator, quote or line end.
fn quote(cells: Cells, nulls: Option<&NullBuffer>, separator: u8) -> Cells {
    let rows = cells.offsets.len() - 1;
    let (first, last) = (cells.offsets[0] as usize, cells.offsets[rows] as usize);
    let bytes = &cells.bytes[first..last];
    let special = dispatch!(Level::new(), simd => special_bytes(simd, bytes, separator));
    let empty = cells.offsets.iter().zip(&cells.offsets[1..]).filter(|(start, end)| start == end).count();
    if special.iter().all(|&word| word == 0) && empty == nulls.map_or(0, NullBuffer::null_count) {
        return cells;
    }
    let has_quotes = memchr::memchr(b'"', bytes).is_some();
    let mut quoted = CellsBuilder::with_capacity(rows, bytes.len() + 2 * rows);
    for (row, cell) in cells.offsets.windows(2).enumerate() {
        let cell = cell[0] as usize - first..cell[1] as usize - first;
        let needed = match cell.is_empty() {
            true => nulls.is_none_or(|nulls| nulls.is_valid(row)),
            false => any_bit(&special, cell.start, cell.end - 1),
        };
        // Written always and kept only if needed, since a branch on it is mispredicted.
        let add_quote = |bytes: &mut Vec<u8>| {
            bytes.push(b'"');
            bytes.truncate(bytes.len() - usize::from(!needed));
        };
        add_quote(&mut quoted.bytes);
        if has_quotes && needed {
            for piece in bytes[cell].split_inclusive(|&byte| byte == b'"') {
                quoted.bytes.extend_from_slice(piece);
                quoted.bytes.extend(piece.last().filter(|&&byte| byte == b'"'));
            }
        } else {
            append::<{ 2 * WIDE_COPY }>(&mut quoted.bytes, bytes, cell);
        }
        add_quote(&mut quoted.bytes);
        quoted.end_cell();
    }
    quoted.finish()
}

/// One bit for each byte that makes a field need quotes.
#[inline(always)]
fn special_bytes<S: Simd>(simd: S, bytes: &[u8], separator: u8) -> Vec<u64> {
    let (blocks, rest) = bytes.as_chunks::<64>();
    let mut last = [0; 64];
    last[..rest.len()].copy_from_slice(rest);
    let mut words = vec![0; blocks.len() + 1];
    for (at, word) in words.iter_mut().enumerate() {
        let block = u8x64::from_slice(simd, blocks.get(at).unwrap_or(&last));
        let line_ends = block.simd_eq(b'\n') | block.simd_eq(b'\r');
        *word = (line_ends | block.simd_eq(separator) | block.simd_eq(b'"')).to_bitmask();
    }
    words
}

/// Whether a bit is set from `first` to `last`, both included.
#[inline(always)]
fn any_bit(words: &[u64], first: usize, last: usize) -> bool {
    let (head, tail) = (u64::MAX << (first % 64), u64::MAX >> (63 - last % 64));
    let (first, last) = (first / 64, last / 64);
    let apart = if first == last { 0 } else { u64::MAX };
    let ends = (words[first] & head & (tail | apart)) | (words[last] & tail & apart);
    (ends != 0) | (last > first + 1 && words[first + 1..last].iter().any(|&word| word != 0))
}
