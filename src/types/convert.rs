//! Picks the exact conversion for a pair of types.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, FixedSizeBinaryArray, make_array, new_null_array};
use arrow_buffer::{BooleanBuffer, Buffer};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::DataType;

use super::decode::{decode, gather, picks};
use super::vector::with_nulls;
use super::{Class, Conformed, float, nested, scaled};
use crate::Result;

/// What becomes of `-0.0` and of NaNs with other bits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Floats {
    /// Equal values get equal bits.
    Canonical,
    AsTheyAre,
}

/// `array` in exactly the type `to`. If their classes do not meet, no value fits.
pub(super) fn convert(array: &ArrayRef, to: &DataType, floats: Floats) -> Result<Conformed> {
    let (from, class) = (Class::of(array.data_type()), Class::of(to));
    let may_hold_floats = class == Class::Float || class.is_nested();
    if array.data_type() == to && !(may_hold_floats && floats == Floats::Canonical) {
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
        return match picks(array) {
            Some((values, picks)) => pick(convert(&values, to, floats)?, &picks),
            None if from == Class::List => nested::list(array, to, floats),
            None => nested::structure(array.as_struct(), to, floats),
        };
    }
    let array = decode(array)?;
    match (from, to) {
        _ if from == Class::Float || class == Class::Float => float::convert(&array, to, floats),
        _ if array.data_type() == to => Ok(Conformed::exact(array)),
        (Class::Binary, DataType::FixedSizeBinary(width)) => to_fixed_binary(&array, *width),
        (Class::Text | Class::Binary, _) => Ok(Conformed::exact(cast(&array, to)?)),
        _ => scaled::convert(&array, to),
    }
}

/// The rows of `from` at `picks`.
pub(super) fn pick(from: Conformed, picks: &dyn Array) -> Result<Conformed> {
    let out_of_range = from
        .out_of_range
        .map(|out_of_range| gather(&BooleanArray::new(out_of_range, None), picks))
        .transpose()?;
    let out_of_range = out_of_range.map(|out_of_range| out_of_range.as_boolean().values().clone());
    Ok(Conformed::new(gather(&from.values, picks)?, out_of_range))
}

/// Arrow's cast, with failures as errors and not as NULLs.
pub(crate) fn cast(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    let whole = to.is_string().then(|| with_all_digits(array)).flatten();
    let options = CastOptions { safe: false, ..CastOptions::default() };
    Ok(cast_with_options(whole.as_deref().unwrap_or(array), to, &options)?)
}

/// Arrow prints no more of a decimal than its type's digits, but DuckDB's `HUGEINT`, for one, has more.
fn with_all_digits(array: &dyn Array) -> Option<ArrayRef> {
    let wider = match *array.data_type() {
        DataType::Decimal32(_, scale) => DataType::Decimal32(u8::MAX, scale),
        DataType::Decimal64(_, scale) => DataType::Decimal64(u8::MAX, scale),
        DataType::Decimal128(_, scale) => DataType::Decimal128(u8::MAX, scale),
        DataType::Decimal256(_, scale) => DataType::Decimal256(u8::MAX, scale),
        _ => return None,
    };
    array.to_data().into_builder().data_type(wider).build().ok().map(make_array)
}

/// One value, for a message.
pub(crate) fn shown(array: &dyn Array, row: usize) -> Result<String> {
    let value = decode(&array.slice(row, 1))?;
    let value = with_all_digits(&value).unwrap_or(value);
    Ok(ArrayFormatter::try_new(&value, &FormatOptions::new().with_null("NULL"))?.value(0).try_to_string()?)
}

fn to_fixed_binary(array: &ArrayRef, width: i32) -> Result<Conformed> {
    let views = cast(array, &DataType::BinaryView)?;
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
