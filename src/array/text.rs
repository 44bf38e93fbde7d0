//! Text and binary columns in any of their forms, and short values packed into words.

use std::ops::Range;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_buffer::{ArrowNativeType, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow_schema::DataType;

use super::views::{view_bytes, views_of};
use crate::simd::prefetch;

/// Values of up to 63 bytes can be stored in place, with their length in the last byte.
pub(crate) const MAX_SHORT_WORDS: usize = 8;

pub(crate) fn is_text(data_type: &DataType) -> bool {
    use DataType::{Binary, BinaryView, LargeBinary, LargeUtf8, Utf8, Utf8View};
    matches!(data_type, Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView)
}

/// The values of a text or binary column.
#[derive(Clone)]
pub(crate) struct Text {
    buffers: TextBuffers,
    /// These rows read as empty. What lies under a NULL may be huge, not UTF-8, or not meant to be seen.
    nulls: Option<NullBuffer>,
}

#[derive(Clone)]
enum TextBuffers {
    Small(OffsetBuffer<i32>, Buffer),
    Large(OffsetBuffer<i64>, Buffer),
    Views(ScalarBuffer<u128>, std::sync::Arc<[Buffer]>),
    FixedSize(usize, Buffer),
}

impl Text {
    pub fn of(array: &dyn Array) -> Option<Self> {
        macro_rules! parts {
            ($form:ident, $array:expr) => {
                TextBuffers::$form($array.offsets().clone(), $array.values().clone())
            };
        }
        let buffers = match array.data_type() {
            DataType::Utf8 => parts!(Small, array.as_string::<i32>()),
            DataType::Binary => parts!(Small, array.as_binary::<i32>()),
            DataType::LargeUtf8 => parts!(Large, array.as_string::<i64>()),
            DataType::LargeBinary => parts!(Large, array.as_binary::<i64>()),
            DataType::FixedSizeBinary(width) => {
                TextBuffers::FixedSize(*width as usize, array.as_fixed_size_binary().values().clone())
            }
            _ => views_of(array).map(|(views, buffers)| TextBuffers::Views(views, buffers))?,
        };
        Some(Self { buffers, nulls: array.nulls().filter(|nulls| nulls.null_count() > 0).cloned() })
    }

    pub fn from_offsets(offsets: OffsetBuffer<i64>, data: Buffer) -> Self {
        Self { buffers: TextBuffers::Large(offsets, data), nulls: None }
    }

    /// For a reader that masks the NULLs itself. It then sees arbitrary bytes for them.
    pub fn without_nulls(self) -> Self {
        Self { nulls: None, ..self }
    }

    /// A value's bytes and its length. The bytes run on to the end of its buffer, so that whole words can be loaded.
    #[inline(always)]
    pub fn value(&self, row: usize) -> (&[u8], usize) {
        match &self.buffers {
            _ if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) => (&[], 0),
            TextBuffers::Small(offsets, data) => {
                (&data[offsets[row] as usize..], (offsets[row + 1] - offsets[row]) as usize)
            }
            TextBuffers::Large(offsets, data) => {
                (&data[offsets[row] as usize..], (offsets[row + 1] - offsets[row]) as usize)
            }
            TextBuffers::Views(views, buffers) => view_bytes(views, buffers, row),
            TextBuffers::FixedSize(width, data) => (&data[row * width..], *width),
        }
    }

    /// Calls `visit(index in rows, bytes, length)` with each [`value`](Self::value).
    #[inline(always)]
    pub fn for_each<'a>(&'a self, rows: Range<usize>, mut visit: impl FnMut(usize, &'a [u8], usize)) {
        macro_rules! by_offsets {
            ($offsets:expr, $data:expr) => {{
                let data: &[u8] = $data;
                for (at, ends) in $offsets[rows.start..=rows.end].windows(2).enumerate() {
                    visit(at, &data[ends[0] as usize..], (ends[1] - ends[0]) as usize);
                }
            }};
        }
        match (&self.buffers, &self.nulls) {
            (TextBuffers::Small(offsets, data), None) => by_offsets!(offsets, data),
            (TextBuffers::Large(offsets, data), None) => by_offsets!(offsets, data),
            _ => {
                for (at, row) in rows.enumerate() {
                    let (bytes, len) = self.value(row);
                    visit(at, bytes, len);
                }
            }
        }
    }

    /// The two buffers that reading `rows` goes through, up to their end, with about how many bytes a row takes.
    pub fn extents(&self, rows: Range<usize>) -> [(&[u8], usize); 2] {
        fn by_offsets<'a, O: ArrowNativeType>(
            offsets: &'a OffsetBuffer<O>,
            data: &'a [u8],
            rows: Range<usize>,
        ) -> [(&'a [u8], usize); 2] {
            let (start, end) = (offsets[rows.start].as_usize(), offsets[rows.end].as_usize());
            let offsets = &offsets.inner().inner()[..rows.end * size_of::<O>()];
            [(offsets, size_of::<O>()), (&data[..end], (end - start).div_ceil(rows.len().max(1)))]
        }
        match &self.buffers {
            TextBuffers::Small(offsets, data) => by_offsets(offsets, data, rows),
            TextBuffers::Large(offsets, data) => by_offsets(offsets, data, rows),
            TextBuffers::Views(views, _) => [(&views.inner()[..16 * rows.end], 16), (&[], 0)],
            TextBuffers::FixedSize(width, data) => [(&data[..width * rows.end], *width), (&[], 0)],
        }
    }

    /// Calls `visit(index in rows, words)` with each value padded with zeros, and its length in the last byte.
    /// One that is too long gives words that equal those of no value that fits.
    #[inline(always)]
    pub fn pack_each<const WORDS: usize>(
        &self,
        rows: Range<usize>,
        mut visit: impl FnMut(usize, [u64; WORDS]),
    ) {
        if let (TextBuffers::Small(offsets, data), None) = (&self.buffers, &self.nulls)
            && let Some(last_start) = data.len().checked_sub(8 * WORDS)
            && offsets[rows.end] as usize <= last_start
        {
            let (offsets, data) = (&offsets[rows.start..=rows.end], &data[..last_start + 8 * WORDS]);
            for (at, (&start, &end)) in offsets.iter().zip(&offsets[1..]).enumerate() {
                // Clamping needs no branch, unlike a bounds check.
                let bytes = &data[last_start.min(start as u32 as usize)..][..8 * WORDS];
                // Wider values take long enough to pack that the next ones can load meanwhile.
                if WORDS > 2 {
                    prefetch(bytes.as_ptr().wrapping_add(4096));
                }
                visit(at, pack(bytes, (end - start) as u32 as usize));
            }
            return;
        }
        self.for_each(
            rows,
            #[inline(always)]
            |at, bytes, len| {
                let mut padded = [[0; 8]; WORDS];
                let whole = bytes.get(..8 * WORDS).unwrap_or_else(|| {
                    padded.as_flattened_mut()[..bytes.len()].copy_from_slice(bytes);
                    padded.as_flattened()
                });
                visit(at, pack(whole, len));
            },
        );
    }

    #[inline(always)]
    pub fn statistics(&self, rows: usize) -> TextStatistics {
        let (mut longest, mut bytes) = (0, 0);
        if let (TextBuffers::Small(offsets, _), None) = (&self.buffers, &self.nulls) {
            longest =
                offsets.iter().zip(&offsets[1..]).map(|(start, end)| end - start).max().unwrap_or(0) as usize;
            bytes = (offsets[rows] - offsets[0]) as usize;
        } else {
            self.for_each(0..rows, |_, _, len| (longest, bytes) = (longest.max(len), bytes + len));
        }
        TextStatistics { longest, bytes, rows }
    }
}

/// The lengths in a text column.
#[derive(Clone, Copy, Default)]
pub(crate) struct TextStatistics {
    pub longest: usize,
    pub bytes: usize,
    pub rows: usize,
}

impl TextStatistics {
    pub fn merge(&mut self, other: Self) {
        self.longest = self.longest.max(other.longest);
        self.bytes += other.bytes;
        self.rows += other.rows;
    }

    /// The words that hold any value in place, if that is at most `max_words` and not mostly padding.
    pub fn short_words(&self, max_words: usize) -> Option<usize> {
        let words = self.longest / 8 + 1;
        (words <= max_words && (words <= 3 || self.longest * self.rows <= 3 * self.bytes)).then_some(words)
    }
}

/// The first `len` of `bytes`, which fill the words.
#[inline(always)]
fn pack<const WORDS: usize>(bytes: &[u8], len: usize) -> [u64; WORDS] {
    const MAX_BYTES: usize = 8 * MAX_SHORT_WORDS;
    static MASKS: [[u8; MAX_BYTES]; 2] = [[0xff; MAX_BYTES], [0; MAX_BYTES]];
    let len = len.min(8 * WORDS);
    let (bytes, masks) =
        (bytes.as_chunks().0, MASKS.as_flattened()[MAX_BYTES - len..][..8 * WORDS].as_chunks().0);
    let mut words = std::array::from_fn(|at| u64::from_le_bytes(bytes[at]) & u64::from_le_bytes(masks[at]));
    words[WORDS - 1] |= (len as u64) << 56;
    words
}
