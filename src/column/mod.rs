//! Weighs, copies and rearranges columns of every Arrow type.
//!
//! Nothing here panics on valid arrays, and every result has exactly the type of its input.
#![allow(unused)]

use arrow_array::{Array, ArrayRef, UInt32Array};
use arrow_schema::DataType;

/// The result would overflow an offset, a dictionary code or a run end. Fewer rows will fit; one always does.
#[derive(Debug)]
pub(crate) struct TooLarge;

/// The bytes that the rows of `array` refer to: about the size of `compact(array)`. O(1) for flat types.
pub(crate) fn weight(array: &dyn Array) -> usize {
    todo!()
}

/// Adds to `weights[i]` the bytes that one more copy of row `i` adds to an output (a dictionary row: its code and its value).
pub(crate) fn add_row_weights(array: &dyn Array, weights: &mut [u64]) {
    todo!()
}

/// A deep copy that shares no buffer with `array` and holds, at any depth, only what its rows refer to.
/// Dictionary values keep their order.
pub(crate) fn compact(array: &dyn Array) -> ArrayRef {
    todo!()
}

/// The rows at `indices`; a NULL index gives a NULL row. May share dictionary values and view data.
pub(crate) fn take(array: &dyn Array, indices: &UInt32Array) -> Result<ArrayRef, TooLarge> {
    todo!()
}

/// Row `.1` of array `.0`, for each pick. Its cost follows the picks, not the number or size of `arrays`.
/// Dictionaries that differ are merged without duplicates.
pub(crate) fn interleave(arrays: &[ArrayRef], picks: &[(usize, usize)]) -> Result<ArrayRef, TooLarge> {
    todo!()
}

/// One or more arrays, end to end.
pub(crate) fn concat(arrays: &[ArrayRef]) -> Result<ArrayRef, TooLarge> {
    todo!()
}

/// `rows` NULLs.
pub(crate) fn nulls(data_type: &DataType, rows: usize) -> Result<ArrayRef, TooLarge> {
    todo!()
}

/// The type that can hold `data_type` and padding: itself, but run-end values and union children are nullable.
/// `take` with NULL indices and `nulls` are only called on such types.
pub(crate) fn paddable(data_type: &DataType) -> DataType {
    todo!()
}

/// `array` with the type `paddable(array.data_type())`, without a copy.
pub(crate) fn make_paddable(array: &ArrayRef) -> ArrayRef {
    todo!()
}
