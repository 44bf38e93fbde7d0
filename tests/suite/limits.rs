//! The bounds on memory, disk, output batches and work, and the errors at those bounds.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int8Type, Int64Type};
use arrow_array::{ArrayRef, DictionaryArray, Int8Array, Int64Array, StringViewArray};
use keyweld::JoinKind::*;
use keyweld::{Error, ErrorKind, Input, Options, Side, join};

use crate::support::*;

/// The key 1 on every row, with the row's number `v`.
fn one_key(rows: usize) -> Input {
    stream(rows, 8192, |rows| batch([("k", numbers(rows.clone(), |_| 1)), ("v", numbers(rows, |row| row))]))
}

fn failure(options: &Options) -> Error {
    count(&mut join(counting(300_000, 64), counting(300_000, 64), options).unwrap()).unwrap_err()
}

#[test]
fn sixteen_mib_are_enough_at_any_thread_count_and_batch_size() {
    const ROWS: usize = 200_000;
    for (threads, batch_rows, ordered) in
        [(1, 1000, false), (64, ROWS, false), (1, ROWS, true), (64, 1000, true)]
    {
        let folder = tempfile::tempdir().unwrap();
        let (path, most_files) = (folder.path().to_owned(), Arc::new(AtomicUsize::new(0)));
        let options =
            Options { threads: Some(threads), ordered, spill_dir: Some(path.clone()), ..limited(Full) };
        let side = |first: i64| {
            stream(ROWS, batch_rows, move |rows| {
                batch([("k", numbers(rows.clone(), |row| first + row)), ("v", texts(rows, 64))])
            })
        };
        let (seen, mut calls) = (most_files.clone(), 0);
        let left = side(0).with_hook(move || {
            calls += 1;
            if calls % 16 == 0 {
                seen.fetch_max(open_files(&path).len(), SeqCst);
            }
            Ok(())
        });
        let (mut joined, mut keys) = (join(left, side(1000), &options).unwrap(), Vec::new());
        while let Some(batch) = joined.next_batch().unwrap() {
            keys.extend_from_slice(batch["k"].as_primitive::<Int64Type>().values());
        }
        if !ordered {
            keys.sort_unstable();
        }
        assert!(keys.into_iter().eq(0..ROWS as i64 + 1000));
        let stats = joined.stats();
        assert!(stats.peak_memory_bytes <= 16 * MIB && stats.needed_memory_bytes > 16 * MIB, "{stats:?}");
        assert!(
            stats.peak_disk_bytes > 16 * MIB && stats.spilled_bytes >= stats.peak_disk_bytes,
            "{stats:?}"
        );
        assert!(!cfg!(target_os = "linux") || (1..=32).contains(&most_files.load(SeqCst)), "{most_files:?}");
        assert_no_trace_in(folder.path());
    }
}

#[test]
fn a_join_just_over_its_limit_spills_only_a_part() {
    let run = |limit: u64| {
        let options = Options { memory_limit: Some(limit), threads: Some(2), ..limited(Inner) };
        let mut joined = join(counting(200_000, 64), counting(200_000, 64), &options).unwrap();
        assert_eq!(count(&mut joined).unwrap(), 200_000);
        joined.stats()
    };
    let tight = run(8 * MIB);
    assert_eq!(run(tight.needed_memory_bytes * 101 / 100).spilled_bytes, 0);
    let just_over = run(tight.needed_memory_bytes * 9 / 10);
    assert!((1..tight.spilled_bytes / 3).contains(&just_over.spilled_bytes), "{just_over:?}\n{tight:?}");
}

#[test]
fn the_needed_memory_does_not_spill() {
    let ordered = Options { ordered: true, ..limited(Left) };
    let long_keys = Options { on: vec!["v".into(), "k".into()], ..limited(Full) };
    for (width, options) in [
        (8, limited(Inner)),
        (200, ordered),
        (100, long_keys),
        (64, Options { build: None, ..limited(Inner) }),
    ] {
        let run = |limit: u64| {
            let options = Options { memory_limit: Some(limit), threads: Some(2), ..options.clone() };
            let mut joined = join(counting(210_000, width), counting(200_000, width), &options).unwrap();
            count(&mut joined).unwrap();
            joined.stats()
        };
        let tight = run(16 * MIB);
        assert!(tight.spilled_bytes > 0 && run(tight.needed_memory_bytes).spilled_bytes == 0, "{tight:?}");
    }
}

#[test]
fn output_views_share_their_text_unless_a_memory_limit_is_at_stake() {
    let views: ArrayRef = Arc::new(StringViewArray::from(texts(0..10_000, 100).as_string::<i32>()));
    let right = batch([("k", numbers(0..10_000, |row| row)), ("text", views.clone())]);
    for (memory_limit, is_shared) in [(None, true), (Some(64 * MIB), false)] {
        let options = Options { memory_limit, ..limited(Inner) };
        let output = join(table("k 5"), right.clone(), &options).unwrap().next_batch().unwrap().unwrap();
        let (text, original) = (output["text"].as_string_view().value(0), views.as_string_view().value(5));
        assert_eq!((text, text.as_ptr() == original.as_ptr()), (original, is_shared));
    }
}

#[test]
fn string_views_spill_only_their_own_bytes() {
    let views: ArrayRef = Arc::new(StringViewArray::from(texts(0..100_000, 100).as_string::<i32>()));
    let right = batch([("k", numbers(0..100_000, |row| row)), ("text", views)]);
    let mut options = Options { max_spill_rounds: Some(0), ..limited(Right) };
    options.stress.table_rows = Some(1);
    let mut joined = join(table("k 5"), right, &options).unwrap();
    assert_eq!(count(&mut joined).unwrap(), 100_000);
    assert!((10_000_000..15_000_000).contains(&joined.stats().spilled_bytes), "{:?}", joined.stats());
}

#[test]
fn no_output_batch_passes_64_mib_unless_one_row_does() {
    for (width, copies, build) in
        [(1 << 20, 150, Side::Left), (1 << 20, 150, Side::Right), (65 << 20, 2, Side::Right)]
    {
        let wide = batch([("k", numbers(0..1, |_| 1)), ("text", texts(0..1, width))]);
        let options = Options { build: Some(build), batch_rows: Some(1 << 30), ..on_k(Inner) };
        let mut rows = 0;
        for batch in join(one_key(copies), wide, &options).unwrap().map(Result::unwrap) {
            assert!(
                batch.num_rows() == 1 || batch.num_rows() * width <= 64 << 20,
                "{} rows",
                batch.num_rows()
            );
            assert!(batch["text"].as_string::<i32>().iter().all(|text| text.unwrap().len() == width));
            rows += batch.num_rows();
        }
        assert_eq!(rows, copies);
    }
}

#[test]
fn narrow_dictionary_codes_never_overflow() {
    let coded = || {
        stream(5000, 100, |rows| {
            let codes = Int8Array::from_iter_values(0..rows.len() as i8);
            let names = DictionaryArray::<Int8Type>::new(codes, texts(rows.clone(), 4));
            batch([("k", numbers(rows, |row| row * 7 % 5000)), ("name", Arc::new(names))])
        })
    };
    let expected: Vec<_> = (0..5000).map(|row| format!("{},{row:04},{row:04}", row * 7 % 5000)).collect();
    for table_rows in [None, Some(300)] {
        let mut options = Options { ordered: true, ..on_k(Full) };
        options.stress.table_rows = table_rows;
        assert!(joined(coded(), coded(), &options) == expected.join(" "));
    }
}

/// Each of these has 4 * 10^10 pairs, and would not end if it looked at them all.
#[test]
fn duplicates_and_nulls_take_linear_work_where_one_match_decides() {
    const ROWS: usize = 200_000;
    let kinds = [(Semi, ROWS), (Anti, 0), (RightSemi, ROWS), (RightAnti, 0), (Mark, ROWS), (NotIn, 0)];
    let half_null = |key: i64| {
        stream(ROWS, 8192, move |rows| {
            let nulls = Arc::new(Int64Array::new_null(rows.len()));
            batch([("k", nulls), ("j", numbers(rows, |_| key))])
        })
    };
    for (build, memory_limit) in [(Side::Left, None), (Side::Right, None), (Side::Right, Some(4 * MIB))] {
        let run = |left, right, options| {
            count(&mut join(left, right, &Options { build: Some(build), memory_limit, ..options }).unwrap())
                .unwrap()
        };
        for (how, rows) in kinds {
            assert_eq!(run(one_key(ROWS), one_key(ROWS), on_k(how)), rows, "{how}");
        }
        for (key, rows) in [(1, 0), (2, ROWS)] {
            assert_eq!(
                run(half_null(1), half_null(key), Options { how: NotIn, ..Options::on(["k", "j"]) }),
                rows
            );
        }
        assert_eq!(run(half_null(1), half_null(1), on_k(Anti)), ROWS);
        assert_eq!(run(half_null(1), half_null(1), Options { nulls_equal: vec![true], ..on_k(Semi) }), ROWS);
        if memory_limit.is_none() {
            let condition = Some("left.v + right.v >= 0".into());
            assert_eq!(run(one_key(ROWS), one_key(ROWS), Options { condition, ..on_k(Semi) }), ROWS);
        }
    }
}

#[test]
fn a_join_that_never_gives_a_batch_can_be_cancelled() {
    let options = Options { condition: Some("left.v + right.v < 0".into()), threads: Some(2), ..on_k(Inner) };
    let mut joined = join(one_key(1_000_000), one_key(1_000_000), &options).unwrap();
    let control = joined.control();
    let canceller = std::thread::spawn(move || {
        while control.stats().phase < keyweld::Phase::Probe {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        std::thread::sleep(std::time::Duration::from_millis(50));
        control.cancel();
    });
    assert_eq!(joined.next_batch().unwrap_err().kind(), ErrorKind::Cancelled);
    canceller.join().unwrap();
}

#[test]
fn without_spilling_the_error_gives_the_limit_and_the_need() {
    let error = failure(&Options { spill: false, ..limited(Inner) });
    let message = error.to_string();
    assert_eq!(error.kind(), ErrorKind::Memory);
    assert!(message.contains("limit of 16.0 MiB") && message.contains("needs at least"), "{message}");
}

#[test]
fn a_spill_error_names_the_folder_and_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let options = Options { spill_dir: Some(folder.path().into()), ..limited(Inner) };
    let (mut full, mut damaged) = (options.clone(), options.clone());
    (full.stress.fail_spill_write, damaged.stress.fail_spill_read) = (Some(3), Some(3));
    let capped = Options { disk_limit: Some(MIB), ..options.clone() };
    let missing = Options { spill_dir: Some(folder.path().join("missing")), ..options };
    for (options, cause) in
        [(full, "No space left"), (damaged, "damaged"), (capped, "disk_limit"), (missing, "No such file")]
    {
        let error = failure(&options);
        let message = error.to_string();
        assert_eq!(error.kind(), ErrorKind::Spill);
        assert!(message.contains(cause) && message.contains(folder.path().to_str().unwrap()), "{message}");
        assert_no_trace_in(folder.path());
    }
}
