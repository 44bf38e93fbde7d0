//! A column that the join sees, and how it is made from a column of the file.

use std::sync::Arc;

use anyhow::Result;
use arrow_array::builder::StringBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, StringArray};
use arrow_cast::display::FormatOptions;
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::extension::Uuid;
use arrow_schema::{DataType, Field, FieldRef};

use super::json::{JSON_TEXT, is_json_text, stored_type};
use crate::nested::decoded;

/// Makes a cast fail where it would give NULL.
pub const STRICT: CastOptions = CastOptions { safe: false, format_options: FormatOptions::new() };

#[derive(Clone)]
pub struct Column {
    pub field: Field,
    /// The file's column. Without one, nothing is decoded and every value is NULL.
    pub from: Option<usize>,
    pub conversion: Conversion,
    /// The field as the file has it.
    stored: FieldRef,
    /// What the file's column holds, if it is from JSON Lines.
    json: Option<JsonValues>,
    /// Whether the user or the plan has chosen the column's type.
    has_chosen_type: bool,
}

#[derive(Clone, PartialEq)]
enum JsonValues {
    Strings,
    /// Numbers as they were written, with the narrowest type that holds them.
    Numbers(DataType),
}

/// What is done to text before it is read as the column's type.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Conversion {
    pub trim: bool,
    pub fold_case: bool,
}

impl Column {
    /// `is_from_text` says that the file is CSV or JSON Lines.
    pub(super) fn new(at: usize, stored: &FieldRef, is_from_text: bool) -> Self {
        // The text of CSV is marked as untyped, and that of other JSON values as JSON.
        let is_strings = is_from_text && stored.data_type().is_string() && stored.metadata().is_empty();
        Self {
            field: Field::clone(stored),
            from: Some(at),
            conversion: Conversion::default(),
            stored: stored.clone(),
            json: number_type(stored).map(JsonValues::Numbers).or(is_strings.then_some(JsonValues::Strings)),
            has_chosen_type: false,
        }
    }

    /// The narrowest type that holds this column's JSON numbers, unless it was given a type.
    pub fn json_number_type(&self) -> Option<DataType> {
        match &self.json {
            Some(JsonValues::Numbers(exact)) if !self.has_chosen_type => Some(exact.clone()),
            _ => None,
        }
    }

    /// Reads JSON numbers in the type in which Parquet and Arrow files store them.
    pub fn store_json_numbers(&mut self) {
        if let Some(exact) = self.json_number_type() {
            self.set_type(stored_type(&exact));
            self.has_chosen_type = false;
        }
    }

    /// This column of JSON Lines in the form in which it is compared with the key `other`, if that is another form.
    pub fn as_json_key(&self, other: &Self) -> Option<Self> {
        let theirs = other.json_number_type().unwrap_or_else(|| decoded(other.field.data_type()).clone());
        let mut key = self.clone();
        // JSON has no dates, no binary values and one kind of number. Those it lacks are read as from CSV.
        let is_untyped = match self.json.as_ref().filter(|_| !self.has_chosen_type)? {
            JsonValues::Strings if theirs.is_temporal() || theirs.is_binary() => true,
            JsonValues::Strings => return None,
            JsonValues::Numbers(_) if matches!(theirs, DataType::Float16 | DataType::Float32) => true,
            JsonValues::Numbers(DataType::Float64) if theirs.is_decimal() && other.json.is_none() => true,
            JsonValues::Numbers(exact) => {
                let own = if is_json_text(&self.field) { exact } else { self.field.data_type() };
                key.set_type(if theirs.is_floating() { DataType::Float64 } else { own.clone() });
                false
            }
        };
        if is_untyped {
            key.set_type(DataType::Utf8);
            key.field.metadata_mut().insert(keyweld::UNTYPED.into(), "true".into());
        }
        Some(key).filter(|key| key.field != self.field)
    }

    /// Reads the column's text as values of `data_type`.
    pub fn set_type(&mut self, data_type: DataType) {
        self.field.set_data_type(data_type);
        self.field.set_nullable(true);
        self.has_chosen_type = true;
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
        // Among JSON numbers, NaN and the infinities have quotes.
        let unquotes =
            self.json == Some(JsonValues::Numbers(DataType::Float64)) && !is_json_text(&self.field);
        if self.conversion == Conversion::default() && values.data_type() == wanted && !unquotes {
            return Ok(values.clone());
        }
        let mut text: ArrayRef = match decoded(values.data_type()) {
            _ if self.stored.has_valid_extension_type::<Uuid>() => {
                Arc::new(keyweld::format_text(values, &self.stored)?)
            }
            DataType::FixedSizeBinary(_) => {
                cast_with_options(&arrow_cast::cast(values, &DataType::Binary)?, &DataType::Utf8, &STRICT)?
            }
            _ => cast_with_options(values, &DataType::Utf8, &STRICT)?,
        };
        if unquotes && memchr::memchr(b'"', text.as_string::<i32>().value_data()).is_some() {
            let numbers = text.as_string::<i32>().iter().map(|number| Some(number?.trim_matches('"')));
            text = Arc::new(numbers.collect::<StringArray>());
        }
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
    decoded(data_type).is_string()
}

/// The type that holds a column of JSON numbers exactly, if they are kept as they were written.
pub fn number_type(field: &Field) -> Option<DataType> {
    field.metadata().get(JSON_TEXT)?.parse().ok()
}
