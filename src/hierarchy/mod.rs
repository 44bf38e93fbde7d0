//! Joins of parent and child tables, as chains of ordinary joins.
#![allow(unused)]

mod query;
mod schema;

pub use query::{HierarchyKind, HierarchyQuery};
pub use schema::{Hierarchy, TableDef};

use crate::{Input, Joined, Options, Result};

impl Hierarchy {
    /// Checks the query and returns its lazy result.
    ///
    /// `open` is called once for each table of the query. `options` gives the resources, which hold for the
    /// whole chain of joins; what it says about keys, kind, columns and order is not used.
    pub fn join(
        &self,
        query: &HierarchyQuery,
        options: &Options,
        mut open: impl FnMut(&TableDef) -> Result<Input>,
    ) -> Result<Joined> {
        todo!()
    }
}
