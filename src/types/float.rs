//! Floats against floats and against integers. Every conversion goes through `f64`, which holds every float.

use std::cmp::Ordering;

use arrow_array::types::Float16Type;
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType};
use arrow_buffer::{BooleanBuffer, ScalarBuffer};
use arrow_schema::DataType;

use super::Conformed;
use super::convert::FloatMode;
use super::kernels::{array_of, bits_where, map_checked, values_of};
use super::scaled::{self, Scaled};
use crate::Result;

pub(super) type F16 = <Float16Type as ArrowPrimitiveType>::Native;

/// One of `array` and `to` is a float, and the other a float or an integer.
pub(super) fn convert(array: &ArrayRef, to: &DataType, floats: FloatMode) -> Result<Conformed> {
    if array.data_type() == to && is_canonical(array) {
        return Ok(Conformed::exact(array.clone()));
    }
    let (mut wide, inexact) = to_f64(array);
    if floats == FloatMode::Canonical && array.data_type().is_floating() && to.is_floating() {
        // Adding zero turns -0.0 into 0.0, and changes no other number.
        wide = map_checked(&wide, |value| (if value.is_nan() { f64::NAN } else { value + 0.0 }, true)).0;
    }
    let narrowed = from_f64(wide, to, array)?;
    Ok(Conformed::new(narrowed.values, either(inexact, narrowed.out_of_range)))
}

pub(super) fn either(a: Option<BooleanBuffer>, b: Option<BooleanBuffer>) -> Option<BooleanBuffer> {
    a.into_iter().chain(b).reduce(|a, b| &a | &b)
}

/// Whether there is no `-0.0` and no NaN.
fn is_canonical(array: &ArrayRef) -> bool {
    let odd = match array.data_type() {
        DataType::Float64 => bits_where(&values_of::<f64>(array), |v| v.is_nan() | (v.to_bits() == 1 << 63)),
        DataType::Float32 => bits_where(&values_of::<f32>(array), |v| v.is_nan() | (v.to_bits() == 1 << 31)),
        _ => return false,
    };
    !odd.has_true()
}

pub(super) fn to_f64(array: &dyn Array) -> (ScalarBuffer<f64>, Option<BooleanBuffer>) {
    let fits_mantissa = |size: u64| size.leading_zeros() + size.trailing_zeros() + f64::MANTISSA_DIGITS >= 64;
    match array.data_type() {
        DataType::Float64 => (values_of(array), None),
        DataType::Float32 => map_checked(&values_of::<f32>(array), |value| (f64::from(value), true)),
        DataType::Float16 => (values_of::<F16>(array).iter().map(|value| value.to_f64()).collect(), None),
        DataType::UInt64 => {
            map_checked(&values_of::<u64>(array), |value| (value as f64, fits_mantissa(value)))
        }
        integer => {
            let values = scaled::load::<i64>(array, &Scaled::of(integer).expect("an integer"));
            map_checked(&values, |value| (value as f64, fits_mantissa(value.unsigned_abs())))
        }
    }
}

pub(super) fn from_f64(wide: ScalarBuffer<f64>, to: &DataType, like: &dyn Array) -> Result<Conformed> {
    let same = |back: f64, value: f64| (back == value) | value.is_nan();
    let (values, out_of_range) = match to {
        DataType::Float64 => (wide.into_inner(), None),
        DataType::Float32 => {
            let (values, out_of_range) =
                map_checked(&wide, |value| (value as f32, same(f64::from(value as f32), value)));
            (values.into_inner(), out_of_range)
        }
        DataType::Float16 => {
            let (values, out_of_range) = map_checked(&wide, |value| {
                (F16::from_f64(value), same(F16::from_f64(value).to_f64(), value))
            });
            (values.into_inner(), out_of_range)
        }
        // `as` saturates, and the largest integer rounds up to the first float that is too large.
        DataType::UInt64 => {
            let (values, out_of_range) =
                map_checked(&wide, |v| (v as u64, (v as u64 as f64 == v) & (v < u64::MAX as f64)));
            (values.into_inner(), out_of_range)
        }
        _ => {
            let (values, out_of_range) =
                map_checked(&wide, |v| (v as i64, (v as i64 as f64 == v) & (v < i64::MAX as f64)));
            let narrowed = scaled::convert(&array_of(&DataType::Int64, values.into_inner(), like)?, to)?;
            return Ok(Conformed::new(narrowed.values, either(out_of_range, narrowed.out_of_range)));
        }
    };
    Ok(Conformed::new(array_of(to, values, like)?, out_of_range))
}

/// How each integer compares with the `f64` nearest to it.
pub(super) fn residuals_of_integers(array: &ArrayRef) -> Vec<Ordering> {
    let values = scaled::load::<i128>(array, &Scaled::of(array.data_type()).expect("an integer"));
    values.iter().map(|&value| value.cmp(&(value as f64 as i128))).collect()
}
