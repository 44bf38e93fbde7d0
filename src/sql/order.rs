//! `<` and `=` on two operands of one type, at least one of which has a value for each row.
//!
//! Arrow's kernels tell `-0.0` from `0.0` and one NaN from another, use only the vectors that every CPU has, and
//! link code for every type and encoding.

use arrow_array::cast::AsArray;
use arrow_array::types::{
    BinaryType, BinaryViewType, ByteArrayType, ByteViewType, Float16Type, LargeBinaryType, LargeUtf8Type,
    StringViewType, Utf8Type,
};
use arrow_array::{Array, ArrayAccessor, ArrowPrimitiveType};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, IntervalMonthDayNano, i256};
use arrow_schema::DataType;

use super::node::Operand;
use crate::Result;
use crate::array::RowFormat;
use crate::types::{bits_where, bits_where_pairs, values_of};

#[derive(Clone, Copy)]
pub(super) enum Relation {
    Less,
    Equal,
}

/// Finds the rows in a relation. Bits of NULL rows are arbitrary.
pub(super) type CompareFn = fn(&Operand, Relation, &Operand) -> Result<BooleanBuffer>;

pub(super) fn kernel_for(data_type: &DataType) -> CompareFn {
    match (data_type, data_type.primitive_width()) {
        (DataType::Float64, _) => numbers::<f64>,
        (DataType::Float32, _) => numbers::<f32>,
        (DataType::UInt64, _) => numbers::<u64>,
        (DataType::UInt32, _) => numbers::<u32>,
        (DataType::Int16, _) => numbers::<i16>,
        // Intervals of eight bytes are only tested for equality.
        (_, Some(8)) => numbers::<i64>,
        (_, Some(4)) => numbers::<i32>,
        (DataType::Float16, _) => numbers::<<Float16Type as ArrowPrimitiveType>::Native>,
        (DataType::UInt16, _) => numbers::<u16>,
        (DataType::Int8, _) => numbers::<i8>,
        (DataType::UInt8, _) => numbers::<u8>,
        (DataType::Decimal128(..), _) => numbers::<i128>,
        (DataType::Decimal256(..), _) => numbers::<i256>,
        (DataType::Interval(_), _) => numbers::<IntervalMonthDayNano>,
        (DataType::Boolean, _) => {
            |a, relation, b| values(a, a.array.as_boolean(), relation, b, b.array.as_boolean())
        }
        (DataType::FixedSizeBinary(_), _) => |a, relation, b| {
            values(a, a.array.as_fixed_size_binary(), relation, b, b.array.as_fixed_size_binary())
        },
        (DataType::Utf8, _) => bytes::<Utf8Type>,
        (DataType::LargeUtf8, _) => bytes::<LargeUtf8Type>,
        (DataType::Binary, _) => bytes::<BinaryType>,
        (DataType::LargeBinary, _) => bytes::<LargeBinaryType>,
        (DataType::Utf8View, _) => views::<StringViewType>,
        (DataType::BinaryView, _) => views::<BinaryViewType>,
        _ => equal_rows,
    }
}

fn numbers<T: ArrowNativeType>(a: &Operand, relation: Relation, b: &Operand) -> Result<BooleanBuffer> {
    // NaN equals NaN and is above every number. For integers these tests compile to nothing.
    let is_nan = |value: T| value.partial_cmp(&value).is_none();
    let less = |x: T, y: T| (x < y) | (is_nan(y) & !is_nan(x));
    let equal = |x: T, y: T| (x == y) | (is_nan(y) & is_nan(x));
    let (xs, ys) = (values_of::<T>(&a.array), values_of::<T>(&b.array));
    let (Some(&first_x), Some(&first_y)) = (xs.first(), ys.first()) else {
        return Ok(BooleanBuffer::new_unset(0));
    };
    Ok(match (relation, a.is_scalar, b.is_scalar) {
        (Relation::Less, true, _) => bits_where(&ys, |y| less(first_x, y)),
        (Relation::Less, _, true) => bits_where(&xs, |x| less(x, first_y)),
        (Relation::Less, ..) => bits_where_pairs(&xs, &ys, less),
        (Relation::Equal, false, false) => bits_where_pairs(&xs, &ys, equal),
        (Relation::Equal, ..) => {
            let (values, scalar) = if a.is_scalar { (&ys, first_x) } else { (&xs, first_y) };
            bits_where(values, |value| equal(value, scalar))
        }
    })
}

/// Tests each row's pair of values. It takes the index of each in its operand.
#[inline(always)]
fn each_row(a: &Operand, b: &Operand, test: impl Fn(usize, usize) -> bool) -> BooleanBuffer {
    let rows = if a.is_scalar { b.array.len() } else { a.array.len() };
    BooleanBuffer::collect_bool(rows, |row| test(a.index(row), b.index(row)))
}

fn values<A>(a: &Operand, xs: A, relation: Relation, b: &Operand, ys: A) -> Result<BooleanBuffer>
where
    A: ArrayAccessor<Item: Ord>,
{
    Ok(match relation {
        Relation::Less => each_row(a, b, |x, y| xs.value(x) < ys.value(y)),
        Relation::Equal => each_row(a, b, |x, y| xs.value(x) == ys.value(y)),
    })
}

fn bytes<T: ByteArrayType<Native: Ord>>(
    a: &Operand,
    relation: Relation,
    b: &Operand,
) -> Result<BooleanBuffer> {
    values(a, a.array.as_bytes::<T>(), relation, b, b.array.as_bytes::<T>())
}

/// A view starts with its value's length and first four bytes, which settle most pairs.
fn views<T: ByteViewType<Native: Ord>>(
    a: &Operand,
    relation: Relation,
    b: &Operand,
) -> Result<BooleanBuffer> {
    let (xs, ys) = (a.array.as_byte_view::<T>(), b.array.as_byte_view::<T>());
    let (x_views, y_views) = (xs.views(), ys.views());
    let prefix = |view: u128| ((view >> 32) as u32).swap_bytes();
    Ok(match relation {
        Relation::Less => each_row(a, b, |x, y| match (prefix(x_views[x]), prefix(y_views[y])) {
            (x_prefix, y_prefix) if x_prefix != y_prefix => x_prefix < y_prefix,
            _ => xs.value(x) < ys.value(y),
        }),
        Relation::Equal => {
            each_row(a, b, |x, y| x_views[x] as u64 == y_views[y] as u64 && xs.value(x) == ys.value(y))
        }
    })
}

/// Lists and structs, which have no order.
fn equal_rows(a: &Operand, relation: Relation, b: &Operand) -> Result<BooleanBuffer> {
    assert!(matches!(relation, Relation::Equal) || a.array.data_type().is_null());
    let (xs, ys) = (RowFormat::of(&a.array), RowFormat::of(&b.array));
    Ok(each_row(a, b, |x, y| xs.row(x) == ys.row(y)))
}

#[cfg(test)]
mod tests {
    use arrow_ord::cmp;

    use super::*;
    use crate::array::samples;
    use crate::types::decoded;

    #[test]
    fn flat_values_compare_as_in_arrow() {
        let mut rng = fastrand::Rng::with_seed(6);
        let is_flat =
            |of: &DataType| decoded(of) == of && !(of.is_nested() || of.is_floating() || of.is_null());
        for data_type in samples::types().into_iter().filter(is_flat) {
            let values = samples::array(&data_type, 40, &mut rng);
            let a = Operand { array: values.clone(), is_scalar: false };
            for b in (0..values.len()).map(|row| Operand { array: values.slice(row, 1), is_scalar: true }) {
                let has_order = !matches!(data_type, DataType::Interval(_));
                let less = has_order.then(|| (Relation::Less, cmp::lt(&a, &b)));
                for (relation, expected) in less.into_iter().chain([(Relation::Equal, cmp::eq(&a, &b))]) {
                    let found = kernel_for(&data_type)(&a, relation, &b).unwrap();
                    let agrees =
                        |(found, expected): (bool, Option<bool>)| expected.is_none_or(|it| it == found);
                    assert!(found.iter().zip(&expected.unwrap()).all(agrees), "{data_type}");
                }
            }
        }
    }
}
