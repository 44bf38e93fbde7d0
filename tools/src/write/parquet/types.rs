//! The Arrow types in which columns go to the Parquet library.
//!
//! Left to itself, it stores seconds as bare integers, writes a dictionary of fixed-size values that other
//! readers refuse, and fails late on the types that it lacks.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use arrow_array::cast::AsArray;
use arrow_array::temporal_conversions::MILLISECONDS_IN_DAY;
use arrow_array::types::Date64Type;
use arrow_array::{Array, ArrayRef, make_array};
use arrow_schema::{DataType, Field, FieldRef, IntervalUnit, TimeUnit};

use super::categories::is_ordered_text;
use crate::read::STRICT;
use crate::write::{decoded, unscaled};

pub fn stored_column(field: &FieldRef) -> Result<FieldRef> {
    if is_ordered_text(field) {
        return Ok(field.clone());
    }
    let stored = stored_field(field).map_err(|lacking| {
        anyhow!(
            "Parquet has no type for {lacking} in column {:?}; write Arrow, or leave it out",
            field.name()
        )
    })?;
    // An encoded column may have its NULLs among its values, which its field does not tell.
    let is_decoded = stored != *field && decoded(field.data_type()) != field.data_type();
    Ok(if is_decoded { Arc::new(Arc::unwrap_or_clone(stored).with_nullable(true)) } else { stored })
}

/// `array` in the type of `stored`.
pub fn as_stored(array: &ArrayRef, stored: &Field) -> Result<ArrayRef> {
    let about = || format!("column {:?}", stored.name());
    let array = arrow_cast::cast_with_options(array, stored.data_type(), &STRICT).with_context(about)?;
    ensure!(!has_time_of_day(&array), "{} has a date with a time of day, which Parquet would drop", about());
    Ok(array)
}

/// Arrow forbids one in a `Date64`, but its libraries do not check.
fn has_time_of_day(array: &ArrayRef) -> bool {
    match array.as_primitive_opt::<Date64Type>() {
        Some(dates) => dates.iter().flatten().any(|date| date % MILLISECONDS_IN_DAY != 0),
        None => array.to_data().child_data().iter().any(|child| has_time_of_day(&make_array(child.clone()))),
    }
}

/// The library keeps no dictionary's order, so the field must not claim one. The error names what Parquet lacks.
fn stored_field(field: &FieldRef) -> Result<FieldRef, &'static str> {
    Ok(Arc::new(
        field.as_ref().clone().with_dict_is_ordered(false).with_data_type(stored_type(field.data_type())?),
    ))
}

fn stored_type(data_type: &DataType) -> Result<DataType, &'static str> {
    use DataType::*;
    Ok(match data_type {
        Union(..) => return Err("the union"),
        Interval(IntervalUnit::MonthDayNano) => return Err("the intervals with nanoseconds"),
        Struct(fields) if fields.is_empty() => return Err("the struct without fields"),
        FixedSizeBinary(0) => return Err("the values of no bytes"),
        Timestamp(TimeUnit::Second, zone) => Timestamp(TimeUnit::Millisecond, zone.clone()),
        Time32(TimeUnit::Second) => Time32(TimeUnit::Millisecond),
        // The library gives one digit 64 bits, and then cannot widen the values.
        Decimal32(1, scale @ 0..) => Decimal64(1, *scale),
        Dictionary(_, values) => {
            let stored = stored_type(values)?;
            let is_plain = stored.is_primitive() || stored.is_string() || is_binary(&stored);
            if is_plain && stored == **values { data_type.clone() } else { stored }
        }
        RunEndEncoded(_, values) => stored_type(values.data_type())?,
        List(item) => List(stored_field(item)?),
        LargeList(item) => LargeList(stored_field(item)?),
        ListView(item) => ListView(stored_field(item)?),
        LargeListView(item) => LargeListView(stored_field(item)?),
        FixedSizeList(item, size) => FixedSizeList(stored_field(item)?, *size),
        Map(entry, is_sorted) => Map(stored_field(entry)?, *is_sorted),
        Struct(fields) => Struct(fields.iter().map(stored_field).collect::<Result<_, _>>()?),
        other => unscaled(other),
    })
}

fn is_binary(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Binary | DataType::LargeBinary | DataType::BinaryView)
}
