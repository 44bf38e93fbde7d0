//! Rewrites the names in an expression.

use std::sync::Arc;

use sqlparser::tokenizer::Location;

use super::place::Source;
use super::{Resolved, bind, syntax};
use crate::Result;

/// `name` as one quoted identifier.
pub(crate) fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

/// Checks `sql` as `Predicate::bind` does, and gives it back with each name replaced by that of its field.
/// The result may be put in parentheses.
pub(crate) fn with_field_names(
    option: &str,
    sql: &str,
    resolve: &mut dyn FnMut(&[&str]) -> Result<Resolved>,
) -> Result<String> {
    let source = Arc::new(Source { option: option.into(), sql: sql.into() });
    let mut names = Vec::new();
    bind::predicate(&syntax::parse(&source)?, &source, &mut |parts, span| {
        resolve(parts).inspect(|resolved| names.push((span, quoted(resolved.field.name()))))
    })?;
    names.sort();
    let mut names = names.into_iter().peekable();
    let (mut renamed, mut at) = (String::new(), Location::new(1, 1));
    for letter in sql.chars() {
        names.next_if(|(span, _)| span.end <= at);
        match names.peek() {
            Some((span, name)) if span.start == at => renamed.push_str(name),
            Some((span, _)) if span.start < at => {}
            _ => renamed.push(letter),
        }
        at = if letter == '\n' {
            Location::new(at.line + 1, 1)
        } else {
            Location::new(at.line, at.column + 1)
        };
    }
    // A comment on the last line would swallow what follows.
    Ok(if renamed.contains("--") { renamed + "\n" } else { renamed })
}
