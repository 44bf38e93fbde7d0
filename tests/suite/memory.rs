//! Joins of awkward shapes under a limit of 16 MiB, each watched by the system in a process of its own.
#![cfg(target_os = "linux")]

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::*;
use keyweld::JoinKind::*;
use keyweld::{Input, Options, join};

use crate::process::{alone, status};
use crate::support::*;

/// The limit, and room for the program's code and for the batches that the test makes.
const MOST_GROWTH: u64 = 32 * MIB;

fn read_within_limit(left: Input, right: Input, options: Options, rows: usize) {
    let before = status("VmRSS");
    let mut joined = join(left, right, &Options { threads: options.threads.or(Some(4)), ..options }).unwrap();
    assert_eq!(count(&mut joined).unwrap(), rows);
    let (stats, growth) = (joined.stats(), (status("VmHWM") - before) * 1024);
    assert!(stats.peak_memory_bytes <= 16 * MIB && growth <= MOST_GROWTH, "grew by {growth}: {stats:?}");
}

macro_rules! within_limit {
    ($($name:ident: $left:expr, $right:expr, $options:expr => $rows:expr;)*) => {$(
        #[test]
        fn $name() {
            let name = concat!("memory::", stringify!($name));
            alone(name, |_| read_within_limit($left, $right, $options, $rows));
        }
    )*};
}

within_limit! {
    a_hot_key: table("k 0 1 1 2").into(), one_key(1_000_000, 64), limited(Inner) => 2_000_000;
    a_hot_key_on_both_sides: one_key(50_000, 400), one_key(50_000, 400), one_match(limited(Semi)) => 50_000;
    a_hundred_million_rows: one_key(10_000, 5), one_key(10_000, 5), only("k", limited(Inner)) => 100_000_000;
    order_on_many_threads: counting(400_000, 8), counting(400_000, 64), in_order(Left) => 400_000;
    order_of_narrow_rows: narrow(1_000_000), narrow(1_000_000), in_order(Inner) => 1_000_000;
    rows_of_half_a_megabyte: huge_rows(), huge_rows(), limited(Inner) => 40;
    order_of_rows_of_half_a_megabyte: huge_rows(), huge_rows(), in_order(Inner) => 40;
    two_hundred_columns: many_columns(), many_columns(), limited(Full) => 20_000;
    long_keys: long_keys_of(30_000), long_keys_of(30_000), on(&["v"], limited(Inner)) => 30_000;
    batches_of_one_row: counting(10, 8), single_rows(), limited(Right) => 150_000;
    sizes_that_are_unknown: counting(300_000, 64), counting(300_000, 64), Options { build: None, ..limited(Inner) } => 300_000;
    a_cross_join: counting(3, 8), counting(500_000, 64), on(&[], limited(Cross)) => 1_500_000;
    marks_that_nulls_leave_open: with_nulls(), with_nulls(), on(&["j", "v"], limited(Mark)) => 300_000;
    slices_of_large_batches: counting(10, 8), pinning(slice), limited(Right) => 4000;
    slices_that_are_read_ahead: pinning(slice), pinning(slice), Options { build: None, ..limited(Inner) } => 4000;
    views_into_large_buffers: counting(10, 8), pinning(views), limited(Right) => 4000;
    codes_of_large_dictionaries: counting(10, 8), pinning(codes), limited(Right) => 4000;
}

fn in_order(how: keyweld::JoinKind) -> Options {
    Options { ordered: true, threads: Some(64), ..limited(how) }
}

fn on(keys: &[&str], options: Options) -> Options {
    Options { on: keys.iter().map(|&key| key.into()).collect(), ..options }
}

fn only(column: &str, options: Options) -> Options {
    Options { select: Some(vec![column.into()]), ..options }
}

fn one_match(options: Options) -> Options {
    Options { condition: Some("left.v <> right.v".into()), ..options }
}

fn one_key(rows: usize, width: usize) -> Input {
    stream(rows, 2048, move |rows| batch([("k", numbers(rows.clone(), |_| 1)), ("v", texts(rows, width))]))
}

fn narrow(rows: usize) -> Input {
    stream(rows, 8192, |rows| {
        batch([("k", Arc::new(Int32Array::from_iter_values(rows.map(|row| row as i32))))])
    })
}

fn long_keys_of(rows: usize) -> Input {
    stream(rows, 500, |rows| batch([("v", texts(rows, 1000))]))
}

fn huge_rows() -> Input {
    stream(40, 1, |rows| batch([("k", numbers(rows.clone(), |row| row)), ("v", texts(rows, 1 << 19))]))
}

fn many_columns() -> Input {
    stream(20_000, 500, |rows| {
        let names = (1..200).map(|column| format!("c{column}")).chain(["k".into()]);
        RecordBatch::try_from_iter(names.map(|name| (name, numbers(rows.clone(), |row| row)))).unwrap()
    })
}

fn single_rows() -> Input {
    stream(150_000, 1, |rows| batch([("k", numbers(rows.clone(), |row| row)), ("v", texts(rows, 64))]))
}

fn with_nulls() -> Input {
    stream(300_000, 4096, |rows| {
        let sometimes = Int64Array::from_iter(rows.clone().map(|row| (row % 3 > 0).then_some(row as i64)));
        batch([("j", Arc::new(sometimes)), ("v", texts(rows, 64))])
    })
}

/// Batches of 50 rows, each made by `few` from a megabyte of text that nobody else holds.
fn pinning(few: fn(ArrayRef, usize) -> ArrayRef) -> Input {
    stream(4000, 50, move |rows| {
        batch([("k", numbers(rows.clone(), |row| row)), ("v", few(texts(0..1000, 1000), rows.len()))])
    })
}

fn slice(text: ArrayRef, rows: usize) -> ArrayRef {
    text.slice(0, rows)
}

fn views(text: ArrayRef, rows: usize) -> ArrayRef {
    Arc::new(StringViewArray::from(text.as_string::<i32>()).slice(0, rows))
}

fn codes(text: ArrayRef, rows: usize) -> ArrayRef {
    Arc::new(DictionaryArray::new(Int32Array::from_iter_values(0..rows as i32), text))
}
