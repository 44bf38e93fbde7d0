//! What it means for values of two types to be equal, and exact conversions between them.

mod binary;
mod bytes;
#[cfg(feature = "sql")]
mod cast;
mod class;
mod common;
mod convert;
mod decode;
mod digits;
mod float;
mod format;
mod kernels;
mod nested;
mod nesting;
mod order;
mod parse;
mod scaled;
mod temporal;
#[cfg(test)]
mod tests;

use std::cmp::Ordering;

use arrow_array::{Array, ArrayRef};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::{DataType, Field};

pub(crate) use bytes::convert_bytes;
#[cfg(feature = "sql")]
pub(crate) use cast::cast;
pub(crate) use class::{Class, comparable, compared_as, decoded};
pub(crate) use common::{common_supertype, common_type};
use convert::{FloatMode, convert};
pub(crate) use decode::{decode, gather};
pub(crate) use digits::are_equal_numbers;
pub(crate) use format::display_value;
pub use format::format_text;
pub(crate) use kernels::{bits_where, bits_where_pairs, reinterpret, values_of};
pub(crate) use nesting::{MAX_NESTING_LEVELS, check_nesting, child_types};
pub(crate) use order::comparator;
pub(crate) use parse::{ParseError, can_parse, parse, texts};
pub(crate) use scaled::Scaled;
pub(crate) use temporal::read_interval;

use crate::{Error, Result, Side};

/// Field metadata key. With the value `true` it marks text, such as a CSV column, that is read as
/// whatever kind of value it meets.
pub const UNTYPED: &str = "keyweld.untyped";

/// A key column in the type that it is compared in.
pub(crate) struct Conformed {
    /// Of exactly the key type. NULL just where the input is logically NULL. Floats have one zero and
    /// one NaN, at any depth. Text and binary may be in any of their offset and view forms at top level.
    pub values: ArrayRef,
    /// Rows that are not NULL but equal no value of the key type. Their `values` are arbitrary.
    pub out_of_range: Option<BooleanBuffer>,
}

impl Conformed {
    fn exact(values: ArrayRef) -> Self {
        Self { values, out_of_range: None }
    }

    /// Enough to test equality, but not order: each value that is out of range counts as greater.
    pub fn into_nearest(self) -> Nearest {
        let residual = |is_outside| if is_outside { Ordering::Greater } else { Ordering::Equal };
        Nearest {
            values: self.values,
            residuals: self.out_of_range.map(|out_of_range| out_of_range.iter().map(residual).collect()),
        }
    }

    /// `out_of_range` may be set for NULL rows too.
    fn new(values: ArrayRef, out_of_range: Option<BooleanBuffer>) -> Self {
        let out_of_range = out_of_range.map(|out_of_range| match values.nulls().map(NullBuffer::inner) {
            Some(valid) => &out_of_range & valid,
            None => out_of_range,
        });
        Self { values, out_of_range: out_of_range.filter(BooleanBuffer::has_true) }
    }
}

/// Values rounded into a type that may not hold them, with the direction of each rounding. That is enough to
/// compare them exactly with values of that type.
#[derive(Clone, Debug)]
pub(crate) struct Nearest {
    /// No value of the type lies strictly between one of these and the true value.
    pub values: ArrayRef,
    /// How each true value compares with the one in `values`. `None` if all are equal.
    pub residuals: Option<Vec<Ordering>>,
}

impl Nearest {
    fn new(values: ArrayRef, residuals: Vec<Ordering>) -> Self {
        Self { values, residuals: residuals.iter().any(|residual| residual.is_ne()).then_some(residuals) }
    }
}

/// Whether `field` is text that is read as whatever kind of value it meets.
pub(crate) fn is_untyped(field: &Field) -> bool {
    Class::of(field.data_type()) == Class::Text
        && field.metadata().get(UNTYPED).is_some_and(|flag| flag == "true")
}

/// The type in which a key of a table is compared: `build`'s own without dictionary or run-end encoding
/// at any depth, or one that suits `probe` if `build` is untyped text. Refuses union and map.
/// See [`compared_as`] for nested types and the Null type.
pub(crate) fn key_type(build: &Field, probe: Option<&Field>) -> Result<DataType> {
    check_key(build)?;
    let typed = probe.filter(|probe| is_untyped(build) && can_parse(probe.data_type()));
    Ok(compared_as(typed.unwrap_or(build).data_type()))
}

fn check_key(field: &Field) -> Result<()> {
    let (name, data_type) = (field.name(), field.data_type());
    if comparable(data_type, data_type) {
        return Ok(());
    }
    Err(Error::invalid(format!("column {name:?} ({data_type}) cannot be a key: no union or map can")))
}

/// Refuses a pair that cannot be compared, naming both columns and both types.
pub(crate) fn check_comparable(left: &Field, right: &Field) -> Result<()> {
    let reads_as = |text: &Field, typed: &Field| is_untyped(text) && can_parse(typed.data_type());
    if comparable(left.data_type(), right.data_type()) || reads_as(left, right) || reads_as(right, left) {
        return Ok(());
    }
    let advice = match check_key(left).and(check_key(right)) {
        Ok(()) => "cast one of them first",
        Err(_) => "no union or map can be a key",
    };
    Err(Error::invalid(format!(
        "the left key {:?} ({}) cannot be compared with the right key {:?} ({}); {advice}",
        left.name(),
        left.data_type(),
        right.name(),
        right.data_type()
    )))
}

/// Converts `array`, a column `field` of `side`, exactly. No copy and O(1) if nothing needs to change.
/// Untyped text that does not parse is an error with a `BadValue`.
pub(crate) fn conform(array: &ArrayRef, field: &Field, side: Side, key_type: &DataType) -> Result<Conformed> {
    let (from, to) = (Class::of(array.data_type()), Class::of(key_type));
    let is_fixed = |data_type: &DataType| matches!(data_type, DataType::FixedSizeBinary(_));
    let needs_no_cast = matches!(to, Class::Text | Class::Binary) && !is_fixed(key_type);
    if from == to && needs_no_cast && !is_fixed(decoded(array.data_type())) {
        return Ok(Conformed::exact(decode(array)?));
    }
    if from != to && is_untyped(field) && can_parse(key_type) {
        let Nearest { values, residuals } =
            parse(array, key_type).map_err(|failure| failure.in_column(side, field.name()))?;
        let out_of_range = residuals.map(|residuals| bits_where(&residuals, Ordering::is_ne));
        return Ok(Conformed::new(canonical(&values, key_type)?.values, out_of_range));
    }
    if to == Class::Text && !matches!(from, Class::Text | Class::Null) {
        return Err(Error::invalid(format!(
            "the {side} key {:?} ({}) cannot be compared with a table that was built on text ({key_type}); \
             give that column a type before the table is built",
            field.name(),
            field.data_type()
        )));
    }
    canonical(array, key_type)
}

/// Reads `text`, the values of the column named `column`, as values of `to`, by the rules for [`UNTYPED`] text.
///
/// A value that does not parse, or that `to` cannot hold exactly, is an error with a [`BadValue`](crate::BadValue).
pub fn parse_text(text: &ArrayRef, column: &str, to: &DataType) -> Result<ArrayRef> {
    if Class::of(text.data_type()) != Class::Text || !can_parse(to) || decoded(to) != to {
        return Err(Error::invalid(format!(
            "column {column:?} ({}) cannot be read as {to}",
            text.data_type()
        )));
    }
    let refuse = |value: String, cause: String| {
        let bad_value = crate::BadValue { side: Side::default(), column: column.into(), value };
        Error::about(bad_value, format!("column {column:?}: {cause}"))
    };
    let Nearest { values, residuals } =
        parse(text, to).map_err(|failure| match (failure.cause(), failure) {
            (cause, ParseError::Value { text, .. }) => refuse(text, cause),
            (_, ParseError::Other(error)) => error,
        })?;
    let Some(row) = residuals.and_then(|residuals| residuals.iter().position(|residual| residual.is_ne()))
    else {
        return Ok(values);
    };
    let value = display_value(text, row)?;
    let cause = format!("{value:?} does not fit in {to} exactly");
    Err(refuse(value, cause))
}

/// `array` in the comparable type `to`, with one zero and one NaN.
pub(crate) fn canonical(array: &ArrayRef, to: &DataType) -> Result<Conformed> {
    convert(array, to, FloatMode::Canonical)
}

/// Numbers or times in `to`, which is `Float64` or has a unit at least as fine as theirs.
pub(crate) fn nearest(array: &ArrayRef, to: &DataType) -> Result<Nearest> {
    let array = decode(array)?;
    let Conformed { values, out_of_range } = convert(&array, to, FloatMode::Unchanged)?;
    match out_of_range {
        None => Ok(Nearest { values, residuals: None }),
        Some(_) if to.is_floating() => Ok(Nearest::new(values, float::residuals_of_integers(&array))),
        Some(_) => scaled::saturate(&array, to),
    }
}

/// `array`, the key column `field`, in the type that `common_type` gave for it.
pub(crate) fn widen_key(array: &ArrayRef, field: &Field, to: &DataType) -> Result<ArrayRef> {
    if Class::of(array.data_type()) == Class::Binary && Class::of(to) == Class::Text {
        return convert_bytes(&format_text(array, field)?, to);
    }
    widen(array, to)
}

/// `array` in a type that should hold all its values. One that it does not hold is an error.
pub(crate) fn widen(array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
    if array.data_type() == to {
        return Ok(array.clone());
    }
    if Class::of(to) == Class::Text {
        let array = decode(array)?;
        let is_text = array.data_type().is_string();
        return if is_text { convert_bytes(&array, to) } else { convert_bytes(&format::format(&array)?, to) };
    }
    let Conformed { values, out_of_range } = convert(array, to, FloatMode::Unchanged)?;
    match out_of_range.and_then(|out_of_range| out_of_range.set_indices().next()) {
        None => Ok(values),
        Some(row) => {
            let value = display_value(array, row)?;
            Err(Error::data(format!("overflow: {value} does not fit in {to}")))
        }
    }
}
