//! Values as plain bytes, in Arrow's buffers and in the rows of a table.

mod fixed;
mod rows;
mod text;

pub(crate) use fixed::{
    Fixed, expand_bits, fixed_array, fixed_width, gather_bits, spread_bits, take_rows, widen,
};
pub(crate) use rows::{RowSelection, RowSelectionMut, StridedRows, TextRef, read, write};
pub(crate) use text::{MAX_SHORT_WORDS, Text, TextStatistics, is_text, text_array};
