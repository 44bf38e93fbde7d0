//! How a batch is probed. The first test is the example in this module's documentation.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;

use super::*;
use crate::hashtable::tests::{batch, build};
use crate::memory::{Budget, WorkingMemory};
use crate::plan::Keep;
use crate::simd::Level;
use crate::{JoinKind, Options, Side};

fn output(max_rows: usize) -> OutputConfig {
    let working = WorkingMemory::new(&Budget::new(None, None), 1, 0).unwrap().into();
    OutputConfig { max_rows, morsels: 1.0, working, level: Level::new() }
}

/// Probes the table of `right` with all of `left`.
fn probe(
    left: &RecordBatch,
    right: &RecordBatch,
    options: &Options,
    max_rows: usize,
) -> (Arc<ProbeTable>, Vec<RecordBatch>) {
    let (plan, table) = build(left, right, options);
    let tracks = plan.spec.policy.tracks(Side::Right);
    let matches =
        tracks.then(|| MatchedBitmap::new(&Budget::new(None, None), table.row_count, &plan.spec).unwrap());
    let table = ProbeTable::new(table.into(), plan.spec, Side::Left, matches, &output(max_rows)).unwrap();
    let mut probe = BatchProbe::new(table.clone(), left.clone()).unwrap();
    let (mut scratch, mut out) = (ProbeScratch::new(0), Vec::new());
    while !probe.step(&mut scratch, &mut out).unwrap() {}
    (table, out)
}

fn texts<'a>(batch: &'a RecordBatch, name: &str) -> Vec<&'a str> {
    batch[name].as_string::<i32>().iter().map(|text| text.unwrap_or("NULL")).collect()
}

#[test]
#[cfg(feature = "sql")]
fn a_left_join_pads_rows_whose_pairs_all_fail() {
    let (left, right) =
        (batch(&[7, 8, 9, 7], "a", &["1", "1", "4", "6"]), batch(&[7, 9, 7, 9], "b", &["5", "3", "0", "8"]));
    let options = Options { how: JoinKind::Left, condition: Some("a < b".into()), ..Options::on(["k"]) };
    let (_, out) = probe(&left, &right, &options, 100);
    assert_eq!(
        (texts(&out[0], "a"), texts(&out[0], "b")),
        (vec!["1", "1", "4", "6"], vec!["5", "NULL", "8", "NULL"])
    );
}

#[test]
fn a_probe_stops_inside_a_run_when_the_batch_is_full() {
    let (left, right) = (batch(&[7], "a", &["x"]), batch(&[7, 7, 7], "b", &["p", "q", "r"]));
    let (_, out) = probe(&left, &right, &Options::on(["k"]), 2);
    assert_eq!(Vec::from_iter(out.iter().map(|batch| texts(batch, "b"))), [vec!["p", "q"], vec!["r"]]);
}

#[test]
fn probe_rows_that_come_once_each_are_not_copied() {
    let (left, right) = (batch(&[7, 8], "a", &["x", "y"]), batch(&[7], "b", &["p"]));
    let (_, out) = probe(&left, &right, &Options { how: JoinKind::Left, ..Options::on(["k"]) }, 100);
    assert!(Arc::ptr_eq(&out[0]["a"], &left["a"]));
}

#[test]
fn unmatched_build_rows_come_after_the_probe() {
    let (left, right) = (batch(&[9], "a", &["x"]), batch(&[7, 9, 8], "b", &["p", "q", "r"]));
    let (table, mut out) = probe(&left, &right, &Options { how: JoinKind::Right, ..Options::on(["k"]) }, 100);
    let matches = table.build_matches.clone().unwrap();
    let mut unmatched =
        EmitUnmatched::new(&table.spec, Side::Right, Keep::Unmatched, matches, &output(100)).unwrap();
    unmatched.add(&table.table.batches);
    assert!(unmatched.step(&mut ProbeScratch::new(0), &mut out).unwrap());
    assert_eq!(
        [texts(&out[0], "b"), texts(&out[1], "b"), texts(&out[1], "a")],
        [vec!["q"], vec!["p", "r"], vec!["NULL"; 2]]
    );
}
