//! Seeded arrays of every type, and their rows as text, for tests.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int16Type, Int32Type, Int64Type};
use arrow_array::*;
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow_cast::cast;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field, FieldRef, TimeUnit, UnionFields, UnionMode};
use fastrand::Rng;

fn field(name: &str, data_type: &DataType) -> FieldRef {
    Arc::new(Field::new(name, data_type.clone(), true))
}

fn containers(inner: &DataType) -> Vec<DataType> {
    use DataType::*;
    let item = field("item", inner);
    let pair = [field("a", &Utf8), field("b", inner)];
    let variants = UnionFields::try_new([5, 2], pair.iter().rev().cloned()).unwrap();
    let entries = Struct(vec![Arc::new(Field::new("key", Int32, false)), field("value", inner)].into());
    vec![
        List(item.clone()),
        LargeList(item.clone()),
        ListView(item.clone()),
        LargeListView(item.clone()),
        FixedSizeList(item.clone(), 2),
        FixedSizeList(item, 0),
        Struct(pair.to_vec().into()),
        Map(Arc::new(Field::new("entries", entries, false)), false),
        Dictionary(Box::new(Int16), Box::new(inner.clone())),
        RunEndEncoded(Arc::new(Field::new("run_ends", Int16, false)), field("values", inner)),
        Union(variants.clone(), UnionMode::Sparse),
        Union(variants, UnionMode::Dense),
    ]
}

/// Flat types, every container of each, and every container of a container.
pub(crate) fn types() -> Vec<DataType> {
    use DataType::*;
    let mut types = vec![Null, Boolean, Int8, Int64, Float64, Decimal128(20, 2), Utf8, LargeUtf8, Utf8View];
    types.extend([Binary, LargeBinary, BinaryView, FixedSizeBinary(3), FixedSizeBinary(0)]);
    types.extend([Timestamp(TimeUnit::Second, Some("+01:00".into())), Struct(Default::default())]);
    types.extend(types.clone().iter().flat_map(containers));
    types.extend(containers(&Utf8View).iter().flat_map(containers));
    types
}

/// A slice of a longer array, at every depth.
pub(crate) fn array(data_type: &DataType, rows: usize, rng: &mut Rng) -> ArrayRef {
    let (before, after) = (rng.usize(..3), rng.usize(..3));
    unsliced(data_type, before + rows + after, rng).slice(before, rows)
}

fn unsliced(data_type: &DataType, rows: usize, rng: &mut Rng) -> ArrayRef {
    use DataType::*;
    let nulls: Option<NullBuffer> = rng.bool().then(|| (0..rows).map(|_| rng.u8(..4) > 0).collect());
    let ints = |values: Vec<usize>, wide: bool| match wide {
        true => Buffer::from_iter(values.into_iter().map(|value| value as i64)),
        false => Buffer::from_iter(values.into_iter().map(|value| value as i32)),
    };
    let builder = ArrayData::builder(data_type.clone()).len(rows);
    let builder = match data_type {
        Null => builder,
        Utf8 | LargeUtf8 | Utf8View | Binary | LargeBinary | BinaryView => {
            let text = StringArray::from_iter_values(
                (0..rows).map(|_| rng.lowercase().to_string().repeat(rng.usize(..40))),
            );
            cast(&text, data_type).unwrap().into_data().into_builder().nulls(nulls)
        }
        FixedSizeBinary(width) => {
            builder.nulls(nulls).add_buffer((0..rows * *width as usize).map(|_| rng.u8(..2)).collect())
        }
        List(item) | LargeList(item) | Map(item, _) => {
            let offsets = OffsetBuffer::<i64>::from_lengths((0..rows).map(|_| rng.usize(..3)));
            let items = match item.data_type() {
                Struct(fields) if !item.is_nullable() => {
                    let keys = Arc::new(Int32Array::from_iter_values(0..offsets[rows] as i32));
                    let values = array(fields[1].data_type(), keys.len(), rng);
                    Arc::new(StructArray::new(fields.clone(), vec![keys, values], None))
                }
                other => array(other, offsets[rows] as usize, rng),
            };
            let offsets =
                ints(offsets.iter().map(|&at| at as usize).collect(), matches!(data_type, LargeList(_)));
            builder.nulls(nulls).add_buffer(offsets).add_child_data(items.to_data())
        }
        ListView(item) | LargeListView(item) => {
            let mut column = |limit| {
                ints((0..rows).map(|_| rng.usize(..limit)).collect(), matches!(data_type, LargeListView(_)))
            };
            let buffers = vec![column(9), column(4)];
            builder.nulls(nulls).buffers(buffers).add_child_data(array(item.data_type(), 12, rng).to_data())
        }
        FixedSizeList(item, size) => {
            builder.nulls(nulls).add_child_data(array(item.data_type(), rows * *size as usize, rng).to_data())
        }
        Struct(fields) => builder
            .nulls(nulls)
            .child_data(fields.iter().map(|field| array(field.data_type(), rows, rng).to_data()).collect()),
        Dictionary(_, values) => builder
            .nulls(nulls)
            .add_buffer((0..rows).map(|_| rng.i16(0..7)).collect())
            .add_child_data(array(values, 7, rng).to_data()),
        RunEndEncoded(_, values) => {
            let ends = Int16Array::from_iter_values(
                (1..=rows).filter(|&end| end == rows || rng.bool()).map(|end| end as i16).collect::<Vec<_>>(),
            );
            builder.child_data(vec![ends.to_data(), array(values.data_type(), ends.len(), rng).to_data()])
        }
        Union(fields, mode) => {
            let mut buffers = vec![(0..rows).map(|_| if rng.bool() { 5_i8 } else { 2 }).collect()];
            buffers.extend(
                (*mode == UnionMode::Dense).then(|| ints((0..rows).map(|row| row / 2).collect(), false)),
            );
            let children = fields.iter().map(|(_, field)| array(field.data_type(), rows, rng).to_data());
            builder.buffers(buffers).child_data(children.collect())
        }
        _ => {
            let numbers = Int64Array::from_iter_values((0..rows).map(|_| rng.i64(0..5)));
            cast(&numbers, data_type).unwrap().into_data().into_builder().nulls(nulls)
        }
    };
    make_array(builder.build().unwrap())
}

/// The columns, batch by batch, of the files in the folder `KEYWELD_ARROW_FILES`, such as Arrow's integration files.
pub(crate) fn integration_columns() -> Vec<Vec<ArrayRef>> {
    let Some(folder) = std::env::var_os("KEYWELD_ARROW_FILES") else { return Vec::new() };
    let mut columns = Vec::new();
    for entry in std::fs::read_dir(folder).unwrap() {
        let file = std::fs::File::open(entry.unwrap().path()).unwrap();
        let batches: Vec<_> = arrow_ipc::reader::FileReader::try_new(file, None).unwrap().flatten().collect();
        for column in 0..batches.first().map_or(0, RecordBatch::num_columns) {
            columns.push(batches.iter().map(|batch| batch.column(column).clone()).collect());
        }
    }
    columns
}

/// The value of each row, whatever its encoding, read through arrow-rs's own accessors.
pub(crate) fn rows(array: &dyn Array) -> Vec<String> {
    (0..array.len()).map(|row| value(array, row)).collect()
}

fn value(array: &dyn Array, row: usize) -> String {
    use DataType::*;
    let list = |items: &dyn Array| format!("[{}]", rows(items).join(","));
    match array.data_type() {
        data_type if data_type.is_null() || array.is_null(row) => "NULL".into(),
        List(_) => list(&array.as_list::<i32>().value(row)),
        LargeList(_) => list(&array.as_list::<i64>().value(row)),
        ListView(_) => list(&array.as_list_view::<i32>().value(row)),
        LargeListView(_) => list(&array.as_list_view::<i64>().value(row)),
        FixedSizeList(..) => list(&array.as_fixed_size_list().value(row)),
        Map(..) => list(&array.as_map().value(row)),
        Struct(_) => format!(
            "{:?}",
            array.as_struct().columns().iter().map(|field| value(field, row)).collect::<Vec<_>>()
        ),
        Dictionary(..) => {
            value(array.as_any_dictionary().values(), array.as_any_dictionary().normalized_keys()[row])
        }
        RunEndEncoded(ends, _) => {
            let run = match ends.data_type() {
                Int16 => array.as_run::<Int16Type>().get_physical_index(row),
                Int32 => array.as_run::<Int32Type>().get_physical_index(row),
                _ => array.as_run::<Int64Type>().get_physical_index(row),
            };
            value(array.as_any_ree().values(), run)
        }
        Union(..) => match value(&array.as_union().value(row), 0) {
            null if null == "NULL" => null,
            text => format!("{}={text}", array.as_union().type_id(row)),
        },
        _ => ArrayFormatter::try_new(array, &FormatOptions::new()).unwrap().value(row).to_string(),
    }
}
