//! Copies spans of rows into a new array, for any type.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::{BooleanBufferBuilder, Buffer, NullBuffer, NullBufferBuilder};
use arrow_data::{ArrayData, ByteView, MAX_INLINE_VIEW_LEN};
use arrow_schema::{DataType, Field, UnionFields, UnionMode};

use super::layout::{Layout, pack_integers};
use super::spans::{Span, Spans, for_each_row};
use super::text::{Text, is_text};
use super::text_builder::TextBuilder;
use super::views::{ViewBuffers, rebase_view};
use crate::memory::{BufferPool, PooledBuffer};
use crate::simd::{prefetch, with_const};
use crate::{Error, Result};

/// How many spans ahead their values start to load.
const PREFETCH_SPANS: usize = 16;

/// What a result may have in common with its sources.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sharing {
    Nothing,
    /// The values of dictionaries, and the data that views point at.
    Values,
}

/// The rows `spans` of `sources`, which all have `data_type`.
pub(super) fn gather(
    data_type: &DataType,
    sources: &[&dyn Array],
    spans: &[Span],
    sharing: Sharing,
    pool: &Arc<BufferPool>,
) -> Result<ArrayData> {
    let layouts = sources.iter().map(|source| Layout::of(*source)).collect();
    let rows = spans.iter().map(|span| span.len).sum();
    let job = Gather { data_type, sources, layouts, spans, rows, sharing, pool };
    match data_type {
        DataType::Utf8View | DataType::BinaryView => job.views(),
        DataType::Null => Ok(assemble(data_type, rows, None, Vec::new(), Vec::new())),
        DataType::Boolean => Ok(job.bits()),
        DataType::FixedSizeBinary(width) => job.fixed(*width as usize),
        text if is_text(text) => job.text(),
        DataType::List(item) | DataType::Map(item, _) => job.list(item, &DataType::Int32),
        DataType::LargeList(item) => job.list(item, &DataType::Int64),
        DataType::ListView(item) => job.list_view(item, &DataType::Int32),
        DataType::LargeListView(item) => job.list_view(item, &DataType::Int64),
        DataType::FixedSizeList(item, size) => {
            let items: Spans = spans.iter().map(|span| span.times(*size as usize)).collect();
            Ok(job.finish(Vec::new(), vec![job.child(item.data_type(), &items)?]))
        }
        DataType::Struct(fields) => {
            let children = fields.iter().enumerate().map(|(index, field)| {
                let columns: Vec<_> =
                    sources.iter().map(|source| source.as_struct().column(index).as_ref()).collect();
                gather(field.data_type(), &columns, spans, sharing, pool)
            });
            Ok(job.finish(Vec::new(), children.collect::<Result<_, _>>()?))
        }
        DataType::Dictionary(code_type, value_type) => job.dictionary(code_type, value_type),
        DataType::RunEndEncoded(ends, values) => job.run_end(ends.data_type(), values.data_type()),
        DataType::Union(fields, mode) => job.union(fields, *mode),
        primitive => job.fixed(primitive.primitive_width().expect("every other type is primitive")),
    }
}

pub(super) struct Gather<'a> {
    data_type: &'a DataType,
    pub sources: &'a [&'a dyn Array],
    pub layouts: Vec<Layout<'a>>,
    pub spans: &'a [Span],
    pub rows: usize,
    pub sharing: Sharing,
    pub pool: &'a Arc<BufferPool>,
}

impl Gather<'_> {
    fn bits(&self) -> ArrayData {
        let mut bits = BooleanBufferBuilder::new(self.rows);
        for span in self.spans {
            match span.source().map(|source| self.layouts[source]) {
                Some(Layout::Bits(from)) if span.len == 1 => bits.append(from.value(span.start)),
                Some(Layout::Bits(from)) => bits.append_buffer(&from.slice(span.start, span.len)),
                _ => bits.append_n(span.len, false),
            }
        }
        self.finish(vec![bits.finish().into_inner()], Vec::new())
    }

    fn fixed(&self, width: usize) -> Result<ArrayData> {
        Ok(self.finish(vec![self.copy_slots(width)?.into_buffer()], Vec::new()))
    }

    /// The fixed-width values or the views of the rows. Those of NULL spans are zeros.
    fn copy_slots(&self, width: usize) -> Result<PooledBuffer> {
        let sources = self.layouts.iter().map(|layout| match *layout {
            Layout::Fixed { bytes, .. } => bytes,
            Layout::Views { views, .. } => bytemuck::cast_slice(views),
            _ => unreachable!("all sources have the result's type"),
        });
        let (sources, mut out) = (sources.collect::<Vec<&[u8]>>(), self.pool.filled(self.rows * width)?);
        match width {
            1 | 2 | 4 | 8 | 16 => with_const!(WIDTH = width; 1 | 2 | 4 | 8 | 16 => {
                copy_spans(&sources, self.spans, WIDTH, out.bytes_mut());
            }),
            _ => copy_spans(&sources, self.spans, width, out.bytes_mut()),
        }
        Ok(out)
    }

    fn text(&self) -> Result<ArrayData> {
        /// From this mean length on, spans are copied whole and not a value at a time.
        const LONG_SPAN_ROWS: usize = 8;
        let nulls = self.nulls();
        if nulls.is_none() && self.rows >= LONG_SPAN_ROWS * self.spans.len() {
            return self.text_by_spans();
        }
        let sources: Vec<Text> = self.sources.iter().filter_map(|source| Text::of(*source)).collect();
        let mut values = Vec::with_capacity(self.rows);
        for span in self.spans {
            let text = span.source().map(|source| &sources[source]);
            values.extend(span.rows().map(|row| text.map_or((&[][..], 0), |text| text.value(row))));
        }
        let prefetching = values.iter().enumerate().map(|(at, &value)| {
            values.get(at + PREFETCH_SPANS).into_iter().for_each(|(bytes, _)| prefetch(bytes.as_ptr()));
            value
        });
        // SAFETY: each value is a whole one of a source, or empty.
        unsafe { gather_texts(self.data_type, prefetching, self.rows, nulls, self.pool) }
            .map(|it| it.to_data())
    }

    /// For rows that are all valid.
    fn text_by_spans(&self) -> Result<ArrayData> {
        let parts = self.spans.iter().map(|span| match span.source().map(|source| self.layouts[source]) {
            Some(Layout::Bytes { offsets, data }) => (span, offsets, &data[offsets.between(span.rows())]),
            _ => unreachable!("all sources have the result's type, and no span is NULL"),
        });
        let mut builder = TextBuilder::new(self.data_type, self.rows);
        builder.expected_bytes = parts.clone().map(|(.., bytes)| bytes.len()).sum();
        builder.check_room(builder.expected_bytes)?;
        for (span, offsets, bytes) in parts {
            let start = offsets.get(span.start);
            builder.append_adjacent(self.pool, span.rows().map(|row| offsets.get(row + 1) - start), bytes)?;
        }
        // SAFETY: each part is whole values of a source, with their own offsets.
        unsafe { builder.finish(self.data_type, None) }.map(|array| array.to_data())
    }

    fn views(&self) -> Result<ArrayData> {
        if self.sharing == Sharing::Nothing {
            return Ok(self.copied_views());
        }
        let (mut views, mut buffers) = (self.copy_slots(size_of::<u128>())?, ViewBuffers::default());
        let firsts = self.layouts.iter().map(|layout| match layout {
            Layout::Views { buffers: own, .. } => buffers.add(own),
            _ => unreachable!("all sources have the result's type"),
        });
        let firsts: Vec<u32> = firsts.collect();
        if firsts.iter().any(|&first| first > 0) {
            let mut rest = views.values_mut::<u128>();
            for span in self.spans {
                let first = span.source().map_or(0, |source| firsts[source]);
                let own = rest.split_off_mut(..span.len).expect("there is a view for each row");
                own.iter_mut().for_each(|view| *view = rebase_view(*view, first));
            }
        }
        let buffers = [views.into_buffer()].into_iter().chain(buffers.finish().iter().cloned()).collect();
        Ok(self.finish(buffers, Vec::new()))
    }

    fn copied_views(&self) -> ArrayData {
        let mut views = Vec::with_capacity(self.rows);
        let mut long = Vec::new();
        for_each_row(self.sources, self.spans, |pick| {
            let Some((Layout::Views { views: from, buffers }, row)) =
                pick.map(|(s, row)| (self.layouts[s], row))
            else {
                return views.push(0);
            };
            let view = ByteView::from(from[row]);
            if view.length > MAX_INLINE_VIEW_LEN {
                let data = &buffers[view.buffer_index as usize][view.offset as usize..];
                long.push((views.len(), &data[..view.length as usize]));
            }
            views.push(from[row]);
        });
        let mut bytes_left: usize = long.iter().map(|(_, value)| value.len()).sum();
        let mut blocks: Vec<Vec<u8>> = Vec::new();
        for (row, value) in long {
            if blocks.last().is_none_or(|block| block.len() + value.len() > i32::MAX as usize) {
                blocks.push(Vec::with_capacity(bytes_left.min(i32::MAX as usize)));
            }
            let last = blocks.len() - 1;
            let moved = ByteView::from(views[row]).with_buffer_index(last as u32);
            views[row] = moved.with_offset(blocks[last].len() as u32).as_u128();
            blocks[last].extend_from_slice(value);
            bytes_left -= value.len();
        }
        let buffers = [Buffer::from_vec(views)].into_iter().chain(blocks.into_iter().map(Buffer::from_vec));
        self.finish(buffers.collect(), Vec::new())
    }

    fn list(&self, item: &Field, offset_type: &DataType) -> Result<ArrayData> {
        let width = if *offset_type == DataType::Int32 { 4 } else { 8 };
        let (mut items, mut offsets) = (Spans::default(), self.pool.filled(width * (self.rows + 1))?);
        with_const!(WIDTH = width; 4 | 8 => {
            let mut ends = offsets.bytes_mut().as_chunks_mut::<WIDTH>().0.iter_mut();
            let mut push_end = |end: usize| {
                ends.next().expect("one for each row").copy_from_slice(&end.to_le_bytes()[..WIDTH]);
            };
            push_end(0);
            for_each_row(self.sources, self.spans, |pick| {
                items.push(self.extent(pick));
                push_end(items.rows());
            });
        });
        // It refuses a last offset that does not fit.
        pack_integers(offset_type, &[items.rows()])?;
        Ok(self.finish(vec![offsets.into_buffer()], vec![self.child(item.data_type(), &items)?]))
    }

    /// Rows that overlap go on sharing their items, so a copy never outgrows its source.
    fn list_view(&self, item: &Field, offset_type: &DataType) -> Result<ArrayData> {
        let mut parts = Vec::with_capacity(self.rows);
        for_each_row(self.sources, self.spans, |pick| parts.push(self.extent(pick)));
        let (items, starts) = Spans::cover(&parts);
        pack_integers(offset_type, &[items.rows()])?;
        let sizes: Vec<usize> = parts.iter().map(|part| part.len).collect();
        let buffers = vec![pack_integers(offset_type, &starts)?, pack_integers(offset_type, &sizes)?];
        Ok(self.finish(buffers, vec![self.child(item.data_type(), &items)?]))
    }

    fn run_end(&self, end_type: &DataType, value_type: &DataType) -> Result<ArrayData> {
        let (mut values, mut ends) = (Spans::default(), Vec::new());
        let (mut previous, mut end) = (None, 0);
        let mut add_run = |value: Span, len: usize| {
            if previous.replace(value) == Some(value) {
                ends.pop();
            } else {
                values.push(value);
            }
            end += len;
            ends.push(end);
        };
        for span in self.spans {
            match span.source().map(|source| (source, self.layouts[source])) {
                Some((source, Layout::RunEnd { runs, .. })) => {
                    runs.within(span.rows()).for_each(|(run, len)| add_run(Span::row(source, run), len));
                }
                _ => add_run(Span::nulls(1), span.len),
            }
        }
        let ends = assemble(end_type, ends.len(), None, vec![pack_integers(end_type, &ends)?], Vec::new());
        let children = vec![ends, self.child(value_type, &values)?];
        Ok(assemble(self.data_type, self.rows, None, Vec::new(), children))
    }

    /// A NULL row is a NULL of the first child.
    fn union(&self, fields: &UnionFields, mode: UnionMode) -> Result<ArrayData> {
        let unions: Vec<_> = self.sources.iter().map(|source| source.as_union()).collect();
        let null_id = fields.iter().next().map_or(0, |(id, _)| id);
        let id_count = fields.iter().map(|(id, _)| id as usize + 1).max().unwrap_or(0);
        if id_count == 0 && self.rows > 0 {
            return Err(Error::batch_too_large());
        }
        let mut dense: Vec<(Spans, Option<Span>)> = (0..id_count).map(|_| Default::default()).collect();
        let (mut ids, mut offsets) = (Vec::with_capacity(self.rows), Vec::new());
        for_each_row(self.sources, self.spans, |pick| {
            let (id, value) = pick.map_or((null_id, Span::nulls(1)), |(source, row)| {
                (unions[source].type_id(row), Span::row(source, unions[source].value_offset(row)))
            });
            ids.push(id);
            if mode == UnionMode::Dense {
                // A child's offsets must not go down, so only neighbours can share a value.
                let (values, previous) = &mut dense[id as usize];
                if previous.replace(value) != Some(value) {
                    values.push(value);
                }
                offsets.push(values.rows() - 1);
            }
        });
        let mut buffers = vec![Buffer::from_vec(ids)];
        if mode == UnionMode::Dense {
            buffers.push(pack_integers(&DataType::Int32, &offsets)?);
        }
        let children = fields.iter().map(|(id, field)| {
            let columns: Vec<_> = unions.iter().map(|union| union.child(id).as_ref()).collect();
            let spans = if mode == UnionMode::Dense { &dense[id as usize].0 } else { self.spans };
            gather(field.data_type(), &columns, spans, self.sharing, self.pool)
        });
        Ok(assemble(self.data_type, self.rows, None, buffers, children.collect::<Result<_, _>>()?))
    }

    fn extent(&self, pick: Option<(usize, usize)>) -> Span {
        pick.map_or(Span::nulls(0), |(source, row)| Span::new(source, self.layouts[source].extent(row)))
    }

    pub fn children(&self) -> Vec<&dyn Array> {
        self.layouts.iter().filter_map(|layout| layout.child()).collect()
    }

    pub fn child(&self, data_type: &DataType, spans: &[Span]) -> Result<ArrayData> {
        gather(data_type, &self.children(), spans, self.sharing, self.pool)
    }

    fn nulls(&self) -> Option<NullBuffer> {
        let has_nulls = self.sources.iter().any(|source| source.null_count() > 0);
        if !has_nulls && self.spans.iter().all(|span| span.source().is_some()) {
            return None;
        }
        let mut nulls = NullBufferBuilder::new(self.rows);
        for span in self.spans {
            match span.source().map(|source| self.sources[source].nulls()) {
                None => nulls.append_n_nulls(span.len),
                Some(None) => nulls.append_n_non_nulls(span.len),
                Some(Some(from)) if span.len == 1 => nulls.append(from.is_valid(span.start)),
                Some(Some(from)) => nulls.append_buffer(&from.slice(span.start, span.len)),
            }
        }
        nulls.finish()
    }

    /// The result, for a type that has a validity bitmap.
    pub fn finish(&self, buffers: Vec<Buffer>, children: Vec<ArrayData>) -> ArrayData {
        assemble(self.data_type, self.rows, self.nulls(), buffers, children)
    }
}

#[inline(always)]
fn copy_spans(sources: &[&[u8]], spans: &[Span], width: usize, mut out: &mut [u8]) {
    let values = |span: &Span| span.source().map(|source| &sources[source][span.start * width..]);
    for (at, span) in spans.iter().enumerate() {
        if let Some(later) = spans.get(at + PREFETCH_SPANS)
            && let Some(values) = values(later)
        {
            (0..(later.len * width).min(256))
                .step_by(64)
                .for_each(|line| prefetch(values.as_ptr().wrapping_add(line)));
        }
        let out = out.split_off_mut(..span.len * width).expect("there is room for every row");
        match values(span) {
            // With a constant width, this copy is one instruction.
            Some(values) if span.len == 1 => out[..width].copy_from_slice(&values[..width]),
            Some(values) => out.copy_from_slice(&values[..out.len()]),
            None => out.fill(0),
        }
    }
}

/// An array of `rows` values, each some bytes and how many of them it has.
///
/// # Safety
/// There must be `rows` values, each empty or a whole value of `data_type`.
pub(super) unsafe fn gather_texts<'a>(
    data_type: &DataType,
    values: impl Iterator<Item = (&'a [u8], usize)> + Clone,
    rows: usize,
    nulls: Option<NullBuffer>,
    pool: &Arc<BufferPool>,
) -> Result<ArrayRef> {
    let bytes = values.clone().map(|(_, len)| len).sum();
    let mut builder = TextBuilder::new(data_type, rows);
    builder.append::<64>(pool, values, rows, bytes)?;
    // SAFETY: the caller vouches for the values.
    unsafe { builder.finish(data_type, nulls) }
}

fn assemble(
    data_type: &DataType,
    rows: usize,
    nulls: Option<NullBuffer>,
    buffers: Vec<Buffer>,
    children: Vec<ArrayData>,
) -> ArrayData {
    let builder = ArrayData::builder(data_type.clone()).len(rows).nulls(nulls);
    // SAFETY: this function is private to the file. Each method of `Gather` passes the buffers and children that
    // its type needs for `rows` rows, copied from valid arrays of that type.
    unsafe { builder.buffers(buffers).child_data(children).build_unchecked() }
}
