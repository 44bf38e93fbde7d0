use std::ffi::c_void;
use std::ptr::null;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use arrow_array::*;
use arrow_buffer::Buffer;
use arrow_schema::{DataType, Field, Schema, SchemaRef};

use super::*;
use crate::array::samples::{self, rows};
use crate::{Error, Result};

fn schema_of(data_type: &DataType) -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("c", data_type.clone(), true)]))
}

fn batch_of(column: impl Array + 'static) -> RecordBatch {
    RecordBatch::try_new(schema_of(column.data_type()), vec![make_array(column.into_data())]).unwrap()
}

/// Exports `column`, lets `alter` change its struct as another producer might, and imports it.
fn altered(
    column: impl Array + 'static,
    checks: Checks,
    alter: impl FnOnce(&mut ArrowArray),
) -> Result<Vec<String>> {
    let batch = batch_of(column);
    let array = export_batch(batch.clone());
    // SAFETY: the batch has this child, and its release callback reads only private data.
    alter(unsafe { &mut **array.children });
    import_batch(array, &batch.schema(), checks).map(|batch| rows(batch.column(0)))
}

fn set_buffer(array: &mut ArrowArray, index: usize, to: *const c_void) {
    assert!(index < array.num_buffers());
    // SAFETY: just checked.
    unsafe { array.buffers.add(index).write(to) }
}

#[test]
fn every_type_crosses_at_any_offset() {
    let mut rng = fastrand::Rng::with_seed(4);
    let generated: Vec<_> = samples::types().iter().map(|of| samples::array(of, 21, &mut rng)).collect();
    for column in generated.into_iter().chain(samples::integration_columns().concat()) {
        let batch = batch_of(column.clone());
        let schema = import_schema(&export_schema(&batch.schema()).unwrap()).unwrap();
        assert_eq!(schema.field(0).data_type(), column.data_type());
        for skipped in [0, column.len() / 2, column.len()] {
            let mut array = export_batch(batch.clone());
            (array.offset, array.length) = (skipped as i64, (column.len() - skipped) as i64);
            let copied = copy_batch(&array, &schema, Checks::Contents).unwrap();
            let taken = import_batch(array, &schema, Checks::Contents).unwrap();
            for result in [copied, taken] {
                assert_eq!(rows(result.column(0)), rows(&column)[skipped..], "{}", column.data_type());
            }
        }
    }
}

#[test]
fn sorted_maps_stay_sorted() {
    let (key, value) = (Field::new("key", DataType::Int8, false), Field::new("value", DataType::Int8, true));
    let schema = Schema::new(vec![Field::new_map("m", "entries", key, value, true, true)]);
    assert_eq!(*import_schema(&export_schema(&schema).unwrap()).unwrap(), schema);
}

/// Metadata of one entry, as the interface writes it.
fn one_entry(key: &[u8], value: &[u8]) -> Vec<u8> {
    let count = |count: usize| (count as i32).to_ne_bytes();
    [&count(1), &count(key.len()), key, &count(value.len()), value].concat()
}

#[test]
fn metadata_of_any_bytes_and_of_a_dictionary_leaves_as_it_came() {
    let entries = [
        one_entry(b"k\xff", b"v"),
        one_entry(b"pickle", b"\x80\0\xc3"),
        one_entry("keyweld.latin1:é".as_bytes(), b""),
    ];
    let coded = DataType::Dictionary(DataType::Int8.into(), DataType::Utf8.into());
    let mut given = export_schema(&schema_of(&coded)).unwrap();
    given.metadata = entries[0].as_ptr().cast();
    // SAFETY: the schema has this child and dictionary, and its release callback does not read `metadata`.
    unsafe {
        (**given.children).metadata = entries[1].as_ptr().cast();
        (*(**given.children).dictionary).metadata = entries[2].as_ptr().cast();
    }
    let back = export_schema(&import_schema(&given).unwrap()).unwrap();
    for (schema, entry) in [&back, back.child(0), back.child(0).dictionary().unwrap()].iter().zip(&entries) {
        // SAFETY: metadata that has the entry is at least that long.
        assert_eq!(unsafe { std::slice::from_raw_parts(schema.metadata.cast::<u8>(), entry.len()) }, entry);
    }
}

#[test]
fn the_view_of_a_null_may_be_junk() {
    let views = [u128::MAX, 1 | u128::from(b'a') << 32];
    let result = altered(StringViewArray::from(vec![None, Some("a")]), Checks::Contents, |array| {
        set_buffer(array, 1, views.as_ptr().cast())
    });
    assert_eq!(result.unwrap(), ["NULL", "a"]);
}

#[test]
fn a_misaligned_decimal_is_copied() {
    let shifted = Buffer::from_slice_ref([0_i64, 7, 0]);
    let column = Decimal128Array::from(vec![0]).with_precision_and_scale(5, 0).unwrap();
    let result =
        altered(column, Checks::Structure, |array| set_buffer(array, 1, shifted[8..].as_ptr().cast()));
    assert_eq!(result.unwrap(), ["7"]);
}

#[test]
fn an_unknown_null_count_is_counted() {
    for (values, expected) in [(vec![Some(1), None], ["1", "NULL"]), (vec![Some(1), Some(2)], ["1", "2"])] {
        assert_eq!(
            altered(Int8Array::from(values), Checks::Contents, |array| array.null_count = -1).unwrap(),
            expected
        );
    }
}

#[test]
fn buffers_that_hold_nothing_may_be_null() {
    for data_type in samples::types() {
        let result = altered(column_without_rows(&data_type), Checks::Contents, |array| {
            (0..array.num_buffers()).for_each(|index| set_buffer(array, index, null()));
        });
        assert_eq!(result.unwrap().len(), 0);
    }
    let no_data = |array: &mut ArrowArray| set_buffer(array, 2, null());
    assert_eq!(altered(StringViewArray::from(vec!["a"]), Checks::Contents, no_data).unwrap(), ["a"]);
    assert_eq!(altered(StringArray::from(vec![""]), Checks::Contents, no_data).unwrap(), [""]);
    assert_eq!(altered(NullArray::new(1), Checks::Contents, |array| array.n_buffers = 1).unwrap(), ["NULL"]);
}

fn column_without_rows(data_type: &DataType) -> ArrayRef {
    crate::array::nulls(data_type, 0).unwrap()
}

#[test]
fn offsets_of_a_struct_and_its_child_add_up() {
    let inner = StructArray::from(batch_of(Int8Array::from_iter_values(0..5)));
    let batch = batch_of(inner);
    let mut array = export_batch(batch.clone());
    (array.offset, array.length) = (1, 1);
    // SAFETY: the batch has a child and a grandchild.
    let (outer, leaf) = unsafe { (&mut **array.children, &mut **(**array.children).children) };
    (outer.offset, outer.length, leaf.offset, leaf.length) = (2, 2, 1, 4);
    let imported = import_batch(array, &batch.schema(), Checks::Contents).unwrap();
    assert_eq!(rows(imported.column(0)), [r#"["4"]"#]);
}

#[test]
fn an_array_that_does_not_match_its_schema_is_refused() {
    let refusal = |alter: fn(&mut ArrowArray)| {
        altered(StringArray::from(vec!["a", "b"]), Checks::Structure, alter).unwrap_err().to_string()
    };
    assert!(refusal(|array| array.n_buffers = 2).contains("column \"c\": it has 2 buffers"));
    assert!(refusal(|array| array.n_children = 1).contains("1 children"));
    assert!(refusal(|array| array.length = 1).contains("1 rows where 2 are needed"));
    assert!(refusal(|array| array.offset = -1).contains("offset -1"));
    assert!(refusal(|array| array.null_count = 1).contains("buffer 0 is NULL"));
    assert!(refusal(|array| set_buffer(array, 2, null())).contains("buffer 2 is NULL"));
    assert!(refusal(|array| set_buffer(array, 1, [2_i32, 1, 0].as_ptr().cast())).contains("from 2 to 0"));
}

#[test]
fn contents_are_checked_on_request() {
    let text = altered(StringArray::from(vec!["a"]), Checks::Contents, |array| {
        set_buffer(array, 2, b"\xff".as_ptr().cast())
    });
    assert!(text.unwrap_err().to_string().contains("UTF8"));
    let union = samples::types().into_iter().find(|of| matches!(of, DataType::Union(..))).unwrap();
    let union = samples::array(&union, 1, &mut fastrand::Rng::with_seed(0));
    let tagged = altered(union, Checks::Contents, |array| set_buffer(array, 0, b"\x09".as_ptr().cast()));
    assert!(tagged.unwrap_err().to_string().contains("tag 9"));
}

#[test]
fn unsound_schemas_are_refused() {
    let refusal =
        |of: &DataType| import_schema(&export_schema(&schema_of(of)).unwrap()).unwrap_err().to_string();
    assert!(refusal(&DataType::FixedSizeBinary(-1)).contains("not an Arrow type"));
    assert!(
        refusal(&(0..70).fold(DataType::Int8, |item, _| DataType::new_list(item, true)))
            .contains("60 levels")
    );
    let childless = ArrowSchema::try_new("+l", vec![], None).unwrap();
    assert!(import_schema(&childless).unwrap_err().to_string().contains("0 children"));
    assert!(import_schema(&ArrowSchema::empty()).unwrap_err().to_string().contains("released"));
}

fn first_error(next: fn() -> Result<Option<RecordBatch>>, alter: fn(&mut ArrowArrayStream)) -> String {
    let mut stream = export_stream(schema_of(&DataType::Int8), next);
    alter(&mut stream);
    let mut imported = ImportedStream::new(stream, "left", Checks::Structure, Parking::default()).unwrap();
    Error::from(imported.next().unwrap().unwrap_err()).to_string()
}

#[test]
fn failures_cross_as_messages() {
    assert_eq!(first_error(|| Err(Error::data("a\0b")), |_| ()), "the left input failed: a\\0b");
    assert_eq!(first_error(|| panic!("oops"), |_| ()), "the left input failed: internal error: oops");
    assert!(
        first_error(|| Err(Error::data("")), |stream| stream.get_last_error = None).contains("os error 22")
    );
}

#[test]
fn a_batch_that_does_not_match_its_stream_is_an_error() {
    let empty = first_error(|| Ok(Some(RecordBatch::new_empty(Schema::empty().into()))), |_| ());
    assert!(empty.ends_with("0 columns, not 1"), "{empty}");
    let narrow =
        export_stream(schema_of(&DataType::Int64), || Ok(Some(batch_of(Int8Array::from(vec![1; 999])))));
    let mut narrow = ImportedStream::new(narrow, "left", Checks::Structure, Parking::default()).unwrap();
    assert!(narrow.next().unwrap().unwrap_err().to_string().contains("\"c\" is Int8, not Int64"));
}

#[test]
fn a_view_outside_its_buffers_is_refused() {
    let column = || StringViewArray::from(vec!["short", "longer than twelve bytes"]);
    let (short, long) = (column().views()[0], column().views()[1]);
    let with = |view: u128| {
        let views = [short, view];
        altered(column(), Checks::Views, |array| set_buffer(array, 1, views.as_ptr().cast()))
    };
    assert_eq!(with(long).unwrap(), ["short", "longer than twelve bytes"]);
    for bad in [long + 1, long + (1 << 64), long + (1 << 96), long | (0x7f12_3456_7890 << 64)] {
        assert!(with(bad).unwrap_err().to_string().contains("the view of row 1 is outside"));
    }
}

#[test]
fn a_worker_parks_what_it_drops() {
    static RELEASES: AtomicUsize = AtomicUsize::new(0);
    unsafe extern "C" fn count(array: *mut ArrowArray) {
        RELEASES.fetch_add(1, SeqCst);
        // SAFETY: a release callback gets a live array.
        unsafe { (*array).release = None };
    }
    let batch = batch_of(Int8Array::from(vec![1]));
    let (real, parking) = (export_batch(batch.clone()), Parking::default());
    let counted = ArrowArray { release: Some(count), ..real };
    let imported = import_batch(parking.guard(counted), &batch.schema(), Checks::Structure).unwrap();
    let (workers, (done, wait)) =
        (crate::driver::Pool::with_at_least(1).unwrap(), std::sync::mpsc::channel());
    workers.spawn(move || {
        drop(imported);
        done.send(()).unwrap();
    });
    wait.recv().unwrap();
    assert_eq!(RELEASES.load(SeqCst), 0);
    parking.release();
    assert_eq!(RELEASES.load(SeqCst), 1);
}
