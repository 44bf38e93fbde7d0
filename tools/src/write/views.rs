//! Drops the bytes that no view of an array refers to.

use anyhow::Result;
use arrow_array::types::ByteViewType;
use arrow_array::{Array, ArrayRef, BinaryViewArray, GenericByteViewArray, StringViewArray, make_array};
use arrow_data::ArrayData;
use arrow_schema::DataType;

/// `array` without the bytes that none of its views refers to. Arrow IPC stores the whole of every buffer that a
/// view points into, with the text of rows that did not match. Dictionaries stay as they are.
pub fn compact_views(array: &ArrayRef) -> Result<ArrayRef> {
    Ok(compacted(&array.to_data())?.map_or_else(|| array.clone(), make_array))
}

/// `None` if `data` can stay as it is.
fn compacted(data: &ArrayData) -> Result<Option<ArrayData>> {
    fn of_views<T: ByteViewType>(views: GenericByteViewArray<T>) -> Option<ArrayData> {
        (!views.data_buffers().is_empty()).then(|| views.gc().into_data())
    }
    match data.data_type() {
        DataType::Utf8View => Ok(of_views(StringViewArray::from(data.clone()))),
        DataType::BinaryView => Ok(of_views(BinaryViewArray::from(data.clone()))),
        DataType::Dictionary(..) => Ok(None),
        _ => {
            let (mut children, mut has_changed) = (data.child_data().to_vec(), false);
            for child in &mut children {
                if let Some(changed) = compacted(child)? {
                    (*child, has_changed) = (changed, true);
                }
            }
            Ok(has_changed.then(|| data.clone().into_builder().child_data(children).build()).transpose()?)
        }
    }
}
