//! Types that can hold the NULLs of an outer join.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, make_array};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, FieldRef};

/// The type that can hold `data_type` and padding: itself, but run-end values and union children are nullable.
/// `take` with NULL indices and `nulls` are only called on such types.
pub(crate) fn paddable(data_type: &DataType) -> DataType {
    let child = |field: &FieldRef, nullable: bool| {
        let padded = Field::clone(field).with_data_type(paddable(field.data_type()));
        Arc::new(padded.with_nullable(nullable || field.is_nullable()))
    };
    match data_type {
        DataType::RunEndEncoded(ends, values) => {
            DataType::RunEndEncoded(Arc::clone(ends), child(values, true))
        }
        DataType::Union(fields, mode) => {
            DataType::Union(fields.iter().map(|(id, field)| (id, child(field, true))).collect(), *mode)
        }
        // A padded row of these has slots in their children too.
        DataType::Struct(fields) => {
            DataType::Struct(fields.iter().map(|field| child(field, false)).collect())
        }
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(child(item, false), *size),
        other => other.clone(),
    }
}

/// `array` with the type `paddable(array.data_type())`, without a copy.
pub(crate) fn make_paddable(array: &ArrayRef) -> ArrayRef {
    if paddable(array.data_type()) == *array.data_type() {
        return Arc::clone(array);
    }
    make_array(relabel(array.to_data()))
}

fn relabel(data: ArrayData) -> ArrayData {
    let data_type = paddable(data.data_type());
    if data_type == *data.data_type() {
        return data;
    }
    let children = data.child_data().iter().cloned().map(relabel).collect();
    // SAFETY: the new type differs only in allowing more NULLs, and the children change with it.
    unsafe { data.into_builder().data_type(data_type).child_data(children).build_unchecked() }
}
