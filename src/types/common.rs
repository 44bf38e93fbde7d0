//! The narrowest type that holds the values of two others.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields};

use super::class::item_type;
use super::{Class, Scaled, can_parse, comparable, decoded, is_untyped};

/// The narrowest type that holds every value of both exactly (their own, if they agree), for a `full` join's key.
///
/// Untyped text leaves as it came, so beside a typed column the result is text. Timestamps and durations
/// take the finer unit, and `widen` fails on a value beyond its range.
pub(crate) fn common_type(left: &Field, right: &Field) -> Option<DataType> {
    let as_text = |text: &Field, typed: &Field| {
        (is_untyped(text) && can_parse(typed.data_type())).then(|| decoded(text.data_type()).clone())
    };
    common_supertype(left.data_type(), right.data_type())
        .or_else(|| as_text(left, right))
        .or_else(|| as_text(right, left))
}

/// [`common_type`] for typed values.
pub(crate) fn common_supertype(a: &DataType, b: &DataType) -> Option<DataType> {
    if a == b {
        return Some(a.clone());
    }
    if !comparable(a, b) {
        return None;
    }
    let (a, b) = (decoded(a), decoded(b));
    match (Class::of(a), Class::of(b)) {
        _ if a == b => Some(a.clone()),
        (Class::Null, _) => Some(b.clone()),
        (_, Class::Null) => Some(a.clone()),
        (Class::Float, _) | (_, Class::Float) => float(a, b),
        (Class::Integer, Class::Integer) => integer(a, b).or_else(|| decimal(a, b)),
        (Class::Integer | Class::Decimal, _) => decimal(a, b),
        (Class::Text, _) => Some(bytes(a, b, [DataType::LargeUtf8, DataType::Utf8View, DataType::Utf8])),
        (Class::Binary, _) => {
            Some(bytes(a, b, [DataType::LargeBinary, DataType::BinaryView, DataType::Binary]))
        }
        (Class::List | Class::Struct, _) => nested(a, b),
        _ => Some(if Scaled::of(b)?.is_finer_than(&Scaled::of(a)?) { b.clone() } else { a.clone() }),
    }
}

fn float(a: &DataType, b: &DataType) -> Option<DataType> {
    // A float holds every integer of half its width.
    let width = |of: &DataType| Some(of.primitive_width()? * if of.is_floating() { 1 } else { 2 });
    let needed = width(a)?.max(width(b)?);
    [DataType::Float16, DataType::Float32, DataType::Float64].into_iter().find(|to| width(to) >= Some(needed))
}

fn integer(a: &DataType, b: &DataType) -> Option<DataType> {
    use DataType::{Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64};
    let (a, b) = (Scaled::of(a)?, Scaled::of(b)?);
    let holds = |to: Scaled| to.min <= a.min.min(b.min) && to.max >= a.max.max(b.max);
    [UInt8, Int8, UInt16, Int16, UInt32, Int32, UInt64, Int64]
        .into_iter()
        .find(|to| Scaled::of(to).is_some_and(holds))
}

fn decimal(a: &DataType, b: &DataType) -> Option<DataType> {
    let (x, y) = (Scaled::of(a)?, Scaled::of(b)?);
    let scale = x.scale.max(y.scale);
    let precision = u8::try_from((x.digits - x.scale).max(y.digits - y.scale) + scale).ok()?;
    let scale = i8::try_from(scale).ok()?;
    // Few readers know the two short decimals, so they only come out where one went in.
    let min_width =
        [a, b].into_iter().filter(|of| !of.is_integer()).filter_map(DataType::primitive_width).max();
    match (precision, min_width.unwrap_or(16)) {
        (..=9, ..=4) => Some(DataType::Decimal32(precision, scale)),
        (..=18, ..=8) => Some(DataType::Decimal64(precision, scale)),
        (..=38, ..=16) => Some(DataType::Decimal128(precision, scale)),
        (..=76, _) => Some(DataType::Decimal256(precision, scale)),
        _ => None,
    }
}

fn bytes(a: &DataType, b: &DataType, [large, view, plain]: [DataType; 3]) -> DataType {
    [large, view].into_iter().find(|form| form == a || form == b).unwrap_or(plain)
}

fn nested(a: &DataType, b: &DataType) -> Option<DataType> {
    if let (DataType::Struct(a), DataType::Struct(b)) = (a, b) {
        let fields = a
            .iter()
            .zip(b)
            .map(|(a, b)| Some(Field::new(a.name(), common_supertype(a.data_type(), b.data_type())?, true)));
        return fields.collect::<Option<Fields>>().map(DataType::Struct);
    }
    let item = Arc::new(Field::new_list_field(common_supertype(item_type(a)?, item_type(b)?)?, true));
    let is_large = |list: &DataType| matches!(list, DataType::LargeList(_) | DataType::LargeListView(_));
    Some(if is_large(a) || is_large(b) { DataType::LargeList(item) } else { DataType::List(item) })
}
