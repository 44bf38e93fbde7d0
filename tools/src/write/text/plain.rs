//! Values as people write them, before any quoting.

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::NullBuffer;
use arrow_schema::{DataType, Field};

use super::json;
use crate::cells::{Cells, CellsBuilder};
use crate::nested::decoded;
use crate::read::is_text;

/// Nested values are JSON, and NULL is nothing.
pub fn plain_cells(field: &Field, values: &ArrayRef) -> Result<Cells> {
    let cells = if is_text(values.data_type()) {
        Cells::from(arrow_cast::cast(values, &DataType::Utf8)?.as_string())
    } else if decoded(values.data_type()).is_nested() {
        json::cells(field, values)?
    } else {
        let text =
            keyweld::format_text(values, field).with_context(|| format!("column {:?}", field.name()))?;
        return Ok(Cells::from(&text));
    };
    // Arrow allows any bytes under a NULL.
    let has_bytes =
        |nulls: &NullBuffer| (!nulls.inner()).set_indices().any(|row| !cells.range(row).is_empty());
    let Some(nulls) = values.logical_nulls().filter(has_bytes) else { return Ok(cells) };
    let mut cleared = CellsBuilder::with_capacity(values.len(), 8 * values.len());
    for (row, is_valid) in nulls.iter().enumerate() {
        if is_valid {
            cleared.bytes.extend_from_slice(cells.get(row));
        }
        cleared.end_cell();
    }
    Ok(cleared.finish())
}
