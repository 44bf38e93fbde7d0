//! Values of every Arrow type as JSON.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_buffer::{ArrowNativeType, NullBuffer};
use arrow_schema::{DataType, Field, Fields};

use super::plain_cells;
use super::rows::{PrefixedColumn, lay_out};
use crate::cells::{Cells, CellsBuilder, WIDE_COPY, append};
use crate::read::{is_json_text, is_text};

pub fn lines(fields: &Fields, batch: &RecordBatch) -> Result<Vec<u8>> {
    Ok(objects(fields, batch.columns(), batch.num_rows(), None, b"\n")?.bytes)
}

/// One JSON value for each row.
pub fn cells(field: &Field, values: &ArrayRef) -> Result<Cells> {
    let (rows, nulls) = (values.len(), values.logical_nulls());
    let nulls = nulls.as_ref();
    let decoded = |data_type: &DataType| cells(field, &arrow_cast::cast(values, data_type)?);
    Ok(match values.data_type() {
        DataType::Dictionary(_, plain) => decoded(plain)?,
        DataType::RunEndEncoded(_, plain) => decoded(plain.data_type())?,
        DataType::Struct(fields) => objects(fields, values.as_struct().columns(), rows, nulls, b"")?.finish(),
        DataType::List(item)
        | DataType::FixedSizeList(item, _)
        | DataType::ListView(item)
        | DataType::LargeListView(item) => decoded(&DataType::LargeList(item.clone()))?,
        DataType::LargeList(item) => {
            let lists = values.as_list::<i64>();
            let (all, range) = ranges(lists.offsets());
            sequences(&cells(item, &lists.values().slice(all.start, all.len()))?, b"[]", rows, nulls, range)
        }
        DataType::Map(entry, _) => maps(entry, values, nulls)?,
        DataType::Union(members, _) => {
            let union = values.as_union();
            let members = members.iter().map(|(id, member)| Ok((id, cells(member, union.child(id))?)));
            let members: std::collections::HashMap<i8, Cells> = members.collect::<Result<_>>()?;
            each_value(rows, nulls, 0, |row, out| {
                out.extend(members[&union.type_id(row)].get(union.value_offset(row)))
            })
        }
        scalar => {
            let is_literal = is_json_text(field) || scalar.is_numeric() || *scalar == DataType::Boolean;
            scalars(plain_cells(field, values)?, nulls, is_literal, scalar.is_floating())
        }
    })
}

/// Calls `write` for each row that is not NULL.
fn each_value(
    rows: usize,
    nulls: Option<&NullBuffer>,
    bytes: usize,
    mut write: impl FnMut(usize, &mut Vec<u8>),
) -> Cells {
    let mut out = CellsBuilder::with_capacity(rows, bytes + 4 * rows);
    for row in 0..rows {
        if nulls.is_none_or(|nulls| nulls.is_valid(row)) {
            write(row, &mut out.bytes);
        } else {
            out.bytes.extend_from_slice(b"null");
        }
        out.end_cell();
    }
    out.finish()
}

fn scalars(plain: Cells, nulls: Option<&NullBuffer>, is_literal: bool, is_float: bool) -> Cells {
    let rows = plain.offsets.len() - 1;
    if is_literal && !is_float && nulls.is_none_or(|nulls| nulls.null_count() == 0) {
        return plain;
    }
    let bytes = &plain.bytes[plain.offsets[0] as usize..plain.offsets[rows] as usize];
    let has_escapes =
        bytes.iter().fold(false, |any, &byte| any | (byte < b' ') | (byte == b'"') | (byte == b'\\'));
    each_value(rows, nulls, bytes.len(), |row, out| {
        // JSON has no NaN and no infinity, so they become strings.
        if is_literal && (!is_float || plain.get(row).last().is_some_and(u8::is_ascii_digit)) {
            append::<WIDE_COPY>(out, &plain.bytes, plain.range(row));
        } else if has_escapes {
            add_string(&String::from_utf8_lossy(plain.get(row)), out);
        } else {
            out.push(b'"');
            append::<WIDE_COPY>(out, &plain.bytes, plain.range(row));
            out.push(b'"');
        }
    })
}

fn add_string(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("writing to memory cannot fail");
}

fn objects(
    fields: &Fields,
    columns: &[ArrayRef],
    rows: usize,
    nulls: Option<&NullBuffer>,
    line_end: &[u8],
) -> Result<CellsBuilder> {
    let mut parts = Vec::with_capacity(fields.len());
    for (field, values) in fields.iter().zip(columns) {
        let mut before = vec![if parts.is_empty() { b'{' } else { b',' }];
        add_string(field.name(), &mut before);
        before.push(b':');
        parts.push(PrefixedColumn { before, cells: cells(field, values)? });
    }
    let after = [if parts.is_empty() { &b"{}"[..] } else { b"}" }, line_end].concat();
    Ok(lay_out(&parts, &after, rows, |row| nulls.is_none_or(|nulls| nulls.is_valid(row))))
}

/// The items that any row refers to, and each row's place among those.
fn ranges<T: ArrowNativeType>(offsets: &[T]) -> (Range<usize>, impl Fn(usize) -> Range<usize>) {
    let first = offsets[0].as_usize();
    let range = move |row: usize| offsets[row].as_usize() - first..offsets[row + 1].as_usize() - first;
    (first..offsets[offsets.len() - 1].as_usize(), range)
}

fn sequences(
    items: &Cells,
    &[open, close]: &[u8; 2],
    rows: usize,
    nulls: Option<&NullBuffer>,
    range: impl Fn(usize) -> Range<usize>,
) -> Cells {
    each_value(rows, nulls, items.bytes.len(), |row, out| {
        out.push(open);
        for (nth, item) in range(row).enumerate() {
            out.extend((nth > 0).then_some(b','));
            out.extend_from_slice(items.get(item));
        }
        out.push(close);
    })
}

/// An object where the keys are text, and else an array of entries.
fn maps(entry: &Field, values: &ArrayRef, nulls: Option<&NullBuffer>) -> Result<Cells> {
    let maps = values.as_map();
    let (all, range) = ranges(maps.offsets());
    let entries = maps.entries().slice(all.start, all.len());
    if !is_text(maps.key_type()) {
        return Ok(sequences(
            &cells(entry, &(Arc::new(entries) as ArrayRef))?,
            b"[]",
            maps.len(),
            nulls,
            range,
        ));
    }
    let (key, value) = maps.entries_fields();
    let key = PrefixedColumn { before: Vec::new(), cells: cells(key, entries.column(0))? };
    let value = PrefixedColumn { before: b":".into(), cells: cells(value, entries.column(1))? };
    let members = lay_out(&[key, value], b"", entries.len(), |_| true).finish();
    Ok(sequences(&members, b"{}", maps.len(), nulls, range))
}
