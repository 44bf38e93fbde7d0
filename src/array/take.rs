//! Gathers rows of one array by their numbers. It is the path of every probe column.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::ByteArrayType;
use arrow_array::{Array, ArrayRef, BooleanArray, GenericByteArray, StructArray, UInt32Array, make_array};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow_schema::DataType;

use super::bits::gather_bits;
use super::dictionary::dictionary_array;
use super::fixed::{Fixed, fixed_array};
use super::gather::{Sharing, gather, gather_texts};
use super::spans::{Span, Spans};
use super::views::{view_array, views_of};
use crate::Result;
use crate::memory::BufferPool;

/// As [`take`](super::take), into buffers of `pool`.
pub(crate) fn take_with(
    array: &dyn Array,
    indices: &UInt32Array,
    pool: &Arc<BufferPool>,
) -> Result<ArrayRef> {
    let (data_type, rows) = (array.data_type(), &indices.values()[..]);
    if indices.null_count() > 0 || array.is_empty() {
        return take_spans(array, indices, pool);
    }
    let nulls = || {
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        nulls.map(|nulls| NullBuffer::new(gather_bits(nulls.inner(), rows)))
    };
    let take_fixed = |fixed: Fixed| {
        let mut values = pool.filled(rows.len() * fixed.width)?;
        fixed.gather(rows, values.bytes_mut());
        Ok::<_, crate::Error>(values.into_buffer())
    };
    if let Some(fixed) = Fixed::of(array) {
        return fixed_array(data_type, take_fixed(fixed)?, nulls());
    }
    if let Some((views, buffers)) = views_of(array) {
        let views = take_fixed(Fixed { bytes: views.into_inner(), width: size_of::<u128>() })?;
        // SAFETY: each view was copied from `array` with its validity bit, and the buffers are that array's.
        return Ok(unsafe {
            view_array(data_type, ScalarBuffer::new(views, 0, rows.len()), buffers, nulls())
        });
    }
    match data_type {
        DataType::Utf8 => take_texts(array.as_string::<i32>(), rows, nulls(), pool),
        DataType::LargeUtf8 => take_texts(array.as_string::<i64>(), rows, nulls(), pool),
        DataType::Binary => take_texts(array.as_binary::<i32>(), rows, nulls(), pool),
        DataType::LargeBinary => take_texts(array.as_binary::<i64>(), rows, nulls(), pool),
        DataType::Boolean => {
            let values: BooleanBuffer = gather_bits(array.as_boolean().values(), rows);
            Ok(Arc::new(BooleanArray::new(values, nulls())))
        }
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            let codes = take_with(dictionary.keys(), indices, pool)?;
            // SAFETY: each code was copied from `array` with its validity bit, and the values are that array's.
            Ok(unsafe { dictionary_array(data_type, &codes, dictionary.values()) })
        }
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().map(|column| take_with(column, indices, pool));
            let columns = columns.collect::<Result<_>>()?;
            // SAFETY: each column has the same rows of the field that it came from, and so have the NULLs.
            Ok(Arc::new(unsafe {
                StructArray::new_unchecked_with_length(fields.clone(), columns, nulls(), rows.len())
            }))
        }
        _ => take_spans(array, indices, pool),
    }
}

/// `nulls` are those of the result. What lies under them is left out.
fn take_texts<T: ByteArrayType>(
    array: &GenericByteArray<T>,
    rows: &[u32],
    nulls: Option<NullBuffer>,
    pool: &Arc<BufferPool>,
) -> Result<ArrayRef> {
    let (offsets, data, valid) = (array.value_offsets(), array.value_data(), nulls.as_ref());
    let values = rows.iter().enumerate().map(move |(at, &row)| {
        let (start, end) = (offsets[row as usize].as_usize(), offsets[row as usize + 1].as_usize());
        (&data[start..], if valid.is_none_or(|valid| valid.is_valid(at)) { end - start } else { 0 })
    });
    // SAFETY: each value is a whole one of `array`, or empty.
    unsafe { gather_texts(&T::DATA_TYPE, values, rows.len(), nulls.clone(), pool) }
}

fn take_spans(array: &dyn Array, indices: &UInt32Array, pool: &Arc<BufferPool>) -> Result<ArrayRef> {
    let spans: Spans =
        indices.iter().map(|row| row.map_or(Span::nulls(1), |row| Span::row(0, row as usize))).collect();
    gather(array.data_type(), &[array], &spans, Sharing::Values, pool).map(make_array)
}
