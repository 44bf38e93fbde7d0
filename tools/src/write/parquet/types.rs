//! The Arrow types in which columns go to the Parquet library.
//!
//! Left to itself, it stores seconds as bare integers, writes a dictionary of fixed-size values that other
//! readers refuse, and fails late on the types that it lacks.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use arrow_schema::{DataType, FieldRef, IntervalUnit, TimeUnit};

use crate::write::{decoded, unscaled};

pub fn stored_column(field: &FieldRef) -> Result<FieldRef> {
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

/// The error names what Parquet lacks.
fn stored_field(field: &FieldRef) -> Result<FieldRef, &'static str> {
    Ok(Arc::new(field.as_ref().clone().with_data_type(stored_type(field.data_type())?)))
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
