//! Converts lists and structs, by converting what they hold.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, LargeListArray, ListArray, OffsetSizeTrait, StructArray, UInt64Array};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, OffsetBuffer};
use arrow_schema::DataType;

use super::Conformed;
use super::convert::{FloatMode, convert, gather_conformed};
use crate::{Error, Result};

pub(super) fn convert_struct(array: &StructArray, to: &DataType, floats: FloatMode) -> Result<Conformed> {
    let DataType::Struct(fields) = to else { unreachable!("a struct only meets a struct") };
    let mut columns = Vec::with_capacity(fields.len());
    let mut out_of_range: Option<BooleanBuffer> = None;
    for (column, field) in array.columns().iter().zip(fields) {
        let converted = convert(column, field.data_type(), floats)?;
        columns.push(converted.values);
        out_of_range = out_of_range.into_iter().chain(converted.out_of_range).reduce(|a, b| &a | &b);
    }
    let values =
        StructArray::try_new_with_length(fields.clone(), columns, array.nulls().cloned(), array.len())?;
    Ok(Conformed::new(Arc::new(values), out_of_range))
}

/// A list in any form as a list or a large list.
pub(super) fn convert_list(array: &ArrayRef, to: &DataType, floats: FloatMode) -> Result<Conformed> {
    let (DataType::List(item) | DataType::LargeList(item)) = to else {
        assert_eq!(array.data_type(), to, "only a list and a large list hold lists of other forms");
        return Ok(Conformed::exact(array.clone()));
    };
    let (items, ranges) = items_and_ranges(array);
    let filled = || ranges.iter().filter(|range| !range.is_empty());
    let start = filled().map(|range| range.start).min().unwrap_or(0);
    let end = filled().map(|range| range.end).max().unwrap_or(0);
    let mut items = convert(&items.slice(start, end - start), item.data_type(), floats)?;
    if filled().zip(filled().skip(1)).any(|(range, next)| range.end != next.start) {
        let indices = filled().flat_map(Range::clone).map(|index| (index - start) as u64);
        items = gather_conformed(items, &UInt64Array::from_iter_values(indices))?;
    }
    let offsets = OffsetBuffer::<i64>::from_lengths(ranges.iter().map(Range::len));
    let out_of_range = items.out_of_range.map(|out_of_range| {
        BooleanBuffer::collect_bool(array.len(), |row| {
            out_of_range.slice(offsets[row].as_usize(), ranges[row].len()).has_true()
        })
    });
    let (item, nulls) = (item.clone(), array.nulls().cloned());
    let values: ArrayRef = if matches!(to, DataType::LargeList(_)) {
        Arc::new(LargeListArray::try_new(item, offsets, items.values, nulls)?)
    } else {
        i32::try_from(offsets[array.len()]).map_err(|_| Error::batch_too_large())?;
        let offsets = OffsetBuffer::new(offsets.iter().map(|&offset| offset as i32).collect());
        Arc::new(ListArray::try_new(item, offsets, items.values, nulls)?)
    };
    Ok(Conformed::new(values, out_of_range))
}

/// All items of a list array, and where each row's are.
fn items_and_ranges(array: &ArrayRef) -> (&ArrayRef, Vec<Range<usize>>) {
    fn of_list<O: OffsetSizeTrait>(array: &ArrayRef) -> (&ArrayRef, Vec<Range<usize>>) {
        let list = array.as_list::<O>();
        (
            list.values(),
            list.offsets().windows(2).map(|ends| ends[0].as_usize()..ends[1].as_usize()).collect(),
        )
    }
    fn of_view<O: OffsetSizeTrait>(array: &ArrayRef) -> (&ArrayRef, Vec<Range<usize>>) {
        let list = array.as_list_view::<O>();
        let range = |row: usize| {
            let start = list.offsets()[row].as_usize();
            if list.is_null(row) { 0..0 } else { start..start + list.sizes()[row].as_usize() }
        };
        (list.values(), (0..list.len()).map(range).collect())
    }
    match array.data_type() {
        DataType::List(_) => of_list::<i32>(array),
        DataType::LargeList(_) => of_list::<i64>(array),
        DataType::ListView(_) => of_view::<i32>(array),
        DataType::LargeListView(_) => of_view::<i64>(array),
        _ => {
            let list = array.as_fixed_size_list();
            let size = list.value_length() as usize;
            (list.values(), (0..list.len()).map(|row| row * size..(row + 1) * size).collect())
        }
    }
}
