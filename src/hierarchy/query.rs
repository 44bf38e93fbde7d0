//! What to join in a hierarchy.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::plan::option_values;
use crate::{Error, Hierarchy, Input, Joined, Options, Result};

/// The three joins of a hierarchy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HierarchyKind {
    /// As `Left`, for any of the target's ancestors and descendants. Sibling branches are a union.
    #[default]
    Nested,
    /// Every target row, with its ancestors and descendants along one line.
    Left,
    /// Rows of any tables under one root, where every two agree on the key of their nearest common ancestor.
    Inner,
}

impl fmt::Display for HierarchyKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One join of tables in a [`Hierarchy`](crate::Hierarchy).
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HierarchyQuery {
    /// The target's name, and then the other tables'.
    pub tables: Vec<String>,
    /// The kind of join.
    pub how: HierarchyKind,
    /// For an inner join: columns that all tables agree on, in place of the implied keys.
    #[serde(deserialize_with = "option_values::list")]
    pub on: Vec<String>,
    /// A `WHERE` in SQL on the result, with names such as `alias.column`.
    pub filter: Option<String>,
    /// Keeps the target's order, and siblings in the order listed. Default: true.
    pub ordered: bool,
    /// Returns columns named `alias.column`, and not one struct column for each alias.
    pub flat: bool,
}

impl Default for HierarchyQuery {
    fn default() -> Self {
        Self {
            tables: Vec::new(),
            how: HierarchyKind::Nested,
            on: Vec::new(),
            filter: None,
            ordered: true,
            flat: false,
        }
    }
}

impl HierarchyQuery {
    /// Joins `tables`, the first of which is the target.
    pub fn new(how: HierarchyKind, tables: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { tables: tables.into_iter().map(Into::into).collect(), how, ..Self::default() }
    }
}

impl Hierarchy {
    /// As [`join`](Self::join), with one input for each of the query's `tables`, in that order.
    pub fn join_listed(
        &self,
        query: &HierarchyQuery,
        options: &Options,
        inputs: Vec<Input>,
    ) -> Result<Joined> {
        let (tables, given) = (query.tables.len(), inputs.len());
        if tables != given {
            return Err(Error::invalid(format!("the query lists {tables} tables, but has {given} inputs")));
        }
        let mut inputs: Vec<_> = query.tables.iter().zip(inputs).collect();
        self.join(query, options, |table| {
            let listed = inputs.iter().position(|(name, _)| name.to_lowercase() == table.name.to_lowercase());
            let listed =
                listed.ok_or_else(|| Error::invalid(format!("table {} has no input", table.name)))?;
            Ok(inputs.remove(listed).1)
        })
    }
}
