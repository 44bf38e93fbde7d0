//! The conversions of SQL's `CAST`, which may round where those of keys may not.
//!
//! Arrow's `cast` is not used: it would put megabytes of code, for every pair of types, into the library.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::temporal_conversions::as_datetime_with_timezone;
use arrow_array::timezone::Tz;
use arrow_array::types::TimestampSecondType;
use arrow_array::{Array, ArrayRef, BooleanArray, LargeStringArray};
use arrow_buffer::{BooleanBuffer, Buffer, i256};
use arrow_schema::{DataType, TimeUnit};

use super::format::format;
use super::kernels::{array_of, bits_where, map_checked};
use super::scaled::{self, Rounding, SECONDS_PER_DAY, Scaled, load};
use super::{Class, Conformed, convert_bytes, decode, display_value, float};
use crate::{Error, Result};

/// `array` as `to`: any value as text, a number or Boolean as another, or a date or time as another.
///
/// A naive timestamp is taken as UTC. A value that is out of range is an error, but the caller checks the
/// digits of a decimal, and that a float has stayed finite.
pub(crate) fn cast(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    use Class::{Binary, Boolean, Date, Decimal, Float, Integer, Text, Time, Timestamp};
    let array = &decode(array)?;
    let converted = match (Class::of(array.data_type()), Class::of(to)) {
        _ if array.data_type() == to => return Ok(array.clone()),
        (Text, Text) | (Binary, Binary) => return convert_bytes(array, to),
        (Binary, Text) => {
            let bytes = convert_bytes(array, &DataType::LargeBinary)?;
            return convert_bytes(&LargeStringArray::try_from_binary(bytes.as_binary().clone())?, to);
        }
        (_, Text) => return convert_bytes(&format(array)?, to),
        (Boolean, _) => {
            let digits: Vec<u8> = array.as_boolean().values().iter().map(u8::from).collect();
            return cast(&array_of(&DataType::UInt8, Buffer::from_vec(digits), array)?, to);
        }
        (_, Boolean) => {
            let is_not_zero = bits_where(&float::to_f64(array).0, |value| value != 0.0);
            return Ok(Arc::new(BooleanArray::new(is_not_zero, array.nulls().cloned())));
        }
        // Rounding to `f64` first would round twice.
        (Integer, Float) if *to == DataType::Float32 => {
            let integers = load::<i128>(array, &Scaled::known(array.data_type()));
            return array_of(to, integers.iter().map(|&value| value as f32).collect(), array);
        }
        // The nearest float, while `f64` holds both the digits and the power of ten.
        (Decimal, Float) => {
            let unit = Scaled::known(array.data_type());
            let divisor = 10f64.powi(unit.scale);
            let quotients =
                load::<i128>(array, &unit).iter().map(|&digits| digits as f64 / divisor).collect();
            return Ok(float::from_f64(quotients, to, array)?.values);
        }
        (_, Float) => return Ok(float::from_f64(float::to_f64(array).0, to, array)?.values),
        (Float, Integer) => {
            let rounded = map_checked(&float::to_f64(array).0, |value| (value.round_ties_even(), true)).0;
            float::from_f64(rounded, to, array)?
        }
        (Float, _) => float_to_decimal(array, to)?,
        (Timestamp { .. }, Date | Time) => local_part(array, to)?,
        (Integer | Decimal, _) => scaled::round(array, to, Rounding::HalfAwayFromZero)?,
        _ => scaled::round(array, to, Rounding::TowardZero)?,
    };
    match converted.out_of_range.and_then(|rows| rows.set_indices().next()) {
        None => Ok(converted.values),
        Some(row) => Err(Error::data(format!("{} is out of range", display_value(array, row)?))),
    }
}

fn float_to_decimal(array: &ArrayRef, to: &DataType) -> Result<Conformed> {
    let scale = Scaled::known(to).scale;
    let (floats, factor) = (float::to_f64(array).0, 10f64.powi(scale));
    let (digits, too_large) = map_checked(&floats, |value| {
        let digits = match (value * factor).round() {
            small if small.abs() < i128::MAX as f64 => Some(i256::from_i128(small as i128)),
            large => i256::from_f64(large),
        };
        (digits.unwrap_or_default(), digits.is_some())
    });
    narrowed(&array_of(&DataType::Decimal256(76, scale as i8), digits.into_inner(), array)?, too_large, to)
}

/// The date or the time of day of a timestamp, in its zone.
fn local_part(array: &ArrayRef, to: &DataType) -> Result<Conformed> {
    let unit = Scaled::known(array.data_type());
    let zone = match array.data_type() {
        DataType::Timestamp(_, Some(zone)) if !zone.is_empty() => Some(zone.parse::<Tz>()?),
        _ => None,
    };
    let (per_second, nanos, is_date) =
        (10i64.pow(unit.scale as u32), unit.nanos() as i64, Class::of(to) == Class::Date);
    let part = |count: i64| {
        let mut seconds = count.div_euclid(per_second);
        if let Some(zone) = zone {
            let time = as_datetime_with_timezone::<TimestampSecondType>(seconds, zone)?;
            seconds += i64::from(time.fixed_offset().offset().local_minus_utc());
        }
        let of_day = seconds.rem_euclid(SECONDS_PER_DAY as i64);
        match is_date {
            true => seconds.checked_sub(of_day),
            false => Some((of_day * per_second + count.rem_euclid(per_second)) * nanos),
        }
    };
    let (parts, beyond_calendar) =
        map_checked(&load::<i64>(array, &unit), |count| part(count).map_or((0, false), |part| (part, true)));
    let part_type = DataType::Duration(if is_date { TimeUnit::Second } else { TimeUnit::Nanosecond });
    narrowed(&array_of(&part_type, parts.into_inner(), array)?, beyond_calendar, to)
}

/// `wide` as `to`, of which the rows `failed` were out of range already.
fn narrowed(wide: &ArrayRef, failed: Option<BooleanBuffer>, to: &DataType) -> Result<Conformed> {
    let Conformed { values, out_of_range } = scaled::round(wide, to, Rounding::TowardZero)?;
    Ok(Conformed::new(values, float::either(failed, out_of_range)))
}

#[cfg(test)]
mod tests {
    use arrow_array::{Float64Array, Int64Array};
    use arrow_cast::{CastOptions, can_cast_types, cast_with_options};
    use arrow_schema::DataType::*;
    use arrow_schema::TimeUnit::{Microsecond, Millisecond, Nanosecond, Second};

    use super::*;

    /// Casts each value, as each type of `from` that holds it, to each of `to`. Arrow's cast is the oracle.
    fn agrees_with_arrow(values: &dyn Array, from: &[DataType], to: &[DataType]) -> usize {
        let strict = CastOptions { safe: false, ..CastOptions::default() };
        let mut compared = 0;
        for (from, to) in from.iter().flat_map(|from| to.iter().map(move |to| (from, to))) {
            let values = arrow_cast::cast(values, from).unwrap();
            for row in (0..values.len()).filter(|_| from != to && can_cast_types(from, to)) {
                let value = values.slice(row, 1);
                let (ours, arrows) = (cast(&value, to).ok(), cast_with_options(&value, to, &strict).ok());
                // The caller checks a decimal's digits.
                if arrows.is_some() || !to.is_decimal() {
                    assert_eq!(ours, arrows, "{value:?} as {to}");
                    compared += usize::from(ours.is_some());
                }
            }
        }
        compared
    }

    fn integers(max_bits: u32) -> Int64Array {
        let mut rng = fastrand::Rng::with_seed(7);
        (0..60).map(|row| (row > 0).then(|| rng.i64(..) >> rng.u32(64 - max_bits..64))).collect()
    }

    #[test]
    fn numbers_are_cast_as_arrow_casts_them() {
        let whole = [Boolean, Int8, UInt16, Int32, Int64, UInt64, Float32, Float64];
        let decimals = [Decimal128(38, 2), Decimal128(9, 0), Decimal256(76, 28), Decimal128(20, 5)];
        assert!(agrees_with_arrow(&integers(64), &whole, &[&whole[..], &decimals, &[Utf8]].concat()) > 3000);
        let fractions: Float64Array = integers(40).iter().map(|value| Some(value? as f64 / 32.0)).collect();
        assert!(
            agrees_with_arrow(&fractions, &[&[Float32, Float64], &decimals[..]].concat(), &decimals) > 1000
        );
    }

    #[test]
    fn timestamps_are_cast_as_arrow_casts_them() {
        let zones = [None, Some("+00:00".into()), Some("-09:30".into()), Some("Europe/Paris".into())];
        let units = [Second, Millisecond, Microsecond, Nanosecond];
        let from: Vec<_> =
            zones.iter().flat_map(|zone| units.map(|unit| Timestamp(unit, zone.clone()))).collect();
        let to = [&from[..8], &[Date32, Time64(Nanosecond)]].concat();
        assert!(agrees_with_arrow(&integers(40), &from, &to) > 8000);
    }

    #[test]
    fn a_fraction_is_rounded_to_an_integer() {
        let halves: ArrayRef = Arc::new(Float64Array::from(vec![-2.5, -0.4, 1.5, 2.5]));
        let as_integers = |array: &ArrayRef| cast(array, &Int64).unwrap().as_primitive().clone();
        assert_eq!(Int64Array::from(vec![-2, 0, 2, 2]), as_integers(&halves));
        assert_eq!(
            Int64Array::from(vec![-3, 0, 2, 3]),
            as_integers(&cast(&halves, &Decimal128(5, 1)).unwrap())
        );
        assert!(
            cast(&(Arc::new(Float64Array::from(vec![f64::NAN])) as ArrayRef), &Decimal128(5, 1)).is_err()
        );
    }
}
