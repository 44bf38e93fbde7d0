//! Copies one field of a table's rows into an Arrow column.

use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, make_array};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer, ScalarBuffer};
use arrow_schema::DataType;
use bytemuck::Pod;

use super::Delivery;
use crate::Result;
use crate::memory::Growing;
use crate::raw::{FarText, Picked, fixed_array, read, text_array};
use crate::simd::{Level, STAGE, pack_flags, vectorized, with_const};
use crate::table::{Field, Form, RowLayout};

/// Appends flags, which are 0 or not, as bits.
#[inline(always)]
pub(super) fn append_flags(
    level: Level,
    bits: &mut BooleanBufferBuilder,
    mut flags: impl ExactSizeIterator<Item = u8>,
) {
    let (mut bytes, mut words) = ([0; STAGE], [0; STAGE / 64]);
    vectorized!(level, simd => while flags.len() > 0 {
        let len = flags.len().min(STAGE);
        bytes[..len].iter_mut().for_each(|byte| *byte = flags.next().unwrap_or(0));
        words.iter_mut().zip(bytes[..len].chunks(64)).for_each(|(word, bytes)| *word = pack_flags(simd, bytes).to_le());
        bits.append_packed_range(0..len, bytemuck::cast_slice(&words));
    });
}

pub(super) struct FieldBuilder {
    /// Fixed-width values, or the offsets of text.
    values: Growing,
    text: Growing,
    flags: BooleanBufferBuilder,
    valid: BooleanBufferBuilder,
}

impl FieldBuilder {
    pub fn new() -> Self {
        let (flags, valid) = (BooleanBufferBuilder::new(0), BooleanBufferBuilder::new(0));
        Self { values: Growing::default(), text: Growing::default(), flags, valid }
    }

    /// `is_dense` says that the rows follow each other.
    pub fn append(
        &mut self,
        field: &Field,
        layout: &RowLayout,
        rows: Picked,
        is_dense: bool,
        delivery: &Delivery,
        expected_rows: usize,
    ) -> Result<()> {
        let (len, recycler) = (rows.numbers().len(), &delivery.recycler);
        let append_bit = |bits: &mut BooleanBufferBuilder, bit: usize| {
            let (byte, mask) = (layout.bits + bit / 8, 1 << (bit % 8));
            append_flags(delivery.level, bits, rows.iter().map(|row| row[byte] & mask));
        };
        field.valid_bit.into_iter().for_each(|bit| append_bit(&mut self.valid, bit));
        match field.form {
            Form::Flag { bit } => append_bit(&mut self.flags, bit),
            Form::Fixed { offset, width, stored } if stored < width => {
                let out = self.values.extend(recycler, len * width, expected_rows * width)?;
                let inline = rows.span().filter(|span| is_dense && span.len() == 8 * len);
                match (stored, width, inline) {
                    (4, 8, Some(span)) => {
                        vectorized!(delivery.level, _ => widen::<i32, i64>(span.chunks_exact(8), offset, out))
                    }
                    (4, 8, _) => widen::<i32, i64>(rows.iter(), offset, out),
                    (4, ..) => widen::<i32, i128>(rows.iter(), offset, out),
                    _ => widen::<i64, i128>(rows.iter(), offset, out),
                }
            }
            Form::Fixed { offset, width, .. } | Form::Codes { offset, width, .. } => {
                let out = self.values.extend(recycler, len * width, expected_rows * width)?;
                match rows.span().filter(|span| is_dense && span.len() == out.len()) {
                    Some(span) => out.copy_from_slice(span),
                    None => {
                        with_const!(WIDTH = width; 1 | 2 | 4 | 8 | 16 | 32 => gather::<WIDTH>(rows, offset, out))
                    }
                }
            }
            Form::Short { offset, words } => {
                let start = self.text.len();
                let ends = Self::new_ends(&mut self.values, len, delivery, expected_rows)?;
                let out = self.text.extend(recycler, len * 8 * words, expected_rows * 8 * words)?;
                let used = with_const!(BYTES = 8 * words; 8 | 16 | 24 | 32 | 40 | 48 | 56 | 64 => {
                    gather_short::<BYTES>(rows, offset, start, ends, out)
                });
                self.text.truncate(start + used);
            }
            Form::Far { offset } => {
                let texts = || rows.iter().map(|row| read::<FarText>(row, offset));
                let (start, bytes) = (
                    self.text.len(),
                    texts().inspect(|text| text.prefetch()).map(|text| text.len).sum::<usize>(),
                );
                let ends = Self::new_ends(&mut self.values, len, delivery, expected_rows)?;
                let expected = (bytes / len + 1).saturating_mul(expected_rows).min(delivery.size.bytes);
                let (out, mut used) = (self.text.extend(recycler, bytes, expected)?, 0);
                for (text, end) in texts().zip(ends) {
                    // SAFETY: the field was written from a batch that the table keeps, or is the padding's zeros.
                    out[used..used + text.len].copy_from_slice(unsafe { text.bytes() });
                    used += text.len;
                    *end = (start + used) as i32;
                }
            }
        }
        Ok(())
    }

    /// Room for where `len` more values end, after the offset 0 that the first starts at.
    fn new_ends<'a>(
        offsets: &'a mut Growing,
        len: usize,
        delivery: &Delivery,
        expected_rows: usize,
    ) -> Result<&'a mut [i32]> {
        if offsets.len() == 0 {
            offsets.extend(&delivery.recycler, 4, 4 * expected_rows + 4)?.fill(0);
        }
        Ok(bytemuck::cast_slice_mut(offsets.extend(&delivery.recycler, 4 * len, 0)?))
    }

    pub fn finish(
        mut self,
        field: &Field,
        data_type: &DataType,
        not_padded: Option<&NullBuffer>,
    ) -> Result<ArrayRef> {
        // The padding row's bits are all clear, so a field's own bit covers it too.
        let nulls =
            field.valid_bit.map(|_| NullBuffer::new(self.valid.finish())).or_else(|| not_padded.cloned());
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        match (&field.form, data_type) {
            (Form::Flag { .. }, _) => Ok(Arc::new(BooleanArray::new(self.flags.finish(), nulls))),
            (Form::Codes { values, .. }, DataType::Dictionary(code, _)) => {
                let codes = fixed_array(code, self.values.into_buffer(), nulls)?.to_data().into_builder();
                Ok(make_array(codes.data_type(data_type.clone()).child_data(vec![values.to_data()]).build()?))
            }
            (Form::Fixed { .. } | Form::Codes { .. }, _) => {
                fixed_array(data_type, self.values.into_buffer(), nulls)
            }
            (Form::Short { .. } | Form::Far { .. }, _) => {
                let count = self.values.len() / 4;
                let offsets = ScalarBuffer::new(self.values.into_buffer(), 0, count);
                // SAFETY: each value is a whole copy of one of this type, and a batch's bytes fit in an offset.
                Ok(unsafe { text_array(data_type, offsets, self.text.into_buffer(), nulls) })
            }
        }
    }
}

fn gather<const WIDTH: usize>(rows: Picked, offset: usize, out: &mut [u8]) {
    for (out, row) in out.as_chunks_mut::<WIDTH>().0.iter_mut().zip(rows.iter()) {
        *out = read(row, offset);
    }
}

#[inline(always)]
fn widen<'a, Stored: Pod, Value: Pod + From<Stored>>(
    rows: impl Iterator<Item = &'a [u8]>,
    offset: usize,
    out: &mut [u8],
) {
    for (out, row) in bytemuck::cast_slice_mut::<_, Value>(out).iter_mut().zip(rows) {
        *out = read::<Stored>(row, offset).into();
    }
}

/// Copies each value with its padding, and lets the next overwrite that. Returns the bytes used.
fn gather_short<const BYTES: usize>(
    rows: Picked,
    offset: usize,
    start: usize,
    ends: &mut [i32],
    out: &mut [u8],
) -> usize {
    let mut used = 0;
    for (end, row) in ends.iter_mut().zip(rows.iter()) {
        let value: [u8; BYTES] = read(row, offset);
        out[used..used + BYTES].copy_from_slice(&value);
        used += usize::from(row[offset + BYTES - 1]);
        *end = (start + used) as i32;
    }
    used
}
