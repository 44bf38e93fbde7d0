//! Writes values as text that `parse` reads back as the same values.
//!
//! Arrow's formatter does most of it. This file covers the values that it cuts, rounds or gives up on.

use std::fmt::Write;

use arrow_array::builder::StringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::temporal_conversions::{as_datetime_with_timezone, timestamp_s_to_datetime};
use arrow_array::timezone::Tz;
use arrow_array::types::TimestampSecondType;
use arrow_array::{Array, ArrayRef, StringArray};
use arrow_buffer::i256;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{DataType, Field};

use super::binary::{UUID_BYTES, is_uuid, write_uuid};
use super::kernels::reinterpret;
use super::scaled::{SECONDS_PER_DAY, Scaled, load};
use super::temporal::{DAYS_PER_CYCLE, NANOS_PER_SECOND, YEARS_PER_CYCLE};
use super::{Class, convert_bytes, decode};
use crate::{Error, Result};

const OPTIONS: FormatOptions = FormatOptions::new().with_display_error(false).with_null("NULL");
/// Arrow's calendar ends a little further than this from 1970.
const MAX_CALENDAR_DAYS: i128 = 90_000_000;

/// `values`, the column `field`, as text that [`parse_text`](crate::parse_text) reads back as the same values.
///
/// Dates, times and durations are ISO 8601, binary values are hexadecimal, and UUIDs have their dashes.
/// Nested values come in a form for people, which nothing reads back.
pub fn format_text(values: &ArrayRef, field: &Field) -> Result<StringArray> {
    let values = decode(values)?;
    match values.as_fixed_size_binary_opt() {
        Some(uuids) if is_uuid(field) && uuids.value_length() as usize == UUID_BYTES => {
            each_value(uuids, |row, out| Ok(write_uuid(uuids.value(row), out)?))
        }
        _ => format(&values),
    }
}

/// One value, for a message.
pub(crate) fn display_value(array: &dyn Array, row: usize) -> Result<String> {
    let text = format(&decode(&array.slice(row, 1))?)?;
    Ok(text.iter().next().flatten().unwrap_or("NULL").into())
}

/// `values` have no dictionary or run-end encoding.
pub(super) fn format(values: &dyn Array) -> Result<StringArray> {
    match Class::of(values.data_type()) {
        Class::Text => Ok(convert_bytes(values, &DataType::Utf8)?.as_string().clone()),
        Class::Decimal => decimals(values),
        Class::Date | Class::Timestamp { .. } => instants(values),
        Class::Time => times(values),
        Class::Duration => durations(values),
        _ => {
            let formatter = ArrayFormatter::try_new(values, &OPTIONS)?;
            each_value(values, |row, out| Ok(formatter.value(row).write(out)?))
        }
    }
}

/// Holds the errors of both Arrow and `std::fmt`.
type WriteResult = std::result::Result<(), Box<dyn std::error::Error>>;

/// Calls `write` for each row that is not NULL.
fn each_value(
    values: &dyn Array,
    mut write: impl FnMut(usize, &mut StringBuilder) -> WriteResult,
) -> Result<StringArray> {
    let nulls = values.logical_nulls();
    let mut text = StringBuilder::with_capacity(values.len(), 8 * values.len());
    for row in 0..values.len() {
        if nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) {
            text.append_null();
            continue;
        }
        write(row, &mut text).map_err(|error| Error::data(error.to_string()))?;
        if text.values_slice().len() > i32::MAX as usize {
            return Err(Error::batch_too_large());
        }
        text.append_value("");
    }
    Ok(text.finish())
}

/// Arrow cuts a decimal to its type's digits, which DuckDB's `HUGEINT` exceeds, and writes zero hundreds as `000`.
fn decimals(values: &dyn Array) -> Result<StringArray> {
    let unit = Scaled::known(values.data_type());
    let with_digits = match unit.width {
        4 => DataType::Decimal32,
        8 => DataType::Decimal64,
        16 => DataType::Decimal128,
        _ => DataType::Decimal256,
    };
    let uncut = reinterpret(values, with_digits(u8::MAX, unit.scale as i8))?;
    let formatter = ArrayFormatter::try_new(&uncut, &OPTIONS)?;
    let multiples = (unit.scale < 0).then(|| load::<i256>(values, &unit));
    each_value(values, |row, out| match &multiples {
        Some(multiples) if multiples[row] == i256::ZERO => Ok(out.write_char('0')?),
        _ => Ok(formatter.value(row).write(out)?),
    })
}

/// Dates and timestamps. Zones once had offsets with seconds, which ISO 8601 lacks; those instants are in UTC.
fn instants(values: &dyn Array) -> Result<StringArray> {
    let unit = Scaled::known(values.data_type());
    let (counts, unit_nanos) = (load::<i64>(values, &unit), unit.nanos());
    let max_count = (MAX_CALENDAR_DAYS * SECONDS_PER_DAY * NANOS_PER_SECOND / unit_nanos) as u128;
    let (zone, in_utc) = match values.data_type() {
        DataType::Timestamp(time_unit, Some(zone)) => {
            let in_utc = reinterpret(values, DataType::Timestamp(*time_unit, Some("+00:00".into())))?;
            (Some(zone.parse::<Tz>()?), Some(in_utc))
        }
        _ => (None, None),
    };
    let local = ArrayFormatter::try_new(values, &OPTIONS)?;
    let utc = ArrayFormatter::try_new(in_utc.as_deref().unwrap_or(values), &OPTIONS)?;
    let counts_per_second = 10i64.pow(unit.scale as u32);
    let offset_seconds = |count: i64| {
        let zone = zone?;
        let time =
            as_datetime_with_timezone::<TimestampSecondType>(count.div_euclid(counts_per_second), zone)?;
        Some(time.fixed_offset().offset().local_minus_utc())
    };
    each_value(values, |row, out| match counts[row] {
        count if u128::from(count.unsigned_abs()) > max_count => {
            write_distant(i128::from(count) * unit_nanos, *values.data_type() != DataType::Date32, out)?;
            Ok(out.write_str(if zone.is_some() { "Z" } else { "" })?)
        }
        count if offset_seconds(count).is_some_and(|offset| offset % 60 != 0) => {
            Ok(utc.value(row).write(out)?)
        }
        _ => Ok(local.value(row).write(out)?),
    })
}

/// An instant beyond Arrow's calendar, such as DuckDB's `infinity`, by way of the same day of a year near ours.
fn write_distant(nanos: i128, with_time: bool, out: &mut StringBuilder) -> WriteResult {
    const CYCLE_SECONDS: i128 = DAYS_PER_CYCLE * SECONDS_PER_DAY;
    let seconds = nanos.div_euclid(NANOS_PER_SECOND);
    let near = timestamp_s_to_datetime(seconds.rem_euclid(CYCLE_SECONDS) as i64).ok_or("no such date")?;
    let near_year: i128 = near.format("%Y").to_string().parse()?;
    let year = near_year + seconds.div_euclid(CYCLE_SECONDS) * YEARS_PER_CYCLE;
    write!(out, "{year:+}{}", near.format(if with_time { "-%m-%dT%H:%M:%S" } else { "-%m-%d" }))?;
    write_fraction(nanos.rem_euclid(NANOS_PER_SECOND), out)
}

fn write_fraction(nanos: i128, out: &mut StringBuilder) -> WriteResult {
    Ok(out.write_str(format!(".{nanos:09}").trim_end_matches('0').trim_end_matches('.'))?)
}

/// DuckDB and PostgreSQL have the time 24:00, which Arrow refuses.
fn times(values: &dyn Array) -> Result<StringArray> {
    let unit = Scaled::known(values.data_type());
    let (counts, formatter) = (load::<i64>(values, &unit), ArrayFormatter::try_new(values, &OPTIONS)?);
    let end_of_day = (SECONDS_PER_DAY * NANOS_PER_SECOND / unit.nanos()) as i64;
    each_value(values, |row, out| match counts[row] {
        count if count == end_of_day => Ok(out.write_str("24:00:00")?),
        count if (0..end_of_day).contains(&count) => Ok(formatter.value(row).write(out)?),
        count => Err(format!("{count} is no time of day in {}", values.data_type()).into()),
    })
}

/// Arrow writes `<invalid>` for more milliseconds than `i64::MAX`.
fn durations(values: &dyn Array) -> Result<StringArray> {
    const MAX_NANOS: i128 = i64::MAX as i128 * 1_000_000;
    let unit = Scaled::known(values.data_type());
    let (counts, formatter) = (load::<i64>(values, &unit), ArrayFormatter::try_new(values, &OPTIONS)?);
    let unit_nanos = unit.nanos();
    each_value(values, |row, out| {
        let nanos = i128::from(counts[row].unsigned_abs()) * unit_nanos;
        if nanos <= MAX_NANOS {
            return Ok(formatter.value(row).write(out)?);
        }
        write!(out, "{}PT{}", if counts[row] < 0 { "-" } else { "" }, nanos / NANOS_PER_SECOND)?;
        write_fraction(nanos % NANOS_PER_SECOND, out)?;
        Ok(out.write_char('S')?)
    })
}
