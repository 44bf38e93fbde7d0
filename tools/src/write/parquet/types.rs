//! The Arrow types in which columns go to the Parquet library.
//!
//! Left to itself, it stores seconds as bare integers, writes a dictionary of fixed-size values that other
//! readers refuse, and fails late on the types that it lacks.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use arrow_array::cast::AsArray;
use arrow_array::temporal_conversions::MILLISECONDS_IN_DAY;
use arrow_array::types::{
    Date64Type, Decimal64Type, Decimal128Type, Decimal256Type, DecimalType, IntervalDayTimeType,
    IntervalMonthDayNanoType, IntervalYearMonthType,
};
use arrow_array::{Array, ArrayRef, FixedSizeBinaryArray};
use arrow_buffer::IntervalMonthDayNano;
use arrow_cast::cast_with_options;
use arrow_schema::{
    DECIMAL128_MAX_PRECISION, DECIMAL256_MAX_PRECISION, DataType, Field, FieldRef, IntervalUnit, TimeUnit,
};

use super::categories::is_ordered_text;
use crate::nested::{convert_leaves, decoded, leaf_arrays, leaves, map_leaves, with_type};
use crate::read::{STRICT, has_dictionary_reader};

const INTERVAL_BYTES: i32 = 12;
const NANOS_PER_MILLI: i64 = 1_000_000;

/// The field from which the Parquet type of the column `field` is derived.
pub fn declared_column(field: &FieldRef) -> Result<FieldRef> {
    if is_ordered_text(field) {
        return Ok(field.clone());
    }
    let stored = declared_field(field).map_err(|lacking| {
        anyhow!(
            "Parquet has no type for {lacking} in column {:?}; write Arrow, or leave it out",
            field.name()
        )
    })?;
    // An encoded column may have its NULLs among its values, which its field does not tell.
    let is_decoded = stored != *field && decoded(field.data_type()) != field.data_type();
    Ok(if is_decoded { Arc::new(Arc::unwrap_or_clone(stored).with_nullable(true)) } else { stored })
}

/// The field in which the library gets a `declared` column. It cannot encode an interval with both months and
/// days, so it gets their bytes.
pub fn stored_column(declared: &FieldRef) -> FieldRef {
    map_leaves(declared, &mut |leaf| match leaf.data_type() {
        DataType::Interval(IntervalUnit::MonthDayNano) => {
            with_type(leaf, DataType::FixedSizeBinary(INTERVAL_BYTES))
        }
        _ => leaf.clone(),
    })
}

/// `array` as the column `declared`, in the type of `stored`. A value that would change is an error.
pub fn as_stored(array: &ArrayRef, declared: &Field, stored: &Field) -> Result<ArrayRef> {
    let convert = || {
        let array = cast_with_options(array, declared.data_type(), &STRICT)?;
        leaf_arrays(&array).iter().try_for_each(check_values)?;
        convert_leaves(&array, stored.data_type(), &mut |intervals, _| interval_bytes(intervals))
    };
    convert().with_context(|| format!("column {:?}", stored.name()))
}

/// Refuses the values that the library would store as others.
fn check_values(array: &ArrayRef) -> Result<()> {
    const NEGATIVE: &str = "Parquet has no negative intervals; write Arrow";
    match array.data_type() {
        DataType::Date64 => {
            for date in array.as_primitive::<Date64Type>().iter().flatten() {
                // Arrow forbids a time of day, but its libraries do not check.
                ensure!(
                    date % MILLISECONDS_IN_DAY == 0,
                    "a date has a time of day, which Parquet would drop"
                );
                ensure!(
                    i32::try_from(date / MILLISECONDS_IN_DAY).is_ok(),
                    "a date is beyond Parquet's range"
                );
            }
        }
        DataType::Interval(IntervalUnit::YearMonth) => {
            ensure!(
                array.as_primitive::<IntervalYearMonthType>().iter().flatten().all(|months| months >= 0),
                NEGATIVE
            );
        }
        DataType::Interval(IntervalUnit::DayTime) => {
            let mut intervals = array.as_primitive::<IntervalDayTimeType>().iter().flatten();
            ensure!(intervals.all(|interval| interval.days >= 0 && interval.milliseconds >= 0), NEGATIVE);
        }
        DataType::Decimal64(..) => check_digits::<Decimal64Type>(array)?,
        // With all its digits, a decimal has as many bytes in Parquet as in Arrow.
        DataType::Decimal128(..DECIMAL128_MAX_PRECISION, _) => check_digits::<Decimal128Type>(array)?,
        DataType::Decimal256(..DECIMAL256_MAX_PRECISION, _) => check_digits::<Decimal256Type>(array)?,
        _ => {}
    }
    Ok(())
}

/// Parquet stores only the bytes that a decimal's digits need.
fn check_digits<T: DecimalType>(array: &ArrayRef) -> Result<()> {
    let decimals = array.as_primitive::<T>();
    let digits = decimals.precision();
    // The first test is the quick one, but also looks under NULLs.
    if !decimals.values().iter().all(|&value| T::is_valid_decimal_precision(value, digits)) {
        decimals.validate_decimal_precision(digits)?;
    }
    Ok(())
}

/// Months, days and milliseconds, each in 32 bits without a sign.
fn interval_bytes(intervals: &ArrayRef) -> Result<ArrayRef> {
    let mut bytes = Vec::with_capacity(intervals.len() * INTERVAL_BYTES as usize);
    for interval in intervals.as_primitive::<IntervalMonthDayNanoType>() {
        let IntervalMonthDayNano { months, days, nanoseconds } = interval.unwrap_or_default();
        ensure!(
            nanoseconds % NANOS_PER_MILLI == 0,
            "Parquet has no intervals finer than a millisecond; write Arrow"
        );
        for part in [months.into(), days.into(), nanoseconds / NANOS_PER_MILLI] {
            let Ok(part) = u32::try_from(part) else {
                bail!("Parquet has no negative intervals, and none with over 1,193 hours; write Arrow");
            };
            bytes.extend(part.to_le_bytes());
        }
    }
    Ok(Arc::new(FixedSizeBinaryArray::try_new(INTERVAL_BYTES, bytes.into(), intervals.nulls().cloned())?))
}

/// The library keeps no dictionary's order, so the field must not claim one. The error names what Parquet lacks.
fn declared_field(field: &FieldRef) -> Result<FieldRef, &'static str> {
    let declared =
        Field::clone(field).with_dict_is_ordered(false).with_data_type(declared_type(field.data_type())?);
    // A file may have thousands of columns, so an unchanged field is shared. Equality ignores `dict_is_ordered`.
    let is_unchanged =
        leaves(field).iter().all(|leaf| leaf.dict_is_ordered().is_none()) && declared == **field;
    Ok(if is_unchanged { field.clone() } else { Arc::new(declared) })
}

fn declared_type(data_type: &DataType) -> Result<DataType, &'static str> {
    use DataType::*;
    Ok(match data_type {
        Union(..) => return Err("the union"),
        Struct(fields) if fields.is_empty() => return Err("the struct without fields"),
        FixedSizeBinary(0) => return Err("the values of no bytes"),
        Timestamp(TimeUnit::Second, zone) => Timestamp(TimeUnit::Millisecond, zone.clone()),
        Time32(TimeUnit::Second) => Time32(TimeUnit::Millisecond),
        // The library gives one digit 64 bits, and then cannot widen the values.
        Decimal32(1, scale @ 0..) => Decimal64(1, *scale),
        Dictionary(_, values) => {
            let stored = declared_type(values)?;
            if has_dictionary_reader(&stored) && stored == **values { data_type.clone() } else { stored }
        }
        RunEndEncoded(_, values) => declared_type(values.data_type())?,
        // Polars refuses a file whose Arrow schema has a list view.
        List(item) | ListView(item) => List(declared_field(item)?),
        LargeList(item) | LargeListView(item) => LargeList(declared_field(item)?),
        FixedSizeList(item, size) => FixedSizeList(declared_field(item)?, *size),
        Map(entry, is_sorted) => Map(declared_field(entry)?, *is_sorted),
        Struct(fields) => Struct(fields.iter().map(declared_field).collect::<Result<_, _>>()?),
        Decimal32(digits, scale @ ..0)
        | Decimal64(digits, scale @ ..0)
        | Decimal128(digits, scale @ ..0)
        | Decimal256(digits, scale @ ..0) => match digits + scale.unsigned_abs() {
            digits @ ..=DECIMAL128_MAX_PRECISION => Decimal128(digits, 0),
            digits => Decimal256(digits.min(DECIMAL256_MAX_PRECISION), 0),
        },
        other => other.clone(),
    })
}
