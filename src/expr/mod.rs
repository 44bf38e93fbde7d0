//! SQL expressions, bound to columns and evaluated a vector at a time.
#![allow(unused)]

use arrow_array::ArrayRef;
use arrow_buffer::BooleanBuffer;
use arrow_schema::FieldRef;

use crate::Result;

/// A column that a name stands for.
pub(crate) struct Resolved {
    /// Its place in the arrays that `Predicate::test` is given.
    pub slot: usize,
    pub field: FieldRef,
    /// The input that it comes from, for errors about its values.
    pub side: crate::Side,
}

/// A Boolean expression. It is `Send + Sync`, and its `Display` is its SQL.
#[derive(Debug)]
pub(crate) struct Predicate;

impl Predicate {
    /// Parses and type-checks `sql`, the value of the option `option`. `resolve` is given the parts of each
    /// (dotted) name without quotes; the message of its error gets the name's place added.
    pub fn bind(
        option: &str,
        sql: &str,
        resolve: &mut dyn FnMut(&[&str]) -> Result<Resolved>,
    ) -> Result<Self> {
        todo!()
    }

    /// The rows where the expression is true. `slots` may be empty, hence `rows`.
    pub fn test(&self, slots: &[ArrayRef], rows: usize) -> Result<BooleanBuffer> {
        todo!()
    }
}
