//! Imports a host's arrays without a copy, and checks them against their schema.

use std::borrow::Borrow;
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, make_array};
use arrow_buffer::alloc::Allocation;
use arrow_buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer};
use arrow_data::{ArrayData, ByteView, MAX_INLINE_VIEW_LEN};
use arrow_schema::{DataType, SchemaRef, UnionFields, UnionMode};

use super::schema::pointee;
use super::{ArrowArray, prefixed};
use crate::memory::oom::{self, Headroom};
use crate::types::child_types;
use crate::{Error, ErrorKind, Result, array};

/// How far an imported array is checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Checks {
    /// What takes no pass over the rows: counts of buffers and children, lengths, first and last offsets.
    #[default]
    Structure,
    /// Also that each text or binary view lies in its buffer. Many engines keep pointers in their views.
    Views,
    /// Also every offset, dictionary code and union tag, and that text is UTF-8.
    Contents,
}

/// Takes a struct array as a batch. It is released when its last column is dropped, or on an error.
pub(crate) fn import_batch(
    array: impl Borrow<ArrowArray> + Send + Sync + 'static,
    schema: &SchemaRef,
    checks: Checks,
) -> Result<RecordBatch> {
    let owner = Arc::new(AssertUnwindSafe(array));
    Importer { owner: owner.clone(), checks }.batch(owner.0.borrow(), schema, Ok)
}

/// A struct array that the host keeps, as a batch.
///
/// # Safety
/// No buffer of the batch is used once the host's call has returned.
pub(crate) unsafe fn borrow_batch(
    array: &ArrowArray,
    schema: &SchemaRef,
    checks: Checks,
) -> Result<RecordBatch> {
    Importer { owner: Arc::new(()), checks }.batch(array, schema, Ok)
}

/// Copies a struct array that the host keeps.
pub(crate) fn copy_batch(array: &ArrowArray, schema: &SchemaRef, checks: Checks) -> Result<RecordBatch> {
    let importer = Importer { owner: Arc::new(()), checks };
    let batch = importer.batch(array, schema, |borrowed| {
        let _headroom = Headroom::for_copy(array::byte_size(&borrowed))?;
        let copy = array::compact(&borrowed)?;
        oom::check().map(|()| copy)
    })?;
    // Each buffer that points into the host's memory holds the owner.
    assert_eq!(Arc::strong_count(&importer.owner), 1, "a copy shares a borrowed buffer");
    Ok(batch)
}

struct Importer {
    owner: Arc<dyn Allocation>,
    checks: Checks,
}

impl Importer {
    fn batch(
        &self,
        array: &ArrowArray,
        schema: &SchemaRef,
        keep: fn(ArrayRef) -> Result<ArrayRef>,
    ) -> Result<RecordBatch> {
        let columns = || {
            if array.is_released() {
                return Err(malformed("it was already released"));
            }
            let rows = window(array, None)?;
            expect_count("buffers", array.n_buffers, 1)?;
            expect_count("columns", array.n_children, schema.fields().len())?;
            if self.validity(array, &rows)?.is_some() {
                return Err(malformed("a row of a batch cannot be NULL as a whole"));
            }
            let columns = schema.fields().iter().enumerate().map(|(index, field)| {
                let data = self.column(array, index, field.data_type(), &rows);
                let column = data.map(make_array).and_then(keep);
                column.map_err(|cause| prefixed(format_args!("column {:?}", field.name()), &cause))
            });
            let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
            RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_>>()?, &options)
                .map_err(|cause| malformed(cause.to_string()))
        };
        columns().map_err(|cause| match cause.kind() {
            ErrorKind::Input => prefixed("bad Arrow array", &cause),
            _ => cause,
        })
    }

    fn column(
        &self,
        batch: &ArrowArray,
        index: usize,
        data_type: &DataType,
        rows: &Range<usize>,
    ) -> Result<ArrayData> {
        let data = self.array(child(batch, index)?, data_type, Some(rows.clone()))?;
        if self.checks == Checks::Contents {
            data.validate_full().map_err(|cause| malformed(cause.to_string()))?;
        }
        Ok(data)
    }

    /// The rows `wanted` of `array`, or all. Its offset is applied here, since arrow-rs would apply that of a
    /// nested struct twice.
    fn array(
        &self,
        array: &ArrowArray,
        data_type: &DataType,
        wanted: Option<Range<usize>>,
    ) -> Result<ArrayData> {
        use DataType::*;
        let rows = window(array, wanted)?;
        let types = child_types(data_type);
        let encoded = matches!(data_type, Dictionary(..));
        if encoded == array.dictionary.is_null() {
            return Err(malformed(format!(
                "it {} a dictionary, but its type is {data_type}",
                if encoded { "lacks" } else { "has" }
            )));
        }
        expect_count("children", array.n_children, if encoded { 0 } else { types.len() })?;
        expect_count("buffers", array.n_buffers, buffer_count(data_type, array.n_buffers))?;
        let children = |wanted: Option<Range<usize>>| -> Result<Vec<ArrayData>> {
            let all = types.iter().enumerate();
            all.map(|(index, of)| self.array(child(array, index)?, of, wanted.clone())).collect()
        };
        let slots = |index, width| self.slots(array, index, width, &rows);
        let offset_width = if matches!(data_type, LargeUtf8 | LargeBinary | LargeList(_) | LargeListView(_)) {
            8
        } else {
            4
        };

        let mut offset = 0;
        let (buffers, children) = match data_type {
            Null => (vec![], vec![]),
            Boolean => {
                offset = rows.start % 8;
                (vec![self.bits(array, 1, &rows)?], vec![])
            }
            FixedSizeBinary(width) => {
                (vec![self.bytes(array, 1, scaled(&rows, *width as usize)?, 1)?], vec![])
            }
            Utf8 | LargeUtf8 | Binary | LargeBinary => {
                let (offsets, end) = self.offsets(array, offset_width, &rows)?;
                (vec![offsets, self.bytes(array, 2, 0..end, 1)?], vec![])
            }
            Utf8View | BinaryView => (self.views(array, &rows)?, vec![]),
            List(_) | LargeList(_) | Map(..) => {
                let (offsets, end) = self.offsets(array, offset_width, &rows)?;
                (vec![offsets], children(Some(0..end))?)
            }
            ListView(_) | LargeListView(_) => {
                (vec![slots(1, offset_width)?, slots(2, offset_width)?], children(None)?)
            }
            FixedSizeList(_, size) => (vec![], children(Some(scaled(&rows, *size as usize)?))?),
            Struct(_) => (vec![], children(Some(rows.clone()))?),
            Union(_, UnionMode::Sparse) => (vec![slots(0, 1)?], children(Some(rows.clone()))?),
            Union(_, UnionMode::Dense) => (vec![slots(0, 1)?, slots(1, 4)?], children(None)?),
            RunEndEncoded(..) => {
                offset = rows.start;
                (vec![], check_runs(children(None)?, &rows)?)
            }
            Dictionary(codes, values) => {
                let values = array.dictionary().map(|dictionary| self.array(dictionary, values, None));
                (vec![slots(1, width(codes))?], values.into_iter().collect::<Result<_>>()?)
            }
            primitive => (vec![slots(1, width(primitive))?], vec![]),
        };
        let nulls = match data_type {
            Union(fields, _) if self.checks == Checks::Contents => {
                check_tags(fields, &buffers, &children).map(|()| None)?
            }
            Null | Union(..) | RunEndEncoded(..) => None,
            _ => self.validity(array, &rows)?,
        };
        let builder = ArrayData::builder(data_type.clone()).len(rows.len()).offset(offset).nulls(nulls);
        // SAFETY: the buffers and children have the sizes and alignment that the type needs. For their
        // contents the host answers, unless it asks for `Checks::Contents`, which `column` then runs.
        Ok(unsafe { builder.buffers(buffers).child_data(children).build_unchecked() })
    }

    fn validity(&self, array: &ArrowArray, rows: &Range<usize>) -> Result<Option<NullBuffer>> {
        if array.null_count == 0 || rows.is_empty() || (array.null_count < 0 && pointer(array, 0).is_none()) {
            return Ok(None);
        }
        let nulls =
            NullBuffer::new(BooleanBuffer::new(self.bits(array, 0, rows)?, rows.start % 8, rows.len()));
        Ok((nulls.null_count() > 0).then_some(nulls))
    }

    /// The offsets of `rows`, and the last one.
    fn offsets(&self, array: &ArrowArray, width: usize, rows: &Range<usize>) -> Result<(Buffer, usize)> {
        if rows.is_empty() {
            return Ok((MutableBuffer::from_len_zeroed(width).into(), 0));
        }
        let offsets = self.slots(array, 1, width, &(rows.start..rows.end + 1))?;
        match (integer(&offsets, width, 0), integer(&offsets, width, rows.len())) {
            (first, last) if 0 <= first && first <= last => Ok((offsets, last as usize)),
            (first, last) => Err(malformed(format!("its offsets run from {first} to {last}"))),
        }
    }

    fn views(&self, array: &ArrowArray, rows: &Range<usize>) -> Result<Vec<Buffer>> {
        let last = array.n_buffers as usize - 1;
        let sizes = self.slots(array, last, 8, &(0..if rows.is_empty() { 0 } else { last - 2 }))?;
        let data = sizes.typed_data::<i64>().iter().enumerate().map(|(index, &size)| {
            let size =
                usize::try_from(size).map_err(|_| malformed(format!("a data buffer has the size {size}")))?;
            self.bytes(array, 2 + index, 0..size, 1)
        });
        let views = clear_null_views(self.slots(array, 1, 16, rows)?, self.validity(array, rows)?);
        let buffers: Vec<_> = [views].into_iter().chain(data).collect::<Result<_>>()?;
        if self.checks >= Checks::Views {
            check_views(buffers[0].typed_data(), &buffers[1..])?;
        }
        Ok(buffers)
    }

    fn slots(&self, array: &ArrowArray, index: usize, width: usize, rows: &Range<usize>) -> Result<Buffer> {
        self.bytes(array, index, scaled(rows, width)?, width.min(align_of::<u128>()))
    }

    fn bits(&self, array: &ArrowArray, index: usize, rows: &Range<usize>) -> Result<Buffer> {
        self.bytes(array, index, rows.start / 8..rows.end.div_ceil(8), 1)
    }

    /// Part of a buffer. It is copied only if Rust needs more alignment than the host gave it.
    fn bytes(
        &self,
        array: &ArrowArray,
        index: usize,
        part: Range<usize>,
        alignment: usize,
    ) -> Result<Buffer> {
        if part.is_empty() {
            return Ok(MutableBuffer::new(0).into());
        }
        let start = pointer(array, index).ok_or_else(|| malformed(format!("its buffer {index} is NULL")))?;
        // SAFETY: `part` belongs to rows of the array, and the interface has a buffer cover those until the
        // array is released. `owner` holds a taken array. `borrow_batch` and `copy_batch` answer for the others.
        let buffer =
            unsafe { Buffer::from_custom_allocation(start.add(part.start), part.len(), self.owner.clone()) };
        if buffer.as_ptr().addr().is_multiple_of(alignment) {
            return Ok(buffer);
        }
        Ok(Buffer::from_vec(aligned_copy(&buffer)?).slice_with_length(0, buffer.len()))
    }
}

/// `bytes`, padded with zeros, at an address that suits every type.
fn aligned_copy(bytes: &[u8]) -> Result<Vec<u128>> {
    let (mut words, len) = (Vec::new(), bytes.len().div_ceil(size_of::<u128>()));
    oom::reserve(&mut words, len)?;
    words.resize(len, 0);
    bytemuck::cast_slice_mut(&mut words)[..bytes.len()].copy_from_slice(bytes);
    Ok(words)
}

/// The format lets a NULL have any view, but arrow-rs follows them all.
fn clear_null_views(views: Buffer, nulls: Option<NullBuffer>) -> Result<Buffer> {
    let Some(is_null) = nulls.map(|nulls| !nulls.inner()) else { return Ok(views) };
    if is_null.set_indices().all(|row| views.typed_data::<u128>()[row] == 0) {
        return Ok(views);
    }
    let mut views = aligned_copy(&views)?;
    is_null.set_indices().for_each(|row| views[row] = 0);
    Ok(Buffer::from_vec(views))
}

fn check_views(views: &[u128], data: &[Buffer]) -> Result<()> {
    // A missing buffer counts as a last, empty one. That saves a branch, which mixed lengths would mispredict.
    let sizes: Vec<u64> = data.iter().map(|buffer| buffer.len() as u64).chain([0]).collect();
    let is_outside = |&view: &u128| {
        let ByteView { length, buffer_index, offset, .. } = view.into();
        let size = sizes[data.len().min(buffer_index as usize)];
        (length > MAX_INLINE_VIEW_LEN) & (u64::from(offset) + u64::from(length) > size)
    };
    let Some(row) = views.iter().position(is_outside) else { return Ok(()) };
    let rule = "a view holds a buffer's index and an offset, not a pointer";
    Err(malformed(format!("the view of row {row} is outside the data buffers; {rule}")))
}

/// Where the rows `wanted` lie in the array's buffers.
fn window(array: &ArrowArray, wanted: Option<Range<usize>>) -> Result<Range<usize>> {
    let (offset, length) = (array.offset, array.length);
    if offset < 0 || length < 0 || offset.checked_add(length).is_none() {
        return Err(malformed(format!("it has offset {offset} and length {length}")));
    }
    match wanted.unwrap_or(0..length as usize) {
        rows if rows.is_empty() => Ok(0..0),
        rows if rows.end > length as usize => {
            Err(malformed(format!("it has {length} rows where {} are needed", rows.end)))
        }
        rows => Ok(offset as usize + rows.start..offset as usize + rows.end),
    }
}

fn scaled(rows: &Range<usize>, factor: usize) -> Result<Range<usize>> {
    let end = rows.end.checked_mul(factor).filter(|&end| isize::try_from(end).is_ok());
    end.map(|end| rows.start * factor..end)
        .ok_or_else(|| malformed(format!("{} rows cannot be in memory", rows.end)))
}

fn buffer_count(data_type: &DataType, given: i64) -> usize {
    use DataType::*;
    match data_type {
        // Polars gives a Null column a validity buffer.
        Null => given.clamp(0, 1) as usize,
        RunEndEncoded(..) => 0,
        Struct(_) | FixedSizeList(..) | Union(_, UnionMode::Sparse) => 1,
        Utf8 | LargeUtf8 | Binary | LargeBinary | ListView(_) | LargeListView(_) => 3,
        Utf8View | BinaryView => given.max(3) as usize,
        _ => 2,
    }
}

fn malformed(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::Input, cause)
}

fn expect_count(what: &str, given: i64, expected: usize) -> Result<()> {
    (given == expected as i64)
        .then_some(())
        .ok_or_else(|| malformed(format!("it has {given} {what}, and its schema says {expected}")))
}

fn width(primitive: &DataType) -> usize {
    primitive.primitive_width().unwrap_or(0)
}

fn integer(buffer: &Buffer, width: usize, index: usize) -> i64 {
    match width {
        2 => buffer.typed_data::<i16>()[index].into(),
        4 => buffer.typed_data::<i32>()[index].into(),
        _ => buffer.typed_data::<i64>()[index],
    }
}

fn pointer(array: &ArrowArray, index: usize) -> Option<NonNull<u8>> {
    NonNull::new(if array.buffers.is_null() { std::ptr::null_mut() } else { array.buffer(index).cast_mut() })
}

fn child(array: &ArrowArray, index: usize) -> Result<&ArrowArray> {
    assert!((index as i64) < array.n_children);
    // SAFETY: the interface has `children` hold `n_children` pointers.
    unsafe { pointee(array.children, index) }.ok_or_else(|| malformed(format!("its child {index} is NULL")))
}

fn check_runs(children: Vec<ArrayData>, rows: &Range<usize>) -> Result<Vec<ArrayData>> {
    let (ends, values) = (&children[0], &children[1]);
    let last = ends
        .len()
        .checked_sub(1)
        .map_or(0, |last| integer(&ends.buffers()[0], width(ends.data_type()), last));
    if last < rows.end as i64 || values.len() < ends.len() {
        return Err(malformed(format!(
            "{} runs with {} values end at row {last} of {}",
            ends.len(),
            values.len(),
            rows.end
        )));
    }
    Ok(children)
}

/// arrow-rs's full validation skips a union's own buffers.
fn check_tags(fields: &UnionFields, buffers: &[Buffer], children: &[ArrayData]) -> Result<()> {
    for (row, tag) in buffers[0].typed_data::<i8>().iter().enumerate() {
        let child = fields
            .iter()
            .position(|(id, _)| id == *tag)
            .ok_or_else(|| malformed(format!("a union has the tag {tag}")))?;
        let offset = buffers.get(1).map_or(row as i64, |offsets| integer(offsets, 4, row));
        if !(0..children[child].len() as i64).contains(&offset) {
            return Err(malformed(format!("a union's offset {offset} is outside its child")));
        }
    }
    Ok(())
}
