//! Lays out columns of cells as rows.

use crate::cells::{Cells, CellsBuilder, WIDE_COPY, append};

/// Holds a separator, and most names of JSON members.
const NARROW_COPY: usize = 32;

/// A column, and the text that stands before each of its cells.
pub struct Part {
    pub before: Vec<u8>,
    pub cells: Cells,
}

struct Piece<'a> {
    /// Padded, so that it can be copied at a fixed size.
    before: Vec<u8>,
    before_length: usize,
    bytes: &'a [u8],
    offsets: &'a [i32],
}

/// One cell for each row: all its parts, and then `after`. A row that is not `present` is `null`.
pub fn lay_out(parts: &[Part], after: &[u8], rows: usize, present: impl Fn(usize) -> bool) -> CellsBuilder {
    let pieces: Vec<Piece> = parts.iter().map(Piece::new).collect();
    let size_of =
        |piece: &Piece| piece.before_length * rows + (piece.offsets[rows] - piece.offsets[0]) as usize;
    let mut out =
        CellsBuilder::with_capacity(rows, pieces.iter().map(size_of).sum::<usize>() + after.len() * rows);
    for row in 0..rows {
        if present(row) {
            for piece in &pieces {
                append::<NARROW_COPY>(&mut out.bytes, &piece.before, 0..piece.before_length);
                let cell = piece.offsets[row] as usize..piece.offsets[row + 1] as usize;
                append::<WIDE_COPY>(&mut out.bytes, piece.bytes, cell);
            }
            after.iter().for_each(|&byte| out.bytes.push(byte));
        } else {
            out.bytes.extend_from_slice(b"null");
        }
        out.end_cell();
    }
    out
}

impl<'a> Piece<'a> {
    fn new(part: &'a Part) -> Self {
        let before = [&part.before[..], &[0; NARROW_COPY]].concat();
        Self {
            before,
            before_length: part.before.len(),
            bytes: &part.cells.bytes,
            offsets: &part.cells.offsets,
        }
    }
}
