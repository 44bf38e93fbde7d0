//! The closing lines of a join: how many rows matched, and a hint when none did.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arrow_array::RecordBatch;
use arrow_cast::display::array_value_to_string;
use bytesize::ByteSize;
use keyweld::{JoinKind, Stats};

use crate::plan::FileJoin;
use crate::report::{self, count, excerpt};

/// The first key of a file that has no NULL in it.
#[derive(Clone)]
pub struct KeySample {
    columns: Vec<usize>,
    text: Arc<OnceLock<String>>,
}

impl KeySample {
    pub fn new(columns: Vec<usize>) -> Self {
        Self { columns, text: Arc::default() }
    }

    pub fn offer(&self, batch: &RecordBatch) {
        if self.text.get().is_some() {
            return;
        }
        let nulls: Vec<_> = self.columns.iter().filter_map(|&at| batch.column(at).logical_nulls()).collect();
        if let Some(row) = (0..batch.num_rows()).find(|&row| nulls.iter().all(|nulls| nulls.is_valid(row))) {
            let value =
                |&at: &usize| excerpt(&array_value_to_string(batch.column(at), row).unwrap_or_default());
            self.text.get_or_init(|| self.columns.iter().map(value).collect::<Vec<_>>().join(", "));
        }
    }
}

pub fn print(stats: &Stats, plan: &FileJoin, samples: &[KeySample; 2], time: Duration) {
    let shows_only_matches =
        matches!(plan.options.how, JoinKind::Inner | JoinKind::Semi | JoinKind::RightSemi);
    let is_empty = shows_only_matches && plan.options.filter.is_none() && stats.output_rows == 0;
    if stats.left_rows_matched.map_or(is_empty, |matched| matched == 0) && !plan.keys.is_empty() {
        report::note(&nothing_matched(stats, plan, samples));
    }
    if !report::on_terminal() {
        return;
    }
    let mut line = rows_and_time(stats.output_rows, time);
    if let Some(matched) = stats.left_rows_matched {
        let (all, unmatched) = (count(stats.left_rows), count(stats.left_rows.saturating_sub(matched)));
        line += &format!(" Left rows: {all}, of which {} matched and {unmatched} unmatched.", count(matched));
    }
    if stats.spilled_bytes > 0 {
        line += &format!(" {} went to disk.", ByteSize(stats.spilled_bytes));
    }
    report::say(&line);
}

pub fn rows_and_time(rows: u64, time: Duration) -> String {
    format!("{} row{} in {:.2} s.", count(rows), if rows == 1 { "" } else { "s" }, time.as_secs_f64())
}

fn nothing_matched(stats: &Stats, plan: &FileJoin, samples: &[KeySample; 2]) -> String {
    let rows = [stats.left_rows, stats.right_rows];
    let [left, right] = [0, 1].map(|side| {
        let name = &plan.tables[side].source.name;
        match samples[side].text.get() {
            Some(key) => format!("a key of {name} is {key}"),
            None if rows[side] == 0 => format!("no row was read from {name}"),
            None => format!("every key of {name} is empty"),
        }
    });
    let advice = match plan.options.condition {
        _ if samples.iter().any(|sample| sample.text.get().is_none()) => "",
        Some(_) => ". Pairs must also pass --condition",
        None => ". Keys are compared exactly; see --trim, --ignore-case and --types",
    };
    format!("no rows matched: {left}, and {right}{advice}")
}
