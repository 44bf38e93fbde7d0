//! Tells whether two runs gave the same rows, in whatever order and batches.

use std::collections::VecDeque;

use anyhow::Result;
use arrow_array::RecordBatch;
use arrow_row::{RowConverter, SortField};
use keyweld::Stats;
use xxhash_rust::xxh3::xxh3_64;

use super::knobs::Change;
use super::workload::Workload;
use crate::task::Task;

const MAX_TASKS: usize = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Checksum {
    pub rows: u64,
    /// The sum of the rows' hashes.
    pub sum: u64,
}

impl Checksum {
    /// Runs the join once. Hashing costs more than joining, so this run is not timed.
    pub fn of(workload: &Workload, changes: &[Change]) -> Result<(Self, Stats)> {
        let (mut total, mut tasks) = (Self::default(), VecDeque::<Task<u64>>::new());
        let (_, stats) = workload.run(changes, |batch| {
            total.rows += batch.num_rows() as u64;
            tasks.push_back(workload.pool.spawn(move || sum_of_hashes(&batch)));
            total.add(tasks.drain(..tasks.len().saturating_sub(MAX_TASKS)))
        })?;
        total.add(tasks.into_iter())?;
        Ok((total, stats))
    }

    fn add(&mut self, tasks: impl Iterator<Item = Task<u64>>) -> Result<()> {
        for task in tasks {
            self.sum = self.sum.wrapping_add(task.wait()?);
        }
        Ok(())
    }
}

fn sum_of_hashes(batch: &RecordBatch) -> Result<u64> {
    let fields = batch.columns().iter().map(|column| SortField::new(column.data_type().clone())).collect();
    let rows = RowConverter::new(fields)?.convert_columns(batch.columns())?;
    Ok(rows.iter().map(|row| xxh3_64(row.data())).fold(0, u64::wrapping_add))
}
