//! Imports a host's arrays without a copy, and checks them against their schema.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, make_array};
use arrow_buffer::alloc::Allocation;
use arrow_buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::{DataType, SchemaRef, UnionFields, UnionMode};

use super::release::Owner;
use super::schema::pointee;
use super::{ArrowArray, Parking};
use crate::types::child_types;
use crate::{Error, ErrorKind, array};

/// Why an array is refused.
type Checked<T> = Result<T, String>;

/// How far an imported array is checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Checks {
    /// What takes no pass over the rows: counts of buffers and children, lengths, first and last offsets.
    #[default]
    Structure,
    /// Also every offset, dictionary code and union tag, and that text is UTF-8.
    Contents,
}

/// Takes a struct array as a batch. It is released when its last column is dropped, or on an error.
pub(crate) fn import_batch(
    array: ArrowArray,
    schema: &SchemaRef,
    checks: Checks,
    parking: Option<&Parking>,
) -> crate::Result<RecordBatch> {
    let owner = Arc::new(Owner { array, parking: parking.map(|parking| parking.entrance.clone()) });
    Importer { owner: owner.clone(), checks }.batch(&owner.array, schema, |column| column)
}

/// A struct array that the host keeps, as a batch.
///
/// # Safety
/// No buffer of the batch is used once the host's call has returned.
pub(crate) unsafe fn borrow_batch(
    array: &ArrowArray,
    schema: &SchemaRef,
    checks: Checks,
) -> crate::Result<RecordBatch> {
    Importer { owner: Arc::new(()), checks }.batch(array, schema, |column| column)
}

/// Copies a struct array that the host keeps.
pub(crate) fn copy_batch(
    array: &ArrowArray,
    schema: &SchemaRef,
    checks: Checks,
) -> crate::Result<RecordBatch> {
    Importer { owner: Arc::new(()), checks }.batch(array, schema, |borrowed| array::compact(&borrowed))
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
        keep: fn(ArrayRef) -> ArrayRef,
    ) -> crate::Result<RecordBatch> {
        let columns = || {
            if array.is_released() {
                return Err("it was already released".into());
            }
            let rows = window(array, None)?;
            expect_count("buffers", array.n_buffers, 1)?;
            expect_count("columns", array.n_children, schema.fields().len())?;
            if self.validity(array, &rows)?.is_some() {
                return Err("a row of a batch cannot be NULL as a whole".into());
            }
            let columns = schema.fields().iter().enumerate().map(|(index, field)| {
                let data = self.column(array, index, field.data_type(), &rows);
                data.map(make_array).map(keep).map_err(|cause| format!("column {:?}: {cause}", field.name()))
            });
            let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
            RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Checked<_>>()?, &options)
                .map_err(|cause| cause.to_string())
        };
        columns().map_err(|cause: String| Error::new(ErrorKind::Input, format!("bad Arrow array: {cause}")))
    }

    fn column(
        &self,
        batch: &ArrowArray,
        index: usize,
        data_type: &DataType,
        rows: &Range<usize>,
    ) -> Checked<ArrayData> {
        let data = self.array(child(batch, index)?, data_type, Some(rows.clone()))?;
        if self.checks == Checks::Contents {
            data.validate_full().map_err(|cause| cause.to_string())?;
        }
        Ok(data)
    }

    /// The rows `wanted` of `array`, or all. Offsets are applied here, since arrow-rs applies a nested
    /// struct's twice.
    fn array(
        &self,
        array: &ArrowArray,
        data_type: &DataType,
        wanted: Option<Range<usize>>,
    ) -> Checked<ArrayData> {
        use DataType::*;
        let rows = window(array, wanted)?;
        let types = child_types(data_type);
        let encoded = matches!(data_type, Dictionary(..));
        if encoded == array.dictionary.is_null() {
            return Err(format!(
                "it {} a dictionary, but its type is {data_type}",
                if encoded { "lacks" } else { "has" }
            ));
        }
        expect_count("children", array.n_children, if encoded { 0 } else { types.len() })?;
        expect_count("buffers", array.n_buffers, buffer_count(data_type, array.n_buffers))?;
        let children = |wanted: Option<Range<usize>>| -> Checked<Vec<ArrayData>> {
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
                (vec![slots(1, width(codes))?], values.into_iter().collect::<Checked<_>>()?)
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

    fn validity(&self, array: &ArrowArray, rows: &Range<usize>) -> Checked<Option<NullBuffer>> {
        if array.null_count == 0 || rows.is_empty() || (array.null_count < 0 && pointer(array, 0).is_none()) {
            return Ok(None);
        }
        let nulls =
            NullBuffer::new(BooleanBuffer::new(self.bits(array, 0, rows)?, rows.start % 8, rows.len()));
        Ok((nulls.null_count() > 0).then_some(nulls))
    }

    /// The offsets of `rows`, and the last one.
    fn offsets(&self, array: &ArrowArray, width: usize, rows: &Range<usize>) -> Checked<(Buffer, usize)> {
        if rows.is_empty() {
            return Ok((MutableBuffer::from_len_zeroed(width).into(), 0));
        }
        let offsets = self.slots(array, 1, width, &(rows.start..rows.end + 1))?;
        match (integer(&offsets, width, 0), integer(&offsets, width, rows.len())) {
            (first, last) if 0 <= first && first <= last => Ok((offsets, last as usize)),
            (first, last) => Err(format!("its offsets run from {first} to {last}")),
        }
    }

    fn views(&self, array: &ArrowArray, rows: &Range<usize>) -> Checked<Vec<Buffer>> {
        let last = array.n_buffers as usize - 1;
        let sizes = self.slots(array, last, 8, &(0..if rows.is_empty() { 0 } else { last - 2 }))?;
        let data = sizes.typed_data::<i64>().iter().enumerate().map(|(index, &size)| {
            let size = usize::try_from(size).map_err(|_| format!("a data buffer has the size {size}"))?;
            self.bytes(array, 2 + index, 0..size, 1)
        });
        let views = without_junk(self.slots(array, 1, 16, rows)?, self.validity(array, rows)?);
        [Ok(views)].into_iter().chain(data).collect()
    }

    fn slots(&self, array: &ArrowArray, index: usize, width: usize, rows: &Range<usize>) -> Checked<Buffer> {
        self.bytes(array, index, scaled(rows, width)?, width.min(align_of::<u128>()))
    }

    fn bits(&self, array: &ArrowArray, index: usize, rows: &Range<usize>) -> Checked<Buffer> {
        self.bytes(array, index, rows.start / 8..rows.end.div_ceil(8), 1)
    }

    /// Part of a buffer. It is copied only if Rust needs more alignment than the host gave it.
    fn bytes(
        &self,
        array: &ArrowArray,
        index: usize,
        part: Range<usize>,
        alignment: usize,
    ) -> Checked<Buffer> {
        if part.is_empty() {
            return Ok(MutableBuffer::new(0).into());
        }
        let start = pointer(array, index).ok_or_else(|| format!("its buffer {index} is NULL"))?;
        // SAFETY: the interface has a buffer cover its array's rows until the array is released, which
        // `owner` puts off. A borrowed array's buffers are dropped before the host's call returns.
        let buffer =
            unsafe { Buffer::from_custom_allocation(start.add(part.start), part.len(), self.owner.clone()) };
        Ok(if buffer.as_ptr().addr().is_multiple_of(alignment) {
            buffer
        } else {
            Buffer::from_slice_ref(buffer.as_slice())
        })
    }
}

/// The format lets a NULL have any view, but arrow-rs follows them all.
fn without_junk(views: Buffer, nulls: Option<NullBuffer>) -> Buffer {
    let Some(is_null) = nulls.map(|nulls| !nulls.inner()) else { return views };
    if is_null.set_indices().all(|row| views.typed_data::<u128>()[row] == 0) {
        return views;
    }
    let mut views = views.typed_data::<u128>().to_vec();
    is_null.set_indices().for_each(|row| views[row] = 0);
    Buffer::from_vec(views)
}

/// Where the rows `wanted` lie in the array's buffers.
fn window(array: &ArrowArray, wanted: Option<Range<usize>>) -> Checked<Range<usize>> {
    let (offset, length) = (array.offset, array.length);
    if offset < 0 || length < 0 || offset.checked_add(length).is_none() {
        return Err(format!("it has offset {offset} and length {length}"));
    }
    match wanted.unwrap_or(0..length as usize) {
        rows if rows.is_empty() => Ok(0..0),
        rows if rows.end > length as usize => {
            Err(format!("it has {length} rows where {} are needed", rows.end))
        }
        rows => Ok(offset as usize + rows.start..offset as usize + rows.end),
    }
}

fn scaled(rows: &Range<usize>, factor: usize) -> Checked<Range<usize>> {
    let end = rows.end.checked_mul(factor).filter(|&end| isize::try_from(end).is_ok());
    end.map(|end| rows.start * factor..end).ok_or_else(|| format!("{} rows cannot be in memory", rows.end))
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

fn expect_count(what: &str, given: i64, expected: usize) -> Checked<()> {
    (given == expected as i64)
        .then_some(())
        .ok_or_else(|| format!("it has {given} {what}, and its schema says {expected}"))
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

fn child(array: &ArrowArray, index: usize) -> Checked<&ArrowArray> {
    // SAFETY: `n_children` was checked, and the interface has `children` hold that many pointers.
    unsafe { pointee(array.children, index) }.ok_or_else(|| format!("its child {index} is NULL"))
}

fn check_runs(children: Vec<ArrayData>, rows: &Range<usize>) -> Checked<Vec<ArrayData>> {
    let (ends, values) = (&children[0], &children[1]);
    let last = ends
        .len()
        .checked_sub(1)
        .map_or(0, |last| integer(&ends.buffers()[0], width(ends.data_type()), last));
    if last < rows.end as i64 || values.len() < ends.len() {
        return Err(format!(
            "{} runs with {} values end at row {last} of {}",
            ends.len(),
            values.len(),
            rows.end
        ));
    }
    Ok(children)
}

/// arrow-rs's full validation skips a union's own buffers.
fn check_tags(fields: &UnionFields, buffers: &[Buffer], children: &[ArrayData]) -> Checked<()> {
    for (row, tag) in buffers[0].typed_data::<i8>().iter().enumerate() {
        let child = fields
            .iter()
            .position(|(id, _)| id == *tag)
            .ok_or_else(|| format!("a union has the tag {tag}"))?;
        let offset = buffers.get(1).map_or(row as i64, |offsets| integer(offsets, 4, row));
        if !(0..children[child].len() as i64).contains(&offset) {
            return Err(format!("a union's offset {offset} is outside its child"));
        }
    }
    Ok(())
}
