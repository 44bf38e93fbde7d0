//! Runtime filters never change a result, and say what the table holds.

use std::sync::Arc;
use std::task::Waker;

use arrow_array::{
    ArrayRef, Float64Array, Int32Array, Int64Array, RecordBatch, StringArray, StringViewArray,
};
use arrow_cast::display::array_value_to_string;
use arrow_select::filter::filter_record_batch;
use keyweld::operator::{Build, Step, Table};
use keyweld::{JoinKind, Options, Side, Stress};

fn batch(columns: Vec<ArrayRef>) -> RecordBatch {
    let named = ["a", "b"].into_iter().zip(columns).map(|(name, column)| (name, column, true));
    RecordBatch::try_from_iter_with_nullable(named).unwrap()
}

fn table(left: &RecordBatch, right: &RecordBatch, options: &Options) -> Table {
    let build = Build::new(&left.schema(), &right.schema(), options).unwrap();
    build.push(if build.side() == Side::Left { left } else { right }.clone()).unwrap();
    build.seal().unwrap();
    while !matches!(build.work(Waker::noop()).unwrap(), Step::Finished) {}
    build.table().unwrap()
}

fn rows(batch: &RecordBatch) -> Vec<String> {
    let cells = |row| batch.columns().iter().map(move |column| array_value_to_string(column, row).unwrap());
    (0..batch.num_rows()).map(|row| cells(row).collect::<Vec<_>>().join(",")).collect()
}

fn joined(left: &RecordBatch, right: &RecordBatch, options: &Options) -> Vec<String> {
    let batches = keyweld::join(left.clone(), right.clone(), options).unwrap();
    let mut all: Vec<_> = batches.flat_map(|batch| rows(&batch.unwrap())).collect();
    all.sort();
    all
}

#[test]
fn a_filter_is_offered_just_where_it_changes_no_result() {
    use JoinKind::*;
    let left = batch(vec![Arc::new(Int32Array::from_iter((0..90).map(Some).chain([None])))]);
    let right = batch(vec![Arc::new(Int64Array::from_iter((60..150).map(Some).chain([None])))]);
    for (side, offered) in [
        (Side::Right, &[Inner, Right, Semi, RightSemi, RightAnti][..]),
        (Side::Left, &[Inner, Left, Semi, Anti, RightSemi, Single]),
    ] {
        for how in JoinKind::ALL.into_iter().filter(|how| *how != Cross) {
            let can_equal = !matches!(how, Mark | NotIn);
            for (nulls_equal, table_rows) in [(false, None), (can_equal, None), (false, Some(8))] {
                let stress = Stress { table_rows, ..Stress::default() };
                let nulls_equal = vec![nulls_equal];
                let options = Options { how, nulls_equal, stress, build: Some(side), ..Options::on(["a"]) };
                let filter = table(&left, &right, &options).runtime_filter().unwrap();
                assert_eq!(filter.is_some(), offered.contains(&how), "{how}, {side} built");
                let Some(filter) = filter else { continue };
                let mut inputs = [left.clone(), right.clone()];
                let probed = &mut inputs[usize::from(side == Side::Left)];
                *probed = filter_record_batch(probed, &filter.test(probed).unwrap()).unwrap();
                assert!(probed.num_rows() < 45);
                assert_eq!(joined(&inputs[0], &inputs[1], &options), joined(&left, &right, &options));
            }
        }
    }
}

#[test]
fn range_and_keys_follow_the_rules_for_keys() {
    let texts = [Some("pear"), None, Some("a text that is too long for a view"), Some("pear")];
    let floats = |values: [f64; 4]| Arc::new(Float64Array::from(values.to_vec()));
    let right = batch(vec![Arc::new(StringViewArray::from_iter(texts)), floats([-0.0, 1.0, f64::NAN, 0.0])]);
    let left = batch(vec![Arc::new(StringArray::from_iter(texts)), floats([0.0, 1.0, -f64::NAN, -0.0])]);
    let filter = table(&left, &right, &Options::on(["a", "b"])).runtime_filter().unwrap().unwrap();
    assert_eq!(rows(filter.range()), ["a text that is too long for a view,", "pear,"]);
    assert_eq!(rows(filter.keys().unwrap()), ["a text that is too long for a view,NaN", "pear,0.0"]);
    assert_eq!(filter.test(&left).unwrap(), vec![true, false, true, true].into());
    assert!(filter.test(&left.project(&[1, 0]).unwrap()).is_err());
    assert!(filter.test(&left.project(&[0]).unwrap()).is_err());
}

#[test]
fn keys_are_listed_while_they_are_few() {
    for (count, listed) in [(0, Some(0)), (1024, Some(1024)), (1025, None)] {
        let keys = batch(vec![Arc::new(Int64Array::from_iter_values((0..3 * count).map(|row| row % count)))]);
        let filter = table(&keys, &keys, &Options::on(["a"])).runtime_filter().unwrap().unwrap();
        assert_eq!(filter.keys().map(RecordBatch::num_rows), listed);
        assert_eq!(filter.test(&keys).unwrap().false_count(), 0);
    }
}
