//! The bytes of a block.
//!
//! A block is one or more *parts*, each some rows of one batch. A part starts with its row count. Then each flat
//! column is a byte that says whether validity bits follow, a byte with the width that its values are stored in,
//! those bits, and the values: for text their lengths and then their bytes. All other columns come after them,
//! compacted, as one Arrow IPC stream. Only the process that wrote a block reads it, once its checksum has matched.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer, ScalarBuffer};
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{DataType, SchemaRef};

use super::SpillContext;
use crate::array::batches::{assemble, byte_size, concat, rebuild};
use crate::array::raw::{
    Fixed, StridedRows, Text, fixed_array, fixed_width, gather_bits, is_text, read, take_rows, text_array,
    widen,
};
use crate::memory::{BufferPool, PooledBuffer};
use crate::simd::{Level, VECTOR_SIZE, vectorized};
use crate::{Error, ErrorKind, Result, array};

const LENGTH_BYTES: usize = size_of::<i32>();
const PART_HEAD_BYTES: usize = size_of::<u32>();
const COLUMN_HEAD_BYTES: usize = 2;

/// The size of a part or of a block.
#[derive(Clone, Copy, Default)]
pub(super) struct Part {
    pub rows: usize,
    /// About what the rows count_fitting in a batch.
    pub byte_size: usize,
    pub len: usize,
}

/// IPC's cost for each block and column would exceed that of the values of these types.
pub(super) fn is_flat(data_type: &DataType) -> bool {
    fixed_width(data_type).is_some() || is_text(data_type)
}

enum FlatValues {
    /// With the bytes of each value that are stored.
    Fixed(Fixed, usize),
    Text(Text),
}

struct Flat<'a> {
    values: FlatValues,
    nulls: Option<&'a NullBuffer>,
}

impl<'a> Flat<'a> {
    fn of(level: Level, array: &'a ArrayRef) -> Option<Self> {
        let narrowed = |fixed: Fixed| {
            let stored = vectorized!(level, _ => fixed.significant_bytes());
            FlatValues::Fixed(fixed, stored)
        };
        let values = Fixed::of(array).map(narrowed).or_else(|| Text::of(array).map(FlatValues::Text));
        Some(Self { values: values.filter(|_| is_flat(array.data_type()))?, nulls: array.nulls() })
    }

    fn encoded_len(&self, rows: &[u32]) -> usize {
        let values = match &self.values {
            FlatValues::Fixed(_, stored) => rows.len() * stored,
            FlatValues::Text(text) => rows.iter().map(|&row| LENGTH_BYTES + self.text(text, row).1).sum(),
        };
        COLUMN_HEAD_BYTES + self.nulls.map_or(0, |_| rows.len().div_ceil(8)) + values
    }

    /// How much more each value takes in a batch than in a block.
    fn saved_bytes(&self) -> usize {
        match &self.values {
            FlatValues::Fixed(fixed, stored) => fixed.width - stored,
            FlatValues::Text(Text::Large(..)) => size_of::<i64>() - LENGTH_BYTES,
            FlatValues::Text(Text::Views(_)) => size_of::<u128>() - LENGTH_BYTES,
            FlatValues::Text(_) => 0,
        }
    }

    /// Whatever lies under a NULL is left out: it need not be text.
    #[inline(always)]
    fn text<'t>(&self, text: &'t Text, row: u32) -> (&'t [u8], usize) {
        let (row, mut value) = (row as usize, (&[][..], 0));
        if self.nulls.is_none_or(|nulls| nulls.is_valid(row)) {
            text.for_each(row..row + 1, |_, bytes, len| value = (bytes, len));
        }
        value
    }

    /// `out` has the encoded length.
    fn encode(&self, rows: &[u32], out: &mut [u8]) {
        let bits = self.nulls.map(|nulls| gather_bits(nulls.inner(), rows));
        let bits = bits.as_ref().map_or(&[][..], |bits| &bits.values()[..rows.len().div_ceil(8)]);
        let (head, out) = out.split_at_mut(COLUMN_HEAD_BYTES + bits.len());
        (head[0], head[1]) = (self.nulls.is_some().into(), 0);
        head[COLUMN_HEAD_BYTES..].copy_from_slice(bits);
        match &self.values {
            FlatValues::Fixed(fixed, stored) => {
                head[1] = *stored as u8;
                fixed.gather_narrow(*stored, rows, out);
            }
            FlatValues::Text(text) => {
                let ((lengths, out), mut used) = (out.split_at_mut(LENGTH_BYTES * rows.len()), 0);
                for (length, &row) in lengths.as_chunks_mut().0.iter_mut().zip(rows) {
                    let (bytes, len) = self.text(text, row);
                    *length = (len as i32).to_ne_bytes();
                    // A short value is copied with what follows it, which spares a call.
                    match (out[used..].first_chunk_mut::<32>(), bytes.first_chunk()) {
                        (Some(out), Some(bytes)) if len <= 32 => *out = *bytes,
                        _ => out[used..used + len].copy_from_slice(&bytes[..len]),
                    }
                    used += len;
                }
            }
        }
    }
}

/// Appends one part for each list of rows.
pub(super) fn encode(
    batch: &RecordBatch,
    lists: &[&[u32]],
    bytes: &mut PooledBuffer,
    spill: &SpillContext,
) -> Result<Vec<Part>> {
    let flat: Vec<Flat> = batch.columns().iter().filter_map(|array| Flat::of(spill.level, array)).collect();
    let others = (0..batch.num_columns()).filter(|&index| !is_flat(batch.column(index).data_type()));
    let others = batch.project(&others.collect::<Vec<_>>())?;
    // A column at a time, here and below, so that it stays in cache while every block takes rows from it.
    let lens: Vec<Vec<usize>> =
        flat.iter().map(|flat| lists.iter().map(|rows| flat.encoded_len(rows)).collect()).collect();
    if lens.iter().flatten().any(|&len| len > i32::MAX as usize / 2) {
        return Err(Error::new(
            ErrorKind::Spill,
            "a text or binary value of 1 GiB or more cannot be spilled",
        ));
    }
    let (mut parts, mut cursors, buffer_pool) = (Vec::new(), Vec::new(), &spill.buffer_pool);
    let expected = lens.iter().flatten().sum::<usize>() + PART_HEAD_BYTES * lists.len() + byte_size(&others);
    let saved_bytes: usize = flat.iter().map(Flat::saved_bytes).sum();
    for (part, rows) in lists.iter().enumerate() {
        let (start, flat_len) = (bytes.len(), lens.iter().map(|lens| lens[part]).sum::<usize>());
        cursors.push(start + PART_HEAD_BYTES);
        let out = bytes.extend(buffer_pool, PART_HEAD_BYTES + flat_len, expected)?;
        out[..PART_HEAD_BYTES].copy_from_slice(&(rows.len() as u32).to_ne_bytes());
        if others.num_columns() > 0 {
            let some = copy_rows(&others, rows, buffer_pool)?;
            let mut writer = StreamWriter::try_new(Appender(bytes, buffer_pool), some.schema_ref())?;
            writer.write(&some)?;
        }
        let len = bytes.len() - start;
        parts.push(Part { rows: rows.len(), byte_size: len + saved_bytes * rows.len(), len });
    }
    for (flat, lens) in flat.iter().zip(&lens) {
        if let FlatValues::Fixed(fixed, _) = &flat.values
            && 4 * parts.iter().map(|part| part.rows).sum::<usize>() > batch.num_rows()
        {
            // The parts' reads are too scattered for the hardware to prefetch.
            crate::simd::prefetch_all(&fixed.bytes);
        }
        for ((rows, cursor), &len) in lists.iter().zip(&mut cursors).zip(lens) {
            flat.encode(rows, &mut bytes.bytes_mut()[*cursor..][..len]);
            *cursor += len;
        }
    }
    Ok(parts)
}

struct Appender<'a>(&'a mut PooledBuffer, &'a Arc<BufferPool>);

impl std::io::Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.extend(self.1, bytes.len(), 0).map_err(std::io::Error::other)?.copy_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Some rows of a batch, sharing no memory with it.
pub(super) fn copy_rows(
    batch: &RecordBatch,
    rows: &[u32],
    buffer_pool: &Arc<BufferPool>,
) -> Result<RecordBatch> {
    let rows = UInt32Array::from(rows.to_vec());
    rebuild(batch, rows.len(), |index| {
        let taken = take_rows(batch.column(index), &rows, buffer_pool)?;
        let is_view = matches!(taken.data_type(), DataType::Utf8View | DataType::BinaryView);
        Ok(if is_flat(taken.data_type()) && !is_view { taken } else { array::compact(&taken) })
    })
}

/// One flat column of several blocks.
struct FlatBuilder<'a> {
    data_type: &'a DataType,
    /// FlatValues of one width, or the offsets of `text`.
    values: PooledBuffer,
    text: PooledBuffer,
    /// It ends with the last block that had NULLs.
    valid: BooleanBufferBuilder,
}

impl FlatBuilder<'_> {
    fn finish(mut self, rows: usize) -> Result<ArrayRef> {
        let nulls = (!self.valid.is_empty()).then(|| {
            self.valid.append_n(rows - self.valid.len(), true);
            NullBuffer::new(self.valid.finish())
        });
        if !is_text(self.data_type) {
            return fixed_array(self.data_type, self.values.into_buffer(), nulls);
        }
        let offsets = ScalarBuffer::new(self.values.into_buffer(), 0, rows + 1);
        // SAFETY: the offsets are the running lengths of whole values that `encode` copied from this type.
        Ok(unsafe { text_array(self.data_type, offsets, self.text.into_buffer(), nulls) })
    }
}

/// Joins blocks into batches that share no memory with them.
pub(super) struct Decoder<'a> {
    schema: &'a SchemaRef,
    spill: &'a SpillContext,
    all_rows: usize,
    rows: usize,
    flat: Vec<FlatBuilder<'a>>,
    others: Vec<RecordBatch>,
}

impl<'a> Decoder<'a> {
    pub fn new(schema: &'a SchemaRef, all_rows: usize, spill: &'a SpillContext) -> Self {
        let types =
            schema.fields().iter().map(|field| field.data_type()).filter(|data_type| is_flat(data_type));
        let builder = |data_type| FlatBuilder {
            data_type,
            values: PooledBuffer::default(),
            text: PooledBuffer::default(),
            valid: BooleanBufferBuilder::new(0),
        };
        Self { schema, spill, all_rows, rows: 0, flat: types.map(builder).collect(), others: Vec::new() }
    }

    pub fn add(&mut self, mut block: &[u8]) -> Result<()> {
        while !block.is_empty() {
            self.add_part(&mut block)?;
        }
        Ok(())
    }

    fn add_part(&mut self, block: &mut &[u8]) -> Result<()> {
        let cut_short = || Error::new(ErrorKind::Internal, "a spill block is cut short");
        let mut next = |len| block.split_off(..len).ok_or_else(cut_short);
        let (buffer_pool, all_rows) = (&self.spill.buffer_pool, self.all_rows);
        let rows = read::<u32>(next(PART_HEAD_BYTES)?, 0) as usize;
        for FlatBuilder { data_type, values, text, valid } in &mut self.flat {
            let [has_nulls, stored]: [u8; COLUMN_HEAD_BYTES] = read(next(COLUMN_HEAD_BYTES)?, 0);
            if has_nulls != 0 {
                valid.append_n(self.rows - valid.len(), true);
                valid.append_packed_range(0..rows, next(rows.div_ceil(8))?);
            }
            if let Some(width) = fixed_width(data_type) {
                let (stride, out) =
                    (usize::from(stored), values.extend(buffer_pool, rows * width, all_rows * width)?);
                for (bytes, out) in
                    next(rows * stride)?.chunks(VECTOR_SIZE * stride).zip(out.chunks_mut(VECTOR_SIZE * width))
                {
                    let vector = StridedRows { bytes, stride }.pick_range(0..bytes.len() / stride);
                    widen(self.spill.level, vector, 0, (stride, width), out);
                }
                continue;
            }
            if self.rows == 0 {
                values.extend(buffer_pool, LENGTH_BYTES, LENGTH_BYTES * (all_rows + 1))?.fill(0);
            }
            let (ends, mut end) = (values.extend(buffer_pool, LENGTH_BYTES * rows, 0)?, text.len() as i32);
            for (out, length) in
                ends.as_chunks_mut().0.iter_mut().zip(next(LENGTH_BYTES * rows)?.as_chunks().0)
            {
                end += i32::from_ne_bytes(*length);
                *out = end.to_ne_bytes();
            }
            let len = end as usize - text.len();
            let expected = if rows == all_rows {
                len
            } else {
                (len * all_rows / rows * 9 / 8).min(self.spill.morsel.bytes)
            };
            text.extend(buffer_pool, len, expected)?.copy_from_slice(next(len)?);
        }
        self.rows += rows;
        if self.flat.len() < self.schema.fields().len() {
            // SAFETY: these are the very bytes that `encode` made from valid arrays.
            let mut reader = unsafe { StreamReader::try_new(block, None)?.with_skip_validation(true) };
            self.others.push(reader.next().ok_or_else(cut_short)??);
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Vec<RecordBatch>> {
        let flat = self.flat.into_iter().map(|flat| flat.finish(self.rows)).collect::<Result<Vec<_>>>()?;
        if self.others.is_empty() {
            return Ok(vec![assemble(self.schema, flat, self.rows)?]);
        }
        let mut first = 0;
        let whole = |others: RecordBatch| {
            let (rows, mut flat) = (others.num_rows(), flat.iter());
            let mut others = others.into_parts().1.into_iter();
            let columns = self.schema.fields().iter().filter_map(|field| match is_flat(field.data_type()) {
                true => flat.next().map(|array| array.slice(first, rows)),
                false => others.next(),
            });
            let batch = assemble(self.schema, columns.collect(), rows);
            first += rows;
            batch
        };
        concat(&self.others)?.into_iter().map(whole).collect()
    }
}
