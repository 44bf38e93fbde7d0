//! The first pass over JSON Lines: which fields there are, and which kinds of value each holds.

use anyhow::{Result, bail, ensure};
use arrow_schema::DataType;

use super::line::{self, FieldNames};
use super::number::Numbers;
use crate::read::chunks::Chunk;

const MOST_FIELDS: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Text,
    Number,
    Boolean,
    Nested,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Text, Self::Number, Self::Boolean, Self::Nested];

    fn name(self) -> &'static str {
        ["text", "a number", "a Boolean", "an array or object"][self as usize]
    }
}

/// What one field holds.
#[derive(Clone, Default)]
pub struct Values {
    /// For each kind, the first line with such a value.
    first_lines: [Option<u64>; Kind::ALL.len()],
    numbers: Numbers,
    last_line: u64,
}

impl Values {
    fn add(&mut self, json: &str, line: u64) {
        let kind = match json.as_bytes()[0] {
            b'n' => return,
            b'"' => Kind::Text,
            b't' | b'f' => Kind::Boolean,
            b'[' | b'{' => Kind::Nested,
            _ => {
                self.numbers.merge(Numbers::of(json));
                Kind::Number
            }
        };
        self.first_lines[kind as usize].get_or_insert(line);
    }

    fn kinds(&self) -> Vec<(Kind, u64)> {
        Kind::ALL.into_iter().zip(self.first_lines).filter_map(|(kind, line)| Some((kind, line?))).collect()
    }

    /// The type from which every value would be written again as it came.
    pub fn plain_type(&self) -> Option<DataType> {
        match self.kinds()[..] {
            [] => Some(DataType::Null),
            [(Kind::Text, _)] => Some(DataType::Utf8),
            [(Kind::Boolean, _)] => Some(DataType::Boolean),
            [(Kind::Number, _)] if !self.numbers.beyond_int64 => Some(DataType::Int64),
            _ => None,
        }
    }

    pub fn number_type(&self) -> Option<DataType> {
        self.numbers.exact_type().filter(|_| matches!(self.kinds()[..], [(Kind::Number, _)]))
    }

    pub fn check_key(&self) -> Result<()> {
        match self.kinds()[..] {
            [(one, line), (other, other_line), ..] => {
                bail!("it mixes {} (line {line}) and {} (line {other_line})", one.name(), other.name())
            }
            [(Kind::Nested, line)] => bail!("it holds {} (line {line})", Kind::Nested.name()),
            [(Kind::Number, _)] if self.number_type().is_none() => {
                bail!("its numbers span more than 76 digits")
            }
            _ => Ok(()),
        }
    }
}

#[derive(Default)]
pub struct Survey {
    pub names: FieldNames,
    pub values: Vec<Values>,
    pub rows: u64,
}

impl Survey {
    pub fn of(chunk: &Chunk, file: &str) -> Result<Self> {
        let mut survey = Self::default();
        line::for_each(chunk, file, |line| {
            let mut expected = 0;
            for (name, json) in line.members {
                let at = survey.names.find(name, expected).map_or_else(|| survey.add_field(name), Ok)?;
                let values = &mut survey.values[at];
                ensure!(values.last_line != line.number, "the field {name:?} appears twice");
                values.last_line = line.number;
                values.add(json, line.number);
                expected = at + 1;
            }
            survey.rows += 1;
            Ok(())
        })?;
        Ok(survey)
    }

    /// The place of the field `name`, which is added if it is new.
    pub fn add_field(&mut self, name: &str) -> Result<usize> {
        if let Some(at) = self.names.find(name, 0) {
            return Ok(at);
        }
        ensure!(self.values.len() < MOST_FIELDS, "there are more than the limit of {MOST_FIELDS} fields");
        self.names.add(name);
        self.values.push(Values::default());
        Ok(self.values.len() - 1)
    }

    /// Adds the survey of the lines that follow.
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
