//! Text and binary columns in any of their forms, and short values packed into words.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryArray, BinaryViewArray, LargeBinaryArray, StringArray};
use arrow_array::{LargeStringArray, StringViewArray};
use arrow_buffer::{ArrowNativeType, Buffer, NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow_data::{ByteView, MAX_INLINE_VIEW_LEN};
use arrow_schema::DataType;

use crate::simd::prefetch;

/// Values of up to 63 bytes can be stored in place, with their length in the last byte.
pub(crate) const MAX_SHORT_WORDS: usize = 8;

pub(crate) fn is_text(data_type: &DataType) -> bool {
    use DataType::{Binary, BinaryView, LargeBinary, LargeUtf8, Utf8, Utf8View};
    matches!(data_type, Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView)
}

/// The bytes of a column's values, without their validity.
#[derive(Clone)]
pub(crate) enum Text {
    Small(OffsetBuffer<i32>, Buffer),
    Large(OffsetBuffer<i64>, Buffer),
    Views(BinaryViewArray),
    Even(usize, Buffer),
}

impl Text {
    pub fn of(array: &dyn Array) -> Option<Self> {
        macro_rules! parts {
            ($encoding:ident, $array:expr) => {
                Self::$encoding($array.offsets().clone(), $array.values().clone())
            };
        }
        Some(match array.data_type() {
            DataType::Utf8 => parts!(Small, array.as_string::<i32>()),
            DataType::Binary => parts!(Small, array.as_binary::<i32>()),
            DataType::LargeUtf8 => parts!(Large, array.as_string::<i64>()),
            DataType::LargeBinary => parts!(Large, array.as_binary::<i64>()),
            DataType::Utf8View => Self::Views(array.as_string_view().clone().to_binary_view()),
            DataType::BinaryView => Self::Views(array.as_binary_view().clone()),
            DataType::FixedSizeBinary(width) => {
                Self::Even(*width as usize, array.as_fixed_size_binary().values().clone())
            }
            _ => return None,
        })
    }

    /// Calls `visit(index in rows, bytes, length)`. The bytes run on to the end of the value's
    /// buffer, so that whole words can be loaded from them.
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
        match self {
            Self::Small(offsets, data) => by_offsets!(offsets, data),
            Self::Large(offsets, data) => by_offsets!(offsets, data),
            Self::Even(width, data) => {
                rows.enumerate().for_each(|(at, row)| visit(at, &data[row * width..], *width))
            }
            Self::Views(array) => {
                let (views, buffers) = (array.views(), array.data_buffers());
                let inline = views.inner().as_slice();
                for (at, row) in rows.enumerate() {
                    let view = ByteView::from(views[row]);
                    let bytes = if view.length <= MAX_INLINE_VIEW_LEN {
                        Some(&inline[row * 16 + 4..])
                    } else {
                        buffers
                            .get(view.buffer_index as usize)
                            .and_then(|data| data.get(view.offset as usize..))
                    };
                    // The view of a NULL may point anywhere.
                    let bytes = bytes.unwrap_or_default();
                    visit(at, bytes, bytes.len().min(view.length as usize));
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
        match self {
            Self::Small(offsets, data) => by_offsets(offsets, data, rows),
            Self::Large(offsets, data) => by_offsets(offsets, data, rows),
            Self::Views(array) => [(&array.views().inner()[..16 * rows.end], 16), (&[], 0)],
            Self::Even(width, data) => [(&data[..width * rows.end], *width), (&[], 0)],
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
        if let Self::Small(offsets, data) = self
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
        if let Self::Small(offsets, _) = self {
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

    /// The words that hold any value in place, if that is at most `most` and not mostly padding.
    pub fn short_words(&self, most: usize) -> Option<usize> {
        let words = self.longest / 8 + 1;
        (words <= most && (words <= 3 || self.longest * self.rows <= 3 * self.bytes)).then_some(words)
    }
}

/// The first `len` of `bytes`, which fill the words.
#[inline(always)]
fn pack<const WORDS: usize>(bytes: &[u8], len: usize) -> [u64; WORDS] {
    const MOST: usize = 8 * MAX_SHORT_WORDS;
    static MASKS: [[u8; MOST]; 2] = [[0xff; MOST], [0; MOST]];
    let len = len.min(8 * WORDS);
    let (bytes, masks) = (bytes.as_chunks().0, MASKS.as_flattened()[MOST - len..][..8 * WORDS].as_chunks().0);
    let mut words = std::array::from_fn(|at| u64::from_le_bytes(bytes[at]) & u64::from_le_bytes(masks[at]));
    words[WORDS - 1] |= (len as u64) << 56;
    words
}

/// An array of any text or binary type.
///
/// # Safety
/// `offsets` must rise from 0 to at most `data.len()`, and cut `data` into values of `data_type`.
pub(crate) unsafe fn text_array(
    data_type: &DataType,
    offsets: ScalarBuffer<i32>,
    data: Buffer,
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    // SAFETY: the caller vouches for the offsets and for the encoding.
    unsafe {
        let offsets = OffsetBuffer::new_unchecked(offsets);
        let wide = || OffsetBuffer::new_unchecked(offsets.iter().map(|&offset| i64::from(offset)).collect());
        match data_type {
            DataType::Utf8 => Arc::new(StringArray::new_unchecked(offsets, data, nulls)),
            DataType::LargeUtf8 => Arc::new(LargeStringArray::new_unchecked(wide(), data, nulls)),
            DataType::Utf8View => {
                Arc::new(StringViewArray::from(&StringArray::new_unchecked(offsets, data, nulls)))
            }
            DataType::LargeBinary => Arc::new(LargeBinaryArray::new_unchecked(wide(), data, nulls)),
            DataType::BinaryView => {
                Arc::new(BinaryViewArray::from(&BinaryArray::new_unchecked(offsets, data, nulls)))
            }
            _ => Arc::new(BinaryArray::new_unchecked(offsets, data, nulls)),
        }
    }
}
