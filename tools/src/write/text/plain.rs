//! Values as people write them, before any quoting.

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::temporal_conversions::as_datetime_with_timezone;
use arrow_array::timezone::Tz;
use arrow_array::types::{
    ArrowTimestampType, TimestampMicrosecondType, TimestampMillisecondType, TimestampNanosecondType,
    TimestampSecondType,
};
use arrow_array::{Array, ArrayRef, make_array};
use arrow_buffer::NullBuffer;
use arrow_cast::cast_with_options;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{DataType, Field, TimeUnit};

use super::json;
use crate::cells::{Cells, CellsBuilder};
use crate::read::{STRICT, is_text};
use crate::write::{decoded, unscaled};

const FORMAT: FormatOptions = FormatOptions::new().with_display_error(false);

/// Nested values are JSON, and NULL is nothing.
pub fn plain_cells(field: &Field, values: &ArrayRef) -> Result<Cells> {
    let nulls = values.logical_nulls().filter(|nulls| nulls.null_count() > 0);
    let data_type = decoded(values.data_type());
    let cells = if is_text(data_type) {
        Cells::from(arrow_cast::cast(values, &DataType::Utf8)?.as_string())
    } else if data_type.is_nested() {
        json::cells(field, values)?
    } else {
        return scalars(&cast_with_options(values, &unscaled(data_type), &STRICT)?, nulls.as_ref());
    };
    // Arrow allows any bytes under a NULL.
    let has_bytes =
        |nulls: &NullBuffer| (!nulls.inner()).set_indices().any(|row| !cells.range(row).is_empty());
    match nulls.filter(has_bytes) {
        Some(nulls) => spelled(values.len(), Some(&nulls), |row, out| {
            out.extend_from_slice(cells.get(row));
            Ok(())
        }),
        None => Ok(cells),
    }
}

fn scalars(values: &ArrayRef, nulls: Option<&NullBuffer>) -> Result<Cells> {
    if let DataType::Timestamp(unit, Some(zone)) = values.data_type() {
        let spell = match unit {
            TimeUnit::Second => zoned::<TimestampSecondType>,
            TimeUnit::Millisecond => zoned::<TimestampMillisecondType>,
            TimeUnit::Microsecond => zoned::<TimestampMicrosecondType>,
            TimeUnit::Nanosecond => zoned::<TimestampNanosecondType>,
        };
        return spell(values, zone.parse()?, nulls);
    }
    let values = with_all_digits(values)?;
    let formatter = ArrayFormatter::try_new(&values, &FORMAT)?;
    formatted(values.len(), nulls, |_| &formatter)
}

/// The formatter cuts a decimal to its type's digits, which some writers exceed: DuckDB's 128-bit integers have 39.
fn with_all_digits(values: &ArrayRef) -> Result<ArrayRef> {
    let unlimited = match *values.data_type() {
        DataType::Decimal32(_, scale) => DataType::Decimal32(u8::MAX, scale),
        DataType::Decimal64(_, scale) => DataType::Decimal64(u8::MAX, scale),
        DataType::Decimal128(_, scale) => DataType::Decimal128(u8::MAX, scale),
        DataType::Decimal256(_, scale) => DataType::Decimal256(u8::MAX, scale),
        _ => return Ok(values.clone()),
    };
    Ok(make_array(values.to_data().into_builder().data_type(unlimited).build()?))
}

/// Zones once had offsets with seconds, which ISO 8601 cannot write. Such instants are given in UTC.
fn zoned<T: ArrowTimestampType>(values: &ArrayRef, zone: Tz, nulls: Option<&NullBuffer>) -> Result<Cells> {
    let instants = values.as_primitive::<T>();
    let in_utc = instants.clone().with_timezone_utc();
    let (local, utc) =
        (ArrayFormatter::try_new(instants, &FORMAT)?, ArrayFormatter::try_new(&in_utc, &FORMAT)?);
    formatted(values.len(), nulls, |row| {
        let time = as_datetime_with_timezone::<T>(instants.value(row), zone);
        let offset = time.map_or(0, |time| time.fixed_offset().offset().local_minus_utc());
        if offset % 60 == 0 { &local } else { &utc }
    })
}

fn formatted<'a>(
    rows: usize,
    nulls: Option<&NullBuffer>,
    formatter_of: impl Fn(usize) -> &'a ArrayFormatter<'a>,
) -> Result<Cells> {
    let mut text = String::new();
    spelled(rows, nulls, |row, out| {
        text.clear();
        formatter_of(row).value(row).write(&mut text)?;
        out.extend_from_slice(text.as_bytes());
        Ok(())
    })
}

/// Calls `spell` for each row that is not NULL.
fn spelled(
    rows: usize,
    nulls: Option<&NullBuffer>,
    mut spell: impl FnMut(usize, &mut Vec<u8>) -> Result<()>,
) -> Result<Cells> {
    let mut cells = CellsBuilder::with_capacity(rows, 8 * rows);
    for row in 0..rows {
        if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
            spell(row, &mut cells.bytes)?;
        }
        cells.end_cell();
    }
    Ok(cells.finish())
}
