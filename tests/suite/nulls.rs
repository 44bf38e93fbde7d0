//! What lies under a NULL, and NULLs in many keys.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::*;
use arrow_buffer::NullBuffer;
use arrow_schema::DataType;
use fastrand::Rng;
use keyweld::JoinKind::*;
use keyweld::{Options, Side, join};

use crate::support::*;

#[test]
fn nothing_under_a_null_is_stored_or_returned() {
    let hidden = StringArray::from(vec!["x".repeat(1 << 20), "a valid row".into()]);
    let probe = batch([("k", numbers(0..3001, |row| row / 3000))]);
    for data_type in [DataType::Utf8View, DataType::Utf8, DataType::LargeUtf8, DataType::BinaryView] {
        let text = arrow_cast::cast(&hidden, &data_type).unwrap().to_data().into_builder();
        let text = make_array(text.nulls(Some(NullBuffer::from(vec![false, true]))).build().unwrap());
        let right = batch([("k", numbers(0..2, |row| row)), ("text", text)]);
        let options = Options { build: Some(Side::Right), ordered: true, ..on_k(Inner) };
        let batches = drain(&mut join(probe.clone(), right, &options).unwrap()).unwrap();
        let mut texts = Vec::new();
        for batch in &batches {
            batch["text"].to_data().validate_full().unwrap();
            let bare = batch["text"].to_data().into_builder().nulls(None).build().unwrap();
            let bare = arrow_cast::cast(&make_array(bare), &DataType::Utf8).unwrap();
            let rows = bare.as_string::<i32>().iter().enumerate();
            texts.extend(rows.map(|(row, text)| (batch["text"].is_valid(row), text.unwrap().to_string())));
        }
        assert_eq!(texts.pop(), Some((true, "a valid row".into())));
        assert!(texts == vec![(false, String::new()); 3000], "{data_type}");
    }
}

/// With 16 keys nearly every row has NULLs in keys of its own, and a hash join for each pair of those would not end.
#[test]
fn marks_of_many_keys_with_nulls_are_those_of_comparing_all_pairs() {
    for (keys, rows, values, condition) in
        [(16, 1000, 4, false), (20, 500, 2, true), (5, 1500, 2000, false), (7, 1500, 30, true)]
    {
        let rng = &mut Rng::with_seed(keys as u64);
        let mut side = || -> Vec<Vec<Option<i64>>> {
            (0..rows)
                .map(|_| (0..keys).map(|_| (rng.u8(..5) > 0).then(|| rng.i64(0..values))).collect())
                .collect()
        };
        let (left, right, names) = (side(), side(), Vec::from_iter((0..keys).map(|key| format!("k{key}"))));
        let input = |rows: &[Vec<Option<i64>>]| {
            let column =
                |key: usize| Arc::new(Int64Array::from_iter(rows.iter().map(|row| row[key]))) as ArrayRef;
            let keys = names.iter().map(String::as_str).zip((0..keys).map(column));
            RecordBatch::try_from_iter(keys.chain([("n", numbers(0..rows.len(), |row| row))])).unwrap()
        };
        let mark = |(n, left): (usize, &Vec<Option<i64>>)| {
            let tested = right.iter().enumerate().filter(|(other, _)| !condition || (n + other) % 3 == 0);
            let close = tested.filter(|(_, right)| {
                left.iter().zip(*right).all(|(a, b)| a.is_none() || b.is_none() || a == b)
            });
            let is_equal = close.map(|(_, right)| left.iter().chain(right).all(Option::is_some)).max();
            is_equal.map_or("false", |is_equal| if is_equal { "true" } else { NULL })
        };
        let expected: Vec<&str> = left.iter().enumerate().map(mark).collect();
        assert!(expected.contains(&NULL) && (keys < 7 || expected.contains(&"false")), "{keys} keys");
        for build in [Side::Left, Side::Right] {
            let options = Options {
                how: Mark,
                condition: condition.then(|| "(left.n + right.n) % 3 = 0".into()),
                select: Some(vec!["mark".into()]),
                build: Some(build),
                ordered: true,
                reorder: true,
                ..Options::on(&names)
            };
            assert!(joined(input(&left), input(&right), &options) == expected.join(" "), "{keys} keys");
        }
    }
}
