//! `CAST`, and the conversions that operators ask for.

use arrow_array::cast::AsArray;
use arrow_array::types::{
    Decimal128Type, Decimal256Type, Float32Type, Float64Type, validate_decimal_precision_and_scale,
};
use arrow_array::{Array, ArrayRef};
use arrow_cast::can_cast_types;
use arrow_schema::{ArrowError, DataType, TimeUnit};
use sqlparser::ast::{self, ExactNumberInfo, TimezoneInfo};

use super::node::{Node, Typing};
use crate::types::{self, Class, ParseError};
use crate::{Result, names};

/// The exact type of a number about which nothing is known. A product of two keeps 20 whole digits.
pub(super) const ANY_DECIMAL: DataType = DataType::Decimal256(76, 28);

/// Arrow subtracts two scales in 8 bits.
const MIN_SCALE: i64 = -50;

const NAMED_TYPES: &[(&[&str], DataType)] = &[
    (&["BOOLEAN", "BOOL"], DataType::Boolean),
    (&["TINYINT"], DataType::Int8),
    (&["SMALLINT", "INT16"], DataType::Int16),
    (&["INTEGER", "INT", "INT32"], DataType::Int32),
    (&["BIGINT", "INT64"], DataType::Int64),
    (&["UTINYINT", "UINT8"], DataType::UInt8),
    (&["USMALLINT", "UINT16"], DataType::UInt16),
    (&["UINTEGER", "UINT32"], DataType::UInt32),
    (&["UBIGINT", "UINT64"], DataType::UInt64),
    (&["REAL", "FLOAT32"], DataType::Float32),
    (&["DOUBLE", "DOUBLE PRECISION", "FLOAT", "FLOAT64"], DataType::Float64),
    (&["DECIMAL", "NUMERIC"], ANY_DECIMAL),
    (&["TEXT", "VARCHAR", "STRING"], DataType::Utf8),
    (&["DATE"], DataType::Date32),
    (&["TIME"], DataType::Time64(TimeUnit::Nanosecond)),
];

/// The type that `written` names, as a target for `node`.
pub(super) fn target(written: &ast::DataType, node: &Node) -> Result<DataType> {
    use ast::DataType as Sql;
    match written {
        Sql::Decimal(ExactNumberInfo::Precision(digits))
        | Sql::Numeric(ExactNumberInfo::Precision(digits)) => {
            decimal(*digits, 0).map_err(|error| node.position.invalid(error))
        }
        Sql::Decimal(ExactNumberInfo::PrecisionAndScale(digits, scale))
        | Sql::Numeric(ExactNumberInfo::PrecisionAndScale(digits, scale)) => {
            decimal(*digits, *scale).map_err(|error| node.position.invalid(error))
        }
        Sql::Timestamp(digits, zone) => {
            let unit = match (digits, &node.data_type) {
                (None, DataType::Timestamp(unit, _)) => *unit,
                (Some(0), _) => TimeUnit::Second,
                (Some(1..=3), _) => TimeUnit::Millisecond,
                (None | Some(4..=6), _) => TimeUnit::Microsecond,
                _ => TimeUnit::Nanosecond,
            };
            let is_zoned = matches!(zone, TimezoneInfo::Tz | TimezoneInfo::WithTimeZone);
            Ok(DataType::Timestamp(unit, is_zoned.then(|| "+00:00".into())))
        }
        Sql::Array(_) => Err(node.position.invalid("nothing can be cast to an array")),
        other => {
            let name = other.to_string().to_uppercase();
            let found = NAMED_TYPES.iter().find(|(names, _)| names.contains(&name.as_str()));
            found.map(|(_, data_type)| data_type.clone()).ok_or_else(|| {
                let known = NAMED_TYPES.iter().map(|(names, _)| names[0]).chain(["TIMESTAMP", "TIMESTAMPTZ"]);
                node.position.invalid(format!("there is no type {name}{}", names::suggest(&name, known)))
            })
        }
    }
}

fn decimal(digits: u64, scale: i64) -> Result<DataType, ArrowError> {
    if scale < MIN_SCALE {
        return Err(ArrowError::InvalidArgumentError(format!("scale {scale} is below {MIN_SCALE}")));
    }
    let (digits, scale) = (digits.min(u8::MAX.into()) as u8, scale.min(i8::MAX.into()) as i8);
    validate_decimal_precision_and_scale::<Decimal256Type>(digits, scale)?;
    Ok(if digits <= 38 { DataType::Decimal128(digits, scale) } else { DataType::Decimal256(digits, scale) })
}

/// `node` in a comparable type that should hold it exactly. A value that it does not hold is an overflow.
pub(super) fn widened(node: &Node, to: &DataType) -> Node {
    if node.data_type == *to {
        return node.clone();
    }
    let target = to.clone();
    node.try_map(to.clone(), move |array, node| {
        types::widen(array, &target).map_err(|error| node.position.data(error))
    })
}

pub(super) fn cast(node: &Node, to: &DataType) -> Result<Node> {
    use Class::{Boolean, Date, Decimal, Float, Integer, Null, Text, Time, Timestamp};
    match (node.class(), Class::of(to)) {
        (Null, _) => Ok(Node::null(to, &node.position)),
        (from, class) if node.data_type == *to || (from, class) == (Text, Text) => {
            Ok(node.clone().with_typing(Typing::Typed))
        }
        (Text, _) if types::can_parse(to) => Ok(parsed(node, to)),
        (Decimal, Float) => Ok(nearest_float(node, to)),
        (Boolean | Integer | Decimal | Float, Boolean | Integer | Decimal | Float)
        | (Timestamp { .. }, Date | Time | Timestamp { .. })
        | (Date, Date | Timestamp { .. })
        | (Time, Time)
        | (_, Text)
            if can_cast_types(&node.data_type, to) =>
        {
            Ok(converted(node, to))
        }
        _ => Err(node.position.invalid(format!("{} cannot be cast to {to}", node.description()))),
    }
}

/// Dividing the digits by a power of ten gives the nearest `Float64` only while that holds both.
fn nearest_float(decimal: &Node, to: &DataType) -> Node {
    let target = to.clone();
    decimal.try_map(to.clone(), move |array, node| {
        let are_short = |digits: &[i128]| digits.iter().all(|digits| digits.unsigned_abs() < 1 << 53);
        let divides_exactly = match array.data_type() {
            DataType::Decimal32(_, 0..) | DataType::Decimal64(..=15, 0..) => true,
            DataType::Decimal128(_, 0..=22) => are_short(&types::values_of(array)),
            _ => false,
        };
        match divides_exactly && target == DataType::Float64 {
            true => types::cast(array, &target),
            false => read(&types::cast(array, &DataType::Utf8)?, &target, node),
        }
    })
}

fn converted(node: &Node, to: &DataType) -> Node {
    let target = to.clone();
    node.try_map(to.clone(), move |array, node| {
        let failed = |cause: &dyn std::fmt::Display| {
            node.position.data(format!("the CAST to {target} failed: {cause}"))
        };
        let result = types::cast(array, &target).map_err(|error| failed(&error))?;
        let is_too_long = |row| result.is_valid(row) && has_too_many_digits(&result, row);
        let overflowed = |row| is_infinite(&result, row) && !is_infinite(array, row);
        if target.is_decimal() && (0..array.len()).any(is_too_long)
            || target == DataType::Float32 && (0..array.len()).any(overflowed)
        {
            return Err(failed(&"a value is out of range"));
        }
        Ok(result)
    })
}

pub(super) fn is_infinite(array: &ArrayRef, row: usize) -> bool {
    array.is_valid(row)
        && match array.data_type() {
            DataType::Float64 => array.as_primitive::<Float64Type>().value(row).is_infinite(),
            DataType::Float32 => array.as_primitive::<Float32Type>().value(row).is_infinite(),
            DataType::Float16 => {
                array.as_primitive::<arrow_array::types::Float16Type>().value(row).is_infinite()
            }
            _ => false,
        }
}

fn parsed(node: &Node, to: &DataType) -> Node {
    let target = to.clone();
    node.try_map(to.clone(), move |text, node| read(text, &target, node))
}

/// Text becomes the nearest float, but any other type must hold it exactly.
fn read(text: &ArrayRef, target: &DataType, node: &Node) -> Result<ArrayRef> {
    let read = types::parse(text, target).map_err(|unparsed| node.unparsed(unparsed))?;
    let is_inexact = |row: usize| read.residuals.as_ref().is_some_and(|residuals| residuals[row].is_ne());
    let is_lost = |row: &usize| match target {
        float if float.is_floating() => is_inexact(*row) && is_infinite(&read.values, *row),
        _ => is_inexact(*row) || has_too_many_digits(&read.values, *row),
    };
    match (0..text.len()).find(is_lost) {
        None => Ok(read.values),
        Some(row) => {
            let text = types::texts(text).nth(row).flatten().unwrap_or("").into();
            Err(node
                .unparsed(ParseError::Value { text, wanted: format!("a value that {target} holds exactly") }))
        }
    }
}

fn has_too_many_digits(array: &ArrayRef, row: usize) -> bool {
    use arrow_array::types::DecimalType;
    fn exceeds<T: DecimalType>(array: &ArrayRef, row: usize, digits: u8) -> bool {
        !T::is_valid_decimal_precision(array.as_primitive::<T>().value(row), digits)
    }
    match array.data_type() {
        DataType::Decimal128(digits, _) => exceeds::<Decimal128Type>(array, row, *digits),
        DataType::Decimal256(digits, _) => exceeds::<Decimal256Type>(array, row, *digits),
        _ => false,
    }
}

/// The type in which untyped text is read where it is computed with, or stands in for, a value of `other`.
pub(super) fn parsed_type(other: &DataType) -> DataType {
    match Class::of(other) {
        Class::Integer | Class::Decimal => ANY_DECIMAL,
        Class::Float => DataType::Float64,
        _ => other.clone(),
    }
}
