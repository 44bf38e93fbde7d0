//! What many tests need: small batches in, and rows as text out.

use arrow_array::{Array, RecordBatch};
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use keyweld::{Joined, Result};

/// How [`cells`] shows NULL.
pub const NULL: &str = "-";

pub fn cells(column: &dyn Array) -> Vec<String> {
    let formatter = ArrayFormatter::try_new(column, &FormatOptions::new().with_null(NULL)).unwrap();
    (0..column.len()).map(|row| formatter.value(row).to_string()).collect()
}

/// Each row's cells, with commas between.
pub fn rows(batches: &[RecordBatch]) -> Vec<String> {
    let lines = |batch: &RecordBatch| {
        let columns: Vec<_> = batch.columns().iter().map(|column| cells(column)).collect();
        let line = move |row: usize| columns.iter().map(|cells| &*cells[row]).collect::<Vec<_>>().join(",");
        (0..batch.num_rows()).map(line)
    };
    batches.iter().flat_map(lines).collect()
}

pub fn drain(joined: &mut Joined) -> Result<Vec<RecordBatch>> {
    std::iter::from_fn(|| joined.next_batch().transpose()).collect()
}
