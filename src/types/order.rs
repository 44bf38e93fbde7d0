//! The order of a column's values. Arrow's comparator has code for every type, where this has it for each width.

use std::cmp::Ordering;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_buffer::{ScalarBuffer, i256};
use arrow_schema::DataType;

use super::float::to_f64;
use super::scaled::{Scaled, Storage, load};

/// Compares two rows that are not NULL.
pub(crate) type Comparator<'a> = Box<dyn Fn(usize, usize) -> Ordering + 'a>;

/// `None` for encoded and nested types, and for those that have no order.
pub(crate) fn comparator(array: &dyn Array) -> Option<Comparator<'_>> {
    fn by<'a, T: Ord>(value: impl Fn(usize) -> T + 'a) -> Comparator<'a> {
        Box::new(move |a, b| value(a).cmp(&value(b)))
    }
    fn integers<'a, W: Storage>(values: ScalarBuffer<W>) -> Comparator<'a> {
        by(move |row| values[row])
    }
    macro_rules! by_value {
        ($array:expr) => {{
            let array = $array;
            by(move |row| array.value(row))
        }};
    }
    Some(match array.data_type() {
        DataType::Boolean => by_value!(array.as_boolean()),
        DataType::Utf8 => by_value!(array.as_string::<i32>()),
        DataType::LargeUtf8 => by_value!(array.as_string::<i64>()),
        DataType::Utf8View => by_value!(array.as_string_view()),
        DataType::Binary => by_value!(array.as_binary::<i32>()),
        DataType::LargeBinary => by_value!(array.as_binary::<i64>()),
        DataType::BinaryView => by_value!(array.as_binary_view()),
        DataType::FixedSizeBinary(_) => by_value!(array.as_fixed_size_binary()),
        float if float.is_floating() => {
            let values = to_f64(array).0;
            Box::new(move |a, b| values[a].total_cmp(&values[b]))
        }
        other => match Scaled::of(other)? {
            unit if unit.width <= 8 && !unit.is_u64() => integers(load::<i64>(array, &unit)),
            unit if unit.width <= 16 => integers(load::<i128>(array, &unit)),
            unit => integers(load::<i256>(array, &unit)),
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::array::samples;

    #[test]
    fn rows_are_in_arrows_order() {
        let (mut rng, mut ordered_types) = (fastrand::Rng::with_seed(3), 0);
        for data_type in samples::types() {
            let array = samples::array(&data_type, 20, &mut rng);
            let Some(ours) = comparator(&array) else { continue };
            let arrows = arrow_ord::ord::make_comparator(&array, &array, Default::default()).unwrap();
            let rows = || (0..array.len()).filter(|&row| array.is_valid(row));
            assert!(rows().all(|a| rows().all(|b| ours(a, b) == arrows(a, b))), "{data_type}");
            ordered_types += 1;
        }
        assert!(ordered_types > 10);
    }
}
