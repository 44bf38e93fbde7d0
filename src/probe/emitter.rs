//! Collects pairs into batches of bounded size.
//!
//! Far values are copied as their pairs arrive, while their rows are in cache. Near columns are
//! gathered once for the whole batch, or passed on uncopied if their rows came once each and in order.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, BooleanArray, RecordBatch, UInt32Array};
use arrow_buffer::{BooleanBufferBuilder, NullBuffer, ScalarBuffer};

use super::fields::{FieldsBuilder, append_flags};
use super::pairs::Pairs;
use crate::array::batches::{Size, assemble, in_pieces};
use crate::array::raw::{self, Picked, fixed_width, read};
use crate::hashtable::{Field, HashTable, LIGHT_ROW_BYTES, Lookup};
use crate::memory::{Growing, Recycler};
use crate::plan::{Shape, Slot};
use crate::simd::{Level, STAGE, vectorized};
use crate::{Result, Side, array};

/// How batches are made.
#[derive(Clone)]
pub(crate) struct Delivery {
    pub size: Size,
    pub recycler: Arc<Recycler>,
    pub level: Level,
}

impl Delivery {
    pub(super) fn with_rows(&self, rows: usize) -> Self {
        Self { size: Size { rows, ..self.size }, ..self.clone() }
    }
}

enum Source {
    Near(usize),
    /// The field with this index in `Sources::fields`.
    Field(usize),
    /// A column of the table's batches, and then one NULL if there is padding.
    Kept(Vec<ArrayRef>),
    Null,
    Mark,
}

/// Where each column of a shape comes from.
pub(crate) struct Sources {
    shape: Arc<Shape>,
    near: Side,
    table: Option<Arc<HashTable>>,
    columns: Vec<Source>,
    fields: Vec<Field>,
    has_padding: bool,
    /// What each row weighs at most, apart from its near values and a far row's own weight.
    row_bytes: usize,
    delivery: Delivery,
}

impl Sources {
    /// Without a `table`, the far columns are all NULL.
    pub fn new(
        shape: &Arc<Shape>,
        near: Side,
        table: Option<&Arc<HashTable>>,
        has_padding: bool,
        delivery: Delivery,
    ) -> Result<Arc<Self>> {
        let table = table.filter(|_| shape.columns_of(near.other()).next().is_some());
        let (mut columns, mut fields) = (Vec::new(), Vec::new());
        let mut row_bytes =
            table.filter(|table| table.layout.weight.is_none()).map_or(0, |table| table.layout.heaviest);
        for (&slot, field) in shape.slots.iter().zip(shape.schema.fields()) {
            let mut null =
                || array::nulls(field.data_type(), 1).inspect(|null| row_bytes += array::weight(null));
            columns.push(match (slot, table) {
                (Slot::Mark, _) => Source::Mark,
                (Slot::Column(side, index), _) if side == near => Source::Near(index),
                (Slot::Column(..), None) => null().map(|_| Source::Null)?,
                (Slot::Column(_, index), Some(table)) => {
                    match table.layout.fields.iter().find(|field| field.column == index) {
                        Some(field) => {
                            fields.push(field.clone());
                            Source::Field(fields.len() - 1)
                        }
                        None => {
                            let arrays = table
                                .kept
                                .iter()
                                .map(|kept| in_type_of(field, kept.batch.column(index).clone()));
                            Source::Kept(arrays.chain(has_padding.then(null).transpose()?).collect())
                        }
                    }
                }
            });
        }
        Ok(Arc::new(Self {
            shape: shape.clone(),
            near,
            table: table.cloned(),
            columns,
            fields,
            has_padding,
            row_bytes,
            delivery,
        }))
    }
}

/// A padded side's columns have types that can hold its NULLs.
fn in_type_of(field: &arrow_schema::Field, array: ArrayRef) -> ArrayRef {
    if array.data_type() == field.data_type() { array } else { array::make_paddable(&array) }
}

/// Some pairs of a stage, for the emitter to take as many of as fit.
#[derive(Clone)]
pub(super) struct Offer<'a> {
    pub pairs: &'a Pairs,
    pub range: Range<usize>,
    /// The place of the stage in the near batch.
    pub first_row: usize,
    pub lookup: &'a Lookup,
    pub matched: &'a [u8],
}

pub(super) struct Emitter {
    sources: Arc<Sources>,
    batch: RecordBatch,
    most_rows: usize,
    /// How many rows buffers should first make room for.
    expected_rows: usize,
    /// Only if some near rows are heavy and may repeat.
    near_weights: Vec<u64>,
    draft: Draft,
}

/// The batch in the making.
struct Draft {
    rows: usize,
    bytes: usize,
    /// The first near row, for as long as they follow each other; after that they are listed.
    first_dense: Option<usize>,
    near: Growing,
    fields: FieldsBuilder,
    ordinals: Vec<u32>,
    not_padded: BooleanBufferBuilder,
    marks: BooleanBufferBuilder,
}

impl Draft {
    fn new(sources: &Sources) -> Self {
        let fields = FieldsBuilder::new(&sources.fields);
        let (not_padded, marks) = (BooleanBufferBuilder::new(0), BooleanBufferBuilder::new(0));
        Self {
            rows: 0,
            bytes: 0,
            first_dense: None,
            near: Growing::default(),
            fields,
            ordinals: Vec::new(),
            not_padded,
            marks,
        }
    }
}

impl Emitter {
    /// Unless near rows can repeat, they weigh no more than `batch`, which is small enough.
    pub fn new(sources: Arc<Sources>, batch: RecordBatch, repeats: bool) -> Self {
        let (mut row_bytes, mut near_weights) = (sources.row_bytes, Vec::new());
        for array in
            sources.shape.columns_of(sources.near).filter(|_| repeats).map(|index| batch.column(index))
        {
            row_bytes += fixed_width(array.data_type()).unwrap_or_else(|| {
                near_weights.resize(array.len(), 0);
                array::add_row_weights(array, &mut near_weights);
                0
            });
        }
        let heaviest = near_weights.iter().copied().max().unwrap_or(0) as usize;
        if heaviest <= LIGHT_ROW_BYTES {
            (row_bytes, near_weights) = (row_bytes + heaviest, Vec::new());
        }
        // The list of near rows takes room too.
        let size = sources.delivery.size;
        let most_rows = (size.bytes / (row_bytes + 4)).clamp(1, size.rows);
        let fan_out = sources.table.as_ref().filter(|_| repeats).map_or(1, |table| table.census.longest_run);
        let expected_rows = most_rows.min(batch.num_rows().saturating_mul(fan_out));
        Self { draft: Draft::new(&sources), sources, batch, most_rows, expected_rows, near_weights }
    }

    pub fn level(&self) -> Level {
        self.sources.delivery.level
    }

    pub fn near(&self) -> Side {
        self.sources.near
    }

    /// Returns how many pairs it took. If that is not all, the batch is full.
    pub fn append(&mut self, offer: Offer) -> Result<usize> {
        let sources = self.sources.clone();
        let (pairs, start) = (offer.pairs, offer.range.start);
        let mut taken = offer.range.len().min(self.most_rows - self.draft.rows);
        let table = sources.table.as_deref();
        let mut far = table.map(|table| match (table.rows(&offer.lookup.words), pairs.first_dense_far) {
            (rows, Some(first)) => rows.pick_range(first + start..first + start + taken),
            (rows, None) => vectorized!(self.level(), _ => rows.pick(&pairs.far[start..start + taken])),
        });
        let weight = table.and_then(|table| table.layout.weight);
        if weight.is_some() || !self.near_weights.is_empty() {
            let (fitting, bytes) =
                self.weigh(&pairs.near[start..start + taken], offer.first_row, far.zip(weight));
            (taken, far) = (fitting, far.map(|far| far.part(0..fitting)));
            self.draft.bytes = bytes;
        }
        if taken == 0 {
            return Ok(0);
        }
        let near = &pairs.near[start..start + taken];
        self.append_near(near, offer.first_row, pairs.is_dense)?;
        let (draft, delivery) = (&mut self.draft, &sources.delivery);
        if sources.columns.iter().any(|source| matches!(source, Source::Mark)) {
            append_flags(delivery.level, &mut draft.marks, near, |near| offer.matched[near as usize % STAGE]);
        }
        if let Some((table, far)) = table.zip(far) {
            draft.fields.append(
                &sources.fields,
                &table.layout,
                far,
                pairs.far_prefetch,
                delivery,
                self.expected_rows,
            )?;
            let (numbers, padding) = (&pairs.far[start..start + taken], table.padding_row());
            if sources.has_padding {
                append_flags(delivery.level, &mut draft.not_padded, numbers, |row| u8::from(row != padding));
            }
            if sources.columns.iter().any(|source| matches!(source, Source::Kept(_))) {
                let offset = table.layout.ordinal.expect("rows that lack a column have ordinals");
                let ordinal = |(row, &number): (&[u8], &u32)| {
                    if number == padding { u32::MAX } else { read(row, offset) }
                };
                draft.ordinals.extend(far.iter().zip(numbers).map(ordinal));
            }
        }
        draft.rows += taken;
        Ok(taken)
    }

    /// How many of the pairs fit by their own weights, and what the draft then weighs.
    #[cold]
    fn weigh(&self, near: &[u32], first_row: usize, far: Option<(Picked, usize)>) -> (usize, usize) {
        let mut far =
            far.into_iter().flat_map(|(rows, offset)| rows.iter().map(move |row| read::<u32>(row, offset)));
        let mut bytes = self.draft.bytes;
        for (fitting, &near) in near.iter().enumerate() {
            let near = self.near_weights.get(first_row + near as usize).copied().unwrap_or(0);
            let weight = near as usize + far.next().unwrap_or(0) as usize + self.sources.row_bytes;
            if bytes + weight > self.sources.delivery.size.bytes && self.draft.rows + fitting > 0 {
                return (fitting, bytes);
            }
            bytes += weight;
        }
        (near.len(), bytes)
    }

    fn append_near(&mut self, near: &[u32], first_row: usize, is_dense: bool) -> Result<()> {
        let (draft, first) = (&mut self.draft, first_row + near[0] as usize);
        if is_dense && (draft.rows == 0 || draft.first_dense.is_some_and(|dense| dense + draft.rows == first))
        {
            draft.first_dense.get_or_insert(first);
        } else if self.sources.shape.columns_of(self.sources.near).next().is_some() {
            let recycler = &self.sources.delivery.recycler;
            if let Some(dense) = draft.first_dense.take() {
                let listed = draft.near.extend(recycler, 4 * draft.rows, 4 * self.expected_rows)?;
                bytemuck::cast_slice_mut::<_, u32>(listed)
                    .iter_mut()
                    .zip(dense as u32..)
                    .for_each(|(out, row)| *out = row);
            }
            let listed = draft.near.extend(recycler, 4 * near.len(), 4 * self.expected_rows)?;
            bytemuck::cast_slice_mut::<_, u32>(listed)
                .iter_mut()
                .zip(near)
                .for_each(|(out, near)| *out = first_row as u32 + near);
        }
        Ok(())
    }

    /// Ends the batch. It comes in several pieces if a code, offset or run end would overflow.
    pub fn flush(&mut self, out: &mut Vec<RecordBatch>) -> Result<()> {
        if self.draft.rows == 0 {
            return Ok(());
        }
        let sources = &*self.sources;
        let mut draft = std::mem::replace(&mut self.draft, Draft::new(sources));
        let listed = draft.near.len() / 4;
        let near = UInt32Array::new(ScalarBuffer::new(draft.near.into_brief_buffer(), 0, listed), None);
        let not_padded = sources.has_padding.then(|| NullBuffer::new(draft.not_padded.finish()));
        let marks = draft.marks.finish();
        let fields = draft.fields.builders.into_iter().zip(&sources.fields).map(|(builder, field)| {
            let table = sources.table.as_ref().expect("fields are a table's");
            builder.finish(field, table.schema.field(field.column).data_type(), not_padded.as_ref())
        });
        let fields = fields.collect::<Result<Vec<_>>>()?;
        let place =
            |&ordinal: &u32| sources.table.as_ref().map_or((0, 0), |table| table.locate(ordinal as usize));
        let picks: Vec<(usize, usize)> = draft.ordinals.iter().map(place).collect();
        in_pieces(0..draft.rows, out, &mut |range| {
            let (start, len) = (range.start, range.len());
            let columns = sources.columns.iter().zip(sources.shape.schema.fields()).map(|(source, field)| {
                let array = match (source, draft.first_dense) {
                    (&Source::Near(index), Some(first)) => self.batch.column(index).slice(first + start, len),
                    (&Source::Near(index), None) => raw::take_rows(
                        self.batch.column(index),
                        &near.slice(start, len),
                        &sources.delivery.recycler,
                    )?,
                    (&Source::Field(index), _) if len == draft.rows => fields[index].clone(),
                    (&Source::Field(index), _) => fields[index].slice(start, len),
                    (Source::Kept(arrays), _) => array::interleave(arrays, &picks[range.clone()])?,
                    (Source::Null, _) => array::nulls(field.data_type(), len)?,
                    (Source::Mark, _) => Arc::new(BooleanArray::new(marks.slice(start, len), None)),
                };
                Ok(in_type_of(field, array))
            });
            assemble(&sources.shape.schema, columns.collect::<Result<_>>()?, len)
        })
    }
}
