//! SQL expressions, bound to columns and evaluated a vector at a time.
//!
//! `syntax` parses, and `bind` turns each piece of syntax into a [`Node`] through the module of its operator.
//! Types are fixed while binding, so a node is a closure that has little left to decide.

mod arithmetic;
mod bind;
mod calendar;
mod cast;
mod choice;
mod compare;
mod like;
mod literal;
mod logic;
mod membership;
mod node;
mod order;
mod position;
mod rename;
mod syntax;
#[cfg(test)]
mod tests;
mod untyped;

use std::fmt;
use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use arrow_schema::FieldRef;

use self::node::{Node, Rows};
use self::position::Expression;
pub use self::rename::rename_columns;
pub(crate) use self::rename::with_field_names;
use crate::Result;

/// A column that a name stands for.
pub(crate) struct Resolved {
    /// Its index in the arrays that `Predicate::test` is given.
    pub slot: usize,
    pub field: FieldRef,
    /// The input that it comes from, for errors about its values.
    pub side: crate::Side,
}

/// A Boolean expression. It is `Send + Sync`, and its `Display` is its SQL.
#[derive(Clone)]
pub(crate) struct Predicate {
    source: Arc<Expression>,
    root: Node,
}

impl Predicate {
    /// Parses and type-checks `sql`, the value of the option `option`. `resolve` is given the parts of each
    /// (dotted) name without quotes; the message of its error gets the name's position added.
    pub fn bind(
        option: &str,
        sql: &str,
        resolve: &mut dyn FnMut(&[&str]) -> Result<Resolved>,
    ) -> Result<Self> {
        let source = Arc::new(Expression { option: option.into(), sql: sql.into() });
        let root = bind::predicate(&syntax::parse(&source)?, &source, resolve)?;
        Ok(Self { source, root })
    }

    /// The rows where the expression is true. `slots` may be empty, hence `rows`.
    pub fn test(&self, slots: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
        Ok(logic::rows_that_are(true, &self.root.array(&Rows::all(slots, rows))?))
    }
}

impl fmt::Display for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.source.sql.trim())
    }
}

impl fmt::Debug for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Predicate").field(&self.source.sql).finish()
    }
}
