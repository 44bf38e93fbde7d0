//! The plan of a join of parent and child tables.

use anyhow::{Context, Result};
use arrow_schema::DataType;
use keyweld::{Hierarchy, HierarchyQuery, TableDef};

use super::expression::{quoted, rewrite};
use super::table::{ColumnType, Table, apply_types};
use crate::names;
use crate::read::{ReadOptions, Source, number_type};
use crate::resources::Resources;

pub struct HierarchyPlan {
    pub hierarchy: Hierarchy,
    pub query: HierarchyQuery,
    /// One for each of the query's.
    pub tables: Vec<Table>,
}

impl HierarchyPlan {
    pub fn open(
        hierarchy: Hierarchy,
        query: HierarchyQuery,
        reading: &ReadOptions,
        resources: &Resources,
    ) -> Result<Self> {
        let mut plan = Self { hierarchy, query, tables: Vec::new() };
        for name in &plan.query.tables {
            let (definition, keys) = (plan.hierarchy.table(name)?, plan.keys_of(name)?);
            let open = || {
                let file = definition.file.as_ref().context("the schema gives it no `file`")?;
                let mut table =
                    Table::new(&definition.alias(), Source::open(file, &keys, reading, resources)?);
                for key in &keys {
                    let at = table.find(key)?;
                    table.columns[at].field.set_name(key);
                }
                anyhow::Ok(table)
            };
            let about = || format!("table {}, whose key is ({})", definition.name, keys.join(", "));
            plan.tables.push(open().with_context(about)?);
        }
        Ok(plan)
    }

    fn keys_of(&self, name: &str) -> Result<Vec<String>> {
        Ok(if self.query.on.is_empty() { self.hierarchy.primary_key(name)? } else { self.query.on.clone() })
    }

    /// Settles the columns' types, and which of them are decoded.
    pub fn prepare(&mut self, types: &[ColumnType], typed_output: bool) -> Result<()> {
        apply_types(&mut self.tables, types)?;
        let mut needed: Vec<Vec<usize>> = vec![Vec::new(); self.tables.len()];
        let conditions = self.hierarchy.tables.iter_mut().map(|definition| &mut definition.condition);
        for sql in conditions.chain([&mut self.query.filter]).flatten() {
            *sql = respell(sql, &self.tables, &mut needed)?;
        }
        let has_floats = |key: &str| {
            let is_float = |table: &Table| {
                table.find(key).is_ok_and(|at| table.columns[at].field.data_type().is_floating())
            };
            self.tables.iter().any(is_float)
        };
        let keys = self.query.tables.iter().map(|name| {
            Ok(self.keys_of(name)?.into_iter().map(|key| (has_floats(&key), key)).collect::<Vec<_>>())
        });
        let keys: Vec<_> = keys.collect::<Result<_>>()?;
        for (((table, name), keys), mut needed) in
            self.tables.iter_mut().zip(&self.query.tables).zip(keys).zip(needed)
        {
            for (has_floats, key) in keys {
                let at = table.find(&key)?;
                needed.push(at);
                if let Some(exact) = number_type(&table.columns[at].field) {
                    table.columns[at].set_type(if has_floats { DataType::Float64 } else { exact });
                }
            }
            if typed_output {
                table.type_numbers();
            }
            // JSON numbers stay as they were written, and are read as numbers where they meet one.
            for column in table.columns.iter_mut().filter(|column| number_type(&column.field).is_some()) {
                column.field.metadata_mut().insert(keyweld::UNTYPED.into(), "true".into());
            }
            select(table, self.hierarchy.table_mut(name)?, needed)?;
        }
        Ok(())
    }

    pub fn table(&self, alias: &str) -> Option<&Table> {
        self.tables.iter().find(|table| table.alias == alias)
    }

    /// Adds the file and the line to an error about one value.
    pub fn locate(&self, error: keyweld::Error) -> anyhow::Error {
        let place = error.bad_value().and_then(|bad| {
            let (alias, column) = bad.column.split_once('.')?;
            Some(self.table(alias)?.place_of(column, &bad.value))
        });
        place.into_iter().fold(error.into(), anyhow::Error::context)
    }
}

/// `sql` with the exact names of its columns, which are added to what is `needed` of their tables.
fn respell(sql: &str, tables: &[Table], needed: &mut [Vec<usize>]) -> Result<String> {
    let is_alias = |word: &str| tables.iter().any(|table| names::alike(&table.alias, word));
    rewrite(sql, is_alias, |alias, typed| {
        let mut found = Vec::new();
        for (table, needed) in tables.iter().zip(&mut *needed) {
            if alias.is_none_or(|alias| names::alike(&table.alias, alias)) {
                let places = names::matches(&table.names(), typed);
                found.extend(places.iter().map(|&at| table.columns[at].field.name()));
                needed.extend(places);
            }
        }
        Ok(match found[..] {
            [name] if name != typed => Some(quoted(alias, name)),
            _ => None,
        })
    })
}

fn select(table: &mut Table, definition: &mut TableDef, mut needed: Vec<usize>) -> Result<()> {
    let Some(select) = &mut definition.select else { return Ok(()) };
    for name in select {
        let at = table.find(name)?;
        name.clone_from(table.columns[at].field.name());
        needed.push(at);
    }
    let unneeded = table.columns.iter_mut().enumerate().filter(|(at, _)| !needed.contains(at));
    unneeded.for_each(|(_, column)| column.skip());
    Ok(())
}
