//! Lays out columns of cells as rows.

use crate::cells::{Cells, CellsBuilder, WIDE_COPY, append};

/// Holds a separator, and most names of JSON members.
const NARROW_COPY: usize = 32;

/// A column, and the text that stands before each of its cells.
pub struct PrefixedColumn {
    pub before: Vec<u8>,
    pub cells: Cells,
}

struct PaddedColumn<'a> {
    /// Padded, so that it can be copied at a fixed size.
    before: Vec<u8>,
    before_length: usize,
    bytes: &'a [u8],
    offsets: &'a [i32],
}

/// One cell for each row: its cell of each of `parts`, and then `after`. A row that is not `present` is `null`.
pub fn lay_out(
    parts: &[PrefixedColumn],
    after: &[u8],
    rows: usize,
    present: impl Fn(usize) -> bool,
) -> CellsBuilder {
    let columns: Vec<PaddedColumn> = parts.iter().map(PaddedColumn::new).collect();
    let size_of = |column: &PaddedColumn| {
        column.before_length * rows + (column.offsets[rows] - column.offsets[0]) as usize
    };
    let mut out =
        CellsBuilder::with_capacity(rows, columns.iter().map(size_of).sum::<usize>() + after.len() * rows);
    for row in 0..rows {
        if present(row) {
            for column in &columns {
                append::<NARROW_COPY>(&mut out.bytes, &column.before, 0..column.before_length);
                let cell = column.offsets[row] as usize..column.offsets[row + 1] as usize;
                append::<WIDE_COPY>(&mut out.bytes, column.bytes, cell);
            }
            after.iter().for_each(|&byte| out.bytes.push(byte));
        } else {
            out.bytes.extend_from_slice(b"null");
        }
        out.end_cell();
    }
    out
}

impl<'a> PaddedColumn<'a> {
    fn new(part: &'a PrefixedColumn) -> Self {
        let before = [&part.before[..], &[0; NARROW_COPY]].concat();
        Self {
            before,
            before_length: part.before.len(),
            bytes: &part.cells.bytes,
            offsets: &part.cells.offsets,
        }
    }
}
