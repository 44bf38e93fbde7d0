//! A column that the join sees, and how it is made from a column of the file.

use std::sync::Arc;

use anyhow::Result;
use arrow_array::builder::StringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_cast::display::FormatOptions;
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{DataType, Field};

use super::JSON_TEXT;

/// Makes a cast fail where it would give NULL.
pub const STRICT: CastOptions = CastOptions { safe: false, format_options: FormatOptions::new() };

#[derive(Clone)]
pub struct Column {
    pub field: Field,
    /// The file's column. Without one, nothing is decoded and every value is NULL.
    pub from: Option<usize>,
    pub conversion: Conversion,
}

/// What is done to text before it is read as the column's type.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Conversion {
    pub trim: bool,
    pub fold_case: bool,
}

impl Column {
    pub(super) fn new(at: usize, field: &Field) -> Self {
        Self { field: field.clone(), from: Some(at), conversion: Conversion::default() }
    }

    /// Reads the column's text as values of `data_type`.
    pub fn set_type(&mut self, data_type: DataType) {
        self.field.set_data_type(data_type);
        self.field.set_nullable(true);
        self.field.metadata_mut().retain(|key, _| {
            key != keyweld::UNTYPED && key != JSON_TEXT && !key.starts_with("ARROW:extension:")
        });
    }

    /// Leaves the column undecoded. Its name stays, since the other columns' output names depend on it.
    pub fn skip(&mut self) {
        self.set_type(DataType::Null);
        self.from = None;
    }

    pub(super) fn convert(&self, values: &ArrayRef) -> Result<ArrayRef> {
        let wanted = self.field.data_type();
        if self.conversion == Conversion::default() && values.data_type() == wanted {
            return Ok(values.clone());
        }
        let mut text = cast_with_options(values, &DataType::Utf8, &STRICT)?;
        if self.conversion != Conversion::default() {
            text = self.conversion.apply(&text);
        }
        Ok(if *wanted == DataType::Utf8 {
            text
        } else {
            keyweld::parse_text(&text, self.field.name(), wanted)?
        })
    }
}

impl Conversion {
    fn apply(self, text: &ArrayRef) -> ArrayRef {
        let text = text.as_string::<i32>();
        let mut converted = StringBuilder::with_capacity(text.len(), text.values().len());
        let mut folded = String::new();
        for value in text {
            let value = value.map(|value| if self.trim { value.trim() } else { value });
            match value {
                Some(value) if self.fold_case => {
                    fold_case(value, &mut folded);
                    converted.append_value(&folded);
                }
                _ => converted.append_option(value),
            }
        }
        Arc::new(converted.finish())
    }
}

fn fold_case(text: &str, folded: &mut String) {
    folded.clear();
    if text.is_ascii() {
        folded.push_str(text);
        folded.make_ascii_lowercase();
    } else {
        // By way of upper case, so that "ß" meets "SS" and both Greek sigmas meet.
        folded.extend(text.to_lowercase().to_uppercase().chars().flat_map(char::to_lowercase));
    }
}

/// Whether the values are text, in any encoding.
pub fn is_text(data_type: &DataType) -> bool {
    match data_type {
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => true,
        DataType::Dictionary(_, values) => is_text(values),
        DataType::RunEndEncoded(_, values) => is_text(values.data_type()),
        _ => false,
    }
}

/// The type that holds a column of JSON numbers exactly, if they are kept as they were written.
pub fn number_type(field: &Field) -> Option<DataType> {
    field.metadata().get(JSON_TEXT)?.parse().ok()
}
