//! The stated limits on the size of a query. At each it works, and past it comes a refusal, in bounded memory and time.
#![cfg(target_os = "linux")]

use std::sync::Arc;

use arrow_array::{ArrayRef, ListArray, RecordBatch, RecordBatchIterator, StructArray};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field, Schema};
use keyweld::JoinKind::*;
use keyweld::{ErrorKind, Hierarchy, HierarchyKind, HierarchyQuery, Input, Options, Result, TableDef, join};

use crate::process::{alone, own_name};
use crate::support::*;

/// Runs `test` in a process that the system ends at 2 GiB of data or a minute of CPU time.
fn capped(test: impl FnOnce()) {
    alone(&own_name(), |_| {
        for (resource, most) in [(libc::RLIMIT_DATA, 2 << 30), (libc::RLIMIT_CPU, 60)] {
            // SAFETY: the pointer is to a live value.
            assert_eq!(
                unsafe { libc::setrlimit(resource, &libc::rlimit { rlim_cur: most, rlim_max: most }) },
                0
            );
        }
        test();
    });
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T>, words: &str) {
    let error = outcome.err().expect("a refusal");
    assert!(error.kind() == ErrorKind::Invalid && error.to_string().contains(words), "{error}");
}

/// The rows of a join of `rows` with itself, which are the same in memory and after a spill.
fn self_joined(rows: &RecordBatch, options: &Options) -> Result<usize> {
    let mut spilling = options.clone();
    spilling.stress.table_rows = Some(2);
    let [fitted, spilled] =
        [options, &spilling].map(|options| count(&mut join(rows.clone(), rows.clone(), options)?));
    assert_eq!(fitted.as_ref().ok(), spilled.as_ref().ok());
    fitted
}

#[test]
fn key_columns() {
    capped(|| {
        let on_all = |keys: usize| {
            let names = Vec::from_iter((0..keys).map(|key| format!("k{key}")));
            let rows =
                RecordBatch::try_from_iter(names.iter().map(|name| (name, numbers(0..5, |row| row << 50))));
            self_joined(&rows.unwrap(), &Options { how: Full, ..Options::on(names) })
        };
        assert_eq!(on_all(1024).unwrap(), 5);
        for keys in [1025, 100_000] {
            assert_refused(on_all(keys), "at most 1024 keys");
        }
    });
}

/// Work that grew with the square of the columns would pass the cap.
#[test]
fn columns() {
    capped(|| {
        let names = Vec::from_iter((0..100_000).map(|column| format!("c{column}")));
        let rows = RecordBatch::try_from_iter(names.iter().map(|name| (name, numbers(0..2, |row| row))));
        let options = Options { how: Full, select: Some(names), ..Options::on(["c0"]) };
        assert_eq!(self_joined(&rows.unwrap(), &options).unwrap(), 2);
    });
}

#[test]
fn nested_types() {
    let wrap = |inner: ArrayRef, level: usize| -> ArrayRef {
        let field = Arc::new(Field::new("item", inner.data_type().clone(), true));
        match level % 2 {
            0 => Arc::new(ListArray::new(
                field,
                OffsetBuffer::from_repeated_length(1, inner.len()),
                inner,
                None,
            )),
            _ => Arc::new(StructArray::from(vec![(field, inner)])),
        }
    };
    capped(|| {
        let nested = |levels| batch([("k", (1..levels).fold(numbers(0..5, |row| row), wrap))]);
        assert_eq!(self_joined(&nested(60), &on_k(Full)).unwrap(), 5);
        assert_refused(self_joined(&nested(61), &on_k(Full)), "more than 60 levels");

        let deepest = (0..100_000).fold(DataType::Int8, |item, _| DataType::new_list(item, true));
        let schema = Arc::new(Schema::new(vec![Field::new("k", deepest, true)]));
        let input = || Input::new(RecordBatchIterator::new([], schema.clone()));
        assert_refused(join(input(), table("k 1"), &on_k(Inner)), "more than 60 levels");
        assert_refused(keyweld::build(input(), &on_k(Inner)), "more than 60 levels");
        // Arrow would drop it by recursion.
        std::mem::forget(schema);
    });
}

#[test]
fn expressions() {
    capped(|| {
        let filtered =
            |sql: String| self_joined(&table("k 1 2 3"), &Options { filter: Some(sql), ..on_k(Inner) });
        let list = |items: usize| Vec::from_iter((2..items).map(|item| item.to_string())).join(",");
        assert_eq!(filtered(format!("k IN ({})", list(100_000))).unwrap(), 2);
        assert_refused(filtered(format!("k IN ({})", list(1_000_000))), "at most 4 MiB");
        assert_refused(filtered("(".repeat(1_000_000)), "nested at most 100");
        assert_refused(filtered("k + ".repeat(1_000_000)), "at most 5000 operators");
    });
}

#[test]
fn threads() {
    capped(|| {
        let with = |threads| {
            count(&mut join(
                counting(100_000, 8),
                counting(100_000, 8),
                &Options { threads, ..limited(Inner) },
            )?)
        };
        assert_eq!(with(Some(4096)).unwrap(), 100_000);
        for threads in [4097, usize::MAX] {
            assert_refused(with(Some(threads)), "threads must be from 1 to 4096");
        }
    });
}

#[test]
fn a_row_larger_than_the_memory_limit() {
    capped(|| {
        let rows = batch([("k", texts(0..3, 20 << 20))]);
        assert_eq!(self_joined(&rows, &limited(Full)).unwrap(), 3);
    });
}

#[test]
fn hierarchies() {
    capped(|| {
        let joined = |tables: Vec<TableDef>, listed: usize| {
            let query =
                HierarchyQuery::new(HierarchyKind::Inner, tables[..listed].iter().map(|table| &table.name));
            count(&mut Hierarchy { tables }.join(&query, &Options::default(), |_| Ok(table("k0 1").into()))?)
        };
        let name = |child| if child == 0 { "r".into() } else { format!("r.t{child}") };
        let broad =
            || Vec::from_iter((0..100_000).map(|child| TableDef::new(name(child), [format!("k{child}")])));
        assert_eq!(joined(broad(), 64).unwrap(), 1);
        assert_refused(joined(broad(), 65), "1 to 63 other tables");
        let deep =
            (0..1025).map(|depth| TableDef::new(format!("r{}", ".t".repeat(depth)), [format!("k{depth}")]));
        assert_refused(joined(deep.collect(), 2), "more than 1024 columns");
    });
}
