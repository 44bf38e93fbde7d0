//! `take` for text and binary columns.
//!
//! Most values are short, and a `memcpy` call for each costs more than its bytes. Here a short value
//! is one fixed-size copy, whose excess the next value overwrites.

use std::sync::Arc;

use arrow_array::types::ByteArrayType;
use arrow_array::{Array, ArrayRef, GenericByteArray, UInt32Array};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, NullBuffer, OffsetBuffer};

use super::TooLarge;

const SHORT: usize = 64;

pub(super) fn take<T: ByteArrayType>(
    array: &GenericByteArray<T>,
    indices: &UInt32Array,
) -> Result<ArrayRef, TooLarge> {
    let (rows, from) = (indices.values(), array.value_offsets());
    let nulls = match array.nulls().filter(|nulls| nulls.null_count() > 0) {
        None => indices.nulls().cloned(),
        Some(nulls) => Some(NullBuffer::new(BooleanBuffer::collect_bool(rows.len(), |at| {
            indices.is_valid(at) && nulls.is_valid(rows[at] as usize)
        }))),
    };
    let nulls = nulls.filter(|nulls| nulls.null_count() > 0);

    let mut starts = vec![T::Offset::default(); rows.len()];
    let mut offsets = vec![T::Offset::default(); rows.len() + 1];
    let mut bytes = 0;
    for (at, ((&row, start), end)) in rows.iter().zip(&mut starts).zip(&mut offsets[1..]).enumerate() {
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(at)) {
            let bounds = &from[row as usize..row as usize + 2];
            *start = bounds[0];
            bytes += bounds[1].as_usize() - bounds[0].as_usize();
        }
        *end = T::Offset::usize_as(bytes);
    }
    T::Offset::from_usize(bytes).ok_or(TooLarge)?;

    let source = array.value_data();
    let mut data: Vec<u8> = Vec::with_capacity(bytes + SHORT);
    for (start, bounds) in starts.iter().zip(offsets.windows(2)) {
        let (at, len) = (bounds[0].as_usize(), bounds[1].as_usize() - bounds[0].as_usize());
        let (value, target) = (&source[start.as_usize()..], &mut data.spare_capacity_mut()[at..]);
        if len <= SHORT && value.len() >= SHORT {
            target[..SHORT].write_copy_of_slice(&value[..SHORT]);
        } else {
            target[..len].write_copy_of_slice(&value[..len]);
        }
    }
    // SAFETY: the loop wrote each value between its offsets, which ascend from 0 to `bytes`. They
    // are whole values of a valid array of the same type, and `nulls` has one bit for each.
    unsafe {
        data.set_len(bytes);
        let offsets = OffsetBuffer::new_unchecked(offsets.into());
        Ok(Arc::new(GenericByteArray::<T>::new_unchecked(offsets, data.into(), nulls)))
    }
}
