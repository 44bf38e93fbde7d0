//! Finds the separators and line ends that stand outside quotes, 64 bytes at a time.

use std::ops::Range;

use fearless_simd::{Level, Simd, SimdBase, SimdMask, dispatch, u8x64};

const BLOCK: usize = 64;
pub const MAX_COLUMNS: usize = 100_000;

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub separator: u8,
    /// `\n`, with or without `\r` before it, or `\r` alone.
    pub newline: u8,
    /// Whether one space after a separator belongs to the separator.
    pub skips_space: bool,
}

/// Where the fields of some rows are.
pub struct FieldIndex {
    /// Field `i` is the bytes from `starts[i]` up to its separator or line end at `starts[i + 1] - 1`.
    pub starts: Vec<u32>,
    /// Row `i` is the fields from `rows[i]` up to `rows[i + 1]`.
    pub rows: Vec<u32>,
    /// Whether any quote does more than enclose a field.
    pub has_inner_quotes: bool,
    /// If not, only a separator or a line end follows each closing quote.
    pub may_have_broken_quotes: bool,
}

/// One bit for each byte of a block.
struct BlockMasks {
    field_ends: u64,
    row_ends: u64,
    inner_quotes: u64,
    /// Text after a closing quote, or after an unquoted `other_newline`, which may itself follow one.
    suspects: u64,
}

impl Dialect {
    /// CR in a file of LFs, and LF in a file of CRs. At the end of a row it counts as part of the line end.
    pub fn other_newline(self) -> u8 {
        b'\r' ^ b'\n' ^ self.newline
    }

    /// The bytes of `field` without what belongs to the separator before it or the line end after it.
    #[inline(always)]
    pub fn trim(self, bytes: &[u8], mut field: Range<usize>, is_first: bool, is_last: bool) -> Range<usize> {
        if self.skips_space && !is_first && bytes[field.start] == b' ' {
            field.start += 1;
        }
        while is_last && field.end > field.start && bytes[field.end - 1] == self.other_newline() {
            field.end -= 1;
        }
        field
    }

    /// The trimmed fields of a row. `starts` has those of its fields, and that of the next row.
    pub fn fields<'a>(self, bytes: &'a [u8], starts: &'a [u32]) -> impl Iterator<Item = &'a [u8]> {
        starts.windows(2).enumerate().map(move |(at, field)| {
            &bytes
                [self.trim(bytes, field[0] as usize..field[1] as usize - 1, at == 0, at + 2 == starts.len())]
        })
    }

    /// The length of the whole rows at the start of `bytes`.
    pub fn whole_rows(self, bytes: &[u8]) -> usize {
        dispatch!(Level::new(), simd => self.whole_rows_with(simd, bytes))
    }

    /// It ends inside a row that has more than `MAX_COLUMNS` fields, since their starts would outweigh the text.
    pub fn index(self, bytes: &[u8]) -> FieldIndex {
        dispatch!(Level::new(), simd => self.index_with(simd, bytes))
    }

    #[inline(always)]
    fn whole_rows_with<S: Simd>(self, simd: S, bytes: &[u8]) -> usize {
        let (mut scanner, mut length) = (Scanner::new(self), 0);
        for base in (0..bytes.len()).step_by(BLOCK) {
            let row_ends = scanner.scan(simd, &bytes[base..]).row_ends;
            length = if row_ends == 0 { length } else { base + BLOCK - row_ends.leading_zeros() as usize };
        }
        length
    }

    #[inline(always)]
    fn index_with<S: Simd>(self, simd: S, bytes: &[u8]) -> FieldIndex {
        let (mut starts, mut rows) = (Vec::with_capacity(bytes.len() / 6), Vec::new());
        starts.push(0);
        rows.push(0);
        let (mut scanner, mut inner_quotes, mut suspects) = (Scanner::new(self), 0, 0);
        for base in (0..bytes.len()).step_by(BLOCK) {
            let mut masks = scanner.scan(simd, &bytes[base..]);
            inner_quotes |= masks.inner_quotes;
            suspects |= masks.suspects;
            while masks.row_ends != 0 {
                let before = !masks.row_ends & (masks.row_ends - 1);
                rows.push(starts.len() as u32 + (masks.field_ends & before).count_ones());
                masks.row_ends &= masks.row_ends - 1;
            }
            // Starts are written in groups and the excess is cut off, since a branch on their number is mispredicted.
            let length = starts.len() + masks.field_ends.count_ones() as usize;
            while starts.len() < length {
                let mut group = [0; 16];
                for start in &mut group {
                    *start = base as u32 + masks.field_ends.trailing_zeros() + 1;
                    masks.field_ends &= masks.field_ends.wrapping_sub(1);
                }
                starts.extend_from_slice(&group);
            }
            starts.truncate(length);
            if length - 1 - rows[rows.len() - 1] as usize > MAX_COLUMNS {
                rows.push(length as u32 - 1);
                break;
            }
        }
        FieldIndex {
            starts,
            rows,
            has_inner_quotes: inner_quotes != 0,
            may_have_broken_quotes: suspects != 0,
        }
    }
}

/// Carries from one block to the next. Each `after_` field is 1 if the next byte follows such a byte.
struct Scanner {
    dialect: Dialect,
    /// All ones inside quotes.
    quoted: u64,
    /// A separator, its space, or a line end.
    after_delimiter: u64,
    after_separator: u64,
    after_closing: u64,
    after_other_newline: u64,
}

impl Scanner {
    fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            quoted: 0,
            after_delimiter: 1,
            after_separator: 0,
            after_closing: 0,
            after_other_newline: 0,
        }
    }

    /// Scans the first block of `bytes`.
    #[inline(always)]
    fn scan<S: Simd>(&mut self, simd: S, bytes: &[u8]) -> BlockMasks {
        let block = if bytes.len() >= BLOCK {
            u8x64::from_slice(simd, &bytes[..BLOCK])
        } else {
            let mut padded = [0; BLOCK];
            padded[..bytes.len()].copy_from_slice(bytes);
            u8x64::from_slice(simd, &padded)
        };
        let newlines = block.simd_eq(self.dialect.newline).to_bitmask();
        let ends = newlines | block.simd_eq(self.dialect.separator).to_bitmask();
        let other_newlines = block.simd_eq(self.dialect.other_newline()).to_bitmask();
        let spaces = if self.dialect.skips_space { block.simd_eq(b' ').to_bitmask() } else { 0 };
        let mut quotes = block.simd_eq(b'"').to_bitmask();
        let mut inner_quotes = 0;
        loop {
            // An opening quote counts as quoted, and a closing one does not.
            let quoted = prefix_xor(quotes) ^ self.quoted;
            let (opening, closing, field_ends) = (quotes & quoted, quotes & !quoted, ends & !quoted);
            let after_closing = closing << 1 | self.after_closing;
            let separators = field_ends & !newlines;
            let delimiters = field_ends | (spaces & (separators << 1 | self.after_separator));
            let stray = opening & !(delimiters << 1 | self.after_delimiter | after_closing);
            inner_quotes |= stray | (opening & after_closing);
            if stray == 0 {
                let other_newlines = other_newlines & !quoted;
                let after_other_newline = other_newlines << 1 | self.after_other_newline;
                let suspects = ((after_closing & !(ends | quotes)) | (after_other_newline & !newlines))
                    & !other_newlines;
                self.quoted = (quoted as i64 >> 63) as u64;
                (self.after_delimiter, self.after_separator) = (delimiters >> 63, separators >> 63);
                (self.after_closing, self.after_other_newline) = (closing >> 63, other_newlines >> 63);
                return BlockMasks { field_ends, row_ends: newlines & !quoted, inner_quotes, suspects };
            }
            // A quote in the middle of a field, as in `5" nail`, is only text.
            quotes ^= 1 << stray.trailing_zeros();
        }
    }
}

/// Bit `i` of the result is the parity of the bits up to `i`.
#[inline(always)]
fn prefix_xor(mut bits: u64) -> u64 {
    for shift in [1, 2, 4, 8, 16, 32] {
        bits ^= bits << shift;
    }
    bits
}

/// Gives `append` the parts of the value of a field that starts with a quote. `None` if text follows the closing quote.
pub fn unquote(field: &[u8], mut append: impl FnMut(&[u8])) -> Option<()> {
    let mut rest = &field[1..];
    loop {
        let quote = memchr::memchr(b'"', rest)?;
        append(&rest[..quote]);
        match &rest[quote + 1..] {
            [] => return Some(()),
            [b'"', after @ ..] => rest = after,
            _ => return None,
        }
        append(b"\"");
    }
}
