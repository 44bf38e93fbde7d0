//! Text and binary views. A gather copies their 16 bytes, and shares the buffers that they point into.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BinaryViewArray, StringViewArray};
use arrow_buffer::{Buffer, NullBuffer, ScalarBuffer};
use arrow_data::{ByteView, MAX_INLINE_VIEW_LEN};
use arrow_schema::DataType;

pub(crate) fn is_view(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Utf8View | DataType::BinaryView)
}

/// Whether a gather of this type shares text with its source. A dictionary's values do not count.
pub(crate) fn has_views(data_type: &DataType) -> bool {
    use DataType::*;
    match data_type {
        List(item) | LargeList(item) | ListView(item) | LargeListView(item) => has_views(item.data_type()),
        FixedSizeList(item, _) | Map(item, _) | RunEndEncoded(_, item) => has_views(item.data_type()),
        Struct(fields) => fields.iter().any(|field| has_views(field.data_type())),
        Union(fields, _) => fields.iter().any(|(_, field)| has_views(field.data_type())),
        other => is_view(other),
    }
}

/// The views of an array of either view type, and their buffers.
pub(crate) fn views_of(array: &dyn Array) -> Option<(ScalarBuffer<u128>, Arc<[Buffer]>)> {
    let (views, buffers, _) = match array.data_type() {
        DataType::Utf8View => array.as_string_view().clone().into_parts(),
        DataType::BinaryView => array.as_binary_view().clone().into_parts(),
        _ => return None,
    };
    Some((views, buffers))
}

/// The bytes from the start of a value to the end of its buffer, and its length.
/// The view of a NULL may point anywhere, and then gives fewer bytes or none.
#[inline(always)]
pub(super) fn view_bytes<'a>(views: &'a [u128], buffers: &'a [Buffer], row: usize) -> (&'a [u8], usize) {
    let view = ByteView::from(views[row]);
    let bytes = if view.length <= MAX_INLINE_VIEW_LEN {
        &bytemuck::cast_slice(views)[16 * row + 4..]
    } else {
        let buffer = buffers.get(view.buffer_index as usize);
        buffer.and_then(|buffer| buffer.get(view.offset as usize..)).unwrap_or_default()
    };
    (bytes, bytes.len().min(view.length as usize))
}

/// `view`, for a list of buffers in which those of its array start at `first_buffer`.
#[inline(always)]
pub(crate) fn rebase_view(view: u128, first_buffer: u32) -> u128 {
    let shift = if view as u32 > MAX_INLINE_VIEW_LEN { first_buffer } else { 0 };
    view.wrapping_add(u128::from(shift) << 64)
}

/// The buffers of several view arrays in one list.
#[derive(Default)]
pub(crate) struct ViewBuffers {
    all: Vec<Buffer>,
    /// Where each distinct list starts in `all`, by its first buffer. Slices of one array have the same list.
    starts: HashMap<usize, usize>,
}

impl ViewBuffers {
    /// Adds the buffers of one array, unless they are there already. Returns where they start.
    pub fn add(&mut self, buffers: &[Buffer]) -> u32 {
        let Some(first) = buffers.first().map(|first| first.as_ptr().addr()) else { return 0 };
        let is_same = |start: &usize| {
            let known = &self.all[*start..];
            known.len() >= buffers.len() && known.iter().zip(buffers).all(|(known, new)| known.ptr_eq(new))
        };
        let start = self.starts.get(&first).copied().filter(is_same).unwrap_or_else(|| {
            self.starts.insert(first, self.all.len());
            self.all.extend_from_slice(buffers);
            self.all.len() - buffers.len()
        });
        start as u32
    }

    pub fn finish(self) -> Arc<[Buffer]> {
        self.all.into()
    }
}

/// An array of either view type.
///
/// # Safety
/// Each view that is not NULL must be all zeros, or one of a valid array of `data_type` that points at the
/// same bytes in `buffers`.
pub(crate) unsafe fn view_array(
    data_type: &DataType,
    views: ScalarBuffer<u128>,
    buffers: Arc<[Buffer]>,
    nulls: Option<NullBuffer>,
) -> ArrayRef {
    assert!(is_view(data_type) && nulls.as_ref().is_none_or(|nulls| nulls.len() == views.len()));
    // SAFETY: the caller vouches for the views, and the lengths were just checked.
    unsafe {
        match data_type {
            DataType::Utf8View => Arc::new(StringViewArray::new_unchecked(views, buffers, nulls)),
            _ => Arc::new(BinaryViewArray::new_unchecked(views, buffers, nulls)),
        }
    }
}

/// `array` without the buffers that it does not use, if it is a view array with many. Each consumer walks
/// the list for each batch, so a long one would make a join's time quadratic.
pub(crate) fn trim_view_buffers(array: ArrayRef) -> ArrayRef {
    const ROWS_PER_BUFFER: usize = 256;
    let has_many = |(views, buffers): &(ScalarBuffer<u128>, Arc<[Buffer]>)| {
        buffers.len() > 8 + views.len() / ROWS_PER_BUFFER
    };
    let Some((views, buffers)) = views_of(&array).filter(has_many) else { return array };
    let (mut used, mut places, mut last) = (Vec::new(), HashMap::new(), (u32::MAX, 0));
    let moved = views.iter().enumerate().map(|(row, &view)| {
        let long = ByteView::from(view);
        match array.is_valid(row) {
            false => return 0,
            true if long.length <= MAX_INLINE_VIEW_LEN => return view,
            true => {}
        }
        if long.buffer_index != last.0 {
            let place = places.entry(long.buffer_index).or_insert_with(|| {
                used.push(buffers[long.buffer_index as usize].clone());
                used.len() as u32 - 1
            });
            last = (long.buffer_index, *place);
        }
        long.with_buffer_index(last.1).as_u128()
    });
    let moved = moved.collect();
    // SAFETY: each view is zeros, or one of `array` whose index was changed to its buffer's place in `used`.
    unsafe { view_array(array.data_type(), moved, used.into(), array.nulls().cloned()) }
}
