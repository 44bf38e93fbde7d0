//! The bytes of a block.
//!
//! Each flat column is a byte that says whether validity bits follow, those bits, and the values: of one
//! width, or for text their lengths and then their bytes. All other columns come after them, compacted,
//! as one Arrow IPC stream. Only the process that wrote a block reads it, once its checksum has matched.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer, ScalarBuffer};
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{DataType, SchemaRef};

use crate::batches::{assemble, concat, rebuild, weight};
use crate::memory::{Growing, Recycler};
use crate::raw::{Fixed, Text, fixed_array, fixed_width, gather_bits, is_text, text_array};
use crate::{Error, ErrorKind, Result, column};

const LENGTH_BYTES: usize = size_of::<i32>();

/// IPC's cost for each block and column would exceed that of the values of these types.
fn is_flat(data_type: &DataType) -> bool {
    fixed_width(data_type).is_some() || is_text(data_type)
}

enum Values {
    Fixed(Fixed),
    Text(Text),
}

struct Flat<'a> {
    values: Values,
    nulls: Option<&'a NullBuffer>,
}

impl<'a> Flat<'a> {
    fn of(array: &'a ArrayRef) -> Option<Self> {
        let values = Fixed::of(array).map(Values::Fixed).or_else(|| Text::of(array).map(Values::Text));
        Some(Self { values: values.filter(|_| is_flat(array.data_type()))?, nulls: array.nulls() })
    }

    fn encoded_len(&self, rows: &[u32]) -> usize {
        let values = match &self.values {
            Values::Fixed(fixed) => rows.len() * fixed.width,
            Values::Text(text) => rows.iter().map(|&row| LENGTH_BYTES + self.text(text, row).1).sum(),
        };
        1 + self.nulls.map_or(0, |_| rows.len().div_ceil(8)) + values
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
        let (head, out) = out.split_at_mut(1 + bits.len());
        head[0] = self.nulls.is_some().into();
        head[1..].copy_from_slice(bits);
        match &self.values {
            Values::Fixed(fixed) => fixed.gather(rows, out),
            Values::Text(text) => {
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

/// One block for each list of rows, end to end, and where each ends.
pub(super) fn encode(
    batch: &RecordBatch,
    lists: &[&[u32]],
    recycler: &Arc<Recycler>,
) -> Result<(Growing, Vec<usize>)> {
    let flat: Vec<Flat> = batch.columns().iter().filter_map(Flat::of).collect();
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
    let (mut bytes, mut ends, mut cursors) = (Growing::default(), Vec::new(), Vec::new());
    let expected = lens.iter().flatten().sum::<usize>() + lists.len() + weight(&others);
    for (block, rows) in lists.iter().enumerate() {
        cursors.push(bytes.len());
        // No block is empty, since nothing can be mapped then.
        bytes.extend(recycler, lens.iter().map(|lens| lens[block]).sum::<usize>() + 1, expected)?;
        if others.num_columns() > 0 {
            write_stream(&others, rows, &mut Appender(&mut bytes, recycler))?;
        }
        ends.push(bytes.len());
    }
    for (flat, lens) in flat.iter().zip(&lens) {
        if let Values::Fixed(fixed) = &flat.values {
            // The blocks' reads are too scattered for the hardware to prefetch.
            crate::simd::prefetch_all(&fixed.bytes);
        }
        for ((rows, cursor), &len) in lists.iter().zip(&mut cursors).zip(lens) {
            flat.encode(rows, &mut bytes.bytes_mut()[*cursor..][..len]);
            *cursor += len;
        }
    }
    Ok((bytes, ends))
}

struct Appender<'a>(&'a mut Growing, &'a Arc<Recycler>);

impl std::io::Write for Appender<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.extend(self.1, bytes.len(), 0).map_err(std::io::Error::other)?.copy_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// Some rows of a column, sharing no memory with it.
pub(super) fn copy_rows(array: &ArrayRef, rows: &UInt32Array) -> Result<ArrayRef> {
    let taken = column::take(array, rows)?;
    let is_copied =
        is_flat(array.data_type()) && !matches!(array.data_type(), DataType::Utf8View | DataType::BinaryView);
    Ok(if is_copied { taken } else { column::compact(&taken) })
}

fn write_stream(batch: &RecordBatch, rows: &[u32], out: &mut Appender) -> Result<()> {
    let rows = UInt32Array::from(rows.to_vec());
    let batch = rebuild(batch, rows.len(), |index| copy_rows(batch.column(index), &rows))?;
    Ok(StreamWriter::try_new(out, batch.schema_ref())?.write(&batch)?)
}

/// One flat column of several blocks.
struct FlatBuilder<'a> {
    data_type: &'a DataType,
    /// Values of one width, or the offsets of `text`.
    values: Growing,
    text: Growing,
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
    recycler: &'a Arc<Recycler>,
    all_rows: usize,
    rows: usize,
    flat: Vec<FlatBuilder<'a>>,
    others: Vec<RecordBatch>,
}

impl<'a> Decoder<'a> {
    pub fn new(schema: &'a SchemaRef, all_rows: usize, recycler: &'a Arc<Recycler>) -> Self {
        let types =
            schema.fields().iter().map(|field| field.data_type()).filter(|data_type| is_flat(data_type));
        let builder = |data_type| FlatBuilder {
            data_type,
            values: Growing::default(),
            text: Growing::default(),
            valid: BooleanBufferBuilder::new(0),
        };
        Self { schema, recycler, all_rows, rows: 0, flat: types.map(builder).collect(), others: Vec::new() }
    }

    pub fn add(&mut self, mut block: &[u8], rows: usize) -> Result<()> {
        let cut_short = || Error::new(ErrorKind::Internal, "a spill block is cut short");
        let mut next = |len| block.split_off(..len).ok_or_else(cut_short);
        let (recycler, all_rows) = (self.recycler, self.all_rows);
        for FlatBuilder { data_type, values, text, valid } in &mut self.flat {
            if next(1)? != [0] {
                valid.append_n(self.rows - valid.len(), true);
                valid.append_packed_range(0..rows, next(rows.div_ceil(8))?);
            }
            if let Some(width) = fixed_width(data_type) {
                values.extend(recycler, rows * width, all_rows * width)?.copy_from_slice(next(rows * width)?);
                continue;
            }
            if self.rows == 0 {
                values.extend(recycler, LENGTH_BYTES, LENGTH_BYTES * (all_rows + 1))?.fill(0);
            }
            let (ends, mut end) = (values.extend(recycler, LENGTH_BYTES * rows, 0)?, text.len() as i32);
            for (out, length) in
                ends.as_chunks_mut().0.iter_mut().zip(next(LENGTH_BYTES * rows)?.as_chunks().0)
            {
                end += i32::from_ne_bytes(*length);
                *out = end.to_ne_bytes();
            }
            let len = end as usize - text.len();
            let expected = if rows == all_rows { len } else { (len * all_rows / rows * 9 / 8).min(64 * len) };
            text.extend(recycler, len, expected)?.copy_from_slice(next(len)?);
        }
        next(1)?;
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
