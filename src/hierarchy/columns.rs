//! The columns of a query's tables. All through the chain of joins they are flat, and named `alias.column`.

use std::sync::Arc;

use arrow_schema::{FieldRef, Schema};

use super::TableDef;
use crate::sql::{self, Resolved};
use crate::{Error, Result, Side, names};

/// A table of the query, and a column of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TableColumn {
    pub table: usize,
    pub index: usize,
}

pub(super) struct QueryTable {
    pub name: String,
    pub alias: String,
    /// As the input has them.
    pub fields: Vec<FieldRef>,
    flat: Vec<FieldRef>,
    pub selected: Vec<TableColumn>,
    /// A key column that is NULL just where the table has no row. `None` if it always has one.
    pub witness: Option<TableColumn>,
}

#[derive(Default)]
pub(super) struct Columns {
    pub members: Vec<QueryTable>,
}

impl Columns {
    pub fn add(&mut self, def: &TableDef, schema: &Schema) -> Result<()> {
        let (table, alias) = (self.members.len(), def.alias());
        let fields = schema.fields().to_vec();
        let mut flat: Vec<FieldRef> = Vec::with_capacity(fields.len());
        let mut taken = std::collections::HashSet::new();
        for field in &fields {
            let mut name = format!("{alias}.{}", field.name());
            while !taken.insert(name.clone()) {
                name.push('_');
            }
            flat.push(Arc::new(field.as_ref().clone().with_name(name)));
        }
        let all = (0..fields.len()).map(|index| TableColumn { table, index }).collect();
        self.members.push(QueryTable {
            name: def.name.clone(),
            alias,
            fields,
            flat,
            selected: all,
            witness: None,
        });
        if let Some(names) = &def.select {
            let selected =
                names.iter().map(|name| self.find(table, name, "column")).collect::<Result<Vec<_>>>()?;
            if let Some(twice) = (1..selected.len()).find(|&at| selected[..at].contains(&selected[at])) {
                return Err(Error::invalid(format!("table {} selects {:?} twice", def.name, names[twice])));
            }
            self.members[table].selected = selected;
        }
        Ok(())
    }

    pub fn flat(&self, column: TableColumn) -> &FieldRef {
        &self.members[column.table].flat[column.index]
    }

    pub fn flat_names<'a>(&self, columns: impl IntoIterator<Item = &'a TableColumn>) -> Vec<String> {
        columns.into_iter().map(|&column| self.flat(column).name().clone()).collect()
    }

    /// The columns of `table` with just this name, or else with it in another case.
    fn named(&self, table: usize, name: &str) -> Vec<TableColumn> {
        let fields = &self.members[table].fields;
        let matching = |is_match: &dyn Fn(&str) -> bool| -> Vec<TableColumn> {
            let indices = (0..fields.len()).filter(|&index| is_match(fields[index].name()));
            indices.map(|index| TableColumn { table, index }).collect()
        };
        let exact = matching(&|own| own == name);
        if exact.is_empty() {
            matching(&|own| own.trim().to_lowercase() == name.to_lowercase())
        } else {
            exact
        }
    }

    /// The one column that `name` means in `table`. `role` says what is missing if there is none.
    pub fn find(&self, table: usize, name: &str, role: &str) -> Result<TableColumn> {
        let QueryTable { name: table_name, fields, .. } = &self.members[table];
        match self.named(table, name)[..] {
            [column] => Ok(column),
            [] => {
                let hint = names::suggest(name, fields.iter().map(|field| field.name().as_str()));
                Err(Error::invalid(format!("table {table_name} has no {role} {name:?}{hint}")))
            }
            _ => Err(Error::invalid(format!("table {table_name} has more than one column {name:?}"))),
        }
    }

    /// `sql`, which may name the `visible` tables, in flat names. Adds the columns that it reads to `used`.
    pub fn flatten(
        &self,
        option: &str,
        sql: &str,
        visible: &[usize],
        used: &mut Vec<TableColumn>,
    ) -> Result<String> {
        sql::with_field_names(option, sql, &mut |parts| {
            let column = self.resolve(parts, visible)?;
            used.push(column);
            Ok(Resolved { slot: 0, field: self.flat(column).clone(), side: Side::Left })
        })
    }

    fn resolve(&self, parts: &[&str], visible: &[usize]) -> Result<TableColumn> {
        let alias_of = |&table: &usize| self.members[table].alias.as_str();
        let with_alias = |alias: &str| {
            let exact = visible.iter().find(|table| alias_of(table) == alias);
            exact.or_else(|| {
                visible.iter().find(|table| alias_of(table).to_lowercase() == alias.to_lowercase())
            })
        };
        let aliases = || Vec::from_iter(visible.iter().map(alias_of)).join(", ");
        let fault = match *parts {
            [alias, name] => match with_alias(alias) {
                Some(&table) => return self.find(table, name, "column"),
                None => format!("{alias:?} is not among the aliases that can be used here: {}", aliases()),
            },
            [name] => match Vec::from_iter(visible.iter().flat_map(|&table| self.named(table, name)))[..] {
                [column] => return Ok(column),
                [] => format!("no column {name:?} is in {}", aliases()),
                ref all => format!("{name:?} could be any of {}", self.flat_names(all).join(", ")),
            },
            _ => "a name is `alias.column` or `column`".into(),
        };
        Err(Error::invalid(fault))
    }
}
