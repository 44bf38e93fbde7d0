//! Cuts a join down to a size at which every setting can be timed within the budget.

use std::time::{Duration, Instant};

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use arrow_array::{BooleanArray, RecordBatch};
use arrow_select::filter::filter_record_batch;
use keyweld::{JoinKind, Options, Side};

use super::checksum::Checksum;
use super::knobs::{self, Change};
use super::workload::{MemoryTable, Workload};

/// Times of fewer rows say little about more.
const MIN_ROWS: usize = 32 << 10;
/// The output may grow faster than the inputs, so the sample grows in steps.
const MAX_GROWTH: f64 = 4.0;
/// A smaller step is not worth measuring.
const MIN_GROWTH: f64 = 1.3;
/// Each step aims a little short, so that noise does not take it past the budget.
const MARGIN: f64 = 0.85;
/// The timed runs of each setting that the budget should hold.
const PLANNED_REPEATS: u32 = 5;

/// `whole`, or about the largest sample of it on which the changes `asked` can be tried within `budget`.
pub fn fit(whole: &Workload, asked: &[Change], budget: Duration) -> Result<Workload> {
    let all_rows = whole.sides[0].rows().max(whole.sides[1].rows());
    let mut fitting = None;
    let mut rows = MIN_ROWS;
    while rows < all_rows || fitting.is_some() {
        let sample = if rows < all_rows { of(whole, rows)? } else { whole.clone() };
        let room = budget.as_secs_f64() / search_time(&sample, asked)?.as_secs_f64();
        if room < 1.0 {
            return Ok(fitting.unwrap_or(sample));
        }
        if rows >= all_rows || room < MIN_GROWTH {
            return Ok(sample);
        }
        rows = (rows as f64 * (room * MARGIN).min(MAX_GROWTH)) as usize;
        fitting = Some(sample);
    }
    Ok(whole.clone())
}

/// About how long it takes to check and time the defaults and every change.
fn search_time(workload: &Workload, asked: &[Change]) -> Result<Duration> {
    let start = Instant::now();
    let (_, stats) = Checksum::of(workload, &[])?;
    let check_time = start.elapsed();
    let run_time = Duration::from_secs_f64(workload.run(&[], |_| Ok(()))?.0);
    let changes =
        if asked.is_empty() { knobs::around(&stats, &workload.options)?.len() } else { asked.len() };
    Ok((check_time + run_time * PLANNED_REPEATS) * (changes as u32 + 1))
}

/// The first `rows` of the larger side. Of the other, the same share and also the rows that match those,
/// since two independent samples would hardly match.
fn of(whole: &Workload, rows: usize) -> Result<Workload> {
    let larger = if whole.sides[0].rows() >= whole.sides[1].rows() { Side::Left } else { Side::Right };
    let (large, small) = (whole.side(larger), whole.side(larger.other()));
    let share = (small.rows() as f64 * rows as f64 / large.rows() as f64).ceil() as usize;
    let large = first_rows(large, rows);
    let small = if whole.options.how == JoinKind::Cross {
        first_rows(small, share)
    } else {
        let matched = matched_rows(whole, larger, small, &large)?;
        // The smaller side stays the smaller, and rows that match have the first claim on its room.
        let others = share.min(rows.saturating_sub(matched.iter().filter(|&&is_matched| is_matched).count()));
        let keep = matched.into_iter().enumerate().map(|(row, is_matched)| is_matched || row < others);
        first_rows(&filtered(small, keep)?, rows)
    };
    let sides = if larger == Side::Left { [large, small] } else { [small, large] };
    Ok(Workload { sides, is_sample: true, ..whole.clone() })
}

/// For each row of `small`, whether `large`, which is from the side `larger`, has its key.
fn matched_rows(
    whole: &Workload,
    larger: Side,
    small: &MemoryTable,
    large: &MemoryTable,
) -> Result<Vec<bool>> {
    let (how, [left, right]) = match larger {
        Side::Left => (JoinKind::RightSemi, [large, small]),
        Side::Right => (JoinKind::Semi, [small, large]),
    };
    let Options { on, left_on, right_on, nulls_equal, threads, .. } = whole.options.clone();
    let options =
        Options { how, on, left_on, right_on, nulls_equal, threads, row_numbers: true, ..Options::default() };
    let mut joined = keyweld::join(left.input(), right.input(), &options)?;
    let mut matched = vec![false; small.rows()];
    while let Some(batch) = joined.next_batch().map_err(|error| whole.locate(error))? {
        let numbers = batch.column(batch.num_columns() - 1).as_primitive::<UInt64Type>();
        numbers.values().iter().for_each(|&row| matched[row as usize] = true);
    }
    Ok(matched)
}

fn first_rows(table: &MemoryTable, mut rows: usize) -> MemoryTable {
    let batches = table.batches.iter().map_while(|batch| {
        let taken = (rows > 0).then(|| batch.slice(0, rows.min(batch.num_rows())))?;
        rows -= taken.num_rows();
        Some(taken)
    });
    MemoryTable { schema: table.schema.clone(), batches: batches.collect() }
}

fn filtered(table: &MemoryTable, mut keep: impl Iterator<Item = bool>) -> Result<MemoryTable> {
    let filter = |batch: &RecordBatch| {
        filter_record_batch(batch, &BooleanArray::from(Vec::from_iter(keep.by_ref().take(batch.num_rows()))))
    };
    Ok(MemoryTable {
        schema: table.schema.clone(),
        batches: table.batches.iter().map(filter).collect::<Result<_, _>>()?,
    })
}
