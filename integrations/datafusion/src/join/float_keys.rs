//! Float keys, compared as DataFusion's hash join compares them.
//!
//! DataFusion compares the bits of floats, so NaNs of different signs or payloads differ. It makes one
//! exception: `-0.0` equals `0.0` in a plain float column, though not inside a list, struct or dictionary.
//! Keyweld would match all NaNs and all zeros, so it is given the bits as unsigned integers.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayData, ArrayRef, make_array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::Result;
use datafusion::common::utils::normalize_float_zero;

/// The type of [`float_bits`] for a key of type `key`.
pub fn float_bits_type(key: &DataType) -> DataType {
    let field =
        |field: &FieldRef| Arc::new(Field::clone(field).with_data_type(float_bits_type(field.data_type())));
    match key {
        DataType::Float16 => DataType::UInt16,
        DataType::Float32 => DataType::UInt32,
        DataType::Float64 => DataType::UInt64,
        DataType::List(item) => DataType::List(field(item)),
        DataType::LargeList(item) => DataType::LargeList(field(item)),
        DataType::ListView(item) => DataType::ListView(field(item)),
        DataType::LargeListView(item) => DataType::LargeListView(field(item)),
        DataType::FixedSizeList(item, size) => DataType::FixedSizeList(field(item), *size),
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(field).collect()),
        DataType::RunEndEncoded(ends, values) => DataType::RunEndEncoded(ends.clone(), field(values)),
        DataType::Dictionary(index, values) => {
            DataType::Dictionary(index.clone(), Box::new(float_bits_type(values)))
        }
        other => other.clone(),
    }
}

pub fn has_floats(key: &DataType) -> bool {
    float_bits_type(key) != *key
}

/// The key with each float, at any depth, as its bits.
pub fn float_bits(key: ArrayRef) -> Result<ArrayRef> {
    if !has_floats(key.data_type()) {
        return Ok(key);
    }
    Ok(make_array(reinterpret(normalize_float_zero(&key).to_data())?))
}

fn reinterpret(data: ArrayData) -> Result<ArrayData> {
    let bits = float_bits_type(data.data_type());
    if bits == *data.data_type() {
        return Ok(data);
    }
    let children = data.child_data().iter().cloned().map(reinterpret).collect::<Result<_>>()?;
    Ok(data.into_builder().data_type(bits).child_data(children).build()?)
}
