//! The Arrow types of a Parquet file's columns, where the library's own choice would lose something.
//!
//! It wraps an INT96 beyond the year 2262, drops the months of an INTERVAL, and takes an ENUM for binary.
//! So it is told that the first two are plain bytes, which are converted here, and that an ENUM is text.

use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, IntervalMonthDayNanoArray, make_array};
use arrow_buffer::IntervalMonthDayNano;
use arrow_schema::extension::Uuid;
use arrow_schema::{DataType, FieldRef, Fields, IntervalUnit, Schema, TimeUnit};
use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, encode_arrow_schema};
use parquet::basic::{ConvertedType, LogicalType, Type as Physical};
use parquet::file::metadata::{FileMetaData, KeyValue};
use parquet::schema::types::{ColumnDescriptor, SchemaDescriptor, Type, TypePtr};

use super::int96;
use crate::nested::{decoded, leaves, map_leaves, with_type};

/// The size of an INT96, and of an INTERVAL.
const RAW_BYTES: i32 = 12;
/// The field metadata key for which the library writes a TIME as adjusted to UTC.
const ADJUSTED_TO_UTC: &str = "adjusted_to_utc";

/// The Arrow schema that the file's writer had, if it stored one.
pub fn original_schema(file: &FileMetaData) -> Option<Schema> {
    let entry = file.key_value_metadata()?.iter().find(|entry| entry.key == ARROW_SCHEMA_META_KEY)?;
    let bytes = BASE64_STANDARD.decode(entry.value.as_ref()?).ok()?;
    arrow_ipc::convert::try_schema_from_ipc_buffer(&bytes).ok()
}

/// The type that `original` has for each of the file's `count` leaf columns.
pub fn original_types(original: Option<&Schema>, count: usize) -> Vec<Option<DataType>> {
    let leaves = original.into_iter().flat_map(|schema| schema.fields()).flat_map(leaves);
    let types: Vec<_> = leaves.map(|leaf| Some(decoded(leaf.data_type()).clone())).collect();
    if types.len() == count { types } else { vec![None; count] }
}

/// Whether the library can decode a dictionary of `values`.
pub fn has_dictionary_reader(values: &DataType) -> bool {
    use DataType::*;
    match values {
        Float16 | Date64 | Interval(_) | FixedSizeBinary(_) => false,
        _ => values.is_string() || values.is_binary() || (values.is_primitive() && !values.is_decimal()),
    }
}

/// `original` as the library is given it: with plain values for the dictionaries that it cannot decode.
pub fn decoded_hint(original: &Schema) -> KeyValue {
    let mut decodable = |leaf: &FieldRef| match leaf.data_type() {
        DataType::Dictionary(_, values) if !has_dictionary_reader(values) => {
            with_type(leaf, DataType::clone(values))
        }
        _ => leaf.clone(),
    };
    let fields: Fields = original.fields().iter().map(|field| map_leaves(field, &mut decodable)).collect();
    KeyValue::new(ARROW_SCHEMA_META_KEY.into(), encode_arrow_schema(&Schema::new(fields)))
}

/// Whether this is an INTERVAL that may have both months and days.
fn is_mixed_interval(leaf: &Type, original: Option<&DataType>) -> bool {
    leaf.get_basic_info().converted_type() == ConvertedType::INTERVAL
        && !matches!(original, Some(DataType::Interval(IntervalUnit::YearMonth | IntervalUnit::DayTime)))
}

/// The schema that the library is given in place of the file's.
pub fn decoded_schema(schema: &SchemaDescriptor, originals: &[Option<DataType>]) -> Result<SchemaDescriptor> {
    Ok(SchemaDescriptor::new(decoded_node(&schema.root_schema_ptr(), &mut originals.iter())?))
}

fn decoded_node(node: &TypePtr, originals: &mut std::slice::Iter<Option<DataType>>) -> Result<TypePtr> {
    let info = node.get_basic_info();
    if node.is_group() {
        let fields = node.get_fields().iter().map(|field| decoded_node(field, originals));
        return Ok(Arc::new(Type::GroupType {
            basic_info: info.clone(),
            fields: fields.collect::<Result<_>>()?,
        }));
    }
    let original = originals.next().and_then(Option::as_ref);
    let replacement = if node.get_physical_type() == Physical::INT96 || is_mixed_interval(node, original) {
        Type::primitive_type_builder(info.name(), Physical::FIXED_LEN_BYTE_ARRAY).with_length(RAW_BYTES)
    } else if info.converted_type() == ConvertedType::ENUM {
        Type::primitive_type_builder(info.name(), Physical::BYTE_ARRAY)
            .with_converted_type(ConvertedType::UTF8)
    } else {
        return Ok(node.clone());
    };
    let id = info.has_id().then(|| info.id());
    Ok(Arc::new(replacement.with_repetition(info.repetition()).with_id(id).build()?))
}

/// The field that the join sees for `column`, which the library decodes as `field`.
/// `int96_unit` is there if the column is an INT96.
pub fn leaf_field(
    field: &FieldRef,
    column: &ColumnDescriptor,
    original: Option<&DataType>,
    int96_unit: Option<TimeUnit>,
) -> FieldRef {
    let zone = match original {
        Some(DataType::Timestamp(_, zone)) => zone.clone(),
        _ => None,
    };
    if let Some(unit) = int96_unit {
        return with_type(field, DataType::Timestamp(unit, zone));
    }
    if is_mixed_interval(column.self_type(), original) {
        return with_type(field, DataType::Interval(IntervalUnit::MonthDayNano));
    }
    let mut field = field.as_ref().clone();
    match (field.data_type().clone(), column.logical_type_ref()) {
        // The library forgets the zone where the writer changed the unit, as it must for seconds.
        (DataType::Timestamp(unit, Some(_)), _) if zone.is_some() => {
            field.set_data_type(DataType::Timestamp(unit, zone));
        }
        (DataType::FixedSizeBinary(16), Some(LogicalType::Uuid)) if field.extension_type_name().is_none() => {
            field = field.with_extension_type(Uuid);
        }
        // Some writers of Arrow times, which have no zone, mark them all as adjusted.
        (_, Some(LogicalType::Time(time))) if time.is_adjusted_to_u_t_c && original.is_none() => {
            field.metadata_mut().insert(ADJUSTED_TO_UTC.into(), String::new());
        }
        _ => {}
    }
    Arc::new(field)
}

/// Decoded `values` in the type `to` that `leaf_field` gave them.
pub fn convert_leaf(values: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    let relabel = |values: &dyn Array| -> Result<ArrayRef> {
        Ok(make_array(values.to_data().into_builder().data_type(to.clone()).build()?))
    };
    let Some(raw) = values.as_fixed_size_binary_opt() else { return relabel(values) };
    let rows =
        raw.value_data().as_chunks::<4>().0.as_chunks::<3>().0.iter().map(|row| row.map(u32::from_le_bytes));
    if let DataType::Timestamp(unit, _) = to {
        return relabel(&int96::counts(rows, raw.nulls(), *unit));
    }
    let interval = |[months, days, millis]: [u32; 3]| {
        let nanos = i64::from(millis) * 1_000_000;
        Some(IntervalMonthDayNano::new(months.try_into().ok()?, days.try_into().ok()?, nanos))
    };
    let intervals: Option<Vec<_>> = rows.map(interval).collect();
    let intervals = intervals.context("an interval has more than 2,147,483,647 months or days")?;
    Ok(Arc::new(IntervalMonthDayNanoArray::new(intervals.into(), raw.nulls().cloned())))
}
