//! Gathers text and binary values end to end.

use std::sync::Arc;

use arrow_array::{ArrayRef, BinaryArray, BinaryViewArray, LargeBinaryArray};
use arrow_array::{LargeStringArray, StringArray, StringViewArray};
use arrow_buffer::{NullBuffer, OffsetBuffer, ScalarBuffer};
use arrow_schema::DataType;

use crate::memory::{BufferPool, PooledBuffer};
use crate::{Error, Result};

/// Copies values to `out`, and writes where each ends, counted from `base`. Returns the bytes copied.
///
/// A value is some bytes and how many of them it has. Most are short, and a `memcpy` call would cost more than
/// their bytes. So where there is room, `SHORT` bytes are copied, and the next value overwrites the excess.
#[inline(always)]
pub(crate) fn copy_texts<'a, const SHORT: usize, const OFFSET: usize>(
    values: impl Iterator<Item = (&'a [u8], usize)>,
    base: usize,
    ends: &mut [[u8; OFFSET]],
    out: &mut [u8],
) -> usize {
    let mut used = 0;
    for (end, (bytes, len)) in ends.iter_mut().zip(values) {
        match (out[used..].first_chunk_mut::<SHORT>(), bytes.first_chunk()) {
            (Some(out), Some(bytes)) if len <= SHORT => *out = *bytes,
            _ => out[used..used + len].copy_from_slice(&bytes[..len]),
        }
        used += len;
        end.copy_from_slice(&(base + used).to_le_bytes()[..OFFSET]);
    }
    used
}

/// An array of any text or binary type in the making.
pub(crate) struct TextBuilder {
    is_large: bool,
    offsets: PooledBuffer,
    data: PooledBuffer,
    /// The room that the buffers get at first.
    pub expected_rows: usize,
    pub expected_bytes: usize,
}

impl TextBuilder {
    pub fn new(data_type: &DataType, expected_rows: usize) -> Self {
        let is_large = matches!(data_type, DataType::LargeUtf8 | DataType::LargeBinary);
        let (offsets, data) = Default::default();
        Self { is_large, offsets, data, expected_rows, expected_bytes: 0 }
    }

    /// Fails if the offsets cannot take `bytes` more.
    pub fn check_room(&self, bytes: usize) -> Result<()> {
        let fits = self.is_large || self.data.len() + bytes <= i32::MAX as usize;
        if fits { Ok(()) } else { Err(Error::batch_too_large()) }
    }

    /// Room for the ends and the bytes of more values.
    fn extend(
        &mut self,
        pool: &Arc<BufferPool>,
        rows: usize,
        bytes: usize,
    ) -> Result<(&mut [u8], &mut [u8])> {
        self.check_room(bytes)?;
        let width = if self.is_large { 8 } else { 4 };
        if self.offsets.len() == 0 {
            self.offsets.extend(pool, width, width * (self.expected_rows + 1))?.fill(0);
        }
        Ok((self.offsets.extend(pool, width * rows, 0)?, self.data.extend(pool, bytes, self.expected_bytes)?))
    }

    /// Appends `values`, as for [`copy_texts`], which have at most `max_bytes` in all.
    #[inline(always)]
    pub fn append<'a, const SHORT: usize>(
        &mut self,
        pool: &Arc<BufferPool>,
        values: impl Iterator<Item = (&'a [u8], usize)>,
        rows: usize,
        max_bytes: usize,
    ) -> Result<()> {
        let (base, is_large) = (self.data.len(), self.is_large);
        let (ends, out) = self.extend(pool, rows, max_bytes)?;
        let used = match is_large {
            true => copy_texts::<SHORT, 8>(values, base, ends.as_chunks_mut().0, out),
            false => copy_texts::<SHORT, 4>(values, base, ends.as_chunks_mut().0, out),
        };
        self.data.truncate(base + used);
        Ok(())
    }

    /// Appends values that lie end to end in `bytes` already, given where each ends in it.
    pub fn append_adjacent(
        &mut self,
        pool: &Arc<BufferPool>,
        ends: impl ExactSizeIterator<Item = usize>,
        bytes: &[u8],
    ) -> Result<()> {
        let (base, is_large) = (self.data.len(), self.is_large);
        let (offsets, out) = self.extend(pool, ends.len(), bytes.len())?;
        out.copy_from_slice(bytes);
        if is_large {
            offsets
                .as_chunks_mut()
                .0
                .iter_mut()
                .zip(ends)
                .for_each(|(out, end)| *out = (base + end).to_le_bytes());
        } else {
            let offsets = offsets.as_chunks_mut().0.iter_mut();
            offsets.zip(ends).for_each(|(out, end)| *out = ((base + end) as u32).to_le_bytes());
        }
        Ok(())
    }

    /// # Safety
    /// Each value that was appended must be empty or a whole value of `data_type`, the type that the builder
    /// was made for. Each call must have given as many values as it said, with ends that rise within their bytes.
    pub unsafe fn finish(mut self, data_type: &DataType, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        self.extend(BufferPool::none(), 0, 0)?;
        let count = self.offsets.len() / if self.is_large { 8 } else { 4 };
        assert!(nulls.as_ref().is_none_or(|nulls| nulls.len() + 1 == count));
        let (offsets, data) = (self.offsets.into_buffer(), self.data.into_buffer());
        // SAFETY: the offsets start at 0 and end at the data's length, which `extend` kept within their type.
        // The caller vouches for those between, and for the encoding.
        Ok(unsafe {
            let small = || OffsetBuffer::new_unchecked(ScalarBuffer::<i32>::new(offsets.clone(), 0, count));
            let large = || OffsetBuffer::new_unchecked(ScalarBuffer::<i64>::new(offsets.clone(), 0, count));
            match data_type {
                DataType::Utf8 => Arc::new(StringArray::new_unchecked(small(), data, nulls)),
                DataType::LargeUtf8 => Arc::new(LargeStringArray::new_unchecked(large(), data, nulls)),
                DataType::Utf8View => {
                    Arc::new(StringViewArray::from(&StringArray::new_unchecked(small(), data, nulls)))
                }
                DataType::LargeBinary => Arc::new(LargeBinaryArray::new_unchecked(large(), data, nulls)),
                DataType::BinaryView => {
                    Arc::new(BinaryViewArray::from(&BinaryArray::new_unchecked(small(), data, nulls)))
                }
                _ => Arc::new(BinaryArray::new_unchecked(small(), data, nulls)),
            }
        })
    }
}
