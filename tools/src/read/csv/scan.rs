//! Finds the separators and line ends that stand outside quotes, 64 bytes at a time.

use fearless_simd::{Level, Simd, SimdBase, SimdMask, dispatch, u8x64};

const BLOCK: usize = 64;

#[derive(Clone, Copy, Debug)]
pub struct Dialect {
    pub separator: u8,
    /// `\n`, with or without `\r` before it, or `\r` alone.
    pub newline: u8,
}

/// Where the fields of some rows are.
pub struct Index {
    /// Field `i` is the bytes from `starts[i]` up to its separator or line end at `starts[i + 1] - 1`.
    pub starts: Vec<u32>,
    /// Row `i` is the fields from `rows[i]` up to `rows[i + 1]`.
    pub rows: Vec<u32>,
    /// Whether any quote does more than enclose a field.
    pub has_inner_quotes: bool,
}

/// One bit for each byte of a block.
struct Marks {
    field_ends: u64,
    row_ends: u64,
    inner_quotes: u64,
}

impl Dialect {
    /// The length of the whole rows at the start of `bytes`.
    pub fn whole_rows(self, bytes: &[u8]) -> usize {
        dispatch!(Level::new(), simd => self.whole_rows_with(simd, bytes))
    }

    pub fn index(self, bytes: &[u8]) -> Index {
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
    fn index_with<S: Simd>(self, simd: S, bytes: &[u8]) -> Index {
        let (mut starts, mut rows) = (Vec::with_capacity(bytes.len() / 6), Vec::new());
        starts.push(0);
        rows.push(0);
        let (mut scanner, mut inner_quotes) = (Scanner::new(self), 0);
        for base in (0..bytes.len()).step_by(BLOCK) {
            let mut marks = scanner.scan(simd, &bytes[base..]);
            inner_quotes |= marks.inner_quotes;
            while marks.row_ends != 0 {
                let before = !marks.row_ends & (marks.row_ends - 1);
                rows.push(starts.len() as u32 + (marks.field_ends & before).count_ones());
                marks.row_ends &= marks.row_ends - 1;
            }
            // Several at a time, past the last one, since a branch on their number is mispredicted.
            let length = starts.len() + marks.field_ends.count_ones() as usize;
            while starts.len() < length {
                let mut group = [0; 16];
                for start in &mut group {
                    *start = base as u32 + marks.field_ends.trailing_zeros() + 1;
                    marks.field_ends &= marks.field_ends.wrapping_sub(1);
                }
                starts.extend_from_slice(&group);
            }
            starts.truncate(length);
        }
        Index { starts, rows, has_inner_quotes: inner_quotes != 0 }
    }
}

/// What one block leaves to the next.
struct Scanner {
    dialect: Dialect,
    /// All ones inside quotes.
    quoted: u64,
    after_field_end: u64,
    after_closing: u64,
}

impl Scanner {
    fn new(dialect: Dialect) -> Self {
        Self { dialect, quoted: 0, after_field_end: 1, after_closing: 0 }
    }

    /// Scans the first block of `bytes`.
    #[inline(always)]
    fn scan<S: Simd>(&mut self, simd: S, bytes: &[u8]) -> Marks {
        let block = if bytes.len() >= BLOCK {
            u8x64::from_slice(simd, &bytes[..BLOCK])
        } else {
            let mut padded = [0; BLOCK];
            padded[..bytes.len()].copy_from_slice(bytes);
            u8x64::from_slice(simd, &padded)
        };
        let newlines = block.simd_eq(self.dialect.newline).to_bitmask();
        let ends = newlines | block.simd_eq(self.dialect.separator).to_bitmask();
        let mut quotes = block.simd_eq(b'"').to_bitmask();
        let mut inner_quotes = 0;
        loop {
            // An opening quote counts as quoted, and a closing one does not.
            let quoted = prefix_xor(quotes) ^ self.quoted;
            let (opening, closing, field_ends) = (quotes & quoted, quotes & !quoted, ends & !quoted);
            let after_closing = closing << 1 | self.after_closing;
            let stray = opening & !(field_ends << 1 | self.after_field_end | after_closing);
            inner_quotes |= stray | (opening & after_closing);
            if stray == 0 {
                self.quoted = (quoted as i64 >> 63) as u64;
                (self.after_field_end, self.after_closing) = (field_ends >> 63, closing >> 63);
                return Marks { field_ends, row_ends: newlines & !quoted, inner_quotes };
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

/// Appends the value of a field that starts with a quote. `None` if text follows the closing quote.
pub fn unquote(field: &[u8], value: &mut Vec<u8>) -> Option<()> {
    let mut rest = &field[1..];
    loop {
        let quote = memchr::memchr(b'"', rest)?;
        value.extend_from_slice(&rest[..quote]);
        match &rest[quote + 1..] {
            [] => return Some(()),
            [b'"', after @ ..] => rest = after,
            _ => return None,
        }
        value.push(b'"');
    }
}
