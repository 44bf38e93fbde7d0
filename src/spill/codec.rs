//! The bytes of a block.
//!
//! Each fixed-width column is a byte that says whether validity bits follow, those bits, and the values.
//! All other columns come after them, compacted, as one Arrow IPC stream. Only the process that wrote a
//! block reads it, and only once its checksum has matched.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer};
use arrow_ipc::reader::StreamReader;
use arrow_ipc::writer::StreamWriter;
use arrow_schema::{DataType, SchemaRef};

use crate::batches::{assemble, concat};
use crate::memory::{Growing, Recycler};
use crate::raw::{Fixed, fixed_array, fixed_width, gather_bits};
use crate::{Error, ErrorKind, Result, column};

/// One block for each list of rows, end to end, and where each ends.
pub(super) fn encode(
    batch: &RecordBatch,
    lists: &[&[u32]],
    recycler: &Arc<Recycler>,
) -> Result<(Growing, Vec<usize>)> {
    let fixed: Vec<_> =
        batch.columns().iter().filter_map(|array| Some((Fixed::of(array)?, array.nulls()))).collect();
    let others =
        (0..batch.num_columns()).filter(|&index| fixed_width(batch.column(index).data_type()).is_none());
    let others = batch.project(&others.collect::<Vec<_>>())?;
    let (mut bytes, mut ends, mut cursors) = (Growing::default(), Vec::new(), Vec::new());
    let all_rows: usize = lists.iter().map(|rows| rows.len()).sum();
    let expected = crate::batches::weight(batch) * all_rows / batch.num_rows().max(1) + 64 * lists.len();
    for rows in lists {
        let column_bytes = |(fixed, nulls): &(Fixed, Option<_>)| {
            1 + nulls.map_or(0, |_| rows.len().div_ceil(8)) + rows.len() * fixed.width
        };
        cursors.push(bytes.len());
        // No block is empty, since nothing can be mapped then.
        bytes.extend(recycler, fixed.iter().map(column_bytes).sum::<usize>() + 1, expected)?;
        if others.num_columns() > 0 {
            write_stream(&others, rows, &mut Appender(&mut bytes, recycler))?;
        }
        ends.push(bytes.len());
    }
    // A column at a time, so that it stays in cache while every block takes its rows from it.
    for (fixed, nulls) in &fixed {
        // The blocks' reads are too scattered for the hardware to prefetch.
        crate::simd::prefetch_all(&fixed.bytes);
        for (rows, cursor) in lists.iter().zip(&mut cursors) {
            let bits = nulls.map(|nulls| gather_bits(nulls.inner(), rows));
            let bits = bits.as_ref().map_or(&[][..], |bits| &bits.values()[..rows.len().div_ceil(8)]);
            let out = &mut bytes.bytes_mut()[*cursor..][..1 + bits.len() + rows.len() * fixed.width];
            out[0] = nulls.is_some().into();
            out[1..][..bits.len()].copy_from_slice(bits);
            fixed.gather(rows, &mut out[1 + bits.len()..]);
            *cursor += out.len();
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
    use DataType::{Binary, Boolean, LargeBinary, LargeUtf8, Utf8};
    let taken = column::take(array, rows)?;
    let is_flat = matches!(array.data_type(), Utf8 | LargeUtf8 | Binary | LargeBinary | Boolean)
        || fixed_width(array.data_type()).is_some();
    Ok(if is_flat { taken } else { column::compact(&taken) })
}

fn write_stream(batch: &RecordBatch, rows: &[u32], out: &mut Appender) -> Result<()> {
    let rows = UInt32Array::from(rows.to_vec());
    let batch = crate::batches::rebuild(batch, rows.len(), |index| copy_rows(batch.column(index), &rows))?;
    Ok(StreamWriter::try_new(out, batch.schema_ref())?.write(&batch)?)
}

/// Joins blocks into batches that share no memory with them.
pub(super) struct Decoder<'a> {
    schema: &'a SchemaRef,
    recycler: &'a Arc<Recycler>,
    all_rows: usize,
    /// The width, values and validity of each fixed-width column.
    fixed: Vec<(usize, Growing, BooleanBufferBuilder)>,
    others: Vec<RecordBatch>,
}

impl<'a> Decoder<'a> {
    pub fn new(schema: &'a SchemaRef, all_rows: usize, recycler: &'a Arc<Recycler>) -> Self {
        let widths = schema.fields().iter().filter_map(|field| fixed_width(field.data_type()));
        let fixed = widths.map(|width| (width, Growing::default(), BooleanBufferBuilder::new(0))).collect();
        Self { schema, recycler, all_rows, fixed, others: Vec::new() }
    }

    pub fn add(&mut self, mut block: &[u8], rows: usize) -> Result<()> {
        let cut_short = || Error::new(ErrorKind::Internal, "a spill block is cut short");
        let mut next = |len| block.split_off(..len).ok_or_else(cut_short);
        for (width, values, valid) in &mut self.fixed {
            if next(1)? != [0] {
                valid.append_n(values.len() / *width - valid.len(), true);
                valid.append_packed_range(0..rows, next(rows.div_ceil(8))?);
            }
            values
                .extend(self.recycler, rows * *width, self.all_rows * *width)?
                .copy_from_slice(next(rows * *width)?);
        }
        next(1)?;
        if self.fixed.len() < self.schema.fields().len() {
            // SAFETY: these are the very bytes that `encode` made from valid arrays.
            let mut reader = unsafe { StreamReader::try_new(block, None)?.with_skip_validation(true) };
            self.others.push(reader.next().ok_or_else(cut_short)??);
        }
        Ok(())
    }

    pub fn finish(self) -> Result<Vec<RecordBatch>> {
        let types = self.schema.fields().iter().map(|field| field.data_type());
        let fixed = types.clone().filter(|data_type| fixed_width(data_type).is_some()).zip(self.fixed);
        let fixed = fixed.map(|(data_type, (_, values, mut valid))| {
            let nulls = (!valid.is_empty()).then(|| {
                valid.append_n(self.all_rows - valid.len(), true);
                NullBuffer::new(valid.finish())
            });
            fixed_array(data_type, values.into_buffer(), nulls)
        });
        let fixed = fixed.collect::<Result<Vec<_>>>()?;
        if self.others.is_empty() {
            return Ok(vec![assemble(self.schema, fixed, self.all_rows)?]);
        }
        let mut first = 0;
        let whole = |others: RecordBatch| {
            let (rows, mut fixed) = (others.num_rows(), fixed.iter());
            let mut others = others.into_parts().1.into_iter();
            let columns = types.clone().filter_map(|data_type| match fixed_width(data_type) {
                Some(_) => fixed.next().map(|array| array.slice(first, rows)),
                None => others.next(),
            });
            let batch = assemble(self.schema, columns.collect(), rows);
            first += rows;
            batch
        };
        concat(&self.others)?.into_iter().map(whole).collect()
    }
}
