//! The bytes of a block.
//!
//! A block is one or more *parts*, each some rows of one batch. A part starts with its row count. Then each flat
//! column is a byte that says whether validity bits follow, a byte with the width that its values are stored in,
//! those bits, and the values: for text where each ends and then their bytes. All other columns come after them,
//! compacted, as the length of an Arrow IPC stream and that stream. Only the process that wrote a block reads it, once its checksum has matched.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer};
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{DataType, SchemaRef};

use super::context::SpillContext;
use crate::array::batches::{assemble, byte_size, concat, rebuild};
use crate::array::{
    self, Fixed, StridedRows, Text, TextBuilder, copy_texts, fixed_array, fixed_width, gather_bits, is_text,
    is_view, read, widen,
};
use crate::memory::{BufferPool, PooledBuffer};
use crate::simd::{Level, VECTOR_SIZE, vectorized};
use crate::{Error, ErrorKind, Result};

const OFFSET_BYTES: usize = size_of::<i32>();
const PART_HEAD_BYTES: usize = size_of::<u32>();
const STREAM_HEAD_BYTES: usize = size_of::<usize>();
const COLUMN_HEAD_BYTES: usize = 2;

/// The size of a part or of a block.
#[derive(Clone, Copy, Default)]
pub(super) struct EncodedSize {
    pub rows: usize,
    /// About what the rows take in a batch, and what they take in the file.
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

struct FlatColumn<'a> {
    values: FlatValues,
    nulls: Option<&'a NullBuffer>,
    data_type: &'a DataType,
}

impl<'a> FlatColumn<'a> {
    fn of(level: Level, array: &'a ArrayRef) -> Option<Self> {
        let narrowed = |fixed: Fixed| {
            let stored = vectorized!(level, _ => fixed.significant_bytes());
            FlatValues::Fixed(fixed, stored)
        };
        let values = Fixed::of(array).map(narrowed).or_else(|| Text::of(array).map(FlatValues::Text));
        Some(Self {
            values: values.filter(|_| is_flat(array.data_type()))?,
            nulls: array.nulls(),
            data_type: array.data_type(),
        })
    }

    fn encoded_len(&self, rows: &[u32]) -> usize {
        let values = match &self.values {
            FlatValues::Fixed(_, stored) => rows.len() * stored,
            FlatValues::Text(text) => rows.iter().map(|&row| OFFSET_BYTES + text.value(row as usize).1).sum(),
        };
        COLUMN_HEAD_BYTES + self.nulls.map_or(0, |_| rows.len().div_ceil(8)) + values
    }

    /// How much more each value takes in a batch than in a block.
    fn saved_bytes(&self) -> usize {
        match (&self.values, self.data_type) {
            (FlatValues::Fixed(fixed, stored), _) => fixed.width - stored,
            (_, DataType::LargeUtf8 | DataType::LargeBinary) => size_of::<i64>() - OFFSET_BYTES,
            (_, view) if is_view(view) => size_of::<u128>() - OFFSET_BYTES,
            _ => 0,
        }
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
                let (ends, out) = out.split_at_mut(OFFSET_BYTES * rows.len());
                let values = rows.iter().map(|&row| text.value(row as usize));
                copy_texts::<32, OFFSET_BYTES>(values, 0, ends.as_chunks_mut().0, out);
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
) -> Result<Vec<EncodedSize>> {
    let flat: Vec<FlatColumn> =
        batch.columns().iter().filter_map(|array| FlatColumn::of(spill.resources.level, array)).collect();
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
    let (mut parts, mut cursors, pool) = (Vec::new(), Vec::new(), spill.pool());
    let expected = lens.iter().flatten().sum::<usize>() + PART_HEAD_BYTES * lists.len() + byte_size(&others);
    let saved_bytes: usize = flat.iter().map(FlatColumn::saved_bytes).sum();
    for (part, rows) in lists.iter().enumerate() {
        let (start, flat_len) = (bytes.len(), lens.iter().map(|lens| lens[part]).sum::<usize>());
        cursors.push(start + PART_HEAD_BYTES);
        let out = bytes.extend(pool, PART_HEAD_BYTES + flat_len, expected)?;
        out[..PART_HEAD_BYTES].copy_from_slice(&(rows.len() as u32).to_ne_bytes());
        if others.num_columns() > 0 {
            let some = copy_rows(&others, rows, pool)?;
            let length_at = bytes.len();
            bytes.extend(pool, STREAM_HEAD_BYTES, 0)?;
            let mut writer = StreamWriter::try_new(Appender(bytes, pool), some.schema_ref())?;
            writer.write(&some).and_then(|()| writer.finish())?;
            let length = bytes.len() - length_at - STREAM_HEAD_BYTES;
            array::write(bytes.bytes_mut(), length_at, length);
        }
        let len = bytes.len() - start;
        parts.push(EncodedSize { rows: rows.len(), byte_size: len + saved_bytes * rows.len(), len });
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
pub(super) fn copy_rows(batch: &RecordBatch, rows: &[u32], pool: &Arc<BufferPool>) -> Result<RecordBatch> {
    let rows = UInt32Array::from(rows.to_vec());
    rebuild(batch, rows.len(), |index| {
        let taken = array::take_with(batch.column(index), &rows, pool)?;
        if is_flat(taken.data_type()) && !is_view(taken.data_type()) {
            Ok(taken)
        } else {
            array::compact_with(&taken, pool)
        }
    })
}

/// One flat column of several blocks.
struct FlatBuilder<'a> {
    data_type: &'a DataType,
    values: DecodedValues,
    /// It ends with the last part that had NULLs.
    valid: BooleanBufferBuilder,
}

enum DecodedValues {
    /// With the width of a value.
    Fixed(PooledBuffer, usize),
    Text(TextBuilder),
}

impl FlatBuilder<'_> {
    fn finish(mut self, rows: usize) -> Result<ArrayRef> {
        let nulls = (!self.valid.is_empty()).then(|| {
            self.valid.append_n(rows - self.valid.len(), true);
            NullBuffer::new(self.valid.finish())
        });
        match self.values {
            DecodedValues::Fixed(values, _) => fixed_array(self.data_type, values.into_buffer(), nulls),
            // SAFETY: `BlockDecoder::add` takes only blocks that `encode` made, which copied whole values of this type.
            DecodedValues::Text(text) => unsafe { text.finish(self.data_type, nulls) },
        }
    }
}

/// Joins blocks into batches that share no memory with them.
pub(super) struct BlockDecoder<'a> {
    schema: &'a SchemaRef,
    spill: &'a SpillContext,
    all_rows: usize,
    rows: usize,
    flat: Vec<FlatBuilder<'a>>,
    others: Vec<RecordBatch>,
}

impl<'a> BlockDecoder<'a> {
    pub fn new(schema: &'a SchemaRef, all_rows: usize, spill: &'a SpillContext) -> Self {
        let types =
            schema.fields().iter().map(|field| field.data_type()).filter(|data_type| is_flat(data_type));
        let builder = |data_type| FlatBuilder {
            data_type,
            values: match fixed_width(data_type) {
                Some(width) => DecodedValues::Fixed(PooledBuffer::default(), width),
                None => DecodedValues::Text(TextBuilder::new(data_type, all_rows)),
            },
            valid: BooleanBufferBuilder::new(0),
        };
        let mut flat = Vec::with_capacity(schema.fields().len());
        flat.extend(types.map(builder));
        Self { schema, spill, all_rows, rows: 0, flat, others: Vec::new() }
    }

    /// # Safety
    /// `block` must be bytes that [`encode`] made from batches of this schema.
    pub unsafe fn add(&mut self, mut block: &[u8]) -> Result<()> {
        while !block.is_empty() {
            self.add_part(&mut block)?;
        }
        Ok(())
    }

    fn add_part(&mut self, block: &mut &[u8]) -> Result<()> {
        let cut_short = || Error::new(ErrorKind::Internal, "a spill block is cut short");
        let mut next = |len| block.split_off(..len).ok_or_else(cut_short);
        let (pool, all_rows) = (self.spill.pool(), self.all_rows);
        let rows = read::<u32>(next(PART_HEAD_BYTES)?, 0) as usize;
        for FlatBuilder { values, valid, .. } in &mut self.flat {
            let [has_nulls, stored]: [u8; COLUMN_HEAD_BYTES] = read(next(COLUMN_HEAD_BYTES)?, 0);
            if has_nulls != 0 {
                valid.append_n(self.rows - valid.len(), true);
                valid.append_packed_range(0..rows, next(rows.div_ceil(8))?);
            }
            match values {
                &mut DecodedValues::Fixed(ref mut values, width) => {
                    let (stride, out) =
                        (usize::from(stored), values.extend(pool, rows * width, all_rows * width)?);
                    let vectors = next(rows * stride)?.chunks(VECTOR_SIZE * stride);
                    for (bytes, out) in vectors.zip(out.chunks_mut(VECTOR_SIZE * width)) {
                        let vector = StridedRows { bytes, stride }.pick_range(0..bytes.len() / stride);
                        widen(self.spill.resources.level, vector, 0, (stride, width), out);
                    }
                }
                DecodedValues::Text(text) => {
                    let ends = next(OFFSET_BYTES * rows)?
                        .as_chunks()
                        .0
                        .iter()
                        .map(|end| u32::from_le_bytes(*end) as usize);
                    let len = ends.clone().next_back().unwrap_or(0);
                    if text.expected_bytes == 0 && rows < all_rows {
                        text.expected_bytes =
                            (len * all_rows / rows.max(1) * 9 / 8).min(self.spill.morsel().bytes);
                    }
                    text.append_adjacent(pool, ends, next(len)?)?;
                }
            }
        }
        self.rows += rows;
        if self.flat.len() < self.schema.fields().len() {
            // The arrays point into this copy.
            let mut stream = pool.filled(read(next(STREAM_HEAD_BYTES)?, 0))?;
            let len = stream.len();
            stream.bytes_mut().copy_from_slice(next(len)?);
            // SAFETY: `add` takes only blocks that `encode` made, from valid arrays.
            self.others.push(unsafe { super::ipc::read_batch(stream.into_temporary_buffer()) }?);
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
        concat(&self.others, self.spill.pool())?.into_iter().map(whole).collect()
    }
}
