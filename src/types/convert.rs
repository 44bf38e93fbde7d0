//! Chooses the exact conversion for a pair of types.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, FixedSizeBinaryArray, new_null_array};
use arrow_buffer::{BooleanBuffer, Buffer};
use arrow_schema::DataType;

use super::decode::{decode, gather, values_and_indices};
use super::kernels::with_nulls;
use super::{Class, Conformed, convert_bytes, float, nested, scaled};
use crate::Result;

/// What becomes of `-0.0` and of NaNs with other bits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FloatMode {
    /// Equal values get equal bits.
    Canonical,
    Unchanged,
}

/// `array` in exactly the type `to`. If the two types cannot be compared, every value is out of range.
pub(super) fn convert(array: &ArrayRef, to: &DataType, floats: FloatMode) -> Result<Conformed> {
    let (from, class) = (Class::of(array.data_type()), Class::of(to));
    let may_hold_floats = class == Class::Float || class.is_nested();
    if array.data_type() == to && !(may_hold_floats && floats == FloatMode::Canonical) {
        return Ok(Conformed::exact(array.clone()));
    }
    if from == Class::Null {
        return Ok(Conformed::exact(new_null_array(to, array.len())));
    }
    if !from.meets(class) {
        let values = with_nulls(&new_null_array(to, array.len()), array.logical_nulls())?;
        return Ok(Conformed::new(values, Some(BooleanBuffer::new_set(array.len()))));
    }
    if from.is_nested() {
        return match values_and_indices(array) {
            Some((values, indices)) => gather_conformed(convert(&values, to, floats)?, &indices),
            None if from == Class::List => nested::convert_list(array, to, floats),
            None => nested::convert_struct(array.as_struct(), to, floats),
        };
    }
    let array = decode(array)?;
    match (from, to) {
        _ if from == Class::Float || class == Class::Float => float::convert(&array, to, floats),
        _ if array.data_type() == to => Ok(Conformed::exact(array)),
        (Class::Binary, DataType::FixedSizeBinary(width)) => to_fixed_binary(&array, *width),
        (Class::Text | Class::Binary, _) => Ok(Conformed::exact(convert_bytes(&array, to)?)),
        _ => scaled::convert(&array, to),
    }
}

/// The rows of `from` at `indices`.
pub(super) fn gather_conformed(from: Conformed, indices: &dyn Array) -> Result<Conformed> {
    let out_of_range = from
        .out_of_range
        .map(|out_of_range| gather(&BooleanArray::new(out_of_range, None), indices))
        .transpose()?;
    let out_of_range = out_of_range.map(|out_of_range| out_of_range.as_boolean().values().clone());
    Ok(Conformed::new(gather(&from.values, indices)?, out_of_range))
}

fn to_fixed_binary(array: &ArrayRef, width: i32) -> Result<Conformed> {
    let views = convert_bytes(array, &DataType::BinaryView)?;
    let (views, size) = (views.as_binary_view(), width as usize);
    let mut bytes = vec![0u8; views.len() * size];
    let out_of_range = BooleanBuffer::collect_bool(views.len(), |row| {
        let value = views.value(row);
        if value.len() == size {
            bytes[row * size..][..size].copy_from_slice(value);
        }
        value.len() != size
    });
    let (bytes, nulls) = (Buffer::from_vec(bytes), views.nulls().cloned());
    let values = FixedSizeBinaryArray::try_new_with_len(width, bytes, nulls, views.len())?;
    Ok(Conformed::new(Arc::new(values), Some(out_of_range)))
}
