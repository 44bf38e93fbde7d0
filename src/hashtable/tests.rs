//! How a table is made and probed.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};

use super::*;
use crate::key::KeyScratch;
use crate::memory::Budget;
use crate::plan::{JoinPlan, Resources};
use crate::side::Both;
use crate::{JoinKind, Options, Side};

pub(crate) fn batch(keys: &[i64], name: &str, values: &[&str]) -> RecordBatch {
    let keys: ArrayRef = Arc::new(Int64Array::from(keys.to_vec()));
    RecordBatch::try_from_iter([("k", keys), (name, Arc::new(StringArray::from(values.to_vec())))]).unwrap()
}

/// The plan of a join of `left` and `right`, and the table of `right`.
pub(crate) fn build(left: &RecordBatch, right: &RecordBatch, options: &Options) -> (JoinPlan, HashTable) {
    let plan =
        JoinPlan::bind(Both { left: left.schema_ref(), right: right.schema_ref() }, options, None).unwrap();
    let (resources, budget) = (&Resources::new(options).unwrap(), &Budget::new(Some(1 << 24), None));
    let config =
        TableConfig::for_join(&plan.spec, Side::Right, TableResources { resources, budget, threads: 1 });
    let batches = vec![plan.projection.right.project(right).unwrap()];
    let table = TableBuilder::new(config.unwrap(), batches, budget.reservation()).finish().unwrap();
    (plan, *table)
}

fn table(keys: &[i64], how: JoinKind) -> HashTable {
    let right = batch(keys, "name", &vec!["x"; keys.len()]);
    build(&batch(&[], "tag", &[]), &right, &Options { how, ..Options::on(["k"]) }).1
}

fn look_up(table: &HashTable, keys: &[i64]) -> Box<Lookup> {
    let probe = table.types.read(&batch(keys, "tag", &vec![""; keys.len()]), &[0], Side::Left).unwrap();
    let mut lookup = Lookup::new();
    table.look_up(&probe, 0..keys.len(), &mut KeyScratch::default(), &mut lookup);
    lookup
}

#[test]
fn dense_unique_keys_are_found_by_their_rank() {
    let table = table(&[12, 10, 15], JoinKind::Inner);
    assert!(matches!(table.index, Index::Direct(_)) && table.kind == TableKind::Unique);
    let lookup = look_up(&table, &[15, 11, 10, 99]);
    assert_eq!(lookup.found[..4], [1, 0, 1, 0]);
    assert_eq!([0, 2].map(|at| lookup.values.row_numbers()[at]), [2, 0]);
}

#[test]
fn a_narrow_row_is_the_value_in_its_bucket() {
    let table = table(&[1 << 40, 5], JoinKind::Inner);
    assert_eq!(table.kind, TableKind::Inline);
    let lookup = look_up(&table, &[5]);
    assert_eq!(table.rows(&lookup.values).row(0), b"x\0\0\0\0\0\0\x01");
}

#[test]
fn the_rows_of_a_repeated_key_are_one_run() {
    let table = table(&[7, 1 << 40, 7, 7], JoinKind::Inner);
    assert_eq!(
        (table.kind, table.statistics.distinct, table.statistics.longest_run),
        (TableKind::Runs, 2, 3)
    );
    let lookup = look_up(&table, &[1 << 40, 7]);
    assert_eq!([0, 1].map(|at| lookup.values.runs()[at].len()), [1, 3]);
}

#[test]
fn a_semi_join_keeps_only_the_keys() {
    let table = table(&[7, 1 << 40, 7], JoinKind::Semi);
    assert_eq!((table.kind, table.value_bytes()), (TableKind::Set, 0));
    assert_eq!(look_up(&table, &[7, 0, 1 << 40]).found[..3], [1, 0, 1]);
}

#[test]
fn a_bloom_filter_passes_its_keys_and_few_others() {
    let (filter, mut rng) =
        (BloomFilter::new(&Budget::new(None, None), 500).unwrap(), fastrand::Rng::with_seed(1));
    let hashes: Vec<u64> = (0..2000).map(|_| rng.u64(..)).collect();
    hashes[..1000].iter().for_each(|&hash| filter.insert(filter.word_of(hash), hash));
    let passing = |hashes: &[u64]| {
        hashes.iter().filter(|&&hash| filter.may_contain(filter.word_of(hash), hash)).count()
    };
    assert!(passing(&hashes[..1000]) == 1000 && passing(&hashes[1000..]) < 30);
}
