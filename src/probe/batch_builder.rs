//! Gathers the columns of pairs into batches of bounded size.
//!
//! Build values are copied as their pairs arrive, while their rows are in cache. Probe columns are gathered
//! once for the whole batch, or passed on uncopied if their rows came once each and in order.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer, ScalarBuffer};

use super::fields::{FieldsBuilder, append_flags};
use super::pairs::Pairs;
use super::sources::{ColumnSource, ColumnSources};
use crate::array::batches::{assemble, split_on_overflow};
use crate::array::{self, Picks, RowSelection, fixed_width, read};
use crate::hashtable::{Lookup, SMALL_ROW_BYTES};
use crate::memory::PooledBuffer;
use crate::simd::{Level, VECTOR_SIZE, vectorized};
use crate::{Result, Side};

/// The ordinal of the padding row.
const NO_ROW: u32 = u32::MAX;

/// Some pairs of a vector, of which the builder takes as many as fit.
#[derive(Clone)]
pub(super) struct PairSlice<'a> {
    pub pairs: &'a Pairs,
    pub range: Range<usize>,
    /// Where the vector starts in the probe batch.
    pub first_row: usize,
    pub lookup: &'a Lookup,
    pub matched: &'a [u8],
}

pub(super) struct BatchBuilder {
    sources: Arc<ColumnSources>,
    probe: RecordBatch,
    max_rows: usize,
    max_bytes: usize,
    /// How many rows buffers should first make room for.
    expected_rows: usize,
    /// The size of each probe row. Empty unless some are large and may repeat.
    probe_row_sizes: Vec<u64>,
    partial: PartialBatch,
}

/// The batch in the making.
struct PartialBatch {
    rows: usize,
    /// Counted only where rows are sized one by one.
    bytes: usize,
    probe_rows: ProbeRows,
    fields: FieldsBuilder,
    ordinals: Vec<u32>,
    not_padded: BooleanBufferBuilder,
    marks: BooleanBufferBuilder,
}

enum ProbeRows {
    /// They follow each other from this row on.
    From(usize),
    /// A `u32` for each.
    Listed(PooledBuffer),
}

impl PartialBatch {
    fn new(sources: &ColumnSources, expected_rows: usize) -> Self {
        Self {
            rows: 0,
            bytes: 0,
            probe_rows: ProbeRows::From(0),
            fields: FieldsBuilder::new(sources, expected_rows),
            ordinals: Vec::new(),
            not_padded: BooleanBufferBuilder::new(0),
            marks: BooleanBufferBuilder::new(0),
        }
    }
}

impl BatchBuilder {
    /// Unless probe rows can repeat, their columns take no more than in `probe`, which is a morsel at most.
    pub fn new(sources: Arc<ColumnSources>, probe: RecordBatch, repeats: bool) -> Self {
        let (mut row_bytes, mut probe_row_sizes) = (sources.build_row_bytes, Vec::new());
        for array in
            sources.joined.columns_of(sources.probe_side).filter(|_| repeats).map(|at| probe.column(at))
        {
            row_bytes += fixed_width(array.data_type()).unwrap_or_else(|| {
                probe_row_sizes.resize(array.len(), 0);
                array::add_row_sizes(array, &mut probe_row_sizes);
                0
            });
        }
        let largest = probe_row_sizes.iter().copied().max().unwrap_or(0) as usize;
        if largest <= SMALL_ROW_BYTES {
            (row_bytes, probe_row_sizes) = (row_bytes + largest, Vec::new());
        }
        let size = sources.output.size();
        // The list of probe rows takes room too.
        let max_rows = (size.bytes / (row_bytes + size_of::<u32>())).clamp(1, size.rows);
        let fan_out =
            sources.table.as_ref().filter(|_| repeats).map_or(1, |table| table.statistics.longest_run);
        let expected_rows = max_rows.min(probe.num_rows().saturating_mul(fan_out));
        let partial = PartialBatch::new(&sources, expected_rows);
        Self { sources, probe, max_rows, max_bytes: size.bytes, expected_rows, probe_row_sizes, partial }
    }

    pub fn level(&self) -> Level {
        self.sources.output.level
    }

    pub fn probe_side(&self) -> Side {
        self.sources.probe_side
    }

    /// Returns how many pairs it took. If that is not all, the batch is full.
    pub fn append(&mut self, slice: PairSlice) -> Result<usize> {
        let sources = self.sources.clone();
        let (pairs, start, table) = (slice.pairs, slice.range.start, sources.table.as_deref());
        debug_assert!(slice.range.end <= pairs.len);
        let mut taken = slice.range.len().min(self.max_rows - self.partial.rows);
        let mut build =
            table.map(|table| match (table.rows(&slice.lookup.values), pairs.first_dense_build) {
                (rows, Some(first)) => rows.pick_range(first + start..first + start + taken),
                (rows, None) => vectorized!(self.level(), _ => rows.pick(&pairs.build[start..start + taken])),
            });
        let size_offset = table.and_then(|table| table.layout.byte_size);
        if size_offset.is_some() || !self.probe_row_sizes.is_empty() {
            taken = self.count_fitting(
                &pairs.probe[start..start + taken],
                slice.first_row,
                build.zip(size_offset),
            );
            build = build.map(|build| build.part(0..taken));
        }
        if taken == 0 {
            return Ok(0);
        }
        let probe = &pairs.probe[start..start + taken];
        debug_assert!(probe.iter().all(|&row| slice.first_row + (row as usize) < self.probe.num_rows()));
        if sources.has_probe_columns {
            self.append_probe_rows(probe, slice.first_row, pairs.is_dense)?;
        }
        let (partial, level) = (&mut self.partial, sources.output.level);
        if sources.has_mark {
            append_flags(level, &mut partial.marks, probe, |row| slice.matched[row as usize % VECTOR_SIZE]);
        }
        if let Some((table, build)) = table.zip(build) {
            partial.fields.append(&sources, &table.layout, build, pairs.build_prefetch)?;
            let (numbers, padding) = (&pairs.build[start..start + taken], table.padding_row());
            if sources.has_padding {
                append_flags(level, &mut partial.not_padded, numbers, |row| u8::from(row != padding));
            }
            if sources.needs_ordinals {
                let offset = table.layout.ordinal.expect("rows that lack a column have ordinals");
                let ordinal = |(row, &number): (&[u8], &u32)| {
                    if number == padding { NO_ROW } else { read(row, offset) }
                };
                partial.ordinals.extend(build.iter_ahead(pairs.build_prefetch).zip(numbers).map(ordinal));
            }
        }
        partial.rows += taken;
        Ok(taken)
    }

    /// How many of the pairs fit by their own sizes, which it adds to the batch's. The first of a batch always does.
    #[cold]
    fn count_fitting(
        &mut self,
        probe: &[u32],
        first_row: usize,
        build: Option<(RowSelection, usize)>,
    ) -> usize {
        let mut build =
            build.into_iter().flat_map(|(rows, offset)| rows.iter().map(move |row| read::<u32>(row, offset)));
        for (fitting, &row) in probe.iter().enumerate() {
            let probe_bytes =
                self.probe_row_sizes.get(first_row + row as usize).copied().unwrap_or(0) as usize;
            let bytes = probe_bytes + build.next().unwrap_or(0) as usize + self.sources.build_row_bytes;
            if self.partial.bytes + bytes > self.max_bytes && self.partial.rows + fitting > 0 {
                return fitting;
            }
            self.partial.bytes += bytes;
        }
        probe.len()
    }

    fn append_probe_rows(&mut self, rows: &[u32], first_row: usize, is_dense: bool) -> Result<()> {
        let PartialBatch { probe_rows, rows: len, .. } = &mut self.partial;
        let (pool, first, expected) =
            (self.sources.output.pool(), first_row + rows[0] as usize, 4 * self.expected_rows);
        match *probe_rows {
            ProbeRows::From(start) if is_dense && (*len == 0 || start + *len == first) => {
                *probe_rows = ProbeRows::From(first - *len);
            }
            ProbeRows::From(start) => {
                let mut list = pool.buffer(expected)?;
                let earlier = bytemuck::cast_slice_mut::<_, u32>(list.extend(pool, 4 * *len, expected)?);
                earlier.iter_mut().zip(start as u32..).for_each(|(out, row)| *out = row);
                *probe_rows = ProbeRows::Listed(list);
            }
            ProbeRows::Listed(_) => {}
        }
        if let ProbeRows::Listed(list) = probe_rows {
            let out = bytemuck::cast_slice_mut::<_, u32>(list.extend(pool, 4 * rows.len(), expected)?);
            out.iter_mut().zip(rows).for_each(|(out, row)| *out = first_row as u32 + row);
        }
        Ok(())
    }

    /// Ends the batch. It comes in several parts if a code, offset or run end would overflow.
    pub fn flush(&mut self, out: &mut Vec<RecordBatch>) -> Result<()> {
        if self.partial.rows == 0 {
            return Ok(());
        }
        let (sources, pool) = (&*self.sources, self.sources.output.pool());
        let PartialBatch { rows, probe_rows, fields, ordinals, mut not_padded, mut marks, .. } =
            std::mem::replace(&mut self.partial, PartialBatch::new(sources, self.expected_rows));
        let (first, listed) = match probe_rows {
            ProbeRows::From(first) => (first, None),
            ProbeRows::Listed(list) => {
                (0, Some(ScalarBuffer::<u32>::new(list.into_temporary_buffer(), 0, rows)))
            }
        };
        let not_padded = sources.has_padding.then(|| NullBuffer::new(not_padded.finish()));
        let (fields, marks) = (fields.finish(sources, not_padded.as_ref())?, marks.finish());
        split_on_overflow(0..rows, out, &mut |range| {
            let (start, len) = (range.start, range.len());
            let listed = listed.as_ref().map(|listed| UInt32Array::new(listed.slice(start, len), None));
            let picks = sources.table.as_ref().filter(|_| sources.needs_ordinals).map(|table| {
                let locate = |&ordinal: &u32| (ordinal != NO_ROW).then(|| table.locate(ordinal as usize));
                (table, Picks::new(ordinals[range].iter().map(locate), table.batches.len()))
            });
            let part = |array: &ArrayRef, start| {
                if len == array.len() { array.clone() } else { array.slice(start, len) }
            };
            let columns =
                sources.columns.iter().zip(sources.joined.schema.fields()).map(|(source, field)| {
                    let array = match (source, &listed) {
                        (&ColumnSource::Probe(index), None) => part(self.probe.column(index), first + start),
                        (&ColumnSource::Probe(index), Some(rows)) => {
                            array::take_with(self.probe.column(index), rows, pool)?
                        }
                        (&ColumnSource::Field(index), _) => part(&fields[index], start),
                        (&ColumnSource::BuildBatches(index), _) => {
                            let (table, picks) = picks.as_ref().expect("ordinals were read for this column");
                            picks.gather(
                                field.data_type(),
                                |at| table.batches[at].batch.column(index),
                                pool,
                            )?
                        }
                        (ColumnSource::Null, _) => array::nulls(field.data_type(), len)?,
                        (ColumnSource::Mark, _) => Arc::new(BooleanArray::new(marks.slice(start, len), None)),
                    };
                    // The columns of a side that can be padded have types that can hold its NULLs.
                    Ok(if array.data_type() == field.data_type() {
                        array
                    } else {
                        array::make_paddable(&array)
                    })
                });
            assemble(&sources.joined.schema, columns.collect::<Result<_>>()?, len)
        })
    }
}
