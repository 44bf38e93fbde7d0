//! Converts text, or binary values, between offsets, large offsets and views.

use std::sync::Arc;

use arrow_array::builder::GenericByteBuilder;
use arrow_array::cast::AsArray;
use arrow_array::types::{
    BinaryType, BinaryViewType, ByteArrayType, ByteViewType, LargeBinaryType, LargeUtf8Type, StringViewType,
    Utf8Type,
};
use arrow_array::{Array, ArrayRef, GenericByteArray, GenericByteViewArray, LargeBinaryArray, make_array};
use arrow_buffer::{ArrowNativeType, OffsetBuffer};
use arrow_schema::DataType;

use crate::{Error, Result};

/// `array` as `to`. Either both are text, or both are binary and `to` has no fixed size.
pub(crate) fn convert_bytes(array: &dyn Array, to: &DataType) -> Result<ArrayRef> {
    match array.data_type() {
        from if from == to => Ok(make_array(array.to_data())),
        DataType::FixedSizeBinary(_) => {
            convert_bytes(&array.as_fixed_size_binary().iter().collect::<LargeBinaryArray>(), to)
        }
        text if text.is_string() => convert::<Utf8Type, LargeUtf8Type, StringViewType>(array, to),
        _ => convert::<BinaryType, LargeBinaryType, BinaryViewType>(array, to),
    }
}

/// `array` and `to` are two different ones of the three types.
fn convert<Small, Large, View>(array: &dyn Array, to: &DataType) -> Result<ArrayRef>
where
    Small: ByteArrayType<Offset = i32, Native = View::Native>,
    Large: ByteArrayType<Offset = i64, Native = View::Native>,
    View: ByteViewType,
{
    let to_views = *to == View::DATA_TYPE;
    match (array.as_bytes_opt::<Small>(), array.as_bytes_opt::<Large>()) {
        (Some(small), _) if to_views => Ok(Arc::new(GenericByteViewArray::<View>::from(small))),
        (_, Some(large)) if to_views => Ok(Arc::new(GenericByteViewArray::<View>::from(large))),
        (Some(small), _) => with_offsets::<Small, Large>(small),
        (_, Some(large)) => with_offsets::<Large, Small>(large),
        _ if *to == Small::DATA_TYPE => from_views::<View, Small>(array.as_byte_view()),
        _ => from_views::<View, Large>(array.as_byte_view()),
    }
}

/// Shares the data.
fn with_offsets<From, To>(array: &GenericByteArray<From>) -> Result<ArrayRef>
where
    From: ByteArrayType,
    To: ByteArrayType<Native = From::Native>,
{
    let offsets = array.value_offsets();
    let (start, end) = (offsets[0].as_usize(), offsets[array.len()].as_usize());
    To::Offset::from_usize(end - start).ok_or_else(Error::batch_too_large)?;
    let offsets = offsets.iter().map(|offset| To::Offset::usize_as(offset.as_usize() - start)).collect();
    let data = array.values().slice_with_length(start, end - start);
    // SAFETY: the offsets of a valid array and its data are both moved by `start`, and the last offset fits.
    // So each row has the same bytes as before, in the same native type.
    Ok(Arc::new(unsafe {
        GenericByteArray::<To>::new_unchecked(
            OffsetBuffer::new_unchecked(offsets),
            data,
            array.nulls().cloned(),
        )
    }))
}

fn from_views<View, To>(array: &GenericByteViewArray<View>) -> Result<ArrayRef>
where
    View: ByteViewType,
    To: ByteArrayType<Native = View::Native>,
{
    let lengths = array.lengths().enumerate().filter(|(row, _)| array.is_valid(*row));
    let bytes = lengths.map(|(_, length)| length as usize).sum();
    To::Offset::from_usize(bytes).ok_or_else(Error::batch_too_large)?;
    let mut builder = GenericByteBuilder::<To>::with_capacity(array.len(), bytes);
    builder.extend(array);
    Ok(Arc::new(builder.finish()))
}
