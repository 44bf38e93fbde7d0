//! Collects pairs into batches of bounded size.
//!
//! Reference values are copied as their pairs arrive, while their rows are in cache. Probe columns are
//! gathered once for the whole batch, or passed on uncopied if their rows came once each and in order.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer, ScalarBuffer};

use super::fields::{FieldsBuilder, append_flags};
use super::pairs::Pairs;
use crate::array::batches::{BatchSize, assemble, split_on_overflow};
use crate::array::raw::{self, RowSelection, fixed_width, read};
use crate::hashtable::{HashTable, Lookup, RowField, SMALL_ROW_BYTES};
use crate::memory::{BufferPool, PooledBuffer};
use crate::plan::{ColumnRef, JoinedColumns};
use crate::simd::{Level, VECTOR_SIZE, vectorized};
use crate::{Result, Side, array};

/// How batches are made.
#[derive(Clone)]
pub(crate) struct OutputConfig {
    pub size: BatchSize,
    pub buffer_pool: Arc<BufferPool>,
    pub level: Level,
}

impl OutputConfig {
    pub(super) fn with_rows(&self, rows: usize) -> Self {
        Self { size: BatchSize { rows, ..self.size }, ..self.clone() }
    }
}

enum ColumnSource {
    Probe(usize),
    /// The field with this index in `ColumnSources::fields`.
    Field(usize),
    /// A column of the table's batches, and then one NULL if there is padding.
    BuildBatch(Vec<ArrayRef>),
    Null,
    Mark,
}

/// Where each column of a shape comes from.
pub(crate) struct ColumnSources {
    shape: Arc<JoinedColumns>,
    probe: Side,
    table: Option<Arc<HashTable>>,
    columns: Vec<ColumnSource>,
    fields: Vec<RowField>,
    has_padding: bool,
    /// What each row weighs at most, apart from its probe values and a build row's own byte_size.
    row_bytes: usize,
    output_config: OutputConfig,
}

impl ColumnSources {
    /// Without a `table`, the build columns are all NULL.
    pub fn new(
        shape: &Arc<JoinedColumns>,
        probe: Side,
        table: Option<&Arc<HashTable>>,
        has_padding: bool,
        output_config: OutputConfig,
    ) -> Result<Arc<Self>> {
        let table = table.filter(|_| shape.columns_of(probe.other()).next().is_some());
        let (mut columns, mut fields) = (Vec::new(), Vec::new());
        let mut row_bytes = table
            .filter(|table| table.layout.byte_size.is_none())
            .map_or(0, |table| table.layout.max_row_bytes);
        for (&slot, field) in shape.slots.iter().zip(shape.schema.fields()) {
            let mut null =
                || array::nulls(field.data_type(), 1).inspect(|null| row_bytes += array::byte_size(null));
            columns.push(match (slot, table) {
                (ColumnRef::Mark, _) => ColumnSource::Mark,
                (ColumnRef::Column(side, index), _) if side == probe => ColumnSource::Probe(index),
                (ColumnRef::Column(..), None) => null().map(|_| ColumnSource::Null)?,
                (ColumnRef::Column(_, index), Some(table)) => {
                    match table.layout.fields.iter().find(|field| field.column == index) {
                        Some(field) => {
                            fields.push(field.clone());
                            ColumnSource::Field(fields.len() - 1)
                        }
                        None => {
                            let arrays = table
                                .batches
                                .iter()
                                .map(|kept| in_type_of(field, kept.batch.column(index).clone()));
                            ColumnSource::BuildBatch(
                                arrays.chain(has_padding.then(null).transpose()?).collect(),
                            )
                        }
                    }
                }
            });
        }
        Ok(Arc::new(Self {
            shape: shape.clone(),
            probe,
            table: table.cloned(),
            columns,
            fields,
            has_padding,
            row_bytes,
            output_config,
        }))
    }
}

/// A padded side's columns have types that can hold its NULLs.
fn in_type_of(field: &arrow_schema::Field, array: ArrayRef) -> ArrayRef {
    if array.data_type() == field.data_type() { array } else { array::make_paddable(&array) }
}

/// Some pairs of a vector, for the emitter to take as many of as fit.
#[derive(Clone)]
pub(super) struct PairSlice<'a> {
    pub pairs: &'a Pairs,
    pub range: Range<usize>,
    /// The place of the vector in the probe batch.
    pub first_row: usize,
    pub lookup: &'a Lookup,
    pub matched: &'a [u8],
}

pub(super) struct BatchBuilder {
    sources: Arc<ColumnSources>,
    batch: RecordBatch,
    max_rows: usize,
    /// How many rows buffers should first make room for.
    expected_rows: usize,
    /// Only if some probe rows are heavy and may repeat.
    probe_row_sizes: Vec<u64>,
    partial: PartialBatch,
}

/// The batch in the making.
struct PartialBatch {
    rows: usize,
    bytes: usize,
    /// The first probe row, for as long as they follow each other; after that they are listed.
    first_dense: Option<usize>,
    probe: PooledBuffer,
    fields: FieldsBuilder,
    ordinals: Vec<u32>,
    not_padded: BooleanBufferBuilder,
    marks: BooleanBufferBuilder,
}

impl PartialBatch {
    fn new(sources: &ColumnSources) -> Self {
        let fields = FieldsBuilder::new(&sources.fields);
        let (not_padded, marks) = (BooleanBufferBuilder::new(0), BooleanBufferBuilder::new(0));
        Self {
            rows: 0,
            bytes: 0,
            first_dense: None,
            probe: PooledBuffer::default(),
            fields,
            ordinals: Vec::new(),
            not_padded,
            marks,
        }
    }
}

impl BatchBuilder {
    /// Unless probe rows can repeat, they count_fitting no more than `batch`, which is small enough.
    pub fn new(sources: Arc<ColumnSources>, batch: RecordBatch, repeats: bool) -> Self {
        let (mut row_bytes, mut probe_row_sizes) = (sources.row_bytes, Vec::new());
        for array in
            sources.shape.columns_of(sources.probe).filter(|_| repeats).map(|index| batch.column(index))
        {
            row_bytes += fixed_width(array.data_type()).unwrap_or_else(|| {
                probe_row_sizes.resize(array.len(), 0);
                array::add_row_sizes(array, &mut probe_row_sizes);
                0
            });
        }
        let max_row_bytes = probe_row_sizes.iter().copied().max().unwrap_or(0) as usize;
        if max_row_bytes <= SMALL_ROW_BYTES {
            (row_bytes, probe_row_sizes) = (row_bytes + max_row_bytes, Vec::new());
        }
        // The list of probe rows takes room too.
        let size = sources.output_config.size;
        let max_rows = (size.bytes / (row_bytes + 4)).clamp(1, size.rows);
        let fan_out =
            sources.table.as_ref().filter(|_| repeats).map_or(1, |table| table.statistics.longest_run);
        let expected_rows = max_rows.min(batch.num_rows().saturating_mul(fan_out));
        Self {
            partial: PartialBatch::new(&sources),
            sources,
            batch,
            max_rows,
            expected_rows,
            probe_row_sizes,
        }
    }

    pub fn level(&self) -> Level {
        self.sources.output_config.level
    }

    pub fn probe(&self) -> Side {
        self.sources.probe
    }

    /// Returns how many pairs it took. If that is not all, the batch is full.
    pub fn append(&mut self, offer: PairSlice) -> Result<usize> {
        let sources = self.sources.clone();
        let (pairs, start) = (offer.pairs, offer.range.start);
        let mut taken = offer.range.len().min(self.max_rows - self.partial.rows);
        let table = sources.table.as_deref();
        let mut build =
            table.map(|table| match (table.rows(&offer.lookup.values), pairs.first_dense_build) {
                (rows, Some(first)) => rows.pick_range(first + start..first + start + taken),
                (rows, None) => vectorized!(self.level(), _ => rows.pick(&pairs.build[start..start + taken])),
            });
        let byte_size = table.and_then(|table| table.layout.byte_size);
        if byte_size.is_some() || !self.probe_row_sizes.is_empty() {
            let (fitting, bytes) =
                self.count_fitting(&pairs.probe[start..start + taken], offer.first_row, build.zip(byte_size));
            (taken, build) = (fitting, build.map(|build| build.part(0..fitting)));
            self.partial.bytes = bytes;
        }
        if taken == 0 {
            return Ok(0);
        }
        let probe = &pairs.probe[start..start + taken];
        self.append_probe_rows(probe, offer.first_row, pairs.is_dense)?;
        let (partial, output_config) = (&mut self.partial, &sources.output_config);
        if sources.columns.iter().any(|source| matches!(source, ColumnSource::Mark)) {
            append_flags(output_config.level, &mut partial.marks, probe, |probe| {
                offer.matched[probe as usize % VECTOR_SIZE]
            });
        }
        if let Some((table, build)) = table.zip(build) {
            partial.fields.append(
                &sources.fields,
                &table.layout,
                build,
                pairs.build_prefetch,
                output_config,
                self.expected_rows,
            )?;
            let (numbers, padding) = (&pairs.build[start..start + taken], table.padding_row());
            if sources.has_padding {
                append_flags(output_config.level, &mut partial.not_padded, numbers, |row| {
                    u8::from(row != padding)
                });
            }
            if sources.columns.iter().any(|source| matches!(source, ColumnSource::BuildBatch(_))) {
                let offset = table.layout.ordinal.expect("rows that lack a column have ordinals");
                let ordinal = |(row, &number): (&[u8], &u32)| {
                    if number == padding { u32::MAX } else { read(row, offset) }
                };
                partial.ordinals.extend(build.iter().zip(numbers).map(ordinal));
            }
        }
        partial.rows += taken;
        Ok(taken)
    }

    /// How many of the pairs fit by their own row_sizes, and what the partial then weighs.
    #[cold]
    fn count_fitting(
        &self,
        probe: &[u32],
        first_row: usize,
        build: Option<(RowSelection, usize)>,
    ) -> (usize, usize) {
        let mut build =
            build.into_iter().flat_map(|(rows, offset)| rows.iter().map(move |row| read::<u32>(row, offset)));
        let mut bytes = self.partial.bytes;
        for (fitting, &probe) in probe.iter().enumerate() {
            let probe = self.probe_row_sizes.get(first_row + probe as usize).copied().unwrap_or(0);
            let byte_size = probe as usize + build.next().unwrap_or(0) as usize + self.sources.row_bytes;
            if bytes + byte_size > self.sources.output_config.size.bytes && self.partial.rows + fitting > 0 {
                return (fitting, bytes);
            }
            bytes += byte_size;
        }
        (probe.len(), bytes)
    }

    fn append_probe_rows(&mut self, probe: &[u32], first_row: usize, is_dense: bool) -> Result<()> {
        let (partial, first) = (&mut self.partial, first_row + probe[0] as usize);
        if is_dense
            && (partial.rows == 0 || partial.first_dense.is_some_and(|dense| dense + partial.rows == first))
        {
            partial.first_dense.get_or_insert(first);
        } else if self.sources.shape.columns_of(self.sources.probe).next().is_some() {
            let buffer_pool = &self.sources.output_config.buffer_pool;
            if let Some(dense) = partial.first_dense.take() {
                let listed = partial.probe.extend(buffer_pool, 4 * partial.rows, 4 * self.expected_rows)?;
                bytemuck::cast_slice_mut::<_, u32>(listed)
                    .iter_mut()
                    .zip(dense as u32..)
                    .for_each(|(out, row)| *out = row);
            }
            let listed = partial.probe.extend(buffer_pool, 4 * probe.len(), 4 * self.expected_rows)?;
            bytemuck::cast_slice_mut::<_, u32>(listed)
                .iter_mut()
                .zip(probe)
                .for_each(|(out, probe)| *out = first_row as u32 + probe);
        }
        Ok(())
    }

    /// Ends the batch. It comes in several pieces if a code, offset or run end would overflow.
    pub fn flush(&mut self, out: &mut Vec<RecordBatch>) -> Result<()> {
        if self.partial.rows == 0 {
            return Ok(());
        }
        let sources = &*self.sources;
        let mut partial = std::mem::replace(&mut self.partial, PartialBatch::new(sources));
        let listed = partial.probe.len() / 4;
        let probe = UInt32Array::new(ScalarBuffer::new(partial.probe.into_brief_buffer(), 0, listed), None);
        let not_padded = sources.has_padding.then(|| NullBuffer::new(partial.not_padded.finish()));
        let marks = partial.marks.finish();
        let fields = partial.fields.builders.into_iter().zip(&sources.fields).map(|(builder, field)| {
            let table = sources.table.as_ref().expect("fields are a table's");
            builder.finish(field, table.schema.field(field.column).data_type(), not_padded.as_ref())
        });
        let fields = fields.collect::<Result<Vec<_>>>()?;
        let place =
            |&ordinal: &u32| sources.table.as_ref().map_or((0, 0), |table| table.locate(ordinal as usize));
        let picks: Vec<(usize, usize)> = partial.ordinals.iter().map(place).collect();
        split_on_overflow(0..partial.rows, out, &mut |range| {
            let (start, len) = (range.start, range.len());
            let columns = sources.columns.iter().zip(sources.shape.schema.fields()).map(|(source, field)| {
                let array = match (source, partial.first_dense) {
                    (&ColumnSource::Probe(index), Some(first)) => {
                        self.batch.column(index).slice(first + start, len)
                    }
                    (&ColumnSource::Probe(index), None) => raw::take_rows(
                        self.batch.column(index),
                        &probe.slice(start, len),
                        &sources.output_config.buffer_pool,
                    )?,
                    (&ColumnSource::Field(index), _) if len == partial.rows => fields[index].clone(),
                    (&ColumnSource::Field(index), _) => fields[index].slice(start, len),
                    (ColumnSource::BuildBatch(arrays), _) => {
                        array::interleave(arrays, &picks[range.clone()])?
                    }
                    (ColumnSource::Null, _) => array::nulls(field.data_type(), len)?,
                    (ColumnSource::Mark, _) => Arc::new(BooleanArray::new(marks.slice(start, len), None)),
                };
                Ok(in_type_of(field, array))
            });
            assemble(&sources.shape.schema, columns.collect::<Result<_>>()?, len)
        })
    }
}
