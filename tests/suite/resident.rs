//! Wide, nested, dictionary and many-key inputs under a limit of 32 MiB, by the system's count of resident memory.
#![cfg(target_os = "linux")]

use std::sync::Arc;

use arrow_array::*;
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field};
use keyweld::JoinKind::*;
use keyweld::{Input, Options, join};

use crate::process::{alone_untuned, own_name, status};
use crate::support::*;

const LIMIT: u64 = 32 * MIB;

/// Joins two of `input` on `keys`. What `input` holds from the start is the caller's, and does not count.
fn check<I: Fn() -> Input>(keys: &[String], rows: usize, input: impl FnOnce() -> I) {
    alone_untuned(&own_name(), |_| {
        let input = input();
        // This resets the peak.
        std::fs::write("/proc/self/clear_refs", "5").unwrap();
        let before = status("VmRSS");
        for (how, ordered) in [(Inner, false), (Full, true)] {
            let options =
                Options { how, ordered, memory_limit: Some(LIMIT), threads: Some(4), ..Options::on(keys) };
            let mut joined = join(input(), input(), &options).unwrap();
            assert_eq!(count(&mut joined).unwrap(), rows);
            let (stats, growth) = (joined.stats(), (status("VmHWM") - before) * 1024);
            eprintln!("{how}: grew by {} MiB, ledger {} MiB", growth / MIB, stats.peak_memory_bytes / MIB);
            assert!(growth <= LIMIT * 5 / 4 + 16 * MIB && stats.spilled_bytes > 0, "{stats:?}");
        }
    });
}

fn names(count: usize) -> Vec<String> {
    (0..count).map(|column| format!("c{column}")).collect()
}

fn columns(count: usize, rows: usize) -> impl Fn() -> Input {
    move || {
        let names = names(count);
        stream(rows, 200_000 / count, move |rows| {
            let columns = names.iter().map(|name| (name, numbers(rows.clone(), |row| row << 40)));
            RecordBatch::try_from_iter(columns).unwrap()
        })
    }
}

/// The row's number `c0`, and a list `c1` of `bytes`.
fn lists(bytes: usize, rows: usize) -> impl Fn() -> Input {
    let items = bytes / 8;
    move || {
        stream(rows, (1 << 20) / bytes, move |rows| {
            let item = Arc::new(Field::new("item", DataType::Int64, true));
            let offsets = OffsetBuffer::from_repeated_length(items, rows.len());
            let values = numbers(rows.start * items..rows.end * items, |item| item);
            batch([
                ("c0", numbers(rows, |row| row)),
                ("c1", Arc::new(ListArray::new(item, offsets, values, None))),
            ])
        })
    }
}

/// The row's number `c0`, and a text `c1` from a dictionary of two million.
fn coded(rows: usize) -> impl Fn() -> Input {
    let values = texts(0..2_000_000, 20);
    move || {
        let values = values.clone();
        stream(rows, 65_536, move |rows| {
            let codes = Int32Array::from_iter_values(rows.clone().map(|row| (row * 7919 % 2_000_000) as i32));
            batch([
                ("c0", numbers(rows, |row| row)),
                ("c1", Arc::new(DictionaryArray::new(codes, values.clone()))),
            ])
        })
    }
}

#[test]
fn a_thousand_keys() {
    check(&names(1000), 5000, || columns(1000, 5000));
}

#[test]
fn five_thousand_columns() {
    check(&names(1), 400, || columns(5000, 400));
}

#[test]
fn large_lists() {
    check(&names(1), 150, || lists(400_000, 150));
}

#[test]
fn list_keys() {
    check(&["c1".into()], 600, || lists(80_000, 600));
}

#[test]
fn a_large_dictionary() {
    check(&names(1), 600_000, || coded(600_000));
}

#[test]
fn a_large_dictionary_as_the_key() {
    check(&["c1".into()], 600_000, || coded(600_000));
}
