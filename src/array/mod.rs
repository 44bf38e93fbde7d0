//! Sizes, gathers and slices of columns of every Arrow type.
//!
//! Nothing here panics on valid arrays, and every result has exactly the type of its input. Arrow's own kernels
//! are not used: they panic or go wrong on overflow, and on NULL indices into unions and run-end arrays.
//! A result that would overflow an offset, a dictionary code or a run end is an [`Error::batch_too_large`].
//!
//! [`Error::batch_too_large`]: crate::Error::batch_too_large

pub mod batches;
mod bits;
mod dictionary;
mod fixed;
mod gather;
mod layout;
mod padding;
mod row_format;
mod rows;
#[cfg(test)]
pub(crate) mod samples;
mod size;
mod spans;
mod take;
#[cfg(test)]
mod tests;
mod text;
mod text_builder;
mod views;

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, UInt32Array, make_array};
use arrow_schema::DataType;

pub(crate) use bits::{expand_bits, gather_bits, spread_bits};
pub(crate) use dictionary::dictionary_array;
pub(crate) use fixed::{Fixed, fixed_array, fixed_width, widen};
use gather::{Sharing, gather};
pub(crate) use layout::pack_integers;
pub(crate) use padding::{make_paddable, paddable};
pub(crate) use row_format::RowFormat;
pub(crate) use rows::{RowSelection, RowSelectionMut, StridedRows, TextRef, read, write};
pub(crate) use size::{Accuracy, add_row_sizes, byte_size, byte_size_with, max_row_size};
use spans::{Span, Spans};
pub(crate) use take::take_with;
pub(crate) use text::{MAX_SHORT_WORDS, Text, TextStatistics, is_text};
pub(crate) use text_builder::{TextBuilder, copy_texts};
pub(crate) use views::{
    ViewBuffers, has_views, is_view, rebase_view, trim_view_buffers, view_array, views_of,
};

use crate::Result;
use crate::memory::BufferPool;

/// A deep copy that shares no buffer with `array` and holds, at any depth, only what its rows refer to.
/// Dictionary values keep their order.
pub(crate) fn compact(array: &dyn Array) -> Result<ArrayRef> {
    compact_with(array, BufferPool::none())
}

/// As [`compact`], into buffers of `pool`. Under a tight limit those go back to the system when they are
/// freed, where the allocator would keep them for the thread that made them.
pub(crate) fn compact_with(array: &dyn Array, pool: &Arc<BufferPool>) -> Result<ArrayRef> {
    gather(array.data_type(), &[array], &[Span::whole(0, array)], Sharing::Nothing, pool).map(make_array)
}

/// The rows at `indices`; a NULL index gives a NULL row. It shares dictionary values and the data of views.
pub(crate) fn take(array: &dyn Array, indices: &UInt32Array) -> Result<ArrayRef> {
    take_with(array, indices, BufferPool::none())
}

/// Rows of several arrays, in any order. It is made once, and then gathers any number of columns.
pub(crate) struct Picks {
    /// The arrays that have a picked row. The cost of a gather follows these, not the number of all arrays.
    used: Vec<usize>,
    spans: Spans,
}

impl Picks {
    /// Each pick is an array's number, which is below `arrays`, and a row of it. `None` is a NULL.
    pub fn new(picks: impl Iterator<Item = Option<(usize, usize)>>, arrays: usize) -> Self {
        const UNUSED: u32 = u32::MAX;
        let (mut used, mut places) = (Vec::new(), vec![UNUSED; arrays]);
        let mut place = |array: usize| {
            if places[array] == UNUSED {
                places[array] = used.len() as u32;
                used.push(array);
            }
            places[array] as usize
        };
        let spans =
            picks.map(|pick| pick.map_or(Span::nulls(1), |(array, row)| Span::row(place(array), row)));
        Self { spans: spans.collect(), used }
    }

    /// `data_type` is that of the arrays or, if a pick is NULL, its [`paddable`] form.
    /// Dictionaries that differ are merged without duplicates.
    pub fn gather<'a>(
        &self,
        data_type: &DataType,
        array: impl Fn(usize) -> &'a ArrayRef,
        pool: &Arc<BufferPool>,
    ) -> Result<ArrayRef> {
        let sources: Vec<&dyn Array> = self.used.iter().map(|&at| array(at).as_ref()).collect();
        gather(data_type, &sources, &self.spans, Sharing::Values, pool).map(make_array)
    }
}

/// Row `.1` of array `.0`, for each pick.
pub(crate) fn interleave(arrays: &[ArrayRef], picks: &[(usize, usize)]) -> Result<ArrayRef> {
    let picks = Picks::new(picks.iter().copied().map(Some), arrays.len());
    picks.gather(arrays[0].data_type(), |at| &arrays[at], BufferPool::none())
}

/// One or more arrays, end to end.
pub(crate) fn concat(arrays: &[ArrayRef], pool: &Arc<BufferPool>) -> Result<ArrayRef> {
    if let [only] = arrays {
        return Ok(Arc::clone(only));
    }
    let sources: Vec<&dyn Array> = arrays.iter().map(AsRef::as_ref).collect();
    let spans: Spans = sources.iter().enumerate().map(|(at, array)| Span::whole(at, *array)).collect();
    gather(sources[0].data_type(), &sources, &spans, Sharing::Values, pool).map(make_array)
}

/// `rows` NULLs.
pub(crate) fn nulls(data_type: &DataType, rows: usize) -> Result<ArrayRef> {
    let spans: Spans = [Span::nulls(rows)].into_iter().collect();
    gather(data_type, &[], &spans, Sharing::Nothing, BufferPool::none()).map(make_array)
}
