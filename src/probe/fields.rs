//! Copies the fields of a table's rows into Arrow columns.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray, make_array};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer, ScalarBuffer};
use arrow_schema::DataType;

use super::OutputConfig;
use crate::Result;
use crate::array::raw::{RowSelection, TextRef, fixed_array, read, text_array, widen};
use crate::hashtable::{FieldEncoding, RowField, RowLayout};
use crate::memory::PooledBuffer;
use crate::simd::{Level, VECTOR_SIZE, pack_flags, vectorized, with_const};

/// Appends a bit for each item, set where its `flag` is not 0.
#[inline(always)]
pub(super) fn append_flags<T: Copy>(
    level: Level,
    bits: &mut BooleanBufferBuilder,
    items: &[T],
    flag: impl Fn(T) -> u8,
) {
    let (mut bytes, mut words) = ([0; VECTOR_SIZE], [0; VECTOR_SIZE / 64]);
    vectorized!(level, simd => for items in items.chunks(VECTOR_SIZE) {
        bytes.iter_mut().zip(items).for_each(|(byte, &item)| *byte = flag(item));
        for (word, bytes) in words.iter_mut().zip(bytes[..items.len()].chunks(64)) {
            *word = pack_flags(simd, bytes).to_le();
        }
        bits.append_packed_range(0..items.len(), bytemuck::cast_slice(&words));
    });
}

/// Rows that are wide or not in cache are copied this many at a time, so that they stay in L1 for all fields.
const ROWS_PER_STEP: usize = 64;

pub(super) struct FieldsBuilder {
    pub builders: Vec<FieldBuilder>,
    /// The bytes among a row's bits that any field has a bit in, and room for that byte of some rows.
    bit_bytes: BTreeMap<usize, Vec<u8>>,
}

impl FieldsBuilder {
    pub fn new(fields: &[RowField]) -> Self {
        let bits = fields.iter().flat_map(|field| [field.valid_bit, field.encoding.bit()]).flatten();
        let builders = fields.iter().map(|_| FieldBuilder::new()).collect();
        Self { builders, bit_bytes: bits.map(|bit| (bit / 8, Vec::new())).collect() }
    }

    /// Rows start to load `ahead` further on, a few before each field, so that copying hides the wait.
    pub fn append(
        &mut self,
        fields: &[RowField],
        layout: &RowLayout,
        rows: RowSelection,
        ahead: usize,
        output_config: &OutputConfig,
        expected_rows: usize,
    ) -> Result<()> {
        let len = rows.len();
        let is_wide = fields.len() > 1 && layout.bytes > 32;
        let step = if ahead > 0 {
            ROWS_PER_STEP
        } else if is_wide {
            4 * ROWS_PER_STEP
        } else {
            len
        };
        let share = step.div_ceil(fields.len().max(1));
        self.bit_bytes.values_mut().for_each(|bytes| bytes.resize(len, 0));
        rows.part(0..ahead).prefetch();
        for first in (0..len).step_by(step) {
            let (some, later) =
                (rows.part(first..first + step), rows.part(first + ahead..first + ahead + step));
            for (index, (builder, field)) in self.builders.iter_mut().zip(fields).enumerate() {
                if ahead > 0 {
                    later.part(index * share..(index + 1) * share).prefetch();
                }
                builder.append(field, some, output_config, expected_rows)?;
            }
            for (byte, out) in &mut self.bit_bytes {
                widen(output_config.level, some, layout.bits + byte, (1, 1), &mut out[first..]);
            }
        }
        for (builder, field) in self.builders.iter_mut().zip(fields) {
            builder.append_bits(field, output_config.level, |bit| &self.bit_bytes[&(bit / 8)]);
        }
        Ok(())
    }
}

pub(super) struct FieldBuilder {
    /// Fixed-width values, or the offsets of text.
    values: PooledBuffer,
    text: PooledBuffer,
    flags: BooleanBufferBuilder,
    valid: BooleanBufferBuilder,
}

impl FieldBuilder {
    fn new() -> Self {
        let (flags, valid) = (BooleanBufferBuilder::new(0), BooleanBufferBuilder::new(0));
        Self { values: PooledBuffer::default(), text: PooledBuffer::default(), flags, valid }
    }

    /// Appends the field's bits, given the byte of each row that holds a bit.
    fn append_bits<'a>(&mut self, field: &RowField, level: Level, bytes_of: impl Fn(usize) -> &'a [u8]) {
        for (bits, bit) in [(&mut self.valid, field.valid_bit), (&mut self.flags, field.encoding.bit())] {
            if let Some(bit) = bit {
                append_flags(level, bits, bytes_of(bit), |byte| byte & 1 << (bit % 8));
            }
        }
    }

    /// Appends all of the field but its bits.
    fn append(
        &mut self,
        field: &RowField,
        rows: RowSelection,
        output_config: &OutputConfig,
        expected_rows: usize,
    ) -> Result<()> {
        let (len, buffer_pool, level) = (rows.len(), &output_config.buffer_pool, output_config.level);
        match field.encoding {
            FieldEncoding::Flag { .. } => {}
            FieldEncoding::Fixed { offset, width, stored }
            | FieldEncoding::Codes { offset, width: width @ stored, .. } => {
                let out = self.values.extend(buffer_pool, len * width, expected_rows * width)?;
                widen(level, rows, offset, (stored, width), out);
            }
            FieldEncoding::Short { offset, words } => {
                let start = self.text.len();
                let ends = Self::new_ends(&mut self.values, len, output_config, expected_rows)?;
                let out = self.text.extend(buffer_pool, len * 8 * words, expected_rows * 8 * words)?;
                let used = with_const!(BYTES = 8 * words; 8 | 16 | 24 | 32 | 40 | 48 | 56 | 64 => {
                    gather_short::<BYTES>(rows, offset, start, ends, out)
                });
                self.text.truncate(start + used);
            }
            FieldEncoding::Reference { offset } => {
                let texts = || rows.iter().map(|row| read::<TextRef>(row, offset));
                let (start, bytes) = (
                    self.text.len(),
                    texts().inspect(|text| text.prefetch()).map(|text| text.len).sum::<usize>(),
                );
                let ends = Self::new_ends(&mut self.values, len, output_config, expected_rows)?;
                let expected = (bytes / len + 1).saturating_mul(expected_rows).min(output_config.size.bytes);
                let (out, mut used) = (self.text.extend(buffer_pool, bytes, expected)?, 0);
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
        offsets: &'a mut PooledBuffer,
        len: usize,
        output_config: &OutputConfig,
        expected_rows: usize,
    ) -> Result<&'a mut [i32]> {
        if offsets.len() == 0 {
            offsets.extend(&output_config.buffer_pool, 4, 4 * expected_rows + 4)?.fill(0);
        }
        Ok(bytemuck::cast_slice_mut(offsets.extend(&output_config.buffer_pool, 4 * len, 0)?))
    }

    pub fn finish(
        mut self,
        field: &RowField,
        data_type: &DataType,
        not_padded: Option<&NullBuffer>,
    ) -> Result<ArrayRef> {
        // The padding row's bits are all clear, so a field's own bit covers it too.
        let nulls =
            field.valid_bit.map(|_| NullBuffer::new(self.valid.finish())).or_else(|| not_padded.cloned());
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        match (&field.encoding, data_type) {
            (FieldEncoding::Flag { .. }, _) => Ok(Arc::new(BooleanArray::new(self.flags.finish(), nulls))),
            (FieldEncoding::Codes { values, .. }, DataType::Dictionary(code, _)) => {
                let codes = fixed_array(code, self.values.into_buffer(), nulls)?.to_data().into_builder();
                Ok(make_array(codes.data_type(data_type.clone()).child_data(vec![values.to_data()]).build()?))
            }
            (FieldEncoding::Fixed { .. } | FieldEncoding::Codes { .. }, _) => {
                fixed_array(data_type, self.values.into_buffer(), nulls)
            }
            (FieldEncoding::Short { .. } | FieldEncoding::Reference { .. }, _) => {
                let count = self.values.len() / 4;
                let offsets = ScalarBuffer::new(self.values.into_buffer(), 0, count);
                // SAFETY: each value is a whole copy of one of this type, and a batch's bytes fit in an offset.
                Ok(unsafe { text_array(data_type, offsets, self.text.into_buffer(), nulls) })
            }
        }
    }
}

/// Copies each value with its padding, and lets the next overwrite that. Returns the bytes used.
fn gather_short<const BYTES: usize>(
    rows: RowSelection,
    offset: usize,
    start: usize,
    ends: &mut [i32],
    out: &mut [u8],
) -> usize {
    let mut used = 0;
    for (end, row) in ends.iter_mut().zip(rows.iter()) {
        let value = &row[offset..][..BYTES];
        out[used..][..BYTES].copy_from_slice(value);
        used += usize::from(value[BYTES - 1]);
        *end = (start + used) as i32;
    }
    used
}
