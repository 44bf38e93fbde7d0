//! Copies the fields of a table's rows into Arrow columns.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow_array::{ArrayRef, BooleanArray};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer, ScalarBuffer};
use arrow_schema::DataType;

use super::sources::{ColumnSources, OutputConfig};
use crate::Result;
use crate::array::{
    RowSelection, TextBuilder, TextRef, dictionary_array, fixed_array, read, view_array, widen,
};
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
    builders: Vec<FieldBuilder>,
    /// Rows end in bytes of Boolean values and validity bits. For each of those bytes that a field uses, this
    /// has a copy from each row that is being appended.
    bit_bytes: BTreeMap<usize, Vec<u8>>,
    expected_rows: usize,
}

fn type_of<'a>(sources: &'a ColumnSources, field: &RowField) -> &'a DataType {
    sources.table.as_ref().expect("fields are a table's").schema.field(field.column).data_type()
}

impl FieldsBuilder {
    pub fn new(sources: &ColumnSources, expected_rows: usize) -> Self {
        let bits = sources.fields.iter().flat_map(|field| [field.valid_bit, field.encoding.bit()]).flatten();
        let builder = |field: &RowField| FieldBuilder {
            values: match field.encoding {
                FieldEncoding::Flag { .. } => FieldValues::Bits(BooleanBufferBuilder::new(0)),
                FieldEncoding::Short { .. } | FieldEncoding::Reference { .. } => {
                    FieldValues::Text(TextBuilder::new(type_of(sources, field), expected_rows))
                }
                _ => FieldValues::Fixed(PooledBuffer::default()),
            },
            valid: BooleanBufferBuilder::new(0),
        };
        let builders = sources.fields.iter().map(builder).collect();
        Self { builders, bit_bytes: bits.map(|bit| (bit / 8, Vec::new())).collect(), expected_rows }
    }

    /// It prefetches the rows `ahead` further on, a few before each field, so that copying hides the wait.
    pub fn append(
        &mut self,
        sources: &ColumnSources,
        layout: &RowLayout,
        rows: RowSelection,
        ahead: usize,
    ) -> Result<()> {
        let (fields, output, len) = (&sources.fields, &sources.output, rows.len());
        if fields.is_empty() {
            return Ok(());
        }
        let is_wide = fields.len() > 1 && layout.bytes > 32;
        let step = match (ahead, is_wide) {
            (1.., _) => ROWS_PER_STEP,
            (0, true) => 4 * ROWS_PER_STEP,
            (0, false) => len,
        };
        let share = step.div_ceil(fields.len());
        self.bit_bytes.values_mut().for_each(|bytes| bytes.resize(len, 0));
        rows.part(0..ahead).prefetch();
        for first in (0..len).step_by(step) {
            let (some, later) =
                (rows.part(first..first + step), rows.part(first + ahead..first + ahead + step));
            for (index, (builder, field)) in self.builders.iter_mut().zip(fields).enumerate() {
                if ahead > 0 {
                    later.part(index * share..(index + 1) * share).prefetch();
                }
                builder.values.append(&field.encoding, some, output, self.expected_rows)?;
            }
            for (byte, out) in &mut self.bit_bytes {
                widen(output.level, some, layout.bits + byte, (1, 1), &mut out[first..]);
            }
        }
        for (FieldBuilder { values, valid }, field) in self.builders.iter_mut().zip(fields) {
            let flags = if let FieldValues::Bits(flags) = values { Some(flags) } else { None };
            for (bits, bit) in
                [Some(valid).zip(field.valid_bit), flags.zip(field.encoding.bit())].into_iter().flatten()
            {
                append_flags(output.level, bits, &self.bit_bytes[&(bit / 8)], |byte| byte & 1 << (bit % 8));
            }
        }
        Ok(())
    }

    /// An array for each field.
    pub fn finish(self, sources: &ColumnSources, not_padded: Option<&NullBuffer>) -> Result<Vec<ArrayRef>> {
        let fields = self.builders.into_iter().zip(&sources.fields);
        fields.map(|(builder, field)| builder.finish(field, type_of(sources, field), not_padded)).collect()
    }
}

struct FieldBuilder {
    values: FieldValues,
    valid: BooleanBufferBuilder,
}

enum FieldValues {
    /// Numbers, dictionary codes or views.
    Fixed(PooledBuffer),
    Text(TextBuilder),
    Bits(BooleanBufferBuilder),
}

impl FieldValues {
    /// Appends values that are not bits.
    fn append(
        &mut self,
        encoding: &FieldEncoding,
        rows: RowSelection,
        output: &OutputConfig,
        expected_rows: usize,
    ) -> Result<()> {
        let (len, pool) = (rows.len(), output.pool());
        let copy = |values: &mut PooledBuffer, offset, stored, width: usize| {
            let out = values.extend(pool, len * width, expected_rows * width)?;
            widen(output.level, rows, offset, (stored, width), out);
            Ok(())
        };
        match (self, encoding) {
            (Self::Fixed(values), &FieldEncoding::Fixed { offset, width, stored }) => {
                copy(values, offset, stored, width)
            }
            (Self::Fixed(codes), &FieldEncoding::Codes { offset, width, .. }) => {
                copy(codes, offset, width, width)
            }
            (Self::Fixed(views), &FieldEncoding::View { offset, .. }) => copy(views, offset, 16, 16),
            (Self::Text(text), &FieldEncoding::Short { offset, words }) => {
                text.expected_bytes = expected_rows * 8 * words;
                with_const!(BYTES = 8 * words; 8 | 16 | 24 | 32 | 40 | 48 | 56 | 64 => {
                    let values = rows.iter().map(|row| &row[offset..][..BYTES]);
                    let values = values.map(|value| (value, usize::from(value[BYTES - 1]).min(BYTES)));
                    text.append::<BYTES>(pool, values, len, len * BYTES)
                })
            }
            (Self::Text(text), &FieldEncoding::Reference { offset }) => {
                let references = || rows.iter().map(|row| read::<TextRef>(row, offset));
                let bytes: usize = references().inspect(|text| text.prefetch()).map(|text| text.len).sum();
                if text.expected_bytes == 0 {
                    text.expected_bytes =
                        (bytes / len + 1).saturating_mul(expected_rows).min(output.size().bytes);
                }
                // SAFETY: a row with a reference is too wide for a bucket, so it is one of the table's own. Either
                // `RowWriter` wrote the reference, into a batch that the table keeps, or it is the padding's zeros.
                let values = references().map(|text| (unsafe { text.bytes() }, text.len));
                text.append::<32>(pool, values, len, bytes)
            }
            _ => Ok(()),
        }
    }
}

impl FieldBuilder {
    fn finish(
        mut self,
        field: &RowField,
        data_type: &DataType,
        not_padded: Option<&NullBuffer>,
    ) -> Result<ArrayRef> {
        // The padding row's bits are all clear, so a field's own validity bit covers it too.
        let nulls =
            field.valid_bit.map(|_| NullBuffer::new(self.valid.finish())).or_else(|| not_padded.cloned());
        let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
        match (self.values, &field.encoding, data_type) {
            (FieldValues::Bits(mut flags), ..) => Ok(Arc::new(BooleanArray::new(flags.finish(), nulls))),
            // SAFETY: `RowWriter` stored each value whole, or as empty for a NULL, and padding is empty too.
            (FieldValues::Text(text), ..) => unsafe { text.finish(data_type, nulls) },
            (
                FieldValues::Fixed(codes),
                FieldEncoding::Codes { values, .. },
                DataType::Dictionary(code, _),
            ) => {
                let codes = fixed_array(code, codes.into_buffer(), nulls)?;
                // SAFETY: every batch of the table has these `values`, and each valid code came from one of them.
                Ok(unsafe { dictionary_array(data_type, &codes, values) })
            }
            (FieldValues::Fixed(views), FieldEncoding::View { buffers, .. }, _) => {
                let views = ScalarBuffer::from(views.into_buffer());
                // SAFETY: `RowWriter` stored each view rebased to `buffers`, or as zeros for a NULL. So is padding.
                Ok(unsafe { view_array(data_type, views, buffers.clone(), nulls) })
            }
            (FieldValues::Fixed(values), ..) => fixed_array(data_type, values.into_buffer(), nulls),
        }
    }
}
