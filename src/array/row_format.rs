//! Rows as strings of bytes, which are equal just where the rows are.
//!
//! Encodings do not show, and NULLs equal each other at any depth. Unlike Arrow's row format it keeps no order,
//! so nothing is escaped or padded, and a row's size does not grow with its depth.

use arrow_array::Array;
use arrow_buffer::{Buffer, OffsetBuffer};

use super::layout::{Layout, LayoutTree};
use super::views::view_bytes;

pub(crate) struct RowFormat {
    offsets: Vec<i64>,
    bytes: Vec<u8>,
}

impl RowFormat {
    /// The first `rows` rows of `columns`.
    pub fn new<'a>(columns: impl IntoIterator<Item = &'a dyn Array>, rows: usize) -> Self {
        let columns: Vec<LayoutTree> = columns.into_iter().map(LayoutTree::new).collect();
        let (mut offsets, mut bytes) = (Vec::with_capacity(rows + 1), Vec::new());
        offsets.push(0);
        for row in 0..rows {
            columns.iter().for_each(|column| column.encode(row, &mut bytes));
            offsets.push(bytes.len() as i64);
        }
        bytes.shrink_to_fit();
        Self { offsets, bytes }
    }

    pub fn of(array: &dyn Array) -> Self {
        Self::new([array], array.len())
    }

    pub fn row(&self, row: usize) -> &[u8] {
        &self.bytes[self.offsets[row] as usize..self.offsets[row + 1] as usize]
    }

    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        (0..self.offsets.len() - 1).map(|row| self.row(row))
    }

    pub fn into_parts(self) -> (OffsetBuffer<i64>, Buffer) {
        (OffsetBuffer::new(self.offsets.into()), self.bytes.into())
    }
}

/// Every value starts with a number: 0 for NULL, else one more than its length.
fn push_length(len: usize, out: &mut Vec<u8>) {
    match u8::try_from(len + 1) {
        Ok(short) if short < u8::MAX => out.push(short),
        _ => out.extend([u8::MAX].into_iter().chain(len.to_le_bytes())),
    }
}

impl LayoutTree<'_> {
    fn encode(&self, row: usize, out: &mut Vec<u8>) {
        let mut push_bytes = |bytes: &[u8]| {
            push_length(bytes.len(), out);
            out.extend_from_slice(bytes);
        };
        let push_items = |items: std::ops::Range<usize>, out: &mut Vec<u8>| {
            push_length(items.len(), out);
            items.for_each(|item| self.children[0].encode(item, out));
        };
        match self.layout {
            _ if self.array.is_null(row) => out.push(0),
            Layout::Null => out.push(0),
            Layout::Bits(bits) => push_bytes(&[bits.value(row).into()]),
            Layout::Fixed { width, bytes } => push_bytes(&bytes[row * width..][..width]),
            Layout::Bytes { data, .. } => push_bytes(&data[self.layout.extent(row)]),
            Layout::Views { views, buffers } => {
                let (bytes, len) = view_bytes(views, buffers, row);
                push_bytes(&bytes[..len]);
            }
            Layout::List { .. } | Layout::ListView { .. } => push_items(self.layout.extent(row), out),
            Layout::FixedList { size, .. } => push_items(row * size..(row + 1) * size, out),
            Layout::Struct { .. } => {
                push_length(0, out);
                self.children.iter().for_each(|field| field.encode(row, out));
            }
            Layout::Dictionary { codes, .. } => self.children[0].encode(codes.get(row), out),
            Layout::RunEnd { runs, .. } => {
                runs.within(row..row + 1).for_each(|(run, _)| self.children[0].encode(run, out));
            }
            Layout::Union(union) => {
                push_bytes(&union.type_id(row).to_le_bytes());
                let (child, at) = self.union_value(union, row);
                child.encode(at, out);
            }
        }
    }
}
