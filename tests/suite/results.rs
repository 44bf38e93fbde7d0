//! Small joins that engines are known to get wrong, each in every configuration.

use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::*;
use keyweld::JoinKind::{self, *};
use keyweld::{Input, Kernel, Options, Side, Stress};

use crate::support::{batch, count, joined, on_k, table};

fn configurations(options: &Options) -> Vec<Options> {
    let mut all = Vec::new();
    for (kernel, switches) in
        Kernel::available().into_iter().flat_map(|kernel| (0..32).map(move |n| (kernel, n)))
    {
        let [builds_left, has_threads, is_tiny, spills, constant_hash] =
            [0, 1, 2, 3, 4].map(|bit| switches >> bit & 1 == 1);
        all.push(Options {
            kernel: Some(kernel),
            build: Some(if builds_left { Side::Left } else { Side::Right }),
            reorder: options.ordered,
            threads: Some(if has_threads { 3 } else { 1 }),
            batch_rows: if is_tiny { Some(1) } else { options.batch_rows },
            stress: Stress {
                constant_hash,
                table_rows: spills.then_some(1),
                morsel_rows: is_tiny.then_some(1),
                ..Stress::default()
            },
            ..options.clone()
        });
    }
    all
}

/// The rows that every configuration agrees on.
fn result_of_batches(left: &[RecordBatch], right: &[RecordBatch], options: &Options) -> String {
    let input = |batches: &[RecordBatch]| Input::from_batches(batches[0].schema(), batches.to_vec());
    let usual = joined(input(left), input(right), options);
    for options in configurations(options) {
        assert_eq!(joined(input(left), input(right), &options), usual, "{options:?}");
    }
    usual
}

fn result(left: &RecordBatch, right: &RecordBatch, options: &Options) -> String {
    result_of_batches(std::slice::from_ref(left), std::slice::from_ref(right), options)
}

fn keys(keys: impl Array + 'static) -> RecordBatch {
    batch([("k", Arc::new(keys))])
}

fn with_condition(how: JoinKind, condition: &str) -> Options {
    Options { condition: Some(condition.into()), ..on_k(how) }
}

#[test]
fn null_matches_nothing_unless_asked_to() {
    let (left, right) = (table("k 7 - -"), table("k - 7"));
    for (how, rows) in [(Inner, "7"), (Left, "- - 7"), (Full, "- - - 7"), (Anti, "- -")] {
        assert_eq!(result(&left, &right, &on_k(how)), rows, "{how}");
    }
    assert_eq!(result(&left, &right, &Options { nulls_equal: vec![true], ..on_k(Inner) }), "- - 7");
}

#[test]
fn not_in_heeds_nulls_and_emptiness() {
    for (right, rows) in [("k 20 -", ""), ("k 20", "10"), ("k", "- 10 20")] {
        assert_eq!(result(&table("k 10 20 -"), &table(right), &on_k(NotIn)), rows, "{right}");
    }
}

#[test]
fn a_mark_of_two_keys_is_unknown_only_where_no_key_differs() {
    let (left, right) = (table("a,b 5,5 6,7 6,9 -,5 -,8 6,-"), table("a,b 5,5 -,9"));
    let options =
        Options { how: Mark, ordered: true, select: Some(vec!["mark".into()]), ..Options::on(["a", "b"]) };
    assert_eq!(result(&left, &right, &options), "true false - - false -");
}

#[test]
fn a_condition_picks_the_rows_that_not_in_tests_against() {
    let (left, right) = (table("k,g 8,a 8,b -,c -,a"), table("k,h 1,a -,b"));
    assert_eq!(result(&left, &right, &with_condition(NotIn, "g = h")), "-,c 8,a");
}

#[test]
fn a_null_in_one_partition_bears_on_the_marks_of_all() {
    assert_eq!(result(&table("k 1 2 -"), &table("k 1 -"), &on_k(Mark)), "-,- 1,true 2,-");
}

#[test]
fn a_condition_decides_what_matches_and_not_what_is_kept() {
    let (left, right) = (table("k,a 4,10 4,99 5,0 4,-"), table("k,b 4,1 4,50 4,2 4,60"));
    for (how, rows) in [(Inner, 2), (Semi, 1), (Anti, 3), (Left, 5), (Right, 4), (Full, 7)] {
        assert_eq!(result(&left, &right, &with_condition(how, "a < b")).split(' ').count(), rows, "{how}");
    }
}

#[test]
fn a_probe_resumes_in_the_middle_of_a_chain() {
    let (left, right) = (table("k,a 1,0 1,1 1,2"), table("k,b 1,0 1,1 1,2 1,3 1,4 1,5 1,6 1,7 1,8 1,9"));
    let pairs: Vec<_> = (0..3).flat_map(|a| (a + 1..10).map(move |b| format!("1,{a},{b}"))).collect();
    let options = Options { batch_rows: Some(4), ..with_condition(Inner, "a < b") };
    assert_eq!((pairs.len(), result(&left, &right, &options)), (24, pairs.join(" ")));
}

#[test]
fn zeros_are_equal_and_so_are_nans() {
    let left = keys(Float64Array::from(vec![0.0, -0.0, f64::NAN]));
    let doubles = keys(Float64Array::from(vec![-0.0, f64::from_bits(0xfff8_0000_0000_0123)]));
    let singles = keys(Float32Array::from(vec![-0.0, f32::from_bits(0xffc0_0123)]));
    for right in [doubles, singles] {
        assert_eq!(result(&left, &right, &on_k(Inner)), "-0.0 0.0 NaN");
    }
}

#[test]
fn dictionaries_match_by_value() {
    let coded = |values: [&str; 2], codes: Vec<i32>| {
        keys(DictionaryArray::<Int32Type>::new(codes.into(), Arc::new(StringArray::from(values.to_vec()))))
    };
    let (left, right) = (coded(["x", "y"], vec![0, 1, 1]), coded(["y", "z"], vec![0, 1]));
    assert_eq!(result(&left, &right, &on_k(Inner)), "y y");
    let left = [coded(["x", "y"], vec![0, 1]), coded(["y", "x"], vec![0])];
    let right = [coded(["z", "y"], vec![1]), coded(["x", "z"], vec![1])];
    assert_eq!(result_of_batches(&left, &right, &on_k(Inner)), "y y");
}

#[test]
fn numbers_neither_round_nor_wrap() {
    let decimals = |values: Vec<i128>, precision, scale| {
        keys(Decimal128Array::from(values).with_precision_and_scale(precision, scale).unwrap())
    };
    let (left, right) = (decimals(vec![250, 255], 5, 2), decimals(vec![2500, 2551, 255], 8, 3));
    assert_eq!(result(&left, &right, &on_k(Inner)), "2.50");
    assert_eq!(result(&left, &right, &on_k(Full)), "0.255 2.500 2.550 2.551");

    let left = keys(Int64Array::from(vec![-1, 1 << 60, 5]));
    let right = keys(UInt64Array::from(vec![u64::MAX, (1 << 60) + 1, 5]));
    assert_eq!(result(&left, &right, &on_k(Inner)), "5");
    // A value that the other side cannot hold is no NULL.
    assert_eq!(result(&left, &right, &on_k(NotIn)), "-1 1152921504606846976");
}

#[test]
fn the_extremes_of_a_type_are_keys_like_any_other() {
    let left = keys(Int64Array::from(vec![i64::MIN, i64::MAX, i64::MAX - 1, 0, -1]));
    for right in [vec![i64::MAX], vec![i64::MIN], vec![-1, 0], vec![-1, i64::MIN, 0, i64::MAX]] {
        let rows = right.iter().map(i64::to_string).collect::<Vec<_>>().join(" ");
        assert_eq!(result(&left, &keys(Int64Array::from(right)), &on_k(Inner)), rows);
    }
}

#[test]
fn text_keys_do_not_run_together() {
    let (left, right) = (table("a,b pq,r ,s"), table("a,b p,qr s, pq,r"));
    assert_eq!(result(&left, &right, &Options::on(["a", "b"])), "pq,r");
}

#[test]
fn an_empty_side_gives_the_full_schema() {
    let (left, right) = (table("k,a"), table("k,b 1,1 2,2 3,3"));
    for how in JoinKind::ALL {
        let options = if how == Cross { Options { how, ..Options::default() } } else { on_k(how) };
        let schema = keyweld::join(table("k,a 1,1"), right.clone(), &options).unwrap().schema();
        for (options, batches) in configurations(&options).iter().zip([0, 1, 1].into_iter().cycle()) {
            let left = Input::from_batches(left.schema(), vec![left.clone(); batches]);
            let mut joined = keyweld::join(left, right.clone(), options).unwrap();
            let rows = if matches!(how, Right | Full | RightAnti) { 3 } else { 0 };
            assert_eq!((count(&mut joined).unwrap(), joined.schema()), (rows, schema.clone()), "{options:?}");
        }
    }
}
