//! Joins of parent and child tables, as chains of ordinary joins.
//!
//! `schema` and `query` say what is wanted, `shape` finds the joins, and `chain` makes them.

mod chain;
mod columns;
mod nest;
mod query;
mod schema;
mod shape;
mod union;

pub use query::{HierarchyKind, HierarchyQuery};
pub use schema::{Hierarchy, TableDef};

use self::chain::Chain;
use self::columns::Columns;
use self::shape::Shape;
use crate::memory::{MIB, show_size};
use crate::{Error, Input, Joined, Options, Result, Settings, types};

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
        self.join_inputs(query, options, &mut open)
    }

    fn join_inputs(
        &self,
        query: &HierarchyQuery,
        options: &Options,
        open: &mut dyn FnMut(&TableDef) -> Result<Input>,
    ) -> Result<Joined> {
        let shape = Shape::of(self, query)?;
        let resources = share_of_resources(options, shape.steps.len())?;
        let (mut columns, mut inputs) = (Columns::default(), Vec::new());
        for table in &shape.tables {
            let input = open(table)?.or_named(&table.name);
            types::check_nesting(input.schema())?;
            columns.add(table, input.schema())?;
            inputs.push(input);
        }
        let joined = Chain::new(&shape, query, columns)?.run(inputs, &resources)?;
        let listed = shape.fields.iter().map(|&table| shape.tables[table]);
        let tokens = vec![
            ("join_type", query.how.to_string()),
            ("target", shape.tables[0].name.clone()),
            (
                "tables",
                Vec::from_iter(listed.map(|table| format!("{} AS {}", table.name, table.alias()))).join(", "),
            ),
        ];
        Ok(joined.ending_chain("HIERARCHY", tokens, shape.steps.len()))
    }
}

/// The resource options of each of `joins` joins. All are live at once, so they split the limits.
fn share_of_resources(options: &Options, joins: usize) -> Result<Options> {
    let mut all = options.clone();
    if let Some(path) = all.settings.take() {
        Settings::load(&path)?.fill(&mut all);
    }
    if all.memory_limit.is_some_and(|limit| limit < (joins * MIB) as u64) {
        let least = show_size(joins * MIB);
        return Err(Error::invalid(format!(
            "this query is {joins} joins, and needs a memory_limit of at least {least}"
        )));
    }
    let share = |limit: Option<u64>| limit.map(|limit| limit / joins as u64);
    let resources = Settings {
        memory_limit: share(all.memory_limit),
        disk_limit: share(all.disk_limit),
        ..Settings::of(&all)
    };
    let mut each = Options {
        spill: all.spill,
        memory_pool: all.memory_pool,
        #[cfg(feature = "stress")]
        stress: all.stress,
        ..Options::default()
    };
    resources.fill(&mut each);
    Ok(each)
}
