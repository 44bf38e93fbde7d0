//! Walks over nested Arrow types and arrays.
//!
//! A *leaf* is a field that is no list, map, struct, union or run-end encoding. A dictionary is a leaf.
//! Leaves are visited depth first, which is also the order of a Parquet file's columns.

use std::sync::Arc;

use anyhow::Result;
use arrow_array::{ArrayRef, make_array};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, FieldRef, Fields};

/// The type of the values behind any dictionary or run-end encoding.
pub fn decoded(data_type: &DataType) -> &DataType {
    match data_type {
        DataType::Dictionary(_, values) => decoded(values),
        DataType::RunEndEncoded(_, values) => decoded(values.data_type()),
        plain => plain,
    }
}

/// The child fields, in the order of an array's child data. `None` for a leaf.
fn children(data_type: &DataType) -> Option<Vec<&FieldRef>> {
    use DataType::*;
    Some(match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => vec![item],
        FixedSizeList(item, _) | Map(item, _) => vec![item],
        Struct(fields) => fields.iter().collect(),
        Union(fields, _) => fields.iter().map(|(_, field)| field).collect(),
        RunEndEncoded(ends, values) => vec![ends, values],
        _ => return None,
    })
}

pub fn leaves(field: &FieldRef) -> Vec<&FieldRef> {
    match children(field.data_type()) {
        Some(children) => children.into_iter().flat_map(leaves).collect(),
        None => vec![field],
    }
}

pub fn leaf_arrays(array: &ArrayRef) -> Vec<ArrayRef> {
    if children(array.data_type()).is_none() {
        return vec![array.clone()];
    }
    array.to_data().child_data().iter().flat_map(|child| leaf_arrays(&make_array(child.clone()))).collect()
}

/// `field` with each leaf replaced by what `change` makes of it.
pub fn map_leaves(field: &FieldRef, change: &mut dyn FnMut(&FieldRef) -> FieldRef) -> FieldRef {
    use DataType::*;
    let mut map = |child: &FieldRef| map_leaves(child, change);
    let data_type = match field.data_type() {
        List(item) => List(map(item)),
        LargeList(item) => LargeList(map(item)),
        ListView(item) => ListView(map(item)),
        LargeListView(item) => LargeListView(map(item)),
        FixedSizeList(item, size) => FixedSizeList(map(item), *size),
        Map(entry, is_sorted) => Map(map(entry), *is_sorted),
        Struct(fields) => Struct(fields.iter().map(map).collect::<Fields>()),
        Union(fields, mode) => Union(fields.iter().map(|(id, field)| (id, map(field))).collect(), *mode),
        RunEndEncoded(ends, values) => RunEndEncoded(map(ends), map(values)),
        _ => return change(field),
    };
    with_type(field, data_type)
}

pub fn with_type(field: &FieldRef, data_type: DataType) -> FieldRef {
    Arc::new(Field::clone(field).with_data_type(data_type))
}

/// `array` in the type `to`, which differs from its own only in leaves. `convert` makes those whose type differs.
pub fn convert_leaves(
    array: &ArrayRef,
    to: &DataType,
    convert: &mut dyn FnMut(&ArrayRef, &DataType) -> Result<ArrayRef>,
) -> Result<ArrayRef> {
    if array.data_type() == to {
        return Ok(array.clone());
    }
    let Some(fields) = children(to) else { return convert(array, to) };
    let data = array.to_data();
    let child = |(child, field): (&ArrayData, &FieldRef)| {
        Ok(convert_leaves(&make_array(child.clone()), field.data_type(), convert)?.to_data())
    };
    let children = data.child_data().iter().zip(fields).map(child).collect::<Result<_>>()?;
    Ok(make_array(data.into_builder().data_type(to.clone()).child_data(children).build()?))
}
