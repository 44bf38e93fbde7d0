//! Takes dictionary and run-end encodings off a column.

use std::sync::Arc;

use arrow_array::builder::make_view;
use arrow_array::cast::AsArray;
use arrow_array::types::{
    BinaryType, BinaryViewType, ByteArrayType, ByteViewType, Int16Type, Int32Type, Int64Type,
    LargeBinaryType, LargeUtf8Type, RunEndIndexType, StringViewType, UInt64Type, Utf8Type,
};
use arrow_array::{Array, ArrayRef, GenericByteViewArray, UInt32Array, make_array, new_null_array};
use arrow_buffer::{ArrowNativeType, NullBuffer};
use arrow_schema::DataType;

use super::widen;
use crate::{Result, array};

/// `array` without encodings at top level. Encoded text and binary become views of the same bytes.
pub(crate) fn decode(array: &ArrayRef) -> Result<ArrayRef> {
    let Some((values, indices)) = values_and_indices(array) else { return Ok(array.clone()) };
    let values = decode(&values)?;
    match values.data_type() {
        DataType::Utf8 => views::<Utf8Type, StringViewType>(&values, &indices),
        DataType::LargeUtf8 => views::<LargeUtf8Type, StringViewType>(&values, &indices),
        DataType::Binary => views::<BinaryType, BinaryViewType>(&values, &indices),
        DataType::LargeBinary => views::<LargeBinaryType, BinaryViewType>(&values, &indices),
        _ => gather(&values, &indices),
    }
}

/// The values of an encoded array, and which of them each row has.
pub(super) fn values_and_indices(array: &ArrayRef) -> Option<(ArrayRef, ArrayRef)> {
    fn run_indices<R: RunEndIndexType>(array: &ArrayRef) -> (ArrayRef, ArrayRef) {
        let runs = array.as_run::<R>();
        let mut indices = Vec::with_capacity(runs.len());
        for (run, end) in runs.run_ends().sliced_values().enumerate() {
            indices.resize(end.as_usize(), run as u32);
        }
        (runs.values_slice(), Arc::new(UInt32Array::from(indices)))
    }
    match array.data_type() {
        DataType::Dictionary(..) => {
            let dictionary = array.as_any_dictionary();
            Some((dictionary.values().clone(), make_array(dictionary.keys().to_data())))
        }
        DataType::RunEndEncoded(ends, _) => Some(match ends.data_type() {
            DataType::Int16 => run_indices::<Int16Type>(array),
            DataType::Int32 => run_indices::<Int32Type>(array),
            _ => run_indices::<Int64Type>(array),
        }),
        _ => None,
    }
}

/// The rows of `values` at `indices`, which may be NULL.
pub(crate) fn gather(values: &dyn Array, indices: &dyn Array) -> Result<ArrayRef> {
    if values.is_empty() {
        return Ok(new_null_array(values.data_type(), indices.len()));
    }
    let indices = widen(&make_array(indices.to_data()), &DataType::UInt32)?;
    array::take(values, indices.as_primitive())
}

/// The rows of `values` at `indices` as views. The cost depends on the rows alone, not on the size of `values`.
fn views<T, V>(values: &ArrayRef, indices: &ArrayRef) -> Result<ArrayRef>
where
    T: ByteArrayType,
    V: ByteViewType<Native = T::Native>,
    GenericByteViewArray<V>: for<'a> From<&'a arrow_array::GenericByteArray<T>>,
{
    let values = values.as_bytes::<T>();
    if values.len() <= indices.len() || values.values().len() > i32::MAX as usize {
        return gather(&GenericByteViewArray::<V>::from(values), indices);
    }
    let indices = widen(indices, &DataType::UInt64)?;
    let indices = indices.as_primitive::<UInt64Type>();
    let entry = |row: usize| indices.value(row) as usize;
    let nulls = match values.nulls() {
        Some(nulls) => {
            Some((0..indices.len()).map(|row| indices.is_valid(row) && nulls.is_valid(entry(row))).collect())
        }
        None => indices.nulls().cloned(),
    };
    let view = |row: usize| match nulls.as_ref().is_some_and(|nulls: &NullBuffer| nulls.is_null(row)) {
        true => 0,
        false => {
            let offset = values.value_offsets()[entry(row)].as_usize() as u32;
            make_view(values.value(entry(row)).as_ref(), 0, offset)
        }
    };
    let views = (0..indices.len()).map(view).collect();
    // SAFETY: each view is empty, or is one whole value of an array of the same native type, at its offset
    // in that array's data. The data is buffer 0 here, and is short enough for 32-bit offsets.
    Ok(Arc::new(unsafe { GenericByteViewArray::<V>::new_unchecked(views, [values.values().clone()], nulls) }))
}
