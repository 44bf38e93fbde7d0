//! The plan of a join of parent and child tables.

use anyhow::{Context, Result};
use arrow_schema::DataType;
use keyweld::{Hierarchy, HierarchyQuery, TableDef};

use super::table::{ColumnType, InputTable, apply_types, split_name, sql_name};
use crate::names;
use crate::read::{ReadOptions, Source, number_type};
use crate::resources::IoResources;

pub struct HierarchyPlan {
    pub hierarchy: Hierarchy,
    pub query: HierarchyQuery,
    /// The tables that the query names, in its order.
    pub tables: Vec<InputTable>,
}

impl HierarchyPlan {
    pub fn open(
        hierarchy: Hierarchy,
        query: HierarchyQuery,
        reading: &ReadOptions,
        resources: &IoResources,
    ) -> Result<Self> {
        let mut plan = Self { hierarchy, query, tables: Vec::new() };
        for name in &plan.query.tables {
            let (definition, keys) = (plan.hierarchy.table(name)?, plan.keys_of(name)?);
            let open = || {
                let file = definition.file.as_ref().context("the schema gives it no `file`")?;
                let mut table =
                    InputTable::new(&definition.alias(), Source::open(file, &keys, reading, resources)?);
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

    /// Decides the columns' types, and which of them are decoded.
    pub fn prepare(&mut self, types: &[ColumnType], typed_output: bool) -> Result<()> {
        apply_types(&mut self.tables, types)?;
        let mut needed: Vec<Vec<usize>> = vec![Vec::new(); self.tables.len()];
        for name in &self.query.tables {
            if let Some(sql) = &mut self.hierarchy.table_mut(name)?.condition {
                *sql = resolve_names("condition", sql, &self.tables, &mut needed)?;
            }
        }
        if let Some(sql) = &mut self.query.filter {
            *sql = resolve_names("filter", sql, &self.tables, &mut needed)?;
        }
        let has_floats = |key: &str| {
            let is_float = |table: &InputTable| {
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
                if let Some(exact) =
                    number_type(&table.columns[at].field).filter(|_| has_floats || !typed_output)
                {
                    table.columns[at].set_type(if has_floats { DataType::Float64 } else { exact });
                }
            }
            if typed_output {
                table.type_numbers();
            }
            select(table, self.hierarchy.table_mut(name)?, needed)?;
        }
        Ok(())
    }

    pub fn position(&self, alias: &str) -> Option<usize> {
        self.tables.iter().position(|table| table.alias == alias)
    }

    /// Adds the file and the line to an error about one value.
    pub fn locate(&self, error: keyweld::Error) -> anyhow::Error {
        let place = error.bad_value().and_then(|bad| {
            let (alias, column) = bad.column.split_once('.')?;
            Some(self.tables[self.position(alias)?].location_of(column, &bad.value))
        });
        place.into_iter().fold(error.into(), anyhow::Error::context)
    }
}

/// `sql` with the exact names of its columns, which are added to what is `needed` of their tables.
/// JSON numbers are cast to the type that holds them.
fn resolve_names(
    option: &str,
    sql: &str,
    tables: &[InputTable],
    needed: &mut [Vec<usize>],
) -> Result<String> {
    let is_alias = |word: &str| tables.iter().any(|table| names::alike(&table.alias, word));
    keyweld::rename_columns(option, sql, |parts| {
        let (alias, typed) = split_name(parts, is_alias);
        let mut found = Vec::new();
        for (table, needed) in tables.iter().zip(&mut *needed) {
            if alias.is_none_or(|alias| names::alike(&table.alias, alias)) {
                let indices = names::matches(&table.names(), &typed);
                found.extend(indices.iter().map(|&at| &table.columns[at].field));
                needed.extend(indices);
            }
        }
        let [field] = found[..] else { return Ok(None) };
        let name = sql_name(alias, field.name());
        // The column itself stays as it was written, for the output.
        Ok(match number_type(field) {
            Some(DataType::Decimal128(digits, scale) | DataType::Decimal256(digits, scale)) => {
                Some(format!("CAST({name} AS DECIMAL({digits}, {scale}))"))
            }
            Some(exact) => Some(format!("CAST({name} AS {exact})")),
            None => (*field.name() != typed).then_some(name),
        })
    })
}

fn select(table: &mut InputTable, definition: &mut TableDef, mut needed: Vec<usize>) -> Result<()> {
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
