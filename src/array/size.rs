//! How many bytes rows take.

use std::ops::Range;

use arrow_array::Array;
use arrow_data::MAX_INLINE_VIEW_LEN;

use super::layout::{Layout, LayoutTree};
use super::spans::{Span, Spans, for_each_row, rank};

const VIEW_BYTES: usize = size_of::<u128>();

/// The bytes that the rows of `array` refer to: about the size of `compact(array)`. O(1) for flat types.
pub(crate) fn byte_size(array: &dyn Array) -> usize {
    byte_size_of(array, &[Span::whole(0, array)])
}

/// How the text behind views is measured. It is the one size that takes a pass over all rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Accuracy {
    Exact,
    /// From a sample of the rows: for text that is shared with an input, where no memory limit is at stake.
    Sampled,
}

/// As [`byte_size`].
pub(crate) fn byte_size_with(array: &dyn Array, accuracy: Accuracy) -> usize {
    const SAMPLED_ROWS: usize = 32;
    let rows = array.len();
    match Layout::of(array) {
        Layout::Views { views, .. } if accuracy == Accuracy::Sampled && rows > 8 * SAMPLED_ROWS => {
            // An odd step does not fall in line with a pattern in the rows.
            let sample = (0..rows).step_by((rows / SAMPLED_ROWS - 1) | 1).take(SAMPLED_ROWS);
            let sampled: usize = sample.map(|row| long_bytes(array, views, row..row + 1)).sum();
            rows * (VIEW_BYTES + sampled / SAMPLED_ROWS)
        }
        _ => byte_size(array),
    }
}

/// What several rows share counts once.
fn byte_size_of(array: &dyn Array, spans: &[Span]) -> usize {
    let rows: usize = spans.iter().map(|span| span.len).sum();
    let layout = Layout::of(array);
    let extents = || {
        let mut extents = Vec::with_capacity(rows);
        for_each_row(&[array], spans, |pick| {
            extents.extend(pick.map(|(_, row)| Span::new(0, layout.extent(row))))
        });
        extents
    };
    let rest = match layout {
        Layout::Null | Layout::Bits(_) | Layout::Fixed { .. } => 0,
        Layout::Bytes { offsets, .. } => spans.iter().map(|span| offsets.between(span.rows()).len()).sum(),
        Layout::Views { views, .. } => spans.iter().map(|span| long_bytes(array, views, span.rows())).sum(),
        Layout::List { offsets, items } => byte_size_of(
            items,
            &spans.iter().map(|span| Span::new(0, offsets.between(span.rows()))).collect::<Spans>(),
        ),
        Layout::ListView { items, .. } => byte_size_of(items, &Spans::cover(&extents()).0),
        Layout::FixedList { size, items } => {
            byte_size_of(items, &spans.iter().map(|span| span.times(size)).collect::<Spans>())
        }
        Layout::Struct { fields } => fields.iter().map(|field| byte_size_of(field, spans)).sum(),
        // Finding the entries in use takes longer than a join does, so a small dictionary counts whole.
        Layout::Dictionary { values, .. }
            if rows >= 1024.max(values.len()) && byte_size(values) <= 16 * rows =>
        {
            byte_size(values)
        }
        Layout::Dictionary { values, .. } => {
            let (used, _) = rank(extents().iter().map(|entry| entry.start).collect(), values.len());
            byte_size_of(values, &used.into_iter().map(|entry| Span::row(0, entry)).collect::<Spans>())
        }
        Layout::RunEnd { runs, values } => {
            let used = spans.iter().flat_map(|span| runs.within(span.rows()));
            let used: Spans = used.map(|(run, _)| Span::row(0, run)).collect();
            used.rows() * runs.ends.width() + byte_size_of(values, &used)
        }
        Layout::Union(union) => {
            let child = |(id, _)| {
                if !union.is_dense() {
                    return byte_size_of(union.child(id), spans);
                }
                let own = spans.iter().flat_map(|span| span.rows()).filter(|&row| union.type_id(row) == id);
                let own: Vec<Span> = own.map(|row| Span::row(0, union.value_offset(row))).collect();
                byte_size_of(union.child(id), &Spans::cover(&own).0)
            };
            union.fields().iter().map(child).sum()
        }
    };
    (rows * (slot_bits(layout) + usize::from(array.nulls().is_some()))).div_ceil(8) + rest
}

/// The bytes of the largest row, or any bound on them that is below `small`. A dictionary counts whole.
pub(crate) fn max_row_size(array: &dyn Array, small: usize) -> usize {
    const ROWS_AT_ONCE: usize = 4096;
    let all_rows = match Layout::of(array) {
        _ if array.data_type().is_primitive() => return 0,
        Layout::Dictionary { values, .. } => return values.get_buffer_memory_size(),
        Layout::Bytes { offsets, .. } => offsets.between(0..array.len()).len(),
        _ => array.get_buffer_memory_size(),
    };
    if all_rows < small {
        return all_rows;
    }
    let max_from = |first: usize| {
        let mut sizes = vec![0; ROWS_AT_ONCE.min(array.len() - first)];
        add_row_sizes(&array.slice(first, sizes.len()), &mut sizes);
        sizes.into_iter().max()
    };
    (0..array.len()).step_by(ROWS_AT_ONCE).filter_map(max_from).max().unwrap_or(0) as usize
}

/// Adds to `row_sizes[i]` the bytes that one more copy of row `i` adds to an output (a dictionary row: its code and its value).
pub(crate) fn add_row_sizes(array: &dyn Array, row_sizes: &mut [u64]) {
    let layout = Layout::of(array);
    let slot = slot_bits(layout).div_ceil(8);
    let rows = row_sizes.iter_mut().zip(0..);
    match layout {
        Layout::Null | Layout::Bits(_) | Layout::Fixed { .. } => {
            rows.for_each(|(size, _)| *size += slot as u64)
        }
        Layout::Bytes { offsets, .. } => {
            rows.for_each(|(size, row)| *size += (slot + offsets.between(row..row + 1).len()) as u64);
        }
        _ => {
            let tree = LayoutTree::new(array);
            rows.for_each(|(size, row)| *size += tree.copies_of(row..row + 1) as u64);
        }
    }
}

impl LayoutTree<'_> {
    /// The bytes of `rows` if they share nothing.
    fn copies_of(&self, rows: Range<usize>) -> usize {
        let slots = (rows.len() * slot_bits(self.layout)).div_ceil(8);
        let child = |rows| self.children[0].copies_of(rows);
        let all_children = || self.children.iter().map(|child| child.copies_of(rows.clone())).sum();
        slots
            + match self.layout {
                Layout::Null | Layout::Bits(_) | Layout::Fixed { .. } => 0,
                Layout::Bytes { offsets, .. } => offsets.between(rows).len(),
                Layout::Views { views, .. } => long_bytes(self.array, views, rows),
                Layout::List { offsets, .. } => child(offsets.between(rows)),
                Layout::ListView { .. } | Layout::Dictionary { .. } => rows
                    .filter(|&row| self.array.is_valid(row))
                    .map(|row| child(self.layout.extent(row)))
                    .sum(),
                Layout::FixedList { size, .. } => child(rows.start * size..rows.end * size),
                Layout::RunEnd { runs, .. } => {
                    runs.within(rows).map(|(run, _)| runs.ends.width() + child(run..run + 1)).sum()
                }
                Layout::Union(union) if union.is_dense() => rows
                    .map(|row| self.union_value(union, row))
                    .map(|(child, at)| child.copies_of(at..at + 1))
                    .sum(),
                Layout::Struct { .. } | Layout::Union(_) => all_children(),
            }
    }
}

/// The bits that every row takes in the array's own buffers.
fn slot_bits(layout: Layout) -> usize {
    match layout {
        Layout::Null => 0,
        Layout::Bits(_) => 1,
        Layout::Fixed { width, .. } => 8 * width,
        Layout::Bytes { offsets, .. } | Layout::List { offsets, .. } => 8 * offsets.width(),
        Layout::Views { .. } => 8 * VIEW_BYTES,
        Layout::ListView { starts, .. } => 2 * 8 * starts.width(),
        Layout::Dictionary { codes, .. } => 8 * codes.width(),
        Layout::Union(union) => 8 + 32 * usize::from(union.is_dense()),
        Layout::FixedList { .. } | Layout::Struct { .. } | Layout::RunEnd { .. } => 0,
    }
}

/// The bytes of those values that do not fit in their views.
fn long_bytes(array: &dyn Array, views: &[u128], rows: Range<usize>) -> usize {
    let long = |&view: &u128| if view as u32 > MAX_INLINE_VIEW_LEN { view as u32 as usize } else { 0 };
    match array.nulls() {
        Some(nulls) => rows.filter(|&row| nulls.is_valid(row)).map(|row| long(&views[row])).sum(),
        None => views[rows].iter().map(long).sum(),
    }
}
