//! Columns of short texts, which readers fill and writers copy from.

use std::ops::Range;

use arrow_array::StringArray;
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer};

/// A copy of fixed size needs no call and no branch on the length. Most fields are shorter than this.
pub const WIDE_COPY: usize = 48;

/// Appends `from[range]`. It is fastest where `from` goes on for `WIDTH` bytes after the range's start.
#[inline(always)]
pub fn append<const WIDTH: usize>(to: &mut Vec<u8>, from: &[u8], range: Range<usize>) {
    let length = range.end - range.start;
    match from.get(range.start..range.start + WIDTH) {
        Some(wide) if length <= WIDTH => {
            let end = to.len() + length;
            to.extend_from_slice(wide);
            to.truncate(end);
        }
        _ => to.extend_from_slice(&from[range]),
    }
}

/// One text for each row.
pub struct Cells {
    pub bytes: Buffer,
    pub offsets: OffsetBuffer<i32>,
}

impl Cells {
    pub fn range(&self, row: usize) -> Range<usize> {
        self.offsets[row] as usize..self.offsets[row + 1] as usize
    }

    pub fn get(&self, row: usize) -> &[u8] {
        &self.bytes[self.range(row)]
    }

    /// The cells as Arrow text, or `None` if one is not UTF-8.
    pub fn into_strings(self, nulls: Option<NullBuffer>) -> Option<StringArray> {
        let rows = self.offsets.len() - 1;
        assert!(self.offsets[rows] as usize <= self.bytes.len());
        assert!(nulls.as_ref().is_none_or(|nulls| nulls.len() == rows));
        if !self.bytes.is_ascii() {
            let text = simdutf8::basic::from_utf8(&self.bytes).ok()?;
            self.offsets.iter().all(|&offset| text.is_char_boundary(offset as usize)).then_some(())?;
        }
        // SAFETY: the lengths agree, and the bytes between any two offsets are UTF-8, as checked above.
        Some(unsafe { StringArray::new_unchecked(self.offsets, self.bytes, nulls) })
    }
}

impl From<&StringArray> for Cells {
    fn from(strings: &StringArray) -> Self {
        Self { bytes: strings.values().clone(), offsets: strings.offsets().clone() }
    }
}

/// Builds [`Cells`]: add to `bytes`, then call `end_cell`.
pub struct CellsBuilder {
    pub bytes: Vec<u8>,
    offsets: Vec<i32>,
}

impl CellsBuilder {
    pub fn with_capacity(rows: usize, bytes: usize) -> Self {
        let mut offsets = Vec::with_capacity(rows + 1);
        offsets.push(0);
        Self { bytes: Vec::with_capacity(bytes + WIDE_COPY), offsets }
    }

    pub fn rows(&self) -> usize {
        self.offsets.len() - 1
    }

    #[inline(always)]
    pub fn end_cell(&mut self) {
        self.offsets.push(self.bytes.len() as i32);
    }

    pub fn finish(self) -> Cells {
        assert!(i32::try_from(self.bytes.len()).is_ok(), "one batch holds more than 2 GiB of text");
        Cells { bytes: Buffer::from_vec(self.bytes), offsets: OffsetBuffer::new(self.offsets.into()) }
    }
}
