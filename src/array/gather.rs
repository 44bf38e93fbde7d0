//! Copies spans of rows into a new array, for any type.

use arrow_array::cast::AsArray;
use arrow_array::{Array, new_null_array};
use arrow_buffer::{Buffer, NullBuffer, NullBufferBuilder};
use arrow_data::transform::{Capacities, MutableArrayData};
use arrow_data::{ArrayData, ByteView, MAX_INLINE_VIEW_LEN};
use arrow_schema::{DataType, Field, UnionFields, UnionMode};

use super::TooLarge;
use super::layout::{Layout, pack};
use super::spans::{Span, Spans, for_each_row};

/// What a result may have in common with its sources.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sharing {
    Nothing,
    Dictionaries,
}

/// The rows `spans` of `sources`, which all have `data_type`.
pub(super) fn gather(
    data_type: &DataType,
    sources: &[&dyn Array],
    spans: &[Span],
    sharing: Sharing,
) -> Result<ArrayData, TooLarge> {
    let layouts = sources.iter().map(|source| Layout::of(*source)).collect();
    let rows = spans.iter().map(|span| span.len).sum();
    let job = Gather { data_type, sources, layouts, spans, rows, sharing };
    match data_type {
        DataType::Utf8View | DataType::BinaryView => Ok(job.views()),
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
                gather(field.data_type(), &columns, spans, sharing)
            });
            Ok(job.finish(Vec::new(), children.collect::<Result<_, _>>()?))
        }
        DataType::Dictionary(code_type, value_type) => job.dictionary(code_type, value_type),
        DataType::RunEndEncoded(ends, values) => job.run_end(ends.data_type(), values.data_type()),
        DataType::Union(fields, mode) => job.union(fields, *mode),
        _ => job.flat(),
    }
}

pub(super) struct Gather<'a> {
    data_type: &'a DataType,
    pub sources: &'a [&'a dyn Array],
    pub layouts: Vec<Layout<'a>>,
    pub spans: &'a [Span],
    pub rows: usize,
    pub sharing: Sharing,
}

impl Gather<'_> {
    fn flat(&self) -> Result<ArrayData, TooLarge> {
        if self.sources.is_empty() || self.data_type.is_null() {
            return Ok(new_null_array(self.data_type, self.rows).into_data());
        }
        let capacity = match self.layouts[0] {
            Layout::Bytes { offsets } => {
                let bytes =
                    self.spans.iter().map(|span| match span.source().map(|source| self.layouts[source]) {
                        Some(Layout::Bytes { offsets }) => offsets.between(span.rows()).len(),
                        _ => 0,
                    });
                let bytes = bytes.sum();
                if offsets.width() == 4 && bytes > i32::MAX as usize {
                    return Err(TooLarge);
                }
                Capacities::Binary(self.rows, Some(bytes))
            }
            _ => Capacities::Array(self.rows),
        };
        let sources: Vec<ArrayData> = self.sources.iter().map(|source| source.to_data()).collect();
        let mut copy = MutableArrayData::with_capacities(sources.iter().collect(), self.pads(), capacity);
        for span in self.spans {
            match span.source() {
                Some(source) => copy.try_extend(source, span.start, span.rows().end),
                None => copy.try_extend_nulls(span.len),
            }
            .map_err(|_| TooLarge)?;
        }
        Ok(copy.freeze())
    }

    fn views(&self) -> ArrayData {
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

    fn list(&self, item: &Field, offset_type: &DataType) -> Result<ArrayData, TooLarge> {
        let mut items = Spans::default();
        let mut offsets = Vec::with_capacity(self.rows + 1);
        offsets.push(0);
        for_each_row(self.sources, self.spans, |pick| {
            items.push(self.extent(pick));
            offsets.push(items.rows());
        });
        Ok(self.finish(vec![pack(offset_type, &offsets)?], vec![self.child(item.data_type(), &items)?]))
    }

    /// Rows that overlap go on sharing their items, so a copy never outgrows its source.
    fn list_view(&self, item: &Field, offset_type: &DataType) -> Result<ArrayData, TooLarge> {
        let mut parts = Vec::with_capacity(self.rows);
        for_each_row(self.sources, self.spans, |pick| parts.push(self.extent(pick)));
        let (items, starts) = Spans::cover(&parts);
        pack(offset_type, &[items.rows()])?;
        let sizes: Vec<usize> = parts.iter().map(|part| part.len).collect();
        let buffers = vec![pack(offset_type, &starts)?, pack(offset_type, &sizes)?];
        Ok(self.finish(buffers, vec![self.child(item.data_type(), &items)?]))
    }

    fn run_end(&self, end_type: &DataType, value_type: &DataType) -> Result<ArrayData, TooLarge> {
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
        let ends = assemble(end_type, ends.len(), None, vec![pack(end_type, &ends)?], Vec::new());
        let children = vec![ends, self.child(value_type, &values)?];
        Ok(assemble(self.data_type, self.rows, None, Vec::new(), children))
    }

    /// A NULL row is a NULL of the first child.
    fn union(&self, fields: &UnionFields, mode: UnionMode) -> Result<ArrayData, TooLarge> {
        let unions: Vec<_> = self.sources.iter().map(|source| source.as_union()).collect();
        let null_id = fields.iter().next().map_or(0, |(id, _)| id);
        let id_count = fields.iter().map(|(id, _)| id as usize + 1).max().unwrap_or(0);
        if id_count == 0 && self.rows > 0 {
            return Err(TooLarge);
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
            buffers.push(pack(&DataType::Int32, &offsets)?);
        }
        let children = fields.iter().map(|(id, field)| {
            let columns: Vec<_> = unions.iter().map(|union| union.child(id).as_ref()).collect();
            let spans = if mode == UnionMode::Dense { &dense[id as usize].0 } else { self.spans };
            gather(field.data_type(), &columns, spans, self.sharing)
        });
        Ok(assemble(self.data_type, self.rows, None, buffers, children.collect::<Result<_, _>>()?))
    }

    fn extent(&self, pick: Option<(usize, usize)>) -> Span {
        pick.map_or(Span::nulls(0), |(source, row)| Span::new(source, self.layouts[source].extent(row)))
    }

    pub fn children(&self) -> Vec<&dyn Array> {
        self.layouts.iter().filter_map(|layout| layout.child()).collect()
    }

    pub fn child(&self, data_type: &DataType, spans: &[Span]) -> Result<ArrayData, TooLarge> {
        gather(data_type, &self.children(), spans, self.sharing)
    }

    fn pads(&self) -> bool {
        self.spans.iter().any(|span| span.source().is_none())
    }

    /// The result, for a type that has a validity bitmap.
    pub fn finish(&self, buffers: Vec<Buffer>, children: Vec<ArrayData>) -> ArrayData {
        let mut nulls = NullBufferBuilder::new(self.rows);
        for span in self.spans {
            match span.source().map(|source| self.sources[source].nulls()) {
                None => nulls.append_n_nulls(span.len),
                Some(None) => nulls.append_n_non_nulls(span.len),
                Some(Some(from)) if span.len == 1 => nulls.append(from.is_valid(span.start)),
                Some(Some(from)) => nulls.append_buffer(&from.slice(span.start, span.len)),
            }
        }
        assemble(self.data_type, self.rows, nulls.finish(), buffers, children)
    }
}

fn assemble(
    data_type: &DataType,
    rows: usize,
    nulls: Option<NullBuffer>,
    buffers: Vec<Buffer>,
    children: Vec<ArrayData>,
) -> ArrayData {
    let builder = ArrayData::builder(data_type.clone()).len(rows).nulls(nulls);
    // SAFETY: every caller makes the buffers and children that its layout needs for `rows` rows, from
    // valid arrays of the same type. The tests validate each layout's results in full.
    unsafe { builder.buffers(buffers).child_data(children).build_unchecked() }
}
