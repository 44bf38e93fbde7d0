//! Weighs, copies and rearranges columns of every Arrow type.
//!
//! Nothing here panics on valid arrays, and every result has exactly the type of its input.
//! Flat types go to arrow-select's kernels. Nested ones go to [`gather`], since those kernels panic
//! or go wrong on overflow, and on NULL indices into unions and run-end arrays.

pub mod batches;
mod dictionary;
mod gather;
mod layout;
mod padding;
pub mod raw;
#[cfg(test)]
pub(crate) mod samples;
mod size;
mod spans;
#[cfg(test)]
mod tests;
mod text;

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, UInt32Array, make_array};
use arrow_schema::DataType;

use gather::{Sharing, gather};
pub(crate) use padding::{make_paddable, paddable};
pub(crate) use size::{add_row_sizes, byte_size};
use spans::{Span, Spans};

/// The result would overflow an offset, a dictionary code or a run end. Fewer rows will fit; one always does.
#[derive(Debug)]
pub(crate) struct TooLarge;

/// A deep copy that shares no buffer with `array` and holds, at any depth, only what its rows refer to.
/// Dictionary values keep their order.
pub(crate) fn compact(array: &dyn Array) -> ArrayRef {
    gather(array.data_type(), &[array], &[Span::whole(0, array)], Sharing::Nothing)
        .map(make_array)
        .expect("a copy is no larger than its original")
}

/// The rows at `indices`; a NULL index gives a NULL row. May share dictionary values and view data.
pub(crate) fn take(array: &dyn Array, indices: &UInt32Array) -> Result<ArrayRef, TooLarge> {
    match array.data_type() {
        DataType::Utf8 => text::take(array.as_string::<i32>(), indices),
        DataType::LargeUtf8 => text::take(array.as_string::<i64>(), indices),
        DataType::Binary => text::take(array.as_binary::<i32>(), indices),
        DataType::LargeBinary => text::take(array.as_binary::<i64>(), indices),
        data_type if takes_whole(data_type) && !indices.is_empty() => {
            arrow_select::take::take(array, indices, None).map_err(|_| TooLarge)
        }
        data_type => {
            let spans: Spans = indices
                .iter()
                .map(|index| index.map_or(Span::nulls(1), |row| Span::row(0, row as usize)))
                .collect();
            gather(data_type, &[array], &spans, Sharing::Dictionaries).map(make_array)
        }
    }
}

/// Row `.1` of array `.0`, for each pick. Its cost follows the picks, not the number or size of `arrays`.
/// Dictionaries that differ are merged without duplicates.
pub(crate) fn interleave(arrays: &[ArrayRef], picks: &[(usize, usize)]) -> Result<ArrayRef, TooLarge> {
    /// Setting up one source costs about as much as this many picks.
    const PICKS_PER_SOURCE: usize = 8;
    let data_type = arrays[0].data_type();
    if picks.is_empty() {
        return nulls(data_type, 0);
    }
    if arrays.len() * PICKS_PER_SOURCE <= picks.len() {
        return interleave_sources(&borrowed(arrays), picks);
    }
    let (used, places) = spans::rank(picks.iter().map(|pick| pick.0).collect(), arrays.len());
    let sources: Vec<&dyn Array> = used.iter().map(|&source| arrays[source].as_ref()).collect();
    let picks: Vec<_> = places.into_iter().zip(picks).map(|(source, pick)| (source, pick.1)).collect();
    interleave_sources(&sources, &picks)
}

fn interleave_sources(sources: &[&dyn Array], picks: &[(usize, usize)]) -> Result<ArrayRef, TooLarge> {
    let data_type = sources[0].data_type();
    if data_type.is_primitive() || data_type.is_string() || is_binary(data_type) {
        return arrow_select::interleave::interleave(sources, picks).map_err(|_| TooLarge);
    }
    let spans: Spans = picks.iter().map(|&(source, row)| Span::row(source, row)).collect();
    gather(data_type, sources, &spans, Sharing::Dictionaries).map(make_array)
}

/// One or more arrays, end to end.
pub(crate) fn concat(arrays: &[ArrayRef]) -> Result<ArrayRef, TooLarge> {
    if let [only] = arrays {
        return Ok(Arc::clone(only));
    }
    let sources = borrowed(arrays);
    let data_type = sources[0].data_type();
    if data_type.is_primitive() || matches!(data_type, DataType::Utf8View | DataType::BinaryView) {
        return arrow_select::concat::concat(&sources).map_err(|_| TooLarge);
    }
    let spans: Spans =
        sources.iter().enumerate().map(|(source, array)| Span::whole(source, *array)).collect();
    gather(data_type, &sources, &spans, Sharing::Dictionaries).map(make_array)
}

/// `rows` NULLs.
pub(crate) fn nulls(data_type: &DataType, rows: usize) -> Result<ArrayRef, TooLarge> {
    let spans: Spans = [Span::nulls(rows)].into_iter().collect();
    gather(data_type, &[], &spans, Sharing::Nothing).map(make_array)
}

/// Whether arrow-select's `take` is right for any indices, and fast.
fn takes_whole(data_type: &DataType) -> bool {
    match data_type {
        DataType::Boolean | DataType::Utf8View | DataType::BinaryView | DataType::Dictionary(..) => true,
        DataType::FixedSizeBinary(width) => *width > 0,
        other => other.is_primitive(),
    }
}

fn is_binary(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Binary | DataType::LargeBinary | DataType::BinaryView)
}

fn borrowed(arrays: &[ArrayRef]) -> Vec<&dyn Array> {
    arrays.iter().map(AsRef::as_ref).collect()
}
