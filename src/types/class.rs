//! Which types can be compared with which.

use std::sync::Arc;

use arrow_schema::{DataType, Field, Fields, IntervalUnit};

/// The kind of value that a type holds, whatever its width, unit or encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Null,
    Boolean,
    Integer,
    Decimal,
    Float,
    Date,
    Time,
    Timestamp {
        zoned: bool,
    },
    Duration,
    Interval(IntervalUnit),
    Text,
    Binary,
    List,
    Struct,
    /// Unions and maps.
    Incomparable,
}

impl Class {
    pub fn of(data_type: &DataType) -> Self {
        use DataType as T;
        match data_type {
            T::Dictionary(..) | T::RunEndEncoded(..) => Self::of(decoded(data_type)),
            T::Null => Self::Null,
            T::Boolean => Self::Boolean,
            T::Int8 | T::Int16 | T::Int32 | T::Int64 => Self::Integer,
            T::UInt8 | T::UInt16 | T::UInt32 | T::UInt64 => Self::Integer,
            T::Decimal32(..) | T::Decimal64(..) | T::Decimal128(..) | T::Decimal256(..) => Self::Decimal,
            T::Float16 | T::Float32 | T::Float64 => Self::Float,
            T::Date32 | T::Date64 => Self::Date,
            T::Time32(_) | T::Time64(_) => Self::Time,
            T::Timestamp(_, zone) => Self::Timestamp { zoned: zone.as_ref().is_some_and(|z| !z.is_empty()) },
            T::Duration(_) => Self::Duration,
            T::Interval(unit) => Self::Interval(*unit),
            T::Utf8 | T::LargeUtf8 | T::Utf8View => Self::Text,
            T::Binary | T::LargeBinary | T::BinaryView | T::FixedSizeBinary(_) => Self::Binary,
            T::List(_) | T::LargeList(_) | T::FixedSizeList(..) => Self::List,
            T::ListView(_) | T::LargeListView(_) => Self::List,
            T::Struct(_) => Self::Struct,
            T::Union(..) | T::Map(..) => Self::Incomparable,
        }
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Integer | Self::Decimal | Self::Float)
    }

    pub fn is_nested(self) -> bool {
        matches!(self, Self::List | Self::Struct)
    }

    /// Whether values of the two classes can be compared, whatever their lists and structs hold.
    pub fn meets(self, other: Self) -> bool {
        match (self, other) {
            (Self::Incomparable, _) | (_, Self::Incomparable) => false,
            (Self::Null, _) | (_, Self::Null) => true,
            (Self::Integer, number) | (number, Self::Integer) => number.is_number(),
            _ => self == other,
        }
    }
}

/// The type under any dictionary and run-end encodings at top level.
pub(crate) fn decoded(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => decoded(values),
        DataType::RunEndEncoded(_, values) => decoded(values.data_type()),
        plain => plain,
    }
}

/// The type of the items of a list in any form.
pub(super) fn item_type(data_type: &DataType) -> Option<&DataType> {
    use DataType::{FixedSizeList, LargeList, LargeListView, List, ListView};
    match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) | FixedSizeList(item, _) => {
            Some(item.data_type())
        }
        _ => None,
    }
}

/// Whether values of the two types can be equal. Structs need the same field names in the same order.
pub(crate) fn comparable(a: &DataType, b: &DataType) -> bool {
    match (decoded(a), decoded(b)) {
        (DataType::Null, DataType::Null) => true,
        (DataType::Null, other) | (other, DataType::Null) => comparable(other, other),
        (DataType::Struct(a), DataType::Struct(b)) => {
            a.len() == b.len()
                && a.iter()
                    .zip(b)
                    .all(|(a, b)| a.name() == b.name() && comparable(a.data_type(), b.data_type()))
        }
        (a, b) => match item_type(a).zip(item_type(b)) {
            Some((a, b)) => comparable(a, b),
            None => Class::of(a).meets(Class::of(b)),
        },
    }
}

/// The type that values of `data_type`, and those compared with them, are converted to.
///
/// Lists become large lists, and what they and structs hold becomes nullable, with text as views, so that
/// every comparable column converts without overflow. The Null type cannot tell NULL from a value that
/// does not fit, so `Binary` stands in for it.
pub(crate) fn compared_as(data_type: &DataType) -> DataType {
    let inner = |data_type: &DataType| match compared_as(data_type) {
        DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
        DataType::Binary | DataType::LargeBinary => DataType::BinaryView,
        other => other,
    };
    match decoded(data_type) {
        DataType::Null => DataType::Binary,
        DataType::Struct(fields) => {
            let fields = fields.iter().map(|field| Field::new(field.name(), inner(field.data_type()), true));
            DataType::Struct(fields.collect::<Fields>())
        }
        plain => match item_type(plain) {
            Some(item) => DataType::LargeList(Arc::new(Field::new_list_field(inner(item), true))),
            None => plain.clone(),
        },
    }
}
