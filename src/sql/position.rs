//! Where in an expression something went wrong.

use std::fmt::Display;
use std::sync::Arc;

use arrow_schema::ArrowError;
use sqlparser::tokenizer::Location;

use crate::Error;

/// An expression as it was given.
pub(super) struct Expression {
    pub option: String,
    pub sql: String,
}

/// The start of a part of an expression.
#[derive(Clone)]
pub(super) struct Position {
    source: Arc<Expression>,
    at: Location,
}

impl Position {
    pub fn start(source: &Arc<Expression>) -> Self {
        Self { source: source.clone(), at: Location::new(1, 1) }
    }

    pub fn moved_to(&self, at: Location) -> Self {
        Self { source: self.source.clone(), at }
    }

    /// The expression cannot be run.
    pub fn invalid(&self, cause: impl Display) -> Error {
        Error::invalid(self.message(cause))
    }

    /// The expression failed on a row.
    pub fn data(&self, cause: impl Display) -> Error {
        Error::data(self.message(cause))
    }

    /// One of Arrow's kernels failed on a row.
    pub fn kernel(&self, error: ArrowError) -> Error {
        match error {
            ArrowError::DivideByZero => self.data("division by zero"),
            ArrowError::ArithmeticOverflow(cause) => self.data(format!("overflow ({cause})")),
            other => self.data(other),
        }
    }

    fn message(&self, cause: impl Display) -> String {
        const MAX_SHOWN: usize = 40;
        let (Expression { option, sql }, Location { line, column }) = (&*self.source, self.at);
        let text = sql.lines().nth(line.saturating_sub(1) as usize).unwrap_or("");
        let mut rest = text.chars().skip(column.saturating_sub(1) as usize);
        let shown: String =
            rest.by_ref().take(MAX_SHOWN).map(|c| if c.is_control() { ' ' } else { c }).collect();
        let more = if rest.next().is_some() { "..." } else { "" };
        let line = if sql.trim_end().contains('\n') { format!("line {line}, ") } else { String::new() };
        let shown = if shown.is_empty() { "the end".into() } else { format!("`{shown}{more}`") };
        format!("{option}, at {line}position {column} ({shown}): {cause}")
    }
}
