//! Compares a join's output with the oracle's, cell by cell.

use std::collections::HashMap;

use arrow_array::{Array, RecordBatch};
use keyweld::{ErrorKind, JoinKind, Joined, Result, Stats};

use super::Case;
use super::oracle::Row;
use crate::support::{NULL, cells, drain, rows};

/// The text of each cell of an input, by the column's name.
type Cells = HashMap<String, Vec<String>>;

fn cells_by_name(batch: &RecordBatch) -> Cells {
    let names = batch.schema_ref().fields().iter().map(|field| field.name().clone());
    names.zip(batch.columns().iter().map(|column| cells(column))).collect()
}

impl Case {
    fn cell(&self, inputs: &[Cells; 2], name: &str, row: Row) -> Option<String> {
        let [left, right] = [(&inputs[0], row.left), (&inputs[1], row.right)]
            .map(|(cells, row)| cells.get(name).zip(row).map(|(cells, row)| cells[row].clone()));
        match name {
            "mark" => row.mark.map(|mark| mark.to_string()),
            "left_row" => row.left.map(|row| row.to_string()),
            "right_row" => row.right.map(|row| row.to_string()),
            _ if self.options.how == JoinKind::Right => right.or(left),
            _ => left.or(right),
        }
    }

    /// Panics unless `outcome` is the join's whole result, or the error that it must give.
    pub fn check(&self, outcome: Result<Vec<RecordBatch>>) {
        let (expected, batches) = match (self.expected(), outcome) {
            (Some(expected), Ok(batches)) => (expected, batches),
            (None, Err(error)) if error.kind() == ErrorKind::Data => return,
            (_, Err(error)) => panic!("{error}\n{self:?}"),
            (None, Ok(_)) => panic!("a second match went unnoticed\n{self:?}"),
        };
        let (names, inputs) = (self.output_names(), [self.left.whole(), self.right.whole()]);
        for batch in &batches {
            self.check_form(batch, &names, &inputs);
        }
        let inputs = inputs.each_ref().map(cells_by_name);
        let line = |row: Row| {
            let cell = |name: &String| self.cell(&inputs, name, row).unwrap_or(NULL.into());
            names.iter().map(cell).collect::<Vec<_>>().join(",")
        };
        let (mut expected, mut found): (Vec<_>, _) =
            (expected.into_iter().map(line).collect(), rows(&batches));
        if !self.options.ordered {
            expected.sort_unstable();
            found.sort_unstable();
        }
        if let Some(at) = (0..expected.len().max(found.len())).find(|&at| expected.get(at) != found.get(at)) {
            let (due, came) = ((expected.get(at), expected.len()), (found.get(at), found.len()));
            panic!("row {at} of {names:?}, and the count, should be {due:?}, not {came:?}\n{self:?}");
        }
    }

    fn check_form(&self, batch: &RecordBatch, names: &[String], inputs: &[RecordBatch; 2]) {
        let most_rows = self.options.batch_rows.unwrap_or(usize::MAX);
        assert!(
            (1..=most_rows).contains(&batch.num_rows()),
            "a batch of {} rows\n{self:?}",
            batch.num_rows()
        );
        let fields = batch.schema_ref().fields();
        assert!(fields.iter().map(|field| field.name()).eq(names), "{fields:?}\n{self:?}");
        for (field, column) in fields.iter().zip(batch.columns()) {
            column.to_data().validate_full().unwrap_or_else(|error| panic!("{field}: {error}\n{self:?}"));
            assert_eq!(column.data_type(), field.data_type(), "{self:?}");
            assert!(field.is_nullable() || column.null_count() == 0, "{field} has NULLs\n{self:?}");
            let sources: Vec<_> =
                inputs.iter().filter_map(|input| input.column_by_name(field.name())).collect();
            let is_merged = sources.len() == 2 && self.options.how == JoinKind::Full;
            let keeps_type = sources.iter().any(|source| source.data_type() == field.data_type());
            assert!(sources.is_empty() || is_merged || keeps_type, "{field} changed its type\n{self:?}");
        }
    }

    /// Reads the join to its end, and checks its rows and its counts.
    pub fn verify(&self, joined: Result<Joined>) -> Stats {
        let mut joined = joined.unwrap_or_else(|error| panic!("{error}\n{self:?}"));
        let (outcome, stats) = (drain(&mut joined), joined.stats());
        let counted =
            outcome.as_ref().ok().map(|batches| batches.iter().map(RecordBatch::num_rows).sum::<usize>());
        self.check(outcome);
        if let Some(rows) = counted {
            assert_eq!(stats.output_rows, rows as u64, "{self:?}");
            let counts = self.options.count_matches && self.shows() == [true, true];
            if counts || stats.left_rows_matched.is_some() {
                assert_eq!(stats.left_rows_matched, Some(self.left_rows_matched()), "{self:?}");
            }
        }
        stats
    }
}
