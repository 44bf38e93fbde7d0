//! Rewrites the column names in an expression, and leaves the rest of its text as it is.

use std::sync::Arc;

use sqlparser::ast::{Expr, Ident};
use sqlparser::tokenizer::{Location, Span};

use super::position::Expression;
use super::{Predicate, Resolved, syntax};
use crate::names::quoted;
use crate::{Error, Result};

/// Calls `rename` with the unquoted parts of each (dotted) column name in `sql`, the value of the option `option`.
/// The SQL that it returns takes the name's place. Types are not checked.
pub fn rename_columns<E: From<Error>>(
    option: &str,
    sql: &str,
    mut rename: impl FnMut(&[&str]) -> Result<Option<String>, E>,
) -> Result<String, E> {
    let expr = syntax::parse(&Arc::new(Expression { option: option.into(), sql: sql.into() }))?;
    let mut replacements = Vec::new();
    for parts in column_names(&expr) {
        let span = Span::union_iter(parts.iter().map(|part| part.span));
        let parts = Vec::from_iter(parts.iter().map(|part| part.value.as_str()));
        replacements.extend(rename(&parts)?.map(|name| (span, name)));
    }
    Ok(replaced(sql, replacements))
}

/// Checks `sql` as `Predicate::bind` does, and gives it back with each name replaced by that of its field.
/// The result may be put in parentheses.
pub(crate) fn with_field_names(
    option: &str,
    sql: &str,
    resolve: &mut dyn FnMut(&[&str]) -> Result<Resolved>,
) -> Result<String> {
    Predicate::bind(option, sql, resolve)?;
    let renamed =
        rename_columns(option, sql, |parts| resolve(parts).map(|column| Some(quoted(column.field.name()))))?;
    // A comment on the last line would swallow what follows.
    Ok(if renamed.contains("--") { renamed + "\n" } else { renamed })
}

/// In the order of the text. It does not recurse, since a chain of operators is as deep as it is long.
fn column_names(expr: &Expr) -> Vec<&[Ident]> {
    let (mut names, mut pending) = (Vec::new(), vec![expr]);
    while let Some(expr) = pending.pop() {
        match expr {
            Expr::Identifier(name) => names.push(std::slice::from_ref(name)),
            Expr::CompoundIdentifier(parts) => names.push(parts),
            other => pending.extend(syntax::operands(other).into_iter().flatten().rev()),
        }
    }
    names
}

/// `replacements` are in the order of the text.
fn replaced(sql: &str, replacements: Vec<(Span, String)>) -> String {
    let mut replacements = replacements.into_iter().peekable();
    let (mut text, mut at) = (String::new(), Location::new(1, 1));
    for letter in sql.chars() {
        replacements.next_if(|(span, _)| span.end <= at);
        match replacements.peek() {
            Some((span, name)) if span.start == at => text.push_str(name),
            Some((span, _)) if span.start < at => {}
            _ => text.push(letter),
        }
        at = match letter {
            '\n' => Location::new(at.line + 1, 1),
            _ => Location::new(at.line, at.column + 1),
        };
    }
    text
}
