//! Output columns, refusals, and how a stream starts, chains and ends.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::*;
use arrow_schema::{ArrowError, DataType, Field, Schema, TimeUnit};
use keyweld::JoinKind::*;
use keyweld::{ErrorKind, Input, Options, Phase, Side, join};
use serde_json::{Value, json};

use crate::support::*;

fn options(values: Value) -> Options {
    serde_json::from_value(values).unwrap()
}

/// An input that must not be read.
fn unread(schema: Arc<Schema>) -> Input {
    Input::new(RecordBatchIterator::new(std::iter::from_fn(|| panic!("a row was read")), schema))
}

fn typed(data_type: DataType) -> Input {
    unread(Schema::new(vec![Field::new("k", data_type, true)]).into())
}

fn refusal(left: Input, right: Input, options: &Options) -> String {
    let error = join(left, right, options).err().unwrap_or_else(|| panic!("{options:?} was accepted"));
    assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
    error.to_string()
}

#[test]
fn columns_are_named_as_documented() {
    let cases = [
        ("a,k,v", "v,k,b", json!({"on": "k"}), "a,k,v,v_right,b"),
        ("a,k", "k,b", json!({"on": "k", "how": "right"}), "a,k,b"),
        ("k,v", "k,v", json!({"left_on": "k", "right_on": "k"}), "k,v,k_right,v_right"),
        ("k,v,v_right", "k,v", json!({"on": "k"}), "k,v,v_right,v_right_right"),
        ("k,v", "k,v,v_right", json!({"on": "k"}), "k,v,v_right_right,v_right"),
        ("k,v,v", "k,w,w", json!({"on": "k", "suffix": "2"}), "k,v,v,w,w2"),
        ("k,mark", "k", json!({"on": "k", "how": "mark"}), "k,mark,mark_right"),
        ("k,v", "v,k", json!({"on": "k", "how": "right-anti"}), "v,k"),
        ("k,v", "k,v", json!({"on": "k", "select": ["v_right", "k"]}), "v_right,k"),
        ("k,v", "k,v", json!({"on": "k", "select": []}), ""),
        ("k", "k", json!({"how": "cross", "row_numbers": true}), "k,k_right,left_row,right_row"),
    ];
    for (left, right, values, names) in cases {
        let schema = join(table(left), table(right), &options(values)).unwrap().schema();
        assert_eq!(schema.fields().iter().map(|field| &**field.name()).collect::<Vec<_>>().join(","), names);
    }
}

#[test]
fn a_column_keeps_its_field_and_is_nullable_where_padded() {
    let field = |name: &str, data_type| {
        Field::new(name, data_type, false).with_metadata(HashMap::from([("unit".into(), name.into())]))
    };
    let left = [field("k", DataType::Int32), field("a", DataType::Utf8View)];
    let right = [field("k", DataType::UInt32), field("b", DataType::Date32)];
    let fields = |how| {
        let [left, right] = [&left, &right].map(|fields| unread(Schema::new(fields.to_vec()).into()));
        let schema = join(left, right, &on_k(how)).unwrap().schema();
        schema.fields().iter().map(|field| field.as_ref().clone()).collect::<Vec<_>>()
    };
    let padded = |field: &Field| field.clone().with_nullable(true);
    assert_eq!(fields(Inner), [left[0].clone(), left[1].clone(), right[1].clone()]);
    assert_eq!(fields(Left), [left[0].clone(), left[1].clone(), padded(&right[1])]);
    assert_eq!(fields(Right), [right[0].clone(), padded(&left[1]), right[1].clone()]);
    assert_eq!(fields(Full), [Field::new("k", DataType::Int64, false), padded(&left[1]), padded(&right[1])]);
}

#[test]
fn bad_options_are_refused_before_any_row_is_read() {
    let cases = [
        (json!({}), "needs keys"),
        (json!({"on": "price"}), "the right input has no column \"price\""),
        (json!({"left_on": "prise", "right_on": "k"}), "\"price\""),
        (json!({"on": "k", "left_on": "k", "right_on": "k"}), "not both"),
        (json!({"left_on": ["k", "v"], "right_on": "k"}), "left_on has 2 columns, but right_on has 1"),
        (json!({"on": vec!["k"; 1025]}), "at most 1024 keys"),
        (json!({"on": "k", "how": "cross"}), "takes no keys"),
        (json!({"on": "k", "exists": true}), "applies to a mark join"),
        (json!({"on": "k", "nulls_equal": [true, false]}), "2 values for 1 keys"),
        (json!({"on": "k", "ordered": true, "build": "left"}), "builds the right side"),
        (json!({"on": "k", "suffix": ""}), "suffix is empty"),
        (json!({"on": "k", "select": "cost"}), "no column \"cost\""),
        (json!({"on": "k", "condition": "v > 1"}), "write left.v or right.v"),
        (json!({"on": "k", "filter": "v > 1"}), "write left.v or right.v"),
        (json!({"on": "k", "how": "semi", "filter": "right.v > 1"}), "returns no right columns"),
        (json!({"on": "k", "threads": 0}), "threads must be from 1"),
        (json!({"on": "k", "batch_rows": 0}), "batch_rows must be from 1"),
        (json!({"on": "k", "queue_depth": 0}), "queue_depth must be from 1"),
        (json!({"on": "k", "partitions": 3}), "power of two"),
        (json!({"on": "k", "memory_limit": 1000}), "16 MiB is enough"),
        (json!({"on": "k", "settings": "missing.toml"}), "missing.toml"),
        (
            json!({"on": "k", "kernel": if cfg!(target_arch = "aarch64") { "avx2" } else { "neon" }}),
            "cannot run",
        ),
    ];
    for (values, cause) in cases {
        let message =
            refusal(unread(table("k,v,price").schema()), unread(table("k,v").schema()), &options(values));
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn keys_that_cannot_be_compared_are_refused_with_both_types() {
    use DataType::*;
    let time = |zone: Option<&str>| Timestamp(TimeUnit::Second, zone.map(Into::into));
    for (left, right) in [(Utf8, Int64), (Float64, Decimal128(5, 2)), (time(None), time(Some("UTC")))] {
        let message = refusal(typed(left.clone()), typed(right.clone()), &on_k(Inner));
        assert!(
            [left, right].iter().all(|data_type| message.contains(&format!("\"k\" ({data_type})"))),
            "{message}"
        );
    }
    assert!(refusal(typed(Int64), typed(Float64), &on_k(Full)).contains("left_on and right_on"));
}

#[test]
fn faults_in_the_rows_end_the_stream_for_good() {
    let cases = [
        (json!({"on": "k", "how": "single"}), "77"),
        (json!({"on": "k", "condition": "1 / b > 0"}), "zero"),
        (json!({"on": "k", "filter": "k * 9223372036854775807 > 0"}), "overflow"),
    ];
    for (values, cause) in cases {
        let mut joined = join(table("k 1 77"), table("k,b 77,0 77,1"), &options(values)).unwrap();
        let error = drain(&mut joined).unwrap_err();
        assert!(
            error.kind() == ErrorKind::Data && error.to_string().to_lowercase().contains(cause),
            "{error}"
        );
        assert_eq!(joined.next_batch().unwrap_err().to_string(), error.to_string());
    }
}

#[test]
fn a_batch_that_breaks_its_schema_is_an_error() {
    for (wrong, cause) in [("k,v 1,x", "column \"v\" is Utf8, not Int64"), ("k 1", "1 columns, not 2")] {
        let left = Input::from_batches(table("k,v").schema(), vec![table("k,v 1,1"), table(wrong)]);
        let error = drain(&mut join(left, table("k 1"), &on_k(Inner)).unwrap()).unwrap_err();
        assert!(error.kind() == ErrorKind::Input && error.to_string().contains(cause), "{error}");
    }
}

#[test]
fn the_smaller_side_is_built_even_if_no_size_is_known() {
    for (left, right, side) in [(100, 50_000, Side::Left), (50_000, 100, Side::Right)] {
        let mut joined = join(counting(left, 8), counting(right, 8), &on_k(Inner)).unwrap();
        assert_eq!(count(&mut joined).unwrap(), 100);
        let stats = joined.stats();
        assert_eq!((stats.build_side, stats.phase), (side, Phase::Done));
        assert_eq!((stats.left_rows, stats.right_rows), (left as u64, right as u64));
    }
}

#[test]
fn an_endless_probe_side_streams_until_it_is_dropped() {
    let pool = Pool::unlimited();
    let options = Options { memory_pool: Some(pool.clone()), threads: Some(4), ..on_k(Left) };
    let mut joined = join(counting(usize::MAX / 2, 20), counting(1000, 8), &options).unwrap();
    let batches: Vec<_> = joined.by_ref().take(20).map(Result::unwrap).collect();
    assert!(pool.reserved() > 0);
    drop(joined);
    assert_eq!(pool.reserved(), 0);
    // The batches outlive their join.
    assert!(
        rows(&batches[19..]).iter().all(|row| row
            .split(',')
            .take(2)
            .map(|cell| cell.parse::<u64>().unwrap())
            .is_sorted())
    );
}

#[test]
fn inputs_are_read_on_the_callers_thread() {
    let caller = std::thread::current().id();
    let input = || {
        stream(200_000, 1000, move |rows| {
            assert_eq!(std::thread::current().id(), caller);
            batch([("k", numbers(rows, |row| row))])
        })
    };
    let options = Options { threads: Some(4), ..limited(Inner) };
    assert_eq!(count(&mut join(input(), input(), &options).unwrap()).unwrap(), 200_000);
}

#[test]
fn joins_chain_on_either_side() {
    let mut options = Options { ordered: true, threads: Some(3), ..on_k(Left) };
    options.stress.table_rows = Some(1);
    let first = join(table("k,a 3,x 1,y 2,z"), table("k,b 1,10 3,30"), &options).unwrap();
    let second = join(table("k,c 2,p 3,q"), table("k,d 3,7"), &options).unwrap();
    assert_eq!(joined(first, second, &options), "3,x,30,q,7 1,y,10,-,- 2,z,-,p,-");
}

#[test]
fn an_error_passes_along_a_chain_as_it_is() {
    let broken = RecordBatchIterator::new([Err(ArrowError::CsvError("torn".into()))], table("k").schema());
    let first = join(table("k 1"), Input::new(broken), &on_k(Inner)).unwrap();
    let error = drain(&mut join(first, table("k 1"), &on_k(Inner)).unwrap()).unwrap_err();
    assert_eq!(
        (error.kind(), &*error.to_string()),
        (ErrorKind::Input, "the right input failed: Csv error: torn")
    );
}
