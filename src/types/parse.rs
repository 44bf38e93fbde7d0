//! Reads a column of text as exact values of another type.

use std::cmp::Ordering;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, FixedSizeBinaryArray, LargeBinaryArray};
use arrow_buffer::{BooleanBufferBuilder, MutableBuffer, OffsetBuffer, i256};
use arrow_cast::parse::{parse_interval_day_time, parse_interval_year_month};
use arrow_schema::{DataType, IntervalUnit};

use super::binary::read_hex;
use super::digits::{Digits, read_float};
use super::kernels::array_of;
use super::scaled::{SaturatingBuilder, Scaled};
use super::temporal::{ParsedTime, read_interval};
use super::{Class, Nearest, convert_bytes, decode, float};
use crate::{BadValue, Error, Side};

/// Why a column of text could not be read.
pub(crate) enum ParseError {
    Value { text: String, wanted: String },
    Other(Error),
}

impl From<Error> for ParseError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl ParseError {
    /// The error for text that is an input's column.
    pub fn in_column(self, side: Side, column: &str) -> Error {
        let message = format!("column {column:?} of the {side} input: {}", self.cause());
        match self {
            Self::Value { text, .. } => {
                Error::about(BadValue { side, column: column.into(), value: text }, message)
            }
            Self::Other(error) => error,
        }
    }

    pub fn cause(&self) -> String {
        const MAX_SHOWN_BYTES: usize = 200;
        match self {
            Self::Value { text, wanted } => {
                format!("{:?} is not {wanted}", &text[..text.floor_char_boundary(MAX_SHOWN_BYTES)])
            }
            Self::Other(error) => error.to_string(),
        }
    }
}

/// Whether text can be read as `to`, which is not text itself.
pub(crate) fn can_parse(to: &DataType) -> bool {
    !matches!(Class::of(to), Class::Null | Class::Text | Class::List | Class::Struct | Class::Incomparable)
}

/// Reads `text` as the plain type `to`. Spaces around a value do not count.
pub(crate) fn parse(text: &ArrayRef, to: &DataType) -> Result<Nearest, ParseError> {
    let text = decode(text)?;
    match Class::of(to) {
        Class::Binary => binary(&text, to),
        Class::Interval(_) => Ok(Nearest { values: intervals(&text, to)?, residuals: None }),
        Class::Boolean => booleans(&text),
        Class::Float => floats(&text, to),
        class => scaled(&text, class, to),
    }
}

/// Calls `read` with each row, trimmed. Where it returns `None`, the error says that the text is not `wanted`.
fn each_row(
    text: &ArrayRef,
    wanted: &'static str,
    read: &mut dyn FnMut(Option<&str>) -> Option<()>,
) -> Result<(), ParseError> {
    let visit = |row: Option<&str>| {
        read(row.map(str::trim_ascii))
            .ok_or_else(|| ParseError::Value { text: row.unwrap_or("").into(), wanted: wanted.into() })
    };
    texts(text).try_for_each(visit)
}

/// The rows of plain text in any of its forms.
pub(crate) fn texts(text: &ArrayRef) -> Box<dyn Iterator<Item = Option<&str>> + '_> {
    match text.data_type() {
        DataType::Utf8 => Box::new(text.as_string::<i32>().iter()),
        DataType::LargeUtf8 => Box::new(text.as_string::<i64>().iter()),
        _ => Box::new(text.as_string_view().iter()),
    }
}

fn scaled(text: &ArrayRef, class: Class, to_type: &DataType) -> Result<Nearest, ParseError> {
    let to = Scaled::of(to_type).expect("every other class that text is read as is scaled");
    let (wanted, parse_time): (_, fn(&str) -> Option<ParsedTime>) = match class {
        Class::Date => ("a date such as 2024-01-31, without a zone", ParsedTime::parse_date),
        Class::Timestamp { zoned: false } => {
            ("a timestamp without a zone, such as 2024-01-31 12:00:00", ParsedTime::parse_date)
        }
        Class::Timestamp { zoned: true } => {
            ("a timestamp with a zone, such as 2024-01-31 12:00:00Z", ParsedTime::parse_date)
        }
        Class::Time => ("a time such as 12:00:00, without a zone", ParsedTime::parse_time),
        Class::Duration => ("a duration such as 90 seconds or PT90S", ParsedTime::parse_duration),
        _ => ("a number", |_| None),
    };
    let zoned = class == Class::Timestamp { zoned: true };
    let mut column = SaturatingBuilder::new(to, text.len());
    each_row(text, wanted, &mut |row| {
        column.push(match row {
            None => (i256::ZERO, Ordering::Equal),
            Some(row) if class.is_number() => Digits::read(row)?.scaled(to.scale),
            Some(row) => parse_time(row).filter(|parse_time| parse_time.zoned == zoned)?.scaled(&to),
        });
        Some(())
    })?;
    Ok(column.finish(to_type, text)?)
}

fn floats(text: &ArrayRef, to: &DataType) -> Result<Nearest, ParseError> {
    let mut read = (Vec::with_capacity(text.len()), Vec::with_capacity(text.len()));
    each_row(text, "a number", &mut |row| {
        read.extend([row.map_or(Some((0.0, Ordering::Equal)), |row| read_float(row, to))?]);
        Some(())
    })?;
    Ok(Nearest::new(float::from_f64(read.0.into(), to, text)?.values, read.1))
}

fn binary(text: &ArrayRef, to: &DataType) -> Result<Nearest, ParseError> {
    const WANTED: &str = "hexadecimal or a UUID, as text beside a binary column must be";
    let (mut bytes, nulls) = (Vec::new(), text.nulls().cloned());
    let DataType::FixedSizeBinary(width) = *to else {
        let mut offsets = vec![0];
        each_row(text, WANTED, &mut |row| {
            read_hex(row.unwrap_or(""), &mut bytes).map(|()| offsets.push(bytes.len() as i64))
        })?;
        let values = LargeBinaryArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls);
        return Ok(Nearest { values: convert_bytes(&values.map_err(Error::from)?, to)?, residuals: None });
    };
    // A shorter value sorts just before itself padded with zeros, and a longer one just after its start.
    let mut residuals = Vec::with_capacity(text.len());
    each_row(text, WANTED, &mut |row| {
        let end = bytes.len() + width as usize;
        residuals.push(row.map_or(Some(Ordering::Equal), |row| {
            read_hex(row, &mut bytes).map(|()| bytes.len().cmp(&end))
        })?);
        bytes.resize(end, 0);
        Some(())
    })?;
    let values = FixedSizeBinaryArray::try_new_with_len(width, bytes.into(), nulls, text.len());
    Ok(Nearest::new(Arc::new(values.map_err(Error::from)?), residuals))
}

fn booleans(text: &ArrayRef) -> Result<Nearest, ParseError> {
    const WORDS: [[&str; 2]; 4] = [["false", "true"], ["f", "t"], ["0", "1"], ["no", "yes"]];
    let mut values = BooleanBufferBuilder::new(text.len());
    each_row(text, "true or false", &mut |row| {
        let row = row.unwrap_or("false");
        values.append(WORDS.as_flattened().iter().position(|word| row.eq_ignore_ascii_case(word))? % 2 == 1);
        Some(())
    })?;
    Ok(Nearest {
        values: Arc::new(BooleanArray::new(values.finish(), text.nulls().cloned())),
        residuals: None,
    })
}

fn intervals(text: &ArrayRef, to: &DataType) -> Result<ArrayRef, ParseError> {
    let mut values = MutableBuffer::new(0);
    each_row(text, "an interval such as 1 month 2 days", &mut |row| {
        let row = row.unwrap_or("0 days");
        let exact = read_interval(row)?;
        match to {
            DataType::Interval(IntervalUnit::YearMonth) => values.push(parse_interval_year_month(row).ok()?),
            DataType::Interval(IntervalUnit::DayTime) => values.push(parse_interval_day_time(row).ok()?),
            _ => values.push(exact),
        }
        Some(())
    })?;
    Ok(array_of(to, values.into(), text)?)
}
