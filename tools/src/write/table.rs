//! A readable table of the first rows, for a terminal.

use std::io::Write;

use anyhow::Result;
use arrow_array::RecordBatch;
use arrow_schema::Fields;
use comfy_table::ContentArrangement;

use super::Encoder;
use super::destination::Writer;
use super::text::plain_cells;
use crate::report::{count, printable};

const MAX_ROWS: usize = 40;
const MAX_CELL_CHARS: usize = 40;
/// The border and padding of one column.
const COLUMN_FRAME: usize = 3;

pub fn new_table() -> comfy_table::Table {
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::UTF8_FULL_CONDENSED);
    table.set_content_arrangement(ContentArrangement::Disabled);
    table
}

pub struct TablePreview {
    terminal: Writer,
    fields: Fields,
    /// The cells of each column, after its name.
    columns: Vec<Vec<String>>,
    rows: usize,
}

impl TablePreview {
    pub fn new(terminal: Writer, fields: &Fields) -> Self {
        let columns = fields.iter().map(|field| vec![truncated(field.name())]).collect();
        Self { terminal, fields: fields.clone(), columns, rows: 0 }
    }
}

fn truncated(text: &str) -> String {
    let start: String = text.chars().take(4 * MAX_CELL_CHARS).collect();
    console::truncate_str(&printable(&start), MAX_CELL_CHARS, "…").into()
}

impl Encoder for TablePreview {
    fn add(&mut self, batch: RecordBatch) -> Result<()> {
        let first = batch.slice(0, batch.num_rows().min(MAX_ROWS.saturating_sub(self.rows)));
        self.rows += batch.num_rows();
        for ((column, values), field) in self.columns.iter_mut().zip(first.columns()).zip(&self.fields) {
            let cells = plain_cells(field, values)?;
            column.extend((0..values.len()).map(|row| truncated(&String::from_utf8_lossy(cells.get(row)))));
        }
        Ok(())
    }

    fn finish(mut self: Box<Self>) -> Result<()> {
        let (screen, mut width) = (usize::from(console::Term::stdout().size().1), 1);
        let fitting = self.columns.iter().take_while(|column| {
            width +=
                COLUMN_FRAME + column.iter().map(|cell| console::measure_text_width(cell)).max().unwrap_or(0);
            width <= screen
        });
        let (columns, rows) = (fitting.count().max(1), self.rows.min(MAX_ROWS));
        let row = |row: usize| self.columns.iter().take(columns).map(move |column| &column[row]);
        let mut table = new_table();
        table.set_header(row(0)).add_rows((1..=rows).map(row));
        crate::report::end_progress();
        writeln!(self.terminal, "{table}")?;
        if rows < self.rows || columns < self.columns.len() {
            let (all_rows, all_columns) = (count(self.rows as u64), self.columns.len());
            writeln!(
                self.terminal,
                "Showing {rows} of {all_rows} rows and {columns} of {all_columns} columns. \
                 For all of them, give -o FILE or use a pipe."
            )?;
        }
        Ok(())
    }
}
