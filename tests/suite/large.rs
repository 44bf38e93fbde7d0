//! Joins that are large enough for many partitions, the Bloom filter and skew, against a hash map.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, ArrayRef, Int64Array, RecordBatch, StringArray};
use fastrand::Rng;
use keyweld::JoinKind::{self, *};
use keyweld::{Input, Kernel, Options, Side, Stats};

use crate::model::{for_seeds, one_in, pick};
use crate::support::{MIB, batch, count, counting, limited, numbers, on_k, stream, table};

type Keys = Vec<Option<i64>>;

/// How a number becomes a key.
#[derive(Clone, Copy, Debug)]
enum Spelling {
    Dense,
    Sparse,
    /// Text of at least this length.
    Text(usize),
}

/// The key `k`, the row's number `id` and, if `is_wide`, text that repeats the number.
fn input(keys: &Keys, spelling: Spelling, is_wide: bool) -> Input {
    let spell = |factor: i64| keys.iter().map(move |key| key.map(|key| key.wrapping_mul(factor)));
    let key: ArrayRef = match spelling {
        Spelling::Dense => Arc::new(Int64Array::from_iter(spell(1))),
        Spelling::Sparse => Arc::new(Int64Array::from_iter(spell(0x5851_f42d_4c95_7f2d))),
        Spelling::Text(width) => {
            Arc::new(StringArray::from_iter(spell(1).map(|key| key.map(|key| format!("{key:width$}")))))
        }
    };
    let notes = (0..keys.len()).map(|row| (is_wide && row % 7 > 0).then(|| format!("{row:<0$}", row % 40)));
    let whole = batch([
        ("k", key),
        ("id", numbers(0..keys.len(), |row| row)),
        ("note", Arc::new(StringArray::from_iter(notes))),
    ]);
    let slice = |start: usize| whole.slice(start, 10_007.min(keys.len() - start));
    Input::from_batches(whole.schema(), (0..keys.len()).step_by(10_007).map(slice).collect())
}

/// The numbers of the left and right row of each output row, in order.
fn expected(left: &Keys, right: &Keys, how: JoinKind) -> Vec<[Option<i64>; 2]> {
    let mut places = HashMap::<i64, Vec<i64>>::new();
    (0..)
        .zip(right)
        .for_each(|(row, key)| key.iter().for_each(|&key| places.entry(key).or_default().push(row)));
    let (mut rows, mut matched) = (Vec::new(), vec![false; right.len()]);
    for (row, key) in (0..).zip(left) {
        let matches = key.and_then(|key| places.get(&key)).map_or(&[][..], Vec::as_slice);
        matches.iter().for_each(|&other| matched[other as usize] = true);
        if matches!(how, Inner | Left | Right | Full) {
            rows.extend(matches.iter().map(|&other| [Some(row), Some(other)]));
        }
        if if matches.is_empty() { matches!(how, Left | Full | Anti) } else { how == Semi } {
            rows.push([Some(row), None]);
        }
    }
    let comes_alone =
        |matched| if matched { how == RightSemi } else { matches!(how, Right | Full | RightAnti) };
    rows.extend(
        (0..).zip(matched).filter(|&(_, matched)| comes_alone(matched)).map(|(row, _)| [None, Some(row)]),
    );
    rows
}

/// The `id` of each row from one side, once its `note` is known to belong to it.
fn ids(batch: &RecordBatch, suffix: Option<&str>) -> Keys {
    let Some(suffix) = suffix else { return vec![None; batch.num_rows()] };
    let ids = batch[&format!("id{suffix}")].as_primitive::<Int64Type>();
    if let Some(notes) = batch.column_by_name(&format!("note{suffix}")) {
        let notes =
            notes.as_string::<i32>().iter().map(|note| note.map(|note| note.trim_end().parse().unwrap()));
        assert!(notes.eq(ids.iter().map(|id| id.filter(|id| id % 7 > 0))));
    }
    ids.iter().collect()
}

fn verify(left: &Keys, right: &Keys, spelling: Spelling, is_wide: bool, options: &Options) -> Stats {
    let suffixes = match options.how {
        Semi | Anti => [Some(""), None],
        RightSemi | RightAnti => [None, Some("")],
        _ => [Some(""), Some("_right")],
    };
    let names = &["id", "note"][..1 + usize::from(is_wide)];
    let select =
        suffixes.iter().flatten().flat_map(|suffix| names.iter().map(move |name| format!("{name}{suffix}")));
    let options = Options { select: Some(select.collect()), ..options.clone() };
    let [left_input, right_input] = [left, right].map(|keys| input(keys, spelling, is_wide));
    let (mut joined, mut found) = (keyweld::join(left_input, right_input, &options).unwrap(), Vec::new());
    while let Some(batch) = joined.next_batch().unwrap() {
        assert!(batch.columns().iter().all(|column| column.to_data().validate_full().is_ok()));
        let [left, right] = suffixes.map(|suffix| ids(&batch, suffix));
        found.extend(left.into_iter().zip(right).map(<[_; 2]>::from));
    }
    if !options.ordered {
        found.sort_unstable_by_key(|&[left, right]| (left.unwrap_or(i64::MAX), right));
    }
    let (expected, stats) = (expected(left, right, options.how), joined.stats());
    assert!(found == expected, "{} rows for {}: {spelling:?}, {options:?}", found.len(), expected.len());
    assert!(stats.peak_memory_bytes <= stats.memory_limit, "{spelling:?}, {options:?}, {stats:?}");
    stats
}

fn shuffled(rows: i64, rng: &mut Rng) -> Keys {
    let mut keys: Keys = (0..rows).map(Some).collect();
    rng.shuffle(&mut keys);
    keys
}

fn drawn(rows: usize, below: i64, rng: &mut Rng) -> Keys {
    (0..rows).map(|_| Some(rng.i64(0..below)).filter(|_| !one_in(rng, 1000))).collect()
}

fn building_right(how: JoinKind) -> Options {
    Options { build: Some(Side::Right), threads: Some(3), ..on_k(how) }
}

#[test]
fn random_joins_agree_with_a_hash_map() {
    for_seeds(32, |rng| {
        let rows = pick(rng, &[3_000, 50_000, 120_000]);
        let distinct = rows / pick(rng, &[1, 1, 2, 9]);
        let right = if distinct == rows { shuffled(rows, rng) } else { drawn(rows as usize, distinct, rng) };
        let mut left = drawn(pick(rng, &[20_000, 70_000]), distinct * pick(rng, &[1, 2, 20]), rng);
        if one_in(rng, 4) {
            left.sort_unstable();
        }
        let spelling = pick(
            rng,
            &[Spelling::Dense, Spelling::Sparse, Spelling::Text(1), Spelling::Text(12), Spelling::Text(30)],
        );
        let options = Options {
            build: Some(pick(rng, &[Side::Left, Side::Right, Side::Right])),
            ordered: one_in(rng, 3),
            reorder: true,
            threads: Some(pick(rng, &[1, 2, 5])),
            kernel: Some(pick(rng, &Kernel::available())),
            memory_limit: pick(rng, &[None, None, Some(4 * MIB), Some(16 * MIB)]),
            max_spill_rounds: pick(rng, &[None, Some(0)]),
            partitions: pick(rng, &[None, None, Some(1), Some(1024)]),
            seed: Some(rng.u64(..1 << 53)),
            ..on_k(pick(rng, &[Inner, Left, Right, Full, Semi, Anti, RightSemi, RightAnti]))
        };
        verify(&left, &right, spelling, rng.bool(), &options);
    });
}

#[test]
fn the_bloom_filter_loses_no_match() {
    let rng = &mut Rng::with_seed(1);
    let (left, right) = (drawn(400_000, 2_000_000, rng), shuffled(100_000, rng));
    for kernel in Kernel::available() {
        let options = Options { kernel: Some(kernel), ..building_right(Right) };
        let stats = verify(&left, &right, Spelling::Sparse, false, &options);
        assert!(stats.filter_rejected > 0 && stats.partitions > 1, "{stats:?}");
    }
}

#[test]
fn a_few_duplicates_among_unique_keys_are_all_found() {
    let rng = &mut Rng::with_seed(2);
    let (left, mut right) = (shuffled(100_000, rng), shuffled(100_000, rng));
    (right[99_999], right[61_234]) = (right[3], right[61_233]);
    for spelling in [Spelling::Dense, Spelling::Sparse, Spelling::Text(20)] {
        let stats =
            verify(&left, &right, spelling, false, &Options { ordered: true, ..building_right(Inner) });
        assert_eq!((stats.distinct_keys, stats.duplicate_rows, stats.most_rows_per_key), (99_998, 2, 2));
    }
}

#[test]
fn a_key_that_fills_most_of_the_table_keeps_its_order() {
    let rng = &mut Rng::with_seed(3);
    let right: Keys = (0..500_000).map(|row| Some(if row % 10 < 7 { 9 } else { row })).collect();
    let left = shuffled(50_000, rng);
    for (spelling, is_wide) in
        [(Spelling::Dense, false), (Spelling::Sparse, true), (Spelling::Text(20), false)]
    {
        let stats =
            verify(&left, &right, spelling, is_wide, &Options { ordered: true, ..building_right(Full) });
        assert_eq!(stats.most_rows_per_key, 350_001);
    }
}

#[test]
fn semi_and_anti_joins_see_partitions_of_every_round() {
    for how in [Semi, Anti] {
        let mut options = limited(how);
        options.stress.table_rows = Some(2000);
        let mut joined = keyweld::join(counting(400_000, 8), counting(200_000, 8), &options).unwrap();
        assert_eq!(count(&mut joined).unwrap(), 200_000);
        assert!(joined.stats().spill_rounds > 1);
    }
}

#[test]
fn buckets_are_sized_by_keys_and_not_by_their_duplicates() {
    let right = batch([("k", numbers(0..1_000_000, |row| (row % 3) << 50))]);
    let mut joined = keyweld::join(table("k 0 7"), right, &building_right(Inner)).unwrap();
    assert_eq!(count(&mut joined).unwrap(), 333_334);
    // The keys and their hashes take 16 MB. A bucket slot for each row would add 48.
    assert!(joined.stats().peak_memory_bytes < 32 * MIB, "{}", joined.stats().peak_memory_bytes);
}

#[test]
fn ranks_go_on_across_the_tasks_that_count_them() {
    let rng = &mut Rng::with_seed(4);
    let spread = |keys: Keys| keys.into_iter().map(|key| key.map(|key| 29 * key)).collect();
    let (left, right): (Keys, Keys) = (spread(drawn(50_000, 130_000, rng)), spread(shuffled(120_000, rng)));
    assert_eq!(verify(&left, &right, Spelling::Dense, true, &building_right(Full)).index, "direct");
}

#[test]
fn probe_rows_that_miss_a_hot_key_are_not_taken_one_by_one() {
    let right = batch([("k", numbers(0..200_000, |_| -1))]);
    let mut joined = keyweld::join(counting(300_000, 8), right, &building_right(Left)).unwrap();
    assert_eq!(count(&mut joined).unwrap(), 300_000);
    assert!(joined.stats().output_batches < 1000, "{:?}", joined.stats());
}

#[test]
fn rows_of_every_width_come_back_from_hundreds_of_partitions() {
    const ROWS: i64 = 2_000_000;
    // Some batches' values need four bytes, and others' eight.
    let value = |key: i64| if key % 300_000 < 100_000 { -key } else { key << 30 };
    let key = |row: i64| row.wrapping_mul(0x5851_f42d_4c95_7f2d);
    let right = stream(ROWS as usize, 50_000, move |rows| {
        batch([("k", numbers(rows.clone(), key)), ("v", numbers(rows, value))])
    });
    let left = stream(ROWS as usize, 50_000, move |rows| {
        let partner = |row: i64| row * 7919 % ROWS;
        batch([("k", numbers(rows.clone(), |row| key(partner(row)))), ("id", numbers(rows, partner))])
    });
    let options = Options { memory_limit: Some(64 * MIB), threads: Some(1), ..building_right(Inner) };
    let (mut joined, mut seen) = (keyweld::join(left, right, &options).unwrap(), vec![false; ROWS as usize]);
    for batch in joined.by_ref().map(Result::unwrap) {
        let [ids, values] = [1, 2].map(|column| batch.column(column).as_primitive::<Int64Type>().values());
        for (&id, &found) in ids.iter().zip(values) {
            assert!(found == value(id) && !std::mem::replace(&mut seen[id as usize], true), "{id}");
        }
    }
    let stats = joined.stats();
    assert!(!seen.contains(&false) && stats.spilled_partitions > 128 && stats.spill_rounds == 1, "{stats:?}");
    assert!(stats.peak_memory_bytes <= 64 * MIB, "{stats:?}");
}
