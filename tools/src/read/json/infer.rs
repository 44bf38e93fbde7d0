//! The first pass over JSON Lines: which fields there are, and which kinds of value each holds.

use anyhow::{Result, bail, ensure};
use arrow_schema::DataType;

use super::line::{self, FieldNames};
use super::number::NumberRange;
use crate::read::chunks::Chunk;

const MAX_FIELDS: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum ValueKind {
    Text,
    Number,
    Boolean,
    Nested,
    /// The strings in which NaN and the infinities are written. Among numbers they are floats, and else text.
    NonFinite,
}

impl ValueKind {
    const ALL: [Self; 5] = [Self::Text, Self::Number, Self::Boolean, Self::Nested, Self::NonFinite];

    fn name(self) -> &'static str {
        ["text", "a number", "a Boolean", "an array or object", "text"][self as usize]
    }
}

/// What one field holds.
#[derive(Clone, Default)]
pub struct FieldStatistics {
    /// For each kind, the first line with such a value.
    first_lines: [Option<u64>; ValueKind::ALL.len()],
    numbers: NumberRange,
    /// The last line that had the field, by which a repeated member is found.
    last_line: u64,
}

impl FieldStatistics {
    fn add(&mut self, json: &str, line: u64) {
        let kind = match json.as_bytes()[0] {
            b'n' => return,
            b'"' if matches!(json, r#""NaN""# | r#""inf""# | r#""-inf""#) => ValueKind::NonFinite,
            b'"' => ValueKind::Text,
            b't' | b'f' => ValueKind::Boolean,
            b'[' | b'{' => ValueKind::Nested,
            _ => {
                self.numbers.merge(NumberRange::of(json));
                ValueKind::Number
            }
        };
        self.first_lines[kind as usize].get_or_insert(line);
    }

    fn kinds(&self) -> Vec<(ValueKind, u64)> {
        ValueKind::ALL
            .into_iter()
            .zip(self.first_lines)
            .filter_map(|(kind, line)| Some((kind, line?)))
            .collect()
    }

    /// The type from which every value would be written again as it came.
    pub fn plain_type(&self) -> Option<DataType> {
        match self.kinds()[..] {
            [] => Some(DataType::Null),
            [(ValueKind::Text | ValueKind::NonFinite, _)]
            | [(ValueKind::Text, _), (ValueKind::NonFinite, _)] => Some(DataType::Utf8),
            [(ValueKind::Boolean, _)] => Some(DataType::Boolean),
            [(ValueKind::Number, _)] if !self.numbers.beyond_int64 => Some(DataType::Int64),
            _ => None,
        }
    }

    /// The type that holds every value exactly, if all are numbers.
    pub fn number_type(&self) -> Option<DataType> {
        match self.kinds()[..] {
            [(ValueKind::Number, _)] => self.numbers.exact_type(),
            [(ValueKind::Number, _), (ValueKind::NonFinite, _)] => self.numbers.float_type(),
            _ => None,
        }
    }

    pub fn check_key(&self) -> Result<()> {
        match self.kinds()[..] {
            _ if self.plain_type().or(self.number_type()).is_some() => Ok(()),
            [(one, line), (other, other_line), ..] => {
                bail!("it mixes {} (line {line}) and {} (line {other_line})", one.name(), other.name())
            }
            [(ValueKind::Nested, line)] => bail!("it holds {} (line {line})", ValueKind::Nested.name()),
            _ => bail!("its numbers span more than 76 digits"),
        }
    }
}

#[derive(Default)]
pub struct InferredSchema {
    pub names: FieldNames,
    pub values: Vec<FieldStatistics>,
    pub rows: u64,
}

impl InferredSchema {
    pub fn of(chunk: &Chunk, file: &str) -> Result<Self> {
        let mut inferred = Self::default();
        line::for_each(chunk, file, |line| {
            let mut expected = 0;
            for (name, json) in line.members {
                let at = inferred.names.find(name, expected).map_or_else(|| inferred.add_field(name), Ok)?;
                let values = &mut inferred.values[at];
                ensure!(values.last_line != line.number, "the field {name:?} appears twice");
                values.last_line = line.number;
                values.add(json, line.number);
                expected = at + 1;
            }
            inferred.rows += 1;
            Ok(())
        })?;
        Ok(inferred)
    }

    /// The place of the field `name`, which is added if it is new.
    pub fn add_field(&mut self, name: &str) -> Result<usize> {
        if let Some(at) = self.names.find(name, 0) {
            return Ok(at);
        }
        ensure!(self.values.len() < MAX_FIELDS, "there are more than the limit of {MAX_FIELDS} fields");
        self.names.add(name);
        self.values.push(FieldStatistics::default());
        Ok(self.values.len() - 1)
    }

    /// Adds what was found in the lines that follow.
    pub fn merge(&mut self, later: Self) -> Result<()> {
        for (name, more) in later.names.all.iter().zip(later.values) {
            let at = self.add_field(name)?;
            let values = &mut self.values[at];
            values.numbers.merge(more.numbers);
            for (first, later) in values.first_lines.iter_mut().zip(more.first_lines) {
                *first = first.or(later);
            }
        }
        self.rows += later.rows;
        Ok(())
    }
}
