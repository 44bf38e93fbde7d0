//! `<` and `=` on two operands of one type, at least one of which has a value for each row.
//!
//! Arrow's kernels tell `-0.0` from `0.0` and one NaN from another, and use only the vectors that every
//! CPU has. So the usual numbers have their own loops.

use arrow_array::Array;
use arrow_buffer::{ArrowNativeType, BooleanBuffer};
use arrow_ord::cmp;
use arrow_ord::ord::make_comparator;
use arrow_schema::{DataType, SortOptions};

use super::node::Operand;
use crate::Result;
use crate::types::{Class, bits_where, bits_where_pairs, values_of};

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
        _ if Class::of(data_type).is_nested() => nested,
        _ => others,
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

fn nested(a: &Operand, _: Relation, b: &Operand) -> Result<BooleanBuffer> {
    let order = make_comparator(&a.array, &b.array, SortOptions::default())?;
    let rows = if a.is_scalar { b.array.len() } else { a.array.len() };
    Ok(BooleanBuffer::collect_bool(rows, |row| order(a.index(row), b.index(row)).is_eq()))
}

fn others(a: &Operand, relation: Relation, b: &Operand) -> Result<BooleanBuffer> {
    let found = match relation {
        Relation::Less => cmp::lt(a, b),
        Relation::Equal => cmp::eq(a, b),
    };
    Ok(found?.into_parts().0)
}
